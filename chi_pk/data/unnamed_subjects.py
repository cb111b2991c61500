"""A table without IDs is one subject, unless one of its columns shows that it holds several."""

import numpy as np

from chi_pk.arrays import Array, Indices, Mask
from chi_pk.data.cells import EVENT_COLUMNS, Cells
from chi_pk.data.clock import read_times
from chi_pk.data.roles import dose_rows
from chi_pk.data.schedule import RESET
from chi_pk.data.synonyms import names_occasions


def check_one_subject(cells: Cells) -> None:
    """Refuse a table with no ID in which a column parts the rows into time courses of their own."""
    if "ID" in cells or "ID" in cells.reading.columns:
        return
    names = [name for name in cells.columns if name not in EVENT_COLUMNS]
    if not names or (np.diff(time := read_times(cells).values) > 0).all():
        return
    dosed, resets = dose_rows(cells), cells.stated("EVID") >= RESET
    # Other columns may change with the occasion, or with the output, and then show nothing.
    explained = [name for name in names if names_occasions(name)]
    explained += [name for name in ("DVID", "CMT") if name in cells]
    known = [cells.distinct(name)[0] for name in explained]
    for name in names:
        try:
            groups = cells.distinct(name)[0]
        except ValueError:  # Cells that hold lists name nobody.
            continue
        if any(_follows(groups, other) for other in known):
            continue
        if _are_courses(groups, time, dosed, resets):
            raise ValueError(
                f"{cells.source} has no column ID, but {name} parts it into {groups.max() + 1} "
                f"time courses. If those are subjects, read the table with columns={{'ID': "
                f"{name!r}}}. If it is one subject, use columns={{'ID': None}}."
            )


def _follows(groups: Indices, other: Indices) -> bool:
    """Whether rows that are alike in ``other`` are always in one group."""
    return len(np.unique(other * (len(groups) + 1) + groups)) == len(np.unique(other))


def _are_courses(groups: Indices, time: Array, dosed: Mask, resets: Mask) -> bool:
    """Whether time runs forward in each group, and the groups' times overlap."""
    if groups.min() < 0 or groups.max() < 1:
        return False
    order = np.argsort(groups, kind="stable")
    steps, within = np.diff(time[order]), np.diff(groups[order]) == 0
    if (within & (steps < 0) & ~resets[order][1:]).any():
        return False
    courses = np.unique(groups[order][1:][within & (steps > 0)])
    if dosed.any():
        courses = np.intersect1d(courses, np.intersect1d(groups[dosed], groups[~dosed]))
    if len(courses) < 2 or 2 * len(courses) <= groups.max():
        return False
    starts = time[order][np.concatenate([[True], ~within])]
    return bool((np.diff(time) < 0).any() or (starts == starts[0]).all())
