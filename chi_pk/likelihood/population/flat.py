"""The batch interface of a population.

Shapes, for B parameter vectors and S individuals:

- ``theta``: ``(B, n_parameters)``, the plan's free parameters.
- ``bottom``: ``(B, S, n_hierarchical_dim)``, the individuals' own coordinates. They are those of
  the model (ψ where centred, η where not) until ``recentred`` chooses others. After
  ``recentred(0)`` they are the standard normal z of link(ψ) = μ + Lz in every Gaussian-family
  dimension.
- ``psi``: ``(B, S, n_dim)``, the individual parameters, pooled and heterogeneous ones included.

Nothing here raises or warns for parameters outside their support: a density is then ``-inf``, and
other results may be NaN.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from chi_pk.arrays import Array, Indices, row_sums
from chi_pk.likelihood.population.arrangement import Arrangement


class Evaluation(NamedTuple):
    """A flat model at one batch.

    ``pull_back(d_psi, with_density=True)`` takes the gradient in ψ of any function, such as the
    subjects' log-likelihoods. It returns ``(d_bottom, d_theta)``: the gradient of that function
    plus, if ``with_density``, of ``log_density``. Call it under ``np.errstate(all="ignore")``.
    """

    psi: Array
    log_density: Array  # (B,): of the bottom level. Never NaN; -inf also where ψ is undefined.
    log_densities: Array  # (B, S): the same by individual, but NaN outside the support.
    pull_back: Callable[..., tuple[Array, Array]]


class Individuals(NamedTuple):
    """Draws from a population."""

    bottom: Array
    psi: Array


class FlatPopulation(Arrangement):
    """A population model for given individuals, as a few array operations. It never changes.

    ``Arrangement`` lists its attributes: the sizes, links, roles and supports.
    """

    def of(self, individuals: Indices) -> "FlatPopulation":
        """For the individuals at these positions. For ``sample`` they may differ by θ."""
        return FlatPopulation(self.plan, self.covariates[individuals], self.weights)

    def recentred(self, weights: ArrayLike, anchors: Array | None = None) -> "FlatPopulation":
        """The same model, with Gaussian-family individuals held in another form.

        ``weights`` is a number, or one for each bottom-level column: 0 holds z, 1 holds link(ψ),
        and a weight in between holds wμ + σʷz. Other families ignore theirs, and a dimension whose
        SD is fixed at 0 stays non-centred. ``anchors`` are as for ``GaussianBlock``.
        """
        chosen = np.full(self.n_hierarchical_dim, weights, dtype=float)
        if not ((chosen >= 0) & (chosen <= 1)).all():
            raise ValueError(f"Weights must lie between 0 and 1, not {chosen.tolist()}.")
        chosen[[self.hierarchical_dims.index(dim) for dim in self.idle_dims]] = 0
        return FlatPopulation(self.plan, self.covariates, chosen, anchors)

    @np.errstate(all="ignore")
    def evaluate(self, theta: Array, bottom: Array, separately: bool = False) -> Evaluation:
        """ψ, the density of ``bottom``, and the pull-back of gradients.

        A user's own model is asked for each individual's density only if ``separately``; else
        ``log_densities`` has its total under the first.
        """
        n_rows, n_ids = len(theta), self.n_ids
        values, shared, parameters = self.parameters_at(theta)
        psi = np.empty((n_rows, n_ids, self.n_dim), like=theta)
        by_dim = psi.transpose(2, 0, 1)
        columns = bottom.transpose(2, 0, 1).copy()
        if pooled := self.pooled:
            by_dim[pooled.dims] = parameters[pooled.parameters]
        for dims, sources in self.heterogeneous:
            if sources.shape[1] != n_ids:
                raise ValueError(
                    f"The heterogeneous model has {sources.shape[1]} individuals, not {n_ids}. "
                    "Call set_n_ids."
                )
            by_dim[dims] = values[sources].mT
        passes = []
        log_densities = None
        for block, place in self.blocks:
            result = block.evaluate(
                parameters[place.parameters], columns[place.columns], separately
            )
            by_dim[place.dims] = result.psi
            own = result.log_densities
            log_densities = own if log_densities is None else log_densities + own
            passes.append((result, place))
        if log_densities is None:
            log_densities = np.zeros((n_rows, n_ids))
        log_density = np.fmax(row_sums(log_densities), -np.inf)
        for result, _ in passes:
            if result.failed is not None:
                log_density[result.failed] = -np.inf

        def pull_back(d_psi: Array, with_density: bool = True) -> tuple[Array, Array]:
            d_by_dim = d_psi.transpose(2, 0, 1)
            d_parameters = np.empty((self.n_slots, n_rows, n_ids))
            d_bottom = np.empty(bottom.shape)
            d_columns = d_bottom.transpose(2, 0, 1)
            if pooled:
                d_parameters[pooled.parameters] = d_by_dim[pooled.dims]
            for result, place in passes:
                d_columns[place.columns] = result.pull_back(
                    d_by_dim[place.dims], d_parameters[place.parameters], with_density
                )
            direct = [
                effect.pull_back(values, shared, d_parameters) for effect in self.looped_effects
            ]
            for dims, sources in self.heterogeneous:
                direct.append(np.zeros(values.shape))
                direct[-1][sources] = d_by_dim[dims].mT
            d_theta = self.design.pull_back(d_parameters)
            for d_values in direct:
                d_theta += d_values[: self.n_parameters].T
            return d_bottom, d_theta

        return Evaluation(psi, log_density, log_densities, pull_back)

    @np.errstate(all="ignore")
    def sample(self, theta: Array, rng: np.random.Generator) -> Individuals:
        """``n_ids`` new individuals for each θ; NaN where θ describes no distribution.

        Heterogeneous dimensions are whole individuals of θ, drawn with replacement.
        """
        n_rows, n_ids = len(theta), self.n_ids
        values, _, parameters = self.parameters_at(theta)
        bottom = np.empty((n_rows, n_ids, self.n_hierarchical_dim))
        psi = np.empty((n_rows, n_ids, self.n_dim))
        columns, by_dim = bottom.transpose(2, 0, 1), psi.transpose(2, 0, 1)
        if pooled := self.pooled:
            by_dim[pooled.dims] = parameters[pooled.parameters]
        z = []
        heterogeneous = iter(self.heterogeneous)
        others = iter(self.blocks[self.gaussian_block is not None :])
        # Term by term, so that one generator serves the submodels in their order.
        for term in self.plan.terms:
            if term.family == "gaussian":
                z.append(rng.standard_normal((n_rows, n_ids, len(term.dims))).transpose(2, 0, 1))
            elif term.family == "heterogeneous":
                dims, sources = next(heterogeneous)
                chosen = rng.integers(sources.shape[1], size=(n_rows, n_ids))
                by_dim[dims] = values[sources[:, chosen], np.arange(n_rows)[:, None]]
            elif term.family != "pooled":
                block, place = next(others)
                drawn = block.sample(parameters[place.parameters], n_ids, rng)
                columns[place.columns], by_dim[place.dims] = drawn
        if self.gaussian_block:
            place = self.blocks[0][1]
            drawn = self.gaussian_block.draw(parameters[place.parameters], np.concatenate(z))
            columns[place.columns], by_dim[place.dims] = drawn
        return Individuals(bottom, psi)

    @np.errstate(all="ignore")
    def convert(self, theta: Array, bottom: Array, other: "FlatPopulation") -> Array:
        """The same individuals as ``other`` holds them, which is this model in another form."""
        converted = bottom.copy()
        if self.gaussian_block and other.gaussian_block:
            place = self.blocks[0][1]
            parameters = self.parameters_at(theta)[2][place.parameters]
            columns = converted.transpose(2, 0, 1)
            z = self.gaussian_block.standardise(parameters, columns[place.columns])
            columns[place.columns] = other.gaussian_block.place(parameters, z)[0]
        return converted

    @np.errstate(all="ignore")
    def moments(self, theta: Array) -> tuple[Array, Array]:
        """μ and the lower triangular L of link(ψ) = μ + Lz, over the g ``gaussian_dims``.

        They are ``(B, S, g)`` and ``(B, S, g, g)``, with 1 for S if there are no covariates.
        """
        if not self.gaussian_block:
            return np.empty((len(theta), 1, 0)), np.empty((len(theta), 1, 0, 0))
        return self.gaussian_block.moments(
            self.parameters_at(theta)[2][self.blocks[0][1].parameters]
        )
