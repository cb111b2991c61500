"""Delimited text to cells: find the header and the separator, and skip what is not data."""

import csv
import io
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from chi_pk.arrays import Indices
from chi_pk.data.cells import DATE_COLUMNS, EVENT_COLUMNS, Cells, arrays_of, key_of
from chi_pk.data.numerals import NO_VALUE, decimal_mark

MAX_COLUMNS = 20_000
MAX_PREAMBLE = 100_000  # characters above the header
_SEPARATORS = ",;\t| "
# A spreadsheet's error value is a bad cell, and a spreadsheet quotes a comment that has a comma.
_COMMENT = r' *#(?!N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!).*|"#.*"[,;\t ]*'
_NO_DATA = re.compile(rf'\n(?![0-9])(?:[,;\t|" ]*|{_COMMENT})(?=\n)')


class Header(NamedTuple):
    line: int  # from 0
    separator: str
    names: list[str]


def find_header(text: str, theirs: Mapping[str, str]) -> Header | None:
    """The line that looks most like the header. A title or comment may mention TIME too."""
    time, known = theirs.get("TIME", "TIME"), EVENT_COLUMNS | set(theirs.values())
    lines = text[:MAX_PREAMBLE].split("\n")
    best, best_score = None, None
    for number, line in enumerate(lines):
        if time not in line.upper():
            continue
        commented = line.lstrip('" ').startswith("#")
        below = next((row for row in lines[number + 1 :] if not _NO_DATA.match(f"\n{row}\n")), "")
        for separator in _SEPARATORS:
            names = [key_of(cell) for cell in _split(line, separator)]
            names[0] = names[0] if names[0] in known else names[0].lstrip("# ")
            if time not in names:
                continue
            under_time = "".join(_split(below, separator)[names.index(time) :][:1])
            n_known = len(known.intersection(names))
            score = (
                n_known > 1,
                any(map(str.isdigit, under_time)),
                n_known,
                not commented,
                number if commented else -number,
            )
            if best_score is None or score > best_score:
                best, best_score = Header(number, separator, names), score
    return best


def read_text(text: str, source: str, theirs: Mapping[str, str], decimal: str | None) -> Cells:
    """The cells below the header. Rows are numbered as the lines of the text."""
    if "\0" in text:
        raise ValueError(f"{source} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.")
    header = find_header(text, theirs)
    if header is None:
        time = theirs.get("TIME", "TIME")
        start = f"It starts with {text.lstrip()[:80]!r}" if text.strip() else "It is empty"
        raise ValueError(
            f"{source} has no header with a column {time}. {start}. If that column goes by "
            "another name, read the table with columns={'TIME': 'that name'}."
        )
    body, rows = _data_lines(text, header.line)
    if not len(rows):
        raise ValueError(f"{source} has no rows below its header.")
    decimal = decimal or decimal_mark(body, header.separator)
    labels = {theirs.get(name, name) for name in ("ID", *DATE_COLUMNS)}
    frame = _parse(body, header, rows, source, labels, decimal)
    if len(frame) != len(rows):
        rows = _rows_with_line_breaks(frame, header, rows, source)
    n_named = len(header.names)
    surplus = frame.iloc[:, n_named:].notna().any(axis=1).to_numpy()
    if header.names[0] == "C" and surplus.any():
        surplus = surplus & ~frame[0].astype(str).str.startswith("C").to_numpy(bool)
    if surplus.any():
        raise ValueError(
            f"{source}, row {rows[surplus.argmax()]}: there are more cells than the header's "
            f"{n_named}. Name every column, and quote any cell that holds {header.separator!r}."
        )
    arrays = arrays_of(frame.iloc[:, :n_named])
    return Cells.of(source, header.names, arrays, rows, decimal=decimal, from_file=True)


def _split(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == " " else line
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True)) or [""]


def _data_lines(text: str, header_line: int) -> tuple[str, Indices]:
    """The lines that hold data, between line breaks, and their numbers from 1."""
    start = sum(len(line) + 1 for line in text[:MAX_PREAMBLE].split("\n")[:header_line])
    start = text.find("\n", start)
    pieces = _NO_DATA.split(text[start:] + "\n" if start >= 0 else "\n")
    counts = [piece.count("\n") for piece in pieces]
    counts[-1] -= 1
    skipped = np.repeat(np.arange(len(pieces)), counts)
    return "".join(pieces), np.arange(len(skipped)) + skipped + header_line + 2


def _parse(
    body: str, header: Header, rows: Indices, source: str, labels: set[str], decimal: str | None
) -> Any:
    import pandas as pd

    data, spaced = body[1:].encode(), header.separator == " "
    counts = _cell_counts(data, header.separator)
    if spaced and (short := counts < len(header.names)).any():
        raise ValueError(
            f"{source}, row {rows[short.argmax()]}: there are fewer cells than the header's "
            f"{len(header.names)}. Where spaces part the cells, write '.' for no value."
        )
    width = max(len(header.names), counts.max())
    if width > MAX_COLUMNS:
        raise ValueError(f"{source} has more than the limit of {MAX_COLUMNS} columns.")
    # As numbers, the IDs 001 and 1 would merge.
    as_text = [i for i, name in enumerate(header.names) if name in labels or decimal is None]
    try:
        return pd.read_csv(
            io.BytesIO(data),
            sep=r"\s+" if spaced else header.separator,
            names=range(width),
            dtype=dict.fromkeys(as_text, object),
            na_values=NO_VALUE,
            keep_default_na=False,
            skipinitialspace=True,
            decimal=decimal or ".",
            low_memory=False,
            # The quick parser reads 17 digits, and counts leading zeros among them.
            float_precision="round_trip" if f"{decimal}00000" in body else None,
        )
    except pd.errors.ParserError as error:
        unclosed = next((i for i, line in enumerate(data.split(b"\n")) if line.count(b'"') % 2), -1)
        if unclosed < 0:
            raise ValueError(f"{source} cannot be read as a table: {error}") from None
        raise ValueError(f"{source}, row {rows[unclosed]}: a quote is not closed.") from None


def _cell_counts(data: bytes, separator: str) -> Indices:
    """The most cells that each line can have. pandas would pad or cut lines without a word."""
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == ord("\n"))
    if separator == " ":
        blank = codes <= ord(" ")
        marks = np.flatnonzero(~blank[:-1] & blank[1:])
    else:
        marks = np.flatnonzero(codes == ord(separator))
    return np.diff(np.searchsorted(marks, ends), prepend=0) + (separator != " ")


def _rows_with_line_breaks(frame: Any, header: Header, lines: Indices, source: str) -> Indices:
    """The first line of each row, where quoted cells span lines."""
    text = frame.select_dtypes(exclude="number").map(lambda cell: cell if cell == cell else "")
    joined = ["".join(map(str, row)) for row in text.to_numpy()]
    breaks = np.array([row.count("\n") for row in joined], dtype=np.int64)
    rows = lines[np.arange(len(frame)) + breaks.cumsum() - breaks]
    for position in np.flatnonzero(breaks):
        if joined[position].count(header.separator) >= len(header.names) - 1:
            raise ValueError(
                f"{source}, row {rows[position]}: a quote is not closed, and takes in the next row."
            )
    return rows
