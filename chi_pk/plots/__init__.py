"""Plotly figures. Each is imported on first use, so that a fit's figures need no xarray."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
