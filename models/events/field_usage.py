"""What a model does with each field of its schema, in words."""

from typing import NamedTuple

import numpy as np

from ..fields import Field, Role, Schema
from ..fields.field import NUMERIC_ROLES
from ..statistics.ranges import HIGH, LOW
from ..statistics.sampling import concatenate_padded
from .model import EventModel

MARKS_TYPES = "tells event types apart"  # Ends the reason of a field that is used for nothing else.


class FieldUsage(NamedTuple):
    field: Field
    is_used: bool
    reason: str


def list_field_usage(schema: Schema, model: EventModel) -> list[FieldUsage]:
    """The reason of a number that is used starts with its range over the events of all clusters."""
    has_types, usages = len(model.types) > 1, []
    type_keys = model.network.find_type_keys() if has_types else frozenset()
    type_slots = set(model.network.templates.discriminators.tolist() if has_types else ())
    ranges = [stratum.ranges for stratum in model.sample.strata.values()]
    lows = np.fmin.reduce(concatenate_padded([item[:, LOW] for item in ranges], schema.width), initial=np.inf)
    highs = np.fmax.reduce(
        concatenate_padded([item[:, HIGH] for item in ranges], schema.width), initial=-np.inf
    )
    mode_models = [item.modes for item in model.types.values() if item.modes]
    read_names = model.find_read_fields(schema.converted_fields)
    for field in schema.fields:
        is_used, reason = field.name in read_names, field.reason
        if not is_used and (field.name in type_keys or (field.slot in type_slots and not field.is_constant)):
            is_used, reason = True, f"{field.evidence}; {MARKS_TYPES}"
        elif field.used and not is_used:
            is_binned = any(field.column_name in modes.bin_edges for modes in mode_models)
            reason = "follows a number that is used" if is_binned else "shows no groups so far"
        is_scalar = field.role in NUMERIC_ROLES and field.role is not Role.VECTOR and not field.cycle
        if is_used and is_scalar and lows[field.slot] < highs[field.slot]:
            reason = f"from {lows[field.slot]:.6g} to {highs[field.slot]:.6g}: {reason}"
        usages.append(FieldUsage(field, is_used, reason))
    return usages
