"""Event tables: read, check, order and pack into arrays."""
