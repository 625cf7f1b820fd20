"""Creates a model's reports, numbers them, and keeps the recent ones."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from ....models import Change, tendency
from ....models.events.descriptions import format_percent
from ....models.persistence import State, read_state
from ..records import (
    AlertReport,
    AnyReport,
    ChangeReport,
    ClusterSummary,
    PeaksReport,
    PeakView,
    TendencyReport,
)
from .alerts import ACTIVITY_ALERTS, Alert
from .verdict_note import explain_disagreement
from .views import MAX_HISTORY, ClusterView, format_count

MAX_NAMES_IN_MESSAGE = 5


class ReportContext(NamedTuple):
    """When a report is made. `salt` distinguishes reports with the same content and `event_count`."""

    event_count: int
    now: float
    event_time: float | None
    salt: int = 0


@dataclass
class Reporter:
    """`pending` holds the reports that the model's next snapshot commits to the outbox."""

    model_name: str
    key: str | None
    next_number: int = 0
    last_peaks: PeaksReport | None = None
    last_tendency: TendencyReport | None = None
    changes: list[ChangeReport] = field(default_factory=list)
    alerts: list[AlertReport] = field(default_factory=list)
    pending: list[AnyReport] = field(default_factory=list)

    def report_peaks(
        self,
        context: ReportContext,
        peaks: list[PeakView],
        clusters: list[ClusterView],
        names: Mapping[int, str],
    ) -> None:
        message = (
            f"{format_count(len(clusters), 'cluster')} after {format_count(context.event_count, 'event')}"
        )
        report = self.last_peaks = self._create_report(
            PeaksReport,
            context,
            message=f"{message}.",
            n_clusters=len(clusters),
            peaks=peaks,
            clusters=[
                ClusterSummary(view.id, view.count, view.share, view.center, view.description)
                for view in clusters
            ],
        )
        for cluster in report.clusters:
            cluster.name = names.get(cluster.id)
        named = sorted((item for item in report.clusters if item.name), key=lambda item: -item.share)
        if shares := [f"{item.name} ({format_percent(item.share)})" for item in named[:MAX_NAMES_IN_MESSAGE]]:
            report.message = f"{message}, among them {', '.join(shares)}."

    def report_tendency(
        self, context: ReportContext, result: tendency.TendencyReport, cluster_count: int
    ) -> None:
        self.last_tendency = self._create_report(
            TendencyReport,
            context,
            message=result.summary,
            verdict=result.verdict,
            p_value=result.p_value,
            n_clusters=cluster_count,
            note=explain_disagreement(result, cluster_count),
            details=msgspec.to_builtins(result),
        )

    def report_change(self, context: ReportContext, change: Change, names: Mapping[int, str]) -> ChangeReport:
        report = self._create_report(
            ChangeReport,
            context,
            message=_describe_change(change, {}),
            change=change.kind,
            clusters=list(change.clusters),
        )
        report.message = _describe_change(change, names)
        self.changes = [*self.changes[1 - MAX_HISTORY :], report]
        return report

    def report_alert(self, context: ReportContext, alert: Alert) -> None:
        """A full history drops its oldest `idle` or `resumed` first, since a sparse stream has many."""
        alerts = [*self.alerts]
        if len(alerts) >= MAX_HISTORY:
            activity = (index for index, item in enumerate(alerts) if item.alert in ACTIVITY_ALERTS)
            del alerts[next(activity, 0)]
        report = self._create_report(AlertReport, context, message=alert.message, alert=alert.name)
        self.alerts = [*alerts, report]

    def take_pending(self) -> list[AnyReport]:
        reports, self.pending = self.pending, []
        return reports

    def get_verdict_note(self, cluster_count: int) -> str | None:
        """Explain a disagreement between the last verdict and `cluster_count`, if there is one."""
        if self.last_tendency is None:
            return None
        result = msgspec.convert(self.last_tendency.details, tendency.TendencyReport)
        return explain_disagreement(result, cluster_count)

    def _create_report[Report: AnyReport](
        self, report_type: type[Report], context: ReportContext, **content: Any
    ) -> Report:
        # The id is a hash of the content, so a report that is created again after a rollback keeps it.
        # Names are added afterwards, since they may have changed by then.
        identity = msgspec.msgpack.encode((self.model_name, context.event_count, context.salt, content))
        report: Any = report_type(
            id=hashlib.blake2b(identity, digest_size=12).hexdigest(),
            model=self.model_name,
            key=self.key,
            number=self.next_number,
            events=context.event_count,
            time=context.now,
            event_time=context.event_time,
            **content,
        )
        self.next_number += 1
        self.pending.append(report)
        return report  # type: ignore[no-any-return]

    def to_state(self) -> State:
        """The name is not stored, since a model may be imported under another."""
        return {
            "next_number": self.next_number,
            "last_peaks": self.last_peaks,
            "last_tendency": self.last_tendency,
            "changes": self.changes,
            "alerts": self.alerts,
            "pending": self.pending,
        }

    def load_state(self, state: State) -> None:
        with read_state(state, "reporter") as stored:
            self.next_number = stored["next_number"]
            self.last_peaks = msgspec.convert(stored["last_peaks"], PeaksReport | None)
            self.last_tendency = msgspec.convert(stored["last_tendency"], TendencyReport | None)
            self.changes = msgspec.convert(stored["changes"], list[ChangeReport])
            self.alerts = msgspec.convert(stored["alerts"], list[AlertReport])
            self.pending = msgspec.convert(stored["pending"], list[AnyReport])


def _describe_change(change: Change, names: Mapping[int, str]) -> str:
    labels = [f"{item} ({names[item]})" if item in names else str(item) for item in change.clusters]
    first_id, *other_ids = labels
    others = f"cluster{'s' if len(other_ids) > 1 else ''} {', '.join(other_ids)}"
    if change.kind == "split":
        return f"Cluster {first_id} split, giving rise to {others}."
    if change.kind == "merged":
        return f"Cluster {first_id} merged with {others}, and keeps its id."
    return f"Cluster {', '.join(labels)} {change.kind}."
