"""Times to events, from a cumulative hazard in the model."""

import numpy as np
from numpy.typing import ArrayLike

from chi_pk.arrays import Array, Indices, Mask, Seed
from chi_pk.models.error.batch import BatchErrorModel, Derivatives, where_valid
from chi_pk.models.error.discrete import inverse_or_zero

NO_EVENT, EXACT_EVENT, EVENT_IN_INTERVAL = range(3)
MAX_EVENTS = 10_000_000
# A solver may let a cumulative hazard that is level fall by its tolerance.
HAZARD_TOLERANCE = 1e-6


class TimeToEventErrorModel(BatchErrorModel):
    """Events whose cumulative hazard is the output. It has no parameters.

    Each observation closes an interval that began at the subject's previous one, or at its start.
    0 says that there was no event in it (right censoring), 1 that there was one at its very end,
    and 2 that there was at least one somewhere in it (interval censoring).

    ``hazard`` names the model's variable that the output integrates; exact events need it.
    Unless ``repeated``, a subject has one event at most.

    In the array methods, ``f`` is the rise of the cumulative hazard over the interval. The
    hazard at an exact event is a term of its own, which ``HazardAtEvent`` scores.
    """

    continuous = False
    support = "0 (no event), 1 (an event at this time) or 2 (an event since the previous record)"

    def __init__(self, hazard: str | None = None, repeated: bool = False):
        super().__init__()
        self.hazard = hazard
        self.repeated = bool(repeated)

    def accepts(self, y: Array) -> Mask:
        return (y == NO_EVENT) | (y == EXACT_EVENT) | (y == EVENT_IN_INTERVAL)

    def log_density(self, y: Array, f: Array, *theta: Array) -> Array:
        rise = _rise(f)
        terms = np.where(y == EVENT_IN_INTERVAL, np.log(-np.expm1(-rise)), -rise)
        return np.where(self.accepts(y), terms, -np.inf)

    def derivatives(self, y: Array, f: Array, *theta: Array) -> Derivatives:
        return self.log_density(y, f), np.where(y == EVENT_IN_INTERVAL, 1.0 / np.expm1(f), -1.0)

    def information(self, y: Array, f: Array, *theta: Array) -> Array:
        rise = _rise(f)
        return inverse_or_zero(np.where(y == EVENT_IN_INTERVAL, np.expm1(rise), rise))

    def draw(self, rng: np.random.Generator, f: Array, *theta: Array) -> Array:
        happened = rng.standard_exponential(f.shape) < f
        return where_valid(_rise(f) >= 0, np.where(happened, EVENT_IN_INTERVAL, 0.0))

    def sample(
        self,
        parameters: ArrayLike,
        model_output: ArrayLike,
        n_samples: int | None = None,
        seed: Seed = None,
    ) -> Array:
        """0 or 2 for each interval between one subject's outputs, which are in time order.

        Unless events are repeated, the intervals after the first event are NaN.
        """
        drawn = super().sample(parameters, model_output, n_samples, seed)
        return self.end_at_first_event(drawn.T, np.zeros(len(drawn), dtype=np.int64)).T

    def sample_times(self, times: ArrayLike, model_output: ArrayLike, seed: Seed = None) -> Array:
        """One subject's exact event times between the first and last of a grid of ``times``.

        The hazard is taken as constant between neighbouring times, so make the grid fine.
        """
        grid, total = (np.asarray(part, dtype=float).ravel() for part in (times, model_output))
        rises = _rise(np.diff(total))
        if len(grid) != len(total) or not (np.diff(grid) >= 0).all() or not (rises >= 0).all():
            raise ValueError("Give rising times, and a cumulative hazard at each that never falls.")
        total = np.append(0.0, rises.cumsum())
        rng = np.random.default_rng(seed)
        if not self.repeated:
            levels = rng.standard_exponential(1)
        elif total[-1] > MAX_EVENTS:
            raise ValueError(f"About {total[-1]:.3g} events are due. The limit is {MAX_EVENTS:,}.")
        else:
            levels = np.sort(rng.uniform(0, total[-1], rng.poisson(total[-1])))
        return np.interp(levels[levels < total[-1]], total, grid)

    def end_at_first_event(self, y: Array, spells: ArrayLike) -> Array:
        """NaN for what follows a single event. ``spells`` numbers the runs of the last axis."""
        if self.repeated:
            return y
        before: Indices = np.cumsum(y > 0, axis=-1) - (y > 0)
        return where_valid(before == before[..., np.searchsorted(spells, spells)], y)

    def _scored(self, outputs: Array) -> Array:
        return np.diff(outputs, axis=0, prepend=0.0)

    def _paired(self, observations: ArrayLike, model_output: ArrayLike) -> tuple[Array, Array]:
        y, f = super()._paired(observations, model_output)
        if (y == EXACT_EVENT).any():
            raise ValueError(
                "An exact event needs the hazard as well as the output. Score it with a "
                "LogLikelihood, which gets both from the mechanistic model."
            )
        return y, f


class HazardAtEvent(BatchErrorModel):
    """The factor that an exact event adds to the likelihood: the hazard ``f`` at its time."""

    continuous = False

    def log_density(self, y: Array, f: Array, *theta: Array) -> Array:
        return np.log(f)

    def derivatives(self, y: Array, f: Array, *theta: Array) -> Derivatives:
        return np.log(f), 1.0 / f

    def information(self, y: Array, f: Array, *theta: Array) -> Array:
        return np.zeros(f.shape)  # The interval's term carries the expected number of events.


def _rise(f: Array) -> Array:
    return where_valid(f >= -HAZARD_TOLERANCE, np.maximum(f, 0.0))
