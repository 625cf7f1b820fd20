"""Clusters' names in the store. They are outside the lease, so they can be written while workers run."""

import msgspec

from ...models.cluster_names import ClusterNames, validate_name
from ...models.persistence import dumps
from ..core.errors import UnknownClusterError, UsageError
from ..core.model_names import split_model_name
from ..core.ports import Entry, Store, Table, Transaction
from ..core.reporting.views import View
from .serialization import deserialize


def deserialize_names(model: str, data: bytes | None) -> dict[int, str]:
    return deserialize(model, data, lambda state: msgspec.convert(state, dict[int, str])) if data else {}


async def write_cluster_name(store: Store, view: View, cluster: int, text: str | None) -> int:
    """Name `cluster`, or its successor if it was merged, and return that id. Blank `text` removes a name."""
    try:
        name = validate_name(text)
    except ValueError as error:
        raise UsageError(str(error)) from None
    cluster = view.successors.get(cluster, cluster)
    if cluster not in {*view.dormant, *view.names, *(item.id for item in view.clusters)}:
        raise UnknownClusterError(f"the model {view.model!r} has no cluster {cluster}")
    run_name, key = split_model_name(view.model)
    while True:
        (data,) = await store.read_values(run_name, Table.NAMES, [key])
        names = ClusterNames(deserialize_names(view.model, data), view.successors)
        names.set_name(cluster, name)
        write = Entry(Table.NAMES, key, dumps(names.assigned) if names.assigned else None)
        if await store.commit(run_name, Transaction(expect=[Entry(Table.NAMES, key, data)], write=[write])):
            return cluster
