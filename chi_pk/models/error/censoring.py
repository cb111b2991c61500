"""The likelihood of a value that is known only to lie beyond a limit, or between two."""

from collections.abc import Sequence

import numpy as np

from chi_pk.arrays import Array, Indices
from chi_pk.models.error.batch import BatchErrorModel, Derivatives
from chi_pk.models.error.channel import Channel

LOG_HALF = float(np.log(0.5))


class CensoredChannel(Channel):
    """Censored values under any error model that has tails.

    ``side`` is 1 where the true value is below ``y`` and -1 where it is above. ``limits`` holds the
    other end of the interval, or NaN.
    """

    measured = False

    def __init__(
        self,
        model: BatchErrorModel,
        parameters: range,
        columns: Indices,
        subjects: Indices,
        y: Array,
        side: Array,
        limits: Array,
    ):
        super().__init__(model, parameters, columns, subjects, y)
        self._side = side
        self._bounded = np.isfinite(limits).any()
        self._limits = np.where(np.isnan(limits), -side * np.inf, limits)

    def terms(self, f: Array, *theta: Array) -> Array:
        if not self._bounded:
            return self.model.log_tail(self.y, self._side, f, *theta)
        return log_interval(self.model, self.y, self._limits, self._side, f, theta)

    def derivatives(self, f: Array, *theta: Array) -> Derivatives:
        if not self._bounded:
            return self.model.tail_derivatives(self.y, self._side, f, *theta)
        return interval_derivatives(self.model, self.y, self._limits, self._side, f, theta)

    def information(self, f: Array, *theta: Array) -> Array:
        """The observed curvature. The expected one would vanish for outputs far out of range."""
        step = 1e-4 / np.sqrt(self.model.information(f, f, *theta))
        up, down = (self.derivatives(f + h, *theta)[1] for h in (step, -step))
        return np.fmax((down - up) / (2 * step), 0.0)


def log_interval(
    model: BatchErrorModel, y: Array, limits: Array, side: Array, f: Array, theta: Sequence[Array]
) -> Array:
    """The log-probability of the tail beyond ``y`` on this side, as far as ``limits``."""
    near, far, side = _ends(model, y, limits, side, f, theta)
    return _log_difference(*(model.log_tail(end, side, f, *theta) for end in (near, far)))


def interval_derivatives(
    model: BatchErrorModel, y: Array, limits: Array, side: Array, f: Array, theta: Sequence[Array]
) -> Derivatives:
    """``log_interval``, then its derivatives by ``f`` and by each parameter."""
    near, far, side = _ends(model, y, limits, side, f, theta)
    whole, *d_whole = model.tail_derivatives(near, side, f, *theta)
    cut, *d_cut = model.tail_derivatives(far, side, f, *theta)
    odds = 1.0 / np.expm1(whole - cut)
    slopes = [
        a + np.where(odds > 0, odds * (a - b), 0.0) for a, b in zip(d_whole, d_cut, strict=True)
    ]
    return [_log_difference(whole, cut), *slopes]


def _log_difference(whole: Array, cut: Array) -> Array:
    return np.where(whole == -np.inf, whole, whole + np.log(-np.expm1(cut - whole)))


def _ends(
    model: BatchErrorModel, y: Array, limits: Array, side: Array, f: Array, theta: Sequence[Array]
) -> tuple[Array, Array, Array]:
    """The interval as one tail less another, on the side where both are small."""
    flip = model.log_tail(limits, side, f, *theta) > LOG_HALF
    far, near = y, limits
    if not model.continuous:  # Seen from the other side, each end moves by one count.
        far, near = (side * (np.ceil(side * end) - 1) for end in (y, limits))
    return np.where(flip, near, y), np.where(flip, far, limits), np.where(flip, -side, side)
