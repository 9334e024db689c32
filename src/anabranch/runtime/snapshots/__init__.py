"""When snapshots are taken, and how they are stored in the state folder."""
