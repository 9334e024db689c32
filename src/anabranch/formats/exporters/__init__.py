"""Plans written in the terms of other engines."""
