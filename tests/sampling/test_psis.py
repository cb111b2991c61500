import numpy as np
import pytest
from arviz_stats.base import array_stats

from chi_pk.sampling.psis import psis, reliable_k


@pytest.mark.parametrize(("n", "r_eff"), [(100, 1.0), (4000, 1.0), (4000, 0.4)])
def test_agrees_with_arviz(n, r_eff):
    rng = np.random.default_rng(0)
    ratios = rng.standard_normal((n, 6)) ** 2 * np.linspace(0.05, 0.7, 6)
    # ArviZ takes a log-likelihood, and negates it.
    weights, k = array_stats.psislw(-ratios.T, r_eff=r_eff, axis=-1)
    smoothed = psis(ratios, r_eff)
    np.testing.assert_allclose(smoothed.pareto_k, k, atol=1e-8)
    np.testing.assert_allclose(smoothed.log_weights, weights.T, atol=1e-8)


def test_recovers_the_shape_of_a_pareto_tail():
    shapes = np.array([[0.2, 0.5], [0.8, 1.1]])
    ratios = np.random.default_rng(1).exponential(size=(200_000, 2, 2)) * shapes
    np.testing.assert_allclose(psis(ratios).pareto_k, shapes, atol=0.12)


def test_each_column_may_have_its_own_efficiency():
    ratios = np.random.default_rng(2).standard_normal((2000, 3))
    together = psis(ratios, [1.0, 0.3, 1.0])
    assert together.pareto_k[1] == pytest.approx(psis(ratios[:, 1], 0.3).pareto_k)
    assert together.pareto_k[2] == pytest.approx(psis(ratios[:, 2]).pareto_k)


def test_equal_ratios_are_safe_and_one_that_takes_all_is_not():
    ratios = np.zeros((1000, 2))
    ratios[1:, 1] = -np.inf
    smoothed = psis(ratios)
    assert smoothed.pareto_k.tolist() == [-np.inf, np.inf]
    np.testing.assert_allclose(np.exp(smoothed.log_weights[0]), [1e-3, 1])


def test_few_draws_cannot_be_judged():
    assert psis(np.arange(10.0)).pareto_k == np.inf
    assert reliable_k(100) == 0.5
    assert reliable_k(4000) == 0.7
