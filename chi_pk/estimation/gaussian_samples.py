"""Gaussian samples by their means and variances, for the methods that need nothing else."""

from typing import NamedTuple

import numpy as np

from chi_pk.arrays import LOG_SQRT_2PI, Array
from chi_pk.estimation.cohort import Cohort


class GaussianSamples(NamedTuple):
    """On the scale where the noise is Gaussian. The variances are those of the first row."""

    residual: Array  # (R, n)
    d_mean: Array  # (d, R, n)
    weight: Array  # (n,): one over the variance
    d_log_variance: Array  # (d, n)
    constant: Array  # (n,): -2 ln p at a residual of 0
    f: Array
    psi: Array
    slopes: Array


def gaussian_samples(cohort: Cohort, phi: Array) -> GaussianSamples:
    """The samples at ``(R, N, d)`` parameters."""
    subjects, first = cohort.subjects, cohort.dims.n_mechanistic
    psi, slopes, f, sensitivities = cohort.predict(phi)
    residual, variance, constant = np.empty(f.shape), np.empty(f.shape), np.empty(f.shape[1])
    # By the prediction, then by each error parameter; for the mean and for the variance.
    local = np.zeros((2, 1 + len(cohort.dims.errors), *f.shape))
    for channel in subjects.channels:
        own = slice(None) if len(subjects.channels) == 1 else channel.columns
        moments = channel.model.moments(channel.y, f[:, own], *subjects.theta(psi, channel))
        residual[:, own], variance[:, own] = moments.y - moments.mean, moments.variance
        constant[own] = 2 * (LOG_SQRT_2PI - moments.log_jacobian)
        dims = [first - 1, *(subjects.submodels.columns[index] for index in channel.parameters)]
        for dim, *both in zip(dims, moments.d_mean, moments.d_variance, strict=True):
            if dim is not None:
                local[0, 1 + dim - first][:, own], local[1, 1 + dim - first][:, own] = both
    d_mean = np.concatenate([sensitivities * local[0, 0], local[0, 1:]]) * slopes
    d_variance = np.concatenate([sensitivities[:, 0] * local[1, 0, 0], local[1, 1:, 0]])
    weight = 1 / variance[0]
    d_log_variance = d_variance * slopes[:, 0] * weight
    constant += np.log(variance[0])
    return GaussianSamples(residual, d_mean, weight, d_log_variance, constant, f, psi, slopes)
