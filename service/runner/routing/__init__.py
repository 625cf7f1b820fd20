"""Which worker learns each event. There is one router for each mode: single, keyed and replicated."""

from ..context import PartitionAssignment, WorkerContext
from .base import Router
from .inbox import Inbox
from .keyed import KeyedRouter
from .replicated import ReplicatedRouter
from .single import SingleRouter

__all__ = ["Router", "open_router"]


async def open_router(context: WorkerContext, assignment: PartitionAssignment) -> Router:
    inbox = Inbox(context.store, context.settings.name, context.heartbeats.worker_id, assignment)
    await inbox.refresh_messages()
    if field_name := context.settings.model.by:
        router = KeyedRouter(context, assignment, inbox, field_name)
        await router.load_key_partitions()
        return router
    # Messages left by earlier workers mean that the partitions have been read unevenly.
    if context.group and (assignment.is_shared or inbox.messages):
        return ReplicatedRouter(context, assignment, inbox, context.group)
    return SingleRouter(context, assignment, inbox)
