"""`drumlin name`."""

import logging

from ...core.errors import UsageError
from ...core.model_names import split_model_name
from ...core.ports import Store
from ...storage.manifest import read_manifest
from ...storage.repository import ModelRepository
from ..store_access import resolve_model_name, run_with_store

log = logging.getLogger(__name__)


def name_cluster(cluster: int, text: str, state: str, name: str | None) -> None:
    async def write_name(store: Store) -> int:
        run_name, key = split_model_name(model_name := await resolve_model_name(store, state, name))
        manifest = await read_manifest(store, run_name)
        if manifest and manifest.settings.by and not key:
            raise UsageError(
                f"each {manifest.settings.by!r} has its own clusters: choose one with --name {run_name}:KEY"
            )
        return await ModelRepository(store).set_cluster_name(model_name, cluster, text)

    named_id = run_with_store(state, write_name)
    subject = f"cluster {cluster}" + ("" if named_id == cluster else f" is part of cluster {named_id}, which")
    log.info("%s %s", subject, f"is now named {text.strip()!r}" if text.strip() else "has no name now")
