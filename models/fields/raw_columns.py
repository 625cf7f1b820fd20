"""A batch of events in columnar form, before conversion to floats."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import FloatArray
from .flattening import Path

ObjectArray = NDArray[np.object_]
CodeArray = NDArray[np.int32]

PRESENT = -1  # The code of a value that is not null, in a column whose values are not needed.


def to_object_array(values: Sequence[Any]) -> ObjectArray:
    """Return a 1-D array of `values`. Unlike `np.array`, it keeps a nested list as one element."""
    return np.fromiter(values, object, len(values))


class ScannedCells(NamedTuple):
    """The values of a batch, dictionary-encoded so that each distinct one is converted once.

    A cell is in `numbers`, or else it is `dictionary[code]`. Code 0 is null.
    """

    numbers: FloatArray  # Rows x slots.
    codes: CodeArray  # Columns x rows. The columns are those of `FieldLayout.column_indices`.
    dictionary: ObjectArray


@dataclass
class RawBatch:
    """Raw values, as a list for each column or as scanned cells.

    `unknown_fields` holds (row, path, value) for paths outside the schema, in the order of the rows.
    """

    n_rows: int
    columns: list[list[Any]] | ScannedCells
    unknown_fields: list[tuple[int, Path, Any]] = field(default_factory=list)

    def get_column(self, index: int, n_rows: int) -> ObjectArray:
        """Return the first `n_rows` values of a column. If it is numeric, the scanner must have kept them."""
        if isinstance(self.columns, ScannedCells):
            return self.columns.dictionary.take(self.columns.codes[index, :n_rows])
        return to_object_array(self.columns[index][:n_rows])
