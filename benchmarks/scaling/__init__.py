"""The autoscaler in the simulator: the slides, steps, and beside models of its peers."""
