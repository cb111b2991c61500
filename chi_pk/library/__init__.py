"""The models and data sets that ship with the package."""
