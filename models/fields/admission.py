"""When a field that first occurs after the warm-up gets a role."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..redaction.names import NameKind
from ..redaction.redactor import Action
from ..redaction.text import REDACTED_CARD, is_card_number
from .field import Field, Role
from .flattening import Path
from .key_sets import MAX_NAME_LENGTH
from .options import FieldOptions
from .pending_fields import PendingFields, is_blank
from .schema_inference import decide_field
from .value_parsing import format_label

MAX_LATE_FIELDS = 256


@dataclass
class FieldAdmission:
    pending: PendingFields = field(default_factory=PendingFields)
    remaining_count: int = field(default_factory=lambda: MAX_LATE_FIELDS)  # Fields that may be admitted.

    @property
    def shortage(self) -> int:
        """The number of dead fields to retire, so that half of MAX_LATE_FIELDS can be admitted."""
        return max(MAX_LATE_FIELDS // 2 - self.remaining_count, 0)

    def list_pending_fields(self) -> list[Field]:
        """Return placeholders for display."""
        fields = [
            Field(path, Role.UNDECIDED, f"too few values so far ({len(values)})")
            for path, values in self.pending.values.items()
        ]
        if not self.remaining_count:
            reason = f"past the limit of {MAX_LATE_FIELDS} live fields that came after the warm-up"
            fields.append(Field(("(further fields)",), Role.IGNORED, reason))
        return fields

    def buffer_values(
        self,
        unknown_fields: Iterable[tuple[int, Path, Any]],
        row_count: int,
        event_count: int,
        interval: int,
        options: FieldOptions,
    ) -> int:
        """Buffer the values of up to `row_count` rows, and return the number of rows until an admission.

        `event_count` events precede the rows. Fields are admitted at the multiples of `interval`.
        """

        def limit_row_count(ready_row: int) -> int:
            return min(row_count, ready_row + 1 + -(event_count + ready_row + 1) % interval)

        if not self.remaining_count:
            return row_count
        if self.pending.has_ready_fields:
            row_count = limit_row_count(0)
        for row, path, value in unknown_fields:
            if row >= row_count:
                break
            if (
                not is_blank(value)
                and sum(map(len, path)) <= MAX_NAME_LENGTH
                and self.pending.add_value(path, _redact_card_id(path, value, options))
            ):
                row_count = limit_row_count(row)
        return row_count

    def admit_fields(self, options: FieldOptions) -> list[Field]:
        """Return the pending fields that have enough values, with their roles."""
        if not self.remaining_count:
            return []
        ready = list(self.pending.take_ready_fields().items())[: self.remaining_count]
        self.remaining_count -= len(ready)
        return [decide_field(path, values, options) for path, values in ready]


def _redact_card_id(path: Path, value: Any, options: FieldOptions) -> Any:
    """The `Redactor` keeps a card number in a field that is named like an id, but it must not be stored."""
    rule = options.redactor.get_rule(path)
    is_id = rule.kind is NameKind.IDENTIFIER and rule.action is not Action.KEEP
    return REDACTED_CARD if is_id and is_card_number(format_label(value)) else value
