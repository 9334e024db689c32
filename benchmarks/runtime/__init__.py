"""The runtime beside Bytewax and a plain loop, and its pauses, latency and footprint."""
