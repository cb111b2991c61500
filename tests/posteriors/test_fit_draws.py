"""A fit's subjects, drawn together, against their exact conditional distributions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import chi_pk as chi

SHARED = """
    mu = parameter(0.3)
    eta ~ random(1, fixed=True)
    level = mu + eta
"""


def drawn(text, values, **options):
    """Each subject's draws of ``level``, given one value."""
    problem = chi.ProblemModellingController(chi.Model(SHARED + text))
    problem.set_data(pd.DataFrame({"ID": 1 + np.arange(len(values)), "TIME": 0, "DV": values}))
    fit = problem.fit("laplace", max_iterations=0)
    return problem.generate(fit, variables="level", seed=1, **options)["level"].values[0]


def test_many_subjects_share_the_draws_and_each_has_its_own_distribution():
    values = np.linspace(-3, 3, 100)
    levels = drawn("y ~ normal(level, 0.5)", values)
    assert levels.shape == (2000, 100)
    mean, sd = (0.3 + 4 * values) / 5, np.sqrt(1 / 5)
    shares = np.array([0.05, 0.5, 0.95])
    found = np.quantile((levels - mean) / sd, shares, axis=0)
    assert_allclose(stats.norm.cdf(found) - shares[:, None], 0, atol=0.025)
    assert np.abs(np.corrcoef(levels.T) - np.eye(100)).max() < 0.11


def test_a_narrow_second_mode_keeps_its_share():
    roots = np.linspace(0.8, 1.5, 6)
    levels = drawn("y ~ normal(level^2, 0.03)", roots**2, n_draws=1000)
    assert levels.shape == (1000, 6)
    assert_allclose((levels > 0).mean(0), special.expit(0.6 * roots), atol=0.07)


def test_a_mixtures_subjects_are_drawn_from_both_classes():
    values = np.linspace(-1, 5, 7)
    text = "group ~ mixture(0.5, 0.5)\ny ~ normal(level + 3 * (group == 2), 0.1)"
    shares = special.softmax(-((values - [[0.3], [3.3]]) ** 2) / 2.02, axis=0)
    assert_allclose((drawn(text, values) > values - 1.5).mean(0), shares[0], atol=0.03)


def test_a_posterior_has_its_own_number_of_draws():
    problem = chi.ProblemModellingController(chi.Model(SHARED + "y ~ normal(level, 1)"))
    with pytest.raises(ValueError, match="n_draws is for a fit"):
        problem.generate(None, n_draws=10)
