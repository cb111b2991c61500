"""Further tables for a study, read in the way that its data were."""

import ast
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from chi_pk.arrays import Array
from chi_pk.data.cells import EVENT_COLUMNS, Cells, Reading, key_of, listed
from chi_pk.data.meaning import table_as_meant
from chi_pk.data.missing_codes import without_codes
from chi_pk.data.numerals import label_of
from chi_pk.data.query import evaluate
from chi_pk.data.reader import as_event_table, cells_of, understood
from chi_pk.data.regimen import Regimen
from chi_pk.data.synonyms import synonyms_in
from chi_pk.data.table import EventTable
from chi_pk.syntax import parse_expression


def read_like(source: Any, first: EventTable) -> EventTable:
    """A table with the names and derived columns of ``first``, as far as it has their sources.

    A file or DataFrame also takes its other settings. An ``EventTable`` keeps its own.
    """
    reading, aliases = first.cells.reading, first.cells.aliases
    if isinstance(source, EventTable | Regimen):
        table = as_event_table(source)
        theirs = {
            ours: their
            for ours, their in reading.columns.items()
            if their and ours not in table.cells and not {ours, key_of(their)} & EVENT_COLUMNS
        }
        cells = table.cells
        cells = cells.renamed(_present(theirs, cells)) if theirs else cells
        if cells.from_regimen and first.conventions.missing:  # It has no settings to keep.
            conventions = replace(cells.conventions, missing=first.conventions.missing)
            cells = without_codes(replace(cells, conventions=conventions))
        table = table if cells is table.cells else EventTable(cells)
    else:
        cells = cells_of(source, reading._replace(derived={}))
        theirs = _present({**_left_unread(first.cells), **reading.columns}, cells)
        cells = replace(cells, reading=cells.reading._replace(columns=theirs))
        conventions = replace(first.conventions, format_1=False)
        table = table_as_meant(understood(replace(cells, conventions=conventions)))
    if not (aliases or reading.derived):
        return table
    both = {t: o for t, o in aliases.items() if o in table.cells and t not in table.cells}
    cells = replace(table.cells, aliases={**cells.aliases, **table.cells.aliases, **both})
    for name, rule in reading.derived.items():
        if name not in cells:
            try:
                cells = with_derived(cells, name, rule)
            except ValueError as error:  # It matters only if the model reads the column.
                cells = replace(cells, lacking={**cells.lacking, name: str(error)})
    return EventTable(cells)


def _present(theirs: Mapping[str, str], cells: Cells) -> dict[str, str]:
    return {ours: their for ours, their in theirs.items() if not their or cells.key(their) in cells}


def _left_unread(first: Cells) -> dict[str, str]:
    """Our names whose synonyms were covariates in the data, and so stay covariates."""
    names = ["ID", "AMT", "DV", *([] if "RATE" in first or "DUR" in first else ["RATE", "DUR"])]
    columns = [*first.columns, *first.dropped]
    return {name: "" for name in names if name not in first and synonyms_in(columns, name)}


def with_derived(cells: Cells, name: str, rule: Any) -> Cells:
    """The cells with a column that further tables get too. ``Reading.derived`` has the rules."""
    values = evaluate(rule, cells) if isinstance(rule, str) else _marks(cells, *rule)
    reading: Reading = cells.reading._replace(derived={**cells.reading.derived, name: rule})
    columns = cells.columns | {name: np.asarray(values, dtype=float)}
    return replace(cells, columns=columns, reading=reading)


def sources_of(rule: Any) -> list[str]:
    """The columns that a derived one is worked out from."""
    if not isinstance(rule, str):
        return [rule[0]]
    nodes = list(ast.walk(parse_expression(rule)))
    functions = [node.func for node in nodes if isinstance(node, ast.Call)]
    return [node.id for node in nodes if isinstance(node, ast.Name) and node not in functions]


def _marks(cells: Cells, column: str, level: str, levels: list[str]) -> Array:
    """1 at this level of a column of text, 0 at the others, and NaN in its gaps."""
    texts = cells.mapped(column, label_of, object)
    is_known = np.isin(texts, levels)
    advice = f"The fitted data have only the levels {listed(levels)}."
    cells.refuse(~is_known & ~np.isin(texts, ["", "."]), column, advice)
    return np.where(is_known, texts == level, np.nan)
