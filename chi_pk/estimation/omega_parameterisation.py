"""Where θ puts each subject: the centre and the factor L of φ = centre + Lz.

φ is ψ on each dimension's link scale. Estimators do not move θ itself but a vector v of the same
length, in which a singular covariance matrix is an ordinary point. A block with free correlations
has the coordinates in ``covariances``. Elsewhere an SD may have either sign, and a correlation is
the sine of an angle.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from chi_pk.arrays import Array, Indices
from chi_pk.estimation.covariances import ALMOST_ONE, STEP, AngleBlock, Block, CholeskyBlock
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.likelihood.population.flat import FlatPopulation

ROWS_AT_ONCE = 32


class Jacobian(NamedTuple):
    """The derivatives of the slots by v that are not 0, each an edge from a slot to a v."""

    slots: Indices  # (n_edges,)
    weights: Array  # (n_ids or 1, n_edges)
    targets: Array  # (n_edges, len(v)): a 1 in each row

    def pull_back(self, d_slots: Array) -> Array:
        """``(..., n_ids, n_slots)`` to each subject's gradient in v."""
        return (d_slots[..., self.slots] * self.weights) @ self.targets


class Parameterisation:
    """The maps between θ, v and the slots.

    A subject's slots are its centre, then the entries of its L at ``rows`` and ``columns``.
    """

    def __init__(self, likelihood: Likelihood):
        self.flat = flat = likelihood.flat
        if not flat.covariates.size and not flat.plan.of("heterogeneous"):
            self.flat = FlatPopulation(flat.plan, flat.covariates[:1], flat.weights)
        self.n_dim, self.n_effects = flat.n_dim, len(flat.gaussian_dims)
        self.lower, self.upper = likelihood.lower.copy(), likelihood.upper.copy()
        self.blocks: list[Block] = []
        self.angles: list[int] = []
        self.signed: list[int] = []
        entries = [(row, row) for row in range(self.n_effects)]
        self._direct: dict[int, int] = {}  # from a slot to the v that it is
        self._turned: list[tuple[AngleBlock, int]] = []  # each with its first row of L
        free: list[int] = []
        plain = {
            index
            for index, role in enumerate(flat.roles)
            if not role.shifted and not likelihood.bounded[index]
        }
        for term in flat.plan.of("gaussian"):
            size, first = len(term.dims), flat.gaussian_dims.index(term.dims[0])
            sds, correlations = list(term.sources[size : 2 * size]), list(term.sources[2 * size :])
            if not correlations:
                # A prior that slopes at 0 would have a kink there.
                self.signed += sorted(plain.intersection(sds)) if likelihood.prior is None else []
                continue
            slots = range(self.n_dim + len(entries), self.n_dim + len(entries) + len(correlations))
            entries += [(j, i) for i, j in combinations(range(first, first + size), 2)]
            if plain.issuperset(sds + correlations):
                self.blocks.append(CholeskyBlock(sds, correlations))
                self._direct.update(zip(slots, correlations, strict=True))
                free += sds + correlations
            elif plain.issuperset(correlations):
                self.blocks.append(turned := AngleBlock(sds, correlations))
                self._turned.append((turned, first))
                free += correlations
            else:
                self.angles += [index for index in correlations if index < flat.n_parameters]
        self.rows, self.columns = np.array(entries, dtype=np.int64).reshape(-1, 2).T
        free += self.signed
        self.lower[free], self.upper[free] = -np.inf, np.inf
        for ends in (self.lower, self.upper):
            ends[self.angles] = np.arcsin(ends[self.angles])
        roles = [*flat.roles, *(role for role, _ in flat.fixed)]
        self._shifted_sds = [
            flat.gaussian_dims.index(role.dims[0])
            for role in roles
            if role.kind == "sd" and role.shifted
        ]
        looped = not likelihood.gaussian or any(
            term.effect and term.effect.targets is None for term in flat.plan.terms
        )
        self._least = np.array([1e-6 if role.kind == "effect" else 1.0 for role in flat.roles])
        self._linear: Jacobian | None = None
        if not looped and len(self._direct) == len(entries) - self.n_effects:
            origin = np.zeros(flat.n_parameters)
            self._base = self._slots(origin[None])[0]
            self._linear = edges = self._differenced(origin, np.ones(len(origin)))
            self._sources = edges.targets.nonzero()[1]
            self._spread = np.eye(self._base.shape[1])[edges.slots]

    def to_v(self, theta: Array) -> Array:
        """``(B, P)`` to ``(B, P)``; NaN where the correlations are those of no matrix."""
        v = theta.copy()
        v[:, self.angles] = np.arcsin(theta[:, self.angles])
        for block in self.blocks:
            block.put_v(theta, v)
        return v

    def to_theta(self, v: Array) -> Array:
        """One v to θ."""
        theta = v.copy()
        theta[self.signed] = np.abs(v[self.signed])
        if self.angles:
            theta[self.angles] = ALMOST_ONE * np.sin(v[self.angles])
        for block in self.blocks:
            block.put_theta(v, theta)
        return theta

    def theta_slopes(self, v: Array) -> Array:
        """∂θ/∂v at one v, with a row for each θ."""
        return self.pull_back_theta(v, np.eye(len(v)))

    def pull_back_theta(self, v: Array, d_theta: Array) -> Array:
        """Gradients in θ, along the last axis, to gradients in v."""
        d_v = d_theta.copy()
        d_v[..., self.signed] *= np.copysign(1, v[self.signed])
        d_v[..., self.angles] *= np.cos(v[self.angles])
        for places, slopes in (block.slopes(v) for block in self.blocks):
            d_v[..., places] = d_theta[..., places] @ slopes
        return d_v

    def slots(self, v: Array) -> Array:
        """``(B, P)`` to ``(B, n_ids or 1, n_slots)``; NaN where v describes no population."""
        if self._linear is None:
            slots = self._slots(v)
        else:
            slots = self._base + (v[:, None, self._sources] * self._linear.weights) @ self._spread
        if self._shifted_sds:
            sds = self.flat.moments(self._uncorrelated(v))[1].diagonal(0, 2, 3)
            slots[(sds[..., self._shifted_sds] < 0).any((1, 2))] = np.nan
        return slots

    def jacobian(self, v: Array) -> Jacobian:
        """The derivatives of the slots at one v."""
        return self._linear or self._differenced(v, STEP * np.maximum(np.abs(v), self._least))

    def pull_back(self, v: Array, d_slots: Array) -> Array:
        """``(B, n_ids, n_slots)`` to each subject's gradient in each of the ``(B, P)`` v."""
        if self._linear:
            return self._linear.pull_back(d_slots)
        return np.array([self.jacobian(x).pull_back(d) for x, d in zip(v, d_slots, strict=True)])

    def split(self, slots: Array) -> tuple[Array, Array]:
        """``(N, n_slots)`` to the centres ``(N, n_dim)`` and the factors ``(N, k, k)``."""
        factor = np.zeros((len(slots), self.n_effects, self.n_effects))
        factor[:, self.rows, self.columns] = slots[:, self.n_dim :]
        return slots[:, : self.n_dim], factor

    def _uncorrelated(self, v: Array) -> Array:
        """``(B, P)`` θ with no correlations in the blocks, and the signs of v."""
        theta = v.copy()
        theta[:, self.angles] = ALMOST_ONE * np.sin(v[:, self.angles])
        theta[:, [index for block in self.blocks for index in block.correlations]] = 0
        return theta

    def _slots(self, v: Array) -> Array:
        flat, theta = self.flat, self._uncorrelated(v)
        slots = np.empty((len(v), flat.n_ids, self.n_dim + len(self.rows)))
        z = np.zeros((len(v), flat.n_ids, self.n_effects))
        slots[..., : self.n_dim] = flat.evaluate(theta, z).psi
        slots[..., flat.gaussian_dims], factor = flat.moments(theta)
        for block, first in self._turned:
            own = slice(first, first + block.size)
            unit = block.factors_of(v[:, block.correlations])
            factor[..., own, own] = factor[..., own, own] @ unit[:, None]
        slots[..., self.n_dim :] = factor[..., self.rows, self.columns]
        slots[..., list(self._direct)] = v[:, None, list(self._direct.values())]
        return slots

    def _differenced(self, v: Array, steps: Array) -> Jacobian:
        edges = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, self.flat.n_ids)))]
        for first in range(0, len(v), ROWS_AT_ONCE):
            shifts = np.diag(steps)[first : first + ROWS_AT_ONCE]
            ends = self._slots(np.concatenate([v + shifts, v - shifts]))
            slopes = (ends[: len(shifts)] - ends[len(shifts) :]) / (2 * shifts.sum(1))[
                :, None, None
            ]
            targets, slots = slopes.any(1).nonzero()
            edges.append((first + targets, slots, slopes[targets, :, slots]))
        targets, slots, weights = map(np.concatenate, zip(*edges, strict=True))
        return Jacobian(slots, weights.T, np.eye(len(v))[targets])
