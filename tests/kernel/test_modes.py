"""What linear modes serve: long series of doses, and the drive of nonlinear states."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_helpers import (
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
from scipy import integrate

KINETICS = """
    dot(gut) = -ka * gut
    dot(x) = ka * gut - ke * x
    lag(gut) = tlag
    rate(gut) = 9
    rate(x) = 9
    duration(gut) = 1.3
    duration(x) = 1.3
"""
EFFECT = KINETICS + "dot(y) = 0.01 * (1 - y) - y * x / (half + x)\ninit(y) = 1\nboth = y + x"


@given(
    ka=st.sampled_from([0.02, 0.02 + 1e-9, 0.0203, 1.5, 900]),
    ke=st.sampled_from([0.02, 0, 1e-7, -1e-3]),
    lag=st.sampled_from([0, 0.4, 30]),
    times=st.lists(st.floats(0, 1500) | st.sampled_from([240, 1188]), min_size=1, max_size=4),
)
def test_repeats_of_a_bolus_equal_the_same_doses_listed(ka, ke, lag, times):
    model, rows = build(KINETICS, ["x"]), samples(*sorted(times))
    listed = sorted([*rows, *(dose(12 * k, 5) for k in range(1, 100))], key=lambda row: row["TIME"])
    results = [
        simulator_of(model, events).solve(np.array([[[ka, ke, lag]]]), (0, 1, 2))[0]
        for events in (table(dose(0, 5, II=12, ADDL=99), *rows), table(dose(0, 5), *listed))
    ]
    for found, expected in zip(*results, strict=True):
        assert_allclose(found, expected, rtol=1e-8, atol=1e-9 * np.abs(results[1][0]).max())


@pytest.mark.parametrize(("ka", "ke"), [(1.5, 0.2), (0.2, 0.2), (4e4, 3e4), (1e7, 0.01)])
def test_a_driven_effect_misses_no_peak_however_brief(ka, ke):
    def level(t):
        if ka == ke:
            return 50 * ka * t * np.exp(-ke * t)
        return 50 * ka * (np.exp(-ke * t) - np.exp(-ka * t)) / (ka - ke)

    def slope(log_t, y):
        t = np.exp(log_t)
        return t * (0.01 * (1 - y) - y * level(t) / (2 + level(t)))

    times, model = np.array([0.3, 9, 100, 2000]), build(EFFECT, ["y", "x"], "explicit")
    span, accuracy = (-35, np.log(2000)), {"rtol": 1e-11, "atol": 0, "max_step": 0.1}
    expected = integrate.solve_ivp(slope, span, [1], "LSODA", np.log(times), **accuracy).y[0]
    y, x = model.simulate_batch([[ka, ke, 0, 2]], table(dose(0, 50), *samples(*times)))[0]
    assert_allclose(y, expected, rtol=1e-6)
    assert_allclose(x, level(times), rtol=1e-6, atol=1e-20)


@given(regimens())
def test_driven_states_and_their_sensitivities_match_the_stiff_stepper(rows):
    values, events = np.array([[[1.5, 0.2, 0.35, 2]]]), in_order(rows)
    found, expected = (
        simulator_of(build(EFFECT, ["both"], solver), events).solve(values, (0, 1, 2, 3))[0]
        for solver in ("explicit", "stiff")
    )
    assert_allclose(found[0], expected[0], rtol=1e-6)
    assert_allclose(found[1:], expected[1:], rtol=1e-5, atol=1e-5)


def test_driven_rows_do_not_depend_on_their_neighbours():
    model, events = build(EFFECT, ["both"]), in_order([dose(0, 9, SS=1, II=12, RATE=3, ADDL=2)])
    rows = np.random.default_rng(1).lognormal([0, -2, -1, 0], 1, (30, 1, 4))
    rows[::5, :, 0] = rows[::5, :, 1]
    simulator, wrt = simulator_of(model, events), (0, 1, 2, 3)
    alone = np.concatenate([simulator.solve(row[None], wrt)[0] for row in rows], axis=1)
    assert_array_equal(simulator.solve(rows, wrt)[0], alone)
    assert np.isfinite(alone).all()
    assert_sensitivities(model, [1.5, 0.2, 0.35, 2], events)


def test_a_threshold_that_the_peak_barely_passes_is_found():
    model = build(KINETICS + "dot(y) = max(x - level, 0)", ["y"])
    peak = np.log(1.5 / 0.2) / 1.3

    def curve(t):
        return 1.5 / 1.3 * (np.exp(-0.2 * t) - np.exp(-1.5 * t))

    level = 0.998 * curve(peak)
    expected = integrate.quad(lambda t: max(curve(t) - level, 0), 1, 2, epsabs=1e-12)[0]
    found = model.simulate_batch([[1.5, 0.2, 0, level]], table(dose(0, 1), *samples(500)))
    assert_allclose(found.item(), expected, rtol=1e-3)


def test_a_steep_driven_effect_keeps_six_digits_over_many_rows():
    effect = "dot(y) = kout * (1 - 0.95 * x^hill / (2^hill + x^hill) - y)\ninit(y) = 1"
    events = table(dose(0, 20, II=24, ADDL=2), *samples(*np.linspace(3, 150, 14)))
    rows = np.random.default_rng(0).lognormal([0, -1.6, -2.3, 0.7], [1, 1, 1, 0.7], (500, 4))
    model = build("dot(gut) = -ka * gut\ndot(x) = ka * gut - ke * x\n" + effect, ["y"])
    tight = model.copy()
    tight.set_solver("stiff")
    tight.set_tolerance(rel_tol=1e-11)
    assert_allclose(model.simulate_batch(rows, events), tight.simulate_batch(rows, events), 1e-6)


def test_a_lagged_series_that_turns_its_state_on_has_the_slope_by_its_lag():
    model = build("dot(x) = -k * x\ndot(y) = k * x - h * y\nlag(y) = tlag", ["y"])
    off = {"TIME": 0, "EVID": 2, "CMT": -2}
    rows = [dose(0, 100, CMT=1), off, dose(0, 5, II=1, ADDL=9, CMT=2), *samples(8)]
    assert_sensitivities(model, [0.2, 0.1, 0.4], table(*rows))


@pytest.mark.parametrize("rel_tol", [1e-4, 1e-6, 4e-9])
def test_an_effect_in_proportion_to_the_drug_follows_its_area_at_any_rates(rel_tol):
    model = build(
        "dot(gut) = -ka * gut\ndot(x) = ka * gut - ke * x\ndot(y) = -c * x * y\ninit(y) = 1", ["y"]
    )
    model.set_tolerance(rel_tol=rel_tol)
    ka, ke = np.random.default_rng(0).lognormal(0, 3, (2, 400, 1))
    times = np.array([0.7, 30, 5000])
    found = model.simulate_batch(np.hstack([ka, ke, ke]), table(dose(0, 2), *samples(*times)))
    gone = (ke * np.expm1(-ka * times) - ka * np.expm1(-ke * times)) / (ka - ke)
    assert_allclose(found[:, 0], np.exp(-2 * gone), rtol=25 * rel_tol)


@pytest.mark.parametrize("effect", ["x", "x / (1 + x)"])
def test_samples_at_which_the_modes_cancel_keep_their_digits(effect):
    chain = "dot(gut) = -ka * gut\ndot(x) = ka * gut - ke * x\ndot(z) = h * (x - z)\n"
    events = table(dose(0, 1), *samples(*np.geomspace(1e-4, 30, 60)))
    rows = [[1 + gap, 1, h] for gap in np.geomspace(1e-3, 3, 30) for h in (0.3, 0.9)]
    driven = build(chain + f"dot(y) = -1e-9 * y * {effect}\ninit(y) = 1", ["x", "z"])
    exact = build(chain, ["x", "z"])
    assert_allclose(driven.simulate_batch(rows, events), exact.simulate_batch(rows, events), 1e-6)
