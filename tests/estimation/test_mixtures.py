"""Mixtures of normal levels, whose likelihood has a closed form."""

import numpy as np
import pytest
from fitted_problems import grid
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import chi_pk as chi

TEXT = """
    p = parameter(0.5, lower=0, upper=1)
    low = parameter(0.5)
    high = parameter(3)
    sd = parameter(0.3, lower=0)
    eta ~ random(0.5)
    group ~ mixture(p, 1 - p)
    level = (low if group == 1 else high) + eta
    y ~ normal(level, sd)
"""
RNG = np.random.default_rng(3)
Y = RNG.normal(RNG.normal(2.5 * (RNG.random((60, 1)) < 0.7), 0.7), 0.2, (60, 3))


def by_class(p, low, high, sd, omega):
    laws = (
        stats.multivariate_normal([mean] * 3, sd**2 * np.eye(3) + omega) for mean in (low, high)
    )
    return np.log([[p], [1 - p]]) + [law.logpdf(Y) for law in laws]


def cost(values):
    return -special.logsumexp(by_class(*values), axis=0).sum()


def problem_of(text=TEXT):
    problem = chi.ProblemModellingController(chi.Model(text))
    problem.set_data(grid(Y))
    return problem


@pytest.fixture(scope="module")
def best():
    bounds = [(0.01, 0.99), (-5, 5), (-5, 5), (0.05, 2), (0.05, 2)]
    return optimize.minimize(cost, [0.3, 0, 2.5, 0.2, 0.5], bounds=bounds, tol=1e-12)


@pytest.mark.parametrize("method", ["fo", "foce", "focei", "laplace", "agq"])
def test_the_maximum_and_the_classes(method, best):
    fit = problem_of().fit(method)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-5)
    assert_allclose(fit.estimates, best.x, atol=2e-3)
    shares = special.softmax(by_class(*fit.estimates), axis=0).T
    assert_allclose(fit.classes, shares, atol=1e-6)
    means = fit.estimates[["low", "high"]].to_numpy()[shares.argmax(1)]
    assert_allclose(fit.individual_parameters["level"], means + fit.etas["eta"])
    assert_allclose(fit.predict()["PRED"][::3], means)


@pytest.mark.parametrize("method", ["saem", "imp"])
def test_draws_cross_between_classes_whose_modes_lie_far_apart(best, method):
    fit = problem_of().fit(method, seed=1)
    assert cost(fit.estimates) < best.fun + 0.05
    assert fit.log_likelihood == pytest.approx(-cost(fit.estimates), abs=0.15)


def test_starts_are_found_and_errors_follow_the_curvature(best):
    text = TEXT.replace("0.5, lower", "lower").replace("(0.5)", "()").replace("(3)", "()")
    fit = problem_of(text).fit("focei")
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-5)
    x, steps = fit.estimates.to_numpy(), 1e-3 * np.eye(5)
    hessian = [
        [
            (cost(x + a + b) - cost(x + a - b) - cost(x - a + b) + cost(x - a - b)) / 4e-6
            for a in steps
        ]
        for b in steps
    ]
    assert_allclose(
        fit.infer("hessian")["se"], np.sqrt(np.linalg.inv(hessian).diagonal()), rtol=0.01
    )


def test_simulated_subjects_are_drawn_from_the_classes():
    values = problem_of().simulate({"p": 0.2, "low": 0, "high": 100}, n=200, seed=1)["DV"]
    assert (values < 50).mean() == pytest.approx(0.2, abs=0.015)
    assert (np.ptp(values.to_numpy().reshape(-1, 3), axis=1) < 5).all()


def test_without_random_effects_the_classes_are_summed_over():
    text = TEXT.replace("eta ~ random(0.5)", "eta = 0")
    fit = problem_of(text).fit("naive_pooled")
    assert fit.log_likelihood == pytest.approx(-cost([*fit.estimates, 0]))
    assert_allclose(fit.estimates["p"], fit.classes[1].mean(), atol=1e-4)


def test_a_method_that_cannot_serve_them_says_which_can():
    with pytest.raises(ValueError, match=r'classes of a mixture.*"saem"'):
        problem_of().fit("vem")
