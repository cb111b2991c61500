"""Figures of random effects and of covariates' effects."""

import itertools
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from chi_pk.data.subjects import id_text
from chi_pk.plots.panels import Arrangement, Trace, grid
from chi_pk.plots.points import axis, checked, cloud, line, smoother
from chi_pk.plots.style import BLUE, COLOURS, INK, SYMBOLS, Figure, colour, escape, translucent

MAX_EFFECTS, MAX_PANELS = 8, 36
MAX_LEVELS = 4  # Numbers with no more distinct values than this are categories.
USUAL_RANGE = (0.8, 1.25)


def effect_title(name: str) -> str:
    """Components name an effect after its parameter, and a text often calls it ``eta`` itself."""
    return name if str(name).lower().startswith("eta") else f"η {name}"


def eta_figure(etas: pd.DataFrame) -> Figure:
    """Each pair of random effects, with a smoother and their correlation. One gives a histogram.

    ``etas`` has a row for each subject, as ``Fit.etas`` has.
    """
    rows, names, note = _effects(etas)
    if len(names) == 1:
        bars = {"type": "histogram", "x": rows["y0"], "marker": {"color": BLUE}}
        axes = [(axis(names["y0"]), axis("Subjects"))]
        return grid([""], [[bars]], 1, "", "", note, 250, axes).update_layout(bargap=0.05)
    pairs = list(itertools.combinations(names, 2))
    panels = [_against(rows, x, y) for x, y in pairs]
    titles = [_correlation(rows, x, y) for x, y in pairs]
    axes = [(axis(names[x]), axis(names[y])) for x, y in pairs]
    return grid(titles, panels, 3 if len(pairs) <= 6 else 4, "", "", note, 230, axes)


def eta_covariate_figure(etas: pd.DataFrame, covariates: pd.DataFrame) -> Figure:
    """Each random effect against each covariate. Both tables are indexed by ID.

    Text, and numbers with up to four distinct values, are drawn as boxes.
    """
    rows, names, note = _effects(etas)
    if not isinstance(covariates, pd.DataFrame) or covariates.empty:
        raise ValueError("Give a DataFrame of covariates, indexed by ID.")
    if len(strangers := etas.index.difference(covariates.index)):
        raise ValueError(f"The covariates have no row for the subject {strangers[0]}.")
    most = MAX_PANELS // len(names)
    if covariates.shape[1] > most:
        note = f"{note} The first {most} of {covariates.shape[1]} covariates.".strip()
    titles, panels, axes = [], [], []
    for name, values in covariates.iloc[:, :most].reindex(etas.index).items():
        own = rows.assign(x=values.to_numpy()).dropna(subset="x")
        is_number = pd.api.types.is_numeric_dtype(values) and values.nunique() > MAX_LEVELS
        for y, label in names.items():
            panels.append(_against(own, "x", y) if is_number else [_boxes(own, y)])
            titles.append(_correlation(own, "x", y) if is_number else "")
            axes.append((axis(name, type="linear" if is_number else "category"), axis(label)))
    return grid(titles, panels, len(names) if 2 < len(names) <= 5 else 4, "", "", note, 210, axes)


def forest_figure(effects: pd.DataFrame, units: Mapping[str, str] | None = None) -> Figure:
    """The rows of ``Fit.covariate_effects()``, as ratios with intervals. 0.8 to 1.25 is shaded.

    ``units`` are those of the covariates, by name.
    """
    columns = ["parameter", "covariate", "value", "reference", "ratio", "lower", "upper"]
    table = checked(effects, *columns)
    ratio, lower, upper = table[columns[-3:]].to_numpy(float).T
    labels, texts, stacked, y = [], [], [], np.arange(len(table))
    for row in table.itertuples():
        value, usual = (x if isinstance(x, str) else f"{x:.4g}" for x in (row.value, row.reference))
        unit = (units or {}).get(row.covariate, "")
        change = f"{row.covariate} {value} against {usual} {unit}".strip()
        labels.append(f"<b>{escape(row.parameter)}</b>, {escape(change)}")
        is_uncertain = row.upper - row.lower > 1e-9 * abs(row.ratio)
        interval = f" ({row.lower:.3g} to {row.upper:.3g})" if is_uncertain else ""
        texts.append(
            f"{row.ratio:.3g}{interval}" if np.isfinite(row.ratio) else "0 at the reference"
        )
        lines = [*map(escape, textwrap.wrap(change, 28)), texts[-1]]
        names = map(escape, textwrap.wrap(str(row.parameter), 26))
        stacked.append("<br>".join([*(f"<b>{own}</b>" for own in names), *lines]))
    gaps = np.full(len(y), np.nan)
    bars = line(np.column_stack([lower, upper, gaps]).ravel(), np.repeat(y, 3), color=BLUE, width=2)
    dots = {"x": ratio, "y": y, "mode": "markers", "marker": {"color": BLUE, "size": 9}}
    ends = np.concatenate([ratio, lower, upper, [0.7, 1.4]])
    low, high = np.nanmin(ends), np.nanmax(ends)
    scale: dict[str, Any] = {}
    if low > 0:
        ticks = [0.01, 0.1, 0.25, 0.5, *([0.8, 1.25] if high < 30 * low else []), 1, 2, 4, 10, 100]
        scale = {
            "type": "log",
            "range": np.log10([low / 1.1, high * 1.1]),
            "tickvals": sorted(ticks),
        }
    y_axis = {"tickvals": y, "range": [len(y) - 0.4, -0.6], "zeroline": False, "ticks": ""}
    y_axis |= {"automargin": True, "showline": False, "showgrid": False}
    span = {"yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    shade = {"fillcolor": translucent(COLOURS[-1], 0.12), "line_width": 0}
    layout = {
        "height": 110 + 32 * len(y),
        "margin": {"t": 30},
        "showlegend": False,
        "xaxis": axis("Ratio to the reference subject, with its 95% interval", **scale),
        "yaxis": {"ticktext": labels, **y_axis},
        "yaxis2": {"ticktext": texts, "overlaying": "y", "side": "right", **y_axis},
        "shapes": [
            {"type": "rect", "x0": USUAL_RANGE[0], "x1": USUAL_RANGE[1], **shade, **span},
            {"type": "line", "x0": 1, "x1": 1, "line": {"width": 1, "color": INK}, **span},
        ],
    }
    narrow = {
        "height": 110 + (12 + 16 * max(own.count("<br>") + 1 for own in stacked)) * len(y),
        "margin": {"t": 10, "r": 10},
        "xaxis": axis("Ratio", **scale),
        "yaxis": {"ticktext": stacked, "tickfont": {"size": 12}, **y_axis},
        "yaxis2": {"overlaying": "y", "visible": False, **y_axis},
    }
    layout["meta"] = Arrangement(whole_from=640, narrow=narrow)
    return Figure([bars, dots | {"yaxis": "y2", "hoverinfo": "x"}], layout)


def estimates_figure(tables: Mapping[str, pd.DataFrame], title: Callable[[str], str]) -> Figure:
    """A panel for each estimated parameter, from the fits' ``parameter_table`` by name."""
    rows = pd.concat(tables)
    names = rows[~rows["fixed"]].index.unique(1)
    if not len(names):
        raise ValueError("Every parameter is fixed.")
    panels = []
    for name in names[:MAX_PANELS]:
        traces = []
        for i, (fit, table) in enumerate(tables.items()):
            if name in table.index:
                own = table.loc[name]
                bar = line([i, i], [own["lower"], own["upper"]], color=colour(i), width=2)
                look = {"color": colour(i), "size": 9, "symbol": SYMBOLS[i % len(SYMBOLS)]}
                dot = {"x": [i], "y": [own["estimate"]], "mode": "markers", "marker": look}
                traces += [bar, dot | {"name": escape(fit), "hoverinfo": "y+name"}]
        panels.append(traces)
    note = f"The first {MAX_PANELS} of {len(names)} parameters." * (len(names) > MAX_PANELS)
    figure = grid([title(name) for name in names[:MAX_PANELS]], panels, 4, "", "", note, 130)
    return figure.update_xaxes(visible=False, range=[-0.6, len(tables) - 0.4])


def _effects(etas: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str], str]:
    """The effects under keys that no covariate or ID can clash with, and their titles."""
    if not isinstance(etas, pd.DataFrame) or etas.empty:
        raise ValueError("There are no random effects to draw.")
    names = {f"y{i}": effect_title(name) for i, name in enumerate(etas.columns[:MAX_EFFECTS])}
    rows = etas.iloc[:, :MAX_EFFECTS].set_axis(list(names), axis=1).assign(ID=etas.index)
    note = f"The first {MAX_EFFECTS} of {etas.shape[1]} random effects."
    return checked(rows), names, note if etas.shape[1] > MAX_EFFECTS else ""


def _against(rows: pd.DataFrame, x: str, y: str) -> list[Trace]:
    zero = line([rows[x].min(), rows[x].max()], [0, 0])
    # Through a handful of subjects, a smoother would follow noise.
    return [*cloud(rows, x, y, None), zero, *(smoother(rows, x, y) if len(rows) >= 20 else [])]


def _correlation(rows: pd.DataFrame, x: str, y: str) -> str:
    return f"r = {rows[x].corr(rows[y]):.2f}" if min(rows[x].std(), rows[y].std()) > 0 else ""


def _boxes(rows: pd.DataFrame, y: str) -> Trace:
    rows = rows.sort_values("x", key=lambda x: x.astype(str) if x.dtype == object else x)
    return {
        "type": "box",
        "x": [escape(id_text(level)) for level in rows["x"]],
        "y": rows[y].to_numpy(),
        "text": [escape(label) for label in rows["ID"]],
        "boxpoints": "all" if len(rows) <= 200 else "outliers",
        "pointpos": 0,
        "marker": {"color": BLUE, "size": 4},
        "line": {"width": 1.3},
        "fillcolor": translucent(BLUE, 0.15),
    }
