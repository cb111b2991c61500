"""The results of optimisation and sampling, a figure for each parameter."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from chi_pk.arrays import Array
from chi_pk.plots.base import MultiFigure, MultiSubplotFigure
from chi_pk.plots.frames import select
from chi_pk.plots.style import colour, escape

if TYPE_CHECKING:
    import xarray as xr

_POPULATION = "Population"
_MAX_TITLES = 25  # that fit under a row of panels


class ParameterEstimatePlot(MultiFigure):
    """How the estimates of repeated optimisations spread."""

    def __init__(self) -> None:
        super().__init__()

    def add_data(
        self,
        data: pd.DataFrame,
        id_key: str = "ID",
        param_key: str = "Parameter",
        est_key: str = "Estimate",
        score_key: str = "Score",
        run_key: str = "Run",
    ) -> None:
        """Add a figure per parameter of an optimisation's result, with a box per ID."""
        table = select(
            data, id=id_key, parameter=param_key, estimate=est_key, score=score_key, run=run_key
        )
        for parameter, estimates in table.groupby("parameter", sort=False):
            boxes = [
                _box(label or _POPULATION, index, rows)
                for index, (label, rows) in enumerate(estimates.groupby("id", sort=False))
            ]
            layout = {
                "xaxis": {"title": escape(id_key), "type": "category"},
                "yaxis": {"title": escape(parameter)},
                "showlegend": False,
            }
            self._add_figure(boxes, layout)


def _box(name: str, index: int, rows: pd.DataFrame) -> dict[str, Any]:
    runs = zip(rows["run"], rows["score"], strict=True)
    return {
        "type": "box",
        "name": escape(name),
        "y": rows["estimate"].to_numpy(),
        "text": [f"Run: {escape(run)}<br>Score: {escape(score)}" for run, score in runs],
        "boxpoints": "all",
        "pointpos": 0,
        "marker": {"color": colour(index)},
    }


class MarginalPosteriorPlot(MultiSubplotFigure):
    """Histograms of posterior draws, side by side for the individuals."""

    def add_data(self, data: xr.Dataset) -> None:
        """Add a figure per variable of a sampler's result. Hovering shows R-hat."""
        import xarray as xr

        if not isinstance(data, xr.Dataset):
            raise TypeError(f"The data must be an xarray.Dataset, not a {type(data).__name__}.")
        for dims in (data.dims, *(variable.dims for variable in data.data_vars.values())):
            if set(dims) - {"individual"} != {"chain", "draw"}:
                raise ValueError(
                    "The dimensions must be chain, draw and optionally individual, "
                    f"not {list(dims)}."
                )
        for name, variable in data.data_vars.items():
            if "individual" not in variable.dims:
                variable = variable.expand_dims(individual=[_POPULATION])
            draws = variable.transpose("individual", "chain", "draw").to_numpy().astype(float)
            title = f"η of {name}" if variable.attrs.get("holds") == "eta" else name
            self._add_histograms(title, variable["individual"].to_numpy().tolist(), draws)

    def _add_histograms(self, title: object, labels: list[Any], draws: Array) -> None:
        # The axes are laid out here because Plotly's grid takes quadratic time.
        layout: dict[str, Any] = {"yaxis": {"title": escape(title)}, "bargap": 0}
        layout["showlegend"] = len(labels) > _MAX_TITLES
        traces = []
        for index, (label, chains) in enumerate(zip(labels, draws, strict=True)):
            layout[f"xaxis{index + 1}"] = {
                "domain": [index / len(labels), (index + 0.9) / len(labels)],
                "anchor": "y",
                "title": None if layout["showlegend"] else escape(label),
                "showticklabels": False,
                "ticks": "",
                "showgrid": False,
            }
            traces.append(
                {
                    "type": "histogram",
                    "name": escape(label),
                    "y": chains[~np.isnan(chains)],
                    "xaxis": f"x{index + 1}",
                    "histnorm": "probability density",
                    "hovertemplate": f"%{{y}}<br>R-hat: {_rhat_of_finite(chains):.3f}",
                    "marker": {"color": colour(index), "line": {"width": 0}},
                }
            )
        self._add_figure(traces, layout)


def _rhat_of_finite(chains: Array) -> float:
    """R-hat over the chains that have values, at the draws where all of those do."""
    from chi_pk.sampling.diagnostics import rhat

    chains = chains[np.isfinite(chains).any(axis=1)]
    chains = chains[:, np.isfinite(chains).all(axis=0)]
    return float(rhat(chains)) if chains.size else np.nan
