"""One replica's routing, credit and life cycle: events in, effects out."""
