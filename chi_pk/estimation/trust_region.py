"""Minimising -2 log L within bounds, by a trust region on a quadratic model.

The model's Hessian is the expected one while the objective falls fast, and is then updated by
BFGS. Where that is not enough, as on a boundary or a ridge, it is the true one, by differences.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from chi_pk.arrays import Array

FAR = 10.0  # Until steps gain less than this, each one starts from a new expected Hessian.
MANY = 100  # parameters, from which new Hessians are too costly to use freely
NEGLIGIBLE = 1e-3  # A search that can go no further has converged if it expects no more than this.
DIFFERENCE = 1e-3  # in standard errors
WIDEST = 300.0  # standard errors that count as one reach at most
LARGEST_RADIUS = 3.0
SLIGHT, SHORT, HIGHEST_CLIFF = 0.05, 0.02, 10.0


class Point(NamedTuple):
    """An evaluation. ``details`` are the landscape's own."""

    x: Array
    value: float
    gradient: Array
    details: Any


class Landscape(Protocol):
    """A function on the scale of -2 log L, which is ``inf`` where it fails."""

    lower: Array
    upper: Array

    def at(self, x: Array, near: Point) -> Point:
        """One evaluation."""

    def around(self, xs: Array, near: Point) -> tuple[Array, Array]:
        """The values and gradients of a batch."""

    def expected_hessian(self, point: Point) -> Array:
        """An approximation of the Hessian that is cheap, and right in its scales."""

    def reach(self, x: Array) -> Array:
        """The length of a long step in each coordinate."""


class Outcome(NamedTuple):
    """Where and why a search ended."""

    point: Point
    converged: bool
    message: str
    n_iterations: int


def minimise(
    landscape: Landscape,
    point: Point,
    tolerance: float,
    max_iterations: int,
    report: Callable[[Point, float], None],
) -> Outcome:
    """Search until no more than ``tolerance`` is left to gain.

    ``report`` gets each accepted point, and the gradient's length in standard errors.
    """
    hessian, kind = landscape.expected_hessian(point), "expected"
    radius, iteration, since_fresh, is_new = 1.0, 0, 0, True
    size = len(point.x)
    while True:
        model = _Model(landscape, point, hessian)
        if is_new:
            report(point, model.remaining**0.5)
            is_new = False
        if iteration >= max_iterations:
            return Outcome(point, False, f"Stopped after {iteration} iterations.", iteration)
        step, gain, length = model.step(radius)
        is_stuck = not gain > 0.01 * tolerance or radius < 1e-7
        if model.remaining < tolerance or is_stuck or since_fresh > 10 + size:
            if model.remaining < tolerance and _passes_score_test(landscape, point, tolerance):
                return Outcome(point, True, "The gradient vanishes.", iteration)
            if kind != "true":
                hessian, kind = _true_hessian(landscape, point, model), "true"
                radius, since_fresh = max(radius, 0.1), 0
                continue
            if model.step(1.0)[1] < tolerance:
                return Outcome(point, True, "The gradient vanishes.", iteration)
            if is_stuck:
                better = _poll(landscape, point, model)
                if better is None:
                    return _stuck(landscape, point, model, iteration)
                point, iteration, radius, is_new = better, iteration + 1, 0.1, True
                hessian, kind = landscape.expected_hessian(point), "expected"
                continue

        x = np.minimum(np.maximum(point.x + step, landscape.lower), landscape.upper)
        trial = landscape.at(x, point)
        fall = point.value - trial.value
        if max(gain, abs(fall)) < 0.1 * NEGLIGIBLE or (
            gain < SLIGHT and length < SHORT and abs(fall) < HIGHEST_CLIFF
        ):
            # Over so short a step the gradients tell the change best. The values also hold the
            # solver's noise, and jumps where a subject's mode vanishes or crosses a kink. To stop
            # at the edge of such a cliff would be to stop at no optimum.
            fall = -0.5 * float((point.gradient + trial.gradient) @ step)
        if not fall > 0.25 * gain:
            radius = length * (0.5 if fall > 0 else 0.25)
        elif fall > 0.6 * gain:
            radius = min(max(radius, 2 * length), LARGEST_RADIUS)
        if not fall > 1e-3 * gain:
            continue
        change, point, is_new = trial.gradient - point.gradient, trial, True
        iteration, since_fresh = iteration + 1, since_fresh + 1
        if fall > FAR and size < MANY:
            hessian, kind, since_fresh = landscape.expected_hessian(point), "expected", 0
        else:
            hessian = _updated(model.definite() if kind == "true" else hessian, step, change)
            kind = "updated"


class _Model:
    """The quadratic model at a point, in units of the reach, over the coordinates that can move."""

    def __init__(self, landscape: Landscape, point: Point, hessian: Array):
        x, gradient = point.x, point.gradient
        if not np.isfinite(np.add.reduce(hessian, None)):
            hessian = np.where(np.isfinite(hessian), hessian, 0.0)
        self.errors = np.sqrt(2 / np.abs(hessian.diagonal()))
        self.scale = scale = np.minimum(landscape.reach(x), WIDEST * self.errors)
        self._below, self._above = (landscape.lower - x) / scale, (landscape.upper - x) / scale
        held = ((self._below >= 0) & (gradient > 0)) | ((self._above <= 0) & (gradient < 0))
        self.free = ~held & (self._below < self._above)
        self._gradient, self._hessian = gradient * scale, hessian * scale * scale[:, None]
        self.values, self.vectors = np.linalg.eigh(self._hessian[self.free][:, self.free])
        self._along = self._gradient[self.free] @ self.vectors
        self.remaining = 0.5 * float(self._along**2 @ (1 / np.maximum(np.abs(self.values), 1e-9)))

    def step(self, radius: float) -> tuple[Array, float, float]:
        """The best step within the radius and the bounds, its expected gain, and its length."""
        free, step = self.free.copy(), np.zeros(len(self.free))
        values, vectors, along = self.values, self.vectors, self._along
        while free.any():
            whole = step.copy()
            whole[free] = vectors @ _within(values, along, radius)
            outside = (whole < self._below) | (whole > self._above)
            if not outside.any():
                step = whole
                break
            # Go as far as the first bound, hold that coordinate, and solve for the others.
            ends = np.where(whole < self._below, self._below, self._above)
            first = np.argmin(np.where(outside, ends / whole, np.inf))
            free[first], step[first] = False, ends[first]
            values, vectors = np.linalg.eigh(self._hessian[free][:, free])
            along = (self._gradient + self._hessian @ step)[free] @ vectors
        gain = -float(step @ (self._gradient + 0.5 * self._hessian @ step))
        return step * self.scale, gain, min(float(step @ step) ** 0.5, radius)

    def definite(self) -> Array:
        """The Hessian, with its eigenvalues made positive."""
        values, vectors = np.linalg.eigh(self._hessian)
        return (vectors * np.abs(values)) @ vectors.T / self.scale / self.scale[:, None]


def _within(values: Array, gradient: Array, radius: float) -> Array:
    """The minimum in a ball of a quadratic with these rising eigenvalues (Moré and Sorensen)."""
    values = values + max(1e-9 - values[0], 0.0) if (is_saddle := values[0] < 0) else values + 1e-9
    for _ in range(50):
        step = -gradient / values
        length = float(step @ step) ** 0.5
        if not length > 1.05 * radius:
            break
        values = values + (length / radius - 1) * length**2 / float(step @ (step / values))
    if is_saddle and length < 0.9 * radius:
        step[0] = np.copysign((radius**2 - length**2 + step[0] ** 2) ** 0.5, step[0])
    return step


def _updated(hessian: Array, step: Array, change: Array) -> Array:
    """BFGS, with Powell's damping."""
    expected = hessian @ step
    assumed, found = float(step @ expected), float(step @ change)
    if not assumed > 0:
        return hessian + np.outer(change, change) / found if found > 0 else hessian
    if found < 0.2 * assumed:
        share = 0.8 * assumed / (assumed - found)
        change, found = share * change + (1 - share) * expected, 0.2 * assumed
    return hessian + change[:, None] * (change / found) - expected[:, None] * (expected / assumed)


def _passes_score_test(landscape: Landscape, point: Point, tolerance: float) -> bool:
    """Whether the gradient is small against the information.

    No change of coordinates alters this test. So it fails where a gradient vanishes only because
    the coordinate has stopped mattering, as that of an SD does at 0.
    """
    hessian = landscape.expected_hessian(point)
    free = _Model(landscape, point, hessian).free
    errors = 1 / np.sqrt(hessian.diagonal()[free])
    scaled = hessian[free][:, free] * errors * errors[:, None]
    if not np.isfinite(scaled).all():
        return False
    values, vectors = np.linalg.eigh(scaled)
    along = (point.gradient[free] * errors) @ vectors
    return bool((values > 1e-7).all() and 0.5 * along**2 @ (1 / values) < 10 * tolerance)


def _true_hessian(landscape: Landscape, point: Point, model: _Model) -> Array:
    steps = DIFFERENCE * np.minimum(model.errors, model.scale)
    steps = np.where(point.x + steps > landscape.upper, -steps, steps)
    values, gradients = landscape.around(point.x + np.diag(steps), point)
    if (failed := ~np.isfinite(values)).any():
        steps[failed] *= -1
        values[failed], gradients[failed] = landscape.around(
            point.x + np.diag(steps)[failed], point
        )
    hessian = np.where(np.isfinite(values)[:, None], gradients - point.gradient, 0) / steps[:, None]
    return 0.5 * (hessian + hessian.T)


def _poll(landscape: Landscape, point: Point, model: _Model) -> Point | None:
    """A clearly better point along some axis, where the gradient is no guide."""
    errors = _Model(landscape, point, landscape.expected_hessian(point)).errors
    axes = np.diag(np.minimum(errors, landscape.reach(point.x)))
    shifts = np.concatenate([size * axes for size in (0.5, -0.5, 0.1, -0.1, 0.02, -0.02)])
    xs = np.clip(point.x + shifts, landscape.lower, landscape.upper)
    values, _ = landscape.around(xs, point)
    if values.min() > point.value - NEGLIGIBLE:
        return None
    return landscape.at(xs[values.argmin()], point)


def _stuck(landscape: Landscape, point: Point, model: _Model, iteration: int) -> Outcome:
    if model.remaining < NEGLIGIBLE:
        return Outcome(point, True, "The gradient vanishes, within the solver's noise.", iteration)
    message = "No step lowers the objective, though its gradient does not vanish."
    return Outcome(point, False, message, iteration)
