"""The figures and sections of a page about a posterior."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chi_pk.plots.page import Section
from chi_pk.plots.style import BLUE, INK, VERMILION, Figure, colour, escape, translucent
from chi_pk.sampling.dataset import statistic
from chi_pk.sampling.summary import labelled_draws

PANEL_HEIGHT, PANEL_GAP = 170, 70  # pixels
MAX_TRACE_POINTS, MAX_TRACE_CHAINS = 1000, 8


def formatted_summary(summary: pd.DataFrame) -> pd.DataFrame:
    """A summary as text. Each row shows the digits that its spread makes meaningful."""
    digits = np.clip(1 - np.floor(np.log10(summary["sd"].where(summary["sd"] > 0))), 0, None)
    table = pd.DataFrame(index=summary.index.rename(None))
    for name in ("mean", "median", "sd", "mad", "q5", "q95"):
        table[name] = [
            f"{value:.{int(n)}f}" if n < 8 else f"{value:.4g}"
            for value, n in zip(summary[name], digits, strict=True)
        ]
    for name, pattern in {"rhat": "{:.3f}", "ess_bulk": "{:.0f}", "ess_tail": "{:.0f}"}.items():
        table[name] = summary[name].map(pattern.format)
    return table


def posterior_sections(posterior: xr.Dataset, table: pd.DataFrame) -> list[Section]:
    """The formatted summary ``table``, then the marginals and traces of its parameters."""
    shown = posterior[list(table.index)]
    size = f"{posterior.sizes['chain']} chains of {posterior.sizes['draw']} draws"
    return [
        Section(
            "Summary",
            f"From {size}. q5 to q95 is the 90% credible interval. Do not rely on the draws "
            "unless rhat is below 1.01 and both effective sample sizes (ess) are above 400.",
            table=table,
        ),
        Section(
            "Marginals",
            "The posterior density of each parameter. The darker bars are its 90% interval.",
            figure=marginal_figure(shown),
        ),
        Section(
            "Traces",
            "Chains that have converged overlap, and neither drift nor stick.",
            figure=trace_figure(shown),
        ),
    ]


def marginal_figure(posterior: xr.Dataset) -> Figure:
    """A histogram of each parameter's draws."""
    labels, draws = labelled_draws(posterior)
    panels = []
    for values in draws:
        first, lower, upper, last = np.quantile(values, [0.001, 0.05, 0.95, 0.999])
        counts, edges = np.histogram(values, 40, (first, last))
        centres = (edges[:-1] + edges[1:]) / 2
        shades = np.where((lower < centres) & (centres < upper), BLUE, translucent(BLUE, 0.35))
        bars = {
            "type": "bar",
            "x": centres,
            "y": counts / (values.size * np.diff(edges)),
            "marker": {"color": shades.tolist(), "line": {"width": 0}},
            "hovertemplate": "%{x:.3g}<extra></extra>",
            "showlegend": False,
        }
        panels.append([bars])
    return _grid(labels, panels, 4, "", "Density").update_layout(bargap=0.05)


def trace_figure(posterior: xr.Dataset) -> Figure:
    """Each parameter's draws in order, for the first chains, with their divergences marked."""
    posterior = posterior.isel(chain=slice(MAX_TRACE_CHAINS))
    labels, draws = labelled_draws(posterior)
    stride = math.ceil(draws.shape[2] / MAX_TRACE_POINTS)
    diverging = statistic(posterior, "diverging")
    panels = []
    for values in draws:
        traces: list[dict[str, Any]] = [
            {
                "y": chain[::stride],
                "dx": stride,
                "mode": "lines",
                "line": {"color": colour(i), "width": 0.7},
                "opacity": 0.6,
                "name": f"Chain {label}",
            }
            for i, (label, chain) in enumerate(zip(posterior["chain"].values, values, strict=True))
        ]
        if diverging.any():
            marks = {"mode": "markers", "marker": {"color": INK, "symbol": "x", "size": 7}}
            where = {"x": np.nonzero(diverging)[1], "y": values[diverging]}
            traces.append({**where, **marks, "name": "Divergence"})
        panels.append(traces)
    return _grid(labels, panels, 2, "Draw", "").update_layout(legend_itemsizing="constant")


def subject_figure(
    observations: pd.DataFrame, bands: pd.DataFrame, x_title: str, y_title: str
) -> Figure:
    """A panel for each subject, with its measurements (``ID``, ``TIME``, ``DV``) over its bands.

    ``bands`` has ``ID``, ``TIME``, the curve's ``median``, its 90% interval from ``lower`` to
    ``upper``, and that of a measurement from ``noisy_lower`` to ``noisy_upper``.
    """
    measured = dict(list(observations.groupby("ID", sort=False)))
    titles, panels = [], []
    for subject, band in bands.groupby("ID", sort=False):
        points = measured.get(subject, observations.iloc[:0])
        median = {"x": band["TIME"], "y": band["median"], "line": {"color": BLUE, "width": 1.5}}
        marks = {"x": points["TIME"], "y": points["DV"], "marker": {"color": VERMILION, "size": 6}}
        titles.append(f"Subject {subject}")
        panels.append(
            [
                _ribbon(band, "noisy_lower", "noisy_upper", 0.15, "90% interval of a measurement"),
                _ribbon(band, "lower", "upper", 0.4, "90% interval of the curve"),
                {**median, "mode": "lines", "name": "Median"},
                {**marks, "mode": "markers", "name": "Measured"},
            ]
        )
    return (
        _grid(titles, panels, 4, x_title, y_title)
        .update_yaxes(matches="y")
        .update_xaxes(matches="x")
    )


def _ribbon(
    band: pd.DataFrame, lower: str, upper: str, opacity: float, name: str
) -> dict[str, Any]:
    return {
        "x": np.concatenate([band["TIME"], band["TIME"][::-1]]),
        "y": np.concatenate([band[upper], band[lower][::-1]]),
        "mode": "none",
        "fill": "toself",
        "fillcolor": translucent(BLUE, opacity),
        "hoverinfo": "skip",
        "name": name,
    }


def _grid(
    titles: Sequence[str],
    panels: Sequence[Sequence[dict[str, Any]]],
    max_columns: int,
    x_title: str,
    y_title: str,
) -> Figure:
    """Panels of traces. Those of one name share the legend entry of the first panel."""
    n_columns = min(max_columns, len(panels))
    n_rows = math.ceil(len(panels) / n_columns)
    height = n_rows * (PANEL_HEIGHT + PANEL_GAP) - PANEL_GAP
    figure = Figure().set_subplots(
        n_rows,
        n_columns,
        subplot_titles=[escape(title) for title in titles],
        vertical_spacing=PANEL_GAP / height,
        horizontal_spacing=0.055,
    )
    traces = []
    for i, panel in enumerate(panels):
        number = str(i + 1) if i else ""
        axes = {"xaxis": f"x{number}", "yaxis": f"y{number}"}
        traces += [
            {"showlegend": i == 0, "legendgroup": trace.get("name"), **axes, **trace}
            for trace in panel
        ]
        if i + n_columns >= len(panels):
            figure.layout[f"xaxis{number}"].title = escape(x_title)
        if i % n_columns == 0:
            figure.layout[f"yaxis{number}"].title = escape(y_title)
    figure.add_traces(traces).update_annotations(font_size=14).update_xaxes(zeroline=False)
    top = 75 if any(trace["showlegend"] for trace in traces) else 35
    return figure.update_layout(
        height=height + top + 55,
        margin={"t": top, "b": 55, "l": 60, "r": 10},
        legend={"orientation": "h", "x": 0, "y": 1 + 35 / height, "yanchor": "bottom"},
    )
