"""chi's methods for one parameter vector, as views of the batch interface."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from chi_pk.arrays import Array, Seed
from chi_pk.components.population.base import PopulationModel
from chi_pk.components.population.flattening import covariate_rows
from chi_pk.likelihood.population.flat import Evaluation, FlatPopulation
from chi_pk.likelihood.population.plan import Plan


class BuiltInModel(PopulationModel):
    """A model that describes itself by terms, from which all its numbers follow."""

    def __deepcopy__(self, memo: dict) -> Self:
        # Most attributes are counts and lists of names, which the general way copies slowly.
        twin = memo[id(self)] = object.__new__(type(self))
        for name, value in vars(self).items():
            if type(value) is list:
                value = [own if type(own) is str else copy.deepcopy(own, memo) for own in value]
            elif not isinstance(value, int):
                value = copy.deepcopy(value, memo)
            vars(twin)[name] = value
        return twin

    def n_hierarchical_parameters(self, n_ids: int) -> tuple[int, int]:
        """The numbers of bottom-level and of population parameters, for ``n_ids`` individuals."""
        return int(n_ids) * self.n_hierarchical_dim(), self.n_parameters_for(int(n_ids))

    def get_special_dims(self) -> tuple[list[list[Any]], int, int]:
        """The pooled and heterogeneous blocks, and the number of dimensions of each sort.

        A block is ``[first_dim, end_dim, first_parameter, end_parameter, is_pooled]``. Its
        dimensions are consecutive, and its positions count free parameters only.
        """
        blocks = self.own_plan().special_blocks()
        n_pooled = sum(end - first for first, end, *_, is_pooled in blocks if is_pooled)
        return blocks, n_pooled, sum(end - first for first, end, *_ in blocks) - n_pooled

    def compute_log_likelihood(
        self, parameters: ArrayLike, observations: ArrayLike, covariates: ArrayLike | None = None
    ) -> float:
        """The log-density of the observations, summed over individuals; never NaN."""
        table = self.checked_table(observations)
        flat = self.flat_for(len(table), covariates)
        return total_score(flat, self.checked_theta(parameters), table[None])

    def compute_individual_parameters(
        self,
        parameters: ArrayLike,
        eta: ArrayLike,
        covariates: ArrayLike | None = None,
        return_eta: bool = False,
    ) -> Array:
        """ψ as ``(n_ids, n_dim)``; or η, with pooled and heterogeneous dimensions filled in."""
        bottom = self.bottom_of(eta)
        flat = self.flat_for(len(bottom), covariates)
        psi = flat.evaluate(self.checked_theta(parameters), bottom[None]).psi[0]
        if return_eta:
            psi[:, flat.hierarchical_dims] = bottom
        return psi

    def compute_sensitivities(
        self,
        parameters: ArrayLike,
        observations: ArrayLike,
        dlogp_dpsi: ArrayLike | None = None,
        reduce: bool = False,
        covariates: ArrayLike | None = None,
        **ignored: Any,
    ) -> tuple[Any, ...]:
        """``(score, d_observations, d_theta)``, or with ``reduce`` ``(score, gradient)``.

        ``dlogp_dpsi`` is the gradient in ψ of the individuals' likelihoods, which is chained in.
        The reduced gradient has the bottom level first, individual by individual.
        """
        table = self.checked_table(observations)
        flat = self.flat_for(len(table), covariates)
        score, d_table, d_theta = gradients_of(
            flat, self.checked_theta(parameters), table[None], dlogp_dpsi, reduce
        )
        return arranged(flat, score, d_table[0], d_theta[0], reduce)

    def sample(
        self,
        parameters: ArrayLike,
        n_samples: int | None = None,
        seed: Seed = None,
        covariates: ArrayLike | None = None,
        **ignored: Any,
    ) -> Array:
        """Draws as ``(n_samples, n_dim)``: of ψ, or of η in non-centred dimensions."""
        theta = self.checked_theta(parameters)
        flat = self.flat_for(1 if n_samples is None else int(n_samples), covariates)
        bottom, psi = flat.sample(theta, np.random.default_rng(seed))
        if np.isnan(psi).any():
            dims = np.array(self.get_dim_names())[np.isnan(psi).any((0, 1))].tolist()
            raise ValueError(
                f"The parameters {theta[0].tolist()} give no distribution for {dims}. Standard "
                "deviations must be positive, and correlations form a positive definite matrix."
            )
        psi[..., flat.hierarchical_dims] = bottom
        return psi[0]

    def add_terms(self, plan: Plan, sources: Sequence[int], columns: Sequence[int]) -> None:
        """Append this model's terms, given the sources of its parameters and its covariates.

        :meta private:
        """
        raise NotImplementedError

    def own_plan(self) -> Plan:
        # Not `plan_of`: that would call back into the methods of a user's subclass.
        plan = Plan(self.n_parameters())
        self.add_terms(plan, range(plan.n_parameters), range(self.n_covariates()))
        return plan

    def flat_for(self, n_ids: int, covariates: ArrayLike | None) -> FlatPopulation:
        rows = covariate_rows(covariates, n_ids, self.n_covariates())
        return FlatPopulation(self.own_plan(), rows)

    def checked_theta(self, parameters: ArrayLike) -> Array:
        """The parameters as a batch of one."""
        theta = np.asarray(parameters, dtype=float).reshape(1, -1)
        if theta.size != self.n_parameters():
            raise ValueError(
                f"Give a value for each of {self.get_parameter_names()}, not {theta.size} values."
            )
        return theta

    def checked_table(self, observations: ArrayLike) -> Array:
        table = np.asarray(observations, dtype=float)
        if table.ndim < 2:
            table = table.reshape(-1, 1)
        if table.shape[1:] != (self.n_dim(),):
            raise ValueError(
                f"Give a row of {self.n_dim()} values for each individual, "
                f"not the shape {np.shape(observations)}."
            )
        return table

    def bottom_of(self, eta: ArrayLike) -> Array:
        """``(n_ids, n_hierarchical_dim)``, from η with or without the other dimensions."""
        values, own = np.asarray(eta, dtype=float), self.own_plan().hierarchical_dims()
        n_ids, n_dim = self.n_ids(), self.n_dim()
        if values.ndim < 2 and values.size in (n_ids * n_dim, n_ids * len(own)):
            values = values.reshape(n_ids, values.size // n_ids)
        if values.ndim == 2 and values.shape[1] == len(own) < n_dim:
            return values
        return self.checked_table(values)[:, own]


def evaluated(flat: FlatPopulation, theta: Array, tables: Array) -> Evaluation:
    return flat.evaluate(theta, tables[..., flat.hierarchical_dims])


def total_score(flat: FlatPopulation, theta: Array, tables: Array) -> float:
    result = evaluated(flat, theta, tables)
    if not _is_consistent(flat, result, tables):
        return -np.inf
    # Not `log_density`: η has its density even where the parameters give no ψ.
    return float(np.fmax(result.log_densities.sum(), -np.inf))


def gradients_of(
    flat: FlatPopulation,
    theta: Array,
    tables: Array,
    dlogp_dpsi: ArrayLike | None,
    reduce: bool,
) -> tuple[float, Array, Array]:
    """The total score, and each batch row's gradients in its table and in its θ."""
    result = evaluated(flat, theta, tables)
    d_tables = np.zeros(tables.shape)
    if dlogp_dpsi is not None:
        d_tables[...] = np.reshape(dlogp_dpsi, tables.shape)
    # Unreduced, pooled and heterogeneous values count as observations, not as θ.
    d_psi = np.where(np.isin(range(flat.n_dim), flat.hierarchical_dims) | reduce, d_tables, 0)
    with np.errstate(all="ignore"):
        d_tables[..., flat.hierarchical_dims], d_theta = result.pull_back(d_psi)
    consistent = _is_consistent(flat, result, tables)
    return float(result.log_density.sum()) if consistent else -np.inf, d_tables, d_theta


def arranged(
    flat: FlatPopulation, score: float, d_table: Array, d_theta: Array, reduce: bool
) -> tuple[Any, ...]:
    if reduce:
        return score, np.append(d_table[:, flat.hierarchical_dims], d_theta)
    return score, d_table, d_theta


def _is_consistent(flat: FlatPopulation, result: Evaluation, tables: Array) -> bool:
    """Whether the pooled and heterogeneous observations equal what θ says."""
    given, implied = (np.delete(x, flat.hierarchical_dims, axis=2) for x in (tables, result.psi))
    # A sum of covariate effects depends on its order in the last digits.
    tolerance = 1e-12 * np.abs(implied).max(initial=0) if flat.covariates.size else 0
    return bool(np.allclose(given, implied, rtol=0, atol=tolerance))
