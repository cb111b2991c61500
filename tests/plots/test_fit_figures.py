import numpy as np
import pandas as pd
import pytest
from scipy import stats

import chi_pk as chi
from chi_pk import plots
from chi_pk.plots.points import MAX_POINTS, smoothed


def named(figure, name):
    return [trace for trace in figure.data if trace.name == name]


def table(n_subjects=20, n_times=5):
    rng, n = np.random.default_rng(0), n_subjects * n_times
    rows = pd.DataFrame({"ID": np.arange(n) // n_times, "TIME": 1.0 + np.arange(n) % n_times})
    pred = rng.uniform(1, 10, n)
    return rows.assign(PRED=pred, IPRED=pred, DV=2 * pred, CWRES=rng.normal(size=n))


def test_the_smoother_is_exact_on_a_line_and_follows_a_bend():
    x = np.random.default_rng(0).uniform(0, 3, 2000)
    at, fitted = smoothed(x, 2 - 5 * x)
    np.testing.assert_allclose(fitted, 2 - 5 * at, atol=1e-9)
    at, fitted = smoothed(x, np.sin(x))
    np.testing.assert_allclose(fitted, np.sin(at), atol=0.12)


def test_censored_values_are_marked_and_only_npde_keeps_its_smoother():
    rows = table().assign(CENS=[1, 0, 0, 0] * 25)
    rows.loc[rows["CENS"] == 1, "DV"] = 0.5
    figure = plots.prediction_figure(rows)
    assert list(named(figure, "Below this limit")[0].y) == [0.5] * 25
    assert not named(figure, "Smoother")
    rows = rows.assign(NPDE=rows["CWRES"], CWRES=rows["CWRES"].where(rows["CENS"] == 0))
    figure = plots.residual_figure(rows, [("CWRES", "TIME"), ("NPDE", "TIME")])
    assert [trace.yaxis for trace in named(figure, "Smoother")] == ["y2"]


def test_each_output_has_its_own_panels_and_scale():
    wide = table().assign(DVID="wide", DV=np.geomspace(0.01, 100, 100))
    layout = plots.prediction_figure(pd.concat([table().assign(DVID="narrow"), wide])).layout
    assert (layout.yaxis.title.text, layout.yaxis.type) == ("Observed narrow", None)
    assert (layout.yaxis3.title.text, layout.yaxis3.type) == ("Observed wide", "log")


def test_thinning_keeps_the_outlier_and_says_so():
    rows = table(2000)
    rows.loc[4321, "CWRES"] = 9.0
    figure = plots.residual_figure(rows, [("CWRES", "TIME")])
    points = named(figure, "Measured")[0]
    assert len(points.y) <= MAX_POINTS
    assert points.text[points.y.argmax()] == "864"
    assert "2,000 points" in figure.layout.title.text
    means = rows.groupby("TIME")["CWRES"].mean()
    np.testing.assert_allclose(named(figure, "Smoother")[0].y, means)


def test_a_qq_plot_agrees_with_scipy_and_its_band_holds_a_normal_sample():
    rows = table()
    band, _, points = plots.qq_figure(rows).data
    expected, ordered = stats.probplot(rows["CWRES"], fit=False)
    np.testing.assert_allclose(points.x, expected, atol=0.05)
    np.testing.assert_array_equal(points.y, ordered)
    samples = np.sort(np.random.default_rng(1).normal(size=(4000, 100)))
    inside = (samples < band.y[:100]) & (samples > band.y[:99:-1])
    assert inside.mean() == pytest.approx(0.95, abs=0.01)


def test_lines_never_join_subjects_or_periods_and_doses_are_no_data():
    rows = pd.DataFrame({"ID": [1, 2, 1, 1, 1], "TIME": [1, 5, 2, 0, 0], "DV": [3, 4, 5, 0, 6]})
    lines = plots.data_figure(rows.assign(EVID=[0, 0, 0, 4, 0])).data[0]
    np.testing.assert_array_equal(lines.y, [3, 5, np.nan, 6, np.nan, 4])


def test_categories_are_shares_and_events_are_counted():
    rows = pd.DataFrame({"ID": [1, 2, 1, 2], "TIME": [1, 1, 2, 3], "DV": [0, 1, 1, 0]})
    figure = plots.data_figure(rows.assign(KIND="category"))
    assert list(named(figure, "1")[0].y) == [0.5, 1, 0]
    (steps,) = plots.data_figure(rows.assign(KIND="event")).data
    assert (list(steps.x), list(steps.y)) == ([1, 1, 2, 3], [0, 1, 2, 2])


def test_covariates_are_matched_by_id_and_categories_are_boxes():
    etas = pd.DataFrame({"ID": np.arange(6.0)}, list("abcdef"))  # A parameter may be called ID.
    covariates = pd.DataFrame({"WT": 70 - np.arange(6.0), "SEX": list("FM") * 3}, list("fedcba"))
    figure = plots.eta_covariate_figure(etas, covariates)
    np.testing.assert_array_equal(figure.data[0].x, 65 + figure.data[0].y)
    boxes = figure.data[-1]
    assert sorted(boxes.y[np.array(boxes.x) == "M"]) == [0, 2, 4]


def test_every_library_model_has_a_diagram_whose_boxes_stand_apart():
    library = chi.library.ModelLibrary()
    for name in library.list():
        model = library.get(name)
        if states := model.as_dynamics().states:
            shapes = plots.diagram_figure(model).layout.shapes
            assert len({(box.x0, box.y0) for box in shapes}) == len(states)


def test_a_diagram_has_the_names_that_the_user_gave():
    model = chi.library.ModelLibrary().get("one_compartment_iv")
    model.set_parameter_names({"global.clearance": "CL", "central.size": "V"})
    problem = chi.ProblemModellingController(model, chi.GaussianErrorModel())
    problem.set_population_model({"CL": chi.LogNormalModel()})
    layout = plots.diagram_figure(problem.model).layout
    assert "CL / V" in [note.text for note in layout.annotations]
    assert layout.shapes[0].fillcolor != "white"


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.prediction_figure(table().drop(columns="PRED")), "no column 'PRED'"),
        (lambda: plots.residual_figure(table().drop(columns="CWRES")), "no CWRES"),
        (lambda: plots.data_figure([1, 2]), "DataFrame"),
        (lambda: plots.subject_figure(table(61), table(61)), "61 subjects"),
        (lambda: plots.diagram_figure(chi.EquationModel("y = a", ["y"])), "0 states"),
    ],
)
def test_bad_input_is_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
