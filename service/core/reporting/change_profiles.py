"""Describes the clusters of change reports, and keeps the last profile of each that has vanished."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import msgspec
from msgspec import structs

from ....models.events.change_samples import profile_changed_clusters
from ....models.events.profiles import RowGroup
from ....models.persistence import State
from ..pipeline import ClusteringPipeline
from ..records import ChangeReport, ClusterSummary
from .view_builder import MIN_DORMANT_SHARE, create_cluster_view, truncate_center
from .views import ClusterView, replace_phrases


@dataclass
class ChangeProfiler:
    """Profiles many changes in one pass, since most of the cost is for each field, not each cluster."""

    last_views: dict[int, ClusterView] = field(default_factory=dict)
    _pending: list[tuple[ChangeReport, RowGroup, str | None]] = field(default_factory=list)

    def add_report(self, report: ChangeReport, groups: list[RowGroup], names: Mapping[int, str]) -> None:
        self._pending += [(report, group, names.get(group.cluster)) for group in groups]

    def complete_reports(self, pipeline: ClusteringPipeline) -> None:
        """Fill in the `profiles` of the added reports."""
        if not self._pending:
            return
        pending, self._pending, model = self._pending, [], pipeline.model
        profiles = profile_changed_clusters(pipeline.schema, model, [group for _, group, _ in pending])
        for (report, group, name), profile in zip(pending, profiles, strict=True):
            cluster, count = group.cluster, group.stratum.count
            center = truncate_center(profile.center)
            report.profiles.append(
                ClusterSummary(cluster, count, group.share, center, profile.description, name=name)
            )
            if (
                report.change == "vanished"
                and group.share >= MIN_DORMANT_SHARE
                and cluster in model.ledger.origins
            ):
                self.last_views[cluster] = create_cluster_view(model, cluster, count, profile)
        dormant_ids = model.ledger.origins.keys() - model.compute_shares().keys()
        self.last_views = {
            cluster: view for cluster, view in self.last_views.items() if cluster in dormant_ids
        }

    def restore_last_profile(self, view: ClusterView) -> ClusterView:
        """A dormant cluster still receives stray events, which must not change its description."""
        if view.trend != "dormant" or (last := self.last_views.get(view.id)) is None:
            return view
        description = replace_phrases(view.description, last.description)
        return structs.replace(
            view, description=description, center=last.center, fields=last.fields, examples=last.examples
        )

    def to_state(self) -> list[ClusterView]:
        return list(self.last_views.values())

    @classmethod
    def from_state(cls, state: list[State]) -> Self:
        return cls({view.id: view for view in msgspec.convert(state, list[ClusterView])})
