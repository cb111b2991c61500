"""Starting points that are spread out, yet not absurd even under vague priors."""

from typing import Any

import numpy as np

from chi_pk.arrays import Array
from chi_pk.densities.hierarchical import HierarchicalLogLikelihood
from chi_pk.densities.individual import LogLikelihood
from chi_pk.densities.unconstrained import Unconstrained

# A chain starts at the best of its own candidates: draws from the prior, each pulled towards the
# prior's median by one of these factors, and one point near the origin of the free coordinates.
SPREADS = (1.0, 1.0, 0.5, 0.5, 0.25, 0.1)
MAX_ROUNDS = 20


def find_starts(
    log_posterior: Any, free: Unconstrained, n_chains: int, rng: np.random.Generator
) -> Array:
    """``(n_chains, n)`` points of ``free`` at which the density and its gradient are finite."""
    standard = free.recentred(0.0)
    top, bottom, gaussian = free.layout
    starts, best = np.zeros((n_chains, free.n_parameters)), np.full(n_chains, -np.inf)
    for _ in range(MAX_ROUNDS):
        drawn = log_posterior.sample_initial_parameters(len(SPREADS) * n_chains, rng)
        points = np.nan_to_num(standard.from_model(drawn), nan=0, posinf=0, neginf=0)
        median = np.median(points, axis=0)
        groups = zip(SPREADS, np.split(points, len(SPREADS)), strict=True)
        candidates = [median + spread * (group - median) for spread, group in groups]
        candidates.append(candidates[-1].copy())
        candidates[-1][:, top] = rng.uniform(-2, 2, (n_chains, len(top)))
        for candidate in candidates:
            # Far from the typical individual lie false modes, such as ka and ke changing places.
            candidate[:, bottom[:, gaussian]] = rng.normal(0, 0.3, (n_chains, *bottom.shape))[
                ..., gaussian
            ]
            with np.errstate(all="ignore"):
                candidate = standard.convert(candidate, free)
            values = free.values_and_gradients(candidate)[0]
            better = values > best
            starts[better], best[better] = candidate[better], values[better]
        found = np.isfinite(best)
        if found.all():
            return starts
    if found.any():
        starts[~found] = starts[rng.choice(np.flatnonzero(found), np.sum(~found))]
        return starts
    raise _no_start(log_posterior, drawn[:1])


def _no_start(log_posterior: Any, point: Array) -> ValueError:
    """The error for a posterior whose density is zero at every start, such as ``(1, n)`` point."""
    likelihood = log_posterior.get_log_likelihood()
    with np.errstate(all="ignore"):
        cause = log_posterior._failure(point, True)
        if cause is None and isinstance(likelihood, HierarchicalLogLikelihood):
            cause = likelihood._joint.subjects.explain(likelihood._individual_parameters(point))
        elif cause is None and isinstance(likelihood, LogLikelihood):
            subjects = likelihood._subjects()
            cause = subjects.explain(point[:, None].repeat(len(subjects.ids), axis=1))
    return ValueError(
        "Sampling cannot start: the posterior has zero density, or no finite gradient, at the "
        f"starting points that were tried. {cause or f'One of them was {point[0]}.'} "
        "Check that the model and its error model can produce the data under these priors."
    )
