"""The large checks of the scaling protocol."""
