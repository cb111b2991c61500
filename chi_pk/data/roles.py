"""Which of a table's columns stand for ours. Names propose, and the cells must bear them out.

A column that may be ours or a covariate stays a covariate, with a *doubt*: a model that takes
doses and does not read that column is then refused.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from chi_pk.arrays import Mask
from chi_pk.data.cells import Cells
from chi_pk.data.measurements import LIMIT_COLUMNS, kinds_of_sample
from chi_pk.data.numerals import label_of
from chi_pk.data.schedule import SAMPLE, is_dose
from chi_pk.data.synonyms import has_synonyms, letters_of, synonyms_in

_UNIQUE_IDS = ("ID", "USUBJID", "USUBJIDN", "NMID")
_NOT_PLAIN_AMOUNTS = ("DOSEA", "A1", "AA")  # a dose level, and amounts that name a state too
_MAY_BE_COVARIATES = ("DURATION", "DOSEDURATION", "DUR", "RATE")  # of a disease, of the heart
_BELOW_LIMIT_FLAGS = ("BLQFN", "BLQFL", "BLQ", "BQL", "BLOQ")
_NO = ("N", "NO", "FALSE", "F")


def with_time(cells: Cells) -> Cells:
    """The cells with TIME under that name."""
    return _with_only(cells, "TIME")


def with_roles(cells: Cells) -> Cells:
    """The cells with the subjects, values and doses under our names."""
    if not has_synonyms(cells.columns):
        return cells
    cells = _with_id(cells)
    for ours in ("EVID", "DV", "MDV", "ADDL", "SS", "LLOQ", "LIMIT", "DATE"):
        cells = _with_only(cells, ours)
    cells = _with_amounts(cells)
    for ours, other in (("RATE", "DUR"), ("DUR", "RATE")):
        cells = _with_infusions(cells, ours, other)
    for name in _candidates(cells, "II")[:1]:
        cells = _on_rows(cells, "II", name, _given(cells, "ADDL") | _given(cells, "SS"))
    return cells


def with_labels(cells: Cells) -> Cells:
    """The cells with routes, outputs and censoring under our names, where rows differ in them."""
    if not has_synonyms(cells.columns):
        return cells
    for name in _candidates(cells, "CMT"):
        if letters_of(name) in ("CMT", "COMPARTMENT"):
            cells = cells.with_name("CMT", name)
            break
        if _differ(cells, name, dose_rows(cells)):
            cells = _doubted(cells, "CMT", name, "may tell which state each dose enters")
    for name in _candidates(cells, "DVID"):
        if letters_of(name) == "DVID" or _differ(cells, name, _measured(cells)):
            cells = cells.with_name("DVID", name)
            break
    for name in _candidates(cells, "CENS")[:1]:
        cells = _with_censoring(cells, name)
    return cells


def dose_rows(cells: Cells) -> Mask:
    """The rows that give a dose, as far as unchecked cells tell."""
    return _given(cells, "AMT") | _given(cells, "SS") | _stated_doses(cells)


def _candidates(cells: Cells, ours: str) -> list[str]:
    """The columns that may stand for ours, unless the table has it or the user has spoken."""
    if ours in cells or ours in cells.reading.columns:
        return []
    names = synonyms_in(cells.columns, ours)
    return [name for name in names if name not in cells.reading.columns]


def _with_only(cells: Cells, ours: str) -> Cells:
    """Take the one candidate. Between several that differ, the user must choose."""
    names = _candidates(cells, ours)
    if not names:
        return cells
    first, *others = (cells.parsed(name)[0] for name in names)
    if all(np.array_equal(first, other, equal_nan=True) for other in others):
        return cells.with_name(ours, names[0])
    if ours in ("TIME", "DV"):  # Their absence is refused where they are needed.
        return cells
    raise _two_candidates(cells, ours, names)


def _with_id(cells: Cells) -> Cells:
    names = _candidates(cells, "ID")
    groups = {name: cells.distinct(name)[0] for name in names}
    if len(cells) > 1:  # What differs on every row numbers samples, if there are doses too.
        has_doses = "AMT" in cells or bool(_candidates(cells, "AMT"))
        names = [name for name in names if not has_doses or groups[name].max() + 1 < len(cells)]
    if not names:
        return cells
    if letters_of(names[0]) not in _UNIQUE_IDS:
        for other in names[1:]:
            if not np.array_equal(groups[names[0]], groups[other]):
                raise _two_candidates(cells, "ID", [names[0], other])
    return cells.with_name("ID", names[0])


def _with_amounts(cells: Cells) -> Cells:
    names = [name for name in _candidates(cells, "AMT") if _given(cells, name).any()]
    if not names:
        return cells
    if letters_of(names[0]) == "AMT":
        return cells.with_name("AMT", names[0])
    plain = [name for name in names if letters_of(name) not in _NOT_PLAIN_AMOUNTS]
    if "EVID" in cells:
        return _on_rows(cells, "AMT", plain[0], _stated_doses(cells)) if plain else cells
    for name in plain:
        if _marks_doses(cells, name):
            return cells.with_name("AMT", name)
    for name in names:
        cells = _doubted(cells, "AMT", name, "may give a dose on each row where it is not 0")
    return cells


def _marks_doses(cells: Cells, name: str) -> bool:
    """Whether the column is filled as doses are, and not as a dose level is."""
    given = _given(cells, name)
    if "DV" in cells:
        valued = _measured(cells) & _given(cells, "DV")
        if valued.any() and not (given & valued).any():
            return True
        if letters_of(name) == "DOSE":
            return False
    subjects = cells.subject_codes()
    last_rows = len(cells) - 1 - np.unique(subjects[::-1], return_index=True)[1]
    return not given[last_rows].any()


def _with_infusions(cells: Cells, ours: str, other: str) -> Cells:
    """A rate or duration counts on the doses that do not state the other of the two."""
    for name in _candidates(cells, ours):
        given, dosed = _given(cells, name), dose_rows(cells)
        open_doses = dosed & ~_given(cells, other)
        if not (given & open_doses).any():
            continue
        if letters_of(name) in _MAY_BE_COVARIATES and (given & ~dosed).any():
            return _doubted(cells, ours, name, "may describe infusions")
        return _on_rows(cells, ours, name, open_doses)
    return cells


def _with_censoring(cells: Cells, name: str) -> Cells:
    if letters_of(name) in ("CENS", "COBSBQL", "CENSORING"):
        return cells.with_name("CENS", name)
    if "DV" not in cells:
        return cells
    flagged = _given(cells, name) & ~cells.mapped(name, lambda cell: label_of(cell).upper() in _NO)
    measured, dv = _measured(cells), cells.parsed("DV")[0]
    flagged &= measured & ~np.isnan(dv)
    if not flagged.any():
        return cells
    # Beside such a flag, DV may be the limit, half of it or 0.
    limits = [limit for limit in LIMIT_COLUMNS if limit in cells]
    if letters_of(name) not in _BELOW_LIMIT_FLAGS or not limits:
        cells.fail(
            int(flagged.argmax()),
            name,
            f"If the value is censored and DV holds the limit, read the table with "
            f"columns={{'CENS': {name!r}}}. If DV is to count as measured, use "
            "columns={'CENS': None}.",
        )
    limit = cells.numbers(limits[0], flagged)
    cells.refuse(flagged & np.isnan(limit), limits[0], f"{name} marks the row, so give its limit.")
    rows = np.flatnonzero(measured)
    kinds = kinds_of_sample(cells, rows)
    advice = (
        f"That is below {limits[0]}, but {name} does not mark it, so DV may be on another scale. "
        f"If DV holds the limit on the marked rows, read the table with columns={{'CENS': "
        f"{name!r}}}. If they are to count as measured, use columns={{'CENS': None}}."
    )
    below = ~flagged & (dv < limit) & (dv != 0)
    cells.refuse(below[rows] & np.isin(kinds, kinds[flagged[rows]]), "DV", advice, rows)
    values = np.where(flagged, limit, _plain(cells, "DV"))
    return replace(cells, columns=cells.columns | {"DV": values, "CENS": flagged.astype(float)})


def _on_rows(cells: Cells, ours: str, name: str, rows: Mask) -> Cells:
    """The column as ours on these rows. If it has values elsewhere, it stays a covariate too."""
    given = _given(cells, name)
    if not (given & rows).any():
        return cells
    if not (given & ~rows).any():
        return cells.with_name(ours, name)
    return replace(cells, columns=cells.columns | {ours: np.where(rows, _plain(cells, name), 0)})


def _doubted(cells: Cells, ours: str, name: str, reading: str) -> Cells:
    message = (
        f"{cells.source} has no column {ours}, and its column {name} {reading}, or may be a "
        f"covariate. Read the table with columns={{{ours!r}: {name!r}}} for the first, or with "
        f"columns={{{ours!r}: None}} for the second."
    )
    return replace(cells, doubts={**cells.doubts, name: message})


def _two_candidates(cells: Cells, ours: str, names: list[str]) -> ValueError:
    return ValueError(
        f"{cells.source} has no column {ours}, and {names[0]} and {names[1]} differ. Say which "
        f"it is, as in columns={{{ours!r}: {names[0]!r}}}."
    )


def _plain(cells: Cells, name: str) -> Any:
    return cells[name] if cells.is_numeric(name) else np.asarray(cells[name], dtype=object)


def _given(cells: Cells, name: str) -> Mask:
    """Where the column holds anything but 0 or no value."""
    if name not in cells:
        return np.zeros(len(cells), dtype=bool)
    values, unread = cells.parsed(name)
    return (np.abs(values) > 0) | (False if unread is None else unread)


def _stated_doses(cells: Cells) -> Mask:
    return is_dose(cells.stated("EVID"))


def _measured(cells: Cells) -> Mask:
    """The rows whose DV may be used."""
    return ~_given(cells, "MDV") & ~dose_rows(cells) & ~(cells.stated("EVID") > SAMPLE)


def _differ(cells: Cells, name: str, rows: Mask) -> bool:
    return len(set(cells.mapped(name, label_of, object)[rows]) - {""}) > 1
