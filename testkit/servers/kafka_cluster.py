"""Several Kafka brokers with replicated topics, whose partitions can be moved to another leader."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from aiokafka.protocol.admin import AlterPartitionReassignmentsRequest
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Int16, Int32, Schema, String

from testkit.servers.kafka import TOPIC_TIMEOUT_SECONDS, Kafka, TopicAdmin
from testkit.servers.process import HOST, find_free_port

ELECT_LEADERS_API_KEY = 43
_TEXT = String("utf-8")


class _ElectLeadersResponse(Response):
    API_KEY, API_VERSION = ELECT_LEADERS_API_KEY, 0
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "topics",
            Array(
                ("topic", _TEXT),
                ("partitions", Array(("partition", Int32), ("error_code", Int16), ("error_message", _TEXT))),
            ),
        ),
    )


class _ElectLeadersStruct(RequestStruct):
    API_KEY, API_VERSION, RESPONSE_TYPE = ELECT_LEADERS_API_KEY, 0, _ElectLeadersResponse
    SCHEMA = Schema(("topics", Array(("topic", _TEXT), ("partitions", Array(Int32)))), ("timeout_ms", Int32))


class _ElectLeadersRequest(Request[_ElectLeadersStruct]):
    """Elects each partition's first replica. aiokafka does not define this request."""

    API_KEY = ELECT_LEADERS_API_KEY

    def __init__(self, topic, partitions):
        self._topics = [(topic, partitions)]

    def build(self, request_struct_class):
        return request_struct_class(self._topics, TOPIC_TIMEOUT_SECONDS * 1000)


class KafkaCluster(TopicAdmin):
    """Every node is a broker and a controller, and holds every partition. A minority may be down.

    `brokers` maps node ids to servers, each with `kill()`, `stop()`, `start()`, `pause()` and `resume()`.
    """

    def __init__(self, directory, *, broker_count=3, config=None):
        controllers = {node_id: f"{HOST}:{find_free_port()}" for node_id in range(1, broker_count + 1)}
        shared_config = {
            "controller.quorum.voters": ",".join(
                f"{node}@{address}" for node, address in controllers.items()
            ),
            "default.replication.factor": broker_count,
            "offsets.topic.replication.factor": broker_count,
            "transaction.state.log.replication.factor": broker_count,
            "min.insync.replicas": broker_count // 2 + 1,
            "auto.leader.rebalance.enable": "false",
        } | (config or {})
        self.brokers = {
            node: Kafka(
                Path(directory, str(node)), config=shared_config | {"node.id": node}, controller=address
            )
            for node, address in controllers.items()
        }
        self.bootstrap = ",".join(broker.bootstrap for broker in self.brokers.values())
        self.replication_factor = broker_count

    def start(self):
        """Start the nodes that are not running. They start together, since each waits for a quorum."""
        try:
            with ThreadPoolExecutor(len(self.brokers)) as executor:
                list(executor.map(Kafka.start, self.brokers.values()))
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        for broker in self.brokers.values():
            broker.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()

    async def get_leaders(self, topic):
        """Return the node id of each partition's leader, or -1 where it has none."""
        async with self.admin() as admin:
            return {
                index: item["leader"] for index, item in (await _describe_partitions(admin, topic)).items()
            }

    async def change_leaders(self, topic):
        """Move each partition of `topic` to the next leader, and return the new leaders. No node stops."""
        nodes = list(self.brokers)
        async with self.admin() as admin, asyncio.timeout(TOPIC_TIMEOUT_SECONDS):
            partitions = await _describe_partitions(admin, topic)
            leaders = {index: item["leader"] % len(nodes) + 1 for index, item in partitions.items()}
            replicas = [(index, sorted(nodes, key=leader.__ne__)) for index, leader in leaders.items()]
            await admin._send_request(
                AlterPartitionReassignmentsRequest(TOPIC_TIMEOUT_SECONDS * 1000, [(topic, replicas)])
            )
            # An election fails while the new leader is not in sync, as just after its restart.
            while any(item["leader"] != leaders[index] for index, item in partitions.items()):
                await admin._send_request(_ElectLeadersRequest(topic, list(leaders)))
                await asyncio.sleep(0.1)
                partitions = await _describe_partitions(admin, topic)
        return leaders


async def _describe_partitions(admin, topic):
    (description,) = await admin.describe_topics([topic])
    return {item["partition"]: item for item in description["partitions"]}
