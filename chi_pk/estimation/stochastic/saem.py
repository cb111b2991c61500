"""Stochastic approximation EM (Delyon, Lavielle and Moulines, 1999).

The effects are simulated by Markov chains (Kuhn and Lavielle, 2004). In place of sufficient
statistics, which pooled parameters lack, the M step is one Newton step on the simulated score. The
estimate is the mean of the later iterates (Polyak and Juditsky, 1992).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from chi_pk.arrays import Array, whole_number
from chi_pk.estimation.coordinates import Coordinates
from chi_pk.estimation.result import Estimate, Monitor
from chi_pk.estimation.stochastic.complete_data import CompleteData
from chi_pk.estimation.stochastic.final_ofv import final_estimate
from chi_pk.estimation.stochastic.jumps import jumps_of
from chi_pk.estimation.stochastic.saem_state import State
from chi_pk.estimation.stochastic.working_model import Score
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.numerics.matrices import squares

MAX_ITERATIONS = 1000
MOST_CHAINS = 32
NUMBERS = 24_000  # of derivatives: a batch of fewer costs hardly less
N_WARMING = 6  # rounds of simulation at a fixed θ
N_EXPLORING = 8  # iterations at least
MOST_EXPLORING = 80
PATIENCE = 100  # iterations, until which less than the tolerance is asked for
RIDGE_PATIENCE = 220
MOST_MOMENTUM = 0.8
EXPLORING_JITTER, JITTER = 0.5, 0.2  # the most noise in a step, in standard errors
DECAY = 20  # iterations
WINDOW = 10  # The fewest iterates in the mean; convergence is tested half as often.


def estimate(
    likelihood: Likelihood,
    theta: Array,
    max_iterations: int | None,
    rng: np.random.Generator,
    monitor: Monitor,
    *,
    n_chains: int | None = None,
    tolerance: float = 0.1,
    n_importance: int | None = None,
) -> Estimate:
    """Maximise the marginal likelihood, times any prior.

    It has converged when the mean score and its Monte Carlo error both put the estimate within
    ``tolerance`` standard errors of the maximum, as a root mean square over the parameters.
    """
    options = n_chains, tolerance, n_importance
    return maximised(State, likelihood, theta, max_iterations, rng, monitor, *options)


@np.errstate(all="ignore")
def maximised(
    state_of: Callable[[CompleteData, int, np.random.Generator], State],
    likelihood: Likelihood,
    theta: Array,
    max_iterations: int | None,
    rng: np.random.Generator,
    monitor: Monitor,
    n_chains: int | None,
    tolerance: float,
    n_importance: int | None,
) -> Estimate:
    """``estimate``, with the E step of any kind of state."""
    data = CompleteData(likelihood, theta)
    data.coarsen()
    most = n_chains or (MOST_CHAINS if data.is_compiled else 8)
    if n_chains is None:
        n_chains = min(max(int(1 / _work_of(data)), 4), most)
    n_importance = n_importance and whole_number(n_importance, "n_importance", 1)
    if not tolerance > 0:
        raise ValueError(f"tolerance must be positive, not {tolerance!r}.")
    limit = MAX_ITERATIONS if max_iterations is None else max_iterations
    state = state_of(data, whole_number(n_chains, "n_chains", 4), rng)
    for _ in range(N_WARMING if limit else 3 * N_WARMING):
        state.simulate(1, climbing=True)
        state.relearn(0.7)
    if not limit:
        state.change_modes()
    monitor.record(theta, state.rough_objective())

    end, interrupted = _End(state.x, None, "Evaluated at the start, without a search."), False
    try:
        end = _iterate(state, limit, tolerance, most, monitor) if limit else end
    except KeyboardInterrupt:
        end, interrupted = _End(state.x, None, "Interrupted."), True
    x, information, message = end
    return final_estimate(
        data, x, state.guess(x), rng, n_importance, information, message, interrupted
    )


class _End(NamedTuple):
    x: Array
    information: Array | None  # the Hessian's diagonal, if it has converged
    message: str


def _iterate(
    state: State, limit: int, tolerance: float, most_chains: int, monitor: Monitor
) -> _End:
    """Explore with full steps, then average with shrinking ones."""
    exploring, calm, work, middle = True, 0, 0.0, state.x
    trail: list[tuple[Array, Score, Array]] = []
    for iteration in range(1, limit + 1):
        state.simulate(2 if exploring else 1, climbing=exploring and not calm)
        score = state.working.score(state.x, state.draws)
        (slope, noise), n_chains = _errors(state, score), len(score.by_chain)
        monitor.record(state.theta, state.rough_objective(), slope * np.sqrt(len(state.x)))
        work += max(n_chains * _work_of(state.data), 1) / PATIENCE
        # The score's variance is the missing information, which is what slows EM down.
        momentum = min(MOST_MOMENTUM, 2 * noise**2 * n_chains)
        if exploring:
            calm = calm + 1 if slope < 2 * noise + 0.1 else 0
            exploring = iteration < N_EXPLORING or (calm < 3 and iteration < MOST_EXPLORING)
            momentum *= iteration > N_EXPLORING
            state.maximise(score, EXPLORING_JITTER / max(noise, EXPLORING_JITTER), True, momentum)
            if not exploring and (state.refine() or state.change_modes()):
                exploring, calm = True, 0
            continue

        trail.append((state.x, score, state.draws.d_z[..., state.working.columns]))
        if len(trail) >= WINDOW and (len(trail) % (WINDOW // 2) == 0 or iteration == limit):
            xs, scores, residuals = zip(*trail[-max(WINDOW, 2 * len(trail) // 3) :], strict=True)
            if _finds_jumps(np.mean(residuals, 0), state):
                trail.clear()
                continue
            mean = Score._make(np.mean(part, 0) for part in zip(*scores, strict=True))
            (slope, error), middle = _errors(state, mean), _middle(np.array(xs), state.coordinates)
            # Precision that comes cheaply is taken.
            goal = tolerance * min(1, 0.18 + 0.52 * work**2)
            is_level = error < goal and slope < max(error, goal / 2)
            # Along a ridge, a slight slope adds up. The longer it has run, the more it must yield.
            least = tolerance * max(0.35, (iteration / RIDGE_PATIENCE) ** 3)
            if is_level and slope * _travel(np.array(xs), state, mean) < least:
                if not (state.refine() or (len(trail) > 2 * WINDOW and state.change_modes())):
                    message = "The search ended at a minimum, within its Monte Carlo error."
                    return _End(middle, 2 * mean.information.diagonal(), message)
                trail.clear()
                continue
            n_left = len(trail) * ((error / tolerance) ** 2 - 1)
            if len(trail) > WINDOW and n_left > PATIENCE and 2 * n_chains <= most_chains:
                state.double()
                trail.clear()
                continue
        gain = JITTER / max(noise, JITTER) / np.sqrt(1 + len(trail) / DECAY)
        state.maximise(score, gain, False, momentum)
    message = f"Stopped at the limit of {limit} iterations, before the mean score had settled at 0."
    return _End(
        middle if len(trail) >= WINDOW else state.x, None, f"{message} Raise max_iterations."
    )


def _middle(xs: Array, coordinates: Coordinates) -> Array:
    """The iterates' mean, or a bound on which most of them lie."""
    median = np.median(xs, 0)
    x = np.where((median == [coordinates.lower, coordinates.upper]).any(0), median, xs.mean(0))
    for block in coordinates.parameterisation.blocks:
        block.put_mean(xs, x)
    return x


def _travel(xs: Array, state: State, score: Score) -> float:
    """A parameter's furthest move between the iterates' halves, in standard errors, times √P.

    A singular factor can turn without changing omega, so of a block only the SDs count.
    """
    coordinates = state.coordinates
    ends = np.array([_middle(half, coordinates) for half in np.array_split(xs, 2)])
    for block in coordinates.parameterisation.blocks:
        ends[:, block.sds] = [coordinates.to_theta(end)[block.sds] for end in ends]
        ends[:, block.correlations] = 0
    scales, axes = state.whitening(score.by_chain.mean(0), score)
    errors = np.sqrt(axes**2 @ (1 / scales))
    most = np.max(np.abs(ends[1] - ends[0]) / errors, initial=0, where=errors > 0)
    return float(most * np.sqrt(len(scales)))


def _work_of(data: CompleteData) -> float:
    """That of one chain, as a share of the least that a batch costs."""
    return data.subjects.counts.sum() * data.flat.n_dim / NUMBERS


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
    # Student's t², made about χ² however few the chains are (Wallace, 1959).
    t_squared = mean**2 / (variance + (0.01 / spread) ** 2)
    statistic = np.fmin((n_chains - 1.5) * np.log1p(t_squared / (n_chains - 1)), 30).mean(0)
    suspects = np.flatnonzero((statistic > 1.3 + 6 / np.sqrt(n_ids)) & ~working.centred)
    if len(suspects):
        columns = [working.columns[suspect] for suspect in suspects]
        working.centred[suspects] = jumps_of(state.data, state.theta, state.draws.z, columns)
    return bool(working.centred[suspects].any())
