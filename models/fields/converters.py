"""Converters from the raw values of one field to floats.

`convert_value` defines each result. The fast paths of `convert_column` must give the same result.
"""

import math
import re
import struct
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import filterfalse
from operator import iadd, itemgetter
from typing import Any, ClassVar, Self

import numpy as np

from ..arrays import FloatArray
from ..persistence import State, StateError, read_state
from ..text.embedding import TextEmbedder
from .text_converters import EmbeddingConverter, TemplateConverter
from .time_parsing import TimeUnit, parse_time
from .units import find_unit_ratio
from .value_parsing import (
    MAX_LABEL_LENGTH,
    NULL_TOKENS,
    NUMERIC_NULL_TOKENS,
    format_label,
    parse_number,
    parse_vector,
)
lazy from ..text.template_clusterer import TemplateClusterer

MAX_CATEGORY_VALUES = 256  # Enough for the world's countries.
MAX_TAGS = 52  # An event's tags are the bits of one float.
OTHER_CODE = -1.0  # The code of a value that is not among the labels.
_CACHE_SIZE = 4096
_REGION_CODE = re.compile("[A-Z]{2,5}")
_SEQUENCE_TYPES = (list, tuple)  # A list is converted to a tuple for use as a cache key.

BOOLEAN_SPELLINGS = {"false": "0", "no": "0", "n": "0", "f": "0", "off": "0"} | dict.fromkeys(
    ("true", "yes", "y", "t", "on"), "1"
)


def _pack_floats(numbers: Sequence[Any]) -> FloatArray:
    """Three times as fast as `np.array`. Raises `struct.error` for a value that is not a number."""
    return np.frombuffer(struct.Struct(f"{len(numbers)}d").pack(*numbers))


@dataclass
class NumberConverter:
    """Converts numbers and numeric strings. Any other value becomes NaN and counts in `invalid_count`."""

    width: ClassVar[int] = 1
    decimal_mark: str = "."
    unit: str = ""
    invalid_count: int = 0

    def convert_value(self, value: Any, learning: bool) -> float:
        if value is None:
            return math.nan
        if isinstance(value, str):
            other_mark = "," if self.decimal_mark == "." else "."
            parsed = parse_number(value, self.decimal_mark) or parse_number(value, other_mark)
            if parsed and parsed[1] in ("", self.unit):
                return parsed[0]
            if parsed and (ratio := find_unit_ratio(parsed[1], self.unit)):
                return parsed[0] * ratio
            if value.strip().casefold() in NUMERIC_NULL_TOKENS:
                return math.nan
        else:
            try:
                return float(value)
            except TypeError, OverflowError:
                pass
        self.invalid_count += learning
        return math.nan

    def convert_column(self, values: Sequence[Any], learning: bool) -> FloatArray:
        try:
            return _pack_floats(values)
        except struct.error:
            pass
        # NumPy, like `float`, would read "3_7" as 37.
        if self.decimal_mark == "." and "_" not in "".join(
            [item for item in values if isinstance(item, str)]
        ):
            try:
                numbers = np.array(values, dtype=np.float64)
                if numbers.ndim == 1:
                    return numbers
            except TypeError, ValueError, OverflowError:
                pass
        return _pack_floats(
            [value if type(value) is float else self.convert_value(value, learning) for value in values]
        )


@dataclass
class LengthConverter:
    """Converts a list to its length."""

    width: ClassVar[int] = 1

    def convert_value(self, value: Any, learning: bool) -> float:
        return len(value) if type(value) in _SEQUENCE_TYPES else math.nan

    def convert_column(self, values: Sequence[Any], learning: bool) -> FloatArray:
        return _pack_floats([self.convert_value(value, learning) for value in values])


@dataclass
class TimeConverter:
    """Converts a timestamp to Unix seconds."""

    width: ClassVar[int] = 1
    unit: TimeUnit = 1.0

    def convert_value(self, value: Any, learning: bool) -> float:
        return math.nan if value is None else parse_time(value, self.unit)

    def convert_column(self, values: Sequence[Any], learning: bool) -> FloatArray:
        return _pack_floats([self.convert_value(value, learning) for value in values])


@dataclass
class VectorConverter:
    """Converts lists of `width` numbers. A list of another length is missing."""

    width: int

    def convert_column(self, values: Sequence[Any], learning: bool) -> FloatArray:
        missing_vector = [math.nan] * self.width
        vectors = [
            value if isinstance(value, _SEQUENCE_TYPES) and len(value) == self.width else missing_vector
            for value in (parse_vector(value) if type(value) is str else value for value in values)
        ]
        numbers = NumberConverter().convert_column(reduce(iadd, vectors, []), learning)
        return numbers.reshape(-1, self.width).T


@dataclass
class CategoryConverter:
    """Ordinal encoding in order of first occurrence. Ignores case and surrounding whitespace."""

    width: ClassVar[int] = 1
    max_labels: ClassVar[int] = MAX_CATEGORY_VALUES
    labels: list[str] = field(default_factory=list)
    is_flag: bool = False

    def __post_init__(self) -> None:
        self._codes = {self._normalize_label(label): float(code) for code, label in enumerate(self.labels)}
        self._cache: dict[Any, float] = {None: math.nan}

    @classmethod
    def from_labels(cls, counts: Counter[str]) -> Self:
        """Order the labels by frequency, each in its most frequent spelling."""
        # Among codes such as EU and APAC, NA is a region and not a missing value.
        has_na_code = "NA" in counts and len(counts) > 1 and all(map(_REGION_CODE.fullmatch, counts))
        converter = cls(["NA"] if has_na_code else [])
        for label, _ in counts.most_common():
            converter.convert_value(label, learning=True)
        return converter

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.labels, self.is_flag)

    def convert_value(self, value: Any, learning: bool) -> float:
        if value is None or isinstance(value, list | tuple | dict):
            return math.nan
        label = format_label(value)
        key = self._normalize_label(label)
        if key not in self._codes:
            if key in NULL_TOKENS:
                return math.nan
            if not learning or len(self.labels) == self.max_labels:
                return OTHER_CODE
            self._codes[key] = float(len(self.labels))
            self.labels.append(label)
        return self._codes[key]

    def convert_column(self, values: Sequence[Any], learning: bool) -> FloatArray:
        if len(self._cache) > _CACHE_SIZE:
            self._cache = {None: math.nan}
        try:
            # The extra key makes itemgetter return a tuple for a single value too.
            return _pack_floats(itemgetter(None, *values)(self._cache))[1:] if values else _pack_floats(())
        except KeyError, TypeError:
            pass
        cache = self._cache  # Another thread that labels events may replace it.
        try:
            new_values = dict.fromkeys(filterfalse(cache.__contains__, values))
        except TypeError:
            return _pack_floats([self._convert_structure(value, learning) for value in values])
        new_codes = {value: self._convert_and_cache(value, learning) for value in new_values}
        return _pack_floats(list(map(cache.get, values, map(new_codes.get, values), strict=True)))

    def _convert_structure(self, value: Any, learning: bool) -> float:
        """Convert a `value` that may be a list or an object."""
        value = tuple(value) if type(value) is list else value
        try:
            return self._cache[value]
        except TypeError:
            return self.convert_value(value, learning)
        except KeyError:
            return self._convert_and_cache(value, learning)

    def _convert_and_cache(self, value: Any, learning: bool) -> float:
        code = self.convert_value(value, learning)
        # Without `learning`, an unknown value has a provisional code, and an unknown tag has no bit.
        is_final = learning or (code >= 0 and type(self) is CategoryConverter)
        if is_final and len(str(value)) <= 4 * MAX_LABEL_LENGTH:
            self._cache[value] = code
        return code

    def _normalize_label(self, label: str) -> str:
        # True and 1 are equal as cache keys, so they must map to the same code.
        key = label.casefold()
        return BOOLEAN_SPELLINGS.get(key, key) if self.is_flag or key in ("true", "false") else key


class TagConverter(CategoryConverter):
    """Converts a list of tags to a bit mask, with one bit for each known tag."""

    max_labels = MAX_TAGS

    def convert_value(self, value: Any, learning: bool) -> float:
        if value is None or value == "":
            return math.nan
        tags = value if type(value) in _SEQUENCE_TYPES else [value]
        codes = {CategoryConverter.convert_value(self, tag, learning) for tag in tags}
        return float(sum(1 << int(code) for code in codes if code >= 0))


Converter = (
    NumberConverter
    | LengthConverter
    | TimeConverter
    | VectorConverter
    | CategoryConverter
    | TemplateConverter
    | EmbeddingConverter
)


def serialize_converter(converter: Converter | None) -> tuple[str, State | None]:
    """Return the stored type tag and state of `converter`. Both are part of the stored format."""
    match converter:
        case NumberConverter(decimal_mark, unit, invalid_count):
            return "NumberReader", {"decimal_mark": decimal_mark, "unit": unit, "unreadable": invalid_count}
        case LengthConverter():
            return "LengthReader", {}
        case TimeConverter(time_unit):
            return "TimeReader", {"unit": time_unit}
        case VectorConverter(width):
            return "VectorReader", {"width": width}
        case CategoryConverter(labels, is_flag):
            tag = "TagReader" if isinstance(converter, TagConverter) else "LevelReader"
            return tag, {"labels": list(labels), "is_flag": is_flag}
        case TemplateConverter(model):
            return "TemplateReader", {"model": model.to_state()}
        case EmbeddingConverter(embedder):
            return "EmbeddingReader", {"embedder": embedder.to_state()}
        case None:
            return "NoneType", None


def restore_converter(tag: str, state: State | None) -> Converter | None:
    """The inverse of `serialize_converter`. Raises `StateError` for an unknown tag or key."""
    with read_state(state or {}, "converter") as stored:
        match tag:
            case "NumberReader":
                return NumberConverter(stored["decimal_mark"], stored["unit"], stored["unreadable"])
            case "LengthReader":
                return LengthConverter()
            case "TimeReader":
                return TimeConverter(stored["unit"])
            case "VectorReader":
                return VectorConverter(stored["width"])
            case "LevelReader":
                return CategoryConverter(list(stored["labels"]), stored["is_flag"])
            case "TagReader":
                return TagConverter(list(stored["labels"]), stored["is_flag"])
            case "TemplateReader":
                return TemplateConverter(TemplateClusterer.from_state(stored["model"]))
            case "EmbeddingReader":
                return EmbeddingConverter(TextEmbedder.from_state(stored["embedder"]))
            case "NoneType":
                return None
        raise StateError(f"the field state has an unknown converter type: {tag!r}")
