"""Population and covariate models."""
