"""Rows that hold both a dose and a measured value, parted into one record of each."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from chi_pk.arrays import Array, Indices, Mask
from chi_pk.data.cells import DOSE_COLUMNS, Cells
from chi_pk.data.clock import read_times
from chi_pk.data.measurements import censored_text, kinds_of_sample
from chi_pk.data.missing_codes import USUAL_CODES
from chi_pk.data.order import starts_run
from chi_pk.data.schedule import DOSE, SAMPLE, is_dose
from chi_pk.data.table import EventTable

_REPEATED = ("repeated", "repeated_sample_first", "repeated_dose_first")
DOSE_ROWS = (None, "sample_first", "dose_first", *_REPEATED, "ignore_dv")
_UNCLEAR = (
    "The row is a dose too. Say what is meant, by reading the table with dose_rows='sample_first' "
    "(measured just before the dose), 'dose_first' (just after it), 'repeated' (AMT only repeats "
    "a dose given at time 0) or 'ignore_dv' (no measurement)."
)
_UNCLEAR_AT_ZERO = (
    "The dose is at this time too. Read the table with dose_rows='repeated_sample_first' if such "
    "values were measured just before it, or with 'repeated_dose_first' if just after it."
)
_PEAK_SHARE = 0.5  # Noise does not halve a peak.
_NEARLY = 0.8


def table_with_parted_rows(cells: Cells, dose_rows: str | None) -> EventTable:
    """The table in which no dose's row holds a measurement, by the user's rule if there is one."""
    if dose_rows in _REPEATED:
        return EventTable(_with_single_doses(cells, dose_rows))
    table = EventTable(cells)
    if not table.has_values or dose_rows == "ignore_dv":
        return table
    rows = _measured_among(cells, table.dose_rows, asked=dose_rows is not None)
    if not len(rows):
        return table
    dose_first = _evident_order(table, rows) if dose_rows is None else dose_rows == "dose_first"
    return EventTable(_parted(table, rows, dose_first))


def _measured_among(cells: Cells, rows: Indices, asked: bool) -> Indices:
    """The doses' rows with a value that is no placeholder, and that MDV or EVID leaves in."""
    values, unread = cells.parsed("DV")
    given = np.abs(values[rows]) > 0
    if unread is not None:
        given |= cells.mapped("DV", lambda cell: censored_text(cell, cells.decimal)[1] != 0)[rows]
    rows = rows[given]
    # One number in every row of a design only holds the column's place.
    if not len(rows) or (not asked and len(rows) < len(values) and (values == values[0]).all()):
        return rows[:0]
    missing, evid = (cells.stated(name)[rows] for name in ("MDV", "EVID"))
    is_code = (values[rows] < 0) & np.isin(values[rows], USUAL_CODES)
    return rows[~is_code & ((missing == 0) | (np.isnan(missing) & (np.isnan(evid) | asked)))]


def _evident_order(table: EventTable, rows: Indices) -> bool:
    """Whether the values on these first doses' rows follow them. What is not evident is refused."""
    cells, values = table.cells, table.cells.parsed("DV")[0][rows]
    first_doses = starts_run(table.row_subjects[table.dose_rows]) & (table.doses["steady"] == 0)
    following = _next_values(table, rows)
    unclear = ~np.isin(rows, table.dose_rows[first_doses]) | np.isnan(following) | (values < 0)
    may_follow = _may_follow_dose(cells, rows, following)
    are_peaks = not unclear.any() and may_follow.all() and _are_peaks(table, rows, following)
    unclear |= may_follow & (not are_peaks)
    is_placeholder = len(rows) > 1 and (values == values[0]).all()
    if is_placeholder or kinds_of_sample(cells, table.observation_rows).any():
        unclear[:] = True
    cells.refuse(unclear, "DV", _UNCLEAR, rows)
    return bool(are_peaks)


def _are_peaks(table: EventTable, rows: Indices, following: Array) -> bool:
    """Whether the curves typically start at these values, and then fall a long way.

    A baseline is well below the next value, or the next is about the lowest, as under inhibition.
    """
    values, others = table.cells.parsed("DV")[0], table.observation_rows
    lowest = np.full(len(table.ids), np.inf)
    np.fmin.at(lowest, table.row_subjects[others], values[others])
    falls = lowest[table.row_subjects[rows]] < _PEAK_SHARE * following
    return bool(np.mean(falls & (values[rows] > _NEARLY * following)) > 0.5)


def _may_follow_dose(cells: Cells, rows: Indices, following: Array) -> Mask:
    """Whether values at the time of a first dose may be its peak, as well as a baseline."""
    values = cells.parsed("DV")[0][rows]
    is_infused = (np.abs(cells.stated("RATE")[rows]) > 0) | (cells.stated("DUR")[rows] > 0)
    is_measured = (values > 0) & ~(cells.stated("CENS")[rows] == 1)
    return is_measured & ~is_infused & ~(values < _PEAK_SHARE * following)


def _next_values(table: EventTable, rows: Indices) -> Array:
    """After each row, the subject's next measured value, or NaN if a further dose comes first."""
    assert table.measured is not None
    values = np.where(table.measured.usable, np.nan_to_num(table.measured.values), np.nan)
    records = table.by_row(np.arange(len(table)))
    stops = np.append(table.observation_rows, table.dose_rows)
    stops = stops[np.argsort(records[stops])]
    following = np.append(stops, -1)[np.searchsorted(records[stops], records[rows], "right")]
    repeats_at = np.where(table.cells.stated("ADDL") > 0, table.cells.stated("II"), np.inf)
    is_own = (following >= 0) & (table.row_subjects[following] == table.row_subjects[rows])
    is_own &= table.row_time[following] - table.row_time[rows] <= repeats_at[rows]
    return np.where(is_own, values[following], np.nan)


def _parted(table: EventTable, rows: Indices, dose_first: bool) -> Cells:
    """The cells with a sample beside each of these doses."""
    cells, is_new = _with_copies(table.cells, table.row_evid, rows, rows + dose_first, SAMPLE)
    cells = cells.cleared(DOSE_COLUMNS, is_new).cleared(["DV"], is_dose(cells["EVID"]))
    others = table.observation_rows
    if "CMT" in cells and len(others) and not kinds_of_sample(table.cells, others).any():
        # On a dose CMT is the route, so the sample is from where all the others are.
        compartments = np.array(cells["CMT"], dtype=object)
        compartments[is_new] = table.cells["CMT"][others[0]]
        cells = replace(cells, columns=cells.columns | {"CMT": compartments})
    return cells


def _with_single_doses(cells: Cells, rule: str | None) -> Cells:
    """One dose at time 0 for each subject, in place of the amount that its rows repeat."""
    if read_times(cells).is_clock:
        raise ValueError(f"{cells.source}: dose_rows='repeated' needs times since the dose.")
    amounts, only_repeats = cells.numbers("AMT"), ~np.isin(cells.stated("EVID"), (1, 4))
    table = EventTable(cells.cleared(DOSE_COLUMNS, only_repeats))
    subjects, time = table.row_subjects, table.row_time
    rows = np.flatnonzero((np.abs(amounts) > 0) & ~np.isin(subjects, subjects[table.dose_rows]))
    dosed, firsts, owners = np.unique(subjects[rows], return_index=True, return_inverse=True)
    advice = "With dose_rows='repeated' a subject has one amount. Give each dose a row of its own."
    cells.refuse(amounts[rows] != amounts[rows[firsts]][owners], "AMT", advice, rows)

    earlier = time < 0 if rule == "repeated_dose_first" else time <= 0
    if rule == "repeated" and table.measured is not None:
        tied = np.flatnonzero((time == 0) & table.measured.usable & np.isin(subjects, dosed))
        unclear = _may_follow_dose(cells, tied, _next_values(table, tied))
        cells.refuse(unclear, "DV", _UNCLEAR_AT_ZERO, tied)
    places = np.unique(subjects, return_index=True)[1]
    np.maximum.at(places, subjects[earlier], np.flatnonzero(earlier) + 1)
    result, is_new = _with_copies(cells, table.row_evid, rows[firsts], places[dosed], DOSE)
    result = result.cleared(DOSE_COLUMNS, ~is_dose(result["EVID"])).cleared(["DV"], is_new)
    times = np.where(is_new, 0.0, result.numbers("TIME"))
    return replace(result, columns=result.columns | {"TIME": times})


def _with_copies(
    cells: Cells, evid: NDArray[np.int8], rows: Indices, places: Indices, kind: int
) -> tuple[Cells, Mask]:
    """The cells with EVID, and a copy of each row, of this kind, before each place; and which."""
    positions = np.arange(len(cells))
    # Where copies meet, each stays beside the row that it follows or precedes.
    order = np.argsort(np.append(positions, places - 0.5 - 0.1 * (places > rows)), kind="stable")
    sources, is_new = np.append(positions, rows)[order], order >= len(cells)
    copied = cells.take(sources)
    kinds = np.where(is_new, kind, evid[sources])
    return replace(copied, columns=copied.columns | {"EVID": kinds}), is_new
