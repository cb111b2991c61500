"""A method's own search, when θ has networks' weights."""

from collections.abc import Callable
from typing import Any

import numpy as np

from chi_pk.arrays import Array, Indices
from chi_pk.estimation.mixed_model import MixedModel
from chi_pk.estimation.quadratic import Point
from chi_pk.estimation.quasi_newton import GOING, LEVEL, WINDOW, Descent
from chi_pk.estimation.trust_region import STUCK, Outcome
from chi_pk.estimation.weight_scales import Scaling, units_at

MAX_ITERATIONS = 5000
# Weights are not identifiable, so there is no Hessian to judge a gradient by. Progress is the test.
TOLERANCE = 0.05  # in -2 log L
LEVEL_END = (
    True,
    f"The objective no longer falls by {TOLERANCE} in {WINDOW} iterations. Other weights may fit "
    "as well.",
)


def information(search: Any, point: Point) -> Array:
    """The Hessian's diagonal in v, by differences, for the parameters that may vanish."""
    places = np.flatnonzero(search.model.lower == 0)
    result, rows = np.full(len(point.x), np.inf), np.arange(len(places))
    if len(places):
        xs, steps = np.tile(point.x, (len(places), 1)), 1e-2 * search.reach(point.x)[places]
        xs[rows, places] += steps
        rise = search.around(xs, point)[1][rows, places] - point.gradient[places]
        result[places] = np.abs(rise / steps) / search.coordinates.slopes(point.x)[places] ** 2
    return result


def minimise(
    model: MixedModel,
    theta: Array,
    landscape: Any,
    point: Point,
    max_iterations: int | None,
    report: Callable[[Point, float], None],
) -> Outcome:
    """As ``trust_region.minimise``, from a point at θ. Each step needs one gradient or so."""
    scaling = Scaling(model, units_at(model, theta), landscape.reach(point.x))
    lower, upper = map(scaling.bounds, (landscape.lower, landscape.upper))
    limit = left = max_iterations or MAX_ITERATIONS
    trial = point

    def evaluate(u: Array, _: Indices) -> tuple[Array, Array]:
        nonlocal trial
        x = np.clip(scaling.to_x(u[0]), landscape.lower, landscape.upper)
        trial = landscape.at(x, point)
        return np.array([trial.value]), scaling.pull_back(trial.gradient[None])

    report(point, np.nan)
    point = landscape.verified(point)
    while True:
        descent = Descent(evaluate, scaling.to_u(point.x[None]), lower, upper, TOLERANCE)
        while (moved := descent.advance(left)) is not None:
            if len(moved):
                report(point := trial, np.nan)
        left -= max(descent.steps[0], 1)
        if descent.fates[0] == GOING:
            return Outcome(point, False, f"Stopped at the limit of {limit} iterations.")
        verified = landscape.verified(point)
        # A search that was stuck far from its start may only have had a poor curvature.
        if verified is point and (descent.fates[0] == LEVEL or not descent.steps[0]):
            return Outcome(point, *(LEVEL_END if descent.fates[0] == LEVEL else STUCK))
        point = verified
