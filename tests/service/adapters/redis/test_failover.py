"""The store and streams through failovers behind one address, under Sentinel and in a Cluster."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from drumlin.service.adapters.addresses import Url
from drumlin.service.adapters.redis.stream_destination import RedisStreamDestination
from drumlin.service.adapters.stores import open_store
from drumlin.service.core.errors import IncompatibleStateError, UnavailableError, UsageError
from drumlin.service.core.ports import Entry, RecordBatch, Table, Transaction
from drumlin.service.runner.retry import RetryPolicy
from testkit.harness import wait_until
from testkit.servers import find_free_port
from testkit.servers.redis_groups import ProxiedRedis, RedisCluster, SentinelRedis, wait_until_replicated
from tests.service.adapters.redis.support import (
    UNTIL_IDLE,
    append_entries,
    open_source,
    read_ids,
    read_stream_records,
)
from tests.service.support import (
    generate_blobs,
    get_offsets,
    read_records,
    run_worker,
    serialize_model,
    start_worker,
    wait_for_event_count,
)

EVENTS = generate_blobs(3000)
MODEL_KEY = "{m}"


def call_with_retries(operation):
    return asyncio.wait_for(RetryPolicy("Redis", "retrying").call_with_retries(operation), 60)


@asynccontextmanager
async def open_destination(url):
    destination = RedisStreamDestination(Url.parse(f"{url}?stream=out"))
    try:
        await destination.open()
        yield lambda line: call_with_retries(lambda: destination.send(RecordBatch(line + b"\n", b"", [])))
    finally:
        await destination.close()


def start_streaming_worker(url):
    return start_worker(f"{url}?stream=in", url, assignments=f"{url}?stream=out")


async def assert_complete(url, assignments, tmp_path):
    """The model equals that of an undisturbed run, and every event has an assignment."""
    await run_worker(f"{url}?stream=in", url, **UNTIL_IDLE)
    await run_worker(f"{url}?stream=in", tmp_path / "reference.db", **UNTIL_IDLE)
    assert await serialize_model(url) == await serialize_model(tmp_path / "reference.db")
    assert get_offsets(assignments) == {(0, offset) for offset in range(len(EVENTS))}


async def test_worker_follows_failover_behind_one_address(start_server, tmp_path):
    group = start_server(ProxiedRedis)
    append_entries(group, EVENTS[:1500])
    async with start_streaming_worker(group.url):
        await wait_for_event_count(group.url, 1500)
        await asyncio.to_thread(group.switch_primary)
        append_entries(group, EVENTS[1500:])
        await wait_for_event_count(group.url, 3000)
    await assert_complete(group.url, read_stream_records(group), tmp_path)


async def test_failover_during_blocked_read_is_an_outage(start_server):
    group = start_server(ProxiedRedis)
    async with open_source(group.url) as source:
        read_task = asyncio.create_task(source.read(10, 4))
        await wait_until(lambda: group.create_client().info("clients")["blocked_clients"])
        await asyncio.to_thread(group.switch_primary)
        with pytest.raises(UnavailableError):
            await read_task
        assert append_entries(group, EVENTS[:5]) == await read_ids(source)


async def test_source_leaves_demoted_primary(start_server):
    group = start_server(ProxiedRedis)
    append_entries(group, EVENTS[:5])
    async with open_source(group.url) as source:
        await read_ids(source)
        await asyncio.to_thread(group.switch_primary)
        group.stop_replication()
        ids = append_entries(group, EVENTS[:5])
        assert await read_ids(source) + await read_ids(source) == ids


@pytest.mark.parametrize("kill_primary", [True, False])
async def test_promoted_replica_that_is_behind_loses_nothing(
    start_server, redis_server, tmp_path, caplog, kill_primary
):
    group, output = start_server(SentinelRedis), tmp_path / "assignments.jsonl"
    source = f"{redis_server.url}?stream=in"
    append_entries(redis_server, EVENTS[:1200])
    async with start_worker(source, group.url, assignments=output):
        await wait_for_event_count(group.url, 1200)
        group.stop_replication()
        append_entries(redis_server, EVENTS[1200:2400])
        await wait_for_event_count(group.url, 2400)
        await asyncio.to_thread(group.fail_over, kill_primary=kill_primary)
        append_entries(redis_server, EVENTS[2400:])
        await wait_for_event_count(group.primary.url, 3000)
    assert "the store was rolled back" in caplog.text
    assert len(get_offsets(read_records(output))) == len(EVENTS)
    for state in (group.url, tmp_path / "reference.db"):
        await run_worker(source, state, **UNTIL_IDLE)
    assert await serialize_model(group.url) == await serialize_model(tmp_path / "reference.db")


@pytest.mark.parametrize("is_trimmed", [False, True])
async def test_source_continues_on_replica_that_is_behind(start_server, caplog, is_trimmed):
    group = start_server(ProxiedRedis)
    append_entries(group, EVENTS[:10])
    async with open_source(group.url) as source:
        await read_ids(source)
        if is_trimmed:
            group.create_client().xtrim("in", 0, approximate=False)
        wait_until_replicated(group.primary, group.replica)
        group.stop_replication()
        append_entries(group, EVENTS[10:30])
        await read_ids(source)
        group.fail_over()
        ids = append_entries(group, EVENTS[30:35])
        batch = await call_with_retries(lambda: source.read(100, 0.001))
        assert (batch.keys, batch.offsets.tolist()) == (ids, list(range(30, 35)))
        assert "rolled back" in caplog.text
        append_entries(group, EVENTS[:5])
        group.create_client().xtrim("in", 3, approximate=False)
        with pytest.raises(IncompatibleStateError, match=r"^2 entries"):
            await read_ids(source)


async def test_destination_resends_what_promoted_replica_lacks(start_server):
    group = start_server(ProxiedRedis)
    async with open_destination(group.url) as send_line:
        await send_line(b"1")
        assert read_stream_records(group.replica) == [1]
        group.stop_replication()
        send_task = asyncio.create_task(send_line(b"2"))
        await wait_until(lambda: read_stream_records(group) == [1, 2])
        group.fail_over()
        await send_task
    assert read_stream_records(group) == [1, 2]


async def test_destination_continues_without_unresponsive_replica(start_server, monkeypatch, caplog):
    monkeypatch.setattr("drumlin.service.adapters.redis.replication.REPLICA_TIMEOUT_SECONDS", 0.1)
    group = start_server(ProxiedRedis)
    async with open_destination(group.url) as send_line:
        group.replica.pause()
        await send_line(b"1")
        await send_line(b"2")
    assert read_stream_records(group) == [1, 2]
    assert caplog.text.count("continuing without them") == 1


async def test_streams_follow_sentinel_failover(start_server, tmp_path):
    group = start_server(SentinelRedis, password="hunter2", sentinel_password="hunter2")
    append_entries(group, EVENTS[:1500])
    async with start_streaming_worker(group.url):
        await wait_for_event_count(group.url, 1500)
        wait_until_replicated(group.primary, group.replica)
        await asyncio.to_thread(group.fail_over)
        append_entries(group, EVENTS[1500:])
        await wait_for_event_count(group.url, 3000)
    await assert_complete(group.url, read_stream_records(group), tmp_path)


async def test_sentinel_addresses(start_server, certificates):
    group = start_server(SentinelRedis, password="hunter2", sentinel_password="hunter3", tls=certificates)
    address = f"{group.url}?ssl_ca_certs={certificates.ca}&sentinel_password=hunter3"
    store = await open_store(address.replace("@", f"@127.0.0.1:{find_free_port()},"))
    for wrong, cause in [
        (address.replace("hunter3", "hunter4"), "credentials"),
        (address.replace("/drumlin/", "/other/"), "it monitors drumlin"),
        (address.replace("/drumlin/0", ""), "service/0"),
        (f"{address}&hunter5=", "%26"),
    ]:
        with pytest.raises(UsageError, match=cause) as raised:
            await open_store(wrong)
        assert "hunter" not in str(raised.value)
    group.sentinel.kill()
    group.create_client().client_kill_filter(_type="normal")
    assert await call_with_retries(store.list_models) == []
    await store.close()


async def test_plain_address_of_sentinel_leads_to_its_only_service(start_server):
    group = start_server(SentinelRedis)
    store = await open_store(group.sentinel.url)
    assert await store.commit("m", Transaction(write=[Entry(Table.VIEWS, "k", b"1")]))
    await store.close()
    assert group.create_client().hgetall("drumlin:{m}:views") == {b"k": b"1"}


async def test_worker_follows_slot_migrations(start_server, tmp_path):
    cluster = start_server(RedisCluster)
    append_entries(cluster.find_primary("in"), EVENTS[:1200])
    async with start_streaming_worker(cluster.url):
        await wait_for_event_count(cluster.url, 1200)
        for index, key in enumerate([MODEL_KEY, "in", "out", "drumlin:models"]):
            append_entries(cluster.find_primary("in"), EVENTS[1200 + 450 * index :][:450])
            for _ in cluster.migrate_slot(key):
                await asyncio.sleep(0.1)
        await wait_for_event_count(cluster.url, 3000)
    await assert_complete(cluster.url, read_stream_records(cluster.find_primary("out")), tmp_path)


async def test_half_migrated_slot_is_read_and_refuses_commits_whole(start_server, monkeypatch):
    monkeypatch.setattr("drumlin.service.adapters.redis.client.MIGRATION_WAIT_SECONDS", 0)
    cluster = start_server(RedisCluster)
    store = await open_store(cluster.url)
    await store.commit("m", Transaction(write=[Entry(table, "k", b"old") for table in Table]))
    update = Transaction(write=[Entry(table, "k", b"new") for table in Table])
    migration = cluster.migrate_slot(MODEL_KEY)
    next(migration), next(migration)
    with pytest.raises(UnavailableError, match="migrating"):
        await store.commit("m", update)
    assert [await store.read_values("m", table, ["k"]) for table in Table] == [[b"old"]] * len(Table)
    list(migration)
    assert await store.commit("m", update)
    assert await store.read_tables("m", list(Table)) == {table: {"k": b"new"} for table in Table}
    await store.close()


async def test_store_outlives_cluster_node_in_its_address(start_server):
    cluster = start_server(RedisCluster, replicas=True)
    primary = cluster.find_primary(MODEL_KEY)
    store = await open_store(primary.url)
    await store.commit("m", Transaction(write=[Entry(Table.MANIFEST, "k", b"1")]))
    wait_until_replicated(primary, cluster.servers[cluster.servers.index(primary) + 2])
    cluster.fail_over(MODEL_KEY)
    assert await call_with_retries(store.list_models) == ["m"]
    await store.close()
    store = await open_store(f"redis://127.0.0.1:{primary.port},127.0.0.1:{cluster.servers[3].port}")
    await store.delete_model("m")
    assert await store.list_models() == []
    await store.close()
