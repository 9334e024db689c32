"""Kills a run's processes at random moments, and compares its output with plain Python's."""
