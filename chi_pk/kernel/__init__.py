"""Write C from a description, then compile, cache and call it."""
