"""Role inference for the fields of raw events, and their encoding as numeric columns."""

from .columns import Column
from .encoder import FieldEncoder
from .field import Field, Role
from .options import FieldOptions
from .schema import WARMUP_EVENTS, NoUsableFieldsError, Schema

__all__ = [
    "WARMUP_EVENTS",
    "Column",
    "Field",
    "FieldEncoder",
    "FieldOptions",
    "NoUsableFieldsError",
    "Role",
    "Schema",
]
