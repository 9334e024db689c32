"""The process that the user started: it deploys a run, watches it and recovers it."""
