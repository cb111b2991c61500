"""Measured values, beside the schedule that produced them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from chi_pk.arrays import Array, positions_of
from chi_pk.data.schedule import Schedule


@dataclass(frozen=True, eq=False)
class Observations:
    """One measurement for each sample of the schedule. None is missing."""

    schedule: Schedule
    values: Array
    censoring: Array  # 0: measured; 1: the true value is below `values`; -1: above
    limits: Array  # the other end of a censored value's interval, or NaN

    @classmethod
    def measured(cls, schedule: Schedule, values: ArrayLike) -> "Observations":
        """Observations of which none is censored."""
        values = np.asarray(values, dtype=float)
        return cls(schedule, values, np.zeros(len(values)), np.full(len(values), np.nan))

    @classmethod
    def concatenate(cls, parts: Sequence["Observations"]) -> "Observations":
        """The subjects of all parts, in order."""
        return cls(
            Schedule.concatenate([part.schedule for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.censoring for part in parts]),
            np.concatenate([part.limits for part in parts]),
        )

    def select(self, subjects: ArrayLike) -> "Observations":
        """The subjects at these positions, which may repeat."""
        chosen = np.asarray(subjects, dtype=np.int64)
        kept = positions_of(self.schedule.sample_starts, chosen)
        return Observations(
            self.schedule.select(chosen), self.values[kept], self.censoring[kept], self.limits[kept]
        )
