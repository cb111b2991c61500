"""The kinks that a search has met, at which the objective is continuous but its gradient jumps.

A pooled lag time has one wherever it passes a sample, and a minimum often lies on one. Each becomes
a hinge in the quadratic model, as in bundle methods (Kiwiel 1990, Math Program 46:105-122).
"""

import numpy as np

from chi_pk.arrays import Array, Mask
from chi_pk.numerics.quadratic import Landscape, Point, Quadratic

MARGIN = 0.3  # of a step's quadratic term: a hinge is put this far beyond where it seems to be
LEAST_SHARE = 0.02  # of its bound, for a gap
NEAR = 1e-4  # in -2 log L
SWEEPS = 5
BESIDE = (0.4, -0.4, 0.9, -0.9)  # standard errors
LOWER = 0.01  # in -2 log L


class Kinks:
    """Hinges max(0, jump·step - gap), by steps from the present point, in some coordinates.

    A gap is only a guess. What is known is a bound on it, from a point beyond the kink.
    """

    def __init__(self, kinked: Mask):
        self._kinked, self._jumps = kinked, np.empty((0, len(kinked)))
        self._gaps, self._bounds = np.empty(0), np.empty(0)

    def __bool__(self) -> bool:
        return bool(len(self._gaps))

    def balanced(self, model: Quadratic, gradient: Array, radius: float) -> tuple[Array, float]:
        """The gradient where the hinged model is least, and what reaching its hinges may gain."""
        rows = model.whitened(np.vstack([self._jumps, gradient]), radius)
        jumps, total, shares = rows[:-1], rows[-1], np.zeros(len(self._gaps))
        for i in np.tile(np.arange(len(shares)), SWEEPS):
            best = shares[i] - (jumps[i] @ total + self._gaps[i]) / (jumps[i] @ jumps[i] + 1e-300)
            total = total + ((best := min(max(best, 0.0), 1.0)) - shares[i]) * jumps[i]
            shares[i] = best
        return gradient + shares @ self._jumps, float(shares @ self._bounds)

    def change(self, gradient: Array, step: Array) -> float:
        """What a step adds to the value, to first order."""
        return float(gradient @ step + np.maximum(self._jumps @ step - self._gaps, 0).sum())

    def jump_between(self, point: Point, trial: Point, hessian: Array) -> Array | None:
        """The jump of the gradient, if the Hessian cannot explain its change over a step."""
        if not (self._kinked.any() and trial.value < np.inf):
            return None
        step = trial.x - point.x
        surprise = trial.gradient - point.gradient - hessian @ step
        sizes = np.nan_to_num(surprise**2 / np.abs(hessian.diagonal()), posinf=0)
        others = max(abs(step @ hessian @ step), sizes[~self._kinked].sum())
        return surprise * self._kinked if sizes[self._kinked].sum() > others else None

    def learn(
        self, point: Point, trial: Point, jump: Array | None, hessian: Array, has_moved: bool
    ) -> None:
        """After a trial, which has replaced the point if the search ``has_moved``."""
        if not self and jump is None:
            return
        step = trial.x - point.x
        rises = self._jumps @ step
        gaps, bounds = (own - has_moved * rises for own in (self._gaps, self._bounds))
        is_reached, is_near = rises >= 0.99 * self._gaps, self._bounds < NEAR
        # If no kink was where it seemed, halve what is left. One that was crossed is seen anew.
        stays = (rises < self._bounds) | is_near if jump is None else rises < 0
        gaps = np.where(is_reached & ~is_near, (gaps + bounds) / 2, gaps)
        self._jumps = self._jumps[stays]
        self._gaps, self._bounds = (np.maximum(own[stays], 0) for own in (gaps, bounds))
        if jump is None or not (rise := float(jump @ step)) > 0:
            return
        smooth = 0.5 * (point.gradient + trial.gradient - jump) @ step
        beyond = float(np.clip(trial.value - point.value - smooth, 0.0, rise))
        own = step * self._kinked
        gap = (beyond if has_moved else rise - beyond) + MARGIN * abs(own @ hessian @ own)
        self._jumps = np.vstack([self._jumps, -jump if has_moved else jump])
        self._gaps = np.append(self._gaps, np.clip(gap, LEAST_SHARE * rise, rise))
        self._bounds = np.append(self._bounds, rise)

    def lower_beside(self, landscape: Landscape, point: Point, model: Quadratic) -> Point | None:
        """A point in a lower dip nearby. A kink that bends down parts two minima."""
        if not self._kinked.any():
            return None
        best, least = None, point.value - model.remaining - LOWER
        axes = model.whitened(np.eye(len(point.x)), np.inf)
        for coordinate in np.flatnonzero(self._kinked & model.free):
            move = 2**0.5 * axes @ axes[coordinate] / np.linalg.norm(axes[coordinate])
            move /= max(1, np.abs(move / landscape.reach(point.x)).max())
            xs = np.clip(point.x + np.outer(BESIDE, move), landscape.lower, landscape.upper)
            for size, x, value, gradient in zip(
                BESIDE, xs, *landscape.around(xs, point), strict=True
            ):
                onwards = min(np.sign(size) * gradient @ move, 0.0)
                if value < point.value and value - onwards**2 / 4 < least:
                    best, least = x, value - onwards**2 / 4
        return None if best is None else landscape.at(best, point)

    def forget(self) -> None:
        """After a move that was no step."""
        self._jumps, self._gaps, self._bounds = self._jumps[:0], self._gaps[:0], self._bounds[:0]
