"""One model with its warm-up, counts and reporting. Every mode of running uses this engine.

Time is an argument. It determines only when reports are due and when a warm-up times out.
"""

import math
from typing import Self

import numpy as np

from ...models.fields import NoUsableFieldsError
from ...models.persistence import State, read_state
from .batch import Batch, TrainingInput
from .capacity import get_capacity_limits
from .counts import EventCounts
from .decoding.json_parser import find_parse_failures
from .errors import InvalidInputError
from .frozen import FrozenShares
from .model_names import DEFAULT_KEY, join_model_name
from .model_state import ModelState
from .output import LabeledRows, Output
from .pipeline import BatchResult, ClusteringPipeline
from .reporting.monitor import Monitor
from .settings import CutSettings, Settings

WARMUP_TIMEOUT_SECONDS = 3.0  # The longest time that a buffered event waits for its label.
MIN_WARMUP_EVENTS = 40  # With fewer, the clusterer has no clusters yet and the roles are unreliable.


class Engine:
    def __init__(self, settings: Settings, key: str = DEFAULT_KEY, model: ModelState | None = None) -> None:
        self.settings = settings
        self.cut = settings.cut  # Differs in a frozen run, and while a journal is replayed.
        self.model = model or ModelState()
        self.monitor = Monitor(self.model, settings, key)
        self._model_name = join_model_name(settings.name, key) if key else None
        self._warmup_waiting_since: float | None = None  # Arrival of the oldest unlabeled buffered event.

    def learn(self, training_input: TrainingInput, now: float) -> Output:
        """Label and learn `training_input`. Return the output, which may cover buffered earlier events.

        A frozen engine labels, counts and reports, but leaves the pipeline as it is.
        """
        self.monitor.record_arrival(now)
        output, batch = self._fill_warmup(training_input.unlabeled, now)
        result = None
        if pipeline := self.model.pipeline:
            output.extend(self._learn_batch(pipeline, batch, now))
            if len(training_input.labeled_sample):
                result = self._process_batch(pipeline, training_input.labeled_sample)
        elif len(batch):
            output.extend(self._count_output(_label_as_unassigned(batch)))
        self.model.add_counts(training_input.counts)
        self.monitor.report_progress(now, result)
        return self._name_output(output)

    def set_cut(self, cut: CutSettings, now: float) -> None:
        """Split or merge the clusters at once, and report them. A restored engine needs this call."""
        self.cut = cut
        if self.model.pipeline and self.model.pipeline.set_cut(cut):
            self.monitor.report_cut(now)

    def set_frozen(self, is_frozen: bool) -> bool:
        """Return whether that is a change."""
        if is_frozen == self.model.is_frozen:
            return False
        shares = self.model.compute_shares()
        self.model.frozen_shares = FrozenShares.from_learned_shares(shares) if is_frozen else None
        self.monitor.observe_freezing()
        return True

    def run_timers(
        self, now: float, *, is_behind: bool = False, is_final: bool = False, defers_peaks: bool = False
    ) -> Output:
        """Do the work that is due at `now`, or with `is_final` all that remains.

        While the reader `is_behind`, the warm-up does not time out: the backlog may complete it.
        """
        if is_behind and self._warmup_waiting_since:
            self._warmup_waiting_since = now
        output = Output()
        if len(self.model.warmup) and is_final and not self.model.is_frozen:
            output = self._end_warmup(now)
        elif now >= self._get_warmup_deadline() or (is_final and self.model.warmup.has_unlabeled):
            output = self._time_out_warmup()
        self.monitor.run_timers(now, is_final=is_final, is_behind=is_behind, defers_peaks=defers_peaks)
        return self._name_output(output)

    def get_next_timer(self, now: float) -> float:
        """Return the time at which `run_timers` next has work, or `now` if reports are pending."""
        if self.monitor.reporter.pending:
            return now
        return min(self._get_warmup_deadline(), self.monitor.get_next_timer())

    def skip_downtime(self, now: float) -> None:
        """Restart the timeouts, since time in which no worker was reading is not idle time of the stream."""
        self.monitor.skip_downtime(now)
        self._warmup_waiting_since = self._warmup_waiting_since and max(self._warmup_waiting_since, now)

    @property
    def has_unreported_events(self) -> bool:
        return len(self.model.warmup) > 0 or self.monitor.has_unreported_events

    def _learn_batch(self, pipeline: ClusteringPipeline, batch: Batch, now: float) -> Output:
        """Learn in chunks that end where the monitor has work, so that batch boundaries do not matter."""
        output, start = Output(), 0
        while start < len(batch):
            chunk_size = self.monitor.get_events_until_due()
            is_whole_batch = not start and chunk_size >= len(batch)
            result = self._process_batch(
                pipeline, batch if is_whole_batch else batch.take(slice(start, start + chunk_size))
            )
            output.extend(self._count_output(result.output))
            self.monitor.report_progress(now, result)
            start += chunk_size
        return output

    def _fill_warmup(self, batch: Batch, now: float) -> tuple[Output, Batch]:
        """Pass events to the warm-up until it ends. Return its output, and the remainder of `batch`."""
        output = Output()
        while not (self.model.pipeline or self.model.is_frozen) and len(batch):
            capacity = get_capacity_limits(self.settings.model).warmup_events
            rejected, batch = self.model.warmup.fill(batch, capacity)
            output.extend(self._count_output(rejected))
            if len(self.model.warmup) == capacity:
                output.extend(self._end_warmup(now))
            elif self.model.warmup.has_unlabeled:
                self._warmup_waiting_since = self._warmup_waiting_since or now
        return output, batch

    def _end_warmup(self, now: float) -> Output:
        self._warmup_waiting_since = None
        try:
            output = self._fit_pipeline()
        except NoUsableFieldsError as error:
            if self.settings.model.by is None:
                raise InvalidInputError(str(error)) from None
            # One unusable key must not stop the others.
            reason = f"is one of a key's first events, in which {error}"
            return self._count_output(self.model.warmup.reject_unlabeled(reason))
        self.monitor.report_progress(now)
        return output

    def _time_out_warmup(self) -> Output:
        self._warmup_waiting_since = None
        try:
            if len(self.model.warmup) >= MIN_WARMUP_EVENTS and not self.model.is_frozen:
                return self._fit_pipeline()
        except NoUsableFieldsError:
            pass  # A later event may have a usable field.
        return self._count_output(self.model.warmup.label_as_unassigned())

    def _fit_pipeline(self) -> Output:
        pipeline, result = ClusteringPipeline.from_warmup(self.model.warmup, self.settings.model, self.cut)
        self.model.pipeline = pipeline
        self.model.warmup.clear()
        self._record_result(pipeline, result)
        # Clusters found during the warm-up are not changes: no earlier label contradicts them.
        self.monitor.reported_change_count = pipeline.model.ledger.n_changes
        return self._count_output(result.output)

    def _get_warmup_deadline(self) -> float:
        waiting_since = self._warmup_waiting_since
        return math.inf if waiting_since is None else waiting_since + WARMUP_TIMEOUT_SECONDS

    def _process_batch(self, pipeline: ClusteringPipeline, batch: Batch) -> BatchResult:
        result = pipeline.observe_batch(batch) if self.model.is_frozen else pipeline.learn_batch(batch)
        self._record_result(pipeline, result)
        return result

    def _record_result(self, pipeline: ClusteringPipeline, result: BatchResult) -> None:
        model, limit = self.model, get_capacity_limits(self.settings.model).unassigned_examples
        for block in result.blocks:
            self.monitor.window.add_rows(block.matrix, block.columns, is_embedding=block.is_embedding)
        if (event_time := pipeline.find_event_time(result)) is not None:
            self.monitor.event_time = event_time
        if pipeline.keeps_examples and (examples := result.list_unassigned_examples(limit)):
            model.recent_unassigned = [*model.recent_unassigned, *examples][-limit:]
        if model.frozen_shares:
            for labeled in result.output.labeled:
                model.frozen_shares.add_labels(labeled.clusters)

    def _count_output(self, output: Output) -> Output:
        counts = EventCounts()
        counts.add_output(output)
        self.model.add_counts(counts)
        return output

    def _name_output(self, output: Output) -> Output:
        if self._model_name:
            output.set_model_name(self._model_name)
        if self.model.names.assigned:
            output.set_cluster_names(self.model.names.resolve_names())
        return output

    def to_state(self) -> State:
        return {
            "model": self.model.to_state(),
            "monitor": self.monitor.to_state(),
            "warmup_waiting_since": self._warmup_waiting_since,
        }

    @classmethod
    def from_state(cls, state: State, settings: Settings, key: str) -> Self:
        with read_state(state, "engine") as stored:
            engine = cls(settings, key, ModelState.from_state(stored["model"]))
            if engine.model.pipeline:
                engine.model.pipeline.schema.update_options(settings.model.reveal, settings.model.roles)
            engine.monitor.load_state(stored["monitor"])
            engine._warmup_waiting_since = stored["warmup_waiting_since"]
        return engine


def _label_as_unassigned(batch: Batch) -> Output:
    """For a key that a frozen model has not learned."""
    failures = find_parse_failures(batch.messages)
    rows = np.delete(np.arange(len(batch)), [failure.row for failure in failures])
    return Output(
        [LabeledRows.create_unassigned(batch, rows)], Output.from_failures(batch, failures).rejections
    )
