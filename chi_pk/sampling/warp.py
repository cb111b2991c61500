"""A smooth bend of single coordinates that takes the skew out of their marginals.

A coordinate is u = v + k·√((v − m)² + c²), whose slope passes from 1 − k to 1 + k around m. NUTS
moves v. A long tail on one side otherwise takes many trajectories to climb.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from chi_pk.arrays import Array, Indices

WIDTH = 2.0  # c, in standard deviations of v
MAX_LEAN = 0.75
MIN_DRAWS = 150
# For a standard normal v: the mean and the third L-moment of √(v² + WIDTH²).
MEAN_OF_ROOT, SKEW_OF_ROOT = 2.219, 0.1141
# The standard error of k from a chain, times the root of the number of draws.
NOISE = 2.3


class Warp(NamedTuple):
    columns: Indices
    lean: Array  # k
    centre: Array  # m
    squared_width: Array  # c²

    @classmethod
    def of(cls, columns: ArrayLike = (), *rest: ArrayLike) -> "Warp":
        """From its fields as lists. Without them nothing is bent."""
        return cls(np.array(columns, np.int64), *np.array(rest, float).reshape(3, -1))

    @classmethod
    def fit(cls, points: Array, columns: Indices, worthwhile: float) -> "Warp":
        """Match three L-moments of rows of draws. Unless some k is ``worthwhile``, bend nothing."""
        n = len(points)
        ordered, levels = np.sort(points[:, columns], axis=0), (np.arange(n) + 0.5) / n
        mean = ordered.mean(axis=0)
        sd = math.sqrt(math.pi) * (2 * levels - 1) @ (ordered - mean) / n
        lean = (6 * levels * (levels - 1) + 1) @ (ordered - mean) / (n * sd * SKEW_OF_ROOT)
        lean = np.clip(lean * np.maximum(1 - NOISE**2 / (n * lean**2), 0), -MAX_LEAN, MAX_LEAN)
        size = np.nan_to_num(np.abs(lean))
        kept = (size > 0.05) & (size.max(initial=0) > worthwhile) & (n >= MIN_DRAWS)
        centre = mean - lean * sd * MEAN_OF_ROOT
        return cls(columns[kept], lean[kept], centre[kept], (WIDTH * sd[kept]) ** 2)

    def apply(self, points: Array) -> tuple[Array, Array, Array]:
        """u, given rows of v. Then, for the warped columns, du/dv, and the slope of its log."""
        columns, lean, centre, squared_width = self
        v = points.take(columns, 1)
        offset = v - centre
        square = offset * offset + squared_width
        root = np.sqrt(square)
        bent = points.copy()
        bent[:, columns] = v + lean * root
        tilt = lean / root
        slope = 1 + tilt * offset
        return bent, slope, tilt * squared_width / (square * slope)

    def invert(self, points: Array) -> Array:
        """v, given rows of u."""
        columns, lean, centre, squared_width = self
        offset, rest = points[:, columns] - centre, 1 - lean**2
        straight = points.copy()
        root = np.sqrt(offset**2 + squared_width * rest)
        straight[:, columns] = centre + (offset - lean * root) / rest
        return straight
