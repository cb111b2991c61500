"""Control streams from models, and results in the layout of NONMEM's files."""
