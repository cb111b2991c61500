"""Grids of small panels, and the bands that they hold."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chi_pk.plots.style import BLUE, Figure, escape, translucent

PANEL_HEIGHT, PANEL_GAP = 170, 70  # pixels
NARROW_WIDTH = 650  # of the panels in a notebook or the manual, where a long legend wraps
Trace = dict[str, Any]
Axis = dict[str, Any]


def band(
    x: ArrayLike, lower: ArrayLike, upper: ArrayLike, opacity: float, name: str, hue: str = BLUE
) -> Trace:
    """The area between two curves."""
    return {
        "x": np.concatenate([x, np.flip(x)]),
        "y": np.concatenate([upper, np.flip(lower)]),
        "mode": "none",
        "fill": "toself",
        "fillcolor": translucent(hue, opacity),
        "hoverinfo": "skip",
        "name": name,
    }


def grid(
    titles: Sequence[str],
    panels: Sequence[Sequence[Trace]],
    max_columns: int,
    x_title: str,
    y_title: str,
    note: str = "",
    panel_height: int = PANEL_HEIGHT,
    axes: Sequence[tuple[Axis, Axis]] = (),
) -> Figure:
    """Panels of traces, of which those with one name share a legend entry.

    A ``note`` stands above them. ``axes`` gives each panel its own x and y axis, with titles.
    """
    n_rows = math.ceil(len(panels) / max_columns)
    n_columns = math.ceil(len(panels) / n_rows)
    gap = PANEL_GAP + 30 * bool(axes and any(titles))
    height = n_rows * (panel_height + gap) - gap
    figure = Figure().set_subplots(
        n_rows,
        n_columns,
        subplot_titles=[escape(title) for title in titles],
        vertical_spacing=gap / height,
        horizontal_spacing=0.11 if axes else 0.06,
    )
    # Plotly is far quicker to take a whole layout than to update one part after another.
    layout = figure.layout.to_plotly_json()
    for annotation in layout.get("annotations", ()):
        annotation["font"]["size"] = 14
    traces, listed = [], {None}
    for i, panel in enumerate(panels):
        number = str(i + 1) if i else ""
        own = {"xaxis": f"x{number}", "yaxis": f"y{number}"}
        for trace in panel:
            name = trace.get("name")
            traces.append({"showlegend": name not in listed, "legendgroup": name, **own, **trace})
            listed.add(name)
        x_axis, y_axis = layout[f"xaxis{number}"], layout[f"yaxis{number}"]
        if axes:
            x_axis.update(axes[i][0], title_standoff=6)
            y_axis.update(axes[i][1], title_standoff=6)
        if not axes and i + n_columns >= len(panels):
            x_axis["title"] = escape(x_title)
        # A long title would run into those of the next rows.
        has_room = len(y_title) < 25 or i // n_columns == (n_rows - 1) // 2
        if not axes and i % n_columns == 0 and has_room:
            y_axis["title"] = escape(y_title)
        x_axis["zeroline"] = False
    legend_width = sum(50 + 7 * len(str(trace["name"])) for trace in traces if trace["showlegend"])
    legend_rows = min(math.ceil(legend_width / NARROW_WIDTH), 2)
    top = 35 + 10 * bool(legend_rows) + 30 * legend_rows + 30 * bool(note)
    if note:
        place = {"x": 0.005, "y": 1, "yanchor": "top", "pad": {"t": 10}}
        layout["title"] = {"text": escape(note), "font": {"size": 13}, **place}
    figure.layout = layout | {
        "height": height + top + 55,
        "margin": {"t": top, "b": 55, "l": 60, "r": 10},
        "legend": {"orientation": "h", "x": 0, "y": 1 + 35 / height, "yanchor": "bottom"},
    }
    return figure.add_traces(traces)
