"""Model and data files, read through chi_pk.library."""
