"""Validation of constructor arguments. Each error names the parameter and its value."""

from typing import Any

import numpy as np


def is_number(value: object) -> bool:
    return np.isscalar(value) and np.asarray(value).dtype.kind in "fiu"


def is_positive_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and bool(value > 0)


def require_positive_integer(name: str, value: Any) -> int:
    """Return `value` as an `int`, or raise `ValueError` for the parameter `name`."""
    if not is_positive_integer(value):
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return int(value)


def require_choice(name: str, value: object, *choices: str) -> None:
    """Raise `ValueError` for the parameter `name` unless `value` is one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def normalize_seed(seed: object) -> int:
    """Map `seed` to [0, 2**63), which both NumPy and MessagePack accept. None maps to 0."""
    if not isinstance(seed, int | np.integer | None):
        raise ValueError(f"seed must be an integer or None, not {seed!r}")
    return int(seed or 0) % 2**63
