"""The further samples that some observations need, and the rises of cumulative hazards."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from chi_pk.arrays import Array, Indices, starts_of
from chi_pk.data.order import latest
from chi_pk.data.schedule import RESET, SAMPLE, Schedule


def spells_of(schedule: Schedule) -> Indices:
    """For each sample a number, which rises with each new subject and at each reset."""
    begins = schedule.evid >= RESET
    begins[schedule.starts[:-1]] = True
    return np.cumsum(begins)[schedule.evid == SAMPLE]


def steps_back(schedule: Schedule, outputs: Iterable[int]) -> Indices:
    """How many samples earlier each interval of these outputs began; else, or at a start, 0."""
    steps = np.zeros(schedule.n_samples, dtype=np.int64)
    spells = spells_of(schedule)
    for output in outputs:
        columns = np.flatnonzero(schedule.outputs == output)
        steps[columns[1:]] = np.diff(columns) * (np.diff(spells[columns]) == 0)
    return steps


def rises(values: Array, steps: Indices) -> Array:
    """Each value on the last axis, less the one that many steps back, if any."""
    later = np.flatnonzero(steps)
    result = values.copy()
    result[..., later] -= values[..., later - steps[later]]
    return result


def extras_of(outputs: Indices, further: Sequence[Sequence[int]]) -> Indices:
    """``(n_samples, m)``: the ``further`` outputs of each sample's own, filled up with -1."""
    table = np.full((len(further), max(map(len, further))), -1)
    for row, own in zip(table, further, strict=True):
        row[: len(own)] = own
    return table[outputs]


def with_extra_samples(schedule: Schedule, extras: Indices) -> tuple[Schedule, Indices]:
    """Follow each sample with one of each output in its row of ``extras``, other than -1.

    Also gives the positions of the original samples in the new schedule.
    """
    widths = 1 + np.count_nonzero(extras >= 0, axis=1)
    if not extras.size:
        return schedule, np.arange(len(widths))
    copies = np.ones(len(schedule.time), dtype=np.int64)
    copies[schedule.evid == SAMPLE] = widths
    records = np.repeat(np.arange(len(copies)), copies)
    outputs = np.column_stack([schedule.outputs, extras]).ravel()
    extended = replace(schedule.of_records(records), outputs=outputs[outputs >= 0])
    return extended, starts_of(widths)[:-1]


def previous_of(chosen: np.ndarray, owners: Indices) -> Indices:
    """For each item, the latest ``chosen`` one before it that has the same owner, or -1."""
    before = np.append(-1, latest(chosen))[:-1]
    return np.where(owners[before] == owners, before, -1)
