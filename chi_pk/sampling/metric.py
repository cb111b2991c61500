"""Linear maps that make a posterior look like a standard normal, fitted to draws and gradients.

For a Gaussian, the covariance of the gradients is the inverse of that of the draws, and the two
together give it exactly from barely more draws than dimensions. Their geometric mean is used
throughout, as in the sampler nutpie.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from chi_pk.arrays import Array, Indices
from chi_pk.numerics.matrices import by_subject


class Factors(NamedTuple):
    """A map from whitened ``y`` to ``x`` with the shape of a hierarchy, so its cost is linear.

    ``x[shared] = y[shared] @ top``, and for each block ``i`` (a subject),
    ``x[blocks[i]] = y[blocks[i]] @ within[i] + x[shared] @ coupling[:, i]``.
    Every coordinate is then multiplied by its ``scale``.
    """

    scale: Array  # (n,)
    shared: Indices  # (n_shared,)
    top: Array  # (n_shared, n_shared)
    blocks: Indices  # (n_blocks, width)
    within: Array  # (n_blocks, width, width)
    coupling: Array  # (n_shared, n_blocks, width)

    @classmethod
    def diagonal(cls, scale: Array) -> "Factors":
        none, empty = np.zeros((0, 0), dtype=np.int64), np.zeros((0, 0, 0))
        return cls(scale, none.ravel(), np.zeros((0, 0)), none, empty, empty)

    @classmethod
    def dense(cls, root: Array) -> "Factors":
        n = len(root)
        diagonal = cls.diagonal(np.ones(n))
        return diagonal._replace(shared=np.arange(n), top=root, coupling=np.zeros((n, 0, 0)))

    def log_determinant(self) -> float:
        within = np.linalg.slogdet(self.within)[1].sum()
        return float(np.log(self.scale).sum() + np.linalg.slogdet(self.top)[1] + within)


class Metric:
    """The map of some ``Factors``, for rows of positions and of gradients."""

    def __init__(self, factors: Factors):
        self.factors = factors
        self._coupling = factors.coupling.reshape(len(factors.shared), factors.blocks.size)

    @cached_property
    def entries(self) -> tuple[Indices, Indices, Array]:
        """The rows, columns and values of the matrix that ``colour`` multiplies by, but its 0s."""
        scale, shared, _, blocks, within, _ = self.factors
        columns = np.arange(len(scale))
        alone = np.delete(columns, np.append(shared, blocks))
        parts = (
            (alone, alone, scale[alone]),
            (shared[:, None], columns, self.colour(1.0 * (shared[:, None] == columns))),
            (blocks[..., None], blocks[:, None], within * scale[blocks][:, None]),
        )
        rows, columns, values = np.hstack(
            [np.reshape(np.broadcast_arrays(*part), (3, part[2].size)) for part in parts]
        )
        return rows.astype(np.int64), columns.astype(np.int64), values.copy()

    def whiten(self, x: Array) -> Array:
        scale, shared, top, blocks, within, _ = self.factors
        y = x / scale
        own = y[:, blocks] - (y[:, shared] @ self._coupling).reshape(len(x), *blocks.shape)
        y[:, blocks] = by_subject(np.linalg.inv(within).astype(float).mT, own)
        y[:, shared] = y[:, shared] @ np.linalg.inv(top)
        return y

    def colour(self, y: Array) -> Array:
        """The inverse of ``whiten``."""
        scale, shared, top, blocks, within, _ = self.factors
        x = y.copy()
        x[:, shared] = common = y[:, shared] @ top
        own = (common @ self._coupling).reshape(len(y), *blocks.shape)
        x[:, blocks] = own + by_subject(within.mT, y[:, blocks])
        x *= scale
        return x

    def whiten_gradient(self, gradient: Array) -> Array:
        scale, shared, top, blocks, within, _ = self.factors
        g = gradient * scale
        own = g[:, blocks]
        g[:, shared] = (g[:, shared] + own.reshape(len(g), -1) @ self._coupling.T) @ top.T
        g[:, blocks] = by_subject(within, own)
        return g


def fit_scales(x: Array, gradients: Array) -> Array:
    """A scale for each coordinate, from rows of draws and their gradients."""
    scale = np.sqrt(x.std(axis=0) / gradients.std(axis=0))
    # A coordinate that never moved, or that has a constant gradient, tells nothing.
    return np.where(np.isfinite(scale) & (scale > 0), np.clip(scale, 1e-100, 1e100), 1.0)


def fit_factors(x: Array, gradients: Array, blocks: Indices) -> Factors:
    """Fit the map. Coordinates in different rows of ``blocks`` meet only through the others."""
    n_draws, n = x.shape
    scale = fit_scales(x, gradients)
    x, g = (x - x.mean(axis=0)) / scale, (gradients - gradients.mean(axis=0)) * scale
    shared = np.setdiff1d(np.arange(n), blocks)
    if 2 * (len(shared) + blocks.shape[1]) > n_draws:
        # Too few draws for so many correlations: the shared coordinates keep only their scales.
        shared = shared[:0]
    if 2 * blocks.shape[1] > n_draws:
        blocks = blocks[:0, :0]
    x_top, g_top = x[:, shared], g[:, shared]
    x_own, g_own = x[:, blocks].swapaxes(0, 1), g[:, blocks].swapaxes(0, 1)
    coupling = _coupling(x_top, x_own, g_own)
    within = _root(x_own - x_top @ coupling, g_own)
    top = _root(x_top, g_top + np.tensordot(g_own, coupling, ([0, 2], [0, 2])))
    return Factors(scale, shared, top, blocks, within, coupling.swapaxes(0, 1))


def _coupling(x_top: Array, x_own: Array, g_own: Array) -> Array:
    """How each block's conditional mean follows the shared coordinates: (block, shared, width).

    Regressing the block's gradient on the positions gives its rows of the Hessian, with no noise
    for a Gaussian. Noise would add up over the blocks, so each coefficient is shrunk by the share
    of its spread over the blocks that noise explains.
    """
    n_blocks, n_draws, width = x_own.shape
    n_shared = x_top.shape[1]
    if n_blocks * n_shared * width == 0:
        return np.zeros((n_blocks, n_shared, width))
    inverse = np.linalg.inv(_covariance(x_top, x_top) + _ridge(x_top))
    x_slope = inverse @ _covariance(x_top, x_own)
    g_slope = inverse @ _covariance(x_top, g_own)
    x_rest, g_rest = x_own - x_top @ x_slope, g_own - x_top @ g_slope
    root = _root(x_rest, g_rest)
    conditional = root.mT @ root
    coupling = x_slope + g_slope @ conditional
    misfit = (x_rest + g_rest @ conditional).var(axis=1).mean(axis=0)
    # Successive draws are alike, so each counts for about a half.
    noise = 2 * np.diag(inverse)[:, None] * misfit / n_draws
    common = coupling.mean(axis=0)
    spread = coupling.var(axis=0) + 1e-300
    return common + (coupling - common) * np.maximum(1 - noise / spread, 0)


def _root(x: Array, g: Array) -> Array:
    """``R`` such that ``S = R.T @ R`` solves ``S cov(g) S = cov(x)``, over any leading axes."""
    lower = np.linalg.cholesky(_covariance(g, g) + _ridge(g))
    values, vectors = np.linalg.eigh(lower.mT @ (_covariance(x, x) + _ridge(x)) @ lower)
    return np.linalg.solve(lower.mT, vectors * np.maximum(values, 1e-30)[..., None, :] ** 0.25).mT


def _covariance(a: Array, b: Array) -> Array:
    return a.mT @ b / a.shape[-2]


def _ridge(a: Array) -> Array:
    """Keeps a covariance positive definite when few of the draws differ."""
    return (1e-8 * (a**2).mean(axis=-2) + 1e-12)[..., None] * np.eye(a.shape[-1])
