"""Which replica owns each key group, and how a group moves with its state."""
