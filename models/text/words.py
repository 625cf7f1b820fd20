"""Splits a message's shape into words and the gaps between them, and classifies the words."""

import re
from functools import lru_cache
from typing import NamedTuple

from ..redaction import redact_text
from ..redaction.names import split_words
from .masking import DELIMITERS, MARKER, MASK

WILDCARD = "<*>"
MAX_PARSED_SHAPES = 4096  # Each generalized template makes the clusterer match its recent shapes again.

# Words that state an outcome, a state or an operation. They always distinguish templates.
STATUS_WORDS = frozenset(
    """
    ok okay success successful successfully succeeds fail fails failure error errors warn warning critical
    fatal panic alert exception timeout invalid valid illegal unknown bad good normal healthy unhealthy
    unable not no yes true false none on off up down in out high low full empty busy idle active inactive
    ready alive dead online offline available unavailable reachable unreachable complete incomplete done
    lost found hit miss begin begins began end ends ended start starts stop stops restart finish exit died
    crash abort cancel pause resume open close connect disconnect login logout logon logoff lock unlock
    enable disable allow deny accept reject add added remove create update delete insert select drop read
    write wrote send sent receive get put post patch head upload download commit rollback acquire release
    enter leave left join retry reset slow run wait pend load
    """.split()  # noqa: SIM905
)
_UNITS = frozenset(
    [
        "b",
        "byte",
        "bytes",
        "kb",
        "mb",
        "gb",
        "tb",
        "kib",
        "mib",
        "gib",
        "tib",
        "k",
        "m",
        "g",
        "ns",
        "us",
        "µs",
        "ms",
        "s",
        "sec",
        "secs",
        "second",
        "seconds",
        "min",
        "mins",
        "minute",
        "minutes",
        "h",
        "hour",
        "hours",
        "day",
        "days",
        "am",
        "pm",
        "utc",
        "gmt",
    ]
)
_DATE_WORDS = "Mon Tue Wed Thu Fri Sat Sun Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()  # noqa: SIM905

_TOKEN_BYTE = rf"[^\s{re.escape(DELIMITERS)}{MASK}]"
_WORD = re.compile(rf"([^\W\d_](?:{_TOKEN_BYTE}*[^\W_])?)")
_HAS_DATE_WORD = re.compile("|".join(_DATE_WORDS))
_DATE = re.compile(
    rf"(?:{MASK}[ ,]+)?(?:\b(?:{'|'.join(_DATE_WORDS)})[ ,]+)+(?:[A-Z]{{3,4}} )?{MASK}"
    rf"(?: [A-Z]{{1,3}}T {MASK})?"
)
_HOST = re.compile(
    rf"(?<![\w.-])(?:localhost|[\w-]++\.(?:com|net|org|edu|gov|io|local|[a-z]++(?=:{MASK})))(?![\w-]|\.\w)"
)
_PLACEHOLDER = "000000"  # Stands for a mask during redaction, which needs to see the digits of a secret.


class Shape(NamedTuple):
    """`gaps[i]` is the text before `words[i]`: punctuation, masks and their units. One more gap ends it."""

    words: tuple[str, ...]
    gaps: tuple[str, ...]


@lru_cache(maxsize=MAX_PARSED_SHAPES)
def parse_shape(masked: bytes) -> Shape:
    """
    >>> parse_shape(b"took \\x01 ms, password=swordfish")
    Shape(words=('took', 'password'), gaps=('', ' \\x01 ms, ', '=\\x01'))
    """
    text = redact_text(masked.decode(errors="ignore").strip().replace(MASK, _PLACEHOLDER))
    text = MARKER.sub(MASK, text).replace(_PLACEHOLDER, MASK)
    if _HAS_DATE_WORD.search(text):  # Each guard is much faster than its pattern.
        text = _DATE.sub(MASK, text)
    if "." in text or "localhost" in text:
        text = _HOST.sub(MASK, text)
    first_gap, *parts = _WORD.split(text)
    words: list[str] = []
    gaps = [first_gap]
    for word, gap in zip(parts[::2], parts[1::2], strict=True):
        if gaps[-1].endswith(f"{MASK} ") and word.lower() in _UNITS and not gap.startswith("="):
            gaps[-1] += word + gap
        elif words[-1:] == [word] and MASK in gaps[-1]:  # A list, such as `--tag 1 --tag 2`.
            gaps[-1] = gap
        else:
            words.append(word)
            gaps.append(gap)
    return Shape(tuple(words), tuple(gaps))


def is_status_word(word: str) -> bool:
    """Whether `word` is listed or a participle, or is a compound that ends in one, such as `onStop`."""
    last_part = word if word.isalpha() and word.islower() else (split_words(word) or [""])[-1]
    if last_part.endswith("ing"):
        stem = last_part[:-3]
        return not STATUS_WORDS.isdisjoint((stem, stem[:-1], f"{stem}e"))
    return last_part in STATUS_WORDS or (last_part.endswith("ed") and len(last_part) >= len("failed"))


def is_identifier(word: str) -> bool:
    return "_" in word or "." in word or "-" in word or "$" in word or "/" in word
