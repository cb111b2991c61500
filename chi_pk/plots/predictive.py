"""Predictive distributions over time, as bands around their bulk."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from chi_pk.plots.frames import rows_of, select
from chi_pk.plots.style import BLUE, translucent
from chi_pk.plots.time_series import (
    LOWER_PANEL,
    DoseAndObservationFigure,
    ObservationFigure,
    Trace,
    dose_columns,
    dose_points,
    points,
)

MAX_BANDS = 7  # more shades cannot be told apart
_NAME = "Predictive model"
_ROUNDING = 1e-9  # 100 * (1 - 0.9) / 2 is rank 5, though it falls just short in floating point


def _prediction_traces(samples: pd.DataFrame, bulk_probs: Sequence[float] | None) -> list[Trace]:
    """A band for each probability, widest first; without any, the samples themselves."""
    if bulk_probs is None:
        trace = points("Predicted samples", 0, *(samples[k].to_numpy() for k in ("time", "value")))
        return [trace | {"marker": {"color": BLUE, "size": 4, "opacity": 0.4}}]
    probabilities = sorted(map(float, bulk_probs), reverse=True)
    if len(probabilities) > MAX_BANDS:
        raise ValueError(f"bulk_probs has {len(probabilities)} entries; the limit is {MAX_BANDS}.")
    if not all(0 <= p <= 1 for p in probabilities):
        raise ValueError(f"bulk_probs must lie between 0 and 1, but they are {probabilities}.")

    ordered = samples.dropna(subset=["time", "value"]).sort_values(["time", "value"])
    values = ordered["value"].to_numpy()
    times, first, counts = np.unique(ordered["time"], return_index=True, return_counts=True)
    traces = []
    for index, p in enumerate(probabilities):
        # With too few samples for a rank this low, the band starts at the smallest.
        lower = np.floor(counts * (1 - p) / 2 + _ROUNDING).astype(int).clip(1)
        upper = np.ceil(counts * (1 + p) / 2 - _ROUNDING).astype(int)
        traces.append(
            {
                "type": "scatter",
                "mode": "lines",
                "name": _NAME,
                "legendgroup": _NAME,
                "showlegend": index == 0,
                "x": np.concatenate([times, times[::-1]]),
                "y": np.concatenate([values[first + upper - 1], values[first + lower - 1][::-1]]),
                "text": f"{p} Bulk",
                "hoverinfo": "text",
                "fill": "toself",
                "fillcolor": translucent(BLUE, 0.25),
                "line": {"color": translucent(BLUE, 0.5), "width": 1},
            }
        )
    return traces


class PDPredictivePlot(ObservationFigure):
    """A predictive distribution over time, with measurements."""

    def add_prediction(
        self,
        data: pd.DataFrame,
        observable: str | None = None,
        bulk_probs: Sequence[float] | None = [0.9],
        time_key: str = "Time",
        obs_key: str = "Observable",
        value_key: str = "Value",
    ) -> None:
        """Add a band that holds each given share of the samples, or with ``None`` the samples."""
        table = select(data, time=time_key, observable=obs_key, value=value_key)
        samples = rows_of(table, observable)
        self._fig.add_traces(_prediction_traces(samples, bulk_probs))
        self._label_bare_axes(time_key, samples["observable"].iloc[0])


class PKPredictivePlot(DoseAndObservationFigure):
    """A predictive distribution over time, with doses and measurements."""

    def add_prediction(
        self,
        data: pd.DataFrame,
        observable: str | None = None,
        bulk_probs: Sequence[float] | None = [0.9],
        time_key: str = "Time",
        obs_key: str = "Observable",
        value_key: str = "Value",
        dose_key: str = "Dose",
        dose_duration_key: str = "Duration",
    ) -> None:
        """Add the doses, and bands as ``PDPredictivePlot.add_prediction`` does."""
        keys = {"time": time_key, "observable": obs_key, "value": value_key}
        table = select(data, dose=dose_key, duration=dose_duration_key, **keys)
        traces = _prediction_traces(rows_of(table, observable), bulk_probs)
        # Each sampled individual repeats the regimen.
        dosed = table[table["dose"].notna()].drop_duplicates(["time", "dose", "duration"])
        doses = dose_points(_NAME, 0, *dose_columns(dosed))
        self._fig.add_traces([doses, *(trace | LOWER_PANEL for trace in traces)])
        if self._fig.layout.xaxis2.title.text is None:
            self.set_axis_labels(time_key, obs_key, dose_key)
