"""A schema's feature columns, and the sample of rows from which further ones are selected."""

from collections.abc import Collection

import numpy as np

from ..arrays import FloatArray
from ..base import MAX_FEATURES
from ..statistics.sampling import StridedSample, pad_columns
from .columns import Column, ColumnTransformer
from .feature_selection import select_indicator_columns
from .field import CATEGORICAL_ROLES
from .layout import FieldLayout


class FeatureSet:
    """`sample` has the `selection_slots` of the current layout."""

    def __init__(self, sample: StridedSample) -> None:
        self.sample = sample
        self.transformer = ColumnTransformer([])

    def add_columns(self, added: list[Column], layout: FieldLayout) -> None:
        columns, names = list(self.transformer.columns), set(self.transformer.names)
        for column in added[: MAX_FEATURES - len(columns)]:
            while column.name in names:  # As when an event has both {"a.b": 1} and {"a": {"b": 1}}.
                column = column._replace(name=f"{column.name}'")
            names.add(column.name)
            columns.append(column)
        self._set_columns(columns, layout)

    def remove_slots(self, slots: Collection[int], sampled_values: FloatArray, layout: FieldLayout) -> None:
        """`sampled_values` is from `get_sampled_values` with the layout that had `slots`."""
        self._set_columns([column for column in self.transformer.columns if column.slot not in slots], layout)
        self.sample.rows = sampled_values[:, layout.selection_slots]

    def select_columns(self, values: FloatArray, layout: FieldLayout) -> None:
        if added := select_indicator_columns(layout, self.transformer.columns, values):
            self.add_columns(added, layout)

    def get_sampled_values(self, layout: FieldLayout, width: int) -> FloatArray:
        slots, values = layout.selection_slots, np.full((len(self.sample.rows), width), np.nan)
        values[:, slots] = pad_columns(self.sample.rows, len(slots))
        return values

    def enable_sample_if_needed(self, layout: FieldLayout, has_missing_values: bool) -> None:
        """Feature selection has no candidates if every field is numeric and always present."""
        self.sample.is_enabled |= has_missing_values or any(
            field.assigned_role in CATEGORICAL_ROLES for field in layout.converted_fields
        )

    def _set_columns(self, columns: list[Column], layout: FieldLayout) -> None:
        slots = {column.slot for column in columns}
        for field in layout.converted_fields:
            field.has_columns = field.slot in slots
        self.transformer = ColumnTransformer(columns)
