"""The routes that respond from a model's committed view."""

import time
from typing import Annotated

import msgspec
from litestar import get, patch
from litestar.datastructures import State
from litestar.exceptions import ClientException, NotFoundException
from litestar.params import FromPath, JSONBody, QueryParameter

from ..core.errors import UnknownClusterError, UsageError
from ..core.reporting.views import View
from .app_state import MODEL_PATH, get_app_state
from .compact_view import compact_view
from .errors import QUERY_ERRORS, document_errors
from .schemas import Cluster, ClusterPatch, Clusters, Overview, Peaks, Tendency

CLUSTER_PATH = f"{MODEL_PATH}/clusters/{{id:int}}"

Compact = Annotated[
    bool, QueryParameter(description="Omit profiles, and sum the timeline's small clusters under the id -2.")
]


@get(f"{MODEL_PATH}/clusters", responses=QUERY_ERRORS)
async def list_clusters(state: State, name: FromPath[str]) -> Clusters:
    """The live clusters with their profiles, and the role of each field."""
    return Clusters.from_view(await get_app_state(state).require_view(name))


@get(CLUSTER_PATH, responses=QUERY_ERRORS)
async def get_cluster(state: State, name: FromPath[str], id: FromPath[int]) -> Cluster:
    """One cluster's profile and lineage. An id that was merged away resolves to its successor."""
    return _describe_cluster(await get_app_state(state).require_view(name), id)


@patch(CLUSTER_PATH, responses=QUERY_ERRORS | document_errors(413))
async def rename_cluster(
    state: State, name: FromPath[str], id: FromPath[int], data: JSONBody[ClusterPatch]
) -> Cluster:
    """Name a cluster, or remove its name. An id that was merged away resolves to its successor."""
    app = get_app_state(state)
    try:
        id = await app.repository.set_cluster_name(name, id, data.name)
    except UnknownClusterError as error:
        raise NotFoundException(str(error)) from None
    except UsageError as error:
        raise ClientException(str(error)) from None
    return _describe_cluster(await app.require_view(name), id)


@get(f"{MODEL_PATH}/peaks", responses=QUERY_ERRORS)
async def get_peaks(state: State, name: FromPath[str]) -> Peaks:
    """The map's response image, row by row, and its peaks."""
    return Peaks.from_view(await get_app_state(state).require_view(name))


@get(f"{MODEL_PATH}/tendency", responses=QUERY_ERRORS)
async def get_tendency(state: State, name: FromPath[str]) -> Tendency:
    """Whether the latest window of events has cluster structure, with the evidence."""
    view = await get_app_state(state).require_view(name)
    if (report := view.tendency) is None:
        return Tendency.from_view(view)
    return Tendency.from_view(
        view, p_value=report.p_value, message=report.message, judged_at=report.time, details=report.details
    )


@get(f"{MODEL_PATH}/overview", responses=QUERY_ERRORS)
async def get_overview(state: State, name: FromPath[str], compact: Compact = False) -> Overview:
    """The whole view, and the activity of the model's workers."""
    app, now = get_app_state(state), time.time()
    # Read first: after a reset between the two reads, the uid must not make the old view look current.
    uid, view = await app.repository.get_uid(name), await app.require_view(name)
    return Overview(
        compact_view(view) if compact else view, await app.repository.get_activity(name, now), now, uid
    )


HANDLERS = [list_clusters, get_cluster, rename_cluster, get_peaks, get_tendency, get_overview]


def _describe_cluster(view: View, id: int) -> Cluster:
    id = _resolve_successor(view, id)
    absorbed = sorted(retired for retired in view.successors if _resolve_successor(view, retired) == id)
    history = [change for change in view.changes if not {id, *absorbed}.isdisjoint(change.clusters)]
    cluster = next((item for item in view.clusters + view.earlier_clusters if item.id == id), None)
    if not (cluster or history or id in view.dormant or id in view.names):
        raise NotFoundException(
            f"The model {view.model!r} has no cluster {id}, now or in its recent history."
        )
    last_profiles = (item for change in reversed(history) for item in change.profiles if item.id == id)
    profile = cluster or next(last_profiles, None)
    splits = [change.clusters for change in history if change.change == "split" and change.clusters[0] == id]
    children = {child for split in splits for child in split[1:]}
    children |= {other.id for other in view.clusters if id in other.parents}
    return Cluster.from_view(
        view,
        status="live" if cluster in view.clusters else "vanished",
        absorbed=absorbed,
        children=sorted(children),
        changes=history,
        **(msgspec.structs.asdict(profile) if profile else {}) | {"id": id, "name": view.names.get(id)},
    )


def _resolve_successor(view: View, cluster: int) -> int:
    while view.successors.get(cluster, cluster) != cluster:
        cluster = view.successors[cluster]
    return cluster
