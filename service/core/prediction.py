"""Labels and explanations for queries. Nothing here changes a model."""

from collections.abc import Mapping, Sequence

from .batch import Batch, take_items
from .decoding.json_parser import find_parse_failures
from .examples import decode_example, encode_whole_event
from .model_state import ModelState
from .output import Output
from .pipeline import ClusteringPipeline
from .records import Prediction, UnassignedEvent
from .redaction import BatchRedactor, CardIdDetector


def predict_messages(
    pipeline: ClusteringPipeline | None,
    messages: Sequence[bytes],
    names: Mapping[int, str] = frozendict(),
    explain: bool = False,
    id_scores: Mapping[int, int] = frozendict(),
) -> list[Prediction]:
    """Return a prediction for each message. During the warm-up `pipeline` is None, and all are -1."""
    batch = Batch.from_messages(messages)
    if pipeline:
        card_detector = CardIdDetector()
        card_detector.load_scores(id_scores)
        batch = BatchRedactor(pipeline.schema.options, card_detector).redact_batch(batch)
        output = pipeline.label_batch(batch)
    else:
        output = Output.from_failures(batch, find_parse_failures(messages))
    predictions = [Prediction(-1, 1.0, explanation=[] if explain else None) for _ in messages]
    for labeled in output.labeled:
        columns = labeled.rows.tolist(), labeled.clusters.tolist(), labeled.scores.tolist()
        for row, cluster, score in zip(*columns, strict=True):
            predictions[row] = Prediction(cluster, score, name=names.get(cluster))
        if pipeline and explain:
            explanations = pipeline.explain_messages(take_items(batch.messages, labeled.rows))
            for row, (cluster, items) in zip(columns[0], explanations, strict=True):
                predictions[row].nearest = cluster if predictions[row].cluster < 0 else None
                predictions[row].explanation = items
    for rejection in output.rejections:
        predictions[rejection.offset].rejected = rejection.reason
    return predictions


def explain_unassigned(model: ModelState, names: Mapping[int, str]) -> list[UnassignedEvent]:
    """Return the recent events that had no cluster, newest first, as today's model sees them."""
    if (pipeline := model.pipeline) is None:
        return []
    # A field may have proved to be sensitive since they were stored.
    examples = (
        encode_whole_event(item, pipeline.schema.hidden_names) for item in model.recent_unassigned[::-1]
    )
    messages = list(filter(None, examples))
    return [
        UnassignedEvent(
            decode_example(message),
            pipeline.read_event_time(message),
            nearest,
            None if nearest is None else names.get(nearest),
            items,
        )
        for message, (nearest, items) in zip(messages, pipeline.explain_messages(messages), strict=True)
    ]
