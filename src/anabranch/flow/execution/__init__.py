"""Running a flow's steps on batches of records, inside one replica."""
