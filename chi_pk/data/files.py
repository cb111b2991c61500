"""Files to cells. The content tells the format, because the name's ending often does not."""

import csv
import io
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from chi_pk.data.cells import Cells, listed
from chi_pk.data.text import find_header, read_text

T = TypeVar("T")


def read_file(
    path: Path, theirs: Mapping[str, str], decimal: str | None, sheet: str | None
) -> Cells:
    """The cells of a text, Excel, Parquet or SAS transport file."""
    import pandas as pd

    with path.open("rb") as file:
        start = file.read(20)
    if start.startswith(b"PK\x03\x04"):
        return _read_workbook(path, theirs, decimal, sheet)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(f"{path} is an old or encrypted Excel file. Save it as .xlsx or CSV.")
    if start.startswith(b"PAR1"):
        frame = _load(pd.read_parquet, path, "Parquet")
    elif start == b"HEADER RECORD*******":
        frame = _load(_transport_frame, path, "SAS transport")
    else:
        return read_text(path.read_bytes(), str(path), theirs, decimal)
    return replace(Cells.of_frame(frame, str(path), from_file=True), decimal=decimal or ".")


def _load(read: Callable[[Path], T], path: Path, kind: str) -> T:
    try:
        return read(path)
    except ImportError as error:
        raise ImportError(
            f"To read {kind} files, run: pip install openpyxl pyarrow pyreadstat"
        ) from error
    except Exception as error:  # These libraries share no type for a damaged file.
        raise ValueError(f"{path} is damaged, or is no {kind} file: {error}") from error


def _transport_frame(path: Path) -> Any:
    import pyreadstat  # pandas.read_sas reads 0 as 5.4e-79.

    return pyreadstat.read_xport(str(path))[0]


def _read_workbook(
    path: Path, theirs: Mapping[str, str], decimal: str | None, sheet: str | None
) -> Cells:
    texts = _load(_sheets_as_text, path, "Excel")
    if sheet is None:
        tables = [name for name, text in texts.items() if find_header(text, theirs)]
        choices = tables or list(texts)[:1]
    else:
        choices = [sheet] if sheet in texts else []
    if len(choices) != 1:
        raise ValueError(f"{path}: choose one of the sheets {listed(list(texts))} with sheet=.")
    return read_text(texts[choices[0]], f"{path}, sheet {choices[0]!r}", theirs, decimal)


def _sheets_as_text(path: Path) -> dict[str, bytes]:
    """Each sheet as CSV, so that titles, comments and typed numbers are read as in any file."""
    import openpyxl  # type: ignore[import-untyped]

    data, texts = path.read_bytes(), {}
    stored, typed = (
        openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=data_only)
        for data_only in (True, False)
    )
    for values, formulas in zip(stored.worksheets, typed.worksheets, strict=True):
        values.reset_dimensions()  # Some programs state too few rows.
        formulas.reset_dimensions()
        rows = [
            [_cell_text(*pair) for pair in zip(*pair_of_rows, strict=True)]
            for pair_of_rows in zip(values.iter_rows(), formulas.values, strict=True)
        ]
        width, text = max(map(len, rows), default=0), io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            row + [""] * (width - len(row)) for row in rows
        )
        texts[values.title] = text.getvalue().encode()
    return texts


def _cell_text(cell: Any, typed: Any) -> str:
    if cell.value is None:
        # A formula that was never calculated must not pass for an empty cell.
        return "" if typed is None or cell.data_type == "str" else "a formula with no stored value"
    return " ".join(str(cell.value).splitlines())
