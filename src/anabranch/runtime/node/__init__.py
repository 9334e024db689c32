"""The processes on each node: the launcher, the host, and a worker for each replica."""
