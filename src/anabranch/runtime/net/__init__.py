"""Authenticated TCP connections between a run's processes, and the messages on them."""
