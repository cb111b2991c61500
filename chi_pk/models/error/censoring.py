"""The likelihood of a value that is known only to lie beyond a limit, or between two."""

import numpy as np

from chi_pk.arrays import Array
from chi_pk.models.error.batch import BatchErrorModel, Derivatives

LOG_HALF = float(np.log(0.5))


class Censored:
    """Censored values under any error model that has tails.

    ``side`` is 1 where the true value is below ``y`` and -1 where it is above. ``limits`` holds the
    other end of the interval, or NaN.
    """

    def __init__(self, model: BatchErrorModel, y: Array, side: Array, limits: Array):
        self._model, self._y, self._side = model, y, side
        self._bounded = np.isfinite(limits).any()
        self._limits = np.where(np.isnan(limits), -side * np.inf, limits)

    def log_probability(self, f: Array, *theta: Array) -> Array:
        """The log-probability of each value's interval."""
        if not self._bounded:
            return self._model.log_tail(self._y, self._side, f, *theta)
        near, far, side = self._ends(f, theta)
        whole, cut = (self._model.log_tail(end, side, f, *theta) for end in (near, far))
        return whole + np.log(-np.expm1(cut - whole))

    def derivatives(self, f: Array, *theta: Array) -> Derivatives:
        """``log_probability``, then its derivatives by ``f`` and by each parameter."""
        if not self._bounded:
            return self._model.tail_derivatives(self._y, self._side, f, *theta)
        near, far, side = self._ends(f, theta)
        whole, *d_whole = self._model.tail_derivatives(near, side, f, *theta)
        cut, *d_cut = self._model.tail_derivatives(far, side, f, *theta)
        odds = 1.0 / np.expm1(whole - cut)
        slopes = [
            a + np.where(odds > 0, odds * (a - b), 0.0) for a, b in zip(d_whole, d_cut, strict=True)
        ]
        return [whole + np.log(-np.expm1(cut - whole)), *slopes]

    def curvature(self, f: Array, *theta: Array) -> Array:
        """Minus the second derivative by ``f``, or 0 where that would be negative."""
        step = 1e-4 / np.sqrt(self._model.information(f, f, *theta))
        up, down = (self.derivatives(f + h, *theta)[1] for h in (step, -step))
        return np.fmax((down - up) / (2 * step), 0.0)

    def _ends(self, f: Array, theta: tuple[Array, ...]) -> tuple[Array, Array, Array]:
        """The interval as one tail less another, on the side where both are small."""
        y, limits, side = self._y, self._limits, self._side
        flip = self._model.log_tail(limits, side, f, *theta) > LOG_HALF
        if not self._model.continuous:  # Seen from the other side, each end moves by one count.
            y, limits = (side * (np.ceil(side * end) - 1) for end in (y, limits))
        return (
            np.where(flip, limits, self._y),
            np.where(flip, y, self._limits),
            np.where(flip, -side, side),
        )
