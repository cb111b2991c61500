"""What the package's priors share: batches, and truncation."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import pints
from numpy.typing import ArrayLike

from chi_pk.arrays import Array, Seed


class Prior(pints.LogPrior):
    """A prior on ``lower`` ≤ x ≤ ``upper`` that takes one point, or a batch with a row for each."""

    arguments: tuple[float, ...] = ()  # those that it was made with, but for the bounds
    support = (-math.inf, math.inf)  # without bounds
    lower: Any  # one number, or one for each dimension
    upper: Any

    @property
    def bounds(self) -> dict[str, float]:
        """The further arguments that make an equal prior."""
        return {"lower": self.lower, "upper": self.upper}

    def __call__(self, x: ArrayLike) -> Any:
        """The log-density of a point, or of each row."""
        return self.evaluateS1(x)[0]

    @np.errstate(all="ignore")
    def evaluateS1(self, x: ArrayLike) -> tuple[Any, Array]:
        """The log-density and its gradient, which is 0 outside the support."""
        points, n = np.asarray(x, dtype=float), self.n_parameters()
        if points.ndim > 2 or ((n > 1 or points.ndim == 2) and points.shape[-1:] != (n,)):
            raise ValueError(
                f"A point has {n} values, which does not fit the shape {points.shape}."
            )
        values, gradients = self.evaluate_rows(points.reshape(-1, n))
        gradients = np.where(values[:, None] > -np.inf, gradients, 0.0)
        if points.ndim < 2 and points.size == n:
            return float(values[0]), gradients[0]
        return values, gradients

    def sample(self, n: int = 1, seed: Seed = None) -> Array:
        """``(n, n_parameters)`` draws. With no seed, they follow ``np.random.seed`` as in PINTS."""
        seed = int(np.random.randint(2**63, dtype=np.int64)) if seed is None else seed
        return self.draw(int(n), np.random.default_rng(seed))

    def evaluate_rows(self, points: Array) -> tuple[Array, Array]:
        """``evaluateS1`` of a batch, unchecked. The caller silences NumPy's warnings."""
        raise NotImplementedError

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """``sample``, from a generator."""
        raise NotImplementedError

    def _narrow(self, support: tuple[float, float], lower: Any, upper: Any) -> None:
        self.support = support
        self.lower = support[0] if lower is None else max(float(lower), support[0])
        self.upper = support[1] if upper is None else min(float(upper), support[1])
        if not self.lower < self.upper:
            raise ValueError(
                f"{type(self).__name__} has no values between lower={lower} and upper={upper}."
            )


class ScalarPrior(Prior):
    """A distribution of one parameter, cut to the bounds and normalised again.

    A family gives its log-density as a constant plus a ``kernel``. The kernel is a static function
    of the ``coefficients``, so one call can serve many priors of that family.
    """

    def __init__(
        self,
        coefficients: tuple[float, ...],
        constant: float,
        distribution: tuple[Any, tuple[float, ...]],
        lower: float | None,
        upper: float | None,
    ):
        self.coefficients = coefficients
        self._distribution, self._shape = distribution  # the same in SciPy's terms
        self._narrow(support := _support(*distribution), lower, upper)
        self._truncated = (self.lower, self.upper) != support
        # Probabilities are counted from the nearer end, so a far tail keeps its digits.
        self._from_above = (
            self._truncated and self._distribution.cdf(self.lower, *self._shape) > 0.5
        )
        self._ends = self._tail([self.lower, self.upper]) if self._truncated else np.array([0, 1.0])
        self.mass = abs(self._ends[1] - self._ends[0])  # of the whole family, within the bounds
        if not self.mass > 0:
            raise ValueError(f"{type(self).__name__} has no mass between {lower} and {upper}.")
        self.constant = constant - math.log(self.mass)
        self.first, self.last = self.lower, self.upper  # the outermost values that have a density

    def cdf(self, x: ArrayLike) -> Array:
        """The probability of a value of at most ``x``."""
        first, last = self._ends
        return np.clip((self._tail(x) - first) / (last - first), 0.0, 1.0)

    def icdf(self, p: ArrayLike) -> Array:
        """The quantiles at the probabilities ``p``."""
        first, last = self._ends
        invert = self._distribution.isf if self._from_above else self._distribution.ppf
        quantiles = invert(first + np.asarray(p, dtype=float) * (last - first), *self._shape)
        return np.clip(quantiles, self.first, self.last)

    def mean(self) -> float:
        """The mean, which is not finite if the tails are too heavy."""
        from scipy.integrate import quad

        whole = float(self._distribution.mean(*self._shape))
        bounded = math.isfinite(self.upper - self.lower)
        if self._truncated and (bounded or math.isfinite(whole)):
            return quad(self.icdf, 0, 1)[0]
        return whole

    def n_parameters(self) -> int:
        """1."""
        return 1

    @staticmethod
    def kernel(x: Array, *coefficients: Any) -> tuple[Array, Array]:
        """The log-density less its constant, and its slope."""
        raise NotImplementedError

    def evaluate_rows(self, points: Array) -> tuple[Array, Array]:
        values, slopes = self.kernel(points, *self.coefficients)
        inside = (points >= self.first) & (points <= self.last)
        return np.where(inside, np.fmax(values + self.constant, -np.inf), -np.inf)[:, 0], slopes

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.icdf(rng.random((n, 1)))

    def _tail(self, x: ArrayLike) -> Array:
        tail = self._distribution.sf if self._from_above else self._distribution.cdf
        return tail(x, *self._shape)

    def exclude(self, end: float) -> None:
        """Leave out an end of the support."""
        if self.first == end:
            self.first = math.nextafter(end, math.inf)
        if self.last == end:
            self.last = math.nextafter(end, -math.inf)


class Reordered(pints.LogPrior):
    """A prior whose dimension i is the parameter at ``columns[i]``."""

    def __init__(self, prior: pints.LogPrior, columns: ArrayLike):
        self.prior, self.columns = prior, np.asarray(columns)
        self._inverse = np.argsort(self.columns)

    def __call__(self, x: ArrayLike) -> float:
        return self.prior(np.asarray(x)[self.columns])

    def evaluateS1(self, x: ArrayLike) -> tuple[float, Array]:
        value, gradient = self.prior.evaluateS1(np.asarray(x)[self.columns])
        return value, gradient[self._inverse]

    def n_parameters(self) -> int:
        return len(self.columns)

    def sample(self, n: int = 1) -> Array:
        return self.prior.sample(n)[:, self._inverse]


def finite(name: str, value: float) -> float:
    """The value as a float, or a ValueError that names it."""
    if not math.isfinite(value):
        raise ValueError(f"A prior's {name} must be finite, not {value}.")
    return float(value)


def positive(name: str, value: float) -> float:
    """The same, for a value that must be above 0."""
    if finite(name, value) <= 0:
        raise ValueError(f"A prior's {name} must be above 0, not {value}.")
    return float(value)


@lru_cache(maxsize=256)
def _support(distribution: Any, shape: tuple[float, ...]) -> tuple[float, float]:
    """SciPy takes longer over this than all the rest of making a prior."""
    lower, upper = distribution.support(*shape)
    return float(lower), float(upper)
