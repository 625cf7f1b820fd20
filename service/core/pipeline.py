"""A fitted model: decode messages, label them, learn them. Its state depends only on the event sequence."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ...models.arrays import FloatArray, IntArray
from ...models.clusterer.tree import Cut
from ...models.events.change_samples import ChangeSamples, sample_changes
from ...models.events.explanation import EventExplainer, Explanation
from ...models.events.model import EventModel, Labels
from ...models.events.options import ModelOptions
from ...models.events.sample import MIN_FLUSH_ROWS, ExampleReader
from ...models.events.summaries import get_recent_rows
from ...models.fields import NoUsableFieldsError, Schema
from ...models.fields.time_parsing import parse_time
from ...models.persistence import State, read_state
from ...models.validation import normalize_seed
from .batch import Batch, take_items
from .capacity import get_capacity_limits
from .decoding.decoder import NO_USABLE_VALUE, Decoder, FeatureBlock
from .decoding.json_parser import DecodeFailure, parse_event
from .examples import encode_example, encode_whole_event
from .output import LabeledRows, Output
from .settings import CutSettings, ModelSettings
from .warmup import WarmupBuffer

MIN_EVENT_TIME, MAX_EVENT_TIME = -62_135_596_800, 253_402_300_799  # The years 1 to 9999.


class BatchResult(NamedTuple):
    """`blocks` are the usable events of `batch`. Each has one entry in `output.labeled`."""

    batch: Batch
    output: Output
    blocks: list[FeatureBlock]

    def list_unassigned_examples(self, limit: int) -> list[bytes]:
        """Return the last `limit` events with the label -1, without their hidden fields."""
        examples: list[bytes] = []
        for block, labeled in zip(self.blocks[::-1], self.output.labeled[::-1], strict=True):
            rows = labeled.rows[labeled.clusters < 0][::-1][: limit - len(examples)]
            examples += [
                encode_whole_event(self.batch.messages[row], block.hidden_names) for row in rows.tolist()
            ]
        return examples[::-1]


@dataclass
class ClusteringPipeline:
    decoder: Decoder
    model: EventModel
    keeps_examples: bool
    change_samples: ChangeSamples = field(default_factory=dict)  # Until the monitor takes them.
    _explainer: EventExplainer | None = None

    @classmethod
    def from_warmup(
        cls, warmup: WarmupBuffer, settings: ModelSettings, cut: CutSettings
    ) -> tuple[Self, BatchResult]:
        """Infer the fields, learn all of `warmup`, then label it. Raises `NoUsableFieldsError`."""
        batch, options = warmup.batch, _create_options(settings)
        field_options = replace(settings.to_field_options(), enum_names=batch.enum_names)
        decoder = Decoder.from_messages(batch.messages, field_options)
        if options.is_timed and decoder.schema.time_path is None and batch.timestamps is None:
            raise NoUsableFieldsError(
                "a --half-life in time needs the events' time: name it with --time-field"
            )
        blocks, failures = decoder.decode(batch.messages)
        output = Output.from_failures(batch, [item for item in failures if item.row >= warmup.labeled_count])
        if not blocks:
            raise NoUsableFieldsError("no event has a usable value")
        first = blocks[0]
        read_example = _create_example_reader(batch, first, MIN_FLUSH_ROWS) if settings.examples else None
        times = _get_times(batch, first) if options.is_timed else None
        model, labels = EventModel.from_batch(first.encoded, options, _convert_cut(cut), times, read_example)
        pipeline = cls(decoder, model, settings.examples)
        for block in blocks:
            clusters, scores = labels if block is first else pipeline._learn_block(batch, block)
            new_rows = slice(block.rows.searchsorted(warmup.labeled_count), None)
            new_block = block.take(new_rows)
            output.labeled.append(
                LabeledRows(batch, new_block.rows, clusters[new_rows], scores[new_rows], new_block.ids)
            )
        model.sample.flush_full_buffer()
        return pipeline, BatchResult(batch, output, blocks)

    @property
    def schema(self) -> Schema:
        return self.decoder.schema

    def set_cut(self, cut: CutSettings) -> bool:
        """Return whether the model had another cut."""
        previous_cut = self.model.cut
        with self._sample_changes():
            self.model.set_cut(_convert_cut(cut))
        return self.model.cut != previous_cut

    def learn_batch(self, batch: Batch) -> BatchResult:
        """Label each event, then learn it."""
        self.schema.declare_enums(batch.enum_names)
        blocks, failures = self.decoder.decode(batch.messages)
        output = Output.from_failures(batch, failures)
        for block in blocks:
            output.labeled.append(LabeledRows(batch, block.rows, *self._learn_block(batch, block), block.ids))
        self.model.sample.flush_full_buffer()
        return BatchResult(batch, output, blocks)

    def label_batch(self, batch: Batch) -> Output:
        """Label each event without changing any state."""
        return self.observe_batch(batch).output

    def observe_batch(self, batch: Batch) -> BatchResult:
        """Like `label_batch`, with the decoded events."""
        blocks, failures = self.decoder.decode(batch.messages, learning=False)
        labeled, usable_blocks = [], []
        for block in blocks:
            clusters, scores = self.model.label_batch(block.encoded)
            if (is_unusable := (clusters < 0) & (block.encoded.value_counts == 0)).any():
                rows, kept = block.rows[is_unusable].tolist(), np.flatnonzero(~is_unusable)
                failures += [
                    DecodeFailure.from_message(row, NO_USABLE_VALUE, batch.messages[row]) for row in rows
                ]
                block, clusters, scores = block.take(kept), clusters[kept], scores[kept]
            labeled.append(LabeledRows(batch, block.rows, clusters, scores, block.ids))
            usable_blocks.append(block)
        output = Output(labeled, Output.from_failures(batch, sorted(failures)).rejections)
        return BatchResult(batch, output, usable_blocks)

    def explain_messages(self, messages: Sequence[bytes]) -> list[Explanation]:
        """`messages` must be usable events, and redacted."""
        self._explainer = EventExplainer.reuse_or_create(self._explainer, self.schema, self.model)
        return self._explainer.explain_events(
            [self.schema.flatten_event(parse_event(item)) for item in messages]
        )

    def read_event_time(self, message: bytes) -> float | None:
        """Return the Unix time in the time field of `message`, which must be a usable event."""
        if (path := self.schema.time_path) is None:
            return None
        seconds = parse_time(self.schema.flatten_event(parse_event(message)).get(path), self.schema.time_unit)
        return seconds if MIN_EVENT_TIME <= seconds <= MAX_EVENT_TIME else None

    def find_event_time(self, result: BatchResult, later_count: int = 0) -> float | None:
        """Return the time of the event that `later_count` usable events follow, or else of its record."""
        batch = result.batch
        for block in reversed(result.blocks):
            if later_count < len(block):
                row = int(block.rows[-1 - later_count])
                seconds = self.read_event_time(batch.messages[row]) if self.schema.time_path else None
                if seconds is None and batch.timestamps is not None:
                    return float(batch.timestamps[row]) if batch.timestamps[row] <= MAX_EVENT_TIME else None
                return seconds
            later_count -= len(block)
        return None

    def compute_disagreement(self, other: ClusteringPipeline) -> float:
        """Return the fraction of recent events that `other`, an earlier snapshot, labels differently."""
        if self.model.transformer.columns != other.model.transformer.columns:
            return 1.0
        rows, weights, labels = get_recent_rows(self.model)
        return float(weights[labels != other.model.label_sample(rows, self.model.network.table)].sum())

    def _learn_block(self, batch: Batch, block: FeatureBlock) -> Labels:
        """Learn in parts that end at the model's ticks, so that a change is sampled close to its moment."""
        model, parts, start = self.model, [], 0
        while start < len(block):
            end = start + model.events_until_tick
            part = block if not start and end >= len(block) else block.take(slice(start, end))
            read_example = (
                _create_example_reader(batch, part, model.sample.flush_row_count)
                if self.keeps_examples
                else None
            )
            times = _get_times(batch, part) if model.options.is_timed else None
            with self._sample_changes():
                parts.append(model.learn_batch(part.encoded, times, read_example))
            start = end
        clusters, scores = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        return clusters, scores

    @contextmanager
    def _sample_changes(self) -> Iterator[None]:
        sample, change_count = self.model.sample, self.model.ledger.n_changes
        yield
        if self.model.ledger.n_changes > change_count:
            self.change_samples |= sample_changes(self.model, sample, change_count)

    def to_state(self) -> State:
        return {
            "fields": self.schema.to_state(),
            "model": self.model.to_state(),
            "keeps_examples": self.keeps_examples,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "pipeline") as stored:
            decoder = Decoder(Schema.from_state(stored["fields"]))
            return cls(decoder, EventModel.from_state(stored["model"]), stored["keeps_examples"])


def _convert_cut(cut: CutSettings) -> Cut:
    return Cut(cut.granularity, cut.target_clusters)


def _create_options(settings: ModelSettings) -> ModelOptions:
    interval = settings.half_life
    half_life: float | timedelta | None = interval.events if interval else None
    if interval and interval.seconds:
        half_life = timedelta(seconds=interval.seconds)
    stratum_rows = get_capacity_limits(settings).stratum_rows
    return ModelOptions(
        normalize_seed(settings.seed),
        half_life,
        stratum_rows,
        is_compact=bool(settings.by),
        keeps_examples=settings.examples,
    )


def _get_times(batch: Batch, block: FeatureBlock) -> FloatArray:
    """Return each event's own time, or else its record's timestamp."""
    record_times = np.full(len(block), np.nan) if batch.timestamps is None else batch.timestamps[block.rows]
    return record_times if block.times is None else np.where(np.isnan(block.times), record_times, block.times)


def _create_example_reader(batch: Batch, block: FeatureBlock, flush_row_count: int) -> ExampleReader:
    messages, rows = batch.messages, block.rows
    if len(rows) < flush_row_count:  # The sample buffers so few, and must not keep a whole poll alive.
        messages, rows = list(take_items(messages, rows)), np.arange(len(rows))
    return partial(_read_example, messages, rows, block.hidden_names)


def _read_example(messages: Sequence[bytes], rows: IntArray, hidden_names: list[str], row: int) -> bytes:
    return encode_example(messages[int(rows[row])], hidden_names)
