"""Conversion of Arrow string arrays to numbers and dictionary codes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow
lazy from pyarrow import compute

from .....models.arrays import BoolArray, FloatArray

MAX_NUMBER_LENGTH = 40
MAX_EXACT_INTEGER = 2**53  # Every smaller integer is exact as a float.

_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_DECIMAL_POINT_NUMBER = rf"^-?[0-9]+(?:\.[0-9]*)?{_EXPONENT}$"
_DECIMAL_COMMA_NUMBER = rf"^-?(?:0|[1-9][0-9]*(?:\.[0-9]{{3}})*)(?:,[0-9]+)?{_EXPONENT}$"
_ZERO, _NINE, _MINUS = b"09-"


def to_numpy(array: Any, dtype: type) -> NDArray[Any]:
    """View the values of a fixed-width `array`. `Array.to_numpy` would import pandas if it is installed."""
    if dtype is np.bool_:
        return to_numpy(array.cast(pyarrow.uint8()), np.uint8).view(np.bool_)
    return np.frombuffer(array.buffers()[1] or b"", dtype)[array.offset : array.offset + len(array)]


def filter_array(array: Any, mask: BoolArray) -> Any:
    if mask.all():
        return array
    bitmap = pyarrow.py_buffer(np.packbits(mask, bitorder="little"))
    return array.filter(pyarrow.Array.from_buffers(pyarrow.bool_(), len(mask), [None, bitmap]))


def parse_numbers(texts: Any, *, decimal_comma: bool = False) -> tuple[FloatArray, BoolArray]:
    """Return each of `texts` as a number, or NaN if it is not a plain one, and a mask of the integers.

    A number with a leading zero, a plus sign or a unit is not plain, since it may be a code.
    """
    if decimal_comma:
        is_plain = to_numpy(compute.match_substring_regex(texts, _DECIMAL_COMMA_NUMBER), np.bool_)
        texts = compute.replace_substring(compute.replace_substring(texts, ".", ""), ",", ".")
        is_plain = is_plain & _check_first_and_last_digits(texts)
    else:
        is_plain = _check_first_and_last_digits(texts)
    try:
        parsed = filter_array(texts, is_plain).cast(pyarrow.float64())
    except pyarrow.ArrowInvalid:  # The regular expression is slower than the cast, and seldom needed.
        is_plain &= to_numpy(compute.match_substring_regex(texts, _DECIMAL_POINT_NUMBER), np.bool_)
        parsed = filter_array(texts, is_plain).cast(pyarrow.float64())
    numbers = np.full(len(texts), np.nan)
    numbers[is_plain] = to_numpy(parsed, np.float64)
    numbers[np.isinf(numbers)] = np.nan
    is_integer = numbers == np.rint(numbers)
    digits = compute.ascii_ltrim(filter_array(texts, is_integer), "-")
    is_integer[is_integer] = to_numpy(compute.ascii_is_decimal(digits), np.bool_)
    return numbers, is_integer


def encode_dictionary(array: Any) -> tuple[NDArray[np.int32], list[Any]]:
    """Return the index of each element of `array` among its distinct values, and those values."""
    encoded = array.dictionary_encode(null_encoding="encode")
    return to_numpy(encoded.indices, np.int32), encoded.dictionary.to_pylist()


def _check_first_and_last_digits(texts: Any) -> BoolArray:
    _, offset_buffer, data_buffer = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    data = np.frombuffer(data_buffer or b" ", np.uint8)
    starts, ends = offsets[:-1], offsets[1:]
    starts = starts + (data.take(starts, mode="clip") == _MINUS)
    first, second, last = (data.take(index, mode="clip") for index in (starts, starts + 1, ends - 1))
    lengths = ends - starts
    has_leading_zero = (first == _ZERO) & (lengths > 1) & _is_digit(second)
    return np.asarray(
        _is_digit(first)
        & _is_digit(last)
        & ~has_leading_zero
        & (lengths > 0)
        & (lengths <= MAX_NUMBER_LENGTH)
    )


def _is_digit(characters: NDArray[np.uint8]) -> BoolArray:
    return (characters >= _ZERO) & (characters <= _NINE)
