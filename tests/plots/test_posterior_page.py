import numpy as np
import pandas as pd
import pytest
import xarray as xr

import chi_pk as chi
from chi_pk.plots.page import render_page
from chi_pk.plots.posterior_page import (
    formatted_summary,
    marginal_figure,
    posterior_sections,
    subject_figure,
    trace_figure,
)

DIMS = ("chain", "draw")


def posterior(name="CL"):
    draws = np.random.default_rng(0).normal(3, 0.2, (2, 2500))
    diverging = np.zeros(draws.shape, dtype=bool)
    diverging[1, 7] = True
    return xr.Dataset({name: (DIMS, draws)}, {"diverging": (DIMS, diverging)})


def test_a_marginal_is_a_density():
    bars = marginal_figure(posterior()).data[0]
    assert np.sum(bars.y) * (bars.x[1] - bars.x[0]) == pytest.approx(1, abs=0.005)
    assert np.average(bars.x, weights=bars.y) == pytest.approx(3, abs=0.01)


def test_thinned_traces_keep_their_draw_numbers_and_every_divergence():
    draws = posterior()
    _, second, marks = trace_figure(draws).data
    assert second.y[10] == draws["CL"][1, int(10 * second.dx)]
    assert (list(marks.x), list(marks.y)) == ([7], [draws["CL"].values[1, 7]])


def test_each_subject_has_its_own_points_in_its_own_panel():
    limits = {"noisy_lower": 0, "lower": 1, "median": 2, "upper": 3, "noisy_upper": 4}
    bands = pd.DataFrame({"ID": ["b", "b", "a", "a", "none"], "TIME": [0, 1, 0, 1, 0], **limits})
    data = pd.DataFrame({"ID": ["a", "b"], "TIME": [0.5, 0.7], "DV": [10, 20]})
    figure = subject_figure(data, bands, "Time", "Concentration")
    titles = [note.text for note in figure.layout.annotations]
    points = [(trace.xaxis, list(trace.y)) for trace in figure.data if trace.name == "Measured"]
    assert titles == ["Subject b", "Subject a", "Subject none"]
    assert points == [("x", [20]), ("x2", [10]), ("x3", [])]


def test_rows_show_the_digits_that_their_spread_supports():
    table = chi.summary(posterior()).iloc[[0, 0, 0]]
    table = table.assign(mean=[1234.567, 0.012345, 1.23456e-12], sd=[150, 0.0012, 1e-13])
    assert list(formatted_summary(table)["mean"]) == ["1235", "0.0123", "1.235e-12"]


def test_names_stay_text_and_the_page_loads_nothing():
    name = "<img src=x>"
    draws = posterior(name)
    sections = posterior_sections(draws, formatted_summary(chi.summary(draws)))
    page = render_page(name, sections, [name])
    assert name not in page
    assert "<script src" not in page
    assert page.count('"showSendToCloud": false') == 2
