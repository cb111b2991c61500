"""Models with one row of parameters for each kind, and the pooled and heterogeneous ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chi_pk.arrays import Array, Seed
from chi_pk.components.population.base import labels, numbered
from chi_pk.components.population.views import (
    BuiltInModel,
    arranged,
    evaluated,
    gradients_of,
    total_score,
)
from chi_pk.likelihood.population.flat import FlatPopulation
from chi_pk.likelihood.population.plan import Plan


class SimpleModel(BuiltInModel):
    """A model without covariates or submodels.

    It takes its parameters flat, as ``(n_kinds, n_dim)``, or for each individual as
    ``(n_ids, n_kinds, n_dim)``, and it ignores further arguments.
    """

    parameter_kinds: Sequence[str] = ()

    def __init__(self, n_dim: int = 1, dim_names: Sequence[Any] | None = None):
        super().__init__(n_dim, dim_names)
        self._parameter_names = self.default_names()

    def n_parameters(self) -> int:
        """The number of population parameters."""
        return len(self._parameter_names)

    def get_parameter_names(self, exclude_dim_names: bool = False) -> list[str]:
        """``<kind> <dimension>`` for each parameter, or the kind alone."""
        if exclude_dim_names:
            return list(self._parameter_names)
        pairs = zip(self._parameter_names, self.dims_of_parameters(), strict=True)
        return [f"{kind} {dim}" for kind, dim in pairs]

    def set_parameter_names(self, names: Sequence[Any] | None = None) -> None:
        """Set the kind of each parameter. ``None`` restores the defaults."""
        if names is None:
            names = self.default_names()
        self._parameter_names = labels(names, self.n_parameters(), "parameters")

    def compute_log_likelihood(
        self, parameters: ArrayLike, observations: ArrayLike, *args: Any, **kwargs: Any
    ) -> float:
        """The log-density of the observations, summed over individuals; never NaN."""
        return total_score(*self._batch(parameters, self.checked_table(observations)))

    def compute_individual_parameters(  # type: ignore[override]
        self,
        parameters: ArrayLike,
        eta: ArrayLike,
        return_eta: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> Array:
        """ψ as ``(n_ids, n_dim)``; ``eta`` itself if the model is centred, or if ``return_eta``."""
        table = np.array(eta if np.ndim(eta) == 2 else self.bottom_of(eta), dtype=float)
        if return_eta or self.holds_psi():
            return table
        table = self.checked_table(table)
        psi = evaluated(*self._batch(parameters, table)).psi.reshape(table.shape)
        return np.full(table.shape, np.nan) if np.isnan(psi).any() else psi

    def compute_sensitivities(  # type: ignore[override]
        self,
        parameters: ArrayLike,
        observations: ArrayLike,
        dlogp_dpsi: ArrayLike | None = None,
        reduce: bool = False,
        flattened: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """``(score, d_observations, d_theta)``, or with ``reduce`` ``(score, gradient)``.

        ``dlogp_dpsi`` is the gradient in ψ of the individuals' likelihoods, which is chained in.
        Unless ``flattened``, ``d_theta`` is for each individual: ``(n_ids, n_kinds, n_dim)``.
        """
        table = self.checked_table(observations)
        separately = not (flattened or reduce)
        flat, theta, tables = self._batch(parameters, table, separately)
        score, d_tables, d_theta = gradients_of(flat, theta, tables, dlogp_dpsi, reduce)
        d_theta = self.by_individual(d_theta, len(table)) if separately else d_theta.sum(0)
        return arranged(flat, score, d_tables.reshape(table.shape), d_theta, reduce)

    def sample(
        self,
        parameters: ArrayLike,
        n_samples: int | None = None,
        seed: Seed = None,
        *args: Any,
        **kwargs: Any,
    ) -> Array:
        """Draws as ``(n_samples, n_dim)``: of ψ, or of η if the model is non-centred."""
        return super().sample(parameters, n_samples, seed)

    def default_names(self) -> list[str]:
        return [kind for kind in self.parameter_kinds for _ in range(self.n_dim())]

    def dims_of_parameters(self) -> list[str]:
        return self.get_dim_names() * (self.n_parameters() // self.n_dim())

    def holds_psi(self) -> bool:
        return True

    def by_individual(self, d_theta: Array, n_ids: int) -> Array:
        return d_theta.reshape(n_ids, -1, self.n_dim())

    def _batch(
        self, parameters: ArrayLike, table: Array, separately: bool = False
    ) -> tuple[FlatPopulation, Array, Array]:
        """The flat model, θ and the tables. Individuals taken separately are each a batch row."""
        values = np.asarray(parameters, dtype=float)
        if values.ndim < 3 and not separately:
            return self.flat_for(len(table), None), self.checked_theta(values), table[None]
        theta = values.reshape(len(values), -1) if values.ndim == 3 else self.checked_theta(values)
        if theta.shape not in ((1, self.n_parameters()), (len(table), self.n_parameters())):
            raise ValueError(
                f"Give {self.n_parameters()} parameters for each of the {len(table)} individuals, "
                f"not the shape {values.shape}."
            )
        theta = np.broadcast_to(theta, (len(table), theta.shape[1]))
        return self.flat_for(1, None), theta, table[:, None]


class PooledModel(SimpleModel):
    """All individuals share one value: the density is 0 if every ψ equals θ, else ``-inf``."""

    parameter_kinds = ("Pooled",)

    def compute_individual_parameters(
        self, parameters: ArrayLike, eta: Any = None, *args: Any, **kwargs: Any
    ) -> Array:
        """θ, with a row for each individual. The values of ``eta`` are ignored."""
        n_ids = len(eta) if np.ndim(eta) == 2 else self.n_ids()
        if np.ndim(parameters) == 3:
            n_ids = np.shape(parameters)[0]
        table = np.empty((n_ids, self.n_dim()))
        return evaluated(*self._batch(parameters, table)).psi.reshape(table.shape)

    def compute_pointwise_ll(
        self, parameters: ArrayLike, observations: ArrayLike, *args: Any, **kwargs: Any
    ) -> Array:
        """0 or ``-inf`` for each value, in the shape of ``observations``."""
        table = self.checked_table(observations)
        equal = table == self.compute_individual_parameters(parameters, table)
        return np.where(equal, 0.0, -np.inf).reshape(np.shape(observations))

    def add_terms(self, plan: Plan, sources: Sequence[int], columns: Sequence[int]) -> None:
        plan.add("pooled", self.n_dim(), sources)


class HeterogeneousModel(SimpleModel):
    """Each individual has its own values, which are population parameters: ``ID 1``, ``ID 2``, ...

    ``sample`` draws whole individuals with replacement.
    """

    def __init__(self, n_dim: int = 1, dim_names: Sequence[Any] | None = None, n_ids: int = 1):
        super().__init__(n_dim, dim_names)
        self.set_n_ids(n_ids)

    def set_n_ids(self, n_ids: int, no_shortcut: bool = False) -> None:
        """Set the number of individuals. A new number, or ``no_shortcut``, resets the names."""
        before = self.n_ids()
        super().set_n_ids(n_ids)
        if self.n_ids() != before or no_shortcut:
            self._parameter_names = self.default_names()

    def compute_individual_parameters(
        self, parameters: ArrayLike, eta: Any = None, *args: Any, **kwargs: Any
    ) -> Array:
        """θ, with a row for each individual. ``eta`` is ignored."""
        values = np.array(parameters, dtype=float)
        if values.ndim == 3:
            return values.diagonal().T.copy()
        return self.checked_theta(values).reshape(self.n_ids(), self.n_dim())

    def add_terms(self, plan: Plan, sources: Sequence[int], columns: Sequence[int]) -> None:
        plan.add("heterogeneous", self.n_dim(), sources)

    def n_parameters_for(self, n_ids: int) -> int:
        return n_ids * self.n_dim()

    def structure_key(self) -> int:
        return self.n_ids()

    def default_names(self) -> list[str]:
        return [kind for kind in numbered("ID", self.n_ids()) for _ in range(self.n_dim())]

    def by_individual(self, d_theta: Array, n_ids: int) -> Array:
        return np.zeros((n_ids, self.n_ids(), self.n_dim()))

    def _batch(
        self, parameters: ArrayLike, table: Array, separately: bool = False
    ) -> tuple[FlatPopulation, Array, Array]:
        values = np.asarray(parameters, dtype=float)
        return super()._batch(values[:, 0] if values.ndim == 3 else values, table)
