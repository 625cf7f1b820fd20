"""The OffsetForLeaderEpoch request (KIP-320), which locates a truncation. aiokafka does not define it."""

from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Int16, Int32, Int64, Schema, String

from .aiokafka_private import NO_EPOCH, send_to_leader

_API_KEY, _API_VERSION = 23, 3
_CONSUMER_REPLICA_ID = -1


def _create_topics_field(**partition_fields: Any) -> tuple[str, Any]:
    return "topics", Array(("topic", String("utf-8")), ("partitions", Array(*partition_fields.items())))


class _EpochResponse(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = _API_KEY, _API_VERSION
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        _create_topics_field(error_code=Int16, partition=Int32, leader_epoch=Int32, end_offset=Int64),
    )


class _EpochRequestStruct(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = _API_KEY, _API_VERSION, _EpochResponse
    SCHEMA = Schema(
        ("replica_id", Int32),
        _create_topics_field(partition=Int32, current_leader_epoch=Int32, leader_epoch=Int32),
    )


class _EpochRequest(Request[_EpochRequestStruct]):  # type: ignore[misc]
    API_KEY = _API_KEY

    def __init__(self, tp: TopicPartition, epoch: int) -> None:
        self._topics = [(tp.topic, [(tp.partition, NO_EPOCH, epoch)])]

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class(_CONSUMER_REPLICA_ID, self._topics)


async def fetch_epoch_end(consumer: Any, tp: TopicPartition, epoch: int) -> int | None:
    """Return the offset at which `epoch` ends in the leader's log, or None if the broker does not know."""
    if epoch == NO_EPOCH:
        return None
    try:
        response = await send_to_leader(consumer, tp, _EpochRequest(tp, epoch))
    except errors.IncompatibleBrokerVersion, NotImplementedError:
        return None
    [(_, [(error_code, _, _, end_offset)])] = response.topics
    if error_code:
        raise errors.for_code(error_code)(tp.topic)
    return end_offset if end_offset >= 0 else None
