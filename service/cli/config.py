"""The config file: TOML whose keys are the options' names."""

import difflib
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ..core.errors import UsageError


def read_config(
    path: Path, known_keys: Collection[str], scalar_names: Collection[str | None]
) -> dict[str, Any]:
    """Return the values by parameter name, as the text that the command line would give."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    values: dict[str, Any] = {}
    for key, value in table.items():
        if key.replace("_", "-") not in known_keys:
            similar = difflib.get_close_matches(key, known_keys, 1)
            hint = f"did you mean {similar[0]!r}?" if similar else "keys are the names of options"
            raise UsageError(f"{path} has the unknown key {key!r}; {hint}")
        name = key.replace("-", "_")
        if isinstance(value, dict):
            value = [f"{item_key}={item}" for item_key, item in value.items()]
        if name not in scalar_names:
            values[name] = list(map(str, value if isinstance(value, list) else [value]))
        elif isinstance(value, list):
            raise UsageError(f"{key!r} in {path} takes one value, not a list or a table")
        else:
            values[name] = str(value)
    return values
