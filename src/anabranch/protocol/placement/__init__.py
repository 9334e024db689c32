"""On which nodes a replica's copies go, and when a replica moves to another node."""
