import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from chi_pk import plots
from chi_pk.sampling.diagnostics import rhat

NAN = np.nan
TIME_SERIES = ["PDTimeSeriesPlot", "PKTimeSeriesPlot", "PDPredictivePlot", "PKPredictivePlot"]


def trial():
    rows = [
        ("b", 0, None, NAN, 4, 0.5),
        ("b", 1, "Conc", 1.4, NAN, NAN),
        ("a", 0, "Weight", 70, 6, NAN),
        ("a", 1, "Conc", 2.0, NAN, NAN),
        ("b", 2, "Conc", 0.7, NAN, NAN),
    ]
    return pd.DataFrame(rows, columns=["ID", "Time", "Observable", "Value", "Dose", "Duration"])


def samples(values, times=1.0):
    return pd.DataFrame({"Time": times, "Observable": "Conc", "Value": values})


def drawn(plot):
    return [(trace.name, list(trace.x), list(trace.y)) for trace in plot.figure.data]


def test_the_first_observable_is_drawn_by_id_then_the_model():
    plot = plots.PDTimeSeriesPlot()
    plot.add_data(trial())
    plot.add_simulation(pd.DataFrame({"t": [0, 1], "y": [2, 3]}), time_key="t", value_key="y")
    assert drawn(plot) == [
        ("ID: b", [1, 2], [1.4, 0.7]),
        ("ID: a", [1], [2]),
        ("Model", [0, 1], [2, 3]),
    ]


def test_doses_go_above_the_measurements():
    plot = plots.PKTimeSeriesPlot()
    plot.add_data(trial())
    assert drawn(plot)[::2] == [("ID: b", [0], [4]), ("ID: a", [0], [6])]
    assert [trace.yaxis for trace in plot.figure.data] == [None, "y2"] * 2
    assert plot.figure.data[0].text == ("Dose duration: 0.5",)
    assert plot.figure.layout.updatemenus[0].buttons[1].args == ({"yaxis2.type": "log"},)


def test_ids_added_later_get_their_own_marker():
    plot = plots.PDTimeSeriesPlot()
    for label in (1.0, 2, "1"):
        plot.add_data(samples([1.0]).assign(ID=label))
    first, second, again = plot.figure.data
    assert (first.name, first.marker) == ("ID: 1", again.marker)
    assert first.marker.color != second.marker.color


@pytest.mark.parametrize("name", TIME_SERIES)
def test_bad_data_are_refused_and_good_data_left_alone(name):
    plot, data = getattr(plots, name)(), trial()
    with pytest.raises(TypeError, match="DataFrame"):
        plot.add_data("data")
    with pytest.raises(ValueError, match="no column 'Hours'"):
        plot.add_data(data, time_key="Hours")
    with pytest.raises(ValueError, match="no observable 'PCA'"):
        plot.add_data(data, "PCA")
    with pytest.raises(ValueError, match=r"'Value' must hold numbers.*BLQ"):
        plot.add_data(data.assign(Value="BLQ"))
    assert not plot.figure.data
    plot.add_data(data)
    pd.testing.assert_frame_equal(data, trial())


@given(n=st.integers(1, 200), percent=st.integers(0, 100))
def test_band_edges_are_the_samples_at_the_stated_ranks(n, percent):
    ranks = np.arange(1, n + 1)
    lower = max(ranks[200 * ranks <= n * (100 - percent)], default=1)
    upper = min(ranks[200 * ranks >= n * (100 + percent)])
    plot = plots.PDPredictivePlot(updatemenu=False)
    plot.add_prediction(samples(np.random.default_rng(n).permutation(ranks)), None, [percent / 100])
    assert list(plot.figure.data[0].y) == [upper, lower]


def test_bands_come_widest_first_in_time_order_and_skip_missing_samples():
    plot = plots.PDPredictivePlot()
    data = samples([*range(21, 41), *range(1, 21), NAN], [2] * 20 + [1] * 21)
    plot.add_prediction(data, bulk_probs=[0.5, 0.9])
    assert [trace.text for trace in plot.figure.data] == ["0.9 Bulk", "0.5 Bulk"]
    assert drawn(plot)[0] == ("Predictive model", [1, 2, 2, 1], [19, 39, 21, 1])


@pytest.mark.parametrize("probabilities", [[1.1], [-0.1], [NAN], [0.5] * 8])
def test_bad_probabilities_are_refused(probabilities):
    with pytest.raises(ValueError, match="bulk_probs"):
        plots.PDPredictivePlot().add_prediction(samples([1, 2]), bulk_probs=probabilities)


@pytest.mark.parametrize("probabilities", [None, [0.5]])
def test_predictions_go_in_the_lower_panel(probabilities):
    plot = plots.PKPredictivePlot()
    plot.add_prediction(pd.concat([trial(), trial()]), bulk_probs=probabilities)
    doses, prediction = plot.figure.data
    assert (list(doses.y), doses.yaxis, prediction.yaxis) == ([4, 6], None, "y2")


@pytest.mark.parametrize(
    ("subtract", "divide", "expected", "label"),
    [
        (True, False, [-0.6, 0.2], "Residual"),
        (True, True, [-0.3, 0.4], "Residual in rel. units"),
        (False, False, [1.4, 0.7], "Observable"),
        (False, True, [0.7, 1.4], "Observable in rel. units"),
    ],
)
def test_residuals_are_taken_from_the_mean_prediction(subtract, divide, expected, label):
    plot = plots.ResidualPlot(trial())
    plot.add_data(samples([1, 3, 0.5], [1, 1, 2 + 4e-16]), None, "b", subtract, divide)
    assert drawn(plot) == [("ID: b", [2, 0.5], pytest.approx(expected))]
    assert plot.figure.layout.yaxis.title.text == label


def test_residuals_need_a_match_for_everything():
    plot = plots.ResidualPlot(trial())
    with pytest.raises(ValueError, match="no prediction at time 2"):
        plot.add_data(samples([1.0]))
    with pytest.raises(ValueError, match="ID 'z'"):
        plot.add_data(samples([1.0]), individual="z")
    with pytest.raises(ValueError, match="measurements have no observable 'PCA'"):
        plot.add_data(samples([1.0]).assign(Observable="PCA"))


def test_estimates_without_an_id_are_the_populations():
    runs = {"Estimate": range(6), "Score": -1.5, "Run": [1, 1, 1, 2, 2, 2]}
    plot = plots.ParameterEstimatePlot()
    plot.add_data(pd.DataFrame({"ID": [7, 8, None] * 2, "Parameter": ["k", "k", "mu"] * 2, **runs}))
    boxes = [[(box.name, list(box.y)) for box in figure.data] for figure in plot.figures]
    assert boxes == [[("7", [0, 3]), ("8", [1, 4])], [("Population", [2, 5])]]
    assert plot.figures[0].data[0].text[1] == "Run: 2<br>Score: -1.5"


def test_marginals_drop_missing_draws_and_show_rhat():
    draws = np.random.default_rng(1).normal(size=(2, 3, 40))
    draws[1, :, :10] = NAN
    variables = {
        "mu": (("draw", "chain"), draws[0].T),
        "k": (("individual", "chain", "draw"), draws, {"holds": "eta"}),
    }
    plot = plots.MarginalPosteriorPlot()
    plot.add_data(xr.Dataset(variables, coords={"individual": ["p", "q"]}))
    sizes = [[(trace.name, len(trace.y)) for trace in figure.data] for figure in plot.figures]
    assert sizes == [[("Population", 120)], [("p", 120), ("q", 90)]]
    assert f"{rhat(draws[0]):.3f}" in plot.figures[0].data[0].hovertemplate
    assert f"{rhat(draws[1, :, 10:]):.3f}" in plot.figures[1].data[1].hovertemplate
    assert plot.figures[1].layout.yaxis.title.text == "η of k"


def test_marginals_need_chains_and_draws():
    with pytest.raises(TypeError, match="Dataset"):
        plots.MarginalPosteriorPlot().add_data(trial())
    with pytest.raises(ValueError, match="dimensions"):
        plots.MarginalPosteriorPlot().add_data(xr.Dataset({"k": (("chain", "step"), [[1.0]])}))
