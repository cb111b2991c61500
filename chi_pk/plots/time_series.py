"""Measurements and doses over time."""

from typing import Any

import pandas as pd

from chi_pk.plots.base import SingleFigure, SingleSubplotFigure, add_scale_buttons, label_axes
from chi_pk.plots.frames import rows_of, select
from chi_pk.plots.style import INK, escape, marker

Trace = dict[str, Any]
LOWER_PANEL = {"xaxis": "x2", "yaxis": "y2"}


def points(name: str, index: int, x: pd.Series, y: pd.Series) -> Trace:
    """Markers in the look of the series at ``index``. Traces of one name hide together."""
    return {
        "type": "scatter",
        "mode": "markers",
        "name": escape(name),
        "legendgroup": name,
        "showlegend": True,
        "x": x.to_numpy(),
        "y": y.to_numpy(),
        "marker": marker(index),
    }


def dose_points(name: str, index: int, table: pd.DataFrame) -> Trace:
    """The doses among some rows, with their durations on hover."""
    doses = table[table["dose"].notna()]
    durations = ["bolus" if pd.isna(length) else escape(length) for length in doses["duration"]]
    text = [f"Dose duration: {duration}" for duration in durations]
    return points(name, index, doses["time"], doses["dose"]) | {"text": text, "showlegend": False}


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
                points(f"ID: {label}", self._index_of(label), rows["time"], rows["value"])
                for label, rows in table.groupby("id", sort=False)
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
        everything = table.groupby("id", sort=False)
        traces = []
        for label, rows in rows_of(table, observable).groupby("id", sort=False):
            name, index = f"ID: {label}", self._index_of(label)
            traces.append(dose_points(name, index, everything.get_group(label)))
            traces.append(points(name, index, rows["time"], rows["value"]) | LOWER_PANEL)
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
