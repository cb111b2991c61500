"""Figures of the subjects' data over time, alone and with a model's curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from chi_pk.data.subjects import id_text
from chi_pk.plots.panels import Axis, Trace, band, grid
from chi_pk.plots.points import MAX_POINTS, axis, by_output, checked, cloud, line, suits_log
from chi_pk.plots.style import BLUE, COLOURS, INK, VERMILION, Figure, colour, escape, translucent

MAX_LINES, MAX_SUBJECTS = 1000, 60
MAX_CATEGORIES, TIME_BINS = 7, 10
MAX_TITLE = 16  # letters above one of four panels in a row
_CURVES = {
    "INITIAL": ("Initial", {"color": "#888888", "dash": "dot", "width": 1.5}),
    "PRED": ("Population", {"color": VERMILION, "dash": "dash", "width": 1.5}),
    "IPRED": ("Individual", {"color": BLUE, "width": 2}),
}
_OTHER_COLOURS = (COLOURS[2], COLOURS[3], COLOURS[4], COLOURS[5])


def data_figure(table: pd.DataFrame, x: str = "TIME", x_title: str = "Time") -> Figure:
    """``DV`` over time with a line for each subject, for each output.

    Values that span a factor of ten are also drawn on a log axis. The optional column ``KIND``
    changes that: a ``"category"`` is drawn as shares over time, and an ``"event"`` as a running
    count. No line joins rows that differ in the optional column ``PERIOD``.
    """
    table = checked(table, x, "DV").dropna(subset=x)
    titles, note = [], ""
    panels: list[list[Trace]] = []
    axes: list[tuple[Axis, Axis]] = []
    for name, rows in by_output(table):
        kind, positive = rows["KIND"].iloc[0], rows[rows["DV"] > 0]
        if kind == "event":
            times = np.r_[rows[x].min(), np.sort(positive[x]), rows[x].max()]
            counts = np.minimum(np.arange(len(times)), len(positive))
            panels.append([line(times, counts, color=BLUE, width=2, shape="hv")])
            axes.append((axis(x_title), axis("Events so far")))
        elif kind == "category" and rows["DV"].nunique() <= MAX_CATEGORIES:
            panels.append(_shares(rows, x))
            axes.append((axis(x_title, type="category"), axis("Share", tickformat=".0%")))
        else:
            if (n := rows["ID"].nunique()) > MAX_LINES:
                note = f"Lines are drawn for {MAX_LINES:,} of {n:,} subjects."
            panels.append(_profiles(rows, x))
            axes.append((axis(x_title), axis(name)))
            if kind == "continuous" and positive["DV"].max() > 10 * positive["DV"].min():
                titles.append("Linear scale")
                panels.append(_profiles(positive, x))
                axes.append((axis(x_title), axis(name, log=True)))
                n_hidden = len(rows) - len(positive)
                name = "Log scale" + f", without {n_hidden:,} at or below 0" * bool(n_hidden)
        titles.append(name)
    return grid(titles, panels, 2, "", "", note, 320, axes).update_layout(barmode="stack")


def subject_figure(
    observations: pd.DataFrame,
    curves: pd.DataFrame,
    doses: pd.DataFrame | None = None,
    *,
    others: Mapping[str, pd.DataFrame] | None = None,
    log: bool | None = None,
    x_title: str = "Time",
    y_title: str = "DV",
    note: str = "",
) -> Figure:
    """A panel for each subject in ``curves``, for one output.

    :param observations: ``ID``, ``TIME``, ``DV`` and optionally ``CENS``.
    :param curves: ``ID``, ``TIME`` and any of ``IPRED``, ``PRED`` and ``INITIAL``. ``LOWER`` and
        ``UPPER`` give ``IPRED`` a band.
    :param doses: ``ID``, ``TIME`` and ``AMT``.
    :param others: The curves of other fits, by name.
    :param log: By default the scale is the log if the data are positive and span a factor of 100.
    """
    observations, curves = checked(observations, "ID", "TIME", "DV"), checked(curves, "ID", "TIME")
    if max(observations["DVID"].nunique(), curves["DVID"].nunique()) > 1:
        raise ValueError("The tables hold several outputs. Give the rows of one DVID.")
    if (n := curves["ID"].nunique()) > MAX_SUBJECTS:
        raise ValueError(f"That is {n} subjects, and the figure holds {MAX_SUBJECTS}. Choose some.")
    observations = observations[observations["ID"].isin(curves["ID"])]
    log = len(observations) > 0 and suits_log(observations["DV"]) if log is None else log
    overlays = {escape(name): checked(own, "ID", "TIME") for name, own in (others or {}).items()}
    given = None if doses is None or doses.empty else checked(doses, "ID", "TIME", "AMT")
    # A poor start must not flatten what the figure is about.
    low, high = _range(observations["DV"], curves.filter(["PRED", "IPRED", "LOWER", "UPPER"]), log)

    panels = []
    for label, own in curves.groupby("ID", sort=False):
        traces = _curves(own)
        for i, (name, other) in enumerate(overlays.items()):
            rows = other[other["ID"] == label].drop(columns="INITIAL", errors="ignore")
            traces += _curves(rows, f", {name}", color=_OTHER_COLOURS[i % len(_OTHER_COLOURS)])
        for points in cloud(observations[observations["ID"] == label], "TIME", "DV"):
            look = {"color": INK, "size": 5 if points["name"] == "Measured" else 8}
            traces.append(points | {"marker": points["marker"] | look})
        if given is not None:
            traces += _dose_marks(given[given["ID"] == label], low)
        panels.append(traces)
    labels = [str(label) for label in curves["ID"].unique()]
    figure = grid(_titles(labels), panels, 4, x_title, y_title, note, 170 if n > 4 else 300)
    for annotation, label in zip(figure.layout.annotations, labels, strict=True):
        if len(label) > MAX_TITLE:
            annotation.hovertext = escape(label)
    scale: dict[str, Any] = {"range": [low, high]}
    if log:
        scale = {"type": "log", "dtick": 1, "range": np.log10([low, high])}
    figure.update_yaxes(matches="y", zeroline=False, **scale)
    return figure.update_layout(yaxis_matches=None)


def _titles(labels: list[str]) -> list[str]:
    """Titles that fit above a panel. Long IDs mostly differ at their ends."""
    if all(len(f"Subject {label}") <= MAX_TITLE for label in labels):
        return [f"Subject {label}" for label in labels]
    return [own if len(own) <= MAX_TITLE else "…" + own[1 - MAX_TITLE :] for own in labels]


def _curves(rows: pd.DataFrame, suffix: str = "", **changes: Any) -> list[Trace]:
    """One subject's. No line joins the periods between its resets."""
    traces = []
    for _, own in rows.groupby("PERIOD") if "PERIOD" in rows else [(1, rows)]:
        times = own["TIME"].to_numpy()
        if "LOWER" in own:
            ends = own["LOWER"].to_numpy(), own["UPPER"].to_numpy()
            traces.append(band(times, *ends, 0.25, "90% interval" + suffix))
        for column, (name, look) in _CURVES.items():
            if column in own:
                traces.append(line(times, own[column].to_numpy(), name + suffix, **look | changes))
    return traces


def _profiles(rows: pd.DataFrame, x: str) -> list[Trace]:
    """One trace for all subjects, broken between them, at resets and where time goes back."""
    subjects = pd.factorize(rows["ID"])[0]
    n = subjects.max() + 1
    order = np.argsort(subjects, kind="stable")
    order = order[np.isin(subjects[order], np.linspace(0, n - 1, min(n, MAX_LINES)).astype(int))]
    times, values = rows[x].to_numpy(float)[order], rows["DV"].to_numpy(float)[order]
    periods = pd.factorize(rows["PERIOD"])[0] if "PERIOD" in rows else subjects
    is_other = np.diff([subjects[order], periods[order]]).any(axis=0)
    breaks = np.flatnonzero(is_other | (np.diff(times) < 0)) + 1
    hue = translucent(BLUE, float(np.clip(3 / np.sqrt(n), 0.07, 0.5)))
    lines = line(np.insert(times, breaks, np.nan), np.insert(values, breaks, np.nan), color=hue)
    if len(rows) > MAX_POINTS:  # Lines do not show a subject's only sample, or censoring.
        rows = rows[(rows["CENS"] != 0) | (np.bincount(subjects)[subjects] == 1)]
    return [lines, *cloud(rows, x, "DV", None)]


def _shares(rows: pd.DataFrame, x: str) -> list[Trace]:
    times = rows[x]
    bins = times if times.nunique() <= TIME_BINS else pd.qcut(times, TIME_BINS, duplicates="drop")
    shares = pd.crosstab(bins, rows["DV"], normalize="index")
    ends = times.groupby(bins, observed=True).agg(["min", "max"]).to_numpy()
    labels = [f"{a:g}" if a == b else f"{a:g}–{b:g}" for a, b in ends]
    return [
        {"type": "bar", "x": labels, "y": own, "name": id_text(level), "marker_color": colour(i)}
        for i, (level, own) in enumerate(shares.items())
    ]


def _range(observed: pd.Series, curves: pd.DataFrame, log: bool) -> tuple[float, float]:
    values = np.concatenate([observed, curves.to_numpy().ravel()])
    values = values[np.isfinite(values) & ((values > 0) | (not log))]
    if not len(values):
        raise ValueError("There are no values to draw on this scale.")
    low, high = values.min(), values.max()
    if log:  # A curve starts from 0, or decays for ever.
        return max(low, np.nan_to_num(observed[observed > 0].min()) / 3) / 1.5, high * 1.5
    margin = 0.06 * ((high - low) or 1)
    return low - margin, high + margin


def _dose_marks(doses: pd.DataFrame, bottom: float) -> list[Trace]:
    marks = {
        "x": doses["TIME"].to_numpy(),
        "y": np.full(len(doses), bottom),
        "customdata": doses["AMT"].to_numpy(),
        "mode": "markers",
        "marker": {"symbol": "arrow-down", "size": 9, "color": COLOURS[2]},
        "hovertemplate": "Dose of %{customdata:.4g} at %{x:.4g}<extra></extra>",
        "cliponaxis": False,
        "name": "Dose",
    }
    return [marks] if len(doses) else []
