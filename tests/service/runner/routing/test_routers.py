"""Several workers on one model, and one model for each key."""

import asyncio
import itertools
import json
from collections import Counter

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from drumlin.models.persistence import dumps
from drumlin.service.adapters.files.source import FileSource
from drumlin.service.adapters.kafka.positions import PartitionPosition
from drumlin.service.adapters.stores import open_store
from drumlin.service.core.batch import Batch, TrainingInput
from drumlin.service.core.model_names import join_model_name, split_model_name
from drumlin.service.core.ports import Entry, PartitionsRevokedError, Table, Transaction
from drumlin.service.core.settings import ModelSettings
from drumlin.service.runner.routing.inbox import InboxMessage
from drumlin.service.runner.routing.inbox_merger import InboxMerger
from drumlin.service.runner.routing.keyed import KeyedRouter
from testkit.harness import (
    count_read_events,
    encode_points,
    produce_messages,
    read_table,
    sample_blobs,
    wait_until,
)
from tests.service.support import (
    add_fields,
    generate_blobs,
    get_offsets,
    read_records,
    read_view,
    run_worker,
    serialize_model,
    start_worker,
    wait_for_event_count,
    write_lines,
)

BY_TENANT = {"model": ModelSettings(by="tenant")}


def get_source_address(kafka, topic):
    return f"{kafka.url(topic)}?session_timeout=3s"


async def wait_for_worker_count(state, workers):
    async def is_shared():
        leases = await read_leases(state)
        return len({lease.split(b".")[0] for lease in leases}) == workers

    await wait_until(is_shared, description=f"{workers} workers")


async def read_leases(state):
    store = await open_store(state, create=False)
    try:
        return (await store.read_tables("m", [Table.LEASES]))[Table.LEASES].values()
    finally:
        await store.close()


def generate_tenant_events(count):
    """Three tenants in turn, with two, three and four clusters."""
    streams = [generate_blobs(count, seed, clusters=2 + seed) for seed in range(3)]
    return add_fields(
        [stream[index] for index in range(count) for stream in streams], tenant=lambda index: f"t/{index % 3}"
    )


async def test_scaling_from_one_worker_to_three_and_back_keeps_ids_and_counts(
    kafka, redis_server, tmp_path, monkeypatch
):
    monkeypatch.setattr("drumlin.service.runner.routing.replica_labeler.SAMPLE_BYTES_PER_SECOND", 20_000)
    state, topic = redis_server.url, await kafka.create_topic(partitions=6)
    points, labels = sample_blobs(np.random.default_rng(0), 60_000, clusters=6)
    messages, sent_count = encode_points(points), 0
    options = {"assignments": tmp_path / "out", "reports": tmp_path / "reports"}

    async def send_events(count, batch_count=1):
        nonlocal sent_count
        for _ in range(batch_count):
            await produce_messages(
                kafka.bootstrap,
                topic,
                messages[sent_count : sent_count + count],
                labels[sent_count : sent_count + count],
            )
            sent_count += count
            await asyncio.sleep(0.1)
        return await wait_for_event_count(state, sent_count)

    async with start_worker(get_source_address(kafka, topic), state, **options):
        initial_view = await send_events(12_000)
        async with (
            start_worker(get_source_address(kafka, topic), state, **options) as second,
            start_worker(get_source_address(kafka, topic), state, **options) as third,
        ):
            await wait_for_worker_count(state, 3)
            await send_events(2000, batch_count=20)
        view = await send_events(8000)

    assert second.result().labeled and third.result().labeled
    # Partitions arrive in bursts here, so a cluster may be dormant at any one moment.
    assert {c.id for c in view.clusters} | set(view.dormant) == {c.id for c in initial_view.clusters} | set(
        initial_view.dormant
    )
    assignments = read_records(tmp_path / "out")
    assert len(get_offsets(assignments)) == view.events == 60_000
    counts = Counter(
        {(record["partition"], record["offset"]): record["cluster"] for record in assignments}.values()
    )
    assert all(cluster.count == counts[cluster.id] for cluster in view.clusters)
    assert (
        adjusted_rand_score(
            [record["partition"] for record in assignments], [record["cluster"] for record in assignments]
        )
        > 0.98
    )
    assert not await read_table(state, "m", Table.INBOX)


@pytest.mark.parametrize("is_spread", [False, True], ids=["partitioned by key", "spread"])
async def test_keyed_run_with_two_workers(kafka, redis_server, tmp_path, is_spread):
    state, topic = redis_server.url, await kafka.create_topic(partitions=4)
    options = {"assignments": tmp_path / "out", **BY_TENANT}
    async with (
        start_worker(get_source_address(kafka, topic), state, **options),
        start_worker(get_source_address(kafka, topic), state, **options),
    ):
        await wait_for_worker_count(state, 2)
        await produce_messages(
            kafka.bootstrap, topic, generate_tenant_events(1500), np.arange(4500) % (4 if is_spread else 3)
        )
        views = [
            await wait_for_event_count(state, 1500, join_model_name("m", f"t/{index}")) for index in range(3)
        ]
    assert [(view.events, view.n_clusters) for view in views] == [(1500, 2), (1500, 3), (1500, 4)]
    assert len(get_offsets(read_records(tmp_path / "out"))) == await count_read_events(state, "m") == 4500


@pytest.mark.parametrize("is_spread", [False, True], ids=["partitioned by key", "spread"])
async def test_backlog_is_read_by_partition_only_if_partitioned_by_key(
    kafka, tmp_path, monkeypatch, is_spread
):
    monkeypatch.setattr("drumlin.service.runner.poller.BATCH_EVENTS", 100)
    monkeypatch.setattr("drumlin.service.runner.poller.MAX_JOINED_PARTITION_BYTES", 1)
    route_batch, polled_partitions = KeyedRouter.route_batch, []

    async def record_partitions(self, batch):
        polled_partitions.append(set(batch.partitions.tolist()))
        return await route_batch(self, batch)

    monkeypatch.setattr(KeyedRouter, "route_batch", record_partitions)
    topic, messages = await kafka.create_topic(partitions=5), generate_tenant_events(2000)
    await produce_messages(kafka.bootstrap, topic, messages, np.arange(6000) % (4 if is_spread else 3))
    statistics = await run_worker(
        get_source_address(kafka, topic), tmp_path / "s.db", until_idle=0.5, **BY_TENANT
    )
    assert statistics.labeled == 6000
    if is_spread:
        assert polled_partitions[:4] == [{0, 1, 2, 3}] * 4
        return
    assert polled_partitions[1:7] == [{0}, {1}, {2}] * 2
    await run_worker(write_lines(tmp_path / "e.jsonl", messages), tmp_path / "file.db", **BY_TENANT)
    for key in ("t/0", "t/1", "t/2"):
        assert await serialize_model(tmp_path / "s.db", key) == await serialize_model(
            tmp_path / "file.db", key
        )


async def test_evicted_engines_are_restored_identically(tmp_path, monkeypatch):
    events = write_lines(tmp_path / "e.jsonl", generate_tenant_events(900))
    await run_worker(events, tmp_path / "resident.db", **BY_TENANT)
    for name, value in {
        "engine_cache.MAX_RESIDENT_BYTES": 0,
        "engine_cache.LOAD_BATCH_SIZE": 1,
        "poller.BATCH_EVENTS": 300,
    }.items():
        monkeypatch.setattr(f"drumlin.service.runner.{name}", value)
    await run_worker(events, tmp_path / "evicted.db", **BY_TENANT)
    for key in ("t/0", "t/1", "t/2"):
        assert await serialize_model(tmp_path / "evicted.db", key) == await serialize_model(
            tmp_path / "resident.db", key
        )


async def test_excess_and_unusable_keys_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("drumlin.service.runner.routing.keyed.MAX_KEYS", 4)
    unusable = [b'{"tenant": "empty"}', b'{"tenant": "fifth", "x0": 1}', b'{"x0": 1}', b"{torn"]
    await run_worker(
        write_lines(tmp_path / "e.jsonl", generate_tenant_events(300) + unusable),
        tmp_path / "s.db",
        rejects=tmp_path / "rejects",
        **BY_TENANT,
    )
    reasons = {reject["offset"] - 900: reject["reason"] for reject in read_records(tmp_path / "rejects")}
    causes = ("no field can be clustered on", "limit of 4 keys", "no value for 'tenant'", "not JSON")
    assert [cause in reasons[index] for index, cause in enumerate(causes)] == [True] * 4
    assert (await read_view(tmp_path / "s.db")).rejected == 3


def test_each_key_has_its_own_reports_view_and_predictions(drumlin, tmp_path):
    events = write_lines(tmp_path / "e.jsonl", generate_tenant_events(600))
    drumlin("run", events, "--by", "tenant", "--reports", "peaks=r", "--assignments", "a")
    names = [f"e:t~2F{index}" for index in range(3)]
    assert sorted(
        (report["model"], report["key"], report["n_clusters"]) for report in read_records(tmp_path / "r")
    ) == [(names[index], f"t/{index}", index + 2) for index in range(3)]
    assert [json.loads(line)["model"] for line in drumlin("clusters", "--json").stdout.splitlines()] == names
    assert "3 clusters in 600 events" in drumlin("clusters", "--name", names[1]).stdout
    for records in (
        read_records(tmp_path / "a"),
        map(json.loads, drumlin("predict", events).stdout.splitlines()),
    ):
        assert sorted((record["offset"], record["model"]) for record in records) == [
            (index, names[index % 3]) for index in range(1800)
        ]


@pytest.mark.parametrize("key", ["a/b", "50% ~2F", "ü:ß", ".."])
def test_any_key_has_url_safe_name(key):
    assert split_model_name(join_model_name("m", key)) == ("m", key)
    assert not set("/%?# ") & set(join_model_name("m", key))


async def test_rebalance_while_joining_reads_loses_nothing(tmp_path, monkeypatch):
    read, calls = FileSource.read, itertools.count()

    async def read_or_revoke(self, limit, timeout):
        if next(calls) % 5 == 4:
            raise PartitionsRevokedError
        return await read(self, limit, timeout)

    monkeypatch.setattr(FileSource, "read", read_or_revoke)
    monkeypatch.setattr("drumlin.service.runner.poller.BATCH_EVENTS", 50)
    assert (
        await run_worker(
            write_lines(tmp_path / "e.jsonl", generate_tenant_events(300)), tmp_path / "s.db", **BY_TENANT
        )
    ).labeled == 900


async def test_worker_blocked_on_full_inbox_takes_over(kafka, redis_server, monkeypatch):
    monkeypatch.setattr("drumlin.service.runner.routing.inbox.MAX_PENDING_BYTES", 1)
    state, topic = redis_server.url, await kafka.create_topic(partitions=2)
    take_inputs, leaders = InboxMerger.take_inputs, set()

    async def never_learn_while_shared(self, *, is_final):
        if self._inbox._assignment.owns_partition(1):
            return await take_inputs(self, is_final=is_final)
        leaders.add(asyncio.current_task())
        return {}

    monkeypatch.setattr(InboxMerger, "take_inputs", never_learn_while_shared)
    workers = [asyncio.create_task(run_worker(get_source_address(kafka, topic), state)) for _ in range(2)]
    await wait_for_worker_count(state, 2)
    await produce_messages(kafka.bootstrap, topic, generate_blobs(1000), 1)
    await wait_until(lambda: read_table(state, "m", Table.INBOX))
    await asyncio.sleep(0.3)
    leaders.pop().cancel()
    await wait_for_event_count(state, 1000)
    for worker in workers:
        worker.cancel()
    await asyncio.wait(workers)


async def test_remaining_worker_merges_uneven_partitions_in_order(kafka, redis_server, tmp_path):
    """Two clusters, one in each partition, move along one path. Out of order, they would overlap."""
    state, topic = redis_server.url, await kafka.create_topic(partitions=2)
    labels, drift = np.arange(12_000) % 2, np.linspace(0, 40, 12_000)
    points = np.random.default_rng(0).normal(size=(12_000, 2)) + (drift + 12 * labels)[:, None]
    messages = encode_points(points)
    await produce_messages(kafka.bootstrap, topic, messages, labels)
    forwarded = Batch(messages[:8000:2], np.zeros(4000, np.int64), np.arange(4000))
    position = PartitionPosition(4000).to_state()
    message = InboxMessage(0, "gone", [0], {"": TrainingInput.from_batch(forwarded)}).to_entry("commit-id")
    store = await open_store(state)
    await store.commit("m", Transaction(write=[message, Entry(Table.POSITIONS, "0", dumps(position))]))
    await store.close()
    await run_worker(get_source_address(kafka, topic), state, assignments=tmp_path / "out", until_idle=0.5)
    assignments = read_records(tmp_path / "out")
    assert len(assignments) == len(get_offsets(assignments)) == 12_000
    assert (
        adjusted_rand_score(
            [record["partition"] for record in assignments], [record["cluster"] for record in assignments]
        )
        > 0.95
    )
