"""The marginal likelihood by adaptive importance sampling, with its Monte Carlo error."""

from functools import partial
from typing import NamedTuple

import numpy as np

from chi_pk.arrays import Array
from chi_pk.estimation.stochastic.class_modes import ClassModes
from chi_pk.estimation.stochastic.complete_data import CompleteData
from chi_pk.numerics.importance import BLOCK, Gaussians, Importance, log_mean

FEWEST_BLOCKS = 4  # from which the error is known; 2 will do for many subjects
TARGET_ERROR = 0.02  # of -2 log L
MOST_DRAWS = (1024, 8192)  # for each subject, unless the user asks for more
MOST_ROWS = 250_000  # It chooses between those.
USUAL_ROWS = 60_000  # Beyond this many solves in all, an error of ROUGH_ERROR·√n_ids will do.
ROUGH_ERROR = 0.04


class MonteCarloOfv(NamedTuple):
    """-2 log L with all constants, its standard error, and what the draws showed on the way."""

    by_subject: Array
    error: float
    fitted: Gaussians
    best: Array  # (n_ids, k): the likeliest draw


def samplers_of(
    data: CompleteData, theta: Array, guess: Gaussians, rng: np.random.Generator
) -> list[Importance]:
    """One for the subjects' effects, or one for each class of a mixture."""
    parts = [(partial(data.values, theta), guess)]
    if data.subjects.classes:  # Each is integrated about its own modes.
        found = enumerate(ClassModes(data).gaussians(theta), 1)
        parts = [(partial(data.values, theta, in_class=number), own) for number, own in found]
    return [Importance(*part, data.flat.gaussian_columns, rng) for part in parts]


def marginal_likelihood(
    data: CompleteData,
    theta: Array,
    guess: Gaussians,
    rng: np.random.Generator,
    n_draws: int | None = None,
) -> MonteCarloOfv:
    """Integrate out the effects, given a ``guess`` at their conditional distributions.

    Without ``n_draws``, it draws until the error is small or the work is large.
    """
    samplers, n_ids = samplers_of(data, theta, guess, rng), len(guess.mean)
    # Points are spread evenly only within a block, so large blocks are worth more.
    multiple = 1 if n_draws or not data.is_compiled else min(max(60 // n_ids, 1), 4)
    counts, blocks = [multiple * count for count in BLOCK], []
    while True:
        blocks.append(np.logaddexp.reduce([log_mean(own.draw(counts)[2]) for own in samplers]))
        if len(blocks) < (FEWEST_BLOCKS if n_ids < 100 else 2):
            continue
        estimate, drawn = log_mean(np.array(blocks)), sum(counts) * len(blocks)
        variance = np.exp(blocks - estimate).var(0, ddof=1) / len(blocks)
        error = 2 * float(np.sqrt(variance.sum()))
        is_cheap = drawn * n_ids < USUAL_ROWS and data.is_compiled
        enough = TARGET_ERROR if is_cheap else ROUGH_ERROR * n_ids**0.5
        if drawn >= (n_draws or np.clip(MOST_ROWS / n_ids, *MOST_DRAWS)) or not (
            n_draws or error > enough
        ):
            # The logarithm of a mean is too low by half its variance.
            ofv = -2 * estimate - np.nan_to_num(variance)
            return MonteCarloOfv(ofv, error, samplers[0].fitted, samplers[0].best)
