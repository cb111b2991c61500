"""The first-order method: the exact likelihood of the model linearised at z = 0.

With V = GLL'G' + R, ln|V| + r'V⁻¹r is computed through k × k matrices, so the cost is linear in a
subject's samples.
"""

import numpy as np

from chi_pk.estimation.linearising.cohort import Cohort
from chi_pk.estimation.linearising.expansion import Marginal
from chi_pk.estimation.linearising.gaussian_samples import gaussian_samples
from chi_pk.estimation.linearising.modes import DIFFERENCE
from chi_pk.estimation.linearising.stencil import Stencil
from chi_pk.numerics.matrices import outer, precision_of, root_of, times


def marginal(cohort: Cohort) -> Marginal:
    """The objective and its exact gradient."""
    factor, owners, runs = cohort.factor, cohort.owners, cohort.subjects.runs
    stencil = Stencil(cohort.steps(cohort.centre, DIFFERENCE), owners)
    samples = gaussian_samples(cohort, stencil.about(cohort.centre, cohort.dims.axes))
    totals, weight = runs.totals, samples.weight
    own = samples.d_mean[cohort.dims.random, 0]
    information = runs.products(weight * own[None], own[None])
    root, log_determinant = root_of(precision_of(factor, information))
    gain = factor @ root @ root.mT

    # The linear model's mode, and its residuals there.
    z = times(gain.mT, totals(weight * samples.residual[0] * own).T)
    eta = times(factor, z).T.take(owners, 1)
    residual = samples.residual[0] - np.add.reduce(own * eta)
    weighted = weight * residual
    value = (
        totals(samples.constant + weighted * residual) + np.add.reduce(z * z, 1) + log_determinant
    )

    spread = weight * runs.times(gain @ factor.mT, own[None])[0]
    by_sample = (1 - weighted * residual - np.add.reduce(spread * own)) * samples.d_log_variance
    by_sample -= 2 * weighted * samples.d_mean[:, 0]
    seeds = stencil.weights(2 * (spread - weighted * eta)[None])[0]
    by_sample += np.einsum("drn,rn->dn", samples.d_mean, seeds)
    d_factor = 2 * (information @ gain - outer(totals(weighted * own).T, z))
    return Marginal(value, totals(by_sample).T, d_factor, information)
