"""NONMEM's files: control streams to a ``Model`` and back, and results in its layout."""
