"""Reads and writes users' files: pipelines, networks, plans, traces and other tools' formats."""
