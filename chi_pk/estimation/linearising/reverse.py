"""Conditional methods with networks: forward sensitivities in the random dimensions alone.

The search for the modes needs no more. What the gradient in θ needs of the other mechanistic
dimensions is always a weighted sum of the predictions, which reverse mode gives.
"""

import copy
from collections.abc import Callable
from typing import Self

import numpy as np

from chi_pk.arrays import Array
from chi_pk.estimation.linearising.cohort import Cohort, Dimensions, Scores
from chi_pk.estimation.linearising.expansion import Marginal
from chi_pk.estimation.linearising.modes import Probe
from chi_pk.likelihood.subjects import SubjectLikelihoods


class ReverseCohort(Cohort):
    """Its gradients are 0 in the reversed dimensions until they are completed."""

    is_complete = False

    def __init__(
        self, subjects: SubjectLikelihoods, dims: Dimensions, centre: Array, factor: Array
    ):
        super().__init__(subjects, dims, centre, factor)
        self.wrt = dims.forward

    def completed(self) -> Self:
        """The same, with whole gradients."""
        twin = copy.copy(self)
        twin.is_complete = True
        return twin

    def score(self, phi: Array) -> Scores:
        scores = super().score(phi)
        if self.is_complete:
            self.complete(scores)
        return scores

    def complete(self, scores: Scores) -> None:
        """Fill in the gradients."""
        d_f = self.subjects.derivatives(scores.f, scores.psi)[1]
        own = self._pull_back(scores.psi, -d_f)
        failed = (scores.value == np.inf) | ~np.isfinite(own.sum(2))
        own[failed], scores.value[failed] = 0.0, np.inf
        scores.gradient[...] += own

    def _through_solver(self, scores: Scores, seeds: Array) -> Array:
        return self.subjects.pull_back(scores.psi, seeds)

    def _pull_back(self, psi: Array, seeds: Array) -> Array:
        """``(R, N, d)``: the gradient of the sums of seeds × predictions, where it is reversed."""
        result = np.zeros(psi.shape)
        result[..., : self.dims.n_mechanistic] = self.subjects.pull_back(psi, seeds)
        # Every dimension with a link is in the Gaussian family, so the rest have φ = ψ.
        result[..., self.dims.random] = 0.0
        return result


def in_reverse(marginal: Callable[[Cohort, Probe], Marginal]) -> Callable[..., Marginal]:
    """The same marginal for a ``ReverseCohort``. It completes the modes in place."""

    def completing(cohort: ReverseCohort, modes: Probe) -> Marginal:
        before = modes.scores.gradient.copy()
        cohort.complete(modes.scores)
        added = modes.scores.gradient - before
        steps = modes.stencil.steps[:, None]
        modes.hessian[...] += (added[1:] - added[0]).transpose(1, 2, 0) / steps
        modes.joint[modes.scores.value.max(0) == np.inf] = np.inf
        return marginal(cohort.completed(), modes)

    return completing
