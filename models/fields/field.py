"""A field of the events, and its role."""

import dataclasses
from enum import StrEnum
from functools import cached_property
from typing import Self

from ..persistence import State, read_state
from .converters import CategoryConverter, Converter, NumberConverter, restore_converter, serialize_converter
from .cycles import Cycle
from .flattening import Path
from .text_converters import EmbeddingConverter


class Role(StrEnum):
    NUMBER = "number"
    AMOUNT = "amount"
    COUNT = "count"
    VECTOR = "vector"
    FLAG = "flag"
    CATEGORY = "category"
    TAGS = "tags"
    TIMESTAMP = "timestamp"
    IDENTIFIER = "identifier"
    COUNTER = "counter"
    TEXT = "text"
    TEMPLATE = "template"
    CONSTANT = "constant"
    SENSITIVE = "sensitive"
    IGNORED = "ignored"
    UNDECIDED = "undecided"


NUMERIC_ROLES = frozenset({Role.NUMBER, Role.AMOUNT, Role.COUNT, Role.VECTOR})
CATEGORICAL_ROLES = frozenset({Role.FLAG, Role.CATEGORY, Role.TAGS})


@dataclasses.dataclass
class Field:
    """A field's role, the evidence for it, and the converter of its values."""

    path: Path
    assigned_role: Role
    evidence: str
    converter: Converter | None = None  # None for a field that is not encoded.
    # The transform of an amount is linear below this magnitude and logarithmic above it.
    asinh_scale: float = 0.0
    is_integer: bool = False
    is_forced: bool = False  # Named in `features`, so it bypasses feature selection.
    constant_value: float | None = None  # Reset to None when a second value occurs.
    missing_sentinel: float | None = None  # A number, such as -999, that represents a missing value.
    cycle: Cycle | None = None
    start_path: Path | None = None  # For a duration: the time that is subtracted from this field's.
    has_columns: bool = False
    slot: int = -1  # The index of its first slot in a row of values.

    @cached_property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def slots(self) -> range:
        return range(self.slot, self.slot + self.converter.width) if self.converter else range(0)

    @property
    def column_name(self) -> str:
        return f"{self.name} - {'.'.join(self.start_path)}" if self.start_path else self.name

    @property
    def is_constant(self) -> bool:
        return self.constant_value is not None

    @property
    def role(self) -> Role:
        if isinstance(self.converter, EmbeddingConverter):  # The models take it as a vector.
            return Role.TEXT
        return Role.CONSTANT if self.is_constant else self.assigned_role

    @property
    def used(self) -> bool:
        """Whether the field affects the clustering."""
        return self.has_columns and not self.is_constant

    @property
    def reason(self) -> str:
        if self.is_constant:
            return "one value so far; used if it starts to vary"
        if self.converter and not self.has_columns and self.assigned_role is not Role.TIMESTAMP:
            return "goes with no other field so far"
        reason = self.evidence
        if self.missing_sentinel is not None:
            reason += f"; {self.missing_sentinel:.12g} is taken as missing"
        if isinstance(self.converter, NumberConverter) and self.converter.invalid_count:
            reason += f"; {self.converter.invalid_count:,} not readable as a number, taken as missing"
        if self.cycle:
            reason += f"; wraps around at {self.cycle.origin + self.cycle.period:.4g}"
        if (
            isinstance(self.converter, CategoryConverter)
            and len(self.converter.labels) == self.converter.max_labels
        ):
            reason += (
                f"; at the limit of {self.converter.max_labels} values, so further ones are not told apart"
            )
        return reason

    def to_state(self) -> State:
        converter_tag, converter_state = serialize_converter(self.converter)
        return {
            "path": list(self.path),
            "kind": self.assigned_role.value,
            "evidence": self.evidence,
            "reader": converter_state,
            "knee": self.asinh_scale,
            "whole": self.is_integer,
            "forced": self.is_forced,
            "only_value": self.constant_value,
            "stand_in": self.missing_sentinel,
            "cycle": self.cycle and list(self.cycle),
            "start_path": self.start_path and list(self.start_path),
            "has_columns": self.has_columns,
            "slot": self.slot,
            "reader_type": converter_tag,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "field") as stored:
            return cls(
                path=tuple(stored["path"]),
                assigned_role=Role(stored["kind"]),
                evidence=stored["evidence"],
                converter=restore_converter(stored["reader_type"], stored["reader"]),
                asinh_scale=stored["knee"],
                is_integer=stored["whole"],
                is_forced=stored["forced"],
                constant_value=stored["only_value"],
                missing_sentinel=stored["stand_in"],
                cycle=stored["cycle"] and Cycle(*stored["cycle"]),
                start_path=stored["start_path"] and tuple(stored["start_path"]),
                has_columns=stored["has_columns"],
                slot=stored["slot"],
            )
