"""A hierarchy's posterior with the individuals integrated out, each about its mode."""

import numpy as np

from chi_pk.arrays import Array
from chi_pk.densities.unconstrained import Unconstrained
from chi_pk.estimation.methods import Method
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.numerics.matrices import inverse_root, squares, times
from chi_pk.numerics.newton import Iterate, Problems, descend
from chi_pk.sampling.draws import in_pieces

MAX_NEWTON_STEPS = 40
THERE = 1e-5  # conditional standard deviations from an individual's mode
DIFFERENCE = 1e-4


class PopulationDensity:
    """The density of the population level, from an estimation method's objective."""

    def __init__(self, free: Unconstrained, likelihood: Likelihood, method: Method, start: Array):
        self._free, self._objective, self._start = free, method.objective(likelihood), start

    def __call__(self, top: Array) -> tuple[Array, Array]:
        return self._free.at_top(top, self._log_likelihood)

    def point(self, top: Array) -> Array:
        """The whole point, with each individual at its mode."""
        point, layout = self._start.copy(), self._free.layout
        point[layout.top] = top
        theta = self._free.to_model(point[None])[0, layout.top]
        point[layout.bottom] = self._objective.modes(theta).z
        return point

    def _log_likelihood(self, theta: Array) -> tuple[Array, Array]:
        values, gradients = self._objective.values_and_gradients(theta)
        return -0.5 * values.sum(axis=1), -0.5 * gradients.sum(axis=1)


def conditional_modes(
    free: Unconstrained, start: Array, theta: Array
) -> tuple[Array, Array, Array, Array]:
    """The points with each individual at its mode, and the ``expansion`` there."""
    top, bottom, _ = free.layout
    points, width = np.tile(start, (len(theta), 1)), bottom.shape[1]
    points[:, top] = theta

    def probe(x: Array) -> Iterate:
        points[:, bottom] = x.reshape(-1, *bottom.shape)
        values, gradients, roots = details = expansion(free, points, 0.05)
        white = times(roots, gradients[:, bottom])
        # The density has only a total for all individuals, so their slopes judge the steps.
        failures = np.where(values > -np.inf, 0, np.inf).repeat(len(bottom))
        step, slope = times(roots.mT, white).reshape(x.shape), -gradients[:, bottom]
        return Iterate(x, failures, step, squares(white).ravel(), slope.reshape(x.shape), details)

    problems = Problems(probe, lambda step: squares(step) ** -0.5)
    end = descend(problems, probe(points[:, bottom].reshape(-1, width)), THERE, MAX_NEWTON_STEPS)
    values, gradients, roots = end.details or probe(end.x).details
    return points, values, gradients, roots


def expansion(free: Unconstrained, points: Array, floor: float) -> tuple[Array, Array, Array]:
    """Values, gradients, and ``(B, n_ids, width, width)`` roots of the conditional covariances."""
    bottom = free.layout.bottom
    axes = np.eye(bottom.shape[1])
    moved = np.tile(points, (1 + 2 * len(axes), 1, 1))
    moved[1:, :, bottom] += DIFFERENCE * np.vstack([axes, -axes])[:, None, None]
    values, gradients = evaluate(free, moved)
    up, down = np.split(gradients[1:, :, bottom], 2)
    roots = inverse_root(np.moveaxis(down - up, 0, 2) / (2 * DIFFERENCE), floor)
    return values[0], gradients[0], roots


def evaluate(free: Unconstrained, points: Array) -> tuple[Array, Array]:
    """Values and gradients of points along any leading axes."""
    values, gradients = in_pieces(free.values_and_gradients, points.reshape(-1, points.shape[-1]))
    return values.reshape(points.shape[:-1]), gradients.reshape(points.shape)
