"""The slots, columns and paths of one version of a schema's fields."""

from collections.abc import Iterable

from ..redaction.names import NameKind, classify_name
from .converters import LengthConverter
from .field import CATEGORICAL_ROLES, NUMERIC_ROLES, Field, Role
from .flattening import Path
from .text_roles import find_text_path

MAX_SELECTION_SLOTS = 512  # Slots that feature selection considers.
MAX_SELECTION_NUMERIC_SLOTS = 64
MAX_SELECTION_VECTOR_SLOTS = 16


class FieldLayout:
    """Immutable: each change of the fields makes a new one."""

    def __init__(self, fields: Iterable[Field], id_path: Path | None) -> None:
        fields = list(fields)
        self.converted_fields = [field for field in fields if field.converter]  # Those that have slots.
        self.scalar_fields = [field for field in self.converted_fields if len(field.slots) == 1]
        # Only their presence is read.
        self.unconverted_fields = [
            field
            for field in fields
            if not field.converter and field.assigned_role is not Role.IGNORED and field.path != id_path
        ]
        paths = [field.path for field in self.converted_fields + self.unconverted_fields]
        # The columns of a `RawBatch`.
        self.column_indices = {
            path: index for index, path in enumerate(dict.fromkeys([*paths, id_path] if id_path else paths))
        }
        self.text_path = find_text_path(fields)  # The field whose words describe clusters of vectors.
        self.opaque_paths = {  # Paths that are not flattened further.
            field.path
            for field in fields
            if field.assigned_role is Role.IGNORED or isinstance(field.converter, LengthConverter)
        }
        self.card_id_names = [  # Named like ids, so not redacted on input, but holding cards.
            field.name
            for field in fields
            if field.assigned_role is Role.SENSITIVE and classify_name(field.path[-1]) is NameKind.IDENTIFIER
        ]
        self.numeric_slots: list[int] = []
        self.selection_slots: list[int] = []
        for field in self.converted_fields:
            is_numeric = field.assigned_role in NUMERIC_ROLES
            is_eligible = field.assigned_role in CATEGORICAL_ROLES or (
                is_numeric and len(self.numeric_slots) < MAX_SELECTION_NUMERIC_SLOTS
            )
            if is_eligible and len(self.selection_slots) < MAX_SELECTION_SLOTS:
                self.selection_slots += field.slots[:MAX_SELECTION_VECTOR_SLOTS]
            if is_numeric:
                self.numeric_slots += field.slots
