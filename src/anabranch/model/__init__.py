"""Frozen values: units, pipelines, networks, placements, and the loads that follow from them."""
