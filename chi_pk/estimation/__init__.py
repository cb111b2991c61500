"""Optimisation and population estimators."""
