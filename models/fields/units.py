"""Conversion between the units of one quantity, so that 300µs, 40ms and 4s are values of one field."""

import re

_SECONDS = {"ns": 1e-9, "us": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86_400.0}
_SECONDS |= dict.fromkeys(("sec", "secs", "second", "seconds"), 1.0) | {"msec": 1e-3, "usec": 1e-6}
_SECONDS |= dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0)
_SECONDS |= dict.fromkeys(("hr", "hrs", "hour", "hours"), 3600.0) | dict.fromkeys(("day", "days"), 86_400.0)
_BYTES = dict.fromkeys(("b", "byte", "bytes"), 1.0) | {
    prefix + suffix: float(base**power)
    for power, prefix in enumerate("kmgtp", 1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024))
}
_METRES = {"mm": 1e-3, "cm": 1e-2, "m": 1.0, "km": 1e3}
_GRAMS = {"mg": 1e-3, "g": 1.0, "kg": 1e3}

_PART = r"(\d{1,15}(?:\.\d{1,12})?)"
_GO_DURATION = re.compile(rf"(?:{_PART}d ?)?(?:{_PART}h ?)?(?:{_PART}m ?)?(?:{_PART}s)?")
_ISO_DURATION = re.compile(rf"P(?:{_PART}D)?(?:T(?:{_PART}H)?(?:{_PART}M)?(?:{_PART}S)?)?")
_PART_SECONDS = (86_400, 3600, 60, 1)


def find_unit_ratio(unit: str, target_unit: str) -> float | None:
    """Return the size of `unit` in `target_unit`, or None if they do not measure one quantity.

    >>> find_unit_ratio("s", "ms"), find_unit_ratio("MiB", "KiB"), find_unit_ratio("kg", "s")
    (1000.0, 1024.0, None)
    """
    for sizes in (_SECONDS, _BYTES, _METRES, _GRAMS):
        if unit.casefold() in sizes and target_unit.casefold() in sizes:
            return sizes[unit.casefold()] / sizes[target_unit.casefold()]
    return None


def parse_compound_duration(text: str) -> float | None:
    """Return the seconds in a duration of several parts, or in an ISO 8601 one.

    >>> parse_compound_duration("1m30.5s"), parse_compound_duration("PT2H"), parse_compound_duration("5m")
    (90.5, 7200.0, None)
    """
    for pattern, min_parts in ((_GO_DURATION, 2), (_ISO_DURATION, 1)):
        parts = match.groups() if (match := pattern.fullmatch(text)) else ()
        if sum(map(bool, parts)) >= min_parts:
            return sum(float(part) * size for part, size in zip(parts, _PART_SECONDS, strict=True) if part)
    return None
