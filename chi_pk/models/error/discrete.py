"""Error models for binary, count and ordinal observations."""

from itertools import accumulate, pairwise

import numpy as np

from chi_pk.arrays import Array, Mask
from chi_pk.models.error.batch import BatchErrorModel, Derivatives, where_valid

MAX_CATEGORIES = 1000
MAX_MEAN = 1e18  # NumPy draws no larger counts.


class DiscreteErrorModel(BatchErrorModel):
    """Observations that are whole numbers from 0 to ``_largest``."""

    continuous = False
    support = "a whole number, 0 or more"
    _largest = np.inf

    def accepts(self, y: Array) -> Mask:
        return np.isfinite(y) & (y >= 0) & (y <= self._largest) & (y == np.floor(y))

    def log_density(self, y: Array, f: Array, *theta: Array) -> Array:
        terms = np.where(self.accepts(y), self._log_mass(y, f, *theta), -np.inf)
        return where_valid(self._in_range(f, *theta), terms)

    def log_tail(self, y: Array, side: Array, f: Array, *theta: Array) -> Array:
        k = np.where(side > 0, np.ceil(y) - 1, np.floor(y))
        at_most, above = self._split(np.clip(k, 0, self._largest - 1), f, *theta)
        ends = [k < 0, k >= self._largest]
        at_most, above = np.select(ends, [0, 1], at_most), np.select(ends, [1, 0], above)
        return where_valid(self._in_range(f, *theta), np.log(np.where(side > 0, at_most, above)))

    def tail_derivatives(self, y: Array, side: Array, f: Array, *theta: Array) -> Derivatives:
        if self._largest == np.inf:
            return super().tail_derivatives(y, side, f, *theta)
        tail = self.log_tail(y, side, f, *theta)
        totals = np.zeros((1 + len(theta), *tail.shape))
        for k in np.arange(self._largest + 1.0):
            mass, *slopes = self.derivatives(k, f, *theta)
            share = np.where(side * (y - k) > 0, np.exp(mass - tail), 0.0)
            totals += [np.where(share > 0, share * slope, 0.0) for slope in slopes]
        return [tail, *totals]

    def _in_range(self, f: Array, *theta: Array) -> Mask:
        raise NotImplementedError

    def _log_mass(self, y: Array, f: Array, *theta: Array) -> Array:
        raise NotImplementedError

    def _split(self, k: Array, f: Array, *theta: Array) -> tuple[Array, Array]:
        """P(Y ≤ k) and P(Y > k), each computed directly so that small ones keep their digits."""
        raise NotImplementedError


class BernoulliErrorModel(DiscreteErrorModel):
    """Observations of 0 or 1, where f is the probability of 1. It has no parameters."""

    support = "0 or 1"
    _largest = 1

    def derivatives(self, y: Array, f: Array, *theta: Array) -> Derivatives:
        return self.log_density(y, f), 1.0 / (f - (1.0 - y))

    def information(self, y: Array, f: Array, *theta: Array) -> Array:
        return inverse_or_zero(f * (1.0 - f))

    def draw(self, rng: np.random.Generator, f: Array, *theta: Array) -> Array:
        return where_valid(self._in_range(f), (rng.random(f.shape) < f).astype(float))

    def _in_range(self, f: Array, *theta: Array) -> Mask:
        return (f >= 0) & (f <= 1)

    def _log_mass(self, y: Array, f: Array, *theta: Array) -> Array:
        return np.where(y == 1, np.log(f), np.log1p(-f))

    def _split(self, k: Array, f: Array, *theta: Array) -> tuple[Array, Array]:
        return 1.0 - f, f


class PoissonErrorModel(DiscreteErrorModel):
    """Counts whose mean and variance are f. It has no parameters."""

    def derivatives(self, y: Array, f: Array, *theta: Array) -> Derivatives:
        return self.log_density(y, f), y * inverse_or_zero(f) - 1.0

    def information(self, y: Array, f: Array, *theta: Array) -> Array:
        return inverse_or_zero(f)

    def draw(self, rng: np.random.Generator, f: Array, *theta: Array) -> Array:
        return _poisson(rng, f)

    def _in_range(self, f: Array, *theta: Array) -> Mask:
        return f >= 0

    def _log_mass(self, y: Array, f: Array, *theta: Array) -> Array:
        from scipy.special import gammaln, xlogy

        return xlogy(y, f) - f - gammaln(y + 1)

    def _split(self, k: Array, f: Array, *theta: Array) -> tuple[Array, Array]:
        from scipy.special import pdtr, pdtrc

        return pdtr(k, f), pdtrc(k, f)


class NegativeBinomialErrorModel(DiscreteErrorModel):
    """Counts with the mean f and the variance f + αf², where α is ``Overdispersion``."""

    names = ("Overdispersion",)

    def derivatives(self, y: Array, f: Array, *theta: Array) -> Derivatives:
        from scipy.special import digamma

        (alpha,) = theta
        size, excess = 1.0 / alpha, 1.0 + alpha * f
        d_size = digamma(y + size) - digamma(size) - np.log1p(alpha * f)
        d_alpha = size * ((y - f) / excess - size * d_size)
        return self.log_density(y, f, alpha), (y * inverse_or_zero(f) - 1.0) / excess, d_alpha

    def information(self, y: Array, f: Array, *theta: Array) -> Array:
        return inverse_or_zero(f * (1.0 + theta[0] * f))

    def draw(self, rng: np.random.Generator, f: Array, *theta: Array) -> Array:
        f, alpha = np.broadcast_arrays(f, theta[0])
        size = 1.0 / np.where(alpha > 0, alpha, 1.0)
        frailty = np.where(alpha > 0, rng.standard_gamma(size) / size, 1.0)
        return _poisson(rng, where_valid((alpha >= 0) & (f >= 0), f * frailty))

    def _in_range(self, f: Array, *theta: Array) -> Mask:
        return (f >= 0) & (theta[0] > 0)

    def _log_mass(self, y: Array, f: Array, *theta: Array) -> Array:
        from scipy.special import betaln, xlogy

        size, odds = 1.0 / theta[0], theta[0] * f
        ways = -betaln(size, y + 1) - np.log(y + size)
        return ways + xlogy(y, odds) - (y + size) * np.log1p(odds)

    def _split(self, k: Array, f: Array, *theta: Array) -> tuple[Array, Array]:
        from scipy.special import betainc

        size, odds = 1.0 / theta[0], theta[0] * f
        return betainc(size, k + 1, 1 / (1 + odds)), betainc(k + 1, size, odds / (1 + odds))


class OrdinalErrorModel(DiscreteErrorModel):
    """Proportional odds over the categories 0 to ``n_categories`` − 1.

    P(y ≥ k) = expit(f − c_k). The parameters are ``Cutpoint 1``, which is c_1, and then the
    positive steps ``Gap k`` = c_k − c_(k−1), so that the cutpoints stay in order.
    """

    unbounded = (0,)

    def __init__(self, n_categories: int):
        if n_categories not in range(2, MAX_CATEGORIES + 1):
            raise ValueError(
                f"n_categories must be a whole number from 2 to {MAX_CATEGORIES}, "
                f"not {n_categories!r}."
            )
        self._largest = int(n_categories) - 1
        self.names = ("Cutpoint 1", *(f"Gap {k}" for k in range(2, int(n_categories))))
        self.support = f"a whole number from 0 to {self._largest}"
        super().__init__()

    def derivatives(self, y: Array, f: Array, *theta: Array) -> Derivatives:
        from scipy.special import expit

        up, down = expit(_cutpoint(y, theta) - f), expit(f - _cutpoint(y + 1, theta))
        d_f = up - down
        d_gaps = [
            np.where(y >= k, -d_f, np.where(y == k - 1, down + 1.0 / np.expm1(gap), 0.0))
            for k, gap in enumerate(theta[1:], start=2)
        ]
        return self.log_density(y, f, *theta), d_f, -d_f, *d_gaps

    def information(self, y: Array, f: Array, *theta: Array) -> Array:
        from scipy.special import expit

        below = [0.0, *(expit(cutpoint - f) for cutpoint in accumulate(theta)), 1.0]
        return np.sum([(b - a) * (a + b - 1.0) ** 2 for a, b in pairwise(below)], axis=0)

    def draw(self, rng: np.random.Generator, f: Array, *theta: Array) -> Array:
        latent = f + rng.logistic(size=np.broadcast(f, *theta).shape)
        passed = np.sum([latent > cutpoint for cutpoint in accumulate(theta)], axis=0, dtype=float)
        return where_valid(self._in_range(f, *theta), passed)

    def _in_range(self, f: Array, *theta: Array) -> Mask:
        valid = ~np.isnan(f + theta[0])
        for gap in theta[1:]:
            valid = valid & (gap >= 0)
        return valid

    def _log_mass(self, y: Array, f: Array, *theta: Array) -> Array:
        # A difference of two expits is this product, which loses no digits in the tails.
        lower, upper = _cutpoint(y, theta), _cutpoint(y + 1, theta)
        sides = np.logaddexp(0.0, lower - f) + np.logaddexp(0.0, f - upper)
        return np.log(-np.expm1(lower - upper)) - sides

    def _split(self, k: Array, f: Array, *theta: Array) -> tuple[Array, Array]:
        from scipy.special import expit

        distance = _cutpoint(k + 1, theta) - f
        return expit(distance), expit(-distance)


def inverse_or_zero(x: Array) -> Array:
    """1 / x, and 0 at 0: an outcome that is certain says nothing about the parameters."""
    return np.where(x == 0, 0.0, 1.0 / x)


def _cutpoint(k: Array, theta: tuple[Array, ...]) -> Array:
    """c_k, from c_0 = −∞ to c_K = ∞."""
    return np.select([k == j for j in range(len(theta) + 1)], [-np.inf, *accumulate(theta)], np.inf)


def _poisson(rng: np.random.Generator, mean: Array) -> Array:
    valid = (mean >= 0) & (mean < MAX_MEAN)
    return where_valid(valid, rng.poisson(np.where(valid, mean, 0.0)).astype(float))
