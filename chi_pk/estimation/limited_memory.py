"""Minimising -2 log L over many parameters, at a cost for each step that is linear in them.

This is L-BFGS (Liu and Nocedal, 1989), projected onto the bounds. SciPy's cannot back away from a
point where the objective fails, or start an evaluation from the last accepted one.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from chi_pk.arrays import Array
from chi_pk.estimation.quadratic import Point
from chi_pk.estimation.trust_region import NOISY_END, SMOOTH_END, STUCK, Outcome

MEMORY = 30
N_TRIALS = 12
SLACK = 100  # So many times the tolerance may be gained over the last MEMORY steps.


def minimise(
    landscape: Any,
    point: Point,
    tolerance: float,
    max_iterations: int,
    report: Callable[[Point, float], None],
) -> Outcome:
    """As ``trust_region.minimise``, with ``landscape.scales(point)`` in place of a Hessian."""
    pairs: deque[tuple[Array, Array]] = deque(maxlen=MEMORY)
    values = deque([np.inf], maxlen=MEMORY)
    for iteration in range(max_iterations + 1):
        x, metric = point.x, landscape.scales(point) ** 2 / 2
        free = np.where(point.gradient > 0, x > landscape.lower, x < landscape.upper)
        gradient = free * point.gradient
        direction = -(free * _newton_step(gradient, pairs, metric))
        remaining = max(-gradient @ direction, gradient**2 @ metric / len(x)) / 2
        report(point, remaining**0.5)
        is_flat = remaining < SLACK * tolerance
        if is_flat and values[0] - point.value < SLACK * tolerance:
            return Outcome(point, *SMOOTH_END)
        if iteration == max_iterations:
            break
        direction /= max(1, np.abs(direction / landscape.reach(x)).max())
        for _ in range(N_TRIALS):
            trial = landscape.at(np.clip(x + direction, landscape.lower, landscape.upper), point)
            if trial.value < point.value + 1e-4 * min(gradient @ (trial.x - x), 0):
                step, change = trial.x - x, free * (trial.gradient - point.gradient)
                if step @ change > 0:
                    pairs.append((step, change))
                values.append(point.value)
                point = trial
                break
            direction /= 3
        else:
            if not pairs:
                return Outcome(point, *(NOISY_END if is_flat else STUCK))
            pairs.clear()
    return Outcome(point, False, f"Stopped at the limit of {max_iterations} iterations.")


def _newton_step(gradient: Array, pairs: deque[tuple[Array, Array]], metric: Array) -> Array:
    """The two-loop recursion."""
    weights = []
    for step, change in reversed(pairs):
        weights.append(step @ gradient / (step @ change))
        gradient = gradient - weights[-1] * change
    result = metric * gradient
    if pairs:
        step, change = pairs[-1]
        result *= step @ change / (change**2 @ metric)
    for (step, change), weight in zip(pairs, reversed(weights), strict=True):
        result += (weight - change @ result / (step @ change)) * step
    return result
