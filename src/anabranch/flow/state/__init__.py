"""What keyed steps remember, and how it is saved and restored."""
