"""Telling an optimum where the objective is not smooth.

The conditional methods' objectives jump where a subject's mode vanishes or crosses a kink, such as
that of a lag time. A minimum may lie on such an edge, and there no one gradient vanishes.
"""

import numpy as np

from chi_pk.arrays import Array
from chi_pk.estimation.quadratic import Landscape, Point, Quadratic

RESOLUTION = 0.1  # in -2 log L: smaller gains mean nothing beside the jumps
POLLED = (0.3, -0.3, 0.05, -0.05)  # standard errors
NEIGHBOURHOOD = 1.0  # standard errors
BALANCED = 0.25  # in -2 log L: the most that the shortest mixed gradient may promise


def poll(landscape: Landscape, point: Point, visited: list[Point]) -> tuple[Point | None, bool]:
    """A clearly better point along some axis, if any; and whether the gradients nearby balance.

    They do if some average of them is short, in standard errors. That is the test of gradient
    sampling: Burke, Lewis and Overton (2005), SIAM J Optim 15:751-779.
    """
    model = Quadratic(landscape, point, landscape.expected_hessian(point))
    axes = np.diag(np.minimum(model.errors, model.scale))
    shifts = np.concatenate([size * axes for size in POLLED])
    xs = np.clip(point.x + shifts, landscape.lower, landscape.upper)
    values, gradients = landscape.around(xs, point)
    if values.min() < point.value - RESOLUTION:
        better = landscape.verified(landscape.at(xs[values.argmin()], point))
        if better.value < point.value - RESOLUTION:
            return better, False
        visited = [*visited, better]

    points = [point, *visited, *map(Point, xs, values, gradients, xs)]
    xs, values, gradients = (np.array([p[i] for p in points if p.value < np.inf]) for i in range(3))
    # To units of standard errors. The 1 keeps a direction without information within its reach.
    sizes = np.sqrt(0.5 * np.abs(model.values) + 1)
    offsets = ((xs - point.x) / model.scale)[:, model.free] @ model.vectors * sizes
    gradients = (gradients * model.scale)[:, model.free] @ model.vectors / sizes
    squares = (offsets * offsets).sum(1)
    # A jump on the way to a point counts as a slope.
    jumps = values - point.value - (gradients * offsets).sum(1)
    gradients += np.where(jumps > RESOLUTION, jumps / (squares + 1e-12), 0)[:, None] * offsets
    shortest = _shortest_average(gradients[squares < NEIGHBOURHOOD**2])
    return None, bool(0.25 * shortest @ shortest < BALANCED)


def _shortest_average(vectors: Array) -> Array:
    from scipy.optimize import nnls

    system = np.vstack([vectors.T, np.ones(len(vectors))])
    weights, _ = nnls(system, np.eye(len(system))[-1], maxiter=100 * len(vectors))
    return weights @ vectors / weights.sum()
