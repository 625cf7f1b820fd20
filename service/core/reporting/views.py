"""The read model: documents committed with a snapshot, so that no query touches a running engine.

Their attribute names are the public JSON schema, and they are stored under them. Only the members that
format 1 lacks have defaults, so that any other missing key is an error.
"""

from collections.abc import Mapping
from typing import Any, Self

from msgspec import Struct, structs

from ....models.cluster_names import ClusterNames
from ..records import (
    AlertReport,
    AnyReport,
    ChangeReport,
    ClusterSummary,
    PeaksReport,
    PeakView,
    TendencyReport,
)

MAX_HISTORY = 200  # The number of changes, and of alerts, that a view holds.


class FieldView(Struct, forbid_unknown_fields=True):
    """The role inferred for one field of the events, and the reason."""

    name: str
    role: str
    used: bool
    reason: str


class ClusterView(ClusterSummary):
    """A cluster with its lineage and its profile. `born` is an event number."""

    trend: str
    born: int
    parents: list[int]
    fields: list[dict[str, Any]]
    examples: list[Any]


class Moment(Struct, forbid_unknown_fields=True):
    """The clusters' shares at one point of the stream."""

    time: float
    events: int
    shares: dict[int, float]
    event_time: float | None = None


class View(Struct, kw_only=True, forbid_unknown_fields=True):
    """One model as of `time`, having read each partition up to `positions`."""

    model: str
    key: str | None
    time: float
    positions: dict[int, int]
    warming_up: bool
    events: int
    rejected: int
    unassigned: int
    missing: int
    rejected_share: float
    unassigned_share: float
    n_clusters: int
    clusters: list[ClusterView]
    earlier_clusters: list[ClusterView]  # The larger dormant clusters. Their shares are of all events.
    dormant: list[int]
    successors: dict[int, int]
    fields: list[FieldView]
    peaks: list[PeakView]
    responses: list[list[float]]
    tendency: TendencyReport | None
    note: str | None
    last_peaks: PeaksReport | None
    timeline: list[Moment]
    changes: list[ChangeReport]
    alerts: list[AlertReport]
    event_time: float | None = None  # Of the latest event.
    by: str | None = None  # With no `key`, the view only counts the events that lack this field.
    frozen: bool = False
    finished: bool = False  # The input has ended, so the shares are of all events.
    examples: bool = True
    names: dict[int, str] = {}  # Also of dormant and merged ids.

    @classmethod
    def create_empty(cls, model: str) -> Self:
        """Return the view of a model that has received no events."""
        return cls(
            model=model,
            key=None,
            time=0.0,
            positions={},
            warming_up=True,
            events=0,
            rejected=0,
            unassigned=0,
            missing=0,
            rejected_share=0.0,
            unassigned_share=0.0,
            n_clusters=0,
            clusters=[],
            earlier_clusters=[],
            dormant=[],
            successors={},
            fields=[],
            peaks=[],
            responses=[],
            tendency=None,
            note=None,
            last_peaks=None,
            timeline=[],
            changes=[],
            alerts=[],
        )

    @property
    def verdict(self) -> str:
        return self.tendency.verdict if self.tendency else "undetermined"

    def apply_names(self, assigned: Mapping[int, str]) -> Self:
        """Return the view with the names of today. Its reports keep those of their time."""
        names = ClusterNames(assigned, self.successors).resolve_names()
        if names == self.names:
            return self
        live, dormant = (
            [structs.replace(cluster, name=names.get(cluster.id)) for cluster in clusters]
            for clusters in (self.clusters, self.earlier_clusters)
        )
        return structs.replace(self, names=names, clusters=live, earlier_clusters=dormant)

    def list_reports(self, after: int = -1) -> list[AnyReport]:
        """Return the retained reports whose number is above `after`, in order."""
        retained: list[AnyReport | None] = [self.last_peaks, self.tendency, *self.changes, *self.alerts]
        reports = [report for report in retained if report and report.number > after]
        return sorted(reports, key=lambda report: report.number)


def remove_share(description: str) -> str:
    """
    >>> remove_share("15% of recent events: channel mostly api")
    'channel mostly api'
    """
    return description.partition(": ")[2]


def replace_phrases(description: str, other: str) -> str:
    """
    >>> replace_phrases("15% of all events: x about 1", "40% of recent events: x about 2")
    '15% of all events: x about 2'
    """
    return description.partition(": ")[0] + "".join(other.partition(": ")[1:])


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
