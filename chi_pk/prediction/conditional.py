"""A subject's parameters given its data, by importance resampling."""

import numpy as np

from chi_pk.arrays import Array, Indices
from chi_pk.estimation.linearising.objective import Objective
from chi_pk.estimation.methods import LAPLACE
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.likelihood.subjects import SubjectLikelihoods
from chi_pk.numerics.importance import Gaussians, Importance
from chi_pk.numerics.matrices import root_of, squares

# From the subject's Gaussian, a wider one and the population, which finds any other modes.
PROPOSALS = (21_000, 9_000, 30_000)
AT_ONCE = 2000
FEWEST_EFFECTIVE = 400
N_SCOUTS, N_LIKELIEST = 20_000, 50
# Subjects that are drawn together get these for each draw that is wanted, and for at least so many.
SHARED_PROPOSALS, FEWEST_WANTED = (1, 0.25, 0.25), 1600


@np.errstate(all="ignore")
def conditional_draws(
    likelihood: Likelihood, thetas: Array, n: int, rng: np.random.Generator
) -> tuple[Indices, Array]:
    """``n`` joint draws of a row of ``thetas`` and of ψ, ``(n, 1, n_dim)``.

    ``thetas`` is one θ, or draws that have not seen this subject's data.
    """
    flat, subjects = likelihood.flat, likelihood.subjects
    middle = thetas[np.nansum(((thetas - thetas.mean(0)) / thetas.std(0)) ** 2, axis=1).argmin()]
    # Data pin down φ, so it is φ that a proposal keeps under every θ, and z is the middle θ's.
    held = flat.recentred(1) if len(thetas) > 1 else flat
    rows = np.resize(rng.permutation(len(thetas)), sum(PROPOSALS))

    def population(z: Array, own: Indices) -> tuple[Array, Array]:
        bottom = flat.convert(np.tile(middle, (len(z), 1)), z, held)
        return held.evaluate(thetas[own], bottom)[:2]

    def log_joint(z: Array) -> Array:
        psi, log_density = population(z, rows[: len(z)])
        return np.fmax(_scores(likelihood, psi) + log_density[:, None], -np.inf)

    standard = [i for i, dim in enumerate(flat.hierarchical_dims) if dim in flat.gaussian_dims]
    if likelihood.gaussian:
        guess = _laplace(LAPLACE.objective(likelihood), middle)
    else:
        guess = _scouted(likelihood, middle, rng)
    z, _, log_weights = Importance(log_joint, guess, standard, rng).draw(PROPOSALS)
    shares = shares_of(log_weights[:, 0])
    if not 1 / squares(shares) > FEWEST_EFFECTIVE:
        raise ValueError(
            f"The parameters of subject {subjects.ids[0]} cannot be drawn from its levels by "
            "importance sampling. Use problem.sample, with these levels in the data."
        )
    chosen = rng.choice(len(z), n, p=shares)
    return rows[chosen], in_drawn_classes(subjects, population(z[chosen], rows[chosen])[0], rng)


@np.errstate(all="ignore")
def draws_together(likelihood: Likelihood, theta: Array, n: int, rng: np.random.Generator) -> Array:
    """``(n, n_subjects, n_dim)``: ψ of many subjects with normal effects, from few proposals.

    It is NaN for one whom these do not serve, and who needs ``conditional_draws``.
    """
    flat, objective = likelihood.flat, LAPLACE.objective(likelihood)

    def psi_of(z: Array) -> Array:
        return flat.evaluate(np.tile(theta, (len(z), 1)), z).psi

    def log_joint(z: Array) -> Array:
        return np.fmax(_scores(likelihood, psi_of(z)) - 0.5 * squares(z), -np.inf)

    wanted, standard = max(n, FEWEST_WANTED), list(range(flat.n_hierarchical_dim))
    sampler = Importance(log_joint, _laplace(objective, theta), standard, rng)
    z, _, log_weights = sampler.draw([2 * int(wanted * own / 2) for own in SHARED_PROPOSALS])
    psi = np.full((n, likelihood.n_ids, flat.n_dim), np.nan)
    shares = np.array([shares_of(own) for own in log_weights.T])
    is_served = (1 / squares(shares) > wanted / 2) & ~objective.has_rival_modes(theta)
    chosen = np.zeros(psi.shape[:2], np.int64)
    for subject in np.flatnonzero(is_served):
        # Evenly spaced points choose each proposal as nearly as can be in its share.
        points = (rng.permutation(n) + rng.random()) / n
        chosen[:, subject] = np.searchsorted(shares[subject].cumsum()[:-1], points)
    psi[:, is_served] = psi_of(np.take_along_axis(z, chosen[..., None], 0))[:, is_served]
    return psi


@np.errstate(divide="ignore")
def in_drawn_classes(subjects: SubjectLikelihoods, psi: Array, rng: np.random.Generator) -> Array:
    """ψ with any mixture's class drawn, given the subjects' data and their other parameters."""
    if subjects.classes is None:
        return psi
    return subjects.classes.assigned(psi, np.log(subjects.class_shares(psi)[1]), rng)


def _laplace(objective: Objective, theta: Array) -> Gaussians:
    mode, _, curvature = objective.modes(theta)
    return Gaussians(mode, root_of(curvature)[0])


def _scouted(likelihood: Likelihood, theta: Array, rng: np.random.Generator) -> Gaussians:
    """For a subject outside the Gaussian family: the Gaussian of its likeliest draws."""
    z, psi = likelihood.flat.sample(np.tile(theta, (N_SCOUTS, 1)), rng)
    scores = _scores(likelihood, psi)[:, 0]
    weights = shares_of(np.minimum(scores, np.sort(scores)[-N_LIKELIEST]))
    spread = np.atleast_2d(np.cov(z[:, 0].T, aweights=weights))
    return Gaussians((weights @ z[:, 0])[None], np.linalg.cholesky(spread).astype(float)[None])


def _scores(likelihood: Likelihood, psi: Array) -> Array:
    pieces = np.split(psi, range(AT_ONCE, len(psi), AT_ONCE))
    return np.concatenate([likelihood.subjects.values(piece) for piece in pieces])


@np.errstate(all="ignore")
def shares_of(log_weights: Array) -> Array:
    """Weights that add up to 1. They are NaN if all are 0."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()
