"""What a simulator takes and gives."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from chi_pk.arrays import Array, Indices, starts_of


class Solution(NamedTuple):
    """Each sample's own output, subject after subject. All samples of a failed row are NaN."""

    values: Array  # (n_batch, n_samples)
    sensitivities: Array  # (len(wrt), n_batch, n_samples)
    failure: Callable[[], str] | None  # if any row failed: says where and why, for the first


class Simulator(Protocol):
    """A model bound to a schedule. It copies and pickles."""

    prefers_reverse: bool  # whether ``pull_back`` is far cheaper than all the sensitivities

    def __call__(
        self, parameters: Array, wrt: tuple[int, ...] = (), subjects: Indices | None = None
    ) -> Solution:
        """Solve a row for each subject and each member of the batch.

        ``parameters`` is ``(n_batch, n_subjects, n_columns)``. Its leading columns are the free
        parameters, and any further ones are ignored. ``wrt`` lists the columns to differentiate
        by, in rising order. With ``subjects``, only the subjects at these positions are solved,
        and both the second axis of ``parameters`` and the samples follow them.
        """

    def pull_back(self, parameters: Array, seeds: Array, subjects: Indices | None = None) -> Array:
        """The gradient of each row's sum of seeds × values, ``(n_batch, n_subjects, n_free)``.

        ``seeds`` has the shape of the values. A failed row is NaN.
        """


def contracted(solution: Solution, seeds: Array, counts: Indices) -> Array:
    """``pull_back`` from forward sensitivities, given each subject's number of samples."""
    sampled = np.flatnonzero(counts)
    sums = np.zeros((*solution.sensitivities.shape[:2], len(counts)))
    terms = solution.sensitivities * seeds
    sums[..., sampled] = np.add.reduceat(terms, starts_of(counts)[sampled], axis=-1)
    return sums.transpose(1, 2, 0)
