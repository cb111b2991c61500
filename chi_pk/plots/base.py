"""The base classes of the figures."""

from typing import Any

from chi_pk.plots.style import Figure, escape


def add_scale_buttons(figure: Figure, axis: str = "yaxis") -> None:
    """Let the reader switch an axis between the linear and the log scale."""
    buttons = [
        {
            "label": f"{scale.title()} y-scale",
            "method": "relayout",
            "args": [{f"{axis}.type": scale}],
        }
        for scale in ("linear", "log")
    ]
    place = {"x": 0, "xanchor": "left", "y": 1.02, "yanchor": "bottom"}
    figure.layout.updatemenus = [
        {"type": "buttons", "direction": "left", "buttons": buttons, **place}
    ]


def label_axes(figure: Figure, **labels: object) -> None:
    """Set titles by the axes' names in the layout. ``None`` removes a title."""
    for axis, label in labels.items():
        figure.layout[axis].title.text = None if label is None else escape(label)


class _OneFigure:
    def __init__(self) -> None:
        self._fig = Figure()
        self._series: dict[str, int] = {}

    @property
    def figure(self) -> Figure:
        """The Plotly figure, to change or save."""
        return self._fig

    def show(self) -> None:
        """Show the figure in the notebook or a browser."""
        self._fig.show()

    def _index_of(self, label: str) -> int:
        """An individual's place among all that were added, which gives it its own marker."""
        return self._series.setdefault(label, len(self._series))


class SingleFigure(_OneFigure):
    """One figure. ``updatemenu`` adds buttons for the scale of the y-axis."""

    def __init__(self, updatemenu: bool = True):
        super().__init__()
        if updatemenu:
            add_scale_buttons(self._fig)

    def add_data(self, data: Any) -> None:
        """Add data to the figure."""
        raise NotImplementedError

    def set_axis_labels(self, xlabel: str, ylabel: str) -> None:
        """Set the titles of the axes."""
        label_axes(self._fig, xaxis=xlabel, yaxis=ylabel)


class SingleSubplotFigure(_OneFigure):
    """One figure with panels."""


class MultiFigure:
    """A list of figures. ``updatemenu`` gives each buttons for the scale of its y-axis."""

    def __init__(self, updatemenu: bool = True):
        self._figs: list[Figure] = []
        self._updatemenu = updatemenu

    def add_data(self, data: Any) -> None:
        """Add the figures of some data."""
        raise NotImplementedError

    @property
    def figures(self) -> list[Figure]:
        """The Plotly figures, to change or save."""
        return self._figs

    def show(self) -> None:
        """Show all figures in the notebook or a browser."""
        for figure in self._figs:
            figure.show()

    def _add_figure(self, traces: list[dict[str, Any]], layout: dict[str, Any]) -> None:
        figure = Figure(traces, layout)
        if self._updatemenu:
            add_scale_buttons(figure)
        self._figs.append(figure)


class MultiSubplotFigure(MultiFigure):
    """A list of figures with panels."""

    def __init__(self) -> None:
        super().__init__(updatemenu=False)
