"""Placement strategies, the search kernel and explanations."""
