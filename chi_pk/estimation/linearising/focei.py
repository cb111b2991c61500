"""First-order conditional estimation with interaction.

-2 log L = 2J + ln|H| at the mode, where H = I + L'AL and A is the information of the data.
Wang (2007), J Pharmacokinet Pharmacodyn 34:575-593.
"""

import numpy as np

from chi_pk.arrays import Array
from chi_pk.estimation.linearising.cohort import Cohort, weighted
from chi_pk.estimation.linearising.expansion import Marginal, through_modes
from chi_pk.estimation.linearising.modes import Probe
from chi_pk.numerics.matrices import outer, precision_of, root_of, times


def marginal(cohort: Cohort, modes: Probe) -> Marginal:
    """The objective and its exact gradient."""
    return with_adjoint(cohort, modes)[0]


def with_adjoint(cohort: Cohort, modes: Probe) -> tuple[Marginal, Array, Array]:
    """The same, with the λ of ``through_modes`` and the gradient in the samples' weights."""
    scores, random, factor = modes.scores, cohort.dims.random, cohort.factor
    inputs, weights, runs = cohort.inputs(scores), cohort.weights(scores), cohort.subjects.runs
    information = runs.products(weighted(weights, inputs), inputs)
    root, log_determinant = root_of(precision_of(factor, information))
    half = factor @ root
    gain = half @ root.mT

    # ln|H| changes by tr(C dA), where C is the conditional covariance of the random dimensions.
    spread = runs.times(half @ half.mT, inputs)
    d_weights = np.einsum("ukn,vkn->uvn", inputs, spread)
    d_inputs = modes.stencil.weights(weighted(2 * weights, spread))
    d_phi = 2 * scores.gradient[0] + cohort.pull_back(scores, d_inputs, weights, d_weights)
    d_factor = outer(d_phi[:, random], modes.z) + 2 * information @ gain
    d_z = 2 * modes.z + times(factor.mT, d_phi[:, random])
    fixed = Marginal(2 * modes.joint + log_determinant, d_phi, d_factor, information)
    return *through_modes(cohort, modes, fixed, d_z), d_weights
