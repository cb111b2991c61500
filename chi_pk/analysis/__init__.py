"""Prediction and diagnostics, as tables."""
