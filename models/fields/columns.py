"""The columns of the feature matrix. Each is computed from one slot of one field."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from ..arrays import FloatArray, IntArray
from ..jit import kernel
from ..statistics.sampling import pad_columns
from .field import NUMERIC_ROLES, Field, Role
from .text_converters import HASH_BITS

COPY, ASINH, ROUNDED_ASINH, EQUALS, HAS_BIT, IS_MISSING = range(6)  # These numbers are stored.
MAX_MAGNITUDE = 1e100  # Sums of squares of anything smaller stay finite.


class Column(NamedTuple):
    name: str
    field: str
    role: Role
    slot: int
    operation: int = COPY
    argument: float = 0.0

    def inverse_transform(self, value: float) -> float:
        """Convert an encoded `value` back to the units of its field."""
        if self.operation not in (ASINH, ROUNDED_ASINH):
            return value
        return self.argument * math.sinh(min(max(value / self.argument, -300), 300))

    def to_state(self) -> list[Any]:
        return [self.name, self.field, self.role.value, self.slot, self.operation, self.argument]

    @classmethod
    def from_state(cls, state: list[Any]) -> Self:
        name, field, role, slot, operation, argument = state
        return cls(name, field, Role(role), slot, operation, argument)


def build_numeric_columns(field: Field) -> list[Column]:
    """Return the columns of a number or a template. `feature_selection` chooses those of other fields."""
    if field.assigned_role is Role.TEMPLATE:
        return [
            Column(f"{field.name} template bit {bit}", field.name, Role.TEMPLATE, field.slot, HAS_BIT, bit)
            for bit in range(HASH_BITS)
        ]
    if not field.converter or field.assigned_role not in NUMERIC_ROLES:
        return []
    names = [field.column_name]
    if field.assigned_role is Role.VECTOR:
        names = [f"{field.name}[{index}]" for index in range(field.converter.width)]
    operation = COPY if not field.asinh_scale else ROUNDED_ASINH if field.is_integer else ASINH
    return [
        Column(name, field.name, field.assigned_role, slot, operation, field.asinh_scale)
        for slot, name in enumerate(names, field.slot)
    ]


class ColumnTransformer:
    """Computes the feature matrix for `columns` from rows of slot values."""

    def __init__(self, columns: list[Column]) -> None:
        self.columns = list(columns)
        self.names = [column.name for column in columns]
        self._slots = np.array([column.slot for column in columns], dtype=np.int64)
        self._operations = np.array([column.operation for column in columns], dtype=np.int64)
        self._arguments = np.array([column.argument for column in columns], dtype=np.float64)
        self._min_width = int(self._slots.max(initial=-1)) + 1
        self._is_identity = all(
            column.operation == COPY and column.slot == index for index, column in enumerate(columns)
        )

    def transform_values(self, values: FloatArray) -> FloatArray:
        """`values` may lack the slots of fields that were added after them. The result may be `values`."""
        values = np.ascontiguousarray(pad_columns(values, max(self._min_width, values.shape[1])))
        if self._is_identity and values.shape[1] == len(
            self.names
        ):  # Wide rows of plain numbers take much memory.
            return values
        matrix = np.empty((len(values), len(self.names)))
        _transform_rows(values, self._slots, self._operations, self._arguments, matrix)
        return matrix


@kernel
def _transform_rows(
    values: FloatArray, slots: IntArray, operations: IntArray, arguments: FloatArray, matrix: FloatArray
) -> None:
    for row in range(len(values)):
        has_value = False
        for column in range(len(slots)):
            value, operation, argument = values[row, slots[column]], operations[column], arguments[column]
            if operation == IS_MISSING:
                value = 1.0 if math.isnan(value) else 0.0
            elif not math.isnan(value):
                has_value = True
                if operation == EQUALS:
                    value = 1.0 if value == argument else 0.0
                elif operation == HAS_BIT:
                    value = float((int(value) >> int(argument)) & 1)
                elif operation != COPY:
                    value = argument * math.asinh(value / argument)
                    # Models jitter integers, so the gaps between rounded values do not become valleys.
                    if operation == ROUNDED_ASINH:
                        value = np.rint(value)
            matrix[row, column] = value
        if not has_value:
            for column in range(len(slots)):
                matrix[row, column] = np.nan
