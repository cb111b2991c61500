"""The likelihood of a model with no random effects."""

import numpy as np

from chi_pk.estimation.cohort import Cohort
from chi_pk.estimation.conditional import Marginal


def marginal(cohort: Cohort) -> Marginal:
    """-2 log L and its gradient."""
    scores, nothing = cohort.score(cohort.centre[None]), np.zeros(cohort.factor.shape)
    return Marginal(2 * scores.value[0], 2 * scores.gradient[0], nothing, nothing)
