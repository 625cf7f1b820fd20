"""Prometheus metrics, read from the store at each scrape."""

import asyncio
import contextlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from litestar import Response, get
from litestar.datastructures import State
from msgspec.structs import replace
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..core.errors import IncompatibleStateError, UnavailableError
from ..core.model_names import split_model_name
from ..core.reporting.views import ClusterView, View
from ..storage.heartbeats import Activity
from .app_state import AppState, get_app_state
from .catalog import ViewHeader
from .errors import document_errors

TEXT_FORMAT = "text/plain; version=0.0.4"
VERDICTS = ("clustered", "unclustered", "undetermined")

# Each metric's help text, and the attribute that it reads. A name that ends in _total is a counter.
VIEW_METRICS = {
    "events_total": ("Events learned.", "events"),
    "rejected_total": ("Events that could not be used.", "rejected"),
    "unassigned_total": ("Events that fitted no cluster.", "unassigned"),
    "clusters": ("Live clusters.", "n_clusters"),
}
CLUSTER_METRICS = {
    "cluster_events": ("Events assigned to a named cluster.", "count"),
    "cluster_share": ("A named cluster's share of recent events.", "share"),
}
ACTIVITY_METRICS = {
    "workers": ("Workers that are alive.", "workers"),
    "events_per_second": ("The workers' recent rate.", "events_per_second"),
    "lag_events": ("Events at the source that are not yet read.", "lag"),
    "outbox_bytes": ("Output that is committed but not yet delivered.", "outbox"),
}


@dataclass
class MetricsCollector(Collector):
    now: float
    is_store_reachable: bool
    views: list[ViewHeader]
    named_clusters: dict[str, list[ClusterView]]  # By model name.
    activities: dict[str, Activity]

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("drumlin_store_up", "1 if the store answers.", value=self.is_store_reachable)
        # Both are keyed by label values.
        views = {(split_model_name(view.model)[0], view.key or ""): view for view in self.views}
        runs = {(name,): activity for name, activity in self.activities.items()}
        yield from _read_attributes(VIEW_METRICS, ["model", "key"], views)
        yield from _read_attributes(ACTIVITY_METRICS, ["model"], runs)
        p_values = {labels: view.tendency.p_value for labels, view in views.items() if view.tendency}
        yield _create_family("tendency_p_value", "The latest verdict's p-value.", ["model", "key"], p_values)
        yield _create_family(
            "verdict",
            "1 for the latest tendency verdict, 0 for the others.",
            ["model", "key", "verdict"],
            {
                (*labels, verdict): verdict == view.verdict
                for labels, view in views.items()
                for verdict in VERDICTS
            },
        )
        clusters = {
            (*split_model_name(model_name), str(cluster.id), cluster.name): cluster
            for model_name, model_clusters in self.named_clusters.items()
            for cluster in model_clusters
        }
        yield from _read_attributes(CLUSTER_METRICS, ["model", "key", "cluster", "name"], clusters)
        sources = {labels: run.source_ok for labels, run in runs.items() if run.workers}
        yield _create_family("source_up", "1 if every worker reaches its source.", ["model"], sources)
        ages = {labels: self.now - run.committed_at for labels, run in runs.items() if run.committed_at}
        yield _create_family("commit_age_seconds", "Time since the last commit.", ["model"], ages)


def _read_attributes(
    metrics: dict[str, tuple[str, str]], label_names: list[str], subjects: Mapping[Any, object]
) -> Iterator[Metric]:
    for name, (help_text, attribute) in metrics.items():
        values = {labels: getattr(subject, attribute) for labels, subject in subjects.items()}
        yield _create_family(name, help_text, label_names, values)


def _create_family(
    name: str, help_text: str, label_names: list[str], values: Mapping[Any, float | None]
) -> Metric:
    """A value of None omits the sample."""
    family_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = family_type(f"drumlin_{name}", help_text, labels=label_names)
    for label_values, value in values.items():
        if value is not None:
            family.add_metric(label_values, value)
    return family


@get("/metrics", media_type="text/plain", responses=document_errors(401, 403))
async def get_metrics(state: State) -> Response[str]:
    """Prometheus's text format. If the store is unreachable, the only metric is `drumlin_store_up 0`."""
    try:
        collector = await _read_metrics(get_app_state(state), time.time())
    except UnavailableError:
        collector = MetricsCollector(time.time(), False, [], {}, {})
    # With thousands of keys, formatting would stall the event loop for a second.
    return Response((await asyncio.to_thread(generate_latest, collector)).decode(), media_type=TEXT_FORMAT)


async def _read_metrics(app: AppState, now: float) -> MetricsCollector:
    collector = MetricsCollector(now, True, [], {}, await app.get_activities(now))
    for run_name in collector.activities:
        headers = await app.catalog.read_headers(run_name, await app.catalog.list_keys(run_name))
        collector.views += headers.values()
        for name in await app.catalog.list_models_with_names(run_name):
            with contextlib.suppress(IncompatibleStateError):  # The model's own routes report it.
                if view := await app.repository.get_view(name):
                    collector.named_clusters[name] = _list_named_clusters(view)
    return collector


def _list_named_clusters(view: View) -> list[ClusterView]:
    """A dormant cluster's share in the view is of all events. It has none of the recent ones."""
    dormant = [replace(cluster, share=0.0) for cluster in view.earlier_clusters]
    return [cluster for cluster in view.clusters + dormant if cluster.name]
