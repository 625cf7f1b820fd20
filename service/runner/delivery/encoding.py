"""Encodes assignments, rejections and reports for the outbox, and as JSON Lines."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from ....models.arrays import IntArray
from ....models.persistence import State, read_state
from ...core.batch import NO_INDEX, RowSelector, take_items
from ...core.decoding.json_parser import normalize_json
from ...core.decoding.message_buffer import LF, MessageBuffer
from ...core.output import LabeledRows
from ...core.ports import RecordBatch
from ...core.records import AnyReport, AssignmentDetails, Rejection
from ._assignment_kernels import MAX_KEY_BYTES, MAX_LINE_BYTES, MEMBER_NAMES, SCORE_SCALE, write_assignments

TYPICAL_VALUE_BYTES = 24  # The digits and separators of an assignment and its key.
MAX_ID_LENGTH = 4096  # Characters of an id or a key.

_encode_lines = msgspec.json.Encoder().encode_lines
_EMPTY_COLUMN = repeat(None)
_CONTROL_BYTES = bytes(set(range(0x20)) - set(b"\t\n\r"))
_NEWLINES_TO_SPACES = bytes.maketrans(b"\r\n", b"  ")  # In JSON they can only occur between tokens.


class AssignmentColumns(msgspec.Struct):
    """Assignments are committed as arrays, which take a fifth of the space of their text."""

    partition_runs: list[tuple[int, int]]
    offsets: IntArray
    clusters: NDArray[np.int32]
    scaled_scores: NDArray[np.int16]  # Multiplied by SCORE_SCALE.
    details: bytes  # Empty, or one line of `AssignmentDetails` for each assignment.

    @property
    def estimated_text_bytes(self) -> int:
        return len(self.offsets) * (len(MEMBER_NAMES) + TYPICAL_VALUE_BYTES) + len(self.details)

    def to_record_batch(self) -> RecordBatch:
        partitions, counts = np.array(self.partition_runs, np.int64).reshape(-1, 2).T
        columns = np.stack([partitions.repeat(counts), self.offsets, self.clusters, self.scaled_scores])
        lines = np.empty(len(self.offsets) * MAX_LINE_BYTES + len(self.details), np.uint8)
        keys = np.empty(len(self.offsets) * MAX_KEY_BYTES + len(self.details), np.uint8)
        lines_end, keys_end = write_assignments(columns, np.frombuffer(self.details, np.uint8), lines, keys)
        return RecordBatch(lines[:lines_end].tobytes(), keys[:keys_end].tobytes(), self.partition_runs)

    def to_state(self) -> State:
        return {
            "runs": self.partition_runs,
            "offsets": self.offsets,
            "clusters": self.clusters,
            "scores": self.scaled_scores,
            "details": self.details,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "assignments") as stored:
            return cls(
                stored["runs"], stored["offsets"], stored["clusters"], stored["scores"], stored["details"]
            )


type OutboxPayload = AssignmentColumns | RecordBatch


def encode_assignments(chunks: Sequence[LabeledRows], with_event: bool) -> AssignmentColumns:
    """The result is sorted by partition, offset and index."""
    partitions = np.concatenate([chunk.batch.partitions[chunk.rows] for chunk in chunks])
    offsets = np.concatenate([chunk.batch.published_offsets[chunk.rows] for chunk in chunks])
    indices = None
    if any(chunk.batch.indices is not None for chunk in chunks):
        indices = np.concatenate(list(map(_get_indices, chunks)))
    is_sorted = not partitions.any() and bool((offsets[1:] > offsets[:-1]).all())
    sort_keys = (offsets, partitions) if indices is None else (indices, offsets, partitions)
    order = slice(None) if is_sorted else np.lexsort(sort_keys)
    clusters = np.concatenate([chunk.clusters for chunk in chunks])[order].astype(np.int32)
    scores = np.concatenate([chunk.scores for chunk in chunks])[order]
    scaled_scores = np.rint(np.fmax(np.fmin(scores, 1), 0) * SCORE_SCALE).astype(np.int16)
    details = _encode_details(chunks, order, partitions, indices, with_event)
    runs = _count_by_partition(partitions)
    if topic_partitions := chunks[0].topic_partitions:
        runs = [(topic_partitions[partition].partition, count) for partition, count in runs]
    return AssignmentColumns(runs, offsets[order], clusters, scaled_scores, details)


def encode_rejections(rejections: Sequence[Rejection]) -> RecordBatch:
    rejections = sorted(
        rejections, key=lambda item: (item.partition, item.topic, item.offset, item.index or 0)
    )
    keys = "".join(
        ":".join(
            str(part) for part in (item.topic, item.partition, item.offset, item.index) if part is not None
        )
        + "\n"
        for item in rejections
    )
    partitions = np.array([rejection.partition for rejection in rejections])
    return RecordBatch(_encode_lines(rejections), keys.encode(), _count_by_partition(partitions))


def encode_reports(reports: Sequence[AnyReport]) -> RecordBatch:
    keys = "".join(f"{report.id}\n" for report in reports).encode()
    return RecordBatch(_encode_lines(reports), keys, [(0, len(reports))])


def _encode_details(
    chunks: Sequence[LabeledRows],
    order: RowSelector,
    partitions: IntArray,
    indices: IntArray | None,
    with_event: bool,
) -> bytes:
    """Return a line of `AssignmentDetails` for each row in `order`, or nothing if all would be empty."""

    def join_column(values_by_chunk: Iterable[list[Any] | None]) -> Iterable[Any]:
        if not any(values_by_chunk := list(values_by_chunk)):
            return _EMPTY_COLUMN
        pairs = zip(values_by_chunk, chunks, strict=True)
        filled = (values or repeat(None, len(chunk.rows)) for values, chunk in pairs)
        return take_items(list(chain.from_iterable(filled)), order)

    topics = [item.topic for item in chunks[0].topic_partitions]
    keys, binary_keys = zip(*map(_decode_keys, chunks), strict=True)
    columns = {
        "id": join_column(chunk.ids for chunk in chunks),
        "key": join_column(keys),
        "key_base64": join_column(binary_keys),
        "event": join_column(_embed_events(chunk) if with_event else None for chunk in chunks),
        "revised": join_column(map(_flag_revisions, chunks)),
    }
    if any(chunk.explanations for chunk in chunks):
        columns["nearest"] = join_column(map(_list_nearest_clusters, chunks))
        columns["explanation"] = join_column(
            [item.items for item in chunk.explanations or ()] for chunk in chunks
        )
    if indices is not None:
        columns["index"] = [None if index == NO_INDEX else index for index in indices[order].tolist()]
    if all(column is _EMPTY_COLUMN for column in columns.values()):
        return _encode_shared_details(chunks, order, partitions, topics)
    columns["name"] = join_column(
        list(map(chunk.names.get, chunk.clusters.tolist())) if chunk.names else None for chunk in chunks
    )
    columns["model"] = join_column(
        [chunk.model_name] * len(chunk.rows) if chunk.model_name else None for chunk in chunks
    )
    if topics:
        columns["topic"] = take_items(topics, partitions[order])
    details = _encode_columns(columns)
    line_ends = np.flatnonzero(np.frombuffer(details, np.uint8) == LF)
    if np.diff(line_ends, prepend=0).max() <= MAX_ID_LENGTH:  # Much faster than checking each value.
        return details
    return _encode_columns(
        columns | {name: map(_drop_oversized_id, columns[name]) for name in ("id", "key", "key_base64")}
    )


def _encode_columns(columns: Mapping[str, Iterable[Any]]) -> bytes:
    ordered = [columns.get(name, _EMPTY_COLUMN) for name in AssignmentDetails.__struct_fields__]
    return _encode_lines(map(AssignmentDetails, *ordered, strict=False))


def _encode_shared_details(
    chunks: Sequence[LabeledRows], order: RowSelector, partitions: IntArray, topics: Sequence[str]
) -> bytes:
    """Encode each distinct line once, where rows have only a topic, a name and a model."""
    if not (topics or any(chunk.model_name or chunk.names for chunk in chunks)):
        return b""
    details = [AssignmentDetails(model=chunk.model_name) for chunk in chunks]
    codes, start = np.arange(len(chunks)).repeat([len(chunk.rows) for chunk in chunks]), 0
    for chunk in chunks:
        if names := chunk.names:
            clusters, indices = np.unique(chunk.clusters, return_inverse=True)
            codes[start : start + len(indices)] = len(details) + indices
            details += [
                AssignmentDetails(name=names.get(cluster), model=chunk.model_name)
                for cluster in clusters.tolist()
            ]
        start += len(chunk.rows)
    if topics:
        distinct, codes = np.unique(codes * len(topics) + partitions, return_inverse=True)
        details = [
            msgspec.structs.replace(details[code // len(topics)], topic=topics[code % len(topics)])
            for code in distinct.tolist()
        ]
    lines = list(map(msgspec.json.encode, details))
    return bytes(MessageBuffer.from_messages(lines)[codes[order]].to_contiguous())


def _get_indices(chunk: LabeledRows) -> IntArray:
    indices = chunk.batch.indices
    return np.full(len(chunk.rows), NO_INDEX) if indices is None else indices[chunk.rows]


def _drop_oversized_id(value: Any) -> Any:
    return None if isinstance(value, str | bytes) and len(value) > MAX_ID_LENGTH else value


def _decode_keys(chunk: LabeledRows) -> tuple[list[str | None] | None, list[bytes | None] | None]:
    """Return the keys that are text, and those that are binary."""
    if chunk.batch.keys is None:
        return None, None
    keys = take_items(chunk.batch.keys, chunk.rows)
    if _is_text(b" ".join(filter(None, keys))):
        return [None if key is None else key.decode() for key in keys], None
    binary_keys = [None if _is_text(key or b"") else key for key in keys]
    pairs = zip(keys, binary_keys, strict=True)
    return [None if key is None or binary_key else key.decode() for key, binary_key in pairs], binary_keys


def _is_text(data: bytes) -> bool:
    """A serialized integer or Avro record is often valid UTF-8, but has control characters."""
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return len(data.translate(None, _CONTROL_BYTES)) == len(data)


def _flag_revisions(chunk: LabeledRows) -> list[bool | None] | None:
    if not chunk.revised_before:
        return None
    is_revised = chunk.batch.offsets[chunk.rows] < chunk.revised_before
    return [flag or None for flag in is_revised.tolist()] if is_revised.any() else None


def _list_nearest_clusters(chunk: LabeledRows) -> list[int | None]:
    pairs = zip(chunk.clusters.tolist(), chunk.explanations or (), strict=True)
    return [explanation.cluster if cluster < 0 else None for cluster, explanation in pairs]


def _embed_events(chunk: LabeledRows) -> list[msgspec.Raw]:
    return [
        msgspec.Raw(normalize_json(message).translate(_NEWLINES_TO_SPACES))
        for message in take_items(chunk.batch.original_messages, chunk.rows)
    ]


def _count_by_partition(partitions: IntArray) -> list[tuple[int, int]]:
    return [(partition, count) for partition, count in enumerate(np.bincount(partitions).tolist()) if count]
