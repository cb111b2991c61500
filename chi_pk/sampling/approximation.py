"""Draws from a Gaussian approximation, checked and corrected by importance sampling."""

from typing import Any, NamedTuple

import numpy as np

from chi_pk.arrays import Array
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


@np.errstate(all="ignore")
def draw_from(
    gaussian: Gaussian,
    shape: tuple[int, int],
    correct: bool,
    rng: np.random.Generator,
    attributes: dict[str, Any],
) -> Run:
    """``(n_chains, n_draws)`` draws. If ``correct``, weights that can be trusted resample them."""
    free, mean, factors = gaussian
    metric, n = Metric(factors), shape[0] * shape[1]
    wanted = max(PROPOSALS_PER_DRAW * n, MIN_PROPOSALS)
    points = np.empty((max(n, min(wanted, MAX_SPARE_VALUES // len(mean))), len(mean)))
    values, log_ratios = np.empty((2, len(points)))
    rows = max(VALUES_PER_CALL // len(mean), 1)
    for first in range(0, len(points), rows):
        own = slice(first, first + rows)
        noise = rng.standard_normal(points[own].shape)
        points[own] = mean + metric.colour(noise)
        values[own] = free.values(points[own])
        log_ratios[own] = values[own] + 0.5 * np.vecdot(noise, noise)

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
    return Run(to_model(free, points[chosen].reshape(*shape, -1)), statistics, attributes)


def require_flag(value: Any, name: str) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
