"""Sensitivities that are carried by a few hubs, against those by each parameter and differences."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_helpers import (
    SOLVERS,
    assert_sensitivities,
    build,
    dose,
    in_order,
    regimens,
    samples,
    simulator_of,
    table,
)
from numpy.testing import assert_allclose, assert_array_equal

from chi_pk.symbolic.graph import PARAMETER, Graph
from chi_pk.symbolic.hubs import find_hubs

EQUATIONS = """
    k = ke * (WT / 70)^a * exp(b * WT / 100 + c * (WT < 60) + d * (WT > 80))
    dot(gut) = -ka * exp(e + f) * gut
    dot(x) = ka * exp(e + f) * gut - k * x
    lag(gut) = tlag
    bioavailability(gut) = exp(g * (1 + (WT > 95)))
    rate(gut) = 9
    rate(x) = 9
    duration(gut) = length
    duration(x) = length
    y = x / k
"""
VALUES = {"ke": 0.2, "ka": 1.1, "tlag": 0.35, "length": 1.7}


def model_and_values(solver):
    model = build(EQUATIONS, ["y"], solver, ["WT"])
    return model, np.array([VALUES.get(name, 0.13) for name in model.parameters()])


def test_the_hubs_are_the_narrowest_cut_nearest_the_parameters():
    graph = Graph()
    op, (a, b, c, d, e) = graph.apply, (graph.leaf("parameter", i, PARAMETER) for i in range(5))
    product = op("mul", a, b)
    clearance = op("mul", product, op("exp", op("add", c, d)))
    roots = [op("div", clearance, e), op("neg", clearance), op("log", e)]
    assert find_hubs(graph, roots, lambda node: True) == [e, clearance]
    assert len(find_hubs(graph, roots, lambda node: node != clearance)) == 3
    assert find_hubs(graph, [product, c, d], lambda node: True) == []


@pytest.mark.parametrize("solver", SOLVERS)
@given(rows=regimens(), seed=st.integers(0, 99))
def test_all_sensitivities_at_once_equal_each_alone(solver, rows, seed):
    model, values = model_and_values(solver)
    events = in_order([dose(0, 1, SS=1, II=9, CMT=1), *rows])
    weights = np.random.default_rng(seed).choice([50, 70, 90, 90 + seed % 10], len(events))
    simulator = simulator_of(model, events.assign(WT=np.repeat(weights, 3)[: len(events)]))
    together = simulator(values[None, None], tuple(range(len(values))))
    alone = [simulator(values[None, None], (p,)).sensitivities[0] for p in range(len(values))]
    assert together.failure is None
    tolerance = 1e-9 if solver == "linear" else 1e-5
    scale = np.abs(together.values).max()
    assert_allclose(together.sensitivities, alone, rtol=tolerance, atol=tolerance * scale)


def course(weights):
    rows = [dose(0, 50, SS=1, II=12, ADDL=3, CMT=1, WT=weights[0])]
    for time, weight in zip([0.2, 3, 14, 30, 41], weights, strict=True):
        rows += samples(time, WT=weight)
    return table(*rows)


@pytest.mark.parametrize("weights", [[70] * 5, [50, 50, 90, 70, 90], [99, 70, 70, 99, 50]])
def test_changing_covariates_and_doses_under_way_match_differences(weights):
    assert_sensitivities(*model_and_values("linear"), course(weights))


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_row_does_not_depend_on_when_its_neighbours_change(solver):
    model, values = model_and_values(solver)
    weights = np.random.default_rng(0).choice([50, 70, 70, 70, 70, 99], (21, 5))
    weights[::3] = 70
    events = pd.concat([course(own).assign(ID=i) for i, own in enumerate(weights)])
    simulator, wrt = simulator_of(model, events), tuple(range(len(values)))
    together = simulator(np.tile(values, (1, 21, 1)), wrt)
    alone = [simulator(values[None, None], wrt, np.array([i])).sensitivities for i in range(21)]
    assert together.failure is None
    assert_array_equal(together.sensitivities, np.concatenate(alone, axis=2))


@pytest.mark.parametrize(
    "equations",
    [
        "dot(x) = 2 * (1 + sin(tad())) - k * x^2\ninit(x) = 1 / k",
        "dot(x) = k * (1 + last_dose() * h) - k^2 * x",
        "dot(x) = h - k * x^2\ninit(x) = steady_state(1)",
        "dot(x) = h - 9 * k * (x > 1) - 0.1 * x",
        "dot(x) = -k * sqrt(x + 1) * x\ndot(z) = h * x^0.5 - z",
        "dot(x) = -k * x\ndot(z) = h - z * (1 + x)\ninit(z) = h",
    ],
)
def test_the_past_reaches_through_clocks_rests_thresholds_roots_and_drivers(equations):
    rate = "k = a * (WT / 70)^b * exp(c + d * (WT > 60) + e * (WT > 80))\n"
    model = build(rate + equations, ["z" if "dot(z)" in equations else "x"], "auto", ["WT"])
    rows = [*samples(0, WT=50), *samples(1, WT=70), dose(2, 5, II=3, ADDL=2, WT=70)]
    rows += [*samples(4, WT=90), *samples(9, 12, WT=50), dose(13, 4, SS=1, II=6, WT=70)]
    rows += [*samples(14, WT=70), *samples(17, WT=90), dose(20, 3, EVID=4, WT=50)]
    values = np.linspace(0.2, 0.3, model.n_parameters())
    assert_sensitivities(model, values, table(*rows, *samples(21, 25, WT=70)))
