"""One contract for every store."""

import asyncio
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from drumlin.service.adapters import sqlite as sqlite_store
from drumlin.service.adapters.stores import open_store
from drumlin.service.core.errors import IncompatibleStateError, UnavailableError, UsageError
from drumlin.service.core.ports import Entry, Table, Transaction
from drumlin.service.storage.lease import Lease, LeaseLostError


@pytest.fixture(params=["sqlite", "redis", "valkey"])
async def store(request, tmp_path, start_redis):
    address = (
        tmp_path / "s.db" if request.param == "sqlite" else start_redis(program=f"{request.param}-server").url
    )
    store = await open_store(str(address))
    yield store
    await store.close()


def create_snapshot_entry(value, key="k"):
    return Entry(Table.SNAPSHOTS, key, value)


async def test_entries_are_written_read_listed_and_deleted(store):
    unusual_key = "a/b {ü}\n"
    assert await store.commit(
        "m",
        Transaction(
            write=[create_snapshot_entry(b"\0\xff" * 500_000, unusual_key), create_snapshot_entry(b"1", "")]
        ),
    )
    assert await store.read_values("m", Table.SNAPSHOTS, ["", "absent", unusual_key]) == [
        b"1",
        None,
        b"\0\xff" * 500_000,
    ]
    assert await store.list_keys("m", Table.SNAPSHOTS) == ["", unusual_key]
    assert await store.commit("m", Transaction(write=[create_snapshot_entry(None, unusual_key)]))
    assert await store.read_tables("m", [Table.SNAPSHOTS, Table.VIEWS]) == {
        Table.SNAPSHOTS: {"": b"1"},
        Table.VIEWS: {},
    }


async def test_models_are_isolated_and_deleted_completely(store):
    for name in ("b", "a"):
        await store.commit(name, Transaction(write=[Entry(table, "k", name.encode()) for table in Table]))
    assert await store.list_models() == ["a", "b"]
    await store.delete_model("a")
    assert await store.list_models() == ["b"]
    assert not any((await store.read_tables("a", list(Table))).values())
    assert all((await store.read_tables("b", list(Table))).values())


@pytest.mark.parametrize(
    "condition",
    [
        {"expect": [create_snapshot_entry(b"other")]},
        {"expect": [create_snapshot_entry(None)]},
        {"consume": [(Table.INBOX, "absent")]},
    ],
)
async def test_failed_condition_writes_nothing(store, condition):
    await store.commit("m", Transaction(write=[create_snapshot_entry(b"old")]))
    assert not await store.commit(
        "m",
        Transaction(
            **condition, write=[create_snapshot_entry(b"new"), create_snapshot_entry(b"new", "second")]
        ),
    )
    assert await store.read_values("m", Table.SNAPSHOTS, ["k", "second"]) == [b"old", None]


async def test_retried_commit_is_applied_once(store):
    await store.commit("m", Transaction(write=[Entry(Table.INBOX, "in", b"x")]))
    output = Entry(Table.OUTBOX, "out", b"x")
    transaction = Transaction(
        expect=[create_snapshot_entry(None)],
        consume=[(Table.INBOX, "in")],
        write=[create_snapshot_entry(b"1"), output],
    )
    assert await store.commit("m", transaction)
    await store.commit("m", Transaction(write=[output._replace(value=None)]))
    assert await store.commit("m", transaction)
    assert await store.list_keys("m", Table.OUTBOX) == await store.list_keys("m", Table.INBOX) == []


async def test_exactly_one_concurrent_writer_succeeds(store):
    transactions = [
        Transaction(expect=[create_snapshot_entry(None)], write=[create_snapshot_entry(b"%d" % index)])
        for index in range(40)
    ]
    assert sum(await asyncio.gather(*(store.commit("m", transaction) for transaction in transactions))) == 1


async def test_acquiring_any_partition_fences_its_owner(store):
    first = await Lease.acquire(store, "m", [0, 1], [])
    await first.commit(Transaction(write=[create_snapshot_entry(b"first")]))
    second = await Lease.acquire(store, "m", [1], [])
    with pytest.raises(LeaseLostError):
        await first.commit(Transaction(write=[create_snapshot_entry(b"zombie")]))
    await second.commit(Transaction())
    assert await store.read_values("m", Table.SNAPSHOTS, ["k"]) == [b"first"]


async def test_rollback_fences_owner(redis_server):
    store = await open_store(redis_server.url)
    lease = await Lease.acquire(store, "m", [0], [])
    redis_server.create_client().save()
    await lease.commit(Transaction(write=[create_snapshot_entry(b"lost")]))
    await store.close()
    redis_server.restart()
    with pytest.raises(LeaseLostError):
        await lease.commit(Transaction(write=[create_snapshot_entry(b"built on what was lost")]))
    await store.close()


async def test_full_redis_rejects_commit_atomically_and_accepts_deletions(redis_server):
    store = await open_store(redis_server.url)
    lease = await Lease.acquire(
        store, "m", [0], [Entry(Table.INBOX, "in", b"x"), Entry(Table.OUTBOX, "out", b"x")]
    )
    redis_server.create_client().config_set("maxmemory", 1)
    with pytest.raises(UnavailableError, match="is full"):
        await lease.commit(Transaction(consume=[(Table.INBOX, "in")], write=[create_snapshot_entry(b"1")]))
    assert await store.list_keys("m", Table.INBOX) == ["in"]
    assert await store.commit("m", Transaction(write=[Entry(Table.OUTBOX, "out", None)]))
    assert await store.read_tables("m", [Table.OUTBOX, Table.INBOX]) == {
        Table.OUTBOX: {},
        Table.INBOX: {"in": b"x"},
    }
    await store.close()


async def test_timed_out_commit_is_sent_once_and_can_be_retried(redis_server, monkeypatch):
    monkeypatch.setattr("drumlin.service.adapters.redis.nodes.TIMEOUT_SECONDS", 0.5)
    store = await open_store(redis_server.url)
    lease = await Lease.acquire(store, "m", [0], [])
    redis_server.create_client().config_resetstat()
    redis_server.pause()
    with pytest.raises(UnavailableError):
        await lease.commit(Transaction(write=[create_snapshot_entry(b"1")]))
    redis_server.resume()
    await lease.commit(Transaction(write=[create_snapshot_entry(b"1")]))
    assert redis_server.create_client().info("commandstats")["cmdstat_eval"]["calls"] <= 2
    assert await store.read_values("m", Table.SNAPSHOTS, ["k"]) == [b"1"]
    await store.close()


async def test_redis_with_password_tls_and_prefix(start_redis, certificates):
    server = start_redis(password="hunter2", tls=certificates)
    tls_options = f"ssl_ca_certs={certificates.ca}&ssl_certfile={certificates.certificate}"
    tls_options += f"&ssl_keyfile={certificates.key}"
    store = await open_store(f"{server.url}?prefix=team&{tls_options}")
    await store.commit(
        "m", Transaction(write=[Entry(Table.MANIFEST, "k", b"1"), create_snapshot_entry(b"1")])
    )
    await store.close()
    assert sorted(server.create_client().keys()) == [b"team:models", b"team:{m}:manifest", b"team:{m}:states"]
    with pytest.raises(UsageError, match="credentials") as raised:
        await open_store(f"{server.url.replace('hunter2', 'hunter3')}?{tls_options}")
    assert "hunter" not in str(raised.value)
    with pytest.raises(UnavailableError, match="certificate"):
        await open_store(server.url)


async def test_redis_with_eviction_policy_is_rejected(start_redis):
    server = start_redis(config={"maxmemory": "100mb", "maxmemory-policy": "allkeys-lru"})
    with pytest.raises(UsageError, match="allkeys-lru"):
        await open_store(server.url)


async def test_non_database_file_is_not_modified(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("existing content\n" * 100)
    with pytest.raises(IncompatibleStateError, match="not a database"):
        await open_store(str(path))
    assert path.read_text() == "existing content\n" * 100


async def test_sqlite_open_waits_for_concurrent_creation(tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "s.db", isolation_level=None, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        monkeypatch.setattr(sqlite_store, "time", SimpleNamespace(sleep=lambda seconds: other.rollback()))
        store = await open_store(str(tmp_path / "s.db"))
    assert await store.list_models() == []
    await store.close()
