"""Measurements against predictions."""

from typing import Any

import numpy as np
import pandas as pd

from chi_pk.arrays import Array
from chi_pk.data.subjects import id_text
from chi_pk.plots.base import SingleFigure
from chi_pk.plots.frames import rows_of, select
from chi_pk.plots.style import INK
from chi_pk.plots.time_series import by_individual, points

_SAME_TIME = 1e-12  # relative; a computed grid holds 0.3 as 0.30000000000000004


class ResidualPlot(SingleFigure):
    """Each measurement, or its residual, against the mean prediction at its time."""

    def __init__(
        self,
        measurements: pd.DataFrame,
        id_key: str = "ID",
        time_key: str = "Time",
        obs_key: str = "Observable",
        value_key: str = "Value",
        updatemenu: bool = True,
    ):
        super().__init__(updatemenu)
        self._measurements = select(
            measurements, id=id_key, time=time_key, observable=obs_key, value=value_key
        )

    def add_data(
        self,
        data: pd.DataFrame,
        observable: str | None = None,
        individual: Any = None,
        show_residuals: bool = True,
        show_relative: bool = False,
        time_key: str = "Time",
        obs_key: str = "Observable",
        value_key: str = "Value",
    ) -> None:
        """Compare the predictions in ``data`` with the measurements of all, or one ``individual``.

        ``show_residuals`` subtracts the mean prediction, and ``show_relative`` divides by it.
        """
        table = select(data, time=time_key, observable=obs_key, value=value_key)
        predictions = rows_of(table, observable)
        measured = rows_of(self._measurements, predictions["observable"].iloc[0], "measurements")
        if individual is not None:
            measured = measured[measured["id"] == id_text(individual)]
            if measured.empty:
                raise ValueError(f"The ID {individual!r} has no measurements of this observable.")
        measured = measured.dropna(subset=["time", "value"])

        mean = _mean_at(measured["time"].to_numpy(), predictions)
        shown = measured["value"] - mean if show_residuals else measured["value"]
        pairs = measured.assign(x=mean, y=shown / mean if show_relative else shown)
        self._fig.add_traces(
            [
                points(f"ID: {label}", self._index_of(label), x, y)
                for label, x, y in by_individual(pairs, "x", "y")
            ]
        )
        self._fig.update_yaxes(zeroline=show_residuals, zerolinecolor=INK, zerolinewidth=1)
        quantity = "Residual" if show_residuals else "Observable"
        self.set_axis_labels("Prediction", quantity + " in rel. units" * bool(show_relative))


def _mean_at(times: Array, predictions: pd.DataFrame) -> Array:
    means = predictions.groupby("time")["value"].mean().dropna()
    found = means.index.get_indexer(times, "nearest", tolerance=_SAME_TIME * np.abs(times))
    if (found < 0).any():
        raise ValueError(
            f"There is a measurement but no prediction at time {times[found < 0][0]}. "
            "Predict at every measured time."
        )
    return means.to_numpy()[found]
