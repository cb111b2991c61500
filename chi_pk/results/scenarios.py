"""A reference subject, and subjects who each differ from it in one covariate."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import myokit
import numpy as np
import pandas as pd

from chi_pk.arrays import Array
from chi_pk.data.cells import EVENT_COLUMNS, Cells, key_of, listed
from chi_pk.data.further import sources_of, with_derived
from chi_pk.data.numerals import label_of
from chi_pk.likelihood.levels import known_levels
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.model.parts import Level
from chi_pk.names import suggestion

# Numbers are a category's codes if they have few values; if they are whole, and close together or
# compared by the model; and never if they have many.
FEW_LEVELS, CLOSE_CODES, MOST_LEVELS = 4, 10, 30
COMPARISONS = (
    myokit.Equal,
    myokit.NotEqual,
    myokit.Less,
    myokit.LessEqual,
    myokit.More,
    myokit.MoreEqual,
)


class Scenarios:
    """The covariates are the columns that a model reads, and any others that the user names.

    A derived column is worked out again if one of its sources is among them.

    Attributes:
        population: The column behind each of the population model's covariates.
        reference: Each covariate's value in the reference subject.
        changes: For each further subject, its covariate and value.
        subjects: A row of columns for the reference, and then for each change.
        idle: The covariates that the model does not read in any way.
    """

    def __init__(self, likelihood: Likelihood, reference: Any, values: Any):
        self._likelihood, self._cells = likelihood, likelihood.table.cells
        labels = likelihood.study.covariate_labels
        self._columns = {key_of(name): key_of(label) for name, label in labels.items()}
        names = [tree.var() for tree in likelihood.covariate_formulas]
        self.population = [key_of(labels.get(name, name)) for name in names]
        seen = {key: _values(likelihood, name) for name, key in in_equations(likelihood).items()}
        seen |= dict(zip(self.population, likelihood.covariates.T, strict=True))
        self._read = list(seen)
        reference, values = self._keyed(reference, "reference"), self._keyed(values, "values")
        self._named = [*reference, *values]

        causes = [cause for key in seen for cause in self.causes(key)]
        self.idle = [key for key in self._named if key not in causes]
        self.reference, self.changes = dict[str, Any](), list[tuple[str, Any]]()
        for key in dict.fromkeys([*causes, *self.idle]):
            data = seen[key] if key in seen else self._data(key)
            usual, others = _levels(data, key in _compared(likelihood))
            self.reference[key] = (
                self._checked(key, reference[key], data) if key in reference else usual
            )
            if key in values:
                given = values[key] if np.ndim(values[key]) else [values[key]]
                others = [self._checked(key, value, data) for value in given]
            else:
                others = [value for value in others if value != self.reference[key]]
            self.changes += [(key, value) for value in others]
        rows = [self.reference | dict([change]) for change in self.changes]
        self.subjects = self._with_derived(pd.DataFrame([self.reference, *rows]))

    def causes(self, key: str) -> list[str]:
        """The covariates that set a column."""
        behind = set(self._behind(key))
        if key in self._named or behind & EVENT_COLUMNS or not behind & {*self._named, *self._read}:
            return [key]
        return [cause for source in self._sources(key) for cause in self.causes(source)]

    def _sources(self, key: str) -> list[str]:
        rule = self._cells.reading.derived.get(key)
        return [] if rule is None else list(map(self._key, sources_of(rule)))

    def _behind(self, key: str) -> Iterator[str]:
        for source in self._sources(key):
            yield from (source, *self._behind(source))

    def _key(self, name: str) -> str:
        key = self._cells.key(name)
        return key if key in self._read else self._cells.aliases.get(key, key)

    def _keyed(self, given: Any, what: str) -> dict[str, Any]:
        if not isinstance(given, Mapping | None):
            raise ValueError(f"Give {what} as a dictionary by covariate, not {given!r}.")
        found = {}
        for name, value in (given or {}).items():
            key = self._key(name)
            key = key if key in self._read else self._columns.get(key, key)
            self._cells.refuse_dropped(key)
            if key not in self._read and (key in EVENT_COLUMNS or key not in self._cells):
                raise ValueError(
                    f"{name!r} is none of the model's covariates ({listed(self._read)}), and no "
                    f"other in the data.{suggestion(name, self._read)}"
                )
            found[key] = value
        return found

    def _data(self, key: str) -> Array:
        table = self._likelihood.table
        values = table.labels(key) if self._likelihood.study.is_text(key) else table.column(key)
        return _distinct(table.subjects, values)

    def _checked(self, key: str, value: Any, data: Array) -> Any:
        if data.dtype == object:
            table, inputs = self._likelihood.table, self._likelihood.model.inputs
            levels = known_levels(table, inputs).get(key, sorted(set(data)))
            if label_of(value) not in levels:
                raise ValueError(f"{key} has only the levels {listed(levels)}, not {value!r}.")
            return label_of(value)
        if not isinstance(value, Real) or not np.isfinite(float(value)):
            raise ValueError(f"A value of {key} must be a number, not {value!r}.")
        return float(value)

    def _with_derived(self, subjects: pd.DataFrame) -> pd.DataFrame:
        aliases = {name: key for name, key in self._cells.aliases.items() if key in subjects}
        for key, rule in self._cells.reading.derived.items():
            if key not in subjects and set(self._sources(key)) <= set(subjects):
                cells = replace(Cells.of_frame(subjects), aliases=aliases)
                subjects[key] = with_derived(cells, key, rule)[key]
                if key in self._read and not np.isfinite(subjects[key]).all():
                    raise ValueError(f"{key} has no value at some of these covariates.")
        return subjects


def in_equations(likelihood: Likelihood) -> dict[str, str]:
    """The covariates that the equations read, each with what the result calls it."""
    inputs = likelihood.model.inputs
    read = ((name, inputs.get(name)) for name in likelihood.model.dynamics.covariates)
    return {
        name: key_of(own.column if own else name)
        for name, own in read
        if own is None or isinstance(own, Level)
    }


def _values(likelihood: Likelihood, name: str) -> Array:
    if isinstance(own := likelihood.model.inputs.get(name), Level):
        return _distinct(likelihood.table.subjects, likelihood.table.labels(own.column))
    records = likelihood.records
    owners = np.repeat(np.arange(records.n_subjects), np.diff(records.starts))
    values = records.covariates[:, likelihood.submodels.dynamics.covariates.index(name)]
    return _distinct(owners, values)


def _distinct(owners: Any, values: Any) -> Array:
    """Each subject's distinct values, so that no subject counts more for being sampled more."""
    return values[~pd.MultiIndex.from_arrays([owners, values]).duplicated()]


def _compared(likelihood: Likelihood) -> set[str]:
    """The covariates that the equations test, as in ``RACE == 2``."""
    description, labels = likelihood.submodels.dynamics.description, in_equations(likelihood)
    trees = description.expressions() if description else ()
    tests = (node for tree in trees for node in tree.walk(COMPARISONS))
    names = {side.var() for test in tests for side in test if isinstance(side, myokit.Name)}
    return {key for name, key in labels.items() if name in names}


def _levels(values: Array, is_compared: bool) -> tuple[Any, list[Any]]:
    """A covariate's usual value, and all that are worth showing."""
    distinct, counts = np.unique(values, return_counts=True)
    if (
        values.dtype == object
        or len(distinct) <= FEW_LEVELS
        or (
            len(distinct) <= MOST_LEVELS
            and not (distinct % 1).any()
            and (
                np.ptp(distinct) <= CLOSE_CODES
                or (is_compared and len(distinct) <= len(values) / 2)
            )
        )
    ):
        usual = distinct[counts.argmax()]
    else:
        low, usual, high = np.quantile(values, [0.05, 0.5, 0.95], method="nearest")
        distinct = np.unique([low, high])
    return usual, distinct.tolist()
