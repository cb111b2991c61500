"""Clouds of observations, their smoothers, and the tables that they come from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from chi_pk.arrays import Array, Indices
from chi_pk.data.subjects import id_text
from chi_pk.plots.panels import Axis, Trace
from chi_pk.plots.style import BLUE, COLOURS, INK, LOG_AXIS, VERMILION, escape

MAX_POINTS, FEWEST_POINTS, EXTREMES = 2000, 500, 50  # in one panel
SPAN, FEWEST_NEAR, KNOTS = 2 / 3, 60, 40
LOG_RATIO = 100  # Positive values that span this factor get a log axis.
CENSORED = {
    1: ("Below this limit", "triangle-down-open"),
    -1: ("Above this limit", "triangle-up-open"),
}


def checked(table: Any, *columns: str) -> pd.DataFrame:
    """A copy of a table that has these columns, with ``ID``, ``DVID``, ``CENS`` and ``KIND``."""
    if not isinstance(table, pd.DataFrame):
        raise ValueError(f"Give a DataFrame with the columns {list(columns)}.")
    if missing := [name for name in columns if name not in table]:
        raise ValueError(f"The table has no column {missing[0]!r}. It has {list(table.columns)}.")
    if "EVID" in table and "DV" in columns:
        table = table[table["EVID"] == 0]
    if "MDV" in table and "DV" in columns:
        table = table[table["MDV"] != 1]
    if "DV" in columns:
        table = table.dropna(subset="DV")
    if table.empty:
        raise ValueError("The table has no rows to draw.")
    defaults = {"ID": "", "DVID": "DV", "CENS": 0, "KIND": "continuous"}
    table = table.assign(**{name: value for name, value in defaults.items() if name not in table})
    codes, ids = pd.factorize(table["ID"], use_na_sentinel=False)
    texts = np.array([id_text(label) for label in ids], dtype=object)
    return table.assign(ID=texts[codes], CENS=table["CENS"].fillna(0)).reset_index(drop=True)


def by_output(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each output's name and rows."""
    for label, rows in table.groupby("DVID", observed=True):
        yield label if isinstance(label, str) else f"DV {id_text(label)}", rows


def axis(title: object, log: bool = False, **more: Any) -> Axis:
    """An axis, whose title is a user's text."""
    scale = LOG_AXIS if log else {}
    return {"title": {"text": escape(title), "font": {"size": 13}}, **scale, **more}


def suits_log(values: Any) -> bool:
    """Whether the values are all positive, and span orders of magnitude."""
    return bool(np.nanmin(values) > 0 and np.nanmax(values) > LOG_RATIO * np.nanmin(values))


def cloud(
    rows: pd.DataFrame,
    x: str,
    y: str,
    name: str | None = "Measured",
    censored: str = "",
    most: int = MAX_POINTS,
) -> list[Trace]:
    """Points that name their subject on hover. Censored ones are open triangles."""
    rows = rows[np.isfinite(rows[x]) & np.isfinite(rows[y])]
    if len(rows) > most:
        rows = rows.iloc[thinned(rows[y].to_numpy(), rows[x].to_numpy(), most)]
    size, opacity = (6, 0.75) if len(rows) < 400 else (4, 0.4)
    traces = []
    for side, own in rows.groupby("CENS"):
        label, symbol = CENSORED.get(side, (name, "circle"))
        look = {"color": COLOURS[3], "size": 7} if side else {"color": BLUE, "size": size}
        traces.append(
            {
                "x": own[x].to_numpy(),
                "y": own[y].to_numpy(),
                "text": [escape(label) for label in own["ID"]],
                "mode": "markers",
                "marker": {"symbol": symbol, "opacity": 0.8 if side else opacity, **look},
                "hovertemplate": "Subject %{text}<br>%{x:.4g}, %{y:.4g}<extra></extra>",
                "name": censored if side and censored else label,
            }
        )
    return traces


def thinned(y: Array, x: Array, most: int) -> Indices:
    """The positions of a random sample of many points, and of the outliers."""
    some = np.random.default_rng(0).choice(len(y), most - 4 * EXTREMES, replace=False)
    ends = np.r_[:EXTREMES, -EXTREMES:0]
    return np.unique(np.concatenate([some, np.argsort(y)[ends], np.argsort(y - x)[ends]]))


def thinning(table: pd.DataFrame) -> tuple[int, str]:
    """The most points in a panel, and what a reader must know if some are left out."""
    sizes = table.groupby("DVID", observed=True).size()
    most = max(MAX_POINTS // len(sizes), FEWEST_POINTS)
    if sizes.max() <= most:
        return most, ""
    return most, f"Up to {most:,} points a panel, with the most extreme. Smoothers use all points."


def smoothed(x: Array, y: Array) -> tuple[Array, Array]:
    """Local linear regression with tricube weights. With a few x that each repeat, their means."""
    knots, places = np.unique(x, return_inverse=True)
    counts = np.bincount(places)
    means = np.bincount(places, y) / counts
    if len(knots) <= 12 and counts.min() >= 10:
        return knots, means
    # The far ends rest on too few points.
    at = np.unique(np.quantile(x, np.linspace(0.01, 0.99, KNOTS)))
    span = np.clip(FEWEST_NEAR / len(x), SPAN, 1)
    fitted = []
    for centres in np.array_split(at[:, None], min(1 + len(at) * len(x) // 50_000, len(at))):
        offsets = knots - centres
        distances, third = np.abs(offsets), min(3, len(knots) - 1)
        nearest = np.partition(distances, third)[:, third]
        widths = 1.001 * np.maximum(np.quantile(np.abs(x - centres), span, axis=1), nearest)
        weights = counts * _cubed(np.maximum(1 - _cubed(distances / widths[:, None]), 0))
        weights /= weights.sum(axis=1, keepdims=True)
        mean_x = np.vecdot(weights, offsets)
        offsets -= mean_x[:, None]
        levers = weights * offsets
        fitted.append(weights @ means - levers @ means / np.vecdot(levers, offsets) * mean_x)
    return at, np.concatenate(fitted)


def _cubed(x: Array) -> Array:
    return x * x * x  # A power takes ten times as long.


def smoother(
    rows: pd.DataFrame, x: str, y: str, log: tuple[bool, bool] = (False, False)
) -> list[Trace]:
    """The trend of the points, on the axes' scales. There is none through very few."""
    with np.errstate(all="ignore"):
        pairs = zip((rows[x].to_numpy(float), rows[y].to_numpy(float)), log, strict=True)
        xs, ys = (np.log(values) if is_log else values for values, is_log in pairs)
    kept = np.isfinite(xs) & np.isfinite(ys)
    if kept.sum() < 8 or np.ptp(xs[kept]) <= 1e-9 * np.abs(xs[kept]).max():
        return []
    curve = zip(smoothed(xs[kept], ys[kept]), log, strict=True)
    xs, ys = (np.exp(values) if is_log else values for values, is_log in curve)
    return [line(xs, ys, "Smoother", color=VERMILION, width=2.5)]


def line(x: Any, y: Any, name: str | None = None, **look: Any) -> Trace:
    """A curve, by default a thin one for reference."""
    look = {"color": INK, "width": 1, **look}
    return {"x": x, "y": y, "mode": "lines", "line": look, "hoverinfo": "skip", "name": name}
