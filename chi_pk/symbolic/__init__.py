"""Equations, SBML and mmt files as one description, and its derivatives."""
