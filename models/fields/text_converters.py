"""Converters of text: a log message to the code of its template, and free text to its embedding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from ..arrays import FloatArray, IntArray
from ..text.embedding import TextEmbedder
lazy from ..text.template_clusterer import TemplateClusterer

HASH_BITS = (
    16  # The low bits of a template's code. As columns, they show the tendency test which events repeat.
)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def encode_template_ids(ids: IntArray) -> FloatArray:
    mixed = (ids + 1).astype(np.uint64) * _GOLDEN_RATIO
    hashes = ((mixed ^ mixed >> np.uint64(32)) * _GOLDEN_RATIO >> np.uint64(64 - HASH_BITS)).astype(np.int64)
    return np.asarray(ids * 2**HASH_BITS + hashes, np.float64)


def decode_template_ids(codes: FloatArray) -> IntArray:
    return np.asarray(codes // 2**HASH_BITS, np.int64)


@dataclass
class TemplateConverter:
    """Converts a message to the code of its template's id, which is -1 if no template matches."""

    width: ClassVar[int] = 1
    model: TemplateClusterer
    # For each row of the last column that merged templates, the ids that it retired.
    merges: dict[int, tuple[int, ...]] = field(default_factory=dict)

    @classmethod
    def from_messages(cls, messages: list[str]) -> Self:
        """Learn `messages` in advance, so that the warm-up is labeled with its templates' general forms."""
        model = TemplateClusterer()
        model.learn_many(messages)
        return cls(model)

    def convert_value(self, value: Any, learning: bool) -> float:
        return float(self.convert_column([value], learning)[0])

    def convert_column(self, values: Sequence[Any], learning: bool) -> FloatArray:
        rows = [row for row, value in enumerate(values) if isinstance(value, str)]
        messages = values if len(rows) == len(values) else [values[row] for row in rows]
        merges: dict[int, tuple[int, ...]] = {}
        ids = (
            self.model.label_and_learn_many(messages, merges)
            if learning
            else self.model.predict_many(messages)
        )
        self.merges = {rows[index]: retired_ids for index, retired_ids in merges.items()}
        codes = np.full(len(values), math.nan)
        codes[rows] = encode_template_ids(ids)
        return codes


@dataclass
class EmbeddingConverter:
    """Converts a text to a unit vector."""

    embedder: TextEmbedder

    @property
    def width(self) -> int:
        return self.embedder.width

    def convert_column(self, values: Sequence[Any], learning: bool) -> FloatArray:
        return self.embedder.embed_texts([value if isinstance(value, str) else "" for value in values]).T
