"""The other parameters that give an absorbed drug the same curve.

The curve is a sum of exponentials, and does not say which of them is absorption's. So the rate of
absorption can change places with one of disposition, and the other parameters make up for it.
"""

from functools import lru_cache
from typing import NamedTuple

import myokit
import numpy as np

from chi_pk.arrays import Array, Indices, Mask
from chi_pk.data.schedule import Schedule
from chi_pk.estimation.starts.pooled_least_squares import predictions
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.likelihood.subjects import SubjectLikelihoods
from chi_pk.model.dependence import needs_solver
from chi_pk.model.links import Link
from chi_pk.model.products import Inliner, Tree, summands
from chi_pk.numerics.marquardt import descend
from chi_pk.symbolic.description import Description
from chi_pk.symbolic.expressions import TIME, reached
from chi_pk.symbolic.formula import Formula

_STEP = 1e-3
_ALIKE = 0.1  # how far two curves may differ in their logarithms, as covariates can make them
_MOST_STATES = 50


class Rates(NamedTuple):
    """First-order rate constants, at low concentrations."""

    absorption: float
    elimination: float  # from the compartment that absorbs
    partner: float  # the rate of disposition that can change places with absorption

    @property
    def is_slow(self) -> bool:
        """Whether absorption is slower than elimination."""
        return self.absorption < self.elimination


class _Route(NamedTuple):
    """A depot, then the state that it drains into, and those with which that exchanges."""

    derivatives: Formula  # of the states, the parameters and the covariates
    n_states: int
    beyond: tuple[int, ...]  # where the states after the depot are among the model's
    n_others: int  # further states that the derivatives read
    parameters: frozenset[str]  # those that the derivatives or the outputs' formulas read
    logarithms: frozenset[Tree]  # what those add up in exponents


def mirror_of(likelihood: Likelihood) -> "Mirror | None":
    """``None`` if the equations have no first-order absorption."""
    dynamics = likelihood.submodels.dynamics
    if dynamics.description is None or likelihood.weights:
        return None
    route = _route(dynamics.description, dynamics.output_keys)
    return route and Mirror(likelihood, route)


@lru_cache(maxsize=256)
def _route(description: Description, outputs: tuple[str, ...]) -> _Route | None:
    states, derived = description.states, description.derived
    if len(states) > _MOST_STATES:
        return None
    reads = {name: reached([state.derivative], derived) for name, state in states.items()}
    seen = reached(map(myokit.Name, outputs), derived)
    drains = {name: [n for n in states if n != name and name in reads[n]] for name in states}
    # The last of a chain of transit compartments drains into one that is seen, or drains back.
    depots = [n for n in states if len(drains[n]) == 1 and n in reads[n] and n not in seen]
    for depot in depots:
        (central,) = drains[depot]
        block = [central, *(name for name in drains[central] if name in reads[central])]
        rate = reads[depot] & reads[central] & description.parameters.keys()
        if depot in block or not rate or (central in depots and not block[1:]):
            continue
        read = set().union(*(reads[name] for name in (depot, *block)))
        trees = [states[name].derivative for name in (depot, *block)]
        own = {name: tree for name, tree in derived.items() if name in read}
        if TIME in read or any(map(needs_solver, [*trees, *own.values()])):
            continue
        others = [name for name in states if name in read and name not in (depot, *block)]
        inputs = [depot, *block, *others, *description.parameters, *description.covariates]
        inline, formulas = Inliner(derived, description.start_order), [*trees, *derived.values()]
        exponents = (inline(node[0]) for tree in formulas for node in tree.walk(myokit.Exp))
        logarithms = frozenset(term for tree in exponents for _, term in summands(tree))
        sizes = len(trees), tuple(map(list(states).index, block)), len(others)
        return _Route(Formula(trees, inputs, own), *sizes, frozenset(read | seen), logarithms)
    return None


class Mirror:
    """Finds the image of subjects' ψ, ``(S, n_dim)``. Silence NumPy around its methods."""

    def __init__(self, likelihood: Likelihood, route: _Route):
        self._route, self._submodels = route, likelihood.submodels
        self._links, keys = likelihood.quantities.links, likelihood.submodels.dynamics.keys
        names = self._submodels.names
        self._dims = [dim for dim in self._submodels.wrt if keys[names[dim]] in route.parameters]
        plain = (dim for dim in self._dims if self._links[dim] is Link)
        self._sizes = {dim for dim in plain if keys[names[dim]] not in route.logarithms}

    def bypassing(self, schedule: Schedule) -> Mask:
        """Which doses are not absorbed, such as intravenous ones. Their curves have no image."""
        return np.isin(schedule.doses["state"], self._route.beyond) & (schedule.doses["amount"] > 0)

    def rates(self, subjects: SubjectLikelihoods, psi: Array, subject: int = 0) -> Rates:
        """Those of one subject. They are NaN where the equations have no such form."""
        matrix = self._matrices(subjects, psi[None], subject)[0]
        absorption, block = -matrix[0, 0], -matrix[1:, 1:]
        if not (np.isfinite(matrix).all() and absorption > 0 and matrix[1, 0] > 0):
            return Rates(np.nan, np.nan, np.nan)
        roots, returns = (np.sort(np.linalg.eigvals(own).real) for own in (block, block[1:, 1:]))
        # The rates of return lie between those of disposition, and must stay so.
        partner = roots[np.count_nonzero(returns < absorption)]
        return Rates(absorption, roots.prod() / returns.prod(), partner)

    def image(self, subjects: SubjectLikelihoods, psi: Array, free: list[int]) -> Array | None:
        """ψ with the same curves and the other rate of absorption, if the ``free`` columns can."""
        rates, dims = self.rates(subjects, psi), [dim for dim in self._dims if dim in free]
        if not dims or not 0.01 < abs(np.log(rates.partner / rates.absorption)) < np.inf:
            return None
        f = predictions(subjects, psi[None])[0]
        scales, weight = _scales(subjects, f), 3 * np.sqrt(len(f))
        target = np.append(np.arcsinh(f / scales), weight * np.log(rates.partner))

        def residuals(x: Array) -> Array:
            moved = self._moved(psi, dims, x)
            rate = np.log(-self._matrices(subjects, moved, 0)[:, 0, 0])
            curves = np.arcsinh(predictions(subjects, moved) / scales)
            return np.column_stack([curves, weight * rate]) - target

        def values(x: Array, _: Indices) -> Array:
            return np.square(residuals(x[:, 0])).mean(1, keepdims=True)

        def derivatives(x: Array, _: Indices) -> tuple[Array, Array]:
            own = residuals(x + _STEP * np.eye(len(dims) + 1, len(dims), -1))
            jacobian = (own[1:] - own[0]) / _STEP
            curvature = jacobian @ jacobian.T + 1e-6 * np.eye(len(dims))
            return 2 * (jacobian @ own[0])[None] / len(target), 2 * curvature[None] / len(target)

        found = descend(values, derivatives, np.zeros((1, len(dims))), np.ones(1, bool), 1e-5, 20)
        return self._moved(psi, dims, found.x)[0] if found.value[0] < _ALIKE**2 else None

    def carried(self, subjects: SubjectLikelihoods, ends: Array, dims: list[int]) -> Array:
        """The matrix that takes random effects at the first of ``(2, S, n_dim)`` to the second."""
        own = [k for k, dim in enumerate(dims) if dim in self._dims]
        moving, jacobians = [dims[k] for k in own], []
        for psi in ends:
            f = predictions(
                subjects, self._moved(psi, moving, _STEP * np.eye(len(own) + 1, len(own), -1))
            )
            curves = np.arcsinh(f / _scales(subjects, f[0]))
            units = [psi[0, dim] if self._is_scaled(psi, dim) else 1.0 for dim in moving]
            jacobians.append(np.nan_to_num((curves[1:] - curves[0]).T) / units)
        matrix, norms = np.eye(len(dims)), np.linalg.norm(jacobians[1], axis=0) + 1e-300
        change = np.linalg.lstsq(jacobians[1] / norms, jacobians[0] - jacobians[1], 1e-3)[0]
        matrix[np.ix_(own, own)] += change / norms[:, None]
        return matrix

    def _moved(self, psi: Array, dims: list[int], x: Array) -> Array:
        """``(B, S, n_dim)``: shifted on each link's scale, or if it is a size by a factor."""
        moved = np.repeat(psi[None], len(x), axis=0)
        for dim, shift in zip(dims, x.T[..., None], strict=True):
            link, own = self._links[dim], psi[:, dim]
            is_scaled = self._is_scaled(psi, dim)
            moved[..., dim] = (
                own * np.exp(shift) if is_scaled else link.invert(link.apply(own) + shift)
            )
        return moved

    def _is_scaled(self, psi: Array, dim: int) -> bool:
        return dim in self._sizes and psi[0, dim] != 0

    def _matrices(self, subjects: SubjectLikelihoods, psi: Array, subject: int) -> Array:
        """``(B, n, n)``: the route's Jacobian when it is empty, at a subject's first record."""
        route, schedule, n = self._route, subjects.schedule, self._route.n_states
        names = self._submodels.dynamics.parameters
        values = self._submodels.values(psi[:, subject : subject + 1], names, np.zeros(1, int))
        covariates = (
            schedule.covariates[schedule.starts[subject]] if schedule.covariates.size else ()
        )
        inputs = [*np.zeros(n + route.n_others), *values, *covariates]
        matrices = np.empty((len(psi), n, n, 1))
        for column, slopes in enumerate(route.derivatives.with_slopes(*inputs, by=n)[1]):
            for row, slope in enumerate(slopes):
                matrices[:, row, column] = slope
        return matrices[..., 0]


def _scales(subjects: SubjectLikelihoods, f: Array) -> Array:
    """For each sample, the level below which its output is no longer taken in logarithms."""
    outputs = subjects.schedule.outputs
    means = np.bincount(outputs, np.abs(f)) / np.bincount(outputs)
    return np.where(means > 0, 0.1 * means, 1.0)[outputs]
