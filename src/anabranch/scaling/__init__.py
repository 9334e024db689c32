"""The membership protocol and the scaling policies: events in, effects out."""
