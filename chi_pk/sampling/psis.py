"""Pareto-smoothed importance sampling, for many sets of ratios at once.

The method is that of Vehtari, Simpson, Gelman, Yao and Gabry (2024), "Pareto smoothed importance
sampling", JMLR 25(72). The tail is fitted as by Zhang and Stephens (2009), Technometrics 51(3).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from chi_pk.arrays import Array

MIN_TAIL = 5
VALUES_PER_PIECE = 500_000


class Smoothed(NamedTuple):
    log_weights: Array  # (n_draws, ...): the weights of each column add up to 1
    pareto_k: Array  # (...): inf if the tail is too short to fit, and -inf if it is flat


def psis(log_ratios: ArrayLike, r_eff: ArrayLike = 1.0) -> Smoothed:
    """Smooth ``(n_draws, ...)`` log importance ratios. To leave one out, give -log-likelihoods.

    ``r_eff`` is the draws' effective sample size over their number, for all columns or for each.
    """
    ratios = np.asarray(log_ratios, dtype=float)
    n, shape = len(ratios), ratios.shape[1:]
    rows = ratios.reshape(n, -1).T.copy()
    efficiency = np.broadcast_to(np.asarray(r_eff, dtype=float), shape).ravel()
    tails = np.fmin(n / 5, 3 * np.sqrt(n / efficiency)).astype(np.int64)
    k = np.full(len(rows), np.inf)
    with np.errstate(all="ignore"):
        rows -= rows.max(axis=1, keepdims=True)
        for tail in np.unique(tails[tails >= MIN_TAIL]).tolist():
            own = np.flatnonzero(tails == tail)
            size = max(VALUES_PER_PIECE // max(n, 50 * tail), 1)
            for piece in np.split(own, range(size, len(own), size)):
                k[piece] = _smooth(rows, piece[:, None], tail)
        rows -= np.log(np.exp(rows).sum(axis=1, keepdims=True))
    return Smoothed(rows.T.reshape(ratios.shape), k.reshape(shape)[()])


def reliable_k(n_draws: int) -> float:
    """The largest Pareto k at which estimates from this many draws can be trusted."""
    return min(1 - 1 / math.log10(max(n_draws, 10)), 0.7)


def _smooth(rows: Array, piece: np.ndarray, tail: int) -> Array:
    """Replace the largest ratios of these rows by their fitted quantiles. Return each row's k."""
    places = np.argpartition(rows[piece[:, 0]], -tail - 1, axis=1)[:, -tail - 1 :]
    places = np.take_along_axis(places, np.argsort(rows[piece, places], axis=1), axis=1)
    largest = np.exp(rows[piece, places])
    cutoff, places = largest[:, :1], places[:, 1:]
    k, scale = _fit_pareto(largest[:, 1:] - cutoff)
    log_rest = np.log1p(-(np.arange(tail) + 0.5) / tail)
    quantiles = cutoff - scale[:, None] * log_rest * special.exprel(-k[:, None] * log_rest)
    fitted = np.isfinite(k)
    rows[piece[fitted], places[fitted]] = np.minimum(np.log(quantiles[fitted]), 0)
    return np.where(fitted, k, np.where(cutoff[:, 0] > 1 - 1e-12, -np.inf, np.inf))


def _fit_pareto(x: Array) -> tuple[Array, Array]:
    """The shape and scale of a generalised Pareto distribution, for each sorted row."""
    n = x.shape[1]
    m = 30 + math.isqrt(n)
    quartile = x[:, int(n / 4 + 0.5) - 1, None]
    grid = 1 / x[:, -1:] + (1 - np.sqrt(m / (np.arange(m) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-grid[:, :, None] * x[:, None]).mean(axis=2)
    weights = special.softmax(n * (np.log(-grid / shapes) - shapes - 1), axis=1)
    theta = np.vecdot(weights, grid)
    k = np.log1p(-theta[:, None] * x).mean(axis=1)
    # The paper's weak prior: ten draws' worth at 0.5.
    return (n * k + 5) / (n + 10), -k / theta
