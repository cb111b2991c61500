"""Exactness: chains that start from the target must still follow it, however badly tuned."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from chi_pk.sampling.chains import Tuning, run_chains
from chi_pk.sampling.metric import Factors, Metric, fit_factors
from chi_pk.sampling.step_size_mixture import StepSizeMixture

N_CHAINS = 20_000


def funnel(x):
    v, z = x.T
    precision = np.exp(-v)
    values = -0.5 * (v**2 / 4 + z**2 * precision + v)
    return values, np.column_stack([-v / 4 + 0.5 * z**2 * precision - 0.5, -z * precision])


def walled(x):
    """A standard normal that fails, with a NaN gradient, where the first coordinate is negative."""
    inside = x[:, 0] > 0
    return np.where(inside, -0.5 * (x**2).sum(1), -np.inf), np.where(inside[:, None], -x, np.nan)


def moved(density, starts, scale, step_size, max_depth, n_draws=3):
    # Low thresholds, so that many trajectories take short steps.
    step_mixture = StepSizeMixture(
        0.0, 0.4 * scale, np.array([0]), np.zeros(1), np.array([0.4 / scale])
    )
    tuning = Tuning(Metric(Factors.diagonal(np.full(2, scale))), step_mixture, step_size, max_depth)
    return run_chains(density, tuning, starts, n_draws, np.random.default_rng(2), lambda n: None)


@pytest.mark.parametrize(
    ("scale", "step_size", "max_depth"),
    [(1.0, 0.7, 5), (0.3, 1.9, 5), (0.4, 1.3, 3), (1.0, 1.0, 1)],
    ids=["one block", "deep trees", "depth limit", "no doubling"],
)
def test_a_funnel_stays_a_funnel(scale, step_size, max_depth):
    v, z = np.random.default_rng(0).normal(size=(2, N_CHAINS))
    starts = np.column_stack([2 * v, z * np.exp(v)])
    chains = moved(funnel, starts, scale, step_size, max_depth)
    v, z = chains.draws[:, -1].T
    assert np.mean(v != starts[:, 0]) > 0.7
    assert chains.statistics["tree_depth"].max() == max_depth
    for normal in (v / 2, z * np.exp(-v / 2)):
        assert stats.kstest(normal, "norm").pvalue > 1e-3
        assert np.mean(normal**2) == pytest.approx(1, abs=4 * np.sqrt(2 / N_CHAINS))


def test_failed_points_are_divergences_and_never_draws():
    starts = np.random.default_rng(0).normal(size=(N_CHAINS, 2))
    starts[:, 0] = np.abs(starts[:, 0])
    chains = moved(walled, starts, 0.3, 1.0, 5)
    assert chains.statistics["diverging"].mean() > 0.3
    assert stats.kstest(chains.draws[:, -1, 0], "halfnorm").pvalue > 1e-3
    assert stats.kstest(chains.draws[:, -1, 1], "norm").pvalue > 1e-3


def test_statistics_belong_to_their_draws():
    starts = np.random.default_rng(0).normal(size=(2000, 2))
    chains = moved(lambda x: (-0.5 * (x**2).sum(1), -x), starts, 0.4, 1.0, 6)
    lp, energy = chains.statistics["lp"], chains.statistics["energy"]
    np.testing.assert_allclose(lp, -0.5 * (chains.draws**2).sum(2))
    # In two dimensions the kinetic energy is exponential.
    assert stats.kstest((energy + lp)[:, -1], "expon").pvalue > 1e-3


def test_a_trajectory_ends_with_the_first_doubling_that_turns():
    """A standard normal's orbit turns after π, which here takes between 8 and 16 blocks of 24."""
    starts = np.random.default_rng(0).normal(size=(50, 200))
    tuning = Tuning(
        Metric(Factors.diagonal(np.full(200, 0.11))), StepSizeMixture.nowhere(), 0.1, 12
    )
    rng = np.random.default_rng(1)
    chains = run_chains(lambda x: (-0.5 * (x**2).sum(1), -x), tuning, starts, 1, rng, bool)
    assert (chains.statistics["n_steps"] == 16 * 24 - 1).all()


def test_an_error_in_the_density_reaches_the_caller():
    calls = iter(range(5))

    def density(x):
        return funnel(x) if next(calls) < 4 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        moved(density, np.zeros((3, 2)), 1.0, 0.5, 5)


@given(n_blocks=st.sampled_from([0, 1, 5, 81]), seed=st.integers(0, 3))
def test_the_metric_whitens_a_gaussian_hierarchy_from_few_draws(n_blocks, seed):
    rng = np.random.default_rng(seed)
    n = 3 + 2 * n_blocks
    root = np.diag(rng.lognormal(0, 2, n))
    root[:3] += rng.normal(size=(3, n))
    blocks = 3 + np.arange(2 * n_blocks).reshape(-1, 2)
    root[blocks[:, 0], blocks[:, 1]] = rng.normal(size=n_blocks)
    root[:3, 3:] = root[:3, :3] @ rng.normal(size=(3, n - 3))
    normal = rng.normal(size=(40, n))
    x, gradients = normal @ root, -normal @ np.linalg.inv(root).T

    metric = Metric(fit_factors(x, gradients, blocks))

    whitened_root = metric.whiten(root)
    np.testing.assert_allclose(whitened_root.T @ whitened_root, np.eye(n), atol=0.02)
    np.testing.assert_allclose(metric.colour(whitened_root), root, atol=1e-8)
    np.testing.assert_allclose(
        metric.whiten_gradient(np.eye(n)), metric.colour(np.eye(n)).T, atol=1e-9
    )
    rows, columns, values = metric.entries
    matrix = np.zeros((n, n))
    np.add.at(matrix, (rows, columns), values)
    np.testing.assert_allclose(matrix, metric.colour(np.eye(n)), atol=1e-9)
