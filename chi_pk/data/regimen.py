"""Doses and sampling times, written without a file."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chi_pk.data.cells import EVENT_COLUMNS, Cells
from chi_pk.data.query import evaluate
from chi_pk.data.schedule import DOSE, OTHER, SAMPLE
from chi_pk.data.subjects import read_subjects
from chi_pk.data.table import EventTable

_LABELS = ("CMT", "DVID")


@dataclass(frozen=True, eq=False)
class Regimen:
    """Doses and sampling times, taken wherever an event table is. Each call gives a new regimen.

    The system starts at time 0, or at an earlier dose or sample. Events at one time act in the
    order of the calls.

    >>> regimen = Regimen().dose("5 * WT", interval=12, n_doses=14).sample([1, 2, 168])
    >>> regimen.for_subjects({"WT": [60, 80]})
    <EventTable: 2 subjects, 2 dose records, 6 samples>
    """

    _entries: tuple[dict[str, Any], ...] = ()  # the cells of a dose or sample, and its times

    def dose(
        self,
        amount: float | str,
        time: ArrayLike = 0,
        *,
        interval: float | str = 0,
        n_doses: int = 1,
        state: int | str | None = None,
        rate: float | str | None = None,
        duration: float | str = 0,
        steady_state: int = 0,
    ) -> "Regimen":
        """Add ``n_doses`` doses, ``interval`` apart, from each given time.

        The arguments are the columns ``AMT``, ``TIME``, ``II``, ``ADDL`` + 1, ``CMT``, ``RATE``,
        ``DUR`` and ``SS``. Text in place of a number is an expression in the subjects' columns.
        """
        if n_doses < 1:
            raise ValueError(f"n_doses must be at least 1, not {n_doses}.")
        if n_doses > 1 and not interval:
            raise ValueError("Give the interval between the doses.")
        if interval and n_doses == 1 and not steady_state:
            raise ValueError("With an interval, give n_doses above 1 or steady_state=True.")
        cells = {"AMT": amount, "II": interval, "ADDL": n_doses - 1, "CMT": state}
        cells |= {"RATE": rate, "DUR": duration, "SS": int(steady_state)}
        given = {name: value for name, value in cells.items() if value}
        if rate == 0:  # It says that a bolus is meant, to a model that could infuse the dose.
            given["RATE"] = 0
        return self._with(time, {"EVID": DOSE, "AMT": 0} | given)

    def sample(self, times: ArrayLike, output: int | str | None = None) -> "Regimen":
        """Add a sample at each time. ``output`` is its ``DVID``, for simulating measurements."""
        return self._with(times, {"EVID": SAMPLE} | ({"DVID": output} if output else {}))

    def for_subjects(self, subjects: Any) -> EventTable:
        """The table in which every subject follows this regimen.

        ``subjects`` is their number, or a DataFrame or dict with a row of covariates for each.
        IDs come from its column ``ID``, or else from its index. Under a number, or an index of
        numbers that has no name, the subjects are new ones whatever IDs a study has.
        """
        people = _subject_cells(subjects)
        entries = list(self._entries)
        if not any(len(entry["TIME"]) for entry in entries):
            raise ValueError("The regimen is empty. Add doses or samples.")
        if all((entry["TIME"] > 0).all() for entry in entries):
            entries.insert(0, {"TIME": np.zeros(1), "EVID": OTHER})
        time = np.concatenate([entry["TIME"] for entry in entries])
        order = np.argsort(time, kind="stable")
        entry_of = np.repeat(np.arange(len(entries)), [len(e["TIME"]) for e in entries])[order]

        person_of = np.repeat(np.arange(len(people)), len(time))
        columns = {"ID": people["ID"][person_of], "TIME": np.tile(time[order], len(people))}
        for name in dict.fromkeys(name for entry in entries for name in entry if name != "TIME"):
            values = np.empty((len(people), len(entries)), object if name in _LABELS else float)
            for i, entry in enumerate(entries):
                values[:, i] = _for_each(entry.get(name, 0), name, people)
            columns[name] = values[:, entry_of].ravel()
        columns |= {name: a[person_of] for name, a in people.columns.items() if name != "ID"}
        rows = np.arange(1, len(person_of) + 1)
        marks: dict[str, Any] = {"repeated": people.repeated, "invents_ids": people.invents_ids}
        return EventTable(Cells("The regimen", columns, rows, from_regimen=True, **marks))

    @property
    def dose_cells(self) -> list[dict[str, Any]]:
        """For each call of ``dose``, its times and the cells that it gave, by column.

        :meta private:
        """
        return [dict(entry) for entry in self._entries if entry["EVID"] == DOSE]

    def _with(self, times: ArrayLike, cells: dict[str, Any]) -> "Regimen":
        return Regimen((*self._entries, {"TIME": np.array(times, dtype=float).ravel(), **cells}))


def _subject_cells(subjects: Any) -> Cells:
    source = "The table of subjects"
    if isinstance(subjects, Integral):
        ids = np.arange(1, int(subjects) + 1)
        people = Cells(source, {"ID": ids}, ids, invents_ids=True)
    else:
        import pandas as pd

        frame = pd.DataFrame(subjects)
        people = Cells.of_frame(frame, source)
        if "ID" not in people:
            ids = frame.index.to_numpy()
            only_counts = frame.index.name is None and ids.dtype.kind in "iu"
            people = replace(people, columns={"ID": ids} | people.columns, invents_ids=only_counts)
    if not len(people):
        raise ValueError("There must be at least one subject.")
    if clashes := sorted(EVENT_COLUMNS.intersection(people.columns) - {"ID"}):
        raise ValueError(f"{source} has a column {clashes[0]}, which describes events. Rename it.")
    repeats = read_subjects(people)[0] != np.arange(len(people))
    people.refuse(repeats, "ID", "An earlier row has it too. Give each subject one row.")
    return people


def _for_each(value: Any, name: str, people: Cells) -> Any:
    """A cell's value for each subject."""
    if name in _LABELS:
        return value
    values = (
        evaluate(value, people) if isinstance(value, str) else np.full(len(people), float(value))
    )
    # In a table, no value would mean 0.
    people.refuse(np.isnan(values), "ID", f"{value!r} gives this subject no value for {name}.")
    return values
