"""When a model's reports are due: changes as they happen, and peaks, tendency and alerts by period."""

import math

import msgspec

from ....models.events.summaries import EMPTY_MAP, draw_map, list_dormant_ids
from ....models.persistence import State, read_state
from ..capacity import get_capacity_limits
from ..model_names import join_model_name
from ..model_state import ModelState
from ..pipeline import BatchResult
from ..settings import Settings
from ..tendency_window import TendencyWindow
from .alerts import Alert, AlertRules
from .change_profiles import ChangeProfiler
from .reporter import ReportContext, Reporter
from .statistics import RecentRates, ShareTimeline, Totals
from .tendency_job import TendencyJob
from .view_builder import build_cluster_views, build_field_views, build_peak_views, count_missing_values
from .views import ClusterView, Moment, View

# When periods are counted in events, the tendency jobs of this many are computed as each period ends.
# Later ones wait for the scheduler's CPU budget, and one job may then cover several periods.
SYNCHRONOUS_PERIODS = 100


class Monitor:
    """Observes `model`, and queues its reports in `reporter`."""

    def __init__(self, model: ModelState, settings: Settings, key: str) -> None:
        limits = get_capacity_limits(settings.model)
        self.reporter = Reporter(join_model_name(settings.name, key), key or None)
        self.window = TendencyWindow(settings.model.seed, limits.window_rows)
        self.tendency_job: TendencyJob | None = None
        self.reported_change_count = 0
        self.event_time: float | None = None  # Of the latest event that had one.
        self._model = model
        self._settings = settings
        self._alert_rules = AlertRules()
        self._timeline = ShareTimeline(limits.timeline_points, limits.min_timeline_interval)
        self._recent_rates = RecentRates()
        self._change_profiler = ChangeProfiler()
        self._is_tendency_due = False
        self._is_finished = False  # The input has ended, so the views cover all of it.
        self._period_count = 0
        self._period_start_totals = Totals(0, 0, 0)
        self._period_start_time: float | None = None
        self._last_arrival_time: float | None = None
        self._cached_views: tuple[tuple[int, int], list[ClusterView]] | None = None

    @property
    def has_tendency_work(self) -> bool:
        """Whether `start_tendency_job` has a job to return."""
        return self.tendency_job is not None or self._is_tendency_due

    @property
    def has_unreported_events(self) -> bool:
        has_due_report = self.has_tendency_work or self.is_peaks_report_due
        return has_due_report or self._totals != self._period_start_totals or not self._is_finished

    @property
    def is_peaks_report_due(self) -> bool:
        """Whether the last period ended after the last peaks report."""
        return self._period_count > 0 and self._peaks_event_count < self._period_start_totals.accepted

    @property
    def _peaks_event_count(self) -> int:
        return self.reporter.last_peaks.events if self.reporter.last_peaks else 0

    @property
    def _totals(self) -> Totals:
        counts = self._model.counts
        return Totals(counts.accepted, counts.unassigned, counts.rejected)

    def record_arrival(self, now: float) -> None:
        self._cached_views, self._last_arrival_time, self._is_finished = None, now, False
        if self._period_start_time is None:
            self._period_start_time = now
        self._report_alerts(self._alert_rules.observe_arrival(), now)

    def skip_downtime(self, now: float) -> None:
        self._last_arrival_time = self._last_arrival_time and max(self._last_arrival_time, now)

    def get_events_until_due(self) -> int:
        """Return how many events may be learned before `report_progress` must be called."""
        event_count, period_events = self._model.counts.accepted, self._settings.report_every.events
        limit = max(1, self._timeline.get_events_until_due(event_count))
        return min(limit, period_events - event_count % period_events) if period_events else limit

    def report_progress(self, now: float, result: BatchResult | None = None) -> None:
        """Report what the events learned so far have made due. `result` has the latest of them."""
        event_count, period_events = self._model.counts.accepted, self._settings.report_every.events
        self._report_changes(now, result)
        if self._model.pipeline and self._model.pipeline.model.is_at_limit:
            self._report_alerts(self._alert_rules.observe_cluster_limit(), now)
        if self._timeline.get_events_until_due(event_count) <= 0:
            self._timeline.add_point(self._model, now, self.event_time)
        if (
            period_events
            and event_count // period_events > self._period_start_totals.accepted // period_events
        ):
            self._end_period(now)
            if self._is_tendency_due and self._period_count <= SYNCHRONOUS_PERIODS:
                self._publish_tendency(now)

    def report_cut(self, now: float) -> None:
        """Report the changes that a new cut has made, and the resulting clusters."""
        pipeline = self._model.pipeline
        assert pipeline
        # Returning to an earlier cut with no new events would otherwise repeat the ids of its reports.
        salt = pipeline.model.ledger.n_changes
        self._cached_views = None
        self._report_changes(now, salt=salt)
        self._complete_reports()
        self._report_peaks(now, salt)

    def observe_freezing(self) -> None:
        """The model was frozen or unfrozen. A frozen one's first period must not become the baseline."""
        rule, counts, self._cached_views = self._alert_rules.unassigned, self._model.counts, None
        if self._model.is_frozen and rule.baseline_rate is None:
            rule.baseline_rate = counts.unassigned / counts.accepted if self._model.pipeline else 0.0

    def get_next_timer(self) -> float:
        return min(self._get_period_deadline(), self._get_idle_deadline())

    def run_timers(self, now: float, *, is_final: bool, is_behind: bool, defers_peaks: bool) -> None:
        """Report what the time has made due, or with `is_final` all that remains.

        With `defers_peaks`, a peaks report stays due until `report_peaks_from_view`.
        """
        self._complete_reports()
        if is_final and not self._is_finished:
            self._cached_views, self._is_finished = None, True
        if self.tendency_job and self.tendency_job.result:
            self._publish_tendency(now)
        if self._totals != self._period_start_totals and (is_final or now >= self._get_period_deadline()):
            self._end_period(now, defers_peaks=defers_peaks)
        if self.is_peaks_report_due and not defers_peaks:
            self._report_peaks(now)
        while is_final and self.has_tendency_work:
            self._publish_tendency(now)
        if is_behind and now >= self._get_idle_deadline():
            self._last_arrival_time = now  # The key's next events may be further on in the backlog.
        if not is_final and now >= self._get_idle_deadline():
            self._report_alerts(self._alert_rules.observe_idle(now - (self._last_arrival_time or now)), now)

    def report_peaks_from_view(self, view: View, now: float) -> None:
        """Make the peaks report, if it is due and `view` is newer than the last one."""
        if self.is_peaks_report_due and view.events > self._peaks_event_count:
            context = ReportContext(view.events, now, view.event_time)
            self.reporter.report_peaks(context, view.peaks, view.clusters, self._model.names.resolve_names())

    def start_tendency_job(self) -> TendencyJob:
        """Return the unpublished job, or create one from the window. Requires `has_tendency_work`."""
        if self.tendency_job is None:
            pipeline = self._model.pipeline
            assert pipeline
            self.tendency_job = TendencyJob(
                self.window.take_sample(),
                {column.name: column.field for column in pipeline.schema.columns},
                self._model.counts.accepted,
                pipeline.model.n_clusters,
                self.event_time,
            )
            self._is_tendency_due = False
        self.tendency_job.is_started = True
        return self.tendency_job

    def record_view(self, now: float) -> None:
        """Make the changes to the state that come with a view. The view may then be built from a copy."""
        self._complete_reports()
        self._timeline.add_point(self._model, now, self.event_time)
        self._recent_rates.update_totals(self._totals)

    def build_view(self, now: float, positions: dict[int, int]) -> View:
        self.record_view(now)
        pipeline, counts, reporter = self._model.pipeline, self._model.counts, self.reporter
        live, dormant = self._get_cluster_views()
        dormant_ids = set(list_dormant_ids(pipeline.model) if pipeline else ())
        responses, peaks = draw_map(pipeline.model) if pipeline else EMPTY_MAP
        view = View(
            model=reporter.model_name,
            key=reporter.key,
            time=now,
            positions=positions,
            warming_up=pipeline is None,
            events=counts.accepted,
            rejected=counts.rejected,
            unassigned=counts.unassigned,
            missing=count_missing_values(pipeline) if pipeline else 0,
            rejected_share=self._recent_rates.rejected_share,
            unassigned_share=self._recent_rates.unassigned_share,
            n_clusters=len(live),
            clusters=live,
            earlier_clusters=dormant,
            dormant=sorted(dormant_ids - {item.id for item in live}),  # A frozen view may list one as live.
            successors=self._find_successors(),
            fields=build_field_views(pipeline) if pipeline else [],
            peaks=build_peak_views(peaks),
            responses=responses.round(4).tolist(),
            tendency=reporter.last_tendency,
            note=None if dormant and len(live) == 1 else reporter.get_verdict_note(len(live)),
            last_peaks=reporter.last_peaks,
            timeline=self._timeline.points,
            changes=reporter.changes,
            alerts=reporter.alerts,
            event_time=self.event_time,
            by=self._settings.model.by,
            frozen=self._model.is_frozen,
            finished=self._is_finished,
            examples=self._settings.model.examples,
        )
        return view.apply_names(self._model.names.assigned)

    def _find_successors(self) -> dict[int, int]:
        """The named ids come first, since their order decides which name a cluster inherits."""
        model = self._model
        successors = dict(model.names.successors)
        changed_ids = [cluster for change in self.reporter.changes for cluster in change.clusters]
        for cluster in sorted({*model.counts.by_cluster, *changed_ids}):
            if model.pipeline and (successor := model.pipeline.model.ledger.resolve(cluster)) != cluster:
                successors.setdefault(cluster, successor)
        return successors

    def _report_changes(self, now: float, result: BatchResult | None = None, salt: int = 0) -> None:
        pipeline = self._model.pipeline
        if pipeline is None or pipeline.model.ledger.n_changes <= self.reported_change_count:
            return
        # With replicas the clusterer learns a sample, so its event numbers lag the counts.
        skipped_count = self._model.counts.accepted - pipeline.model.n_events
        names = self._model.names.resolve_names()
        for change in pipeline.model.ledger.changes:
            if change.number >= self.reported_change_count:
                later_count = pipeline.model.n_events - change.event
                event_time = pipeline.find_event_time(result, later_count) if result else None
                context = ReportContext(
                    change.event + skipped_count, now, event_time or self.event_time, salt
                )
                report = self.reporter.report_change(context, change, names)
                self._change_profiler.add_report(
                    report, pipeline.change_samples.get(change.number, []), names
                )
        pipeline.change_samples.clear()
        self._model.names.follow_merges(pipeline.model.ledger)
        self.reported_change_count = pipeline.model.ledger.n_changes
        self._model.prune_counts()

    def _complete_reports(self) -> None:
        """Describe the clusters of the latest changes. That waits until they are published or stored."""
        if self._model.pipeline:
            self._change_profiler.complete_reports(self._model.pipeline)

    def _end_period(self, now: float, *, defers_peaks: bool = False) -> None:
        pipeline, totals = self._model.pipeline, self._totals
        accepted, unassigned, rejected = totals.subtract(self._period_start_totals)
        self._period_start_totals, self._period_start_time = totals, None
        if pipeline and self.window.new_event_count:
            self._period_count += 1
            self._is_tendency_due = True
            if not defers_peaks:
                self._report_peaks(now)
        is_frozen = self._model.is_frozen
        unassigned = unassigned if pipeline or is_frozen else 0  # Those of a warm-up are no outliers.
        alerts = self._alert_rules.observe_period(accepted, unassigned, rejected, is_frozen=is_frozen)
        self._report_alerts(alerts, now)

    def _report_peaks(self, now: float, salt: int = 0) -> None:
        model = self._model
        assert model.pipeline
        context, (live, _) = (
            ReportContext(model.counts.accepted, now, self.event_time, salt),
            self._get_cluster_views(),
        )
        self.reporter.report_peaks(
            context, build_peak_views(draw_map(model.pipeline.model)[1]), live, model.names.resolve_names()
        )

    def _publish_tendency(self, now: float) -> None:
        """Report the job's result, computing it first if the scheduler has not."""
        job = self.start_tendency_job()
        result = job.compute_result()
        self.tendency_job = None
        self.reporter.report_tendency(
            ReportContext(job.event_count, now, job.event_time), result, job.cluster_count
        )
        if not job.sample.is_carried_over:
            self._report_alerts(
                self._alert_rules.observe_tendency(result, is_keyed=bool(self._settings.model.by)),
                now,
                job,
            )

    def _report_alerts(self, alerts: list[Alert], now: float, job: TendencyJob | None = None) -> None:
        counts = self._model.counts
        for alert in alerts:
            event_count, event_time = (
                (job.event_count, job.event_time) if job else (counts.accepted, self.event_time)
            )
            self.reporter.report_alert(ReportContext(event_count, now, event_time, counts.rejected), alert)

    def _get_cluster_views(self) -> tuple[list[ClusterView], list[ClusterView]]:
        """Return the live and the dormant clusters. A report and a view often need the same profiles."""
        pipeline, counts = self._model.pipeline, self._model.counts
        if pipeline is None:
            return [], []
        version = counts.accepted, pipeline.model.n_events
        if self._cached_views is None or self._cached_views[0] != version:
            self._cached_views = version, build_cluster_views(self._model, is_finished=self._is_finished)
        views = self._cached_views[1]
        return (
            [view for view in views if view.trend != "dormant"],
            [self._change_profiler.restore_last_profile(view) for view in views if view.trend == "dormant"],
        )

    def _get_period_deadline(self) -> float:
        period, totals = self._settings.report_every, self._totals
        if totals == self._period_start_totals:
            return math.inf
        if period.seconds is not None:
            return (self._period_start_time or self._last_arrival_time or 0) + period.seconds
        # Otherwise a stream of only rejected events would never end a period that is counted in events.
        rejected_count = totals.rejected - self._period_start_totals.rejected
        return -math.inf if rejected_count >= (period.events or 0) else math.inf

    def _get_idle_deadline(self) -> float:
        if self._last_arrival_time is None or self._alert_rules.is_idle:
            return math.inf
        return self._last_arrival_time + self._settings.idle_after

    def to_state(self) -> State:
        self._complete_reports()
        return {
            "reporter": self.reporter.to_state(),
            "window": self.window.to_state(),
            "tendency_job": self.tendency_job and self.tendency_job.to_state(),
            "is_tendency_due": self._is_tendency_due,
            "is_finished": self._is_finished,
            "alert_rules": self._alert_rules.to_state(),
            "timeline": self._timeline.points,
            "recent_rates": self._recent_rates.to_state(),
            "last_profiles": self._change_profiler.to_state(),
            "reported_change_count": self.reported_change_count,
            "period_count": self._period_count,
            "period_start_totals": tuple(self._period_start_totals),
            "period_start_time": self._period_start_time,
            "last_arrival_time": self._last_arrival_time,
            "event_time": self.event_time,
        }

    def load_state(self, state: State) -> None:
        with read_state(state, "monitor") as stored:
            self.reporter.load_state(stored["reporter"])
            self.window = TendencyWindow.from_state(stored["window"])
            self.tendency_job = stored["tendency_job"] and TendencyJob.from_state(stored["tendency_job"])
            self._is_tendency_due = stored["is_tendency_due"]
            self._is_finished = stored["is_finished"]
            self._alert_rules = AlertRules.from_state(stored["alert_rules"])
            self._timeline.points = msgspec.convert(stored["timeline"], list[Moment])
            self._recent_rates = RecentRates.from_state(stored["recent_rates"])
            self._change_profiler = ChangeProfiler.from_state(stored["last_profiles"])
            self.reported_change_count = stored["reported_change_count"]
            self._period_count = stored["period_count"]
            self._period_start_totals = Totals(*stored["period_start_totals"])
            self._period_start_time = stored["period_start_time"]
            self._last_arrival_time = stored["last_arrival_time"]
            self.event_time = stored["event_time"]
