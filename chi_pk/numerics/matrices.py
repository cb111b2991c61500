"""Linear algebra on stacks of small matrices."""

from typing import Any

import numpy as np

from chi_pk.arrays import Array

LEAST_CURVATURE = 0.01  # stands in for smaller eigenvalues where a matrix is not definite
_MANY, _SMALL = 100, 4  # matrices; rows


def times(matrices: Array, vectors: Array) -> Array:
    """``(..., m, n)`` times ``(..., n)``."""
    return (matrices @ vectors[..., None])[..., 0]


def outer(left: Array, right: Array) -> Array:
    """``(..., m)`` and ``(..., n)`` to ``(..., m, n)``."""
    return left[..., None] * right[..., None, :]


def by_subject(matrices: Array, vectors: Array) -> Array:
    """Each subject's matrix ``(n_ids or 1, m, n)`` times its vectors ``(n_draws, n_ids, n)``."""
    return (vectors.swapaxes(0, 1) @ matrices.mT).swapaxes(0, 1)


def products(left: Array, right: Array) -> Array:
    """Each subject's sum over draws of outer products: ``(n_ids, m, n)``."""
    return left.transpose(1, 2, 0) @ right.swapaxes(0, 1)


def squares(vectors: Array) -> Array:
    """The squared length along the last axis."""
    return np.einsum("...i,...i->...", vectors, vectors)


def precision_of(factor: Array, hessian: Array) -> Array:
    """I + L'AL, the curvature in z, given that of the data in μ + Lz. I where it is not finite."""
    precision = factor.mT @ hessian @ factor
    if not np.isfinite(np.add.reduce(precision, None)):
        precision[~np.isfinite(precision).all((1, 2))] = 0
    precision += np.eye(precision.shape[1])
    return precision


def root_of(precision: Array) -> tuple[Array, Array]:
    """The upper triangular S whose SS' is the inverse, and the log-determinant.

    Where a matrix is not positive definite, its eigenvalues count with their size.
    """
    try:
        lower = np.linalg.cholesky(precision)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(precision)
        least = np.maximum(LEAST_CURVATURE * (values[:, :1] <= 0), 1e-13 * values[:, -1:])
        values = np.maximum(np.abs(values), np.maximum(least, -1e-13 * values[:, :1]))
        lower = np.linalg.cholesky((vectors * values[:, None]) @ vectors.mT)
    return _inverted(lower), 2 * np.add.reduce(np.log(lower.diagonal(0, 1, 2)), 1)


def _inverted(lower: Any) -> Any:
    """The transposed inverses. LAPACK takes one matrix at a time, which is slow for many."""
    if (half := lower.shape[1] // 2) > _SMALL and len(lower) * half > _MANY:
        result, a, b = np.zeros(lower.shape), slice(half), slice(half, None)
        result[:, a, a], result[:, b, b] = _inverted(lower[:, a, a]), _inverted(lower[:, b, b])
        result[:, a, b] = -result[:, a, a] @ lower[:, b, a].mT @ result[:, b, b]
        return result
    if len(lower) < _MANY:
        return np.linalg.inv(lower.mT)
    rows = lower.transpose(1, 2, 0).copy()
    for i, row in enumerate(rows):
        row[i] = 1 / row[i]
        row[:i] = -row[i] * np.einsum("jn,jln->ln", row[:i], rows[:i, :i])
    return rows.T.copy()


def inverse_root(precision: Array, floor: float) -> Array:
    """R such that RᵀR inverts each matrix, once that is symmetric and positive definite."""
    values, vectors = np.linalg.eigh(np.nan_to_num(0.5 * (precision + precision.mT)))
    return (vectors / np.sqrt(np.maximum(np.abs(values), floor))[..., None, :]).mT
