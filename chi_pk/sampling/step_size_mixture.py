"""Where trajectories take short steps.

A chain in a funnel's neck would stick there, because the tuned step diverges. So each trajectory
chooses short steps with a probability that depends on its start, and is high where the gradient is
unusually long, the more so if the population level is far out too. Each point's weight is
multiplied by the probability that it would have made the same choice, which keeps the sampler
exact.
"""

from typing import NamedTuple

import numpy as np

from chi_pk.arrays import Array, Indices


class StepSizeMixture(NamedTuple):
    """What is usual, in whitened coordinates."""

    length: float  # of the gradient
    length_sd: float
    watched: Indices
    centre: Array  # of the watched coordinates
    sd: Array

    @classmethod
    def nowhere(cls) -> "StepSizeMixture":
        return cls(np.inf, 1.0, np.zeros(0, dtype=np.int64), np.zeros(0), np.zeros(0))

    @classmethod
    def fit(cls, y: Array, gradients: Array, watched: Indices) -> "StepSizeMixture":
        """From rows of draws. The floors are a standard normal's values."""
        middle, high = np.quantile(np.linalg.norm(gradients, axis=1), [0.5, 0.84]).tolist()
        own = y[:, watched]
        sd = np.maximum(own.std(axis=0), 1.0)
        return cls(middle, max(high - middle, 0.7), watched, np.median(own, axis=0), sd)
