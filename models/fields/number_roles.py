"""The role of a field that holds numbers: a measurement, a code, a time, a counter or an identifier."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from http import HTTPStatus

import numpy as np

from ..arrays import FloatArray, IntArray
from ..redaction.names import split_words
from . import counter_detection, heavy_tails
from .converters import CategoryConverter, NumberConverter
from .cycles import find_cycle
from .field import Field, Role
from .flattening import Path
from .name_hints import (
    CALENDAR_WORDS,
    CODE_WORDS,
    COUNTER_WORDS,
    DATE_WORDS,
    ID_WORDS,
    MONEY_WORDS,
    SERIAL_WORDS,
    TIME_WORDS,
    split_name,
)
from .time_parsing import are_serial_dates, find_compact_format
from .value_parsing import format_label

MAX_CODE_VALUES = 12  # Integers with more distinct values are codes only if the name says so.
MAX_COUNT = 100  # Integers up to this get the role `count`. They are encoded like any number.
HIGH_CARDINALITY = 50  # With more distinct values, a mostly unique field is an identifier.
MAX_MEASUREMENT = 1e15  # Larger integers are hashes or snowflake ids, and exceed float precision.

HTTP_STATUSES = [status.value for status in HTTPStatus]
MIN_STATUS_FRACTION = 0.95  # Proxies add codes of their own, such as 499.
SYSTEM_PORTS = [22, 25, 53, 80, 123, 135, 137, 139, 389, 443, 445, 993]
SERVICE_PORTS = [*SYSTEM_PORTS, 1433, 3306, 3389, 5353, 5432, 8080, 8443]
MIN_PORT_FRACTION, MAX_PORT = 0.5, 65_535

# Runs of nines, and the limits of integer types. 99 and 999 are excluded, since they are also prices.
SENTINEL_PATTERN = re.compile(
    r"(-99|9999|999\.9)9*(\.9+)?|-32768|32767|65535|-2147483648|2147483647|4294967295"
)
MIN_SENTINEL_DISTANCE = 2.0  # From the other values, in multiples of their range.
# A positive candidate may be a real limit or list price, so it must also be rare and not an amount of money.
MAX_POSITIVE_SENTINEL_FRACTION = 0.08


def are_integers(numbers: FloatArray) -> bool:
    return bool(np.all(numbers == np.round(numbers)))


def infer_number(path: Path, converter: NumberConverter, numbers: FloatArray, is_forced: bool) -> Field:
    missing_sentinel = _find_missing_sentinel(path, numbers)
    numbers = numbers[numbers != missing_sentinel]
    field = infer_measurement(path, converter, numbers, is_forced)
    if field.converter is converter:
        field.missing_sentinel = missing_sentinel
    return field


def is_plausible_sentinel(path: Path, value: float, fraction: float) -> bool:
    """Whether `value`, in this `fraction` of the events, is more likely a missing value than a real one."""
    is_rare = value < 0 or fraction <= MAX_POSITIVE_SENTINEL_FRACTION
    return is_rare and MONEY_WORDS.isdisjoint(split_words(".".join(path)))


def _find_missing_sentinel(path: Path, numbers: FloatArray) -> float | None:
    """Find a value such as -999 that repeats far outside the range of the other `numbers`."""
    distinct, counts = np.unique(numbers, return_counts=True)
    for end, others in ((0, distinct[1:]), (-1, distinct[:-1])) if len(distinct) > MAX_CODE_VALUES else ():
        is_far = abs(others[end] - distinct[end]) > MIN_SENTINEL_DISTANCE * (others[-1] - others[0])
        if (
            is_far
            and counts[end] > 1
            and is_plausible_sentinel(path, distinct[end], counts[end] / len(numbers))
            and SENTINEL_PATTERN.fullmatch(f"{distinct[end]:.12g}")
        ):
            return float(distinct[end])
    return None


def infer_measurement(path: Path, converter: NumberConverter, numbers: FloatArray, is_forced: bool) -> Field:
    is_integer = are_integers(numbers)
    distinct, counts = np.unique(numbers, return_counts=True)
    if not is_forced and (field := _infer_non_measurement(path, numbers, len(distinct), is_integer)):
        return field
    if distinct.tolist() == [0, 1] and not converter.unit:
        return Field(path, Role.FLAG, "only 0 and 1", CategoryConverter(["0", "1"], is_flag=True))
    if converter == NumberConverter() and _are_codes(path, distinct, counts, is_integer):
        labels = map(cache(format_label), numbers.tolist())
        return Field(
            path,
            Role.CATEGORY,
            "set values, with none between",
            CategoryConverter.from_labels(Counter(labels)),
        )
    if cycle := find_cycle(split_name(path), numbers):
        return Field(path, Role.NUMBER, "numbers", converter, is_integer=is_integer, cycle=cycle)
    if heavy_tails.is_heavy_tailed(numbers, is_integer):
        evidence = "numbers that spread more as they grow, so log-scaled"
        return Field(
            path,
            Role.AMOUNT,
            evidence,
            converter,
            heavy_tails.find_asinh_scale(numbers, is_integer),
            is_integer,
        )
    if is_integer and numbers.min() >= 0 and numbers.max() <= MAX_COUNT:
        return Field(path, Role.COUNT, "whole numbers", converter, is_integer=True)
    return Field(path, Role.NUMBER, "numbers", converter, is_integer=is_integer)


def _infer_non_measurement(
    path: Path, numbers: FloatArray, n_distinct: int, is_integer: bool
) -> Field | None:
    """Return the field if `numbers` are timestamps, a counter or identifiers, else None."""
    words = split_name(path)
    is_unique = n_distinct >= 0.95 * len(numbers)
    if is_integer and words[-1] in ID_WORDS and (n_distinct > HIGH_CARDINALITY or is_unique):
        return Field(
            path,
            Role.IDENTIFIER,
            f"named like an id, with {n_distinct:,} different values in the first {len(numbers):,}",
        )
    has_time_name = TIME_WORDS.intersection(words)
    if counter_detection.find_epoch_resolution(numbers) and (
        has_time_name or counter_detection.compute_increasing_fraction(numbers) >= 0.75
    ):
        return Field(path, Role.TIMESTAMP, "Unix times")
    if "per" not in words and (
        (words[-1] in TIME_WORDS and find_compact_format(numbers))
        or (words[-1] in DATE_WORDS and are_serial_dates(numbers))
    ):
        return Field(path, Role.TIMESTAMP, "dates written as numbers")
    is_calendar = words[-1] in CALENDAR_WORDS and not {"per", "last", "a", "in"}.intersection(words)
    if is_integer and is_calendar and np.count_nonzero(np.diff(numbers)) < len(numbers) / 5:
        return Field(path, Role.TIMESTAMP, "a part of the date or time, which passes with the stream")
    if counter_detection.is_counter(numbers) or (is_integer and words[-1] in COUNTER_WORDS):
        return Field(path, Role.COUNTER, "moves steadily one way from event to event")
    if is_integer and n_distinct > HIGH_CARDINALITY and words[-1] in CODE_WORDS | SERIAL_WORDS:
        return Field(
            path,
            Role.IDENTIFIER,
            f"named like a code, with {n_distinct:,} different values in the first {len(numbers):,}",
        )
    if (
        is_integer
        and is_unique
        and (counter_detection.has_too_few_collisions(numbers) or np.median(numbers) > MAX_MEASUREMENT)
    ):
        return Field(path, Role.IDENTIFIER, "whole numbers that never repeat")
    return None


def _are_codes(path: Path, distinct: FloatArray, counts: IntArray, is_integer: bool) -> bool:
    if is_integer and split_name(path)[-1] in ID_WORDS | CODE_WORDS:
        return True
    if is_integer and len(distinct) > 1 and _are_well_known_codes(distinct, counts):
        return True
    # Such as list prices: a few frequent values that are not a rounded measurement.
    if not 1 < len(distinct) <= MAX_CODE_VALUES or counts.min() < 3 or counts.sum() < 10 * len(distinct):
        return False
    spacings = np.diff(distinct)
    is_evenly_spaced = (
        spacings.max() <= 2.5 * spacings.min() or np.count_nonzero(spacings < 1.5 * spacings.min()) >= 3
    )
    return bool(not is_evenly_spaced or (is_integer and spacings.min() > 5))


def _are_well_known_codes(distinct: FloatArray, counts: IntArray) -> bool:
    """Whether integers are HTTP statuses, ports, or the bits of a mask, whatever their field is called."""
    counts_by_value = dict(zip(distinct.tolist(), counts.tolist(), strict=True))

    def compute_share(codes: Sequence[int]) -> float:
        return float(sum(map(counts_by_value.__getitem__, counts_by_value.keys() & codes)) / counts.sum())

    status_classes = {status // 100 for status in counts_by_value.keys() & HTTP_STATUSES}
    if compute_share(HTTP_STATUSES) >= MIN_STATUS_FRACTION and len(status_classes) > 1:
        return True
    if compute_share(SERVICE_PORTS) >= MIN_PORT_FRACTION and len(counts_by_value.keys() & SERVICE_PORTS) > 1:
        return bool(distinct[0] >= 0 and 443 <= distinct[-1] <= MAX_PORT)
    # No measurement has only a few values, some of which exceed the precision of a float.
    return len(distinct) <= MAX_CODE_VALUES and bool(abs(distinct).max() > 2**53)
