"""Monte Carlo EM by importance sampling, which is NONMEM's IMP.

Each E step draws every subject's effects afresh about their conditional mean and variance, and
resamples them by their weights. The M step and the test of convergence are SAEM's.
"""

from functools import partial

import numpy as np

from chi_pk.arrays import Array, whole_number
from chi_pk.estimation.result import Estimate, Monitor
from chi_pk.estimation.stochastic.complete_data import CompleteData
from chi_pk.estimation.stochastic.importance import samplers_of
from chi_pk.estimation.stochastic.saem import maximised
from chi_pk.estimation.stochastic.saem_state import State
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.numerics.importance import BLOCK

N_RESAMPLED = 16  # of each subject's draws, at which the score is taken


def estimate(
    likelihood: Likelihood,
    theta: Array,
    max_iterations: int | None,
    rng: np.random.Generator,
    monitor: Monitor,
    *,
    n_draws: int = 128,
    tolerance: float = 0.1,
    n_importance: int | None = None,
) -> Estimate:
    """Maximise the marginal likelihood, times any prior, with ``n_draws`` in each E step."""
    state = partial(_Resampled, n_draws=whole_number(n_draws, "n_draws", sum(BLOCK)))
    options = N_RESAMPLED, tolerance, n_importance
    return maximised(state, likelihood, theta, max_iterations, rng, monitor, *options)


class _Resampled(State):
    def __init__(self, data: CompleteData, n: int, rng: np.random.Generator, n_draws: int):
        super().__init__(data, n, rng)
        self._counts = [count * -(-n_draws // sum(BLOCK)) for count in BLOCK]

    def move(self, n_steps: int, climbing: bool) -> None:
        """While θ is far off, Markov chains follow the subjects' modes at less cost."""
        if climbing:
            return super().move(n_steps, climbing)
        data, rng = self.data, self._rng
        samplers = samplers_of(data, self.theta, self.guess(self.x), rng)
        drawn = zip(*(own.draw(self._counts) for own in samplers), strict=True)
        z, _, log_weights = map(np.concatenate, drawn)
        totals = np.exp(log_weights - log_weights.max(0)).cumsum(0)
        picks = rng.random(self.draws.values.shape) * totals[-1]
        chosen = np.array([(totals < pick).sum(0) for pick in picks])
        new = data.draws(self.theta, np.take_along_axis(z, chosen[..., None], 0))[0]
        self.draws = new.where(np.isfinite(new.values), self.draws)
