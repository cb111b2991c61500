"""Cholesky factors of batches of correlation matrices, their derivatives and their coordinates.

The coordinates are the partial correlations of a C-vine, which are free in [-1, 1]. Samplers take
them as tanh(u), and estimators as the sines of angles, which can reach a singular matrix.
"""

from functools import cache
from typing import Any

import numpy as np

from chi_pk.arrays import Array, Indices


def cholesky_factors(correlations: Array, pairs: Indices, size: int) -> Array:
    """``(B, m)`` correlations at the ``(2, m)`` pairs, first below second, to ``(B, size, size)``.

    The factor of a matrix that is not positive definite is all NaN.
    """
    matrices = np.zeros((len(correlations), size * size), like=correlations)
    matrices[:, :: size + 1] = 1
    matrices[:, pairs[1] * size + pairs[0]] = correlations
    return _cholesky(matrices.reshape(-1, size, size))


def pull_back_cholesky(
    factors: Array, d_factors: Array, pairs: Indices, inverse: Array | None
) -> Array:
    """From a gradient in the factors to the gradient in the correlations, ``(B, m)``.

    ``inverse`` has the inverses of the factors, if they are at hand.
    """
    unmix = np.linalg.inv(factors) if inverse is None else inverse
    halved = (factors.mT @ d_factors) * _halved_triangle(factors.shape[-1])
    gradient = unmix.mT @ halved @ unmix
    return (gradient + gradient.mT)[:, pairs[0], pairs[1]]


def vine_factors(partials: Array, complements: Array, pairs: Indices) -> tuple[Array, Array]:
    """The factors L = p·s of ``(B, m)`` partial correlations p at all the pairs, and s.

    ``complements`` are ±√(1 - p²). Each s is the product of those before it in its row.
    """
    size = pairs[1, -1] + 1
    shape = len(partials), size, size
    directions, scales = np.zeros(shape, like=partials), np.ones(shape, like=partials)
    directions[:, pairs[1], pairs[0]], scales[:, pairs[1], pairs[0] + 1] = partials, complements
    np.multiply.accumulate(scales, 2, out=scales)
    return (directions + _identity(size)) * scales, scales


def vine_tangents(factors: Array, pairs: Indices) -> Array:
    """p / √(1 - p²) for the partial correlations p of these factors."""
    beyond = np.sqrt(factors**2 @ np.tri(factors.shape[-1], k=-1))
    return factors[:, pairs[1], pairs[0]] / np.maximum(beyond[:, pairs[1], pairs[0]], 1e-300)


def correlations_of(factors: Array, pairs: Indices) -> Array:
    """The inverse of ``cholesky_factors``."""
    return (factors @ factors.mT)[:, pairs[1], pairs[0]]


@cache
def _identity(size: int) -> Array:
    return np.eye(size)


@cache
def _halved_triangle(size: int) -> Array:
    return np.tri(size) - 0.5 * np.eye(size)


def _cholesky(matrices: Array) -> Any:
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        # NumPy refuses the whole batch without saying which member is at fault.
        if len(matrices) == 1:
            return np.full(matrices.shape, np.nan)
        return np.concatenate([_cholesky(half) for half in np.array_split(matrices, 2)])
