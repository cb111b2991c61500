"""Tuned NUTS chains: their settings, and the loop that collects their draws."""

import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import NamedTuple

import numpy as np

from chi_pk.arrays import Array, Indices, Mask
from chi_pk.sampling.draws import Journal
from chi_pk.sampling.metric import Metric
from chi_pk.sampling.step_size_mixture import StepSizeMixture
from chi_pk.sampling.trajectories import RECORD, Density, Jump, Trajectories

# An orbit of a standard normal turns back after π. A block longer than that usually ends its
# trajectory, so little is spent on doublings that are then dropped. A draw moves by half a block.
BLOCK_LENGTH = 4.7
MAX_BLOCK_SIZE = 24
# A Gaussian bulk would bear steps up to 2, but then the least excess of curvature diverges.
MAX_STEP_SIZE = 1.0


class Tuning(NamedTuple):
    metric: Metric
    step_mixture: StepSizeMixture
    step_size: float
    max_tree_depth: int


class Chains(NamedTuple):
    draws: Array  # (n_chains, n_draws, n)
    statistics: dict[str, np.ndarray]  # each (n_chains, n_draws)
    step_size: float


@np.errstate(all="ignore")
def run_chains(
    density: Density,
    tuning: Tuning,
    starts: Array,
    n_draws: int,
    rng: np.random.Generator,
    advance_bar: Callable[[int], object],
    target_accept: float | None = None,
    jump: Jump | None = None,
    journal: Journal | None = None,
) -> Chains:
    """Draw from each row of ``starts``.

    With ``target_accept`` the step size adapts to it. Without, the draws are the posterior's, and
    Ctrl-C returns as many as all chains have.
    """
    metric, step_mixture, step_size, max_depth = tuning
    size = min(max(round(_steps_in_block(step_size)), 2), MAX_BLOCK_SIZE, 2**max_depth)
    block_depth = math.ceil(math.log2(size))

    log_steps = [math.log(step_size)]

    def between(firsts: Indices, ends: Indices) -> Mask:
        places = np.arange(n_draws)
        return (places >= firsts[:, None]) & (places < ends[:, None])

    trajectories = Trajectories(
        density, metric, step_mixture, starts, size, max_depth - block_depth, n_draws, rng
    )
    draws, records, counts = trajectories.draws, trajectories.records, trajectories.counts
    for ends, own_draws, own_records, snapshot in journal.entries if journal else ():
        new, counts[:] = between(counts, ends), ends
        draws[new], records[new] = own_draws, own_records
        trajectories.restore(snapshot)
    noted, trajectories.step_sizes[:] = counts.copy(), step_size
    advance_bar(done := int(counts.min()))
    with suppress(KeyboardInterrupt) if target_accept is None else nullcontext():
        while done < n_draws:
            if journal and journal.is_due():
                new, noted = between(noted, counts), counts.copy()
                journal.add([counts, draws[new], records[new], trajectories.snapshot()])
            is_moving = counts < n_draws
            before, done = done, trajectories.advance()
            advance_bar(done - before)
            if jump:
                trajectories.jump(jump)
            if target_accept is not None:
                acceptance = trajectories.acceptance[is_moving].mean()
                change = _step_change(acceptance, target_accept, len(log_steps))
                log_steps.append(min(log_steps[-1] + change, math.log(MAX_STEP_SIZE)))
                trajectories.step_sizes[:] = math.exp(log_steps[-1])

    if not done:
        raise KeyboardInterrupt
    draws = draws[:, :done]
    for chain in draws:
        chain[:] = metric.colour(chain)
    statistics = dict(zip(RECORD, records[:, :done].transpose(2, 0, 1), strict=True))
    statistics |= {
        "diverging": statistics["diverging"].astype(bool),
        "tree_depth": statistics.pop("doublings").astype(np.int64) + block_depth,
        "n_steps": statistics.pop("n_blocks").astype(np.int64) * size - 1,
    }
    return Chains(draws, statistics, math.exp(np.mean(log_steps[len(log_steps) // 3 :])))


def _step_change(acceptance: float, target: float, n_blocks: int) -> float:
    """What to add to the log of the step size."""
    if n_blocks > 3:
        return 1.5 * (acceptance - target) / math.sqrt(n_blocks)
    # A new metric can be far off the last step size. Rejections go roughly with its square.
    return 0.5 * math.log(min((1 - target) / max(1 - acceptance, 1e-9), 4))


def whole_step(step_size: float) -> float:
    """The largest step size up to this one that divides a block's length."""
    return 2 * math.sin(BLOCK_LENGTH / math.ceil(_steps_in_block(step_size)) / 2)


def _steps_in_block(step_size: float) -> float:
    # A step turns a standard normal's orbit by the angle whose chord is the step size.
    return BLOCK_LENGTH / (2 * math.asin(min(step_size / 2, 1)))
