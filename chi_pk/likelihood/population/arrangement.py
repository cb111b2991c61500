"""The structure of a flat population model."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from chi_pk.arrays import Array, Indices, selector
from chi_pk.likelihood.population.blocks import Block
from chi_pk.likelihood.population.design import LinearDesign, LoopedEffect
from chi_pk.likelihood.population.gaussian_block import GaussianBlock
from chi_pk.likelihood.population.looped_block import LoopedBlock
from chi_pk.likelihood.population.plan import Plan, Term
from chi_pk.likelihood.population.roles import Role, roles_of
from chi_pk.likelihood.population.truncated_block import TruncatedBlock

_SUPPORTS = {"sd": (0.0, np.inf), "scale": (0.0, np.inf), "correlation": (-1.0, 1.0)}


class _Place(NamedTuple):
    """Where a block's parameters, dimensions and bottom-level columns are."""

    parameters: slice
    dims: slice | Indices
    columns: slice | Indices


class Arrangement:
    """A plan's terms merged into blocks, with the place of each in the arrays.

    Attributes:
        n_ids, n_dim, n_parameters, n_hierarchical_dim: The sizes.
        hierarchical_dims: The dimension of each bottom-level column.
        gaussian_dims: The Gaussian-family dimensions, in the order that ``moments`` uses.
        gaussian_columns: Their bottom-level columns.
        links: For each dimension its ``Link``, or ``None`` outside the Gaussian family.
        weights: For each bottom-level column: 1 if it is centred, 0 if not, or in between.
        differentiable: Whether gradients are exact. A user's model that gives none is differenced.
        plan: The terms, with ``plan.constants``, the fixed values.
    """

    def __init__(
        self,
        plan: Plan,
        covariates: Array,
        weights: Array | None = None,
        anchors: Array | None = None,
    ):
        self.plan, self.covariates, self._declared = plan, covariates, weights is None
        self.n_ids = covariates.shape[-2]
        self.n_dim, self.n_parameters = plan.n_dim, plan.n_parameters
        self.hierarchical_dims = plan.hierarchical_dims()
        self.n_hierarchical_dim = len(self.hierarchical_dims)
        gaussians, pooled = plan.of("gaussian"), plan.of("pooled")
        self.gaussian_dims = [dim for term in gaussians for dim in term.dims]
        self.gaussian_columns = [self.hierarchical_dims.index(dim) for dim in self.gaussian_dims]
        self.links = plan.links()

        # The design's rows, each as (first dimension of its term, position in the term).
        slots: list[tuple[int, int]] = []
        self.blocks: list[tuple[Any, _Place]] = []
        self.gaussian_block = None
        self.weights = np.ones(self.n_hierarchical_dim, like=weights)
        if gaussians:
            own = None if weights is None else weights[self.gaussian_columns]
            self.gaussian_block = GaussianBlock(gaussians, own, anchors)
            self.weights[self.gaussian_columns] = self.gaussian_block.weights
            self.blocks.append((self.gaussian_block, self._allot(gaussians, slots)))
        for term in plan.of("truncated", "own"):
            block: Block = (
                LoopedBlock(term, covariates) if term.family == "own" else TruncatedBlock()
            )
            self.blocks.append((block, self._allot([term], slots)))
        self.pooled = self._allot(pooled, slots) if pooled else None
        self.heterogeneous = [
            (selector(term.dims), np.reshape(term.sources, (-1, len(term.dims))).T)
            for term in plan.of("heterogeneous")
        ]
        self.n_slots = len(slots)
        self.design, self.looped_effects = self._design_of(slots)
        # A 0 comes last, as the coefficient of covariates that have no effect.
        self._constants = np.array([*plan.constants, 0.0])[:, None]
        self._extend = bool(plan.constants or covariates.size)
        parts = [*self.looped_effects, *(block for block, _ in self.blocks)]
        self.differentiable = all(getattr(part, "differentiable", True) for part in parts)

    @cached_property
    def roles(self) -> list[Role]:
        """What each θ is: a mean, SD, correlation, effect or pooled value, of which dimension."""
        return roles_of(self.plan)[: self.n_parameters]

    @cached_property
    def fixed(self) -> list[tuple[Role, float]]:
        """The role and value of each fixed parameter."""
        roles = roles_of(self.plan)[self.n_parameters :]
        return list(zip(roles, self.plan.constants, strict=True))

    @cached_property
    def idle_dims(self) -> set[int]:
        """The dimensions whose SD is fixed at 0, and that no covariate moves."""
        return {
            dim
            for role, value in self.fixed
            if role.kind == "sd" and value == 0 and not role.shifted
            for dim in role.dims
        }

    @cached_property
    def correlation_blocks(self) -> list[Indices]:
        """The positions in θ of each wholly free correlation matrix, as in ``np.triu_indices``."""
        blocks = [term.sources[2 * len(term.dims) :] for term in self.plan.of("gaussian")]
        return [np.array(block) for block in blocks if block and max(block) < self.n_parameters]

    def support(self, psi_lower: ArrayLike = -np.inf) -> tuple[Array, Array]:
        """The lower and upper end of each θ. Pooled and heterogeneous ones take that of their ψ."""
        ends = np.full((2, self.n_parameters), [[-np.inf], [np.inf]])
        least = np.full(self.n_dim, psi_lower, dtype=float)
        for index, role in enumerate(self.roles):
            if role.shifted:  # Only the sum of an intercept and its effects is bounded.
                continue
            if role.kind in ("pooled", "heterogeneous"):
                ends[0, index] = least[role.dims[0]]
            elif role.kind in _SUPPORTS:
                ends[:, index] = _SUPPORTS[role.kind]
        return ends[0], ends[1]

    def bottom_support(self) -> tuple[Array, Array]:
        """The lower and upper end of each bottom-level column, as far as they are known."""
        ends = np.full((2, self.n_dim), [[-np.inf], [np.inf]])
        for term in self.plan.terms:
            if term.family == "truncated":
                ends[0, term.dims] = 0
            elif term.family == "gaussian" and term.centred and self._declared:
                ends[:, term.dims] = np.array([(own.lower, own.upper) for own in term.links]).T
        return ends[0, self.hierarchical_dims], ends[1, self.hierarchical_dims]

    def parameters_at(self, theta: Array) -> tuple[Array, Array, Array]:
        """The sources' values, and the blocks' parameters before and after users' own effects."""
        values = theta.T
        if self._extend:
            values = np.empty((self.n_parameters + len(self._constants), len(theta)), like=theta)
            values[: self.n_parameters] = theta.T
            values[self.n_parameters :] = self._constants
        parameters = shared = self.design.apply(values)
        if self.looped_effects:
            parameters = np.broadcast_to(shared, (*shared.shape[:2], self.n_ids)).copy()
            for effect in self.looped_effects:
                effect.apply(values, shared, parameters)
        return values, shared, parameters

    def _allot(self, terms: list[Term], slots: list[tuple[int, int]]) -> _Place:
        """Append the terms' parameters to ``slots`` by kind: all means, all SDs, then the rest."""
        keys = [
            (min(position // len(term.dims), 2), number, term.dims[0], position)
            for number, term in enumerate(terms)
            for position in range(len(term.sources))
        ]
        first = len(slots)
        slots.extend(key[2:] for key in sorted(keys))
        dims = [dim for term in terms for dim in term.dims]
        members = set(dims)
        columns = [column for column, dim in enumerate(self.hierarchical_dims) if dim in members]
        return _Place(slice(first, len(slots)), selector(dims), selector(columns))

    def _design_of(self, slots: list[tuple[int, int]]) -> tuple[LinearDesign, list[LoopedEffect]]:
        row_of = {slot: row for row, slot in enumerate(slots)}
        zero = self.n_parameters + len(self.plan.constants)
        sources = np.full((len(slots), 1 + self.covariates.shape[-1]), zero)
        looped = []
        for term in self.plan.of("gaussian", "pooled", "truncated", "own"):
            rows = [row_of[term.dims[0], position] for position in range(len(term.sources))]
            sources[rows, 0] = term.sources
            if not (effect := term.effect):
                continue
            if effect.targets is None:
                rows = rows[: effect.n_kinds * len(term.dims)]
                looped.append(LoopedEffect(effect, rows, self.covariates))
                continue
            for source, (position, column) in zip(effect.sources, effect.targets, strict=True):
                sources[rows[position], 1 + column] = source
        return LinearDesign(sources, self.covariates, self.n_parameters), looped
