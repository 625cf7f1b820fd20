"""Apache Kafka as one KRaft node, run from its Maven artifacts."""

import asyncio
import contextlib
import fcntl
import hashlib
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import for_code

from testkit.servers.process import CACHE, HOST, Server, find_free_port, find_program

POM = Path(__file__).with_name("pom.xml")
CLUSTER_ID = "ZHJ1bWxpbi10ZXN0LWlkMQ"
SCRAM_MECHANISMS = ["SCRAM-SHA-256", "SCRAM-SHA-512"]
TOPIC_TIMEOUT_SECONDS = 60

# A small heap and the quick compiler only: the broker shares two cores with what it tests.
JAVA_OPTIONS = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xshare:auto"]

ONE_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    # A killed broker may register again only once its old session has run out.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 4000,
}


def resolve_broker_jars():
    """Return the directory of jars, resolved on first use."""
    jars = CACHE / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    with POM.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Test workers start together, and one Maven run is enough.
        if not jars.exists():
            maven = find_program("mvn", hint="install Maven 3.10")
            CACHE.mkdir(exist_ok=True)
            partial = Path(tempfile.mkdtemp(dir=CACHE))
            try:
                _run_command(
                    [
                        maven,
                        "-q",
                        "-B",
                        "-f",
                        POM,
                        "dependency:copy-dependencies",
                        f"-DoutputDirectory={partial}",
                    ]
                )
                partial.rename(jars)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return jars


def _run_command(command):
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        raise RuntimeError(f"{Path(command[0]).name} failed:\n{result.stdout[-3000:]}")


class TopicAdmin:
    """Creates and deletes topics on the brokers at `bootstrap`."""

    bootstrap: str
    replication_factor = 1

    def url(self, topic):
        return f"kafka://{self.bootstrap}/{topic}"

    @contextlib.asynccontextmanager
    async def admin(self):
        client = AIOKafkaAdminClient(bootstrap_servers=self.bootstrap)
        try:
            await client.start()
            yield client
        finally:
            await client.close()

    async def create_topic(self, name=None, partitions=1, config=None):
        """Create a topic, wait until each partition has a leader, and return its name."""
        name = name or f"topic-{uuid.uuid4().hex[:12]}"
        settings = {key: str(value) for key, value in (config or {}).items()}
        async with self.admin() as admin, asyncio.timeout(TOPIC_TIMEOUT_SECONDS):
            topic = NewTopic(name, partitions, self.replication_factor, topic_configs=settings)
            response = await admin.create_topics([topic])
            for _, code, *message in response.topic_errors:
                if code:
                    raise for_code(code)(*message)
            while await _count_partitions_with_leader(admin, name) < partitions:
                await asyncio.sleep(0.02)
            # The metadata names a leader a moment before that leader takes requests.
            async with AIOKafkaConsumer(bootstrap_servers=self.bootstrap, retry_backoff_ms=20) as consumer:
                await consumer.end_offsets([TopicPartition(name, index) for index in range(partitions)])
        return name

    async def delete_topic(self, name):
        async with self.admin() as admin, asyncio.timeout(TOPIC_TIMEOUT_SECONDS):
            await admin.delete_topics([name])
            while name in await admin.list_topics():
                await asyncio.sleep(0.02)


class Kafka(Server, TopicAdmin):
    """Listens in plain text and with SASL, and given `tls` also with TLS and with both."""

    USER = "drumlin"
    PASSWORD = "a-test-password"

    def __init__(self, directory, *, tls=None, config=None, port=None, controller=None):
        java = find_program("java", hint="install Java 25")
        self._java = [java, *JAVA_OPTIONS, "-cp", f"{resolve_broker_jars()}/*"]
        super().__init__(directory, port)
        self.bootstrap = f"{HOST}:{self.port}"
        self.controller = controller or f"{HOST}:{find_free_port()}"
        secured = ["SASL_PLAINTEXT", *(["SSL", "SASL_SSL"] if tls else [])]
        self.listeners = {"PLAINTEXT": self.bootstrap} | {
            name: f"{HOST}:{find_free_port()}" for name in secured
        }
        self.config = (
            ONE_NODE | self._build_network_config() | self._build_security_config(tls) | (config or {})
        )

    def _build_network_config(self):
        public = ",".join(f"{name}://{address}" for name, address in self.listeners.items())
        protocols = ",".join(f"{name}:{name}" for name in self.listeners)
        return {
            "controller.quorum.voters": f"1@{self.controller}",
            "listeners": f"{public},CONTROLLER://{self.controller}",
            "advertised.listeners": public,
            "listener.security.protocol.map": f"{protocols},CONTROLLER:PLAINTEXT",
        }

    def _build_security_config(self, tls):
        package = "org.apache.kafka.common.security"
        logins = {"plain": f'{package}.plain.PlainLoginModule required user_{self.USER}="{self.PASSWORD}";'}
        logins |= {name.lower(): f"{package}.scram.ScramLoginModule required;" for name in SCRAM_MECHANISMS}
        # With no callback handler, the broker takes unsigned JSON Web Tokens. Their `sub` is the user.
        logins["oauthbearer"] = (
            f'{package}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
        )
        config = {"sasl.enabled.mechanisms": ",".join(logins).upper()} | {
            f"listener.name.{listener.lower()}.{mechanism}.sasl.jaas.config": login
            for listener in self.listeners
            if listener.startswith("SASL")
            for mechanism, login in logins.items()
        }
        if tls:
            config |= {
                "ssl.keystore.type": "PEM",
                "ssl.keystore.location": tls.key_and_certificate,
                "ssl.truststore.type": "PEM",
                "ssl.truststore.location": tls.ca,
                "ssl.client.auth": "requested",
            }
        return config

    def build_command(self):
        data = self.directory / "data"
        properties = self.directory / "server.properties"
        config = self.config | {"log.dirs": data}
        properties.write_text("".join(f"{name}={value}\n" for name, value in config.items()))
        if not (data / "meta.properties").exists():
            users = [f"-S{name}=[name={self.USER},password={self.PASSWORD}]" for name in SCRAM_MECHANISMS]
            _run_command(
                [*self._java, "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", properties, *users]
            )
        return [*self._java, "kafka.Kafka", properties]

    def is_ready(self):
        return "Kafka Server started" in self.read_log()


async def _count_partitions_with_leader(admin, name):
    (topic,) = await admin.describe_topics([name])
    return sum(partition["leader"] >= 0 for partition in topic["partitions"])
