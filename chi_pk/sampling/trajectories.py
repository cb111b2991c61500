"""No-U-turn trajectories of many chains, grown a block of leapfrog steps at a time.

This is the multinomial sampler of Hoffman and Gelman (2014) and Betancourt (2017), with one
change: a leaf of its binary tree is a block of points, not one point. All chains step through a
block together, so a step is one batch. Choosing points and testing for U-turns happen once a block.
A chain whose trajectory has ended starts the next one at the next block, and never waits for the
others. ``kernel/templates/trajectories.h`` takes one block.

The sampler stays exact. The start has a uniformly random place in the first block, and every
stopping rule is a function of a subtree alone, so all points of a trajectory would have built it
with the same probability. The choice among them then leaves their weights exp(-H) invariant.

On a standard normal, leapfrog steps of size ε and displacement v conserve y² + v² / (ε² (1 - ε²/4))
exactly. Momenta are drawn and weighed on that scale, not on ε. Any scale is valid, and with this
one only the posterior's departure from a standard normal costs energy, so steps can be longer.
"""

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from chi_pk.arrays import Array
from chi_pk.kernel.cache import load_library
from chi_pk.kernel.interrupts import Callback, watch
from chi_pk.sampling.metric import Metric
from chi_pk.sampling.step_size_mixture import StepSizeMixture

Density: TypeAlias = Callable[[Array], tuple[Array, Array]]
Jump: TypeAlias = Callable[[Array, np.random.Generator], Array]  # It leaves the density invariant.

RECORD = ("lp", "energy", "diverging", "n_blocks", "doublings", "step_size", "acceptance_rate")
_N_SCALARS = 9  # of `struct chain`


class Trajectories:
    """Chains from ``starts`` ``(n_chains, n)``. Call ``advance`` with floating errors ignored.

    Attributes:
        step_sizes: Each chain's, for the trajectories that start next.
        draws, records: The first ``counts`` whitened draws of each chain, with their ``RECORD``.
        acceptance: The mean Metropolis acceptance of the points of each chain's latest block.
    """

    def __init__(
        self,
        density: Density,
        metric: Metric,
        step_mixture: StepSizeMixture,
        starts: Array,
        block_size: int,
        max_doublings: int,
        n_draws: int,
        rng: np.random.Generator,
    ):
        n_chains, n = starts.shape
        self._density, self._metric, self._rng, point = density, metric, rng, 2 + 2 * n
        self.step_sizes, self.acceptance, values = np.zeros((3, n_chains))
        self.draws = np.empty((n_chains, n_draws, n))
        self.records = np.empty((n_chains, n_draws, len(RECORD)))
        self.counts = np.zeros(n_chains, dtype=np.int64)
        self._chains = np.zeros((n_chains, _N_SCALARS + 2 * point + 2 * n * (3 + max_doublings)))
        self._current = self._chains[:, _N_SCALARS : _N_SCALARS + point]
        self._current[:] = self._points(starts)
        points, gradients = np.empty((2, n_chains, n))

        def evaluate(n_rows: int) -> None:
            values[:n_rows], gradients[:n_rows] = density(points[:n_rows].copy())

        self._callback = Callback(evaluate, ctypes.c_int64)
        self._arrays = [  # kept, since `struct sampler` points into them
            *metric.entries,
            *map(np.ascontiguousarray, step_mixture[2:]),
            *(self.step_sizes, self._chains, np.empty((n_chains, block_size, point))),
            *(np.empty(16 * n + block_size), points, values, gradients, self.acceptance),
            *(self.draws, self.records, self.counts),
        ]
        source = rng.bit_generator.ctypes
        pointers = source.next_double, source.state, self._callback.pointer
        self._sampler = struct.pack(
            "20P8q2d",
            *(array.ctypes.data for array in self._arrays),
            *(ctypes.cast(pointer, ctypes.c_void_p).value for pointer in pointers),
            *(n_chains, n, self._chains.shape[1], block_size, max_doublings, n_draws),
            *(len(metric.entries[0]), len(step_mixture.watched), *step_mixture[:2]),
        )

    def advance(self) -> int:
        """Add a block to every chain that lacks draws, and return how many all have."""
        done = _advance()(self._sampler, *getattr(self._density, "in_c", (None, None)))
        if done < 0:
            (self._callback if self._callback.raised else watch).raise_cause()
        return done

    def jump(self, move: Jump) -> None:
        """Move the chains that are between two trajectories."""
        if (between := self._chains[:, 0] == 0).any():
            positions = self._metric.colour(self._current[between, 2 : 2 + self.draws.shape[2]])
            self._current[between] = self._points(move(positions, self._rng))

    def snapshot(self) -> list[Any]:
        """What ``restore`` needs to go on exactly as these chains would."""
        return [self._rng.bit_generator.state, self._chains]

    def restore(self, snapshot: list[Any]) -> None:
        self._rng.bit_generator.state, self._chains[:] = snapshot

    def _points(self, positions: Array) -> Array:
        """A point is a row of its log-density, energy, and whitened position and gradient."""
        (values, gradients), metric = self._density(positions), self._metric
        whitened = metric.whiten(positions), metric.whiten_gradient(gradients)
        return np.column_stack([values, -values, *whitened])


@cache
def _advance() -> Any:
    advance = load_library('#include "trajectories.h"\n').advance
    advance.argtypes = [ctypes.c_char_p, ctypes.c_void_p, ctypes.c_char_p]
    advance.restype = ctypes.c_int64
    return advance
