"""The look that all figures share, and what keeps them safe to show users' data and text."""

import html
from typing import Any

import plotly.graph_objects as go
import plotly.io as pio

# Okabe and Ito's colours for colour-blind readers, without their yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
BLUE, VERMILION = COLOURS[:2]
INK = "black"  # model curves and reference lines
# The counts of colours and symbols share no factor, so 56 subjects all look different.
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "cross", "x", "star")

# More ticks would crowd a short axis, and without a format only powers of ten are written out.
LOG_AXIS = {"type": "log", "nticks": 3, "tickformat": "~g", "minor": {"ticks": "outside"}}

# Plotly's "Share chart" button uploads the figure's data to a cloud service.
CONFIG = {"showSendToCloud": False, "displaylogo": False}


def escape(text: object) -> str:
    """A user's text, such that Plotly shows it as it is in a title, legend or hover label."""
    return html.escape(str(text), quote=False).replace("%", "&#37;")


def colour(index: int) -> str:
    """The colour of a series."""
    return COLOURS[index % len(COLOURS)]


def translucent(hex_colour: str, opacity: float) -> str:
    """A colour as the fill of a band."""
    red, green, blue = bytes.fromhex(hex_colour[1:])
    return f"rgba({red},{green},{blue},{opacity:.3g})"


def marker(index: int) -> dict[str, Any]:
    """The marker of a series, which both colour and shape tell from the others."""
    return {
        "color": colour(index),
        "symbol": SYMBOLS[index % len(SYMBOLS)],
        "size": 8,
        "opacity": 0.8,
        "line": {"color": "white", "width": 0.5},
    }


_GRID, _DARK = "#EBF0F8", "#2a3f5f"
_AXIS = {
    "showline": True,
    "linecolor": "#888888",
    "ticks": "outside",
    "exponentformat": "power",
    "automargin": True,
    "gridcolor": _GRID,
    "zerolinecolor": _GRID,
    "zerolinewidth": 2,
    "title": {"standoff": 15},
}
# Plotly validates a template anew for each figure, which takes long with one of its own.
_TEMPLATE = {
    "layout": {
        "autotypenumbers": "strict",
        "colorway": COLOURS,
        "font": {"size": 13, "color": "#222222"},
        "margin": {"t": 60, "r": 30, "b": 60, "l": 70},
        "title": {"x": 0.05},
        "hoverlabel": {"align": "left"},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
        "shapedefaults": {"line": {"color": _DARK}},
        "annotationdefaults": {"arrowcolor": _DARK, "arrowhead": 0, "arrowwidth": 1},
    },
    "data": {"bar": [{"marker": {"line": {"color": "white", "width": 0.5}}}]},
}


def _with_config(options: dict[str, Any]) -> dict[str, Any]:
    return {**options, "config": {**CONFIG, **(options.get("config") or {})}}


class Figure(go.Figure):
    """A Plotly figure in the package's style, which is shown and saved without an upload button.

    For panels, call ``Figure().set_subplots(rows, cols, ...)``.
    """

    def __init__(self, data: Any = None, layout: Any = None, *args: Any, **kwargs: Any):
        # Plotly takes a figure or its dict as `data`; such a copy brings its own template.
        if not isinstance(data, go.Figure | dict):
            layout = layout.to_plotly_json() if isinstance(layout, go.Layout) else layout
            layout = {"template": _TEMPLATE, **(layout or {})}
        super().__init__(data, layout, *args, **kwargs)

    def show(self, *args: Any, **kwargs: Any) -> Any:
        """Show the figure in the notebook or a browser."""
        return super().show(*args, **_with_config(kwargs))

    def to_html(self, **kwargs: Any) -> str:
        """The figure as a page, or part of one."""
        return super().to_html(**_with_config(kwargs))

    def write_html(self, file: Any, **kwargs: Any) -> None:
        """Save the figure as a page that needs no network."""
        super().write_html(file, **_with_config(kwargs))

    # A figure's config belongs to each call, and Plotly's notebook hooks pass none.

    def _ipython_display_(self) -> None:
        if pio.renderers.render_on_display and pio.renderers.default:
            self.show()
        else:
            print(repr(self))

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None, **kwargs: Any) -> Any:
        return super()._repr_mimebundle_(include, exclude, **_with_config(kwargs))
