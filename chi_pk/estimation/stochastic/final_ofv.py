"""What SAEM and variational EM report once θ is found."""

import numpy as np

from chi_pk.arrays import Array
from chi_pk.estimation.boundary import on_boundary
from chi_pk.estimation.result import Estimate
from chi_pk.estimation.stochastic.complete_data import CompleteData
from chi_pk.estimation.stochastic.effect_chains import modes_from
from chi_pk.estimation.stochastic.importance import marginal_likelihood
from chi_pk.numerics.importance import Gaussians

SOLVER_ERROR = 1e-3  # in a subject's log-likelihood
NEGLIGIBLE = 0.01  # of -2 log L: a parameter is at 0 if it costs less to put it there


def final_estimate(
    data: CompleteData,
    x: Array,
    guess: Gaussians,
    rng: np.random.Generator,
    n_importance: int | None,
    information: Array | None,
    message: str,
    interrupted: bool,
) -> Estimate:
    """The estimate, with its marginal likelihood and the subjects' conditional modes.

    ``information`` is the diagonal of the Hessian in x if the search has converged, else ``None``.
    """
    coordinates = data.coordinates
    theta = data.start if x is coordinates.start else coordinates.to_theta(x)
    data.refine(data.population(theta, guess.mean[None]).psi, SOLVER_ERROR)
    marginal = marginal_likelihood(data, theta, guess, rng, 1 if interrupted else n_importance)
    z = modes_from(data, theta, marginal.best[None], marginal.fitted.root, 1e-11)[0][0]
    result = Estimate(theta, z, data.likelihood.psi(theta, z), marginal.by_subject, False, message)
    result.interrupted, result.monte_carlo_error = interrupted, marginal.error
    if not np.isfinite(result.objective):
        result.message += " The likelihood cannot be computed at these parameters."
        return result
    result.message += f" The Monte Carlo error of -2 log L is {marginal.error:.2g}."
    if information is not None:
        result.converged, in_v = True, information / coordinates.slopes(x) ** 2
        result.on_boundary = on_boundary(data.likelihood, coordinates, x, in_v, NEGLIGIBLE)
    return result
