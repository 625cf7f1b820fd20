"""Decodes the store's values, and reports a corrupt or incompatible one to the user."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from ...models.persistence import StateError, loads
from ..core.errors import IncompatibleStateError
from ..core.ports import Position
from ..core.reporting.views import View


@contextmanager
def translate_state_errors(model: str) -> Iterator[None]:
    try:
        yield
    except (StateError, msgspec.ValidationError) as error:
        raise IncompatibleStateError(
            f"cannot open the stored model {model!r}: {error}. It was left as it is: use the Drumlin that "
            f"wrote it, another --name, or `drumlin reset --name {model}` and then `drumlin import` a copy"
        ) from None


def deserialize[Value](model: str, data: bytes, from_state: Callable[[Any], Value]) -> Value:
    """Decode `data`, migrate it to the current format, and convert it with `from_state`."""
    with translate_state_errors(model):
        return from_state(loads(data))


def deserialize_view(model: str, data: bytes) -> View:
    with translate_state_errors(model):
        view: View = loads(data, View)
    return view


def deserialize_position(model: str, data: bytes) -> Position:
    return deserialize(model, data, lambda state: msgspec.convert(state, Position))
