"""Tables as CSV, Excel and LaTeX files, in which users' text stays text."""

import io
import os
import re
import zipfile
from collections.abc import Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chi_pk.arrays import whole_number
from chi_pk.data.export import write_csv
from chi_pk.formats.atomic import Kind, write_file

ENDINGS = (".csv", ".xlsx", ".tex")
MAX_TYPESET_CELLS, MAX_SHEET_ROWS = 100_000, 1_048_575
_MARK = b"Made with chi-pk"
# Excel drops an archive's comment, so a workbook that someone has edited is no longer ours.
_WORKBOOK = Kind("workbook as chi-pk wrote it", rb"PK.*" + _MARK + rb"\Z")
_LATEX = Kind("LaTeX table made by chi-pk", rb"% " + _MARK)
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ufffe\uffff]")
_WORDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater"}
_ESCAPES = str.maketrans(
    {sign: f"\\text{word}{{}}" for sign, word in (_WORDS | {"|": "bar", "μ": "mu"}).items()}
    | {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[*`"}  # The end of a row would take the first two.
    | dict.fromkeys("\n\r\t", " ")
)


def write_table(
    table: Any, path: str | os.PathLike[str], *, overwrite: bool = False, digits: int = 4
) -> None:
    """Write a DataFrame or Series as a ``.csv``, ``.xlsx`` or ``.tex`` file, whole or not at all.

    A workbook also takes a dictionary of tables, one for each sheet. An index is written if it is
    more than the rows' numbers.

    :param overwrite: Replace an earlier file of this function, which for CSV must have the same
        header. No other file is ever replaced.
    :param digits: The significant digits in LaTeX. The other formats keep all.
    """
    ending = checked_ending(path)
    if Path(path).expanduser().exists() and not overwrite:
        raise ValueError(f"{path} exists already. Name another file, or pass overwrite=True.")
    if ending == ".xlsx":
        sheets = table if isinstance(table, Mapping) else {"Table": table}
        write_file(path, _workbook({name: _flat(own) for name, own in sheets.items()}), _WORKBOOK)
    elif ending == ".tex":
        write_file(path, _latex(_flat(table), whole_number(digits, "digits", 1)), _LATEX)
    else:
        write_csv(_flat(table), content := io.BytesIO())
        content.seek(0)
        header = re.escape(content.readline())
        write_file(path, content.getbuffer(), Kind("chi-pk table with these columns", header))


def checked_ending(path: str | os.PathLike[str]) -> str:
    """The ending of a table's file, if that format can be written here."""
    if (ending := Path(path).suffix.lower()) not in ENDINGS:
        raise ValueError(f"The name {path} must end in one of {', '.join(ENDINGS)}.")
    if ending == ".xlsx":
        try:
            import openpyxl  # type: ignore[import-untyped]  # noqa: F401
        except ImportError:
            raise ValueError("To write Excel files, run: pip install openpyxl") from None
    return ending


def _flat(table: Any) -> pd.DataFrame:
    """With the index among the columns, and one line of text for a header."""
    if isinstance(table, pd.Series):
        table = table.to_frame("value" if table.name is None else table.name)
    if not isinstance(table, pd.DataFrame):
        raise ValueError(f"A table is a DataFrame or a Series, not a {type(table).__name__}.")
    names = [" ".join(map(str, n)).strip() if isinstance(n, tuple) else str(n) for n in table]
    table, index = table.set_axis(names, axis=1), table.index
    if index.names == [None] and index.dtype.kind in "iu":
        return table.reset_index(drop=True)
    labels = ["name" if name is None else str(name) for name in index.names]
    return table.reset_index(allow_duplicates=True, names=labels)


def _workbook(sheets: Mapping[Any, pd.DataFrame]) -> bytes:
    names = [str(name) for name in sheets]
    is_valid = all(re.fullmatch(r"(?!')[^\\/*?:\[\]\x00-\x1f]{1,31}(?<!')", n) for n in names)
    if not (names and is_valid and len({name.lower() for name in names}) == len(names)):
        raise ValueError("Sheets need different names of up to 31 characters, none of \\/*?:[].")
    if max(map(len, sheets.values())) > MAX_SHEET_ROWS:
        raise ValueError(f"A sheet holds {MAX_SHEET_ROWS:,} rows. Write this table as CSV.")
    with pd.ExcelWriter(content := io.BytesIO(), engine="openpyxl") as writer:
        for name, table in zip(names, sheets.values(), strict=True):
            cells = table.astype(object).map(_for_sheet).rename(columns=_for_sheet)
            cells.to_excel(writer, sheet_name=name, index=False, freeze_panes=(1, 0))
            for cell in (cell for row in writer.sheets[name].iter_rows() for cell in row):
                if isinstance(cell.value, str) and cell.value.startswith(tuple("=+-@#")):
                    cell.data_type, cell.quotePrefix = "s", True
    with zipfile.ZipFile(content, "a") as archive:
        archive.comment = _MARK
    return content.getvalue()


def _for_sheet(cell: Any) -> Any:
    if isinstance(cell, Integral) and abs(int(cell)) >= 10**15:  # Excel would round such an ID.
        return str(cell)
    return _CONTROL.sub("\ufffd", cell) if isinstance(cell, str) else cell


def _latex(table: pd.DataFrame, digits: int) -> bytes:
    def typeset(cell: Any) -> str:
        if pd.isna(cell) is True:
            return ""
        if isinstance(cell, bool | np.bool_):
            return "yes" if cell else "no"
        if isinstance(cell, Integral):
            return str(cell)
        if isinstance(cell, Real):
            number = float(cell)
            is_long = 10 ** (digits - 1) <= abs(number) < 1e15
            return f"{number:.0f}" if is_long else f"{number:.{digits}g}"
        return re.sub("-(?=-)", "-{}", _CONTROL.sub(" ", str(cell)).translate(_ESCAPES))

    if table.size > MAX_TYPESET_CELLS:
        raise ValueError(f"LaTeX is for up to {MAX_TYPESET_CELLS:,} cells. Write this one as CSV.")
    sides = "".join("r" if dtype.kind in "iuf" else "l" for dtype in table.dtypes)
    cells = table.astype(object).map(typeset).set_axis(range(len(sides)), axis=1)
    header = list(map(typeset, table.columns))
    style = cells.style.hide().format_index(header.__getitem__, axis=1)
    body = style.to_latex(column_format=sides, hrules=True)
    return b"% " + _MARK + b". It needs \\usepackage{booktabs}.\n" + body.encode()
