"""The problem controller and its fits, with their studies, files, reports and commands."""
