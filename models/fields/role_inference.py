"""Inference of one field's role from a sample of its values."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from ..arrays import FloatArray
from . import heavy_tails
from .converters import (
    BOOLEAN_SPELLINGS,
    CategoryConverter,
    LengthConverter,
    NumberConverter,
    TagConverter,
    VectorConverter,
)
from .field import Field, Role
from .flattening import Path
from .name_hints import ID_WORDS, split_name
from .number_roles import HIGH_CARDINALITY, MAX_CODE_VALUES, are_integers, infer_measurement, infer_number
from .text_converters import TemplateConverter
from .value_parsing import (
    NULL_TOKENS,
    NUMERIC_NULL_TOKENS,
    find_decimal_mark,
    format_label,
    is_blank,
    is_timestamp,
    parse_number,
    parse_vector,
)

MIN_CONFORMING_FRACTION = 0.8  # Of the values; the rest are treated as invalid.
PRECHECK_VALUES = 20
MAX_VECTOR_LENGTH = 4096  # The widest embeddings in common use.


def infer_field(
    path: Path, values: Sequence[Any], *, is_forced: bool = False, has_sentinel: bool = True
) -> Field:
    """Infer the role from `values`. If `is_forced`, the role is one that is encoded.

    Unless `has_sentinel`, no number is taken to represent a missing value.
    """
    scalars = _filter_scalars(values)
    if 2 * len(scalars) <= len(values) and len(lists := _filter_by_type(list, values)) >= len(values) / 2:
        return _infer_list(path, lists)
    if field := _infer_text_vector(path, scalars):
        return field
    # Checking the first distinct values avoids parsing every value of a text field.
    if any(map(_may_be_number, islice(dict.fromkeys(scalars), PRECHECK_VALUES))):
        converter, numbers, valid_fraction = _convert_numbers(scalars)
        if valid_fraction >= MIN_CONFORMING_FRACTION and not has_leading_zeros(scalars):
            return (infer_number if has_sentinel else infer_measurement)(path, converter, numbers, is_forced)
    return _infer_text(path, _count_labels(scalars), is_forced)


def assign_role(path: Path, values: Sequence[Any], role: Role) -> Field:
    """Build a field with the `role` that the user set."""
    field = Field(path, role, "as you set it")
    if role in (Role.NUMBER, Role.AMOUNT, Role.COUNT):
        field.converter, numbers, _ = _convert_numbers(_filter_scalars(values))
        field.is_integer = are_integers(numbers)
        field.asinh_scale = (
            heavy_tails.find_asinh_scale(numbers, field.is_integer) if role is Role.AMOUNT else 0.0
        )
    elif role is Role.VECTOR:
        vectors = (parse_vector(value) if isinstance(value, str) else value for value in values)
        lengths = Counter(len(value) for value in vectors if value and isinstance(value, list))
        field.converter = (
            VectorConverter(min(lengths.most_common(1)[0][0], MAX_VECTOR_LENGTH)) if lengths else None
        )
    elif role is Role.FLAG:
        field.converter = _build_flag_converter()
    elif role is Role.CATEGORY:
        field.converter = CategoryConverter.from_labels(_count_labels(_filter_scalars(values)))
    elif role is Role.TEMPLATE:
        field.converter = TemplateConverter.from_messages(list(_filter_by_type(str, values)))
    elif role is Role.TAGS:
        field.converter = TagConverter()
    return field


def _filter_by_type(value_type: type, values: Sequence[Any]) -> Sequence[Any]:
    """Most fields hold one type, so the set of types usually makes the filter unnecessary."""
    if value_type not in (types := set(map(type, values))):
        return []
    return values if len(types) == 1 else [value for value in values if type(value) is value_type]


def _filter_scalars(values: Sequence[Any]) -> Sequence[Any]:
    if {list, dict}.isdisjoint(map(type, values)):
        return values
    return [value for value in values if not isinstance(value, list | dict)]


def _count_labels(values: Sequence[Any]) -> Counter[str]:
    """Format each distinct value once, unless equal values such as 1 and True may differ as labels."""
    if len(set(map(type, values))) > 1:
        return Counter(map(format_label, values))
    return _merge_counts(Counter(values), format_label)


def _merge_counts(counts: Counter[Any], get_key: Callable[[Any], str]) -> Counter[str]:
    merged = Counter(dict(zip(map(get_key, counts), counts.values(), strict=True)))
    return merged if len(merged) == len(counts) else Counter(map(get_key, counts.elements()))


def _may_be_number(value: Any) -> bool:
    if isinstance(value, str):
        return bool(parse_number(value) or parse_number(value, ","))
    return not isinstance(value, bool)


def _convert_numbers(values: Sequence[Any]) -> tuple[NumberConverter, FloatArray, float]:
    """Return a converter for the format of `values`, the finite numbers, and the valid fraction."""
    texts = _filter_by_type(str, values)
    text_counts, units = Counter(texts), Counter[str]()
    converter = NumberConverter(find_decimal_mark(texts) or ".")
    for text, count in text_counts.items():
        if parsed := parse_number(text, converter.decimal_mark):
            units[parsed[1]] += count
    unit = max(units, key=units.__getitem__, default="")
    # 3G, 4G and 5G are categories; 12ms and 340ms, with many distinct values, are measurements.
    if (
        not unit.isalpha()
        or len(text_counts) > MAX_CODE_VALUES
        or any(" " in text.strip() for text in text_counts)
    ):
        converter.unit = unit
    numbers = converter.convert_column(values, learning=False)
    numbers = np.clip(numbers[np.isfinite(numbers)], -1e100, 1e100)
    missing_count = sum(
        count for text, count in text_counts.items() if text.strip().casefold() in NUMERIC_NULL_TOKENS
    )
    is_boolean = all(isinstance(value, bool) for value in values)
    return converter, numbers, 0.0 if is_boolean else len(numbers) / max(len(values) - missing_count, 1)


def has_leading_zeros(values: Sequence[Any]) -> bool:
    text_counts = Counter(_filter_by_type(str, values))
    padded_count = sum(
        count for text, count in text_counts.items() if len(text) > 2 and text[0] == "0" and text.isdigit()
    )
    return padded_count > len(values) / 50


def _infer_text(path: Path, label_counts: Counter[str], is_forced: bool) -> Field:
    present = Counter(
        {label: count for label, count in label_counts.items() if label.casefold() not in NULL_TOKENS}
    )
    present_labels, counts = list(present.elements()), _merge_counts(present, str.casefold)
    booleans = {BOOLEAN_SPELLINGS.get(key, key) for key in counts}
    if counts and (booleans == {"0", "1"} or counts.keys() <= {"true", "false"}):
        return Field(path, Role.FLAG, "yes or no", _build_flag_converter(counts))
    if present_labels and not is_forced:
        tested = Counter(present_labels[:: len(present_labels) // 50 + 1])
        timestamp_count = sum(count for label, count in tested.items() if is_timestamp(label))
        if timestamp_count >= MIN_CONFORMING_FRACTION * tested.total():
            return Field(path, Role.TIMESTAMP, "dates or times")
        if _is_mostly_unique(path, counts):
            evidence = f"{len(counts):,} different values in the first {len(present_labels):,}"
            is_prose = "".join(present_labels).count(" ") >= 2 * len(present_labels)
            return Field(path, Role.TEXT if is_prose else Role.IDENTIFIER, evidence)
    return Field(path, Role.CATEGORY, "values that repeat", CategoryConverter.from_labels(label_counts))


def _is_mostly_unique(path: Path, counts: Counter[str]) -> bool:
    total_count = counts.total()
    if len(counts) <= HIGH_CARDINALITY:
        return total_count >= 3 and len(counts) >= 0.9 * total_count
    top_count = sum(count for _, count in counts.most_common(MAX_CODE_VALUES))
    return (
        top_count < 0.2 * total_count
        or len(counts) > MIN_CONFORMING_FRACTION * total_count
        or split_name(path)[-1] in ID_WORDS
    )


def _build_flag_converter(spellings: Sequence[str] | Counter[str] = ()) -> CategoryConverter:
    return CategoryConverter(["no", "yes"] if "yes" in spellings else ["false", "true"], is_flag=True)


def _infer_text_vector(path: Path, values: Sequence[Any]) -> Field | None:
    """Return the field if `values` are vectors that are written as text."""
    texts = [value for value in values[:PRECHECK_VALUES] if not is_blank(value)]
    if not texts or not isinstance(texts[0], str) or not parse_vector(texts[0]):
        return None
    vectors = [vector for text in _filter_by_type(str, texts) if (vector := parse_vector(text))]
    if len(vectors) < MIN_CONFORMING_FRACTION * len(texts):
        return None
    field = _infer_list(path, vectors)
    return field if field.assigned_role is Role.VECTOR else None


def _infer_list(path: Path, lists: Sequence[list[Any]]) -> Field:
    items = list(chain.from_iterable(lists))
    length, count = Counter(map(len, lists)).most_common(1)[0]
    if len(_filter_scalars(items)) < len(items):
        return Field(
            path, Role.COUNT, "a list of records; its length is used", LengthConverter(), is_integer=True
        )
    is_numeric = sum(type(item) in (int, float) for item in items) >= MIN_CONFORMING_FRACTION * len(items)
    if (
        length
        and is_numeric
        and count >= MIN_CONFORMING_FRACTION * len(lists)
        and split_name(path)[-1] not in ("ids", "tags", "codes")
    ):
        if length > MAX_VECTOR_LENGTH:
            return Field(
                path, Role.IGNORED, f"lists of {length:,} numbers; the limit is {MAX_VECTOR_LENGTH:,}"
            )
        return Field(path, Role.VECTOR, f"lists of {length:,} numbers", VectorConverter(length))
    tags = _count_labels(items)
    if _is_mostly_unique(path, tags):
        return Field(
            path,
            Role.COUNT,
            "a list whose items seldom repeat; its length is used",
            LengthConverter(),
            is_integer=True,
        )
    converter = TagConverter()
    converter.convert_value([tag for tag, _ in tags.most_common()], learning=True)
    return Field(path, Role.TAGS, "lists of tags that repeat", converter)
