"""Measured values, their censoring, and the output that each belongs to."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from chi_pk.arrays import Array, Indices, Mask
from chi_pk.data.cells import Cells, listed
from chi_pk.data.doses import UNKNOWN, UNSTATED, indices_in
from chi_pk.data.numerals import label_of, number_of

_SIDES = {"<": 1, "≤": 1, ">": -1, "≥": -1}
_BELOW_LIMIT = re.compile(r"<\s*(L?LOQ|LL?Q|QL)|BL?LOQ|BLQ|BQL", re.IGNORECASE)
LIMIT_COLUMNS = ("LLOQ", "LOQ")


class Measurements(NamedTuple):
    """One entry for each row of the table."""

    values: Array  # NaN off observations, and where there is none
    usable: Mask  # whether it enters a likelihood
    censoring: Array | None
    limits: Array | None


def read_measurements(cells: Cells, is_sample: Mask) -> Measurements:
    """DV with MDV, CENS and LIMIT. A cell such as ``<0.1`` is censored."""
    used = is_sample
    if "MDV" in cells:
        missing = cells.numbers("MDV")
        cells.refuse((np.abs(missing) > 0) & (missing != 1), "MDV", "Give 0 or 1.")
        used = is_sample & (missing != 1)
    values, unread = cells.parsed("DV")
    values = np.where(is_sample, values, np.nan)
    censoring = limits = None
    if "CENS" in cells:
        censoring = np.where(is_sample, np.nan_to_num(cells.numbers("CENS", used)), 0)
        cells.refuse(used & ~np.isin(censoring, (-1, 0, 1)), "CENS", "Give 0, 1 or -1.")
    if unread is not None and (rows := np.flatnonzero(unread & used)).size:
        censoring = np.zeros(len(cells)) if censoring is None else censoring
        values[rows], sides = _censored_cells(cells.take(rows))
        cells.refuse(censoring[rows] == -sides, "CENS", "DV says the opposite.", rows)
        censoring[rows] = sides
    cells.refuse(np.isinf(values) & used, "DV", "It must be finite.")
    if censoring is not None:
        censored = used & (censoring != 0)
        cells.refuse(censored & np.isnan(values), "DV", "A censored row needs its limit in DV.")
        if "LIMIT" in cells:
            limits = np.where(censored, cells.numbers("LIMIT", censored, finite=False), np.nan)
            advice = "It must be below DV where CENS is 1, and above DV where CENS is -1."
            cells.refuse(censoring * (values - limits) <= 0, "LIMIT", advice)
            limits[np.isinf(limits)] = np.nan
    return Measurements(values, used & ~np.isnan(values), censoring, limits)


def _censored_cells(cells: Cells) -> tuple[Array, Array]:
    """The limits and sides of cells of DV that are not numbers."""

    def read(cell: Any) -> tuple[float | None, int]:
        text = str(cell).strip()
        if _BELOW_LIMIT.fullmatch(text):
            return math.nan, 1
        if text[:1] in _SIDES:
            limit = number_of(text[1:].lstrip("="), cells.decimal)
            if limit is not None and not math.isnan(limit):
                return limit, _SIDES[text[0]]
        return math.nan, 0

    limits, sides = cells.mapped("DV", read, float).T
    advice = (
        "If it is below the limit of quantification, write that limit, as in '<0.05', or put it "
        "in DV and set CENS to 1. To leave the value out, set MDV to 1."
    )
    cells.refuse_text("DV", sides == 0, "That is no number. " + advice)
    for name in LIMIT_COLUMNS:
        if name in cells:
            limits = np.where(np.isnan(limits), cells.numbers(name, np.isnan(limits)), limits)
    cells.refuse(np.isnan(limits), "DV", advice + " A column LLOQ can give the limit too.")
    return limits, sides


def read_outputs(
    cells: Cells,
    rows: Indices,
    outputs: Sequence[str],
    states: Sequence[str],
    labels: Mapping[str, Any] | None,
    needed: Mask | bool = True,
) -> Indices:
    """The index of the output that each of these rows measures.

    ``labels`` gives each output's DVID where that is neither its name nor its number. A row that
    names no output is refused if it is ``needed``, and else gets a negative index.
    """
    if labels is not None:
        positions = {label_of(labels.get(name, name)): i for i, name in enumerate(outputs)}
        found = cells.mapped("DVID", lambda cell: positions.get(label_of(cell), UNKNOWN))[rows]
        known = listed(list(positions))
    else:
        found = indices_in(cells, "DVID", rows, outputs)
        known = listed([f"{i + 1} ({name})" for i, name in enumerate(outputs)])
    advice = f"The model's outputs are {known}. A query can leave other measurements out."
    cells.refuse((found == UNKNOWN) & needed, "DVID", advice, rows)
    if len(outputs) == 1:
        return np.where(found == UNKNOWN, UNKNOWN, 0)
    if "DVID" not in cells and "CMT" in cells:
        # CMT numbers states, so it tells an output only by name or where the state is one.
        names = [*states, *outputs]
        positions = {name: i for i, name in enumerate(outputs)}
        lookup = np.array([*(positions.get(name, UNSTATED) for name in names), UNSTATED, UNSTATED])
        found = lookup[indices_in(cells, "CMT", rows, names)]
        found[cells.parsed("CMT")[0][rows] > len(states)] = UNSTATED
    advice = f"With several outputs, each observation needs one of {known} in DVID."
    cells.refuse((found == UNSTATED) & needed, "DVID", advice, rows)
    return found
