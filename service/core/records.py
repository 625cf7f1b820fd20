"""The published records: assignments, rejects and the four kinds of report.

Their attribute names are the public JSON schema, and reports are also stored under them.
"""

from typing import Any, NamedTuple

from msgspec import Raw, Struct

EventId = str | int | float | None


class TopicPartition(NamedTuple):
    topic: str
    partition: int


class AssignmentDetails(Struct, gc=False, omit_defaults=True):
    """The optional members of an assignment, after `partition`, `offset`, `cluster` and `score`.

    `topic` and `index` come first, since the deduplication key is copied from them. `name` is the cluster's,
    `id` is the event's id field, and `key` its Kafka key or Redis entry id; `model` is set under `--by`.
    """

    topic: str | None = None
    index: int | None = None
    name: str | None = None
    id: EventId = None
    key: str | None = None
    key_base64: bytes | None = None  # Instead of `key`, if that is binary.
    model: str | None = None
    event: Raw | None = None
    revised: bool | None = None
    nearest: int | None = None  # These two are as in a `Prediction`.
    explanation: list[dict[str, Any]] | None = None


class Rejection(Struct, omit_defaults=True):
    """An event that could not be used."""

    partition: int
    offset: int
    reason: str
    record: str
    index: int | None = None
    topic: str | None = None


class Prediction(Struct, omit_defaults=True):
    """The cluster of a queried event, which is not learned. `rejected` says why the event is unusable.

    `explanation` compares the event with its cluster, or with the `nearest` one if it has none.
    """

    cluster: int
    score: float
    rejected: str | None = None
    name: str | None = None
    nearest: int | None = None
    explanation: list[dict[str, Any]] | None = None


class UnassignedEvent(Struct):
    """A recent event that fitted no cluster. `name` is that of the `nearest` one."""

    event: dict[str, Any]
    event_time: float | None
    nearest: int | None
    name: str | None
    explanation: list[dict[str, Any]]


class _Named(Struct, kw_only=True):
    """As a keyword-only member, `name` may precede the required members of subclasses."""

    name: str | None = None


class ClusterSummary(_Named, forbid_unknown_fields=True, omit_defaults=True):
    """`count` is of the events assigned to the cluster: a merge sums it, and a split divides it by estimate.

    `share` is of recent events, or of all events once the input has ended.
    """

    id: int
    count: int
    share: float
    center: dict[str, Any]
    description: str


class PeakView(Struct, forbid_unknown_fields=True):
    """A local maximum of the map's response image."""

    row: int
    column: int
    response: float
    center: dict[str, Any]
    cluster: int | None


class Report(Struct, tag_field="kind", kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """`id` is the same when a report is redelivered. `number` is the model's sequence number.

    `time` is the worker's clock, and `event_time` that of the event with the number `events`, if it has one.
    """

    id: str
    model: str
    key: str | None
    number: int
    events: int
    time: float
    message: str
    event_time: float | None = None

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class PeaksReport(Report, tag="peaks"):
    n_clusters: int
    peaks: list[PeakView]
    clusters: list[ClusterSummary]


class TendencyReport(Report, tag="tendency"):
    """`note` explains a verdict that seems to disagree with `n_clusters`."""

    verdict: str
    p_value: float | None
    n_clusters: int
    note: str | None
    details: dict[str, Any]


class ChangeReport(Report, tag="change"):
    """`profiles` are of `clusters` before they merged or vanished, or after they split or appeared."""

    change: str
    clusters: list[int]
    profiles: list[ClusterSummary] = []


class AlertReport(Report, tag="alert"):
    alert: str


AnyReport = PeaksReport | TendencyReport | ChangeReport | AlertReport
REPORT_KINDS = ("peaks", "tendency", "change", "alert")
