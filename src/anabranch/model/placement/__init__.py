"""A placement of replicas on nodes: the rules that it obeys, and the loads that follow from it."""
