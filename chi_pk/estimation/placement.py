"""Where θ puts each subject: the centre and the factor L of φ = centre + Lz.

φ is ψ on each dimension's link scale. Estimators do not move θ itself but a vector v of the same
length, in which a singular covariance matrix is an ordinary point. A free block's SDs and
correlations become the entries of its Cholesky factor, an SD may have either sign, and any other
correlation is the sine of an angle.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from chi_pk.arrays import Array, Indices
from chi_pk.estimation.mixed_model import MixedModel
from chi_pk.models.population.flat import FlatPopulation

# Correlations shrink by this factor, so that the population models can always factorise them.
ALMOST_ONE = 1 - 1e-12
STEP = 1e-6
ROWS_AT_ONCE = 32


class Jacobian(NamedTuple):
    """The derivatives of the slots by v that are not 0, each an edge from a slot to a v."""

    slots: Indices  # (n_edges,)
    weights: Array  # (n_ids or 1, n_edges)
    targets: Array  # (n_edges, len(v)): a 1 in each row

    def pull_back(self, d_slots: Array) -> Array:
        """``(..., n_ids, n_slots)`` to each subject's gradient in v."""
        return (d_slots[..., self.slots] * self.weights) @ self.targets


class _Block(NamedTuple):
    """A wholly free covariance matrix, by the places in v of its lower triangle."""

    sds: list[int]
    correlations: list[int]
    pairs: tuple[Indices, Indices]  # the row and the column of each correlation


class Placement:
    """The maps between θ, v and the slots.

    A subject's slots are its centre, then the entries of its L at ``rows`` and ``columns``.
    """

    def __init__(self, model: MixedModel):
        self.flat = flat = model.flat
        if not flat.covariates.size and not flat.plan.of("heterogeneous"):
            self.flat = FlatPopulation(flat.plan, flat.covariates[:1], flat.weights)
        self.n_dim, self.n_effects = flat.n_dim, len(flat.gaussian_dims)
        self.lower, self.upper = model.lower.copy(), model.upper.copy()
        self.blocks: list[_Block] = []
        self.angles: list[int] = []
        self.signed: list[int] = []
        entries = [(row, row) for row in range(self.n_effects)]
        self._direct: dict[int, int] = {}  # from a slot to the v that it is
        plain = {
            index
            for index, role in enumerate(flat.roles)
            if not role.shifted and not model.bounded[index]
        }
        for term in flat.plan.of("gaussian"):
            size, first = len(term.dims), flat.gaussian_dims.index(term.dims[0])
            sds, correlations = list(term.sources[size : 2 * size]), list(term.sources[2 * size :])
            if not correlations:
                # A prior that slopes at 0 would have a kink there.
                self.signed += sorted(plain.intersection(sds)) if model.prior is None else []
                continue
            slots = range(self.n_dim + len(entries), self.n_dim + len(entries) + len(correlations))
            entries += [(j, i) for i, j in combinations(range(first, first + size), 2)]
            if plain.issuperset(sds + correlations):
                columns, rows = np.triu_indices(size, 1)
                self.blocks.append(_Block(sds, correlations, (rows, columns)))
                self._direct.update(zip(slots, correlations, strict=True))
            else:
                self.angles += [index for index in correlations if index < flat.n_parameters]
        self.rows, self.columns = np.array(entries, dtype=np.int64).reshape(-1, 2).T
        free = self.signed + [i for block in self.blocks for i in block.sds + block.correlations]
        self.lower[free], self.upper[free] = -np.inf, np.inf
        for ends in (self.lower, self.upper):
            ends[self.angles] = np.arcsin(ends[self.angles])
        roles = [*flat.roles, *(role for role, _ in flat.fixed)]
        self._shifted_sds = [
            self.n_dim + flat.gaussian_dims.index(role.dims[0])
            for role in roles
            if role.kind == "sd" and role.shifted
        ]
        looped = not model.gaussian or any(
            term.effect and term.effect.targets is None for term in flat.plan.terms
        )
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
        for sds, correlations, (rows, columns) in self.blocks:
            # By columns, as LAPACK refuses a singular matrix.
            factor = np.tile(np.eye(len(sds)), (len(v), 1, 1))
            factor[:, rows, columns] = theta[:, correlations]
            for j in range(len(sds)):
                rest = factor[:, j:, j] - (factor[:, j:, :j] * factor[:, j, None, :j]).sum(2)
                pivot = np.where(rest[:, :1] > -1e-9, np.maximum(rest[:, :1], 1e-14), np.nan)
                factor[:, j:, j] = rest / np.sqrt(pivot)
            factor *= theta[:, sds, None]
            v[:, sds], v[:, correlations] = factor.diagonal(0, 1, 2), factor[:, rows, columns]
        return v

    def to_theta(self, v: Array) -> Array:
        """One v to θ."""
        theta = v.copy()
        theta[self.signed] = np.abs(v[self.signed])
        if self.angles:
            theta[self.angles] = ALMOST_ONE * np.sin(v[self.angles])
        for block in self.blocks:
            theta[block.sds], unit = _polar(block, v)
            theta[block.correlations] = ALMOST_ONE * (unit @ unit.T)[block.pairs]
        return theta

    def theta_slopes(self, v: Array) -> Array:
        """∂θ/∂v at one v, with a row for each θ."""
        own = np.ones(len(v))
        own[self.signed] = np.copysign(1, v[self.signed])
        own[self.angles] = np.cos(v[self.angles])
        slopes = np.diag(own)
        for block in self.blocks:
            sd, unit = _polar(block, v)
            places = np.diag(block.sds)
            places[block.pairs] = block.correlations
            for i, index in enumerate(block.sds):
                slopes[index, places[i, : i + 1]] = unit[i, : i + 1]
            for index, *pair in zip(block.correlations, *block.pairs, strict=True):
                for i, j in (pair, pair[::-1]):
                    across = unit[j] - (unit[i] @ unit[j]) * unit[i]
                    slopes[index, places[i, : i + 1]] = across[: i + 1] / (sd[i] or 1.0)
        return slopes

    def slots(self, v: Array) -> Array:
        """``(B, P)`` to ``(B, n_ids or 1, n_slots)``; NaN where v describes no population."""
        if self._linear is None:
            slots = self._slots(v)
        else:
            slots = self._base + (v[:, None, self._sources] * self._linear.weights) @ self._spread
        if self._shifted_sds:
            slots[(slots[..., self._shifted_sds] < 0).any((1, 2))] = np.nan
        return slots

    def jacobian(self, v: Array) -> Jacobian:
        """The derivatives of the slots at one v."""
        return self._linear or self._differenced(v, STEP * np.where(v == 0, 1.0, np.abs(v)))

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

    def _slots(self, v: Array) -> Array:
        flat, theta = self.flat, v.copy()
        theta[:, self.angles] = ALMOST_ONE * np.sin(v[:, self.angles])
        theta[:, list(self._direct.values())] = 0
        slots = np.empty((len(v), flat.n_ids, self.n_dim + len(self.rows)))
        z = np.zeros((len(v), flat.n_ids, self.n_effects))
        slots[..., : self.n_dim] = flat.evaluate(theta, z).psi
        slots[..., flat.gaussian_dims], factor = flat.moments(theta)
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


def _polar(block: _Block, v: Array) -> tuple[Array, Array]:
    """The lengths and directions of the rows of a block's factor."""
    factor = np.diag(v[block.sds])
    factor[block.pairs] = v[block.correlations]
    sd = np.sqrt((factor * factor).sum(1))
    return sd, np.where(sd[:, None] > 0, factor / sd[:, None], np.eye(len(sd)))
