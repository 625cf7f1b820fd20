"""Parsing of numbers, labels and timestamps from text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

from ..redaction import REASONS_BY_MARKER
from .units import parse_compound_duration

MAX_LABEL_LENGTH = 100  # Category values are truncated to this many characters.

# What pandas, R, SQL dumps and spreadsheets write for a missing value, and the redaction markers.
NULL_TOKENS = frozenset(
    {
        "",
        "na",
        "n/a",
        "nan",
        "null",
        "<na>",
        "\\n",
        "?",
        "#n/a",
        "#div/0!",
        "#value!",
        "#ref!",
        "#num!",
        "#name?",
        *REASONS_BY_MARKER,
    }
)
BLANK_TEXTS = ("", "NA", "N/A", "null")
NUMERIC_NULL_TOKENS = NULL_TOKENS | {"none", "nil", "-", "--", ".", "\u2013", "\u2014", "missing", "unknown"}

_NUMBER = re.compile(
    r"(?P<open>\()?(?P<sign>[-+])?(?P<currency>[$€£¥₹] ?)?(?P<inner>-)?"
    r"(?P<digits>\d[\d.,' ]{0,40}?|[.,]\d+)(?P<exponent>[eE][-+]?\d{1,3})?(?P<minus>-)?"
    r" ?(?P<unit>[%$€£¥₹]|°?[^\W\d_]{1,7}(?:/[^\W\d_]{1,3})?|°)?(?(open)\))"
)
# A fast rejection of most words, paths, GUIDs and dates. "inf", "nan" and "PT1H" pass it.
_NOT_A_NUMBER = re.compile(r"(?![iI][nN][fF]|[nN][aA][nN]|P[T\d])[A-Za-z{\[/\\]|\d+-\d+-")
_DIGITS_BY_DECIMAL_MARK = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([,' ]\d{2,3})*[,' ]\d{3})(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d*)?"),
}
_PLAIN_DECIMAL = re.compile(r"-?[0-9]{1,15}\.(?:[0-9]{1,2}|[0-9]{4,20})")  # The common, unambiguous case.
_VECTOR_SEPARATOR = re.compile(r"\s*[,;|]\s*|\s+")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME_OF_DAY = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?: ?(?:z|[a-z]{3,4}|[-+]\d\d(?::?\d\d)?))*"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[-/ ]{_MONTH}[-/ ]\d{{2,4}}|{_MONTH} +\d\d?(?:,? \d{{4}})?"
)
_TIMESTAMP = re.compile(
    rf"\[?(?:[a-z]{{3,9}},? )?(?:(?:{_DATE})(?:,?[t :_]{_TIME_OF_DAY}(?: \d{{4}})?)?"
    rf"|{_TIME_OF_DAY}|\d{{8}}t\d{{6}}\S*)\]?",
    re.IGNORECASE,
)


def is_blank(value: Any) -> bool:
    """Whether `value` carries no information about the role of its field."""
    return value in BLANK_TEXTS if type(value) is str else value is None or value in ([], {})


def parse_number(text: str, decimal_mark: str = ".") -> tuple[float, str] | None:
    """Return the number in `text` and its unit, or None.

    >>> parse_number("(1,234.5)"), parse_number("1.234,5 kg", ","), parse_number("v2")
    ((-1234.5, ''), (1234.5, 'kg'), None)
    """
    if "_" in text or _NOT_A_NUMBER.match(text):  # `float` would read "3_7" as 37.
        return None
    if decimal_mark == "." or "." not in text:
        try:
            return float(text), ""
        except ValueError:
            pass
    match = _match_number(text)
    if not match and len(text) <= MAX_LABEL_LENGTH and (seconds := parse_compound_duration(text)) is not None:
        return seconds, "s"
    if not match or not _DIGITS_BY_DECIMAL_MARK[decimal_mark].fullmatch(match["digits"]):
        return None
    digits = re.sub(rf"[^\d{decimal_mark}]", "", match["digits"]).replace(",", ".")
    number = float(digits + (match["exponent"] or ""))
    is_negative = match["open"] or match["sign"] == "-" or match["inner"] or match["minus"]
    return -number if is_negative else number, (match["currency"] or match["unit"] or "").strip()


def parse_vector(text: str) -> list[float] | None:
    """Parse numbers that a table holds in one cell, as JSON, NumPy or PostgreSQL write them, or bare.

    >>> parse_vector("[0.5 -1.]"), parse_vector("1.5;2;3"), parse_vector("1,234,567"), parse_vector("3 4")
    ([0.5, -1.0], [1.5, 2.0, 3.0], None, None)
    """
    text = text.strip()
    has_brackets = text[:1] + text[-1:] in ("[]", "{}", "()")
    if not (has_brackets or text.count(".") > 1 or ";" in text) or "_" in text:
        return None
    try:
        numbers = [
            float(item) for item in _VECTOR_SEPARATOR.split(text[1:-1].strip() if has_brackets else text)
        ]
    except ValueError:
        return None
    return numbers if len(numbers) > 1 else None


def find_decimal_mark(texts: Iterable[str]) -> str | None:
    """Return the decimal mark of most unambiguous `texts`, or None. 1,234 and 12 are ambiguous."""
    point_majority = 0
    for text, count in Counter(texts).items():
        if _PLAIN_DECIMAL.fullmatch(text):
            point_majority += count
        elif ("," in text or "." in text) and (match := _match_number(text)):
            point, comma = (bool(_DIGITS_BY_DECIMAL_MARK[mark].fullmatch(match["digits"])) for mark in ".,")
            point_majority += count * (point - comma)
    return None if not point_majority else "." if point_majority > 0 else ","


def _match_number(text: str) -> re.Match[str] | None:
    if len(text) > MAX_LABEL_LENGTH:
        return None
    return _NUMBER.fullmatch(unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip())


def format_label(value: Any) -> str:
    """Format a scalar as a category label. 12, 12.0 and "12" give the same label."""
    if isinstance(value, str):
        return unicodedata.normalize("NFKC", value.strip()[:MAX_LABEL_LENGTH])
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value)[:MAX_LABEL_LENGTH]


def format_key(value: Any) -> str | None:
    """Format a scalar as the key of a model. Unlike in a label, a string is not normalized."""
    if value is None or isinstance(value, list | dict):
        return None
    return value if isinstance(value, str) else format_label(value)


def is_timestamp(text: str) -> bool:
    return len(text) <= MAX_LABEL_LENGTH and _TIMESTAMP.fullmatch(text.strip()) is not None
