"""The samples that time-to-event outputs need: rises of cumulative hazards, and hazards."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from chi_pk.arrays import Array, Indices, starts_of
from chi_pk.data.schedule import RESET, SAMPLE, Schedule
from chi_pk.models.error import TimeToEventErrorModel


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


def with_extra_samples(schedule: Schedule, extra: Indices) -> tuple[Schedule, Indices]:
    """Follow each sample with one of the output ``extra``, unless that is -1.

    Also gives the positions of the original samples in the new schedule.
    """
    copies = np.ones(len(schedule.time), dtype=np.int64)
    copies[schedule.evid == SAMPLE] += extra >= 0
    records = np.repeat(np.arange(len(copies)), copies)
    outputs = np.column_stack([schedule.outputs, extra]).ravel()
    extended = replace(
        schedule,
        starts=starts_of(copies)[schedule.starts],
        time=schedule.time[records],
        evid=schedule.evid[records],
        outputs=outputs[outputs >= 0],
        covariates=schedule.covariates[records]
        if schedule.covariates.size
        else schedule.covariates,
    )
    return extended, starts_of(1 + (extra >= 0))[:-1]


def draw_events(
    model: TimeToEventErrorModel,
    schedule: Schedule,
    columns: Indices,
    cumulative: Array,
    rng: np.random.Generator,
) -> Array:
    """Whether there is an event in each interval that ends at one of these samples."""
    spells = spells_of(schedule)[columns]
    steps = (np.diff(spells, prepend=-1) == 0).astype(np.int64)
    return model.end_at_first_event(model.draw(rng, rises(cumulative, steps)), spells)
