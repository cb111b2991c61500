"""Many small minimisations at once, from far away (Levenberg and Marquardt).

``newton`` only shortens its step, which suits the curvature that a prior guarantees. Here the step
also turns, so that many starts on a nearly singular problem reach more of its minima.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from chi_pk.arrays import Array, Indices, Mask

# Each iteration tries all of these as one batch, since rows are cheaper than calls.
_DAMPINGS = np.array([1e-9, 1e-3, 3e-2, 0.3, 3, 50, 1e4])
_LONGEST_LOG_STEP = 2.0


class Minima(NamedTuple):
    """The end of each row's search."""

    x: Array
    value: Array
    gain: Array  # what a full Newton step would still take off the value; inf after a failure
    curvature: Array


@np.errstate(all="ignore")
def descend(
    values: Callable[[Array, Indices], Array],
    derivatives: Callable[[Array, Indices], tuple[Array, Array]],
    x: Array,
    logarithmic: Mask,
    tolerance: float,
    max_iterations: int,
    rows: Indices | None = None,
    heat: int = 0,
) -> Minima:
    """Minimise from each row of ``x``, ``(n, d)``, until less than ``tolerance`` is to be gained.

    ``values(x (B, r, d), rows)`` is ``(B, r)``, and ``derivatives(x (r, d), rows)`` gives the
    gradients and symmetric curvatures. Steps are limited in the ``logarithmic`` coordinates.

    Only ``rows`` are searched. If they are starts of one problem, they may race: after each
    ``heat`` of iterations only the better half goes on.
    """
    x, (n, d) = x.copy(), x.shape
    rows, value = np.arange(n) if rows is None else rows, np.full(n, np.inf)
    value[rows] = values(x[None, rows], rows)[0]
    gain, curvature = np.full(n, np.inf), np.zeros((n, d, d))
    limits = np.broadcast_to(np.where(logarithmic, _LONGEST_LOG_STEP, np.inf), x.shape)
    rows = np.flatnonzero(np.isfinite(value))
    for iteration in range(max_iterations + 1):
        if not len(rows):
            break
        gradient, own = derivatives(x[rows], rows)
        usable = np.isfinite(gradient).all(1) & np.isfinite(own).all((1, 2))
        gain[rows] = np.inf
        rows, gradient, own = rows[usable], gradient[usable], own[usable]
        curvature[rows] = own
        scale = np.sqrt(np.abs(own.diagonal(0, 1, 2)))
        scale[scale == 0] = 1.0
        roots, axes = np.linalg.eigh(own / (scale[:, :, None] * scale[:, None]))
        slope = np.einsum("rij,ri->rj", axes, gradient / scale)
        along = slope / (np.abs(roots) + _DAMPINGS[:, None, None])
        gain[rows] = 0.5 * (slope * along[0]).sum(1)
        going = gain[rows] > tolerance
        if heat:
            going &= value[rows] <= np.sort(value)[max(n >> iteration // heat, min(n, 3)) - 1]
        if iteration == max_iterations or not going.any():
            break
        steps = (np.einsum("rij,brj->bri", axes, along) / scale)[:, going]
        rows = rows[going]
        trials = x[rows] - np.clip(steps, -limits[rows], limits[rows])
        found = np.nan_to_num(values(trials, rows), nan=np.inf, posinf=np.inf)
        best = found.argmin(0), np.arange(len(rows))
        better = found[best] < value[rows]
        rows = rows[better]
        x[rows], value[rows] = trials[best][better], found[best][better]
    return Minima(x, value, gain, curvature)
