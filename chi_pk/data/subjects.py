"""Which subject each row belongs to."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chi_pk.arrays import Indices
from chi_pk.data.cells import Cells
from chi_pk.data.numerals import label_of

_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0*)?")
_NEEDS_ID = "Every row needs its subject's ID."


def id_text(label: Any) -> str:
    """An ID as it was written: a column with gaps holds 1 as 1.0."""
    is_whole = isinstance(label, float | np.floating) and label.is_integer()
    return str(int(label) if is_whole else label)


def read_subjects(cells: Cells) -> tuple[Indices, NDArray[Any]]:
    """Each row's position among the IDs, and the IDs in order of first appearance."""
    if "ID" not in cells:
        return np.zeros(len(cells), dtype=np.int64), np.array([1])
    if cells.is_numeric("ID"):
        return _numbered(cells)
    codes, given = cells.distinct("ID")
    labels = np.array([label_of(cell) for cell in given], dtype=object)
    cells.refuse((labels == "")[codes], "ID", _NEEDS_ID)
    if cells.from_file:
        garbled = np.array(["\ufffd" in label for label in labels])
        cells.refuse(garbled[codes], "ID", "The file is not UTF-8. Save it as 'CSV UTF-8'.")
    merged, distinct = _factorized(labels[:-1])
    if cells.from_file:
        return merged[codes], _as_integers(distinct)
    cells.refuse(
        (merged != np.arange(len(merged)))[codes],
        "ID",
        "An earlier ID differs from it only by spaces or by its type. Write each ID in one way.",
    )
    ids = np.fromiter(given[:-1], dtype=object)
    return codes, ids.astype(np.int64) if all(map(_is_small_integer, ids)) else ids


def _numbered(cells: Cells) -> tuple[Indices, NDArray[Any]]:
    column = cells["ID"]
    heads = np.flatnonzero(np.concatenate([[True], column[1:] != column[:-1]]))
    ids = column[heads]
    cells.refuse(~np.isfinite(ids), "ID", _NEEDS_ID, heads)
    codes, ids = (np.arange(len(ids)), ids) if (ids[1:] > ids[:-1]).all() else _factorized(ids)
    if cells.from_file and (ids % 1 == 0).all() and np.abs(ids).max() < 2**53:
        ids = ids.astype(np.int64)
    return np.repeat(codes, np.diff(heads, append=len(column))), ids


def _factorized(values: NDArray[Any]) -> tuple[Indices, NDArray[Any]]:
    import pandas as pd

    return pd.factorize(values)


def _as_integers(labels: NDArray[Any]) -> NDArray[Any]:
    """The labels as integers, unless that would change one, such as 007, or merge two."""
    integers = [int(match[1]) for label in labels if (match := _INTEGER.fullmatch(label))]
    return np.array(integers) if len(set(integers)) == len(labels) else labels


def _is_small_integer(label: Any) -> bool:
    return type(label) is int and abs(label) < 2**63
