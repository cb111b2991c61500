"""A model's population, seen through chi's methods."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from chi_pk.components.population.base import labels
from chi_pk.components.population.views import BuiltInModel
from chi_pk.likelihood.population.plan import Plan


class PlannedPopulationModel(BuiltInModel):
    """A population that the other classes cannot state, as of a text or with occasions."""

    def __init__(
        self, plan: Plan, names: Sequence[str], dims: Sequence[str], covariates: Sequence[str]
    ):
        super().__init__(plan.n_dim, dims)
        self._plan, self._defaults, self._covariates = plan, (names, covariates), list(covariates)
        self._names = list(names)

    def n_parameters(self) -> int:
        """The number of free population parameters."""
        return len(self._names)

    def get_parameter_names(self, exclude_dim_names: bool = False) -> list[str]:
        """The names of the free parameters."""
        return list(self._names)

    def set_parameter_names(self, names: Sequence[Any] | None = None) -> None:
        """Set the whole name of each. ``None`` restores the model's."""
        chosen = self._defaults[0] if names is None else names
        self._names = labels(chosen, len(self._names), "parameters")

    def set_covariate_names(self, names: Sequence[Any] | None = None) -> None:
        """Name the covariates. ``None`` restores the model's names."""
        chosen = self._defaults[1] if names is None else names
        self._covariates = labels(chosen, len(self._covariates), "covariates")

    def n_covariates(self) -> int:
        """The number of covariates."""
        return len(self._covariates)

    def get_covariate_names(self) -> list[str]:
        """The names of the covariates."""
        return list(self._covariates)

    def add_terms(self, plan: Plan, sources: Sequence[int], columns: Sequence[int]) -> None:
        own = self._plan
        places = [*sources, *map(plan.constant, own.constants, own.constant_names)]
        for term in own.terms:
            if effect := term.effect:
                effect = effect._replace(
                    sources=[places[source] for source in effect.sources],
                    columns=[columns[column] for column in effect.columns],
                    targets=effect.targets and [(i, columns[c]) for i, c in effect.targets],
                )
            moved = replace(
                term,
                dims=[plan.n_dim + dim for dim in term.dims],
                sources=[places[source] for source in term.sources],
                columns=[columns[column] for column in term.columns],
                effect=effect,
            )
            plan.terms.append(moved)
        plan.n_dim += own.n_dim
