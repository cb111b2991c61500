"""An error model conditioned on observations that lie above a bound."""

import copy
import math

import numpy as np

from chi_pk.arrays import Array, Mask
from chi_pk.models.error.base import ErrorModel
from chi_pk.models.error.batch import BatchErrorModel, Derivatives, overrides
from chi_pk.models.error.censoring import interval_derivatives, log_interval
from chi_pk.models.error.continuous import WeightedGaussianErrorModel
from chi_pk.models.error.location_scale import LocationScaleErrorModel
from chi_pk.models.error.looping import needs_loop

ABOVE = np.array(-1.0)
N_NODES = 15  # of the quadrature for the information


class TruncatedErrorModel(BatchErrorModel):
    """A continuous built-in error model, given that every observation lies above ``lower``.

    Each likelihood, of a measured or a censored value, is divided by P(y > ``lower``). The model
    is copied, and the parameters are its own.
    """

    def __init__(self, error_model: ErrorModel, lower: float = 0):
        if (
            not isinstance(error_model, LocationScaleErrorModel)
            or needs_loop(error_model)
            or overrides(error_model, "sample")
        ):
            raise ValueError(
                f"A {type(error_model).__name__} cannot be truncated. Give a continuous built-in "
                "error model, such as GaussianErrorModel(), and fix any parameters afterwards."
            )
        if isinstance(error_model, WeightedGaussianErrorModel):
            raise ValueError(
                "Weighted least squares gives no density to truncate, as its weights come from "
                "the data. Use PowerGaussianErrorModel(), with Power fixed at half the power."
            )
        self._error_model, self._lower = copy.deepcopy(error_model), float(lower)
        if not math.isfinite(self._lower):
            raise ValueError(f"The lower bound must be a finite number, not {lower}.")
        self.names, self.unbounded = error_model.names, error_model.unbounded
        self.support = f"a number that is not below {self._lower:g}"
        if error_model.logarithmic and self._lower <= 0:
            self.support = error_model.support
        super().__init__()
        self.set_parameter_names(error_model.get_parameter_names())

    def get_error_model(self) -> ErrorModel:
        """A copy of the model without the bound."""
        return copy.deepcopy(self._error_model)

    def get_lower(self) -> float:
        """The bound."""
        return self._lower

    def accepts(self, y: Array) -> Mask:
        return self._error_model.accepts(y) & (y >= self._lower)

    def log_density(self, y: Array, f: Array, *theta: Array) -> Array:
        terms = self._error_model.log_density(y, f, *theta) - self._log_mass(f, theta)
        return np.where(y < self._lower, -np.inf, terms)

    def derivatives(self, y: Array, f: Array, *theta: Array) -> Derivatives:
        terms, *slopes = self._conditioned(self._error_model.derivatives(y, f, *theta), f, theta)
        return [np.where(y < self._lower, -np.inf, terms), *slopes]

    def information(self, y: Array, f: Array, *theta: Array) -> Array:
        """The mean squared slope, by Gauss-Hermite quadrature over the normal scores of y."""
        from scipy.special import log_ndtr

        nodes, weights = np.polynomial.hermite_e.hermegauss(N_NODES)
        log_tails = log_ndtr(nodes).reshape(-1, *[1] * np.broadcast(f, *theta).ndim)
        values = self._error_model.quantile_above(self._lower, log_tails, f, *theta)
        slopes = self.derivatives(values, f, *theta)[1]
        return np.average(slopes * slopes, axis=0, weights=weights)

    def draw(self, rng: np.random.Generator, f: Array, *theta: Array) -> Array:
        log_tails = -rng.standard_exponential(np.broadcast(f, *theta).shape)
        return self._error_model.quantile_above(self._lower, log_tails, f, *theta)

    def log_tail(self, y: Array, side: Array, f: Array, *theta: Array) -> Array:
        tail = log_interval(self._error_model, *self._interval(y, side), f, theta)
        return tail - self._log_mass(f, theta)

    def tail_derivatives(self, y: Array, side: Array, f: Array, *theta: Array) -> Derivatives:
        parts = interval_derivatives(self._error_model, *self._interval(y, side), f, theta)
        return self._conditioned(parts, f, theta)

    def _interval(self, y: Array, side: Array) -> tuple[Array, Array, Array]:
        """A tail of this model, as an interval of the model without the bound."""
        return np.maximum(y, self._lower), np.where(side > 0, self._lower, np.inf), side

    def _log_mass(self, f: Array, theta: tuple[Array, ...]) -> Array:
        return self._error_model.log_tail(np.array(self._lower), ABOVE, f, *theta)

    def _conditioned(self, parts: Derivatives, f: Array, theta: tuple[Array, ...]) -> Derivatives:
        mass = self._error_model.tail_derivatives(np.array(self._lower), ABOVE, f, *theta)
        return [part - own for part, own in zip(parts, mass, strict=True)]
