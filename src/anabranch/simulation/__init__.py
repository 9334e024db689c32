"""Real replicas in virtual time, and models of other autoscalers to compare them with."""
