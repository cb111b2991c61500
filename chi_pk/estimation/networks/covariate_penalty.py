"""The penalty on networks of covariates, sized by AICc (Hurvich, Simonoff and Tsai, 1998).

Such a network sees one point for each subject. If it is free to pass through them all, it takes the
place of the random effects, and the likelihood alone rewards that. AICc estimates the -2 log L of
new subjects, from the effective number of weights. Without random effects or any penalty, it
reaches one odd subject by a spike between the covariates' values.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from chi_pk.arrays import Array
from chi_pk.estimation.methods import FOCEI
from chi_pk.estimation.networks.scaled_penalty import ScaledPenalty, inputs_read
from chi_pk.estimation.networks.training import N_RESTARTS, train
from chi_pk.estimation.result import Estimate
from chi_pk.estimation.task import Task
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.likelihood.weights import Network
from chi_pk.progress import Progress
from chi_pk.symbolic.expressions import TIME

# On weights between inputs and outputs of size 1. The first all but silences a network.
STRENGTHS = 300 * 2.0 ** -np.arange(14)
ITERATIONS = 60
WORSE = 6.0  # in AICc: weaker penalties need not be tried


class Sized(NamedTuple):
    task: Task  # under the best penalty
    theta: Array  # a start near its optimum
    trials: Array | None = None  # each one's θ, and then its cost; best first
    interrupted: bool = False


@np.errstate(all="ignore")
def size_penalty(task: Task, theta: Array) -> Sized:
    """Try ever weaker penalties from θ, on the networks that have no ``l2``.

    Other networks' weights that are NaN in θ stay so, unless it is interrupted.
    """
    likelihood, settings = task.fitted, task.settings
    networks = [network for network in _of_covariates(likelihood) if network.mlp.l2 is None]
    is_pooled, is_new = not likelihood.random_dims, np.isnan(theta[likelihood.weights.mask]).all()
    if not (networks and likelihood.gaussian) or (is_pooled and not is_new):
        return Sized(task, theta)
    settings.method.check(likelihood)
    scaled = ScaledPenalty(task, networks, theta)
    rng = np.random.default_rng(settings.seed or 0)
    if is_pooled:
        n, first = settings.restarts or N_RESTARTS, scaled.task(1.0)
        ends = train(first.fitted, theta, n, settings.max_iterations, rng)
        if ends.interrupted:
            return Sized(first, ends.thetas[0], None, True)
        draws = ends.thetas[:1]
    else:
        draws = scaled.starts.draw(settings.restarts or 1, rng)

    trials: list[tuple[float, Array, Task]] = []
    interrupted = False
    try:
        for strength in Progress(STRENGTHS, "Sizing the penalty", leave=False):
            trial = scaled.task(strength)
            for draw in draws:
                with suppress(ValueError):  # The method of the fit itself will say what is wrong.
                    end = FOCEI.estimate(trial.fitted, draw, ITERATIONS)
                    trials.append((_cost(trial.fitted, end, scaled, networks), end.theta, trial))
                    if end.interrupted:
                        raise KeyboardInterrupt
            costs = [cost for cost, *_ in trials]
            if costs and min(costs[-len(draws) :]) > min(costs) + WORSE:
                break
    except KeyboardInterrupt:
        interrupted = True
    if not trials:
        return Sized(task, draws[0] if interrupted else theta, None, interrupted)
    trials.sort(key=lambda trial: trial[0])
    _, point, best = trials[0]
    rows = np.array([[*own, cost] for cost, own, _ in trials])
    is_left = np.isnan(theta) & ~scaled.mask & (not interrupted)
    return Sized(best, np.where(is_left, np.nan, point), rows, interrupted)


def absorbing(task: Task, result: Estimate) -> list[Network]:
    """The networks of covariates whose own ``l2`` lets them take the place of random effects."""
    likelihood = task.fitted
    networks = [network for network in _of_covariates(likelihood) if network.mlp.l2 is not None]
    if not (networks and likelihood.random_dims and likelihood.gaussian):
        return []
    scaled = ScaledPenalty(task, networks, result.theta)
    used = scaled.n_effective(likelihood, result.theta, result.z)
    return networks if used > _n_points(likelihood, networks) / 2 else []


def _of_covariates(likelihood: Likelihood) -> list[Network]:
    """The networks with hidden layers whose inputs read covariates, and nothing that varies."""
    description, names = likelihood.submodels.dynamics.description, likelihood.submodels.names
    assert description is not None
    varying = {TIME, *description.states, *(names[dim] for dim in likelihood.random_dims)}
    return [
        network
        for network, read in inputs_read(likelihood)
        if read & set(description.covariates) and not read & varying
    ]


def _cost(
    likelihood: Likelihood, end: Estimate, scaled: ScaledPenalty, networks: list[Network]
) -> float:
    """AICc."""
    used = 1 + scaled.n_effective(likelihood, end.theta, end.z)  # The variance is one more.
    n = _n_points(likelihood, networks)
    return float(end.objective + 2 * used * n / max(n - used - 1, 0.1))


def _n_points(likelihood: Likelihood, networks: list[Network]) -> int:
    counts, n_outputs = likelihood.subjects.counts, sum(own.mlp.sizes[-1] for own in networks)
    return int(np.count_nonzero(counts) * n_outputs if likelihood.random_dims else counts.sum())
