"""The linear mixed model that is closest to the real one, as a guide for SAEM.

Write x for link(ψ) in Gaussian-family dimensions and for ψ in all others, so that x = μ + Lz. If
a subject's log-likelihood were quadratic in x with curvature A, its z would be Gaussian with the
covariance Σ = (I + LᵀAL)⁻¹. That Gaussian shapes the proposals, carries the chains along when θ
moves, takes most of the noise out of the score, and gives the information for a Newton step. A poor
A costs time, but leaves the fixed point where it is.
"""

from typing import NamedTuple

import numpy as np

from chi_pk.arrays import Array, Mask
from chi_pk.estimation.stochastic.complete_data import CompleteData, Draws
from chi_pk.numerics.matrices import by_subject, squares

PINNED = 1e4  # A curvature this many times the population's holds a parameter still.


class Score(NamedTuple):
    """The gradient of the log-likelihood and any log-prior in the search coordinates."""

    by_chain: Array  # (n_chains, n_coordinates): independent estimates
    information: Array


class Frame(NamedTuple):
    """μ ``(n_ids, n_dim)`` and L ``(n_ids or 1, n_dim, g)``, after any batch axis."""

    mean: Array
    factor: Array


class WorkingModel:
    """Each subject's curvature A, kept as a running mean.

    Attributes:
        centred: The Gaussian-family effects in which the likelihood's gradient is not to be used.
    """

    def __init__(self, data: CompleteData):
        self._data = data
        self._flat = flat = data.flat
        self.dims, self.columns = flat.gaussian_dims, flat.gaussian_columns
        self.centred: Mask = np.zeros(len(self.dims), dtype=bool)
        self._others = sorted(set(range(data.likelihood.n_effects)) - set(self.columns))
        self._foreign = [dim for term in flat.plan.of("truncated", "own") for dim in term.dims]
        self._links = [
            (link, [dim for dim in self.dims if flat.links[dim] is link])
            for link in dict.fromkeys(flat.links[dim] for dim in self.dims)
            if link is not None
        ]
        # An error parameter's observed curvature may be negative, which a covariance cannot be.
        n_mechanistic = len(data.subjects.submodels.wrt)
        self._errors = [dim for dim in flat.hierarchical_dims if dim >= n_mechanistic]
        self._pooled_errors = sorted(set(range(n_mechanistic, flat.n_dim)) - set(self._errors))
        self._moments = np.zeros(1 + len(self._pooled_errors))
        self.curvature = np.zeros((flat.n_ids, flat.n_dim, flat.n_dim))

    def place(self, thetas: Array, z: Array) -> Frame:
        """The model at a batch of θ, with effects outside the Gaussian family at their mean."""
        centre = np.broadcast_to(z.mean(0), (len(thetas), *z.shape[1:]))
        mean = self._flat.evaluate(thetas, centre).psi
        mean[..., self.dims], own = self._flat.moments(thetas)
        factor = np.zeros((*own.shape[:2], self._flat.n_dim, len(self.dims)))
        factor[:, :, self.dims] = own
        return Frame(mean, factor)

    def learn(self, psi: Array, information: Array, weight: float) -> None:
        """Mix in the information in ψ at some draws."""
        slopes = self._slopes(psi)
        information = information * slopes[..., None] * slopes[..., None, :]
        for dim in self._errors:
            own = np.abs(information[..., dim, dim])
            information[..., dim, :] = information[..., dim] = 0
            information[..., dim, dim] = own
        usable = np.isfinite(information.sum((2, 3), keepdims=True))
        count = usable.sum(0)
        mean = np.where(usable, information, 0).sum(0) / np.maximum(count, 1)
        self.curvature += weight * (count > 0) * (mean - self.curvature)

    def root(self, theta: Array, at: Frame, z: Array) -> Array:
        """A root of each subject's conditional covariance, over all effects."""
        if not self._others:
            return _root(self.curvature, at.factor)
        k, spread = z.shape[2], z.std((0, 1))
        scales = np.ones(k)
        scales[self._others] = (spread + 1e-3 * np.abs(z).mean((0, 1)))[self._others]
        moves = np.eye(k + 1, k, -1)[:, None] * scales * 1e-6
        psi = self._flat.evaluate(np.tile(theta, (k + 1, 1)), z.mean(0) + moves).psi
        factor = np.nan_to_num(psi[1:] - psi[0]).transpose(1, 2, 0) / 1e-6
        factor[..., self.columns] = at.factor
        return scales[:, None] * _root(self.curvature, factor)

    def carry(self, draws: Draws, old: Frame, new: Frame, moved: Array) -> tuple[Array, Array]:
        """``moved`` as the draws' conditional Gaussian moves, and the map's log-determinants."""
        curvature, z = self._held(old), draws.z[..., self.columns]
        slope = (draws.d_psi * self._slopes(draws.psi)).mean(0)[..., None]
        centre = old.mean[..., None] + old.factor @ z.mean(0)[..., None]
        means, roots = [], []
        for mean, factor in (old, new):
            roots.append(root := _root(curvature, factor))
            pull = factor.mT @ (slope + curvature @ (centre - mean[..., None]))
            means.append((root @ (root.mT @ pull))[..., 0])
        change = roots[1] @ np.linalg.inv(roots[0])
        moved = moved.copy()
        moved[..., self.columns] = means[1] + by_subject(
            change, moved[..., self.columns] - means[0]
        )
        return moved, np.log(change.diagonal(0, 1, 2)).sum(1)

    def score(self, x: Array, draws: Draws) -> Score:
        """The score by Fisher's identity: the mean gradient of the complete data's density."""
        data, flat = self._data, self._flat
        steps = 1e-6 * data.reach(x)
        steps[x + steps > data.coordinates.upper] *= -1
        points = x + np.eye(len(x) + 1, len(x), -1) * steps
        thetas = np.array([data.coordinates.to_theta(point) for point in points])
        placed = self.place(thetas, draws.z)
        slopes = Frame._make(np.nan_to_num(((part[1:] - part[0]).T / steps).T) for part in placed)
        # Rounding in a correlation matrix's factor is no dependence on x.
        slopes.factor[[role.kind in ("mean", "pooled") for role in flat.roles]] = 0
        by_chain, information = self._score(draws, Frame._make(part[0] for part in placed), slopes)
        information = _positive(information)
        if data.likelihood.prior is None and data.likelihood.gaussian:
            return Score(by_chain, information)

        # Priors, and densities outside the Gaussian family, are differenced.
        others = data.likelihood.log_prior(thetas)[1]
        d_theta = others[:1].copy()
        if self._foreign:
            d_psi = draws.d_psi * np.isin(np.arange(flat.n_dim), self._foreign)
            d_theta = d_theta + data.population(thetas[0], draws.z, False).pull_back(d_psi)[1]
            for z in draws.z[:2]:
                at = flat.evaluate(thetas, np.broadcast_to(z, (len(thetas), *z.shape)))
                others = others + at.pull_back(np.zeros(at.psi.shape))[1] / 2
        jacobian = data.jacobian(x)
        bends = np.nan_to_num((others[0] - others[1:]) @ jacobian.T / steps[:, None])
        return Score(
            by_chain + d_theta @ jacobian.T, information + _positive((bends + bends.T) / 2)
        )

    def _score(self, draws: Draws, at: Frame, slopes: Frame) -> tuple[Array, Array]:
        """Each chain's score through μ and L, with control variates, and the information.

        ``slopes`` are the derivatives of ``at``. With s the gradient in z of the joint density,
        s·v + div v has mean 0 for any field v(z). Here v is the velocity of ``carry``.
        """
        curvature, n = self._held(at), len(draws.z)
        z, s = draws.z[..., self.columns], draws.d_z[..., self.columns]
        root = _root(curvature, at.factor)
        covariance, reach = root @ root.mT, curvature @ at.factor
        gain = reach @ covariance
        gradient = draws.d_psi * self._slopes(draws.psi)
        gradient[..., self._foreign] = 0
        remainder = gradient - by_subject(gain, s)
        newton = by_subject(covariance, s)
        self._steady_errors(remainder, z, s, newton, covariance)
        total, others = remainder.sum(0), _others_mean(remainder)
        d_mean = slopes.mean.reshape(len(slopes.mean), -1)
        scores = remainder.reshape(n, -1) @ d_mean.T
        marginal = curvature - gain @ reach.mT
        information = d_mean @ by_subject(marginal, slopes.mean).reshape(d_mean.shape).T

        spreading = np.flatnonzero(slopes.factor.any((1, 2, 3)))
        if len(spreading):
            dims, d_factor = self.dims, slopes.factor[spreading][:, :, self.dims]
            left = np.stack([others[..., dims], remainder[..., dims]], 3)
            right, marginal = np.stack([newton, z], 2), marginal[:, dims][:, :, dims]
            gain, mean = gain[:, dims], total[:, dims] / n
            # The likelihood's gradient in Ω is half of `excess`.
            excess = mean[..., None] * mean[:, None] - marginal
            if d_factor.shape[1] == 1:  # All subjects share L.
                left, right = left.swapaxes(1, 2), right.reshape(n, -1, len(dims))
                by_factor = left.reshape(n, len(dims), -1) @ right - gain.sum(0)
                excess = excess.sum(0, keepdims=True)
            else:
                by_factor = left @ right - gain
            flat = d_factor.reshape(len(spreading), -1)
            scores[:, spreading] += by_factor.reshape(n, -1) @ flat.T
            d_omega = d_factor @ at.factor[:, dims].mT
            parts = marginal @ (d_omega + d_omega.mT)
            own = parts.reshape(len(flat), -1) @ parts.mT.reshape(len(flat), -1).T / 2
            # Where Ω is singular, its curvature in L is all that is left.
            values, vectors = np.linalg.eigh(excess)
            shortfall = (vectors * np.maximum(-values, 0)[:, None]) @ vectors.mT
            own += flat @ (shortfall @ d_factor).reshape(flat.shape).T
            information[np.ix_(spreading, spreading)] += own
        return scores, information

    def _steady_errors(
        self, remainder: Array, z: Array, s: Array, newton: Array, covariance: Array
    ) -> None:
        """Take from the scores of the RUV what follows the draws' distances from their means."""
        away, smooth = z - _others_mean(z + newton), ~self.centred
        variate = np.vecdot(s * smooth, away - by_subject(covariance, away))
        variate += (1 - covariance.diagonal(0, 1, 2)) @ smooth
        deviation, own = variate - variate.mean(0), remainder[..., self._pooled_errors]
        # The coefficients are those of a regression in earlier iterations.
        slopes = np.nan_to_num(self._moments[1:] / self._moments[0], posinf=0, neginf=0)
        remainder[..., self._pooled_errors] -= variate[..., None] * slopes
        moments = np.append(np.vdot(deviation, variate), np.tensordot(deviation, own, 2))
        self._moments = 0.7 * self._moments + np.nan_to_num(moments / moments[0])

    def _slopes(self, psi: Array) -> Array:
        slopes = np.ones(psi.shape)
        for link, dims in self._links:
            slopes[..., dims] = link.slope(psi[..., dims])
        return slopes

    def _held(self, at: Frame) -> Array:
        """A, but so large for centred effects that they get the classical SAEM."""
        if not self.centred.any():
            return self.curvature
        variance = squares(at.factor)
        chosen = np.isin(np.arange(variance.shape[1]), np.array(self.dims)[self.centred])
        extra = np.where(chosen & (variance > 0), PINNED / variance, 0)
        return self.curvature + extra[..., None] * np.eye(len(chosen))


def _others_mean(values: Array) -> Array:
    """For each chain. Its own draw must not enter the coefficient of a control variate."""
    return (values.sum(0) - values) / (len(values) - 1)


def _positive(matrix: Array) -> Array:
    """A symmetric matrix with its negative curvatures turned over."""
    scale = np.sqrt(np.abs(matrix.diagonal()))
    scale[scale == 0] = 1
    values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
    vectors *= scale[:, None]
    return (vectors * np.abs(values)) @ vectors.T


def _root(curvature: Array, factor: Array) -> Array:
    """The lower triangular R with RRᵀ = (I + LᵀAL)⁻¹."""
    precision = factor.mT @ curvature @ factor
    # The factor above 1 keeps rounding from making it indefinite.
    precision += np.eye(factor.shape[2]) * (1 + 1e-12 * precision)
    return np.linalg.inv(np.linalg.cholesky(precision[:, ::-1, ::-1])).mT[:, ::-1, ::-1]
