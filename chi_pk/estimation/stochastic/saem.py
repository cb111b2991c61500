"""Stochastic approximation EM (Delyon, Lavielle and Moulines, 1999).

The effects are simulated by Markov chains (Kuhn and Lavielle, 2004). In place of sufficient
statistics, which pooled parameters lack, the M step is one Newton step on the simulated score. The
estimate is the mean of the later iterates (Polyak and Juditsky, 1992).
"""

import numpy as np

from chi_pk.arrays import Array, whole_number
from chi_pk.estimation.result import Estimate, Monitor
from chi_pk.estimation.stochastic.complete_data import CompleteData
from chi_pk.estimation.stochastic.final_ofv import final_estimate
from chi_pk.estimation.stochastic.jumps import jumps_of
from chi_pk.estimation.stochastic.saem_state import State
from chi_pk.estimation.stochastic.working_model import Score
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.numerics.matrices import squares

MAX_ITERATIONS = 1000
N_WARMING = 6  # rounds of simulation at a fixed θ
N_EXPLORING = 8  # iterations at least
MOST_EXPLORING = 80
PATIENCE = 100  # iterations, until which less than the tolerance is asked for
MOST_MOMENTUM = 0.8
EXPLORING_JITTER, JITTER = 0.5, 0.2  # the most noise in a step, in standard errors
DECAY = 20  # iterations
WINDOW = 10  # The fewest iterates in the mean; convergence is tested half as often.


@np.errstate(all="ignore")
def estimate(
    likelihood: Likelihood,
    theta: Array,
    max_iterations: int | None,
    rng: np.random.Generator,
    monitor: Monitor,
    *,
    n_chains: int | None = None,
    tolerance: float = 0.07,
    n_importance: int | None = None,
) -> Estimate:
    """Maximise the marginal likelihood, times any prior.

    It has converged when the mean score and its Monte Carlo error both put the estimate within
    ``tolerance`` standard errors of the maximum, as a root mean square over the parameters.
    """
    data = CompleteData(likelihood, theta)
    if n_chains is None:
        n_chains = (32 if likelihood.n_ids <= 16 else 16) if data.is_compiled else 8
    n_importance = n_importance and whole_number(n_importance, "n_importance", 1)
    if not tolerance > 0:
        raise ValueError(f"tolerance must be positive, not {tolerance!r}.")
    limit = MAX_ITERATIONS if max_iterations is None else max_iterations
    state = State(data, whole_number(n_chains, "n_chains", 4), rng)
    for _ in range(N_WARMING if limit else 3 * N_WARMING):
        state.simulate(1, climbing=True)
        state.relearn(0.7)
    if not limit:
        state.change_modes()
    monitor.record(theta, state.rough_objective())

    information, message, interrupted = None, "Evaluated at the start, without a search.", False
    try:
        if limit:
            information, message = _iterate(state, limit, tolerance, monitor)
    except KeyboardInterrupt:
        message, interrupted = "Interrupted.", True
    guess = state.guess()
    return final_estimate(
        data, state.x, guess, rng, n_importance, information, message, interrupted
    )


def _iterate(
    state: State, limit: int, tolerance: float, monitor: Monitor
) -> tuple[Array | None, str]:
    """Explore with full steps, then average with shrinking ones. ``state.x`` ends as the mean.

    The result is the Hessian's diagonal if it has converged, and the reason for stopping.
    """
    exploring, calm = True, 0
    trail: list[tuple[Array, Score, Array]] = []
    for iteration in range(1, limit + 1):
        state.simulate(2 if exploring else 1, climbing=exploring and not calm)
        score = state.working.score(state.x, state.draws)
        slope, noise = _errors(state, score)
        monitor.record(state.theta, state.rough_objective(), slope * np.sqrt(len(state.x)))
        # The score's variance is the missing information, which is what slows EM down.
        momentum = min(MOST_MOMENTUM, 2 * noise**2 * len(score.by_chain))
        if exploring:
            calm = calm + 1 if slope < 2 * noise + 0.1 else 0
            exploring = iteration < N_EXPLORING or (calm < 3 and iteration < MOST_EXPLORING)
            momentum *= iteration > N_EXPLORING
            state.maximise(score, EXPLORING_JITTER / max(noise, EXPLORING_JITTER), 0.5, momentum)
            if not exploring and state.change_modes():
                exploring, calm = True, 0
            continue

        trail.append((state.x, score, state.draws.d_z[..., state.working.columns]))
        if len(trail) >= WINDOW and (len(trail) % (WINDOW // 2) == 0 or iteration == limit):
            xs, scores, residuals = zip(*trail[-max(WINDOW, 2 * len(trail) // 3) :], strict=True)
            if _finds_jumps(np.mean(residuals, 0), state):
                trail.clear()
                continue
            mean = Score._make(np.mean(part, 0) for part in zip(*scores, strict=True))
            slope, error = _errors(state, mean)
            # Precision that comes cheaply is taken.
            goal = tolerance * min(1, 0.25 + 0.75 * (iteration / PATIENCE) ** 2)
            converged = error < goal and slope < max(error, goal / 2)
            if converged and len(trail) > 2 * WINDOW and state.change_modes():
                trail.clear()
                continue
            if converged or iteration == limit:
                middle, ends = np.median(xs, 0), [state.coordinates.lower, state.coordinates.upper]
                state.x = np.where((middle == ends).any(0), middle, np.mean(xs, 0))
                for block in state.coordinates.placement.blocks:
                    block.put_mean(np.array(xs), state.x)
                if converged:
                    message = "The search ended at a minimum, within its Monte Carlo error."
                    return 2 * mean.information.diagonal(), message
                break
        gain = JITTER / max(noise, JITTER) / np.sqrt(1 + len(trail) / DECAY)
        state.maximise(score, gain, 0.85, momentum)
    return None, (
        f"Stopped at the limit of {limit} iterations, before the mean score had settled at 0. "
        "Raise max_iterations or n_chains."
    )


def _errors(state: State, score: Score) -> tuple[float, float]:
    """Newton's step and its Monte Carlo error, each in standard errors for one parameter."""
    scales, axes = state.whitening(score.by_chain.mean(0), score)
    steps = score.by_chain @ axes / np.sqrt(scales * max(len(scales), 1))
    variance = steps.var(0, ddof=1).sum() / len(steps)
    return float(np.sqrt(squares(steps.mean(0)))), float(np.sqrt(variance))


def _finds_jumps(residuals: Array, state: State) -> bool:
    """Centre the effects in which the likelihood jumps, and say whether there are new ones.

    Without jumps the gradient in z has mean 0. ``residuals`` are its means by chain and subject.
    """
    working, (n_chains, n_ids, _) = state.working, residuals.shape
    spread = np.sqrt(squares(state.root[:, working.columns]))
    mean, variance = residuals.mean(0), residuals.var(0, ddof=1) / n_chains
    statistic = np.fmin(mean**2 / (variance + (0.01 / spread) ** 2), 30).mean(0)
    suspects = np.flatnonzero((statistic > 1.3 + 6 / np.sqrt(n_ids)) & ~working.centred)
    if len(suspects):
        columns = [working.columns[suspect] for suspect in suspects]
        working.centred[suspects] = jumps_of(state.data, state.theta, state.draws.z, columns)
    return bool(working.centred[suspects].any())
