"""Population models and their parameters, addressed by name."""

import copy
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chi_pk.arrays import Array
from chi_pk.models.population import ComposedPopulationModel, PooledModel, PopulationModel
from chi_pk.models.population.base import labels
from chi_pk.models.population.plan import Plan


def population_by_name(models: Mapping[Any, Any], names: Sequence[str]) -> PopulationModel:
    """One model over all names, from copies of models for some of them. The rest are pooled."""
    blocks: list[tuple[list[int], PopulationModel]] = []
    taken: set[str] = set()
    for key, model in models.items():
        own = key if isinstance(key, tuple) else (key,)
        if not isinstance(model, PopulationModel):
            raise TypeError(f"The model for {key!r} must be a PopulationModel, not {model!r}.")
        for name in own:
            if name not in names:
                raise ValueError(f"{name!r} is none of the free parameters, {list(names)}.")
            if name in taken:
                raise ValueError(f"{name!r} has two population models. Name it once.")
            taken.add(name)
        if model.n_dim() != len(own):
            raise ValueError(f"The model for {key!r} needs n_dim={len(own)}, not {model.n_dim()}.")
        blocks.append(([names.index(name) for name in own], copy.deepcopy(model)))
    for is_taken, run in groupby(range(len(names)), lambda dim: names[dim] in taken):
        if not is_taken:
            dims = list(run)
            blocks.append((dims, PooledModel(len(dims))))
    blocks.sort(key=lambda block: min(block[0]))
    places = [dim for dims, _ in blocks for dim in dims]
    submodels = [model for _, model in blocks]
    if places == sorted(places):
        return ComposedPopulationModel(submodels)
    return ScatteredPopulationModel(submodels, places)


def with_full_names(by_name: Any, names: Sequence[str]) -> dict[Any, Any]:
    """The dictionary with ``Pooled`` put before each name, also in a tuple, that needs it."""

    def full(key: Any) -> Any:
        if isinstance(key, tuple):
            return tuple(map(full, key))
        return f"Pooled {key}" if key not in names and f"Pooled {key}" in names else key

    try:
        given = dict(by_name)
    except (TypeError, ValueError) as error:
        raise ValueError("Give a dictionary whose keys are names of parameters.") from error
    for key in given:
        if full(key) != key and full(key) in given:
            raise ValueError(f"{key!r} and {full(key)!r} are the same parameter. Name it once.")
    return {full(key): value for key, value in given.items()}


class ScatteredPopulationModel(ComposedPopulationModel):
    """Composed submodels whose dimensions are not side by side.

    ``places`` gives the position of each of the submodels' dimensions. Population parameters and
    the bottom level of a hierarchy keep the submodels' order.
    """

    def __init__(self, population_models: Sequence[PopulationModel], places: Sequence[int]):
        self._places = list(places)
        super().__init__(population_models)

    def get_dim_names(self) -> list[str]:
        """The names of all dimensions."""
        return [name for _, name in sorted(zip(self._places, super().get_dim_names(), strict=True))]

    def set_dim_names(self, names: Sequence[Any] | None = None) -> None:
        """Name all dimensions. ``None`` restores each submodel's defaults."""
        if names is not None:
            given = labels(names, self.n_dim(), "dimensions")
            names = [given[place] for place in self._places]
        super().set_dim_names(names)

    def get_special_dims(self) -> tuple[list[list[Any]], int, int]:
        """As in a composed model, but with a block for each run of consecutive dimensions."""
        blocks, n_pooled, n_heterogeneous = super().get_special_dims()
        runs = []
        for first, end, *rest in blocks:
            for _, run in groupby(range(first, end), lambda dim: self._places[dim] - dim):
                places = [self._places[dim] for dim in run]
                runs.append([places[0], places[-1] + 1, *rest])
        return sorted(runs), n_pooled, n_heterogeneous

    def _add_terms(self, plan: Plan, sources: Sequence[int], columns: Sequence[int]) -> None:
        n_terms, offset = len(plan.terms), plan.n_dim
        super()._add_terms(plan, sources, columns)
        for term in plan.terms[n_terms:]:
            term.dims = [offset + self._places[dim - offset] for dim in term.dims]

    def _bottom(self, eta: ArrayLike) -> Array:
        bottom = super()._bottom(eta)
        if np.size(eta) != len(bottom) * self.n_dim():
            return bottom
        # Whole rows of η are in the order of the dimensions.
        special = {
            dim for first, end, *_ in self.get_special_dims()[0] for dim in range(first, end)
        }
        own = [place for place in self._places if place not in special]
        return bottom[:, np.argsort(np.argsort(own))]

    def _structure_key(self) -> Any:
        return self._places, super()._structure_key()
