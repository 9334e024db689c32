"""A replica as a state machine with no I/O: events in, effects out."""
