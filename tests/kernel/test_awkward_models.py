"""Ordinary models on which an ordinary error control gives wrong numbers or none."""

import numpy as np
import pytest
from kernel_helpers import ODE_SOLVERS, assert_sensitivities, build, dose, samples, table
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

pytestmark = pytest.mark.parametrize("solver", ODE_SOLVERS)
TIMES = np.array([1, 5, 24, 100])


def after_dose(model, parameters, amount=100, times=TIMES):
    return model.simulate_batch([parameters], table(dose(0, amount), *samples(*times)))[0, 0]


@pytest.mark.parametrize(("amount", "unit"), [(1e8, 1e-9), (1e-6, 1e9)])
def test_a_state_keeps_its_digits_in_a_unit_far_from_the_doses(solver, amount, unit):
    model = build("dot(c) = -0.1 * c\ndot(e) = s * c / half - 2 * e", ["e"], solver)
    expected = unit * (np.exp(-0.1 * TIMES) - np.exp(-2 * TIMES)) / 1.9
    assert_allclose(after_dose(model, [unit, amount], amount), expected, rtol=1e-6)


def test_bacteria_grow_back_from_next_to_nothing(solver):
    model = build("dot(c) = -0.3 * c\ndot(B) = (0.7 - s * c) * B\ninit(B) = 1e6", ["B"], solver)
    expected = 1e6 * np.exp(0.7 * TIMES + 100 * np.expm1(-0.3 * TIMES))
    assert_allclose(after_dose(model, [0.3]), expected, rtol=1e-6)


def test_powers_and_logarithms_survive_a_washout(solver):
    equations = "dot(c) = -v * c / (1 + c)\neffect = c^1.5\nlogged = log(c)"
    level = np.log(10) + 10 - 2 * TIMES
    effect = after_dose(build(equations, ["effect"], solver), [2], 10)
    assert_allclose(effect, special.wrightomega(level) ** 1.5, rtol=1e-6, atol=1e-24)
    logged = after_dose(build(equations, ["logged"], solver), [2], 10)
    assert_allclose(logged, level - special.wrightomega(level), rtol=1e-6)


def test_half_order_elimination_reaches_zero_and_stays(solver):
    result = after_dose(build("dot(c) = -k * sqrt(c)", ["c"], solver), [1])
    assert_allclose(result, np.maximum(10 - TIMES / 2, 0) ** 2, rtol=1e-6, atol=1e-20)


def test_a_state_that_holds_only_rounding_noise_does_not_stall_the_solver(solver):
    equations = "dot(x) = -k * x\ndot(noise) = (x + 0.1) - x - 0.1"
    assert_allclose(after_dose(build(equations, ["noise"], solver), [0.1]), 0, atol=1e-10)


def test_a_transit_input_is_seen_however_late_the_last_sample(solver):
    model = build("dot(c) = (40 * t)^n * exp(-40 * t) * 40 / factorial", ["c"], solver)
    times = np.array([0.4, 4, 4000])
    result = model.simulate([20, special.factorial(20)], times)[0]
    assert_allclose(result, stats.gamma.cdf(40 * times, 21), rtol=1e-6)


def test_a_clipped_rhythm_is_not_stepped_over(solver):
    model = build("dot(c) = max(0, sin(t) - level)", ["c"], solver)
    each = 2 * (np.sqrt(1 - 0.81) - 0.9 * np.arccos(0.9))
    assert_allclose(model.simulate([0.9], [80 * np.pi])[0], 40 * each, rtol=1e-6)


@pytest.mark.parametrize("shape", [0.4, 1, 1.5])
def test_a_weibull_hazard_integrates_from_its_pole(solver, shape):
    model = build("dot(H) = rate * g * (rate * t)^(g - 1)", ["H"], solver)
    assert_allclose(model.simulate([0.3, shape], TIMES)[0], (0.3 * TIMES) ** shape, rtol=1e-6)
    assert_sensitivities(model, [0.3, shape], table(*samples(0, *TIMES)))


def test_steady_state_under_a_rhythm_is_that_of_the_earlier_doses(solver):
    model = build("dot(c) = -k * (1 + 0.8 * sin(t)) * c", ["c"], solver)
    events = table(dose(3, 1, SS=1, II=2), *samples(3))
    lost = [integrate.quad(lambda t: 1 + 0.8 * np.sin(t), 3 - 2 * n, 3)[0] for n in range(40)]
    assert_allclose(
        model.simulate_batch([[0.3]], events), np.exp(-0.3 * np.array(lost)).sum(), 1e-6
    )
    assert_sensitivities(model, [0.3], events)


@pytest.mark.parametrize("duration", [1e-8, 1e-15])
def test_a_very_short_infusion_delivers_its_whole_amount(solver, duration):
    events = table(dose(1000, 100, DUR=duration), *samples(1003))
    result = build("dot(c) = -k * c", ["c"], solver).simulate_batch([[0.1]], events)
    assert_allclose(result, 100 * np.exp(-0.3), rtol=1e-7)
