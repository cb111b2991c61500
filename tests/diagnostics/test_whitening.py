import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from chi_pk.diagnostics.whitening import innovations, symmetric_scores


@given(st.lists(st.integers(0, 7), min_size=1, max_size=6), st.integers(1, 4), st.integers(0, 99))
def test_scores_are_those_of_the_symmetric_root(counts, k, seed):
    rng, starts = np.random.default_rng(seed), np.cumsum([0, *counts])
    r, f = rng.normal(size=starts[-1]), 5 * rng.normal(size=(starts[-1], k))
    noise = rng.lognormal(0, 2, starts[-1])
    expected = []
    for own in map(slice, starts, starts[1:]):
        values, vectors = np.linalg.eigh(f[own] @ f[own].T + np.diag(noise[own]))
        expected += list(vectors @ (vectors.T @ r[own] / np.sqrt(values)))
    assert_allclose(symmetric_scores(r, f, noise, starts), expected, atol=1e-6)


def test_scores_keep_their_length_when_variances_span_forty_orders():
    rng, size = np.random.default_rng(0), np.logspace(0, -20, 15)
    r, f = rng.normal(size=15), rng.normal(size=(15, 2))
    scores = symmetric_scores(size * r, size[:, None] * f, size**2, np.array([0, 15]))
    assert scores @ scores == pytest.approx(r @ np.linalg.solve(f @ f.T + np.eye(15), r))


@pytest.mark.parametrize("n", [5, 600])
def test_innovations_are_those_of_the_whole_cholesky_factor(n):
    rng = np.random.default_rng(0)
    y, f, noise = rng.normal(size=(2, n, 3)), rng.normal(size=(2, n, 20)), 0.1 + rng.random((2, n))
    root = np.linalg.cholesky(f @ f.mT / 20 + noise[..., None] * np.eye(n))
    assert_allclose(innovations(y, f, noise), np.linalg.solve(root, y), atol=1e-6)


def test_a_long_series_of_many_draws_is_decorrelated_as_by_the_whole_factor():
    rng, times = np.random.default_rng(0), np.linspace(0, 5, 700)[:, None]
    sizes, rates = rng.lognormal(0, 0.4, (2, 400))
    curves = (sizes * np.exp(-rates * times))[None]
    f, noise = curves - curves.mean(2, keepdims=True), np.full((1, 700), 0.05**2)
    y = f[..., :3] + rng.normal(0, 0.05, (1, 700, 3))
    root = np.linalg.cholesky(f @ f.mT / 400 + noise[..., None] * np.eye(700))
    assert_allclose(innovations(y, f, noise), np.linalg.solve(root, y), atol=0.01)
