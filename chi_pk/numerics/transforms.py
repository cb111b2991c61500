"""Smooth maps from the real line onto intervals and onto correlation matrices."""

from collections.abc import Callable, Sequence

import numpy as np

from chi_pk.arrays import Array, Indices, row_sums, selector
from chi_pk.numerics.correlations import (
    cholesky_factors,
    correlations_of,
    vine_factors,
    vine_tangents,
)

# A map's result: x, ln|dx/du| for each row, and a function from the gradient in x to the gradient
# in u, that of ln|dx/du| included.
Mapped = tuple[Array, Array, Callable[[Array], Array]]


class HalfLine:
    """x = end ± exp(u)."""

    def __init__(self, lower: Array, upper: Array):
        self._end = np.where(np.isfinite(lower), lower, upper)
        self._sign = np.where(np.isfinite(lower), 1.0, -1.0)
        self._is_positive = bool((lower == 0).all())

    def constrain(self, u: Array) -> Mapped:
        x = slope = np.exp(u)
        if not self._is_positive:
            slope = self._sign * slope
            x = self._end + slope
        return x, row_sums(u), lambda d_x: d_x * slope + 1.0

    def release(self, x: Array) -> Array:
        return np.log(self._sign * (x - self._end))


class Interval:
    """x = lower + (upper − lower) / (1 + exp(−u))."""

    def __init__(self, lower: Array, upper: Array):
        self._lower, self._upper, self._width = lower, upper, upper - lower

    def constrain(self, u: Array) -> Mapped:
        odds = np.exp(-np.abs(u))
        total = 1.0 + odds
        gap = self._width * (odds / total)
        slope = gap / total
        # From the nearer end, so that x keeps its digits there and never rounds past it.
        x = np.where(np.signbit(u), self._lower + gap, self._upper - gap)
        return x, row_sums(np.log(slope)), lambda d_x: d_x * slope - np.tanh(0.5 * u)

    def release(self, x: Array) -> Array:
        return np.log((x - self._lower) / (self._upper - x))


class Correlations:
    """The entries of a correlation matrix, from partial correlations p = tanh(u).

    Entries are in the order of ``np.triu_indices``.
    """

    def __init__(self, n_entries: int):
        self._size = round((1 + (1 + 8 * n_entries) ** 0.5) / 2)
        self._pairs = np.array(np.triu_indices(self._size, 1))
        self._columns, self._rows = self._pairs
        # The Jacobian determinant is the product of √(1 − p²) to these powers.
        self._powers = (self._size - self._columns).astype(float)
        self._later = np.tri(self._size, k=-1)

    def constrain(self, u: Array) -> Mapped:
        entries = (slice(None), self._rows, self._columns)
        partials, complements = np.tanh(u), 1 / np.cosh(u)
        factor, scales = vine_factors(partials, complements, self._pairs)

        def pull_back(d_x: Array) -> Array:
            d_matrix = np.zeros(factor.shape)
            d_matrix[entries] = d_x
            d_factor = (d_matrix + d_matrix.mT) @ factor
            later = (d_factor * factor) @ self._later
            direct = (d_factor * scales)[entries] * complements**2
            return direct - partials * (later[entries] + self._powers)

        return correlations_of(factor, self._pairs), np.log(complements) @ self._powers, pull_back

    def release(self, x: Array) -> Array:
        return np.arcsinh(vine_tangents(cholesky_factors(x, self._pairs, self._size), self._pairs))


class Transform:
    """Maps free vectors into ``(lower, upper)``, and ``blocks`` of them onto correlation matrices.

    Silence NumPy around its methods.
    """

    def __init__(self, lower: Array, upper: Array, blocks: Sequence[Indices]):
        n_ends = np.isfinite(lower).astype(int) + np.isfinite(upper)
        self._parts: list[tuple[slice | Indices, HalfLine | Interval | Correlations]] = []
        for block in blocks:
            n_ends[block] = 0
            self._parts.append((selector(block.tolist()), Correlations(len(block))))
        for count, kind in ((1, HalfLine), (2, Interval)):
            if chosen := np.flatnonzero(n_ends == count).tolist():
                self._parts.append((selector(chosen), kind(lower[chosen], upper[chosen])))

    def constrain(self, free: Array) -> Mapped:
        """The ``(B, n)`` points in their support. The pull-back overwrites its argument."""
        # NumPy is several times faster on small arrays that are contiguous, hence the copies.
        points, log_volume, steps = free.copy(), np.zeros(len(free), like=free), []
        for columns, part in self._parts:
            points[:, columns], own, step = part.constrain(free[:, columns].copy())
            log_volume += own
            steps.append((columns, step))

        def pull_back(gradients: Array) -> Array:
            for columns, step in steps:
                gradients[:, columns] = step(gradients[:, columns].copy())
            return gradients

        return points, log_volume, pull_back

    def release(self, points: Array) -> Array:
        """The inverse of ``constrain``; not finite for points outside the support."""
        free = points.copy()
        for columns, part in self._parts:
            free[:, columns] = part.release(points[:, columns])
        return free
