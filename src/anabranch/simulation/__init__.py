"""The real replica without processes: in virtual time, and under every interleaving."""
