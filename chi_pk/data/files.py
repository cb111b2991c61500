"""Files to cells. The content tells the format, because the name's ending often does not."""

import csv
import hashlib
import io
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from chi_pk.data.cells import Cells, Reading, listed
from chi_pk.data.text import find_header, read_text

T = TypeVar("T")
_ENCODINGS = (
    "Save the file as 'CSV UTF-8', or give its encoding, such as encoding='cp1252' for Excel's "
    "plain CSV in Western Europe and America, or encoding='utf-16' for its 'Unicode Text'."
)
_SAS_DATA_SET = bytes(12) + bytes.fromhex("c2ea8160b31411cf")


def read_file(path: Path, reading: Reading, sheet: str | None) -> Cells:
    """The cells of a text, Excel, Parquet or SAS file."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return replace(_cells_in(path, reading, sheet), file=(path.name, digest))


def _cells_in(path: Path, reading: Reading, sheet: str | None) -> Cells:
    import pandas as pd

    with path.open("rb") as file:
        start = file.read(20)
    if start.startswith(b"PK\x03\x04"):
        return _read_workbook(path, reading, sheet)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(f"{path} is an old or encrypted Excel file. Save it as .xlsx or CSV.")
    if start.startswith(b"PAR1"):
        frame = _load(pd.read_parquet, path, "Parquet")
    elif start in (b"HEADER RECORD*******", _SAS_DATA_SET):
        frame = _load(lambda path: _sas_frame(path, start, reading.encoding), path, "SAS")
    else:
        return read_text(_as_utf8(path, reading.encoding or "UTF-8"), str(path), reading)
    cells = Cells.of_frame(frame, str(path), from_file=True)
    return replace(cells, decimal=reading.decimal or ".")


def _as_utf8(path: Path, encoding: str) -> bytes:
    try:
        text = path.read_bytes().decode(encoding)
    except LookupError:
        raise ValueError(f"There is no encoding {encoding!r}. {_ENCODINGS}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, row {line}: it is not {encoding} text. {_ENCODINGS}") from None
    if "\0" in text:
        raise ValueError(f"{path} is not {encoding} text. {_ENCODINGS}")
    return text.removeprefix("\ufeff").encode()


def _load(read: Callable[[Path], T], path: Path, kind: str) -> T:
    try:
        return read(path)
    except ImportError as error:
        raise ImportError(
            f"To read {kind} files, run: pip install openpyxl pyarrow pyreadstat"
        ) from error
    except UnicodeDecodeError:
        raise ValueError(
            f"{path} holds text that is not UTF-8. Give its encoding, such as encoding='cp1252'."
        ) from None
    except Exception as error:  # These libraries share no type for a damaged file.
        raise ValueError(f"{path} is damaged, or is no {kind} file: {error}") from error


def _sas_frame(path: Path, start: bytes, encoding: str | None) -> Any:
    import pyreadstat  # pandas.read_sas reads 0 as 5.4e-79.

    read = pyreadstat.read_sas7bdat if start == _SAS_DATA_SET else pyreadstat.read_xport
    return read(str(path), encoding=encoding)[0]


def _read_workbook(path: Path, reading: Reading, sheet: str | None) -> Cells:
    texts = _load(_sheets_as_text, path, "Excel")
    if sheet is None:
        tables = [name for name, text in texts.items() if find_header(text, reading.columns)]
        choices = tables or list(texts)[:1]
    else:
        choices = [sheet] if sheet in texts else []
    if len(choices) != 1:
        raise ValueError(f"{path}: choose one of the sheets {listed(list(texts))} with sheet=.")
    return read_text(texts[choices[0]], f"{path}, sheet {choices[0]!r}", reading)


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
