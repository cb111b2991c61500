"""A posterior on the whole of real space, which is what gradient-based samplers need."""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from chi_pk.arrays import Array, Indices, Mask
from chi_pk.densities.individual import LogPosterior
from chi_pk.densities.joint import Joint
from chi_pk.densities.posterior import PosteriorDensity
from chi_pk.numerics.transforms import Transform


class Layout(NamedTuple):
    """Where things are in a point."""

    top: Indices  # The population-level coordinates; all, for a single individual.
    bottom: Indices  # (n_ids, n_hierarchical_dim); (0, 0) if there is no such block.
    gaussian: Mask  # For each column of `bottom`: whether it can be recentred.


class Unconstrained:
    """A log-posterior over free coordinates U, in the order of its own vector X.

    Each parameter is mapped onto the part of its prior's support that the model can take, and a
    correlation matrix is built from partial correlations. Gaussian-family individuals are held on
    their link scale, at first centred or not as their model says. Arguments are batches,
    ``(B, n_parameters)``. Nothing warns, and no score is NaN.

    Attributes:
        n_parameters: The length of a point.
        layout: Which coordinates are at which level.
        weights: For each column of ``layout.bottom``: 1 if centred, 0 if not, or in between.
        differentiable: Whether ``values_and_gradients`` may be relied on.
    """

    def __init__(self, log_posterior: PosteriorDensity):
        self._posterior, self._prior = log_posterior, log_posterior.batch_prior
        self.n_parameters: int = log_posterior.n_parameters()
        self.differentiable: bool = log_posterior.differentiable
        ids = log_posterior.get_id()
        top = np.arange(self.n_parameters)
        if isinstance(ids, list):
            top = top[[label is None for label in ids]]
        self.layout = Layout(top, np.empty((0, 0), np.int64), np.empty(0, bool))
        self.weights: Array = np.empty(0)
        self.anchors: Array | None = None
        blocks = list(self._prior.correlation_blocks)

        # The transform keeps the prior's bounds, so a plain posterior need not test them again.
        self._is_plain = type(log_posterior) is LogPosterior
        # The hierarchy in the posterior's own form and in this one, unless it must stay opaque.
        self._declared = self._joint = log_posterior.open_joint()
        if self._declared is None:
            lower, upper = log_posterior.support()
            if log_posterior.is_overridden():  # A user's subclass may have moved the ends.
                lower, upper = PosteriorDensity.support(log_posterior)
        else:
            flat = self._declared.flat
            bottom = np.arange(self._declared.n_bottom).reshape(flat.n_ids, flat.n_hierarchical_dim)
            gaussian = np.isin(np.arange(flat.n_hierarchical_dim), flat.gaussian_columns)
            self.layout = Layout(top, bottom, gaussian)
            lower, upper = self._hold(self._declared, flat.weights).support()
            blocks = flat.correlation_blocks + blocks
        self._transform = self._transform_within(lower.copy(), upper.copy(), blocks)

    def recentred(self, weights: ArrayLike, anchors: Array | None = None) -> Self:
        """The same posterior with each Gaussian-family dimension in another form.

        ``weights`` is a number, or one for each column of ``layout.bottom``. With link(ψ) = μ + σz
        a coordinate is wμ + σʷz: 1 is centred, and 0 is non-centred. With ``anchors`` the form
        follows σ, as ``GaussianBlock`` says.
        """
        other: Self = copy.copy(self)
        if self._declared is not None:
            other._hold(self._declared, weights, anchors)
        return other

    def convert(self, free: Array, other: Self) -> Array:
        """The same points in the coordinates of ``other``, a recentred form of this target."""
        converted = free.copy()
        if self._joint is not None and other._joint is not None:
            theta, bottom = self._joint.split(self._constrain(free))
            moved = self._joint.flat.convert(theta, bottom, other._joint.flat)
            gaussian = self.layout.gaussian
            converted[:, self.layout.bottom[:, gaussian]] = moved[..., gaussian]
        return converted

    @np.errstate(all="ignore")
    def values(self, free: Array) -> Array:
        """The log-density of U: the posterior plus the log of the Jacobian determinant."""
        points, log_volume, _ = self._transform.constrain(free)
        if self._joint is None:
            return _finite(self._posterior.evaluate_batch(points) + log_volume)
        base = self._prior.values(points[:, self._joint.n_bottom :]) + log_volume
        return _finite(self._joint.values(points, base))

    @np.errstate(all="ignore")
    def values_and_gradients(self, free: Array) -> tuple[Array, Array]:
        """``values`` and their gradients. Where either fails they are ``-inf`` and 0."""
        points, log_volume, pull_back = self._transform.constrain(free)
        if self._is_plain:
            scores, gradients = self._prior.within_bounds(points, log_volume)
            self._posterior.add_likelihood(points, scores, gradients)
        elif self._joint is None:
            scores, gradients = self._posterior.evaluateS1_batch(points)
            scores = scores + log_volume
        else:
            n_bottom = self._joint.n_bottom
            base, d_prior = self._prior.within_bounds(points[:, n_bottom:], log_volume)
            scores, gradients = self._joint.values_and_gradients(points, base)
            gradients[:, n_bottom:] += d_prior
        gradients = pull_back(gradients)
        # Dot products are the cheapest test for NaN and infinity.
        if not math.isfinite(scores.dot(scores) + np.vdot(gradients, gradients)):
            failed = ~(np.isfinite(scores) & np.isfinite(gradients).all(1))
            scores[failed], gradients[failed] = -np.inf, 0
        return scores, gradients

    @np.errstate(all="ignore")
    def at_top(
        self, free: Array, likelihood: Callable[[Array], tuple[Array, Array]]
    ) -> tuple[Array, Array]:
        """``values_and_gradients`` of the top level alone, under a marginal likelihood of θ."""
        top, whole = self.layout.top, np.zeros((len(free), self.n_parameters))
        whole[:, top] = free
        points, log_volume, pull_back = self._transform.constrain(whole)
        prior, d_prior = self._prior.within_bounds(points[:, top], log_volume)
        values, slopes = likelihood(points[:, top])
        gradients = np.zeros(whole.shape)
        gradients[:, top] = d_prior + slopes
        gradients = pull_back(gradients)[:, top]
        fine = np.isfinite(prior + values + gradients.sum(axis=1))
        return np.where(fine, prior + values, -np.inf), np.where(fine[:, None], gradients, 0.0)

    @np.errstate(all="ignore")
    def log_prior(self, free: Array) -> Array:
        """All of ``values`` but the data: prior, population model and Jacobian.

        Its integral is below 1 if the prior reaches outside the values that the model can take.
        """
        points, log_volume, _ = self._transform.constrain(free)
        if self._joint is not None:
            prior = self._prior.values(points[:, self._joint.n_bottom :])
            prior = prior + self._joint.population(points).log_density
        else:
            prior = self._posterior.scores_without_data(points)
        return _finite(prior + log_volume)

    @np.errstate(all="ignore")
    def prior_and_likelihood(self, free: Array) -> tuple[Array, Array]:
        """``log_prior``, and the data's part of ``values``, which is ``-inf`` where that is."""
        prior = self.log_prior(free)
        return prior, _finite(self.values(free) - prior)

    @np.errstate(all="ignore")
    def by_individual(self, free: Array, power: float) -> Array:
        """``(B, n_ids)`` terms of a Gaussian hierarchy's density, with the data's to this power."""
        assert self._joint is not None
        population, subjects = self._joint.population(self._constrain(free)), self._joint.subjects
        data = subjects.values(population.psi, subjects.submodels.wrt)
        return _finite(population.log_densities + power * data)

    @property
    def has_shared_spread(self) -> bool:
        """Whether several dimensions have one SD, as a parameter's occasions do."""
        if self._joint is None:
            return False
        flat = self._joint.flat
        roles = flat.roles + [role for role, _ in flat.fixed]
        return any(role.kind == "sd" and len(role.dims) > 1 for role in roles)

    @property
    def has_tempered_gradient(self) -> bool:
        """Whether ``tempered`` works."""
        is_opaque = self._joint is None and len(self.layout.top) < self.n_parameters
        return self.differentiable and not is_opaque

    @np.errstate(all="ignore")
    def tempered(self, free: Array, power: float) -> tuple[Array, Array, Array]:
        """``prior_and_likelihood``, and the gradient with the likelihood to this power."""
        points, log_volume, pull_back = self._transform.constrain(free)
        n_bottom = self.layout.bottom.size
        prior, d_prior = self._prior.values_and_gradients(points[:, n_bottom:])
        if self._joint is None:
            scores, gradients = self._posterior.evaluateS1_batch(points)
            data, gradients = scores - prior, power * (gradients - d_prior)
        else:
            population = self._joint.population(points)
            prior += population.log_density
            data, gradients = np.full(len(free), -np.inf), np.zeros(population.psi.shape)
            if (inside := prior > -np.inf).any():
                own, slopes = self._joint.subjects.values_and_gradients(population.psi[inside])
                data[inside], gradients[inside] = own.sum(axis=1), power * slopes
            gradients = self._joint.join(*population.pull_back(gradients)[::-1])
        gradients[:, n_bottom:] += d_prior
        gradients = pull_back(gradients)
        failed = ~(np.isfinite(data) & np.isfinite(gradients).all(1))
        data[failed], gradients[failed] = -np.inf, 0
        return _finite(prior + log_volume), data, gradients

    def to_model(self, free: Array) -> Array:
        """The posterior's own vectors X."""
        return _reformed(self._constrain(free), self._joint, self._declared)

    @np.errstate(all="ignore")
    def from_model(self, points: ArrayLike) -> Array:
        """The inverse of ``to_model``. A point outside the support is not finite."""
        points = np.asarray(points, dtype=float)
        return self._transform.release(_reformed(points, self._declared, self._joint))

    def location_and_scale(self, free: Array) -> tuple[Array, Array]:
        """The population's μ and σ for each of ``layout.bottom``; NaN if it is not Gaussian."""
        location, scale = np.full((2, len(free), *self.layout.bottom.shape), np.nan)
        if self._joint is not None:
            mean, factor = self._joint.flat.moments(self._joint.split(self._constrain(free))[0])
            location[..., self.layout.gaussian] = mean
            scale[..., self.layout.gaussian] = np.linalg.norm(factor, axis=-1)
        return location, scale

    def _hold(self, declared: Joint, weights: ArrayLike, anchors: Array | None = None) -> Joint:
        flat = declared.flat.recentred(weights, anchors)
        self._joint = Joint(declared.subjects, flat, declared.psi_lower)
        self.weights, self.anchors = flat.weights, anchors
        return self._joint

    @np.errstate(all="ignore")
    def _constrain(self, free: Array) -> Array:
        return self._transform.constrain(free)[0]

    def _transform_within(self, lower: Array, upper: Array, blocks: list[Indices]) -> Transform:
        """The transform onto these bounds and the prior's. ``blocks`` index the top level."""
        top = self.layout.top
        lower[top] = np.maximum(lower[top], self._prior.lower)
        upper[top] = np.minimum(upper[top], self._prior.upper)
        if (lower >= upper).any():
            names = np.array(self._posterior.get_parameter_names())[lower >= upper].tolist()
            raise ValueError(
                f"The prior of {names} allows no value that the model can take. Standard "
                "deviations must be positive."
            )
        whole, taken = [], np.zeros(self.n_parameters, bool)
        for block in (top[block] for block in blocks):
            # A matrix whose prior narrows some entry is mapped entry by entry.
            if ((lower[block] <= -1) & (upper[block] >= 1) & ~taken[block]).all():
                whole.append(block)
                taken[block] = True
        return Transform(lower, upper, whole)


def _reformed(points: Array, source: Joint | None, target: Joint | None) -> Array:
    if source is None or target is None:
        return points
    theta, bottom = source.split(points)
    return source.join(theta, source.flat.convert(theta, bottom, target.flat))


def _finite(scores: Array) -> Array:
    return np.where(np.isfinite(scores), scores, -np.inf)
