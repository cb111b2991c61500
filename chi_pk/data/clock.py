"""Times from the TIME column, which may hold clock times, and from calendar dates."""

import datetime
import math
import re
from typing import Any, NamedTuple

import numpy as np

from chi_pk.arrays import Array
from chi_pk.data.cells import DATE_COLUMNS, Cells
from chi_pk.data.numerals import label_of, number_of

_ORDERS = {
    "DATE": ("month", "day", "year"),
    "DAT1": ("day", "month", "year"),
    "DAT2": ("year", "month", "day"),
    "DAT3": ("year", "day", "month"),
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = re.compile(
    r"(?:(?P<date>\d{4}-\d\d-\d\d)[ T]|(?P<days>\d{1,6}) days?,? )?"
    r"(?P<h>\d{1,6}):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))? ?(?P<half>[AP]M)?",
    re.IGNORECASE,
)
_LAST_YEAR_OF_2000S = 50  # for two-digit years, as in NONMEM
_MAX_HOURS = 1e6
HOUR, DAY = 3600, 86400


class Times(NamedTuple):
    values: Array  # in the model's unit, or else in seconds
    is_clock: bool = False
    has_days: bool = False


def read_times(cells: Cells) -> Times:
    """Each row's time. Clock times are in seconds, so that their differences are exact."""
    dates = [name for name in DATE_COLUMNS if name in cells]
    if len(dates) > 1:
        raise ValueError(f"{cells.source} has both {dates[0]} and {dates[1]}. Keep one of them.")
    if cells.is_numeric("TIME") or not cells.mapped("TIME", lambda cell: ":" in str(cell)).any():
        values = cells.numbers("TIME")
        cells.refuse(np.isnan(values), "TIME", "Every row needs a time.")
        if not dates:
            return Times(values)
        cells.refuse(np.abs(values) > _MAX_HOURS, "TIME", "That is no time of day.")
        seconds, days = values * HOUR, np.full(len(cells), np.nan)
    else:
        seconds, days = cells.mapped("TIME", lambda cell: _clock(cell, cells.decimal), float).T
        cells.refuse(~np.isfinite(seconds), "TIME", "Write a clock time as hh:mm or hh:mm:ss.")
    dated = ~np.isnan(days)
    if dated.any():
        cells.refuse(dated != dated[0], "TIME", "Give a date in every TIME, or in none.")
    elif dates:
        days = _days(cells, dates[0])
    else:
        return Times(seconds, is_clock=True)
    return Times((days - days.min()) * DAY + seconds, is_clock=True, has_days=True)


def _clock(cell: Any, decimal: str | None) -> tuple[float, float]:
    """The seconds since midnight and the day, each NaN if the cell does not give it."""
    match = _CLOCK.fullmatch(str(cell).strip())
    if not match:
        hours = number_of(cell, decimal)
        return math.nan if hours is None else hours * HOUR, math.nan
    hour = int(match["h"])
    if match["half"]:
        if not 1 <= hour <= 12:
            return math.nan, math.nan
        hour = hour % 12 + 12 * (match["half"].upper() == "PM")
    seconds = int(match["days"] or 0) * DAY + hour * HOUR + int(match["m"]) * 60
    day = _calendar_day(match["date"], "DAT2") if match["date"] else math.nan
    if match["date"] and math.isnan(day):
        return math.nan, math.nan
    return seconds + float(match["s"] or 0), day


def _days(cells: Cells, name: str) -> Array:
    def read(cell: Any) -> tuple[float, bool]:
        text = label_of(cell)
        if re.fullmatch(r"[-+]?\d{1,7}(\.0*)?", text):
            return float(text), True
        return _calendar_day(text, name), False

    days, is_count = cells.mapped(name, read, float).T
    cells.refuse(
        np.isnan(days),
        name,
        f"That is no date in the order {', '.join(_ORDERS[name])}. The column's name gives the "
        "order: DATE is month, day, year; DAT1 is day, month, year; DAT2 is year, month, day.",
    )
    cells.refuse(is_count != is_count[0], name, "Give dates or day numbers, but not both.")
    return days


def _calendar_day(text: str, column: str) -> float:
    """The day's number in the calendar, or NaN."""
    text = re.sub(r"[ T]\d\d?:\d\d.*", "", text[:100]).lower()
    if re.fullmatch(
        r"\d{8}", text
    ):  # As a day's number, 20240301 would lie 72 days after 20240229.
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
    parts, order = re.findall(r"\d+", text), list(_ORDERS[column])
    if parts and len(parts[0]) == 4 and column != "DAT3":
        order = list(_ORDERS["DAT2"])
    named = [i + 1 for i, month in enumerate(_MONTHS) if month in text]
    fields = {"month": named[0]} if named else {}
    order = [name for name in order if name not in fields]
    if len(parts) != len(order):
        return math.nan
    fields |= zip(order, map(int, parts), strict=True)
    digits = len(parts[order.index("year")])
    if digits <= 2:
        fields["year"] += 2000 if fields["year"] <= _LAST_YEAR_OF_2000S else 1900
    try:
        return datetime.date(**fields).toordinal() if digits in (1, 2, 4) else math.nan
    except (ValueError, OverflowError):
        return math.nan
