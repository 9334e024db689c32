"""Checks of the protocol: every interleaving of small scenarios, and random schedules of large."""
