"""Where a run's hosts are started: on this machine, or on a Ray cluster."""
