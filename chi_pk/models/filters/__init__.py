"""Population filters."""
