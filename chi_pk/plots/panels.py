"""Grids of small panels, and the bands that they hold."""

import base64
import math
import textwrap
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from chi_pk.plots.style import BLUE, Figure, escape, translucent

PANEL_HEIGHT, PANEL_GAP = 170, 70  # pixels
NOTE_WIDTH = 120  # letters
NARROW_WIDTH = 650  # of the panels in a notebook or the manual, where a long legend wraps
_ABOVE = {"x": 0.5, "y": 1, "yanchor": "bottom", "showarrow": False, "font": {"size": 14}}
Trace = dict[str, Any]
Axis = dict[str, Any]


class Arrangement(TypedDict, total=False):
    """A figure's ``layout.meta``, by which a page fits it to the window. Sizes are in pixels."""

    note: str  # It stands in the page's text, in place of the figure's title.
    # Each has its axes' `number`, the letters of those that may be switched to the `log`, and in
    # `x` and `y` whatever its axes need once it stands alone.
    panels: list[dict[str, Any]]
    columns: int  # the most
    width: int  # the least for a column
    height: int  # of a panel
    gaps: tuple[int, int]  # between columns, and between rows
    shares_titles: bool  # Only the outer axes have them.
    whole_from: int  # From this width on, the figure stays as it is.
    narrow: dict[str, Any]  # Below it, these replace parts of the layout.


def compact(values: ArrayLike) -> tuple[str, str]:
    """An array's type and bytes as Plotly reads them, in single precision unless that shows."""
    exact = np.asarray(values, "<f8")
    finite = exact[np.isfinite(exact)]
    size = np.abs(finite).max(initial=0)
    is_enough = not size or (1e-20 < size < 1e20 and not 0 < np.ptp(finite) < 1e-3 * size)
    kind = "f4" if is_enough else "f8"
    return kind, base64.b64encode(exact.astype(f"<{kind}").tobytes()).decode()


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
    logs: Sequence[str] = (),
) -> Figure:
    """Panels of traces, of which those with one name share a legend entry.

    A ``note`` stands above them. ``axes`` gives each panel its own x and y axis, with titles.
    ``logs`` has for each panel the axes that a reader may switch to the log, as in ``"xy"``.
    """
    n_rows = math.ceil(len(panels) / max_columns)
    n_columns = math.ceil(len(panels) / n_rows)
    gap = PANEL_GAP + 30 * bool(axes and any(titles))
    height = n_rows * (panel_height + gap) - gap
    figure = Figure().set_subplots(
        n_rows, n_columns, vertical_spacing=gap / height, horizontal_spacing=0.11 if axes else 0.06
    )
    # Plotly is far quicker to take a whole layout than to update one part after another.
    layout = figure.layout.to_plotly_json() | {"annotations": []}
    traces, listed = [], {None}
    numbers = [str(i + 1) if i else "" for i in range(len(panels))]
    for i, (number, title, panel) in enumerate(zip(numbers, titles, panels, strict=True)):
        own = {"xaxis": f"x{number}", "yaxis": f"y{number}"}
        if title:
            above = {"xref": f"x{number} domain", "yref": f"y{number} domain", **_ABOVE}
            layout["annotations"].append({"text": escape(title), **above})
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
    lines = textwrap.wrap(note, NOTE_WIDTH)
    top = 35 + 10 * bool(legend_rows) + 30 * legend_rows + 12 * bool(note) + 18 * len(lines)
    if note:
        place = {"x": 0.005, "y": 1 - 22 / (height + top + 55), "yanchor": "auto"}
        layout["title"] = {"text": "<br>".join(map(escape, lines)), "font": {"size": 13}, **place}
    switches = zip(numbers, logs or [""] * len(panels), strict=True)
    figure.layout = layout | {
        "height": height + top + 55,
        "margin": {"t": top, "b": 55, "l": 60, "r": 10},
        "legend": {"orientation": "h", "x": 0, "y": 1 + 35 / height, "yanchor": "bottom"},
        "meta": Arrangement(
            note=note,
            panels=[{"number": number, "log": log} for number, log in switches],
            columns=n_columns,
            width=max(panel_height - 50, 220) if axes else 200,
            height=panel_height,
            gaps=(80 if axes else 62, gap),
            shares_titles=not axes,
        ),
    }
    return figure.add_traces(traces)
