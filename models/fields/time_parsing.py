"""Conversion of a time field's values to Unix time."""

import math
from datetime import UTC, datetime
from typing import Any

import numpy as np

from ..arrays import FloatArray
from .counter_detection import find_epoch_resolution
from .value_parsing import format_label, parse_number

# The ticks per second of a Unix time, SERIAL_DAYS, or one of `_COMPACT_FORMATS`. It is stored.
TimeUnit = float | str

SERIAL_DAYS = "serial days"  # A spreadsheet's dates.
UNIX_EPOCH_SERIAL_DAY, MAX_SERIAL_DAY = 25_569, 73_051  # The years 1970 and 2100.
SECONDS_PER_DAY = 86_400
MIN_VALID_FRACTION = 0.9
MAX_TESTED_VALUES = 200
# By digit count, with the first year that is accepted. Ten digits starting with 19 are Unix seconds too.
_COMPACT_FORMATS = {
    6: ("%Y%m", 1990),
    8: ("%Y%m%d", 1900),
    10: ("%Y%m%d%H", 2000),
    12: ("%Y%m%d%H%M", 1900),
    14: ("%Y%m%d%H%M%S", 1900),
    17: ("%Y%m%d%H%M%S%f", 1900),
}
# Unambiguous formats other than ISO 8601: web server logs, e-mail and HTTP, and spreadsheets.
_TIME_FORMATS = (
    "%d/%b/%Y:%H:%M:%S %z",
    "%a, %d %b %Y %H:%M:%S %Z",
    "%a, %d %b %Y %H:%M:%S %z",
    "%Y/%m/%d %H:%M:%S",
    "%d.%m.%Y %H:%M:%S",
    "%d %b %Y %H:%M:%S",
)


def find_time_unit(numbers: FloatArray, is_date_name: bool) -> TimeUnit | None:
    """Return the unit in which `numbers` are plausible dates, or None."""
    if is_date_name and are_serial_dates(numbers):
        return SERIAL_DAYS
    return find_compact_format(numbers) or find_epoch_resolution(numbers)


def are_serial_dates(numbers: FloatArray) -> bool:
    return bool(((numbers > UNIX_EPOCH_SERIAL_DAY) & (numbers < MAX_SERIAL_DAY)).all())


def find_compact_format(numbers: FloatArray) -> str | None:
    """Return the format of dates that are written as digits alone, such as 20240101, or None."""
    median = format_label(float(np.sort(numbers)[len(numbers) // 2]))
    time_format, min_year = _COMPACT_FORMATS.get(len(median), ("", 0))
    if not (time_format and median.isdigit() and min_year <= int(median[:4]) < 2100):
        return None
    sample = numbers[:: len(numbers) // MAX_TESTED_VALUES + 1].tolist()
    valid_fraction = np.isfinite([parse_time(number, time_format) for number in sample]).mean()
    return time_format if valid_fraction >= MIN_VALID_FRACTION else None


def parse_time(value: Any, unit: TimeUnit) -> float:
    """Return the Unix time of `value` in seconds, or NaN. A time without a zone is UTC."""
    parsed = parse_number(value) if isinstance(value, str) and ":" not in value else None
    if isinstance(value, str) and (not parsed or parsed[1]):
        return _parse_time_text(value.strip("[] "))
    if isinstance(unit, str) and unit != SERIAL_DAYS:
        return _parse_compact_time(format_label(value), unit)
    try:
        number = parsed[0] if parsed else float(value)
    except TypeError, ValueError, OverflowError:
        return math.nan
    seconds = (number - UNIX_EPOCH_SERIAL_DAY) * SECONDS_PER_DAY if isinstance(unit, str) else number / unit
    return seconds if math.isfinite(seconds) else math.nan


def _parse_compact_time(digits: str, time_format: str) -> float:
    if _COMPACT_FORMATS.get(len(digits), ("",))[0] != time_format:  # `strptime` accepts unpadded fields.
        return math.nan
    try:
        return datetime.strptime(digits, time_format).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return math.nan


def _parse_time_text(text: str) -> float:
    for time_format in (None, *_TIME_FORMATS):
        try:
            parsed = (
                datetime.strptime(text, time_format)
                if time_format
                else datetime.fromisoformat(text.removesuffix(" UTC"))
            )
            return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
        except ValueError, OverflowError:
            continue
    return math.nan
