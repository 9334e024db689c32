"""A network file built from namespaces on this machine, and the MST that is measured on it."""
