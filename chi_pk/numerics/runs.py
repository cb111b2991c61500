"""Sums and small matrix products by subject, over samples that lie end to end."""

from functools import cached_property

import numpy as np

from chi_pk.arrays import Array, Indices, row_sums, starts_of


class Runs:
    """N runs of n samples in all. ``starts`` has where each begins, and then n."""

    def __init__(self, starts: Indices):
        self._starts, self._counts = starts, starts[1:] - starts[:-1]
        self._n, self._longest = len(self._counts), int(self._counts.max(initial=0))
        self._is_balanced = self._n > 1 and 0 < self._n * self._longest == starts[-1]
        self._filled = self._counts.nonzero()[0]
        self._firsts = starts[self._filled]

    def totals(self, terms: Array) -> Array:
        """``(..., n)`` to ``(..., N)``."""
        if self._is_balanced:
            return row_sums(terms.reshape(-1, self._longest)).reshape(*terms.shape[:-1], self._n)
        if len(self._firsts) == self._n:
            return np.add.reduceat(terms, self._firsts, axis=-1)
        totals = np.zeros((*terms.shape[:-1], self._n))
        totals[..., self._filled] = np.add.reduceat(terms, self._firsts, axis=-1)
        return totals

    def products(self, left: Array, right: Array) -> Array:
        """``(u, a, n)`` and ``(u, b, n)`` to ``(N, a, b)``: outer products, summed over u too."""
        pieces = self._padded(left) @ self._padded(right).mT
        pieces = pieces[0] if len(pieces) == 1 else np.add.reduce(pieces)
        return pieces if len(pieces) == self._n else np.add.reduceat(pieces, self._pieces[1])

    def times(self, matrices: Array, vectors: Array) -> Array:
        """Each run's matrix ``(N, a, b)`` times its vectors ``(u, b, n)``, as ``(u, a, n)``."""
        padded = self._padded(vectors)
        if padded.shape[1] > self._n:
            matrices = matrices.repeat(np.diff(self._pieces[1], append=padded.shape[1]), 0)
        result = (matrices @ padded).swapaxes(1, 2).reshape(len(vectors), matrices.shape[1], -1)
        return result if self._is_balanced else result.take(self._pieces[2], 2)

    def _padded(self, vectors: Array) -> Array:
        """``(u, n_pieces, a, width)``, filled up with zeros."""
        if self._is_balanced:
            return vectors.reshape(*vectors.shape[:2], self._n, self._longest).swapaxes(1, 2)
        shape, _, places = self._pieces
        padded = np.zeros((*vectors.shape[:2], shape[0] * shape[1]))
        padded[..., places] = vectors
        return padded.reshape(*vectors.shape[:2], *shape).swapaxes(1, 2)

    @cached_property
    def _pieces(self) -> tuple[tuple[int, int], Indices, Indices]:
        """The runs cut to one width, so that at most half of the room is idle.

        Gives the pieces' number and width, each run's first piece, and each sample's place.
        """
        counts, n_samples = self._counts, int(self._starts[-1])
        width = max(min(self._longest, 2 * n_samples // self._n), 1)
        firsts = starts_of(np.maximum(-(-counts // width), 1))
        places = np.arange(n_samples) + np.repeat(width * firsts[:-1] - self._starts[:-1], counts)
        return (int(firsts[-1]), width), firsts[:-1], places
