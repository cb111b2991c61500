"""Records that turn a state off, which empties it, or on again: a negative CMT, as for urine.

In a schedule they are records of their own, of the kinds ``-1 - 2 * state`` and one less for on.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chi_pk.arrays import Indices, starts_of
from chi_pk.data.cells import Cells
from chi_pk.data.doses import UNKNOWN, indices_in, is_turned_off, numbered
from chi_pk.data.order import latest
from chi_pk.data.schedule import END_OF_RECORD, OTHER, RESET, SAMPLE, Schedule


def has_turns(cells: Cells) -> bool:
    """Whether any row turns a state off."""
    return "CMT" in cells and bool(is_turned_off(cells).any())


def with_turns(schedule: Schedule, cells: Cells, rows: Indices, states: Sequence[str]) -> Schedule:
    """The schedule with a record after each one that turns a state. ``rows`` has each one's row."""
    named, off = indices_in(cells, "CMT", rows, states), is_turned_off(cells)[rows]
    known = numbered(states) or "hidden"
    advice = (
        f"A negative CMT empties that state, and the model's states are {known}. What is excreted "
        "needs a state of its own, as in dot(urine) = ke * central."
    )
    cells.refuse(off & (named == UNKNOWN), "CMT", advice, rows)
    turns = off | ((schedule.evid == OTHER) & np.isin(named, named[off]))
    records, ends = np.repeat(np.arange(len(rows)), 1 + turns), starts_of(1 + turns)
    schedule = schedule.of_records(records)
    evid = schedule.evid.astype(np.int16)
    evid[ends[1:][turns] - 1] = (_off_kind(named) - ~off)[turns]
    return replace(schedule, evid=evid)


def turned_states(schedule: Schedule) -> tuple[int, ...]:
    """The states that some record turns off or on."""
    kinds = schedule.evid[(schedule.evid < 0) & (schedule.evid != END_OF_RECORD)]
    return tuple(np.unique((-1 - kinds) // 2).tolist()) if len(kinds) else ()


def refuse_samples_while_off(
    schedule: Schedule, cells: Cells, rows: Indices, states: Sequence[str]
) -> None:
    """Refuse to fit values of a state that is off, and so 0. ``rows`` has each sample's row."""
    for state in turned_states(schedule):
        if state in schedule.doses["state"]:  # When a dose arrives may depend on the parameters.
            continue
        off, evid = _off_kind(np.array(state)), schedule.evid
        settles = (evid == off) | (evid == off - 1) | (evid >= RESET)
        settles[schedule.starts[:-1]] = True
        is_off = (evid[latest(settles)] == off)[evid == SAMPLE]
        advice = (
            f"An earlier row turned {states[state]} off. Start each collection with a row that "
            f"has EVID 2 and CMT {state + 1}."
        )
        cells.refuse(
            is_off & (indices_in(cells, "CMT", rows, states) == state), "CMT", advice, rows
        )


def _off_kind(states: Indices) -> Indices:
    return -1 - 2 * states
