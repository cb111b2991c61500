"""A problem's models, data and prior, and how they are bound together."""
