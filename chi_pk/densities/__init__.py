"""Likelihoods and posteriors."""
