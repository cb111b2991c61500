"""Removing the correlation within subjects, in time and memory linear in their observations."""

from collections.abc import Iterator

import numpy as np

from chi_pk.arrays import Array, Indices
from chi_pk.numerics.matrices import squares

_STEP, _MARGIN = 0.5, 6.0  # of the quadrature in ln t. Each leaves an error near 1e-8.
_LEAST_SHARE = 1e-12  # of a variance that is noise, which keeps the matrices invertible
_VALUES_AT_ONCE = 1 << 20
_DENSE, _BLOCK = 256, 64  # observations that are decorrelated together: all of few, or some of many
_FAINT = 1e-3  # a variance over a whole series, in units of the noise


def equal_runs(starts: Indices, most: int) -> Iterator[Indices]:
    """Positions ``(n_runs, length)`` of runs of one length, about ``most`` positions at a time."""
    counts = np.diff(starts)
    for count in np.unique(counts[counts > 0]):
        firsts, step = starts[:-1][counts == count], max(most // count, 1)
        for first in range(0, len(firsts), step):
            yield firsts[first : first + step, None] + np.arange(count)


def symmetric_scores(residuals: Array, factors: Array, noise: Array, starts: Indices) -> Array:
    """V^(−1/2)·r for each subject, by the symmetric root of V = FF' + diag(noise).

    ``factors`` is F, ``(n_observations, k)``. The root is (2/π) ∫ (V + t²)⁻¹ dt, and Woodbury's
    identity makes each inverse k × k. Unlike V's eigenvectors, that stays accurate where the
    variances span many orders of magnitude, as they do under proportional noise.
    """
    k = factors.shape[1]
    shared = np.einsum("ij,ij->i", factors, factors)
    if not shared.any():
        return residuals / np.sqrt(noise)
    noise, scores = np.maximum(noise, _LEAST_SHARE * shared), np.zeros(len(residuals))
    for own in equal_runs(starts, _VALUES_AT_ONCE // (64 * k * k) + 256):
        f, r, d = factors[own], residuals[own][:, None], noise[own]
        low = 0.5 * np.log(d.min(axis=1)) - _MARGIN
        high = 0.5 * np.log(d.max(axis=1) + shared[own].sum(axis=1)) + _MARGIN
        nodes = np.arange(np.ceil((high - low).max() / _STEP) + 1)
        # Subjects with a narrower range take shorter steps.
        steps = ((high - low) / nodes[-1])[:, None]
        t = np.exp(low[:, None] + steps * nodes)
        weights = 2 / np.pi * steps * t
        weights[:, [0, -1]] /= -np.expm1(-steps)  # Beyond the ends, the terms fall geometrically.
        w = 1 / (d[:, None] + np.square(t)[..., None])
        outer = (f[..., None] * f[..., None, :]).reshape(*own.shape, k * k)
        inner = (w @ outer).reshape(*t.shape, k, k) + np.eye(k)
        effects = np.linalg.solve(inner, ((w * r) @ f)[..., None])[..., 0]
        scores[own] = (weights[:, None] @ (w * (r - effects @ f.mT)))[:, 0]
    return scores


def innovations(values: Array, factors: Array, noise: Array) -> Array:
    """C⁻¹·values for each subject, where C is the Cholesky factor of cov(factors) + diag(noise).

    ``values`` is ``(n_subjects, n, m)``, ``factors`` holds centred draws ``(n_subjects, n, k)``
    and ``noise`` is ``(n_subjects, n)``. A long series is filtered a block at a time, by Kalman's
    recursion, so that no n × n matrix is formed.
    """
    n = values.shape[1]
    factors = factors / np.sqrt(factors.shape[2])
    if n <= _DENSE:
        return _inverse_root(factors @ factors.mT, noise) @ values
    shared = squares(factors)
    noise = np.maximum(noise, 1e4 * _LEAST_SHARE * shared)
    if factors.shape[2] > _DENSE:
        factors = _principal(factors, noise)
        noise = noise + np.maximum(shared - squares(factors), 0)
    k = factors.shape[2]
    result, spread, mean = np.empty(values.shape), np.eye(k), np.zeros((k, values.shape[2]))
    for first in range(0, n, _BLOCK):
        own = slice(first, first + _BLOCK)
        reach = factors[:, own] @ spread
        inverse = _inverse_root(reach @ factors[:, own].mT, noise[:, own])
        result[:, own] = inverse @ (values[:, own] - factors[:, own] @ mean)
        gain = inverse @ reach
        mean, spread = mean + gain.mT @ result[:, own], spread - gain.mT @ gain
    return result


def _principal(factors: Array, noise: Array) -> Array:
    """The factors in the few directions in which a sample of the observations varies together."""
    n = noise.shape[1]
    rows = np.random.default_rng(0).choice(n, _DENSE, replace=False)
    some = factors[:, rows] / np.sqrt(np.where(noise > 0, noise, 1.0))[:, rows, None]
    variances, vectors = np.linalg.eigh(some @ some.mT)
    kept = max(np.count_nonzero(variances * n / _DENSE > _FAINT, axis=1).max(), 1)
    return factors @ np.linalg.qr(some.mT @ vectors[..., -kept:])[0]


def _inverse_root(covariance: Array, noise: Array) -> Array:
    n = noise.shape[1]
    total = covariance.diagonal(0, 1, 2) + noise
    scale = np.sqrt(np.where(total > 0, total, 1.0))
    correlation = covariance / scale[..., None] / scale[:, None]
    correlation[:, range(n), range(n)] = 1 + n * _LEAST_SHARE
    return np.tril(np.linalg.inv(np.linalg.cholesky(correlation))) / scale[:, None]
