"""What the population models that keep others have in common."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from chi_pk.components.population.base import PopulationModel, labels
from chi_pk.components.population.flattening import add_terms
from chi_pk.components.population.views import BuiltInModel
from chi_pk.likelihood.population.plan import Plan


class NestingModel(BuiltInModel):
    """Its dimensions, parameters and covariates are those of its submodels, in their order."""

    def __init__(self, models: list[PopulationModel]):
        self._models = models
        super().__init__(sum(model.n_dim() for model in models))

    def get_dim_names(self) -> list[str]:
        """The names of all dimensions."""
        return [name for model in self._models for name in model.get_dim_names()]

    def set_dim_names(self, names: Sequence[Any] | None = None) -> None:
        """Name all dimensions. ``None`` restores each submodel's defaults."""
        for model, own in self._shares(names, lambda model: model.n_dim(), "dimensions"):
            model.set_dim_names(own)

    def n_ids(self) -> int:
        """The number of individuals."""
        return max(model.n_ids() for model in self._models)

    def set_n_ids(self, n_ids: int) -> None:
        """Set the number of individuals in all submodels."""
        super().set_n_ids(n_ids)
        for model in self._models:
            model.set_n_ids(n_ids)

    def n_covariates(self) -> int:
        """The number of covariate columns of all submodels."""
        return sum(model.n_covariates() for model in self._models)

    def get_covariate_names(self) -> list[str]:
        """The name of each covariate column."""
        return [name for model in self._models for name in model.get_covariate_names()]

    def set_covariate_names(self, names: Sequence[Any] | None = None) -> None:
        """Name all covariate columns. ``None`` restores each submodel's defaults."""
        for model, own in self._shares(names, lambda model: model.n_covariates(), "covariates"):
            model.set_covariate_names(own)

    def n_parameters(self) -> int:
        """The number of population parameters."""
        return sum(model.n_parameters() for model in self._models)

    def get_parameter_names(self, exclude_dim_names: bool = False) -> list[str]:
        """The names of all parameters, with or without those of their dimensions."""
        # A user's model need not take the argument, unless it is asked to shorten its names.
        options = {"exclude_dim_names": True} if exclude_dim_names else {}
        return [name for model in self._models for name in model.get_parameter_names(**options)]

    def set_parameter_names(self, names: Sequence[Any] | None = None) -> None:
        """Set the kind of each parameter. ``None`` restores the defaults."""
        for model, own in self._shares(names, lambda model: model.n_parameters(), "parameters"):
            model.set_parameter_names(own)

    def add_terms(self, plan: Plan, sources: Sequence[int], columns: Sequence[int]) -> None:
        for model in self._models:
            n_own, n_columns = model.n_parameters(), model.n_covariates()
            add_terms(model, plan, sources[:n_own], columns[:n_columns])
            sources, columns = sources[n_own:], columns[n_columns:]

    def n_parameters_for(self, n_ids: int) -> int:
        return sum(model.n_parameters_for(n_ids) for model in self._models)

    def bare_names(self) -> list[str]:
        return [name for model in self._models for name in model.bare_names()]

    def held_models(self) -> list[PopulationModel]:
        return [self, *(held for model in self._models for held in model.held_models())]

    def structure_key(self) -> Any:
        return [model.structure_key() for model in self._models]

    def _shares(
        self, names: Sequence[Any] | None, count: Callable[[PopulationModel], int], what: str
    ) -> Iterator[tuple[PopulationModel, list[str] | None]]:
        """Each submodel with its part of ``names``."""
        rest = None if names is None else labels(names, count(self), what)
        for model in self._models:
            own, rest = (
                (None, None) if rest is None else (rest[: count(model)], rest[count(model) :])
            )
            yield model, own
