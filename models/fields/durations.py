"""A duration from a start time and an end time. It takes the place of the end time."""

from collections.abc import Container, Sequence

import numpy as np

from ..redaction.names import split_words
from .converters import NumberConverter, TimeConverter
from .field import Field, Role
from .heavy_tails import find_asinh_scale, is_heavy_tailed
from .time_parsing import find_time_unit
from .value_table import ValueTable

START_WORDS = frozenset(
    {"start", "started", "begin", "began", "pickup", "departure", "departed", "opened", "checkin"}
)
END_WORDS = frozenset(
    {"end", "ended", "stop", "stopped", "finish", "finished", "completed", "completion", "dropoff"}
    | {"arrival", "arrived", "closed", "checkout"}
)
MIN_ORDERED_FRACTION = 0.95
MIN_PAIRS = 10


def derive_durations(fields: Sequence[Field], values: ValueTable, fixed_names: Container[str]) -> None:
    """Convert each pair of inferred timestamps whose names differ only in a word for start or end."""
    times = [
        field for field in fields if field.assigned_role is Role.TIMESTAMP and field.name not in fixed_names
    ]
    starts = {stem: field for field in times if (stem := _find_stem(field, START_WORDS))}
    for end in times:
        if not (start := starts.pop(_find_stem(end, END_WORDS), None)) or start is end:
            continue
        start_values, end_values = map(values.get_aligned_column, (start.path, end.path))
        numbers = NumberConverter().convert_column(start_values, learning=False)
        numbers = numbers[np.isfinite(numbers)]
        converter = TimeConverter((find_time_unit(numbers, False) if len(numbers) else None) or 1.0)
        seconds = converter.convert_column(end_values, False) - converter.convert_column(start_values, False)
        seconds = seconds[np.isfinite(seconds)]
        if len(seconds) < MIN_PAIRS or np.mean(seconds >= 0) < MIN_ORDERED_FRACTION:
            continue
        start.converter = end.converter = converter
        end.start_path, end.is_integer = start.path, bool((seconds == seconds.round()).all())
        end.assigned_role, end.evidence = Role.NUMBER, f"read as the seconds since {start.name}"
        if is_heavy_tailed(seconds, end.is_integer):
            end.assigned_role, end.asinh_scale = Role.AMOUNT, find_asinh_scale(seconds, end.is_integer)


def _find_stem(field: Field, role_words: frozenset[str]) -> tuple[str, ...]:
    words = split_words(field.name)
    return (
        () if role_words.isdisjoint(words) else tuple("*" if word in role_words else word for word in words)
    )
