"""Dates as people and spreadsheets write them."""

import contextlib
import datetime
import math
import re
from collections.abc import Collection

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: i for i, name in enumerate(_NAMES.split(), 1) for length in (None, 4, 3)}
_MONTH = "|".join(_MONTHS)
_TIME = r"(?:,?[ T](?P<time>\d\d?:[\d:.]+(?:Z|[+-][\d:]+)?)(?: ?(?P<half>[ap])m)?)?"
# Where slashes or dashes join the numbers a and b, either may be the day.
_FORMS = [
    re.compile(form + _TIME, re.IGNORECASE)
    for form in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
        r"(?P<a>\d\d?)/(?P<b>\d\d?)/(?P<year>\d{4}|\d\d)",
        r"(?P<a>\d\d?)-(?P<b>\d\d?)-(?P<year>\d{4})",
        rf"(?P<day>\d\d?)\.?[ -](?P<month>{_MONTH})[ -](?P<year>\d{{4}}|\d\d)",
        rf"(?P<month>{_MONTH})\.? (?P<day>\d\d?),? (?P<year>\d{{4}})",
    )
]


def is_date(cell: str) -> bool:
    """Whether a cell has the form of a date, with or without a time."""
    return _parts(cell) is not None


def days(cells: Collection[str], order: str | None = None) -> dict[str, float]:
    """Days since 1970 for those of a column's cells that have the form of a date; NaN if there is no such day.

    `order` is "dmy" or "mdy". By default it is the one in which more of the cells are dates.

    >>> from drbm_gp.data.dates import days
    >>> days(["2 Jan 1970", "13/01/1970", "03/01/1970", "rain"])
    {'2 Jan 1970': 1.0, '13/01/1970': 12.0, '03/01/1970': 2.0}
    """
    found = {cell: parts for cell in cells if (parts := _parts(cell))}
    orders = [order] if order else ["dmy", "mdy"]
    readings = [{cell: _days(parts, way) for cell, parts in found.items()} for way in orders]
    best = min(readings, key=lambda reading: sum(map(math.isnan, reading.values())))
    is_code = any(math.isnan(best[cell]) and len(parts["year"]) == 2 for cell, parts in found.items())
    are_shares = len(found) > 1 and all(sum(map(int, re.findall(r"\d+", cell))) == 100 for cell in found)
    return {} if is_code or are_shares else best  # Blends, such as 60/20/20 and 10/10/80.


def doubtful(cells: Collection[str]) -> str | None:
    """A cell that is another date day-first than month-first, if the rest of its column does not tell which."""
    day_first, month_first = days(cells, "dmy"), days(cells, "mdy")
    if not day_first or not month_first or any(map(math.isnan, [*day_first.values(), *month_first.values()])):
        return None
    return next((cell for cell in day_first if day_first[cell] != month_first[cell]), None)


def _parts(cell: str) -> dict[str, str] | None:
    return next((found.groupdict() for form in _FORMS if (found := form.fullmatch(cell))), None)


def _days(parts: dict[str, str], order: str) -> float:
    day, month = (parts["a"], parts["b"]) if "a" in parts else (parts["day"], parts["month"])
    if "a" in parts and order == "mdy":
        day, month = month, day
    with contextlib.suppress(ValueError):
        year = datetime.datetime.strptime(parts["year"], "%Y" if len(parts["year"]) == 4 else "%y").year
        time = datetime.time.fromisoformat(re.sub(r"^\d:", r"0\g<0>", parts["time"] or "00:00"))
        if parts["half"]:
            time = time.replace(hour=time.hour % 12 + 12 * (parts["half"].lower() == "p"))
        date = datetime.date(year, _MONTHS.get(month.casefold()) or int(month), int(day))
        return datetime.datetime.combine(date, time, time.tzinfo or datetime.UTC).timestamp() / 86400
    return math.nan
