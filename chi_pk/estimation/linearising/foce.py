"""First-order conditional estimation: FOCEI with each residual variance held at z = 0."""

from typing import Self

import numpy as np

from chi_pk.arrays import Array, Indices, positions_of
from chi_pk.estimation.linearising import focei
from chi_pk.estimation.linearising.cohort import Cohort, Dimensions, Scores
from chi_pk.estimation.linearising.expansion import Marginal
from chi_pk.estimation.linearising.gaussian_samples import gaussian_samples
from chi_pk.estimation.linearising.modes import Probe
from chi_pk.likelihood.subjects import SubjectLikelihoods
from chi_pk.numerics.matrices import times


class HeldCohort(Cohort):
    """A cohort whose samples keep the variances that they have at the centre."""

    def __init__(
        self, subjects: SubjectLikelihoods, dims: Dimensions, centre: Array, factor: Array
    ):
        super().__init__(subjects, dims, centre, factor)
        held = gaussian_samples(self, centre[None])
        self.weight, self.constant = held.weight, held.constant
        self.d_log_variance = held.d_log_variance

    def select(self, rows: Indices) -> Self:
        part = super().select(rows)
        samples = positions_of(self.subjects.schedule.sample_starts, rows)
        part.weight, part.constant = self.weight[samples], self.constant[samples]
        part.d_log_variance = self.d_log_variance[:, samples]
        return part

    def score(self, phi: Array) -> Scores:
        """As for any cohort, but ``f`` holds the residuals, and the input is the mean, by φ."""
        samples = gaussian_samples(self, phi)
        weighted = self.weight * samples.residual
        terms = -0.5 * (weighted * samples.residual + self.constant)
        parts = np.concatenate([terms[None], weighted * samples.d_mean])
        values, gradients = self.subjects.summed(parts, self.subjects.submodels.wrt)
        ones = np.ones(phi.shape)
        return Scores(
            -values, -gradients, samples.psi, ones, samples.residual, samples.d_mean, parts[1:]
        )

    def inputs(self, scores: Scores) -> Array:
        return scores.sensitivities[None, self.dims.random, 0]

    def weights(self, scores: Scores) -> Array:
        return self.weight[None, None]

    def pull_back(self, scores: Scores, d_inputs: Array, weights: Array, d_weights: Array) -> Array:
        return self.subjects.totals(np.einsum("drn,rn->dn", scores.sensitivities, d_inputs[0])).T


def marginal(cohort: HeldCohort, modes: Probe) -> Marginal:
    """The objective and its exact gradient."""
    held, adjoint, d_weights = focei.with_adjoint(cohort, modes)
    residual, own = modes.scores.f[0], cohort.inputs(modes.scores)[0]
    along = np.add.reduce(own * times(cohort.factor, adjoint).T.take(cohort.owners, 1))
    d_log_variance = 1 - cohort.weight * (residual * (residual + along) + d_weights[0, 0])
    through = cohort.subjects.totals(d_log_variance * cohort.d_log_variance).T
    return held._replace(d_centre=held.d_centre + through)
