"""A posterior as PINTS's algorithms see it: in their search space, a batch of points at a time."""

from typing import Any

import numpy as np

from chi_pk.arrays import Array
from chi_pk.densities.base import BatchDensity


class SearchDensity:
    """A density over the search space of a ``pints.Transformation``, or of none.

    Sampling needs the change of volume. Optimisation must leave it out, or the optimum would move
    with the transformation.
    """

    def __init__(self, density: BatchDensity, transform: Any, change_of_volume: bool):
        self._density = density
        self._transform = transform
        self._change_of_volume = change_of_volume and transform is not None

    def to_model(self, points: Array) -> Array:
        """``(B, n)`` points of the search space as parameters."""
        if self._transform is None:
            return points
        return np.array([self._transform.to_model(point) for point in points])

    def to_search(self, parameters: Array) -> Array:
        """``(B, n)`` starting values as points of the search space."""
        if self._transform is None:
            return parameters
        with np.errstate(all="ignore"):
            points = np.array([self._transform.to_search(row) for row in parameters])
        if not np.isfinite(points).all():
            row, column = np.argwhere(~np.isfinite(points))[0]
            raise ValueError(
                f"The starting value {parameters[row, column]:g} of parameter {column + 1} is "
                "outside the range of the transform. Keep the prior within that range."
            )
        return points

    def evaluate_batch(self, points: Array) -> Array:
        """The scores of ``(B, n)`` points, never NaN."""
        scores = self._density.evaluate_batch(self.to_model(points))
        if not self._change_of_volume:
            return scores
        return np.fmax(scores + [self._transform.log_jacobian_det(q) for q in points], -np.inf)

    def evaluateS1_batch(self, points: Array) -> tuple[Array, Array]:
        """Scores and gradients. Outside the support the gradient is 0, so that a path goes on."""
        scores, gradients = self._density.evaluateS1_batch(self.to_model(points))
        if self._transform is not None:
            pairs = zip(gradients, points, strict=True)
            gradients = np.array([slope @ self._transform.jacobian(q) for slope, q in pairs])
        if self._change_of_volume:
            volumes, slopes = zip(*map(self._transform.log_jacobian_det_S1, points), strict=True)
            scores, gradients = np.fmax(scores + volumes, -np.inf), gradients + slopes
        return scores, np.where(scores[:, None] == -np.inf, 0.0, gradients)
