"""`drumlin predict`."""

import logging
import sys
from collections import Counter
from collections.abc import Iterable

import numpy as np

from ....models.events.explanation import Explanation
from ....models.fields import Field
from ....models.tendency.summary import format_field_names
from ...core.batch import Batch, take_items
from ...core.errors import InvalidInputError, UsageError
from ...core.model_names import join_model_name, split_model_name
from ...core.output import Output
from ...core.pipeline import ClusteringPipeline
from ...core.ports import Store
from ...core.records import Rejection
from ...core.settings import Settings
from ...runner.delivery.encoding import encode_assignments
from ...storage.id_fields import read_id_scores
from ...storage.manifest import read_manifest
from ...storage.repository import ModelRepository
from ..file_input import read_batches
from ..store_access import resolve_model_name, run_with_store
from ..terminal import log_first_compilation

log = logging.getLogger(__name__)

KEYED_BATCH_RECORDS = 200_000  # Under `--by`, so that each key's model is loaded once for many records.


def predict_file(file: str, state: str, name: str | None, with_event: bool, explain: bool) -> None:
    """Write a line for every record. An unusable one gets the cluster -1, and is counted on stderr."""

    async def label_file(store: Store) -> None:
        log_first_compilation()
        model_name, repository = await resolve_model_name(store, state, name), ModelRepository(store)
        run_name, key = split_model_name(model_name)
        manifest = await read_manifest(store, run_name)
        settings = Settings(name=run_name, with_event=with_event)
        settings = manifest.apply_to(settings) if manifest else settings
        id_scores = await read_id_scores(store, run_name)
        writer = _AssignmentWriter(with_event, explain)
        if manifest and manifest.settings.by and not key:
            for batch in read_batches(file, settings, KEYED_BATCH_RECORDS, id_scores):
                writer.write_output(
                    await _label_by_key(repository, run_name, manifest.settings.by, batch, explain)
                )
            writer.report_rejections()
            return
        model = await repository.get_model(model_name)
        if not (model and model.pipeline):
            raise UsageError(f"the model {model_name!r} has learned nothing yet")
        names = await _read_names(repository, model_name)
        _label_with_pipeline(
            model.pipeline, names, model_name, read_batches(file, settings, id_scores=id_scores), writer
        )

    run_with_store(state, label_file)


class _AssignmentWriter:
    def __init__(self, with_event: bool, explain: bool) -> None:
        self.record_count = 0
        self.explain = explain
        self._with_event = with_event
        self._reasons: Counter[str] = Counter()

    def write_output(self, output: Output) -> None:
        self._reasons.update(rejection.reason for rejection in output.rejections)
        self.record_count += output.labeled_count + len(output.rejections)
        labeled = [*output.labeled, output.label_rejections()]
        if self.explain:
            labeled[-1].explanations = [Explanation(None, [])] * len(output.rejections)
        sys.stdout.buffer.write(encode_assignments(labeled, self._with_event).to_record_batch().lines)
        sys.stdout.flush()

    def report_rejections(self) -> None:
        if not self._reasons:
            return
        count, reason = self._reasons.total(), self._reasons.most_common(1)[0][0]
        message = f"{count:,} of {self.record_count:,} events could not be used, mostly because {reason}"
        if count == self.record_count:
            raise InvalidInputError(message)
        log.warning("%s; they have the cluster -1", message)


def _label_batch(pipeline: ClusteringPipeline, batch: Batch, names: dict[int, str], explain: bool) -> Output:
    output = pipeline.label_batch(batch)
    output.set_cluster_names(names)
    for labeled in output.labeled if explain else ():
        labeled.explanations = pipeline.explain_messages(take_items(batch.messages, labeled.rows))
    return output


async def _read_names(repository: ModelRepository, model_name: str) -> dict[int, str]:
    view = await repository.get_view(model_name)
    return view.names if view else {}


async def _label_by_key(
    repository: ModelRepository, run_name: str, field_name: str, batch: Batch, explain: bool
) -> Output:
    output = Output()
    for key, key_batch in batch.group_by_field(field_name).items():
        model_name = join_model_name(run_name, key)
        model = await repository.get_model(model_name) if key else None
        if model and model.pipeline:
            key_output = _label_batch(
                model.pipeline, key_batch, await _read_names(repository, model_name), explain
            )
            key_output.set_model_name(model_name)
            output.extend(key_output)
        else:
            reason = f"there is no model for the event's {field_name!r}"
            output.rejections += [
                Rejection(0, offset, reason, "", key_batch.get_index(row))
                for row, offset in enumerate(key_batch.offsets.tolist())
            ]
    return output


def _label_with_pipeline(
    pipeline: ClusteringPipeline,
    names: dict[int, str],
    model_name: str,
    batches: Iterable[Batch],
    writer: _AssignmentWriter,
) -> None:
    """Also report the model's fields that the file lacks, as after a column was renamed."""
    absent_fields = used_fields = [field for field in pipeline.schema.converted_fields if field.used]
    for batch in batches:
        writer.write_output(_label_batch(pipeline, batch, names, writer.explain))
        absent_fields = _filter_absent_fields(absent_fields, pipeline, batch)
    writer.report_rejections()
    if writer.record_count and absent_fields:
        message = f"no event has a value for {format_field_names([field.name for field in absent_fields])}"
        if len(absent_fields) == len(used_fields):
            raise InvalidInputError(f"{message}: the model {model_name!r} clusters on nothing else")
        log.warning("%s, so events were labeled by the model's other fields", message)


def _filter_absent_fields(fields: list[Field], pipeline: ClusteringPipeline, batch: Batch) -> list[Field]:
    for block in pipeline.decoder.decode(batch.messages, learning=False).blocks if fields else ():
        fields = [field for field in fields if np.isnan(block.values[:, field.slot]).all()]
    return fields
