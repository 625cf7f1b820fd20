"""Several Redis servers as one service: behind one address, under Sentinel, or as a Cluster."""

import itertools
import socket
import threading
from contextlib import suppress
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer

import redis
from redis.crc import key_slot

from testkit.servers.process import HOST, block_until, find_free_port
from testkit.servers.redis import Redis

SLOT_COUNT = 16384
# A replica gets its copy at once, and does not write it to disk.
REPLICATION_CONFIG = {"repl-diskless-sync-delay": 0, "repl-diskless-load": "swapdb"}


def get_replication_info(server):
    return server.create_client().info("replication")


def wait_until_replicated(primary, replica):
    offset = get_replication_info(primary)["master_repl_offset"]

    def is_replicated():
        info = get_replication_info(replica)
        is_linked = info.get("master_port") == primary.port and info["master_link_status"] == "up"
        is_online = get_replication_info(primary).get("slave0", {}).get("state") == "online"
        return is_linked and is_online and info["slave_repl_offset"] >= offset

    block_until(is_replicated, "a replica to catch up")


class RedisGroup:
    servers: list[Redis]

    def __enter__(self):
        try:
            for server in self.servers:
                server.start()
            self.configure_servers()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for server in self.servers:
            server.kill()


class ReplicatedRedis(RedisGroup):
    """A primary and a replica. `options` are those of `Redis`."""

    def __init__(self, directory, **options):
        config = REPLICATION_CONFIG | {"masterauth": options.get("password") or ""}
        config |= {"tls-replication": "yes"} if options.get("tls") else {}
        self.servers = [Redis(Path(directory, name), config=config, **options) for name in "ab"]
        self.primary, self.replica = self.servers

    def configure_servers(self):
        self.attach_replica()

    def create_client(self):
        return self.primary.create_client()

    def attach_replica(self):
        self.replica.start().create_client().replicaof(HOST, self.primary.port)
        wait_until_replicated(self.primary, self.replica)

    def stop_replication(self):
        """From now on the replica falls behind. It stays a replica, but cannot log in to its primary."""
        self.replica.create_client().config_set("masterauth", "invalid")
        self.primary.create_client().client_kill_filter(_type="replica")

    def _swap_roles(self):
        self.replica.create_client().config_set("masterauth", self.replica.config["masterauth"])
        self.primary, self.replica = self.replica, self.primary


class ProxiedRedis(ReplicatedRedis):
    """Has one address, as a managed service does. A failover redirects only new connections."""

    def configure_servers(self):
        group = self

        class ConnectionHandler(BaseRequestHandler):
            def handle(self):
                with suppress(OSError), socket.create_connection((HOST, group.primary.port)) as upstream:
                    threading.Thread(target=_copy_bytes, args=(upstream, self.request), daemon=True).start()
                    _copy_bytes(self.request, upstream)

        self.attach_replica()
        self._proxy = ThreadingTCPServer((HOST, 0), ConnectionHandler)
        self._proxy.daemon_threads = True
        threading.Thread(target=self._proxy.serve_forever, args=(0.02,), daemon=True).start()
        self.url = f"redis://{HOST}:{self._proxy.server_address[1]}/0"

    def __exit__(self, *exception):
        if hasattr(self, "_proxy"):
            self._proxy.shutdown()
            self._proxy.server_close()
        super().__exit__()

    def switch_primary(self):
        """Run FAILOVER, which loses no write and leaves the old primary's connections open."""
        self.primary.create_client().execute_command("FAILOVER")
        block_until(lambda: get_replication_info(self.replica)["role"] == "master", "a promotion")
        self._swap_roles()

    def fail_over(self):
        """Kill the primary and promote the replica, however far behind it is."""
        self.primary.kill()
        self.replica.create_client().replicaof("NO", "ONE")
        self._swap_roles()


def _copy_bytes(source, target):
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        while data := source.recv(2**16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


class Sentinel(Redis):
    def __init__(self, directory, service, primary, **options):
        super().__init__(directory, config={"tls-replication": "yes"} if primary.tls else {}, **options)
        del self.config["save"]
        self._config_file = self.directory / "sentinel.conf"
        settings = {
            "monitor": f"{HOST} {primary.port} 1",
            "down-after-milliseconds": 60_000,  # So that only `fail_over` replaces a primary.
            "failover-timeout": 10_000,
        } | ({"auth-pass": primary.password} if primary.password else {})
        self._config_file.write_text(
            "".join(f"sentinel {name} {service} {value}\n" for name, value in settings.items())
        )

    def build_command(self):
        program, *options = super().build_command()
        return [program, self._config_file, "--sentinel", *options]

    def is_ready(self):
        return "+monitor" in self.read_log()


class SentinelRedis(ReplicatedRedis):
    SERVICE = "drumlin"

    def __init__(self, directory, *, sentinel_password=None, **options):
        super().__init__(directory, **options)
        self.sentinel = Sentinel(
            Path(directory, "sentinel"),
            self.SERVICE,
            self.primary,
            **options | {"password": sentinel_password},
        )
        scheme, _, location = self.primary.url.partition("://")
        credentials = location[: location.find("@") + 1]
        self.url = f"{scheme}+sentinel://{credentials}{HOST}:{self.sentinel.port}/{self.SERVICE}/0"

    def configure_servers(self):
        self.attach_replica()
        self.sentinel.start()  # Last, so that its first INFO shows the replica.

    def __exit__(self, *exception):
        self.sentinel.kill()
        super().__exit__()

    def fail_over(self, *, kill_primary=True):
        """Have Sentinel promote the replica. Unless it is killed, the old primary still accepts writes."""
        sentinel = self.sentinel.create_client()

        def start_failover():
            with suppress(redis.ResponseError):  # Refused until Sentinel has a recent INFO of the replica.
                return sentinel.execute_command("SENTINEL", "FAILOVER", self.SERVICE)

        def has_switched():
            _, port = sentinel.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.SERVICE)
            return int(port) == self.replica.port

        block_until(start_failover, "Sentinel to start a failover")
        if kill_primary:
            self.primary.kill()
        block_until(has_switched, "Sentinel to promote the replica")
        self._swap_roles()


class RedisCluster(RedisGroup):
    """Two primaries that share the hash slots. With `replicas`, each has a replica."""

    def __init__(self, directory, *, replicas=False, **options):
        def create_node(index):
            config = {
                "cluster-enabled": "yes",
                "cluster-port": find_free_port(),
                "cluster-node-timeout": 60_000,
            }
            return Redis(Path(directory, str(index)), config=REPLICATION_CONFIG | config, **options)

        self.servers = list(map(create_node, range(4 if replicas else 2)))
        self.url = self.servers[0].url

    def configure_servers(self):
        first, second, *replicas = self.servers
        _run_cluster_command(first, "ADDSLOTSRANGE", 0, SLOT_COUNT // 2 - 1)
        _run_cluster_command(second, "ADDSLOTSRANGE", SLOT_COUNT // 2, SLOT_COUNT - 1)
        for epoch, server in enumerate(self.servers, start=1):
            _run_cluster_command(server, "SET-CONFIG-EPOCH", epoch)
        for server, peer in itertools.combinations(self.servers, 2):
            _run_cluster_command(server, "MEET", HOST, peer.port, peer.config["cluster-port"])
        self._wait_for_all(lambda server: b"handshake" not in _run_cluster_command(server, "NODES"))
        self._wait_for_all(lambda server: b"cluster_state:ok" in _run_cluster_command(server, "INFO"))
        for primary, replica in zip((first, second), replicas, strict=False):
            _run_cluster_command(replica, "REPLICATE", _run_cluster_command(primary, "MYID"))
            wait_until_replicated(primary, replica)
        if replicas:
            self._wait_for_all(
                lambda server: all(len(item) == 4 for item in _run_cluster_command(server, "SLOTS"))
            )

    def find_primary(self, key, source=None):
        slot, source = (
            key_slot(key.encode()),
            source or next(item for item in self.servers if item.is_running),
        )
        ranges = _run_cluster_command(source, "SLOTS")
        port = next(primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(server for server in self.servers if server.port == port)

    def migrate_slot(self, key):
        """Move the slot of `key` to the other primary, as `redis-cli` does. Yield after each step."""
        slot, source = key_slot(key.encode()), self.find_primary(key)
        target = next(server for server in self.servers[:2] if server is not source)
        source_id, target_id = (_run_cluster_command(server, "MYID") for server in (source, target))
        _run_cluster_command(target, "SETSLOT", slot, "IMPORTING", source_id)
        _run_cluster_command(source, "SETSLOT", slot, "MIGRATING", target_id)
        yield
        while keys := _run_cluster_command(source, "GETKEYSINSLOT", slot, 4):
            source.create_client().migrate(HOST, target.port, keys, 0, 60_000)
            yield
        for server in (target, source):
            _run_cluster_command(server, "SETSLOT", slot, "NODE", target_id)

    def fail_over(self, key):
        """Kill the primary of `key`, and promote its replica."""
        primary = self.find_primary(key)
        replica = self.servers[self.servers.index(primary) + 2]
        primary.kill()
        _run_cluster_command(replica, "FAILOVER", "TAKEOVER")
        self._wait_for_all(lambda server: self.find_primary(key, server) is replica)

    def _wait_for_all(self, condition):
        block_until(
            lambda: all(condition(item) for item in self.servers if item.is_running), "the cluster to agree"
        )


def _run_cluster_command(server, *arguments):
    return server.create_client().execute_command("CLUSTER", *arguments)
