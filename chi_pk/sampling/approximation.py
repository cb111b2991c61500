"""Draws from a Gaussian approximation, checked and corrected by importance sampling."""

from typing import Any, NamedTuple

import numpy as np

from chi_pk.arrays import LOG_SQRT_2PI, Array
from chi_pk.densities.unconstrained import Unconstrained
from chi_pk.sampling.draws import VALUES_PER_CALL, Run, resample, to_model
from chi_pk.sampling.metric import Factors, Metric
from chi_pk.sampling.psis import psis, reliable_k

MIN_PROPOSALS = 4000
PROPOSALS_PER_DRAW = 4
MAX_SPARE_VALUES = 4_000_000


class Gaussian(NamedTuple):
    """A distribution over the coordinates of ``free``."""

    free: Unconstrained
    mean: Array
    factors: Factors

    def weighted_draws(self, n: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Points, the posterior's log-density at each, and its excess over the Gaussian's own."""
        metric, size = Metric(self.factors), len(self.mean)
        points, values, excess = np.empty((n, size)), np.empty(n), np.empty(n)
        rows = max(VALUES_PER_CALL // size, 1)
        for first in range(0, n, rows):
            own = slice(first, first + rows)
            noise = rng.standard_normal(points[own].shape)
            points[own] = self.mean + metric.colour(noise)
            values[own] = self.free.values(points[own])
            excess[own] = values[own] + 0.5 * np.vecdot(noise, noise)
        return points, values, excess + self.factors.log_determinant() + size * LOG_SQRT_2PI


@np.errstate(all="ignore")
def draw_from(
    gaussian: Gaussian,
    shape: tuple[int, int],
    correct: bool,
    rng: np.random.Generator,
    attributes: dict[str, Any],
) -> Run:
    """``(n_chains, n_draws)`` draws. If ``correct``, weights that can be trusted resample them."""
    n = shape[0] * shape[1]
    wanted = min(max(PROPOSALS_PER_DRAW * n, MIN_PROPOSALS), MAX_SPARE_VALUES // len(gaussian.mean))
    points, values, log_ratios = gaussian.weighted_draws(max(n, wanted), rng)
    log_weights, k = psis(log_ratios)
    weights = np.exp(log_weights)
    trusted = bool(k <= reliable_k(len(points)))
    chosen = resample(weights, n, rng) if correct and trusted else slice(n)
    attributes = attributes | {
        "pareto_k": float(k),
        "pareto_k_limit": reliable_k(len(points)),
        "importance_ess": float(1 / weights.dot(weights)),
        "importance_resampled": "true" if correct and trusted else "false",
    }
    statistics = {"diverging": np.zeros(shape, bool), "lp": values[chosen].reshape(shape)}
    return Run(to_model(gaussian.free, points[chosen].reshape(*shape, -1)), statistics, attributes)


def require_flag(value: Any, name: str) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
