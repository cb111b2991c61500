"""Error models in which y, or ln y, is a location plus a scale times standard noise."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from chi_pk.arrays import LOG_SQRT_2PI, Array
from chi_pk.models.error.batch import BatchErrorModel, Derivatives, where_valid

# Derivatives by f and then by each parameter. The integers 0 and 1 cost no arithmetic.
Slopes = Sequence[Any]


class Moments(NamedTuple):
    """A Gaussian error model on its own scale. All parts broadcast against the outputs."""

    y: Array  # the observations, or their logarithms
    mean: Array
    variance: Array
    d_mean: Slopes
    d_variance: Slopes
    log_jacobian: Array | float  # added to the normal log-density, it gives that of the data


class LocationScaleErrorModel(BatchErrorModel):
    """The density, tails and draws that follow from a location and a scale.

    The noise is standard normal unless a subclass replaces the ``_standard`` methods.
    """

    gaussian = True  # whether `moments` describes the whole distribution
    logarithmic = False  # whether the location and scale are those of ln y
    _standard_information = (1.0, 2.0)  # in the location and in the scale

    def location_and_scale(self, y: Array, f: Array, *theta: Array) -> tuple[Array, Array]:
        """The location and the scale. Only weighted least squares reads ``y``."""
        raise NotImplementedError

    def slopes(self, y: Array, f: Array, *theta: Array) -> tuple[Slopes, Slopes]:
        """The derivatives of the location and of the scale."""
        raise NotImplementedError

    def moments(self, y: Array, f: Array, *theta: Array) -> Moments:
        """The mean and variance of a Gaussian model, with their derivatives."""
        mean, scale = self.location_and_scale(y, f, *theta)
        scale = where_valid(scale > 0, scale)
        d_mean, d_scale = self.slopes(y, f, *theta)
        y = np.log(y) if self.logarithmic else y
        d_variance = [2 * slope * scale for slope in d_scale]
        return Moments(y, mean, scale * scale, d_mean, d_variance, -y if self.logarithmic else 0.0)

    def log_density(self, y: Array, f: Array, *theta: Array) -> Array:
        return self._evaluate(y, f, theta)[0]

    def derivatives(self, y: Array, f: Array, *theta: Array) -> Derivatives:
        terms, z, scale = self._evaluate(y, f, theta)
        pull = self._standard_pull(z)
        by_scale = pull * z
        by_scale -= 1.0
        by_scale /= scale
        return [terms, *_chain(pull / scale, by_scale, *self.slopes(y, f, *theta))]

    def information(self, y: Array, f: Array, *theta: Array) -> Array:
        scale = self.location_and_scale(y, f, *theta)[1]
        d_location, d_scale = self.slopes(y, f, *theta)
        in_location, in_scale = self._standard_information
        total = (in_location * d_location[0] ** 2 + in_scale * d_scale[0] ** 2) / (scale * scale)
        return np.broadcast_to(total, np.broadcast(total, f).shape)

    def draw(self, rng: np.random.Generator, f: Array, *theta: Array) -> Array:
        z = self._standard_draw(rng, np.broadcast(f, *theta).shape)
        location, scale = self._drawn_location_and_scale(
            np.ones(1) if self.logarithmic else f, theta
        )
        return f * np.exp(location + scale * z) if self.logarithmic else location + scale * z

    def quantile_above(self, lower: float, log_tail: Array, f: Array, *theta: Array) -> Array:
        """The y for which ln P(Y > y, given Y > ``lower``) is ``log_tail``."""
        location, scale = self._drawn_location_and_scale(f, theta)
        scale, bound = np.abs(scale), np.log(max(lower, 0.0)) if self.logarithmic else lower
        log_mass = self._standard_log_cdf(-_standardised(bound, location, scale))
        y = location - scale * self._standard_quantile(log_tail + log_mass)
        return np.maximum(np.exp(y) if self.logarithmic else y, lower)

    def log_tail(self, y: Array, side: Array, f: Array, *theta: Array) -> Array:
        return self._standard_log_cdf(side * self._standardise_limit(y, f, theta)[0])

    def tail_derivatives(self, y: Array, side: Array, f: Array, *theta: Array) -> Derivatives:
        z, scale = self._standardise_limit(y, f, theta)
        tail = self._standard_log_cdf(side * z)
        ratio = np.exp(self._standard_log_density(z) - tail)
        d_location = -side * ratio / scale
        slopes = _chain(d_location, d_location * z, *self._unobserved_slopes(f, theta))
        # Where the density at the limit is 0, nothing moves the tail.
        return [tail, *(np.where(ratio > 0, slope, 0.0) for slope in slopes)]

    def _evaluate(self, y: Array, f: Array, theta: Sequence[Array]) -> tuple[Array, Array, Array]:
        location, scale = self.location_and_scale(y, f, *theta)
        if self.logarithmic:
            # The factor y makes this a density of y, so AIC compares across error models.
            z, width = (np.log(y) - location) / scale, scale * y
        else:
            z, width = (y - location) / scale, scale
        terms = self._standard_log_density(z)
        terms -= np.log(width)
        return terms, z, scale

    def _standardise_limit(self, y: Array, f: Array, theta: Sequence[Array]) -> tuple[Array, Array]:
        """The limit in standard units, and the scale.

        Before the first dose f is 0, and so is proportional or log-normal noise. The value then
        counts as just above 0, so a sample below the limit of quantification is certain.
        """
        if self.logarithmic:
            y, f = np.log(np.maximum(y, 0.0)), np.maximum(f, 0.0)
        location, scale = self.location_and_scale(f, f, *theta)
        return _standardised(y, location, scale), scale

    def _unobserved_slopes(self, f: Array, theta: Sequence[Array]) -> tuple[Slopes, Slopes]:
        """The slopes where ``f`` stands in for a value that was not measured."""
        return self.slopes(f, f, *theta)

    def _drawn_location_and_scale(self, f: Array, theta: Sequence[Array]) -> tuple[Array, Array]:
        """As for the density, but a scale of 0 is allowed: it gives draws without noise."""
        location, scale = self.location_and_scale(f, f, *theta)
        return location, where_valid(scale >= 0, scale)

    def _standard_log_density(self, z: Array) -> Array:
        terms = z * z
        terms *= -0.5
        terms -= LOG_SQRT_2PI
        return terms

    def _standard_pull(self, z: Array) -> Array:
        """Minus the slope of the standard log-density."""
        return z

    def _standard_log_cdf(self, z: Array) -> Array:
        from scipy.special import log_ndtr

        return log_ndtr(z)

    def _standard_quantile(self, log_cdf: Array) -> Array:
        from scipy.special import ndtri_exp

        return ndtri_exp(log_cdf)

    def _standard_draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.standard_normal(shape)


def _standardised(limit: Array | float, location: Array, scale: Array) -> Array:
    tied = (limit == location) & ((scale == 0) | (location == -np.inf))
    return where_valid(scale >= 0, np.where(tied, -np.inf, (limit - location) / scale))


def _chain(by_location: Array, by_scale: Array, d_location: Slopes, d_scale: Slopes) -> list[Array]:
    """The chain rule, through the location and the scale."""
    totals = []
    for a, b in zip(d_location, d_scale, strict=True):
        if type(b) is int and b == 0:
            totals.append(by_location if type(a) is int else by_location * a)
        elif type(a) is int and a == 0:
            totals.append(by_scale if type(b) is int else by_scale * b)
        else:
            totals.append(by_location * a + by_scale * b)
    return totals
