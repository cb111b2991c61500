"""What a network has learned."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from chi_pk.arrays import Array
from chi_pk.plots.panels import band, grid
from chi_pk.plots.style import BLUE, INK, Figure, colour, escape

MOST_MARKS = 300
_DASHES = ("dash", "dot", "dashdot")


def learned_figure(
    table: pd.DataFrame,
    seen: Array,
    forms: Mapping[str, Array],
    titles: tuple[str, str],
    band_name: str,
    note: str,
) -> Figure:
    """The function in its band, classical forms beside it, and a mark where there are data."""
    x, y = table["x"].to_numpy(), table["value"].to_numpy()
    # A band that the data leave open must not flatten the curve.
    extent = np.ptp(y) or 1.0
    low = max(table["lower"].min(), y.min() - extent) - 0.08 * extent
    high = min(table["upper"].max(), y.max() + extent) + 0.05 * extent
    marks = np.sort(seen)[:: 1 + len(seen) // MOST_MARKS]
    traces = [
        band(x, table["lower"].clip(low), table["upper"].clip(None, high), 0.2, escape(band_name)),
        {"x": x, "y": y, "mode": "lines", "line": {"color": BLUE, "width": 3}, "name": "Network"},
        *(
            {"x": x, "y": values, "mode": "lines", "name": name}
            | {"line": {"color": colour(1 + i), "dash": _DASHES[i], "width": 1.5}}
            for i, (name, values) in enumerate(forms.items())
        ),
        {"x": marks, "y": np.full(len(marks), low + 0.02 * (high - low)), "mode": "markers"}
        | {"marker": {"symbol": "line-ns-open", "color": INK, "opacity": 0.4}}
        | {"name": "Observations", "hoverinfo": "x"},
    ]
    return grid([""], [traces], 1, *titles, note, 330).update_yaxes(range=[low, high])
