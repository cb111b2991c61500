"""The problem controller, storage and the command line."""
