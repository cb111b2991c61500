"""What all posteriors share: a prior over the top level, and a likelihood inside its support."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pints

from chi_pk.arrays import Array, Mask
from chi_pk.densities.base import BatchDensity
from chi_pk.densities.joint import Joint
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.likelihood.priors import as_batch
from chi_pk.likelihood.subjects import SubjectLikelihoods


class PosteriorDensity(BatchDensity):
    """A likelihood plus a prior over its last parameters, or over all."""

    #: The model and data, if the model has a mixture and random effects.
    #:
    #: :meta private:
    mixture: Likelihood | None = None
    #: The parameters whose priors reach below 0, where the equations do not let them go.
    #:
    #: :meta private:
    cut_at_zero: Sequence[str] = ()

    def __init__(self, log_likelihood: Any, log_prior: pints.LogPrior):
        self.data_term, self.batch_prior = log_likelihood, as_batch(log_prior)
        self._log_prior, self._first = log_prior, -log_prior.n_parameters()

    def get_log_prior(self) -> pints.LogPrior:
        """The prior."""
        return self._log_prior

    def batch_scores(self, points: Array) -> Array:
        scores = self.batch_prior.values(points[:, self._first :])
        if (inside := _rows_inside(scores)) is not None:
            scores[inside] += self.data_term.evaluate_batch(points[inside])
        return scores

    def batch_gradients(self, points: Array) -> tuple[Array, Array]:
        gradients, top = np.zeros(points.shape), np.s_[:, self._first :]
        scores, gradients[top] = self.batch_prior.values_and_gradients(points[top])
        self.add_likelihood(points, scores, gradients)
        return scores, gradients

    def add_likelihood(self, points: Array, scores: Array, gradients: Array) -> None:
        """Add to a prior's scores and gradients, in the rows where it has a density.

        :meta private:
        """
        if (inside := _rows_inside(scores)) is not None:
            own, slopes = self.data_term.evaluateS1_batch(points[inside])
            scores[inside] += own
            gradients[inside] += slopes

    def scores_without_data(self, points: Array) -> Array:
        """The prior, plus any population model's term.

        :meta private:
        """
        return self.batch_prior.values(points[:, self._first :])

    def individual_parameters(self, points: Array) -> Array:
        """ψ as ``(B, n_ids, n_dim)``.

        :meta private:
        """
        return points[:, None]

    def support(self) -> tuple[Array, Array]:
        """The ends that the model itself sets, if there is no ``open_joint`` to tell them.

        :meta private:
        """
        ends = np.full(self.n_parameters(), np.inf)
        return -ends, ends

    def open_joint(self) -> Joint | None:
        """The hierarchy inside, unless a user's subclass has changed the score.

        :meta private:
        """
        return None

    def open_subjects(self) -> SubjectLikelihoods | None:
        """The likelihoods inside, if they are one batch and no subclass has changed the score.

        :meta private:
        """
        subjects = joint.subjects if (joint := self.open_joint()) else None
        return subjects if isinstance(subjects, SubjectLikelihoods) else None

    def has_exact_parts(self) -> bool:
        return self.batch_prior.differentiable and self.data_term.differentiable

    def failure(self, point: Array, gradient: bool) -> str | None:
        if self.scores_without_data(point)[0] == -np.inf or self.data_term.is_overridden():
            return None
        return self.data_term.failure(point, gradient)

    def loosened(self) -> Self:
        if self.is_overridden() or not isinstance(self.data_term, BatchDensity):
            return self
        twin = copy.copy(self)
        twin.data_term = self.data_term.loosened()
        return twin


def _rows_inside(log_priors: Array) -> slice | Mask | None:
    """An index of the rows inside the prior's support, or ``None`` if there are none."""
    inside = log_priors > -np.inf
    count = np.count_nonzero(inside)
    return None if count == 0 else slice(None) if count == len(inside) else inside
