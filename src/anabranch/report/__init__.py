"""Results as terminal text, HTML pages, Prometheus metrics and an event log."""
