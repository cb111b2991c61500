"""Any PINTS prior, evaluated for a batch of points in a few array operations."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pints

from chi_pk.arrays import Array, Indices, row_sums
from chi_pk.model.priors.base import Prior, ScalarPrior
from chi_pk.model.priors.families import Uniform
from chi_pk.model.priors.from_pints import support_of
from chi_pk.model.priors.joint import leaves
from chi_pk.model.priors.matrices import LKJ
from chi_pk.model.priors.table import OURS
from chi_pk.numerics.seeding import seeded_global_state


class BatchPrior:
    """A ``pints.LogPrior`` on ``(n_batch, n_parameters)`` points.

    Scalar priors of one family are evaluated together. A prior of an unknown type is called row by
    row. ``lower`` and ``upper`` bound each dimension, as far as is known. ``correlation_blocks``
    holds the columns of each LKJ prior whose support those bounds do not describe.
    """

    def __init__(self, log_prior: pints.LogPrior):
        n = log_prior.n_parameters()
        self._parts = list(leaves(log_prior, np.arange(n)))
        self.lower, self.upper = np.full(n, -np.inf), np.full(n, np.inf)
        self._first, self._last = self.lower.copy(), self.upper.copy()
        self.correlation_blocks: list[Indices] = []
        self._constant = 0.0
        self._others: list[tuple[Indices, Any]] = []
        families: dict[Callable, list[tuple[int, tuple[float, ...]]]] = {}
        for columns, prior in self._parts:
            if isinstance(prior, Prior):
                self.lower[columns], self.upper[columns] = prior.lower, prior.upper
            else:
                self.lower[columns], self.upper[columns] = support_of(prior)
            if isinstance(prior, LKJ) and (len(columns) > 1 or prior.upper - prior.lower == 2):
                self.correlation_blocks.append(columns)
            if _is_ours(prior) and isinstance(prior, ScalarPrior):
                self._first[columns], self._last[columns] = prior.first, prior.last
                self._constant += prior.constant
                if not isinstance(prior, Uniform):
                    families.setdefault(prior.kernel, []).append((columns[0], prior.coefficients))
            else:
                self._others.append((columns, prior))
        self._families = []
        for kernel, members in families.items():
            places, arguments = zip(*sorted(members), strict=True)
            self._families.append((kernel, _index(places), list(np.array(arguments).T.copy())))
        self.is_built_in = all(_is_ours(prior) or not len(own) for own, prior in self._others)
        self.differentiable = all(_has_gradient(prior) for _, prior in self._others)

    @np.errstate(all="ignore")
    def values(self, points: Array) -> Array:
        """``(n_batch,)`` log-densities, never NaN."""
        values = self._bounds_term(points)
        for kernel, columns, arguments in self._families:
            values += row_sums(kernel(points[:, columns], *arguments)[0])
        for columns, prior in self._others:
            if _is_ours(prior):
                values += prior.evaluate_rows(points[:, columns])[0]
            else:
                values += [np.asarray(prior(point)).item() for point in points[:, columns]]
        return np.fmax(values, -np.inf) if self._families or self._others else values

    @np.errstate(all="ignore")
    def values_and_gradients(self, points: Array) -> tuple[Array, Array]:
        """The log-densities, and their gradients, which are arbitrary outside the support."""
        values, gradients = self._added(points, self._bounds_term(points))
        return np.fmax(values, -np.inf), gradients

    def within_bounds(self, points: Array, base: Array) -> tuple[Array, Array]:
        """The same plus ``base``, where the bounds are known to hold. It may warn, and give NaN."""
        return self._added(points, base + self._constant)

    def _added(self, points: Array, values: Array) -> tuple[Array, Array]:
        gradients = np.zeros(points.shape)
        for kernel, columns, arguments in self._families:
            terms, gradients[:, columns] = kernel(points[:, columns], *arguments)
            values += row_sums(terms)
        for columns, prior in self._others:
            if _is_ours(prior):
                terms, gradients[:, columns] = prior.evaluate_rows(points[:, columns])
                values += terms
                continue
            for row, point in enumerate(points[:, columns]):
                value, gradient = prior.evaluateS1(point)
                values[row] += np.asarray(value).item()
                gradients[row, columns] = np.ravel(gradient)
        return values, gradients

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """``(n, n_parameters)`` draws. NumPy's global generator is left as it was."""
        draws = np.empty((n, len(self.lower)))
        for columns, prior in self._parts:
            if _is_ours(prior):
                draws[:, columns] = prior.draw(n, rng)
            else:
                with seeded_global_state(rng):
                    draws[:, columns] = np.reshape(prior.sample(n), (n, len(columns)))
        return draws

    def _bounds_term(self, points: Array) -> Array:
        inside = np.logical_and.reduce((points >= self._first) & (points <= self._last), axis=1)
        return np.where(inside, self._constant, -np.inf)


def _is_ours(prior: Any) -> bool:
    return type(prior) in OURS


def _has_gradient(prior: Any) -> bool:
    """Whether ``evaluateS1`` is given, and no further up the bases than ``__call__``."""
    for kind in type(prior).__mro__:
        if "evaluateS1" in vars(kind) or "__call__" in vars(kind):
            return "evaluateS1" in vars(kind) and kind is not pints.LogPDF
    return False


def _index(columns: tuple[int, ...]) -> Any:
    """A slice where the columns are neighbours, as that is quicker."""
    contiguous = columns[-1] - columns[0] + 1 == len(columns)
    return slice(columns[0], columns[-1] + 1) if contiguous else np.array(columns)
