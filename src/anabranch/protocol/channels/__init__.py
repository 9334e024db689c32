"""How records, credit and markers pass between neighbouring replicas."""
