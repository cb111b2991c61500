"""How covariates change the parameters of a population model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chi_pk.arrays import Array, Indices
from chi_pk.components.population.base import labels, numbered
from chi_pk.components.population.flattening import covariate_rows


class CovariateModel:
    """Gives each individual its own population parameters ϑ_i, from θ, β and its covariates.

    It acts on a selection of (kind, dimension) pairs, at first ``[[0, 0]]``, and has a β for each
    pair and covariate. A subclass gives ``compute_population_parameters(parameters,
    pop_parameters, covariates)``, and is differenced unless it gives ``compute_sensitivities``.
    """

    def __init__(self, n_cov: int = 1, cov_names: Sequence[Any] | None = None):
        if n_cov < 1:
            raise ValueError(f"A covariate model needs at least 1 covariate, not {n_cov}.")
        self._n_cov = int(n_cov)
        CovariateModel.set_covariate_names(self, cov_names)
        self._select([[0, 0]])

    def n_covariates(self) -> int:
        """The number of covariates."""
        return self._n_cov

    def get_covariate_names(self) -> list[str]:
        """The names of the covariates."""
        return list(self._cov_names)

    def set_covariate_names(self, names: Sequence[Any] | None = None) -> None:
        """Name the covariates. ``None`` restores ``Cov. 1``, ``Cov. 2`` and so on."""
        if names is None:
            names = numbered("Cov.", self._n_cov)
        self._cov_names = labels(names, self._n_cov, "covariates")

    def n_parameters(self) -> int:
        """The number of β."""
        return len(self._parameter_names)

    def get_parameter_names(self, exclude_cov_names: bool = False) -> list[str]:
        """The names of the β, pair by pair and then by covariate."""
        if exclude_cov_names:
            return list(self._parameter_names)
        covariates = self.get_covariate_names()
        return [
            f"{name} {covariates[index % len(covariates)]}"
            for index, name in enumerate(self._parameter_names)
        ]

    def set_parameter_names(
        self, names: Sequence[Any] | None = None, mask_names: bool = False
    ) -> None:
        """Set the part of each name before the covariate's. ``mask_names`` has no effect."""
        self._parameter_names = (
            self._default_names(self.n_parameters())
            if names is None
            else labels(names, self.n_parameters(), "parameters")
        )

    def get_set_population_parameters(self) -> tuple[Indices, Indices]:
        """The kinds and the dimensions of the selected pairs."""
        return self._pairs[:, 0].copy(), self._pairs[:, 1].copy()

    def set_population_parameters(self, *args: Any, **kwargs: Any) -> None:
        """``(indices)``: select the ``[kind, dimension]`` pairs that covariates act on."""
        raise NotImplementedError

    def compute_population_parameters(self, *args: Any, **kwargs: Any) -> Array:
        """``(parameters, pop_parameters, covariates)``: ϑ, as ``(n_ids, n_kinds, n_dim)``."""
        raise NotImplementedError

    def compute_sensitivities(self, *args: Any, **kwargs: Any) -> tuple[Array, Array]:
        """``(parameters, pop_parameters, covariates, dlogp_dvartheta)``: ``(d_theta, d_beta)``."""
        raise NotImplementedError

    def _default_names(self, n_parameters: int) -> list[str]:
        return [f"Param. {index // self._n_cov + 1}" for index in range(n_parameters)]

    def _select(self, indices: ArrayLike) -> None:
        self._pairs = np.unique(index_pairs(indices), axis=0)
        self._parameter_names = self._default_names(len(self._pairs) * self._n_cov)


class LinearCovariateModel(CovariateModel):
    """ϑ_i = θ + Σ_c β_c·x_ic for the selected parameters, and ϑ_i = θ for the others."""

    def set_population_parameters(self, indices: ArrayLike) -> None:
        """Select ``[kind, dimension]`` pairs. They are sorted, and the names are reset."""
        self._select(indices)

    def compute_population_parameters(
        self, parameters: ArrayLike, pop_parameters: ArrayLike, covariates: ArrayLike
    ) -> Array:
        """ϑ as ``(n_ids, n_kinds, n_dim)``, given β and the ``(n_kinds, n_dim)`` array θ."""
        beta, theta, rows = self._checked(parameters, pop_parameters, covariates)
        own = np.tile(theta, (len(rows), 1, 1))
        own[:, *self._pairs.T] += rows @ beta.reshape(-1, self._n_cov).T
        return own

    def compute_sensitivities(
        self,
        parameters: ArrayLike,
        pop_parameters: ArrayLike,
        covariates: ArrayLike,
        dlogp_dvartheta: ArrayLike,
    ) -> tuple[Array, Array]:
        """The flat gradients in θ and in β, given the gradient in ϑ."""
        _, theta, rows = self._checked(parameters, pop_parameters, covariates)
        upstream = np.asarray(dlogp_dvartheta, dtype=float).reshape(-1, *theta.shape)
        return upstream.sum(0).ravel(), (upstream[:, *self._pairs.T].T @ rows).ravel()

    def _checked(
        self, parameters: ArrayLike, pop_parameters: ArrayLike, covariates: ArrayLike
    ) -> tuple[Array, Array, Array]:
        theta, beta = np.asarray(pop_parameters, dtype=float), np.asarray(parameters, dtype=float)
        if theta.ndim != 2 or beta.size != self.n_parameters():
            raise ValueError(
                f"Give {self.n_parameters()} parameters, and population parameters shaped "
                f"(n_kinds, n_dim), not the shapes {beta.shape} and {theta.shape}."
            )
        n_ids = np.size(covariates) // self._n_cov
        return beta, theta, covariate_rows(covariates, n_ids, self._n_cov)


def index_pairs(indices: ArrayLike) -> Indices:
    """``[kind, dimension]`` pairs as an ``(n, 2)`` array."""
    pairs = np.asarray(indices, dtype=np.int64)
    if pairs.size and pairs.shape[-1:] != (2,):
        raise ValueError(f"Give a list of [kind, dimension] pairs, not {pairs.tolist()}.")
    return pairs.reshape(-1, 2)
