"""What a simulator takes and gives."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from chi_pk.arrays import Array, Indices


class Solution(NamedTuple):
    """Each sample's own output, subject after subject. All samples of a failed row are NaN."""

    values: Array  # (n_batch, n_samples)
    sensitivities: Array  # (len(wrt), n_batch, n_samples)
    failure: Callable[[], str] | None  # if any row failed: says where and why, for the first


class Simulator(Protocol):
    """A model bound to a schedule. It copies and pickles."""

    def __call__(
        self, parameters: Array, wrt: tuple[int, ...] = (), subjects: Indices | None = None
    ) -> Solution:
        """Solve a row for each subject and each member of the batch.

        ``parameters`` is ``(n_batch, n_subjects, n_columns)``. Its leading columns are the free
        parameters, and any further ones are ignored. ``wrt`` lists the columns to differentiate
        by, in rising order. With ``subjects``, only the subjects at these positions are solved,
        and both the second axis of ``parameters`` and the samples follow them.
        """
