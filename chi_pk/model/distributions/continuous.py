"""Distributions of measured values."""

from typing import Any

import numpy as np

from chi_pk.arrays import LOG_SQRT_2PI, Array, Mask
from chi_pk.model.distributions.base import (
    Derivatives,
    Distribution,
    Information,
    Moments,
    where_valid,
)
from chi_pk.numerics.differences import differences

# NumPy takes these sooner than Python's numbers.
_ONE, _MINUS_HALF = np.array(1.0), np.array(-0.5)


class Normal(Distribution):
    """y, or ln y, is a location plus a scale times standard noise.

    The noise is standard normal, unless a subclass replaces the ``standard`` methods. Those take
    any arguments after the scale.
    """

    arguments: tuple[str, ...] = ("mean", "sd")
    gaussian = has_tails = True

    def log_density(self, y: Array, *arguments: Array) -> Array:
        return self._evaluate(y, *arguments)[0]

    def derivatives(self, y: Array, *arguments: Array) -> Derivatives:
        (centre, scale, *shape), (terms, z) = arguments, self._evaluate(y, *arguments)
        minus_score = self.minus_standard_score(z, *shape)
        by_scale = minus_score * z
        by_scale -= _ONE
        by_scale /= scale
        by_centre = minus_score / (scale * centre if self.logarithmic else scale)
        return [terms, by_centre, by_scale, *self.shape_slopes(z, *shape)]

    def information(self, y: Array, *arguments: Array) -> Information:
        centre, scale = arguments
        precision = 1 / (scale * scale)
        return [(precision, (1 / centre if self.logarithmic else 1, 0)), (2 * precision, (0, 1))]

    def moments(self, y: Array, *arguments: Array) -> Moments:
        centre, scale = arguments[0], where_valid(arguments[1] > 0, arguments[1])
        if self.logarithmic:
            y = np.log(y)
            return Moments(y, np.log(centre), scale * scale, (1 / centre, 0), (0, 2 * scale), -y)
        return Moments(y, centre, scale * scale, (1, 0), (0, 2 * scale), 0.0)

    def draw(self, rng: np.random.Generator, *arguments: Array) -> Array:
        """A scale of 0 is allowed here: it gives draws without noise."""
        centre, scale, *shape = arguments
        z = self.standard_draw(rng, np.broadcast(*arguments).shape, *shape)
        noise = where_valid(scale >= 0, scale) * z
        return centre * np.exp(noise) if self.logarithmic else centre + noise

    def quantile_above(self, lower: float, log_tail: Array, *arguments: Array) -> Array:
        """The y for which ln P(Y > y, given Y > ``lower``) is ``log_tail``."""
        centre, scale, *shape = arguments
        log_mass = self.log_tail(np.array(lower), np.array(-1.0), *arguments)
        noise = where_valid(scale >= 0, scale) * self.standard_quantile(log_tail + log_mass, *shape)
        return np.maximum(centre * np.exp(-noise) if self.logarithmic else centre - noise, lower)

    def log_tail(self, y: Array, side: Array, *arguments: Array) -> Array:
        return self.standard_log_cdf(side * self._limit(y, *arguments[:2]), *arguments[2:])

    def tail_derivatives(self, y: Array, side: Array, *arguments: Array) -> Derivatives:
        centre, scale, *shape = arguments
        z = self._limit(y, centre, scale)
        tail = self.standard_log_cdf(side * z, *shape)
        ratio = np.exp(self.standard_log_density(z, tail, *shape))
        by_location = -side * ratio / scale
        slopes = [by_location / centre if self.logarithmic else by_location, by_location * z]
        if shape:
            slopes += differences(lambda *own: self.standard_log_cdf(side * z, *own), shape)[1:]
        # Where the density at the limit is 0, nothing moves the tail.
        return [tail, *(np.where(ratio > 0, slope, 0.0) for slope in slopes)]

    def _evaluate(self, y: Array, centre: Array, scale: Array, *shape: Array) -> tuple[Any, Any]:
        if self.logarithmic:
            y, centre = np.log(y), np.log(centre)
        z = (y - centre) / scale
        terms = self.standard_log_density(z, np.log(scale), *shape)
        if self.logarithmic:  # This makes it a density of y, so AIC compares across error models.
            terms -= y
        return terms, z

    def _limit(self, y: Array, centre: Array, scale: Array) -> Array:
        """A limit in standard units.

        Before the first dose the prediction is 0, and so is proportional or log-normal noise. The
        value then counts as just above 0, so a sample below the limit of quantification is certain.
        """
        if self.logarithmic:
            y, centre = np.log(np.maximum(y, 0.0)), np.log(np.maximum(centre, 0.0))
        tied = (y == centre) & ((scale == 0) | (centre == -np.inf))
        return where_valid(scale >= 0, np.where(tied, -np.inf, (y - centre) / scale))

    def standard_log_density(self, z: Array, less: Array, *shape: Array) -> Array:
        """With ``less`` taken off, which joins the constant."""
        terms = z * z
        terms *= _MINUS_HALF
        terms -= less + LOG_SQRT_2PI
        return terms

    def minus_standard_score(self, z: Array, *shape: Array) -> Array:
        """Minus the slope of the standard log-density."""
        return z

    def shape_slopes(self, z: Array, *shape: Array) -> list[Any]:
        """The slopes of the standard log-density by the further arguments."""
        return []

    def standard_log_cdf(self, z: Array, *shape: Array) -> Array:
        from scipy.special import log_ndtr

        return log_ndtr(z)

    def standard_quantile(self, log_cdf: Array, *shape: Array) -> Array:
        from scipy.special import ndtri_exp

        return ndtri_exp(log_cdf)

    def standard_draw(self, rng: np.random.Generator, size: Any, *shape: Array) -> Array:
        return rng.standard_normal(size)


class LogNormal(Normal):
    """ln y is normal about the logarithm of the median."""

    arguments = ("median", "sd")
    logarithmic = True
    support = "a number above 0; mark a value below the limit of quantification with CENS"

    def accepts(self, y: Array) -> Mask:
        return np.isfinite(y) & (y > 0)


class StudentT(Normal):
    """Heavy tails: (y − location) / scale has ``df`` degrees of freedom."""

    arguments = ("location", "scale", "df")
    gaussian = False

    def information(self, y: Array, *arguments: Array) -> Information:
        location, scale, df = arguments
        common = 1 / ((df + 3) * scale * scale)
        (by_df,) = self.shape_slopes((y - location) / scale, df)
        return [((df + 1) * common, (1, 0, 0)), (2 * df * common, (0, 1, 0)), (1, (0, 0, by_df))]

    def standard_log_density(self, z: Array, less: Array, *shape: Array) -> Array:
        from scipy.special import betaln

        (df,) = shape
        return -0.5 * (df + 1) * np.log1p(z * z / df) - (
            betaln(df / 2, 0.5) + 0.5 * np.log(df) + less
        )

    def minus_standard_score(self, z: Array, *shape: Array) -> Array:
        return (shape[0] + 1) * z / (shape[0] + z * z)

    def shape_slopes(self, z: Array, *shape: Array) -> list[Any]:
        from scipy.special import digamma

        (df,) = shape
        if not np.ndim(df):  # One number for all rows is a constant.
            return [0]
        constant = digamma((df + 1) / 2) - digamma(df / 2)
        return [(constant - np.log1p(z * z / df) + (z * z - 1) / (df + z * z)) / 2]

    def standard_log_cdf(self, z: Array, *shape: Array) -> Array:
        from scipy.special import stdtr

        return np.log(stdtr(shape[0], z))

    def standard_quantile(self, log_cdf: Array, *shape: Array) -> Array:
        from scipy.special import stdtrit

        return stdtrit(shape[0], np.exp(log_cdf))

    def standard_draw(self, rng: np.random.Generator, size: Any, *shape: Array) -> Array:
        (df,) = shape
        return where_valid(df > 0, rng.standard_t(np.where(df > 0, df, 1.0), size))


class Gamma(Distribution):
    """Positive values with this mean, whose coefficient of variation is 1 / √shape."""

    arguments = ("mean", "shape")
    density = "shape * (log(shape * y / mean) - y / mean) - log(y) - lgamma(shape)"
    support = LogNormal.support
    has_tails = True

    def accepts(self, y: Array) -> Mask:
        return np.isfinite(y) & (y > 0)

    def draw(self, rng: np.random.Generator, *arguments: Array) -> Array:
        mean, shape = np.broadcast_arrays(*arguments)
        valid = (mean >= 0) & (shape > 0)
        return where_valid(valid, mean * rng.standard_gamma(np.where(valid, shape, 1.0)) / shape)

    def log_tail(self, y: Array, side: Array, *arguments: Array) -> Array:
        from scipy.special import gammainc, gammaincc

        mean, shape = arguments
        x = np.where(y > 0, shape * y / np.maximum(mean, 0.0), 0.0)
        return np.log(np.where(side > 0, gammainc(shape, x), gammaincc(shape, x)))


class LogDensity(Distribution):
    """Any log-likelihood, written out as the second argument."""

    arguments = ("prediction", "expression")
    density = "expression"
    can_draw = False


class LogProbability(LogDensity):
    """The same for an outcome that is no measurement, so that the OFV leaves out no ln 2π."""

    kind, on_scale = "count", False
