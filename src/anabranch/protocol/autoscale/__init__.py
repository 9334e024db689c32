"""When a replica duplicates or deletes itself."""
