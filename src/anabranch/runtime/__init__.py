"""Processes and sockets around the replica: the supervisor, hosts and workers."""
