"""Measurements and doses over time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from chi_pk.arrays import Array
from chi_pk.plots.base import SingleFigure, SingleSubplotFigure, add_scale_buttons, label_axes
from chi_pk.plots.frames import rows_of, select
from chi_pk.plots.style import INK, escape, marker

Trace = dict[str, Any]
LOWER_PANEL = {"xaxis": "x2", "yaxis": "y2"}


def points(name: str, index: int, x: Array, y: Array) -> Trace:
    """Markers in the look of the series at ``index``. Traces of one name hide together."""
    return {
        "type": "scatter",
        "mode": "markers",
        "name": escape(name),
        "legendgroup": name,
        "showlegend": True,
        "x": x,
        "y": y,
        "marker": marker(index),
    }


def dose_columns(doses: pd.DataFrame) -> list[np.ndarray]:
    """The arguments of ``dose_points`` for some rows that hold doses."""
    return [doses[name].to_numpy() for name in ("time", "dose", "duration")]


def dose_points(name: str, index: int, *doses: np.ndarray) -> Trace:
    """Doses by time and amount, with their durations on hover."""
    times, amounts, lengths = doses
    text = [f"Dose duration: {'bolus' if pd.isna(one) else escape(one)}" for one in lengths]
    return points(name, index, times, amounts) | {"text": text, "showlegend": False}


def by_individual(table: pd.DataFrame, x: str, y: str) -> Iterator[tuple[Any, Array, Array]]:
    """Each individual's label and two columns, in order of appearance."""
    xs, ys, rows = table[x].to_numpy(), table[y].to_numpy(), table.groupby("id").indices
    return ((label, xs[rows[label]], ys[rows[label]]) for label in table["id"].dropna().unique())


class ObservationFigure(SingleFigure):
    """One observable over time."""

    def add_data(
        self,
        data: pd.DataFrame,
        observable: str | None = None,
        id_key: str = "ID",
        time_key: str = "Time",
        obs_key: str = "Observable",
        value_key: str = "Value",
    ) -> None:
        """Add each individual's measurements of an observable; by default, of the first."""
        table = select(data, id=id_key, time=time_key, observable=obs_key, value=value_key)
        table = rows_of(table, observable)
        self._fig.add_traces(
            [
                points(f"ID: {label}", self._index_of(label), x, y)
                for label, x, y in by_individual(table, "time", "value")
            ]
        )
        self._label_bare_axes(time_key, table["observable"].iloc[0])

    def _label_bare_axes(self, xlabel: str, ylabel: str) -> None:
        if self._fig.layout.xaxis.title.text is None:
            self.set_axis_labels(xlabel, ylabel)


class DoseAndObservationFigure(SingleSubplotFigure):
    """Doses in a small panel above an observable, on one time axis."""

    def __init__(self, updatemenu: bool = True):
        super().__init__()
        self._fig.set_subplots(2, 1, shared_xaxes=True, row_heights=[1, 4], vertical_spacing=0.05)
        self._fig.layout.yaxis.rangemode = "tozero"
        if updatemenu:
            add_scale_buttons(self._fig, "yaxis2")

    def add_data(
        self,
        data: pd.DataFrame,
        observable: str | None = None,
        id_key: str = "ID",
        time_key: str = "Time",
        obs_key: str = "Observable",
        value_key: str = "Value",
        dose_key: str = "Dose",
        dose_duration_key: str = "Duration",
    ) -> None:
        """Add the doses and measurements of each individual who has the observable."""
        keys = {"time": time_key, "observable": obs_key, "value": value_key}
        table = select(data, id=id_key, dose=dose_key, duration=dose_duration_key, **keys)
        dosed = table[table["dose"].notna()]
        doses, own_doses = dose_columns(dosed), dosed.groupby("id", sort=False).indices
        traces = []
        for label, x, y in by_individual(rows_of(table, observable), "time", "value"):
            name, index = f"ID: {label}", self._index_of(label)
            traces.append(dose_points(name, index, *(a[own_doses.get(label, [])] for a in doses)))
            traces.append(points(name, index, x, y) | LOWER_PANEL)
        self._fig.add_traces(traces)
        self.set_axis_labels(time_key, obs_key, dose_key)

    def set_axis_labels(self, time_label: str, biom_label: str, dose_label: str) -> None:
        """Set the titles of the time, observable and dose axes."""
        label_axes(self._fig, xaxis2=time_label, yaxis2=biom_label, yaxis=dose_label)


class PDTimeSeriesPlot(ObservationFigure):
    """Measurements over time, with simulated curves."""

    def add_simulation(
        self, data: pd.DataFrame, time_key: str = "Time", value_key: str = "Value"
    ) -> None:
        """Add a model's curve as a black line."""
        table = select(data, time=time_key, value=value_key)
        self._fig.add_scatter(
            x=table["time"].to_numpy(),
            y=table["value"].to_numpy(),
            name="Model",
            mode="lines",
            showlegend=True,
            line={"color": INK},
        )


class PKTimeSeriesPlot(DoseAndObservationFigure):
    """Doses and measurements over time."""

    def add_simulation(
        self,
        data: pd.DataFrame,
        time_key: str = "Time",
        value_key: str = "Value",
        dose_key: str = "Dose",
    ) -> None:
        """Not available: ``PKPredictivePlot.add_prediction`` draws a model with its doses."""
        raise NotImplementedError("Draw a model with PKPredictivePlot.add_prediction.")
