"""A batch of events after conversion to floats."""

from typing import NamedTuple

from ..arrays import FloatArray, IntArray
from .columns import ColumnTransformer
from .key_sets import KeySets
from .raw_columns import ObjectArray


class EncodedBatch(NamedTuple):
    values: FloatArray
    value_counts: IntArray  # The number of non-missing values in each row.
    matrix: FloatArray
    transformer: ColumnTransformer  # The schema's when the rows were encoded. Its columns are `matrix`'s.
    key_sets: KeySets
    freed_slots: tuple[int, ...]  # Their fields were retired lately, and other fields will use them.
    texts: ObjectArray | None = None  # The values of the schema's `text_path`.

    @property
    def columns(self) -> list[str]:
        return self.transformer.names

    def take(self, rows: slice | IntArray) -> EncodedBatch:
        arrays = self.values[rows], self.value_counts[rows], self.matrix[rows]
        texts = None if self.texts is None else self.texts[rows]
        return EncodedBatch(*arrays, self.transformer, self.key_sets.take(rows), self.freed_slots, texts)
