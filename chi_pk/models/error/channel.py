"""An error model bound to the observations that it scores."""

from typing import Any

from chi_pk.arrays import Array, Indices
from chi_pk.models.error.batch import Derivatives


class Channel:
    """Some of the samples of many subjects, all scored in one way.

    The methods take the outputs ``f`` at ``columns``, ``(n_batch, len(y))``, and an array for each
    of the model's parameters that broadcasts against them. NaN marks what is out of range.
    """

    measured = True  # whether `y` holds values, rather than limits

    def __init__(
        self, model: Any, parameters: range, columns: Indices, subjects: Indices, y: Array
    ):
        self.model = model
        self.parameters = parameters  # the model's, among all parameters, fixed ones included
        self.columns = columns  # its samples, among all samples
        self.subjects = subjects  # the position of each one's subject
        self.y = y

    @property
    def continuous(self) -> bool:
        """Whether the terms are densities of measured values, and not probabilities."""
        return self.measured and getattr(self.model, "continuous", True)

    @property
    def gaussian(self) -> bool:
        """Whether ``model.moments`` describes the terms."""
        return self.measured and getattr(self.model, "gaussian", False)

    def terms(self, f: Array, *theta: Array) -> Array:
        """A term for each sample. Those of a subject add up to its log-likelihood."""
        return self.model.log_density(self.y, f, *theta)

    def pointwise(self, f: Array, *theta: Array) -> Array:
        """The log-likelihood of each sample."""
        return self.terms(f, *theta)

    def derivatives(self, f: Array, *theta: Array) -> Derivatives:
        """The terms, then their derivatives by ``f`` and by each parameter."""
        return self.model.derivatives(self.y, f, *theta)

    def information(self, f: Array, *theta: Array) -> Array:
        """Each sample's weight in a Gauss-Newton Hessian. None is negative."""
        return self.model.information(self.y, f, *theta)
