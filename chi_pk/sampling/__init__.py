"""Samplers and their controller."""
