"""Reads the columns that a figure needs from a long-format table, which it leaves unchanged."""

from collections.abc import Hashable
from typing import Any

import pandas as pd

from chi_pk.data.subjects import id_text

_NUMERIC = ("time", "value", "dose", "estimate")


def select(data: Any, **keys: Hashable) -> pd.DataFrame:
    """Some columns under the keywords' names. IDs become text, and quantities floats."""
    if not isinstance(data, pd.DataFrame):
        raise TypeError(f"The data must be a pandas.DataFrame, not a {type(data).__name__}.")
    for key in keys.values():
        if key not in data.columns:
            raise ValueError(f"The data have no column {key!r}. They have {list(data.columns)}.")
    table = pd.DataFrame({name: data[key].to_numpy() for name, key in keys.items()})
    for name in table.columns.intersection(_NUMERIC):
        try:
            table[name] = pd.to_numeric(table[name]).astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The column {keys[name]!r} must hold numbers. {error}.") from None
    if "id" in table:
        codes, ids = pd.factorize(table["id"])
        table["id"] = pd.Series([*map(id_text, ids), ""]).to_numpy()[codes]  # a missing ID is -1
    return table


def rows_of(table: pd.DataFrame, observable: Any, source: str = "data") -> pd.DataFrame:
    """The rows of an observable; by default, of the first."""
    known = table["observable"].dropna().unique().tolist()
    if observable is None and known:
        observable = known[0]
    if observable not in known:
        raise ValueError(f"The {source} have no observable {observable!r}. They have {known}.")
    return table[table["observable"].isin([observable])]
