"""Networks' weights among the population parameters θ, and their penalty."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from chi_pk.arrays import Array, Indices
from chi_pk.likelihood.quantities import Quantities
from chi_pk.likelihood.submodels import Submodels
from chi_pk.symbolic.networks import MLP


class Network(NamedTuple):
    """One of a model's networks."""

    name: str
    mlp: MLP
    places: Indices  # of each weight in θ, or -1 if it is fixed
    constants: Array  # the values of those that are fixed

    def weights(self, theta: Array) -> Array:
        """All its weights, on the last axis."""
        return np.where(self.places >= 0, theta[..., self.places], self.constants)

    def put(self, theta: np.ndarray, weights: np.ndarray) -> None:
        """Write the free ones of these weights into θ."""
        free = self.places >= 0
        theta[..., self.places[free]] = weights[..., free]


class Weights:
    """It is true if any weight is free.

    Attributes:
        networks: All the model's networks.
        mask: Which θ are weights.
        l2: The strength of the penalty on each θ.
    """

    def __init__(self, submodels: Submodels, quantities: Quantities):
        n = len(quantities.names)
        self.mask, self.l2 = np.zeros(n, bool), np.zeros(n)
        self.networks: list[Network] = []
        description = submodels.dynamics.description
        if description is None or not description.networks:
            return
        roles = enumerate(quantities.roles)
        sources = {role.dims[0]: i for i, role in roles if role.kind == "pooled"}
        for name, mlp in description.networks.items():
            places, constants = np.full(mlp.n_weights, -1), np.zeros(mlp.n_weights)
            for i in range(mlp.n_weights):
                index = description.weight_slices[name].start + i
                if (dim := submodels.columns[index]) is None:
                    constants[i] = submodels.fixed.values[index]
                elif sources.get(dim, n) < n:
                    places[i] = sources[dim]
                elif dim in sources:
                    constants[i] = quantities.plan.constants[sources[dim] - n]
                else:
                    raise ValueError(
                        f"The weight {submodels.names[dim]} must be pooled. For random effects, "
                        f"give {name} a further input that has a population model."
                    )
            self.networks.append(network := Network(name, mlp, places, constants))
            network.put(self.mask, places >= 0)
            network.put(self.l2, (mlp.l2 or 0) * mlp.penalised())

    def at_least(self, names: list[str], l2: Mapping[str, float]) -> "Weights":
        """With no weaker a penalty than this, which is by the names of θ."""
        other = copy.copy(self)
        other.l2 = np.maximum(self.l2, [l2.get(name, 0.0) for name in names])
        return other

    def __bool__(self) -> bool:
        return bool(self.mask.any())


class Penalised:
    """A ``BatchPrior``, or none, times exp(-Σ l2·θ²)."""

    def __init__(self, prior: Any, l2: Array):
        self._prior, self._l2 = prior, l2
        self.differentiable = prior is None or prior.differentiable

    def values(self, points: Array) -> Array:
        """``(B,)`` log-densities, without the penalty's constant."""
        values = -(points * points) @ self._l2
        return values if self._prior is None else values + self._prior.values(points)

    def values_and_gradients(self, points: Array) -> tuple[Array, Array]:
        """The same, and their gradients."""
        values, gradients = -(points * points) @ self._l2, -2 * self._l2 * points
        if self._prior is None:
            return values, gradients
        own, slopes = self._prior.values_and_gradients(points)
        return values + own, gradients + slopes
