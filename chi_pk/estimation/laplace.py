"""Laplace's approximation: -2 log L = 2J + ln|H| at the mode, where H is the true Hessian of J."""

from typing import NamedTuple

import numpy as np

from chi_pk.arrays import Array
from chi_pk.estimation.cohort import Cohort
from chi_pk.estimation.conditional import Marginal, through_modes
from chi_pk.estimation.matrices import outer, precision_of, root_of, times
from chi_pk.estimation.modes import Probe

SECOND_STEP = 1e-3  # in SDs between subjects
THIRD_STEP = 0.02  # in conditional SDs


class Curvature(NamedTuple):
    """The Hessian at the modes, by central differences, as the objective's value depends on it."""

    hessian: Array  # (N, k, k): of -ln p(y | φ) in the random dimensions
    root: Array  # (N, k, k): the upper triangular S with SS' = H⁻¹
    log_determinant: Array  # (N,): inf where a row failed


def marginal(cohort: Cohort, modes: Probe) -> Marginal:
    """The objective and its gradient."""
    curvature, random = curvature_at(cohort, modes), cohort.dims.random
    d_phi, d_factor = pull_back_hessian(cohort, modes, curvature, curvature.root, 1.0)
    d_phi += 2 * modes.scores.gradient[0]
    d_factor += outer(d_phi[:, random], modes.z)
    d_z = 2 * modes.z + times(cohort.factor.mT, d_phi[:, random])
    value = 2 * modes.joint + curvature.log_determinant
    return through_modes(
        cohort, modes, Marginal(value, d_phi, d_factor, information(cohort, modes)), d_z
    )[0]


def information(cohort: Cohort, modes: Probe) -> Array:
    """The information of the data in the random dimensions."""
    return cohort.gauss_newton(modes.scores.inputs, cohort.weights(modes.scores))


def curvature_at(cohort: Cohort, modes: Probe) -> Curvature:
    """The true Hessian."""
    steps = cohort.steps(modes.phi, SECOND_STEP)
    up, down, failed = _either_side(
        cohort, modes.phi, steps.T[:, :, None] * cohort.dims.axes[:, None]
    )
    hessian = (up - down).transpose(1, 2, 0)[:, cohort.dims.random] / (4 * steps[:, None])
    hessian = hessian + hessian.mT
    root, log_determinant = root_of(precision_of(cohort.factor, hessian))
    return Curvature(hessian, root, log_determinant + failed)


def pull_back_hessian(
    cohort: Cohort, modes: Probe, curvature: Curvature, directions: Array, amounts: Array | float
) -> tuple[Array, Array]:
    """The gradients of tr(MH) in φ and, with φ fixed, in L.

    M is the sum over the columns s of ``directions`` of ss' times their ``(N, 1, k)`` amounts.
    """
    along, step = cohort.factor @ directions, THIRD_STEP * cohort.dims.coarseness**0.5
    shifts = step * along.transpose(2, 0, 1) @ cohort.dims.axes
    up, down, failed = _either_side(cohort, modes.phi, shifts)
    bends = (up + down - 2 * modes.scores.gradient[0]).transpose(1, 2, 0) / step**2
    d_phi = np.add.reduce(bends * amounts, 2) + failed[:, None]
    return d_phi, 2 * curvature.hessian @ (along * amounts) @ directions.mT


def _either_side(cohort: Cohort, phi: Array, shifts: Array) -> tuple[Array, Array, Array]:
    """The gradients after and before ``(k, N, d)`` shifts; and inf where a row failed, else 0."""
    scores = cohort.score(np.concatenate([phi + shifts, phi - shifts]))
    failed = np.where(np.add.reduce(scores.value) < np.inf, 0.0, np.inf)
    return scores.gradient[: len(shifts)], scores.gradient[len(shifts) :], failed
