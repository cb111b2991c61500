"""Error models: from outputs to observations."""
