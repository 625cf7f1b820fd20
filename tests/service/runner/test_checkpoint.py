"""A crash at each step of the commit, and the journal, on both stores."""

import asyncio
import json
import sqlite3

import pytest

from drumlin.service.adapters.files.destination import FileDestination
from drumlin.service.cli.lifecycle import connect_store
from drumlin.service.core.errors import UnavailableError
from drumlin.service.core.ports import Table
from drumlin.service.core.settings import Interval
from drumlin.service.storage.export import ModelExport
from drumlin.service.storage.serialization import deserialize_view
from drumlin.service.storage.snapshots import deserialize_model
from testkit.harness import read_table, wait_until
from tests.service.support import (
    generate_blobs,
    get_offsets,
    read_records,
    read_view,
    run_worker,
    serialize_model,
    start_worker,
    write_lines,
)

EVENTS = 6000


class InjectedCrash(Exception):
    pass


class FaultyStore:
    """Raises `error` once, before or after the third transaction that `matches`."""

    def __init__(self, store, matches, after, error=InjectedCrash):
        self._store, self._matches, self._after, self._error = store, matches, after, error
        self.match_count = 0

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def commit(self, model, transaction):
        should_fail = self._matches(transaction) and self.match_count == 2
        self.match_count += self._matches(transaction)
        if should_fail and not self._after:
            raise self._error("injected")
        applied = await self._store.commit(model, transaction)
        if should_fail:
            raise self._error("injected")
        return applied


def match_writes(table):
    return lambda transaction: any(entry.table is table and entry.value for entry in transaction.write)


def is_outbox_deletion(transaction):
    return not transaction.expect


@pytest.fixture
def events(tmp_path, monkeypatch):
    """A file that takes many small commits, of which some hold a snapshot and some a journal entry."""
    monkeypatch.setattr("drumlin.service.runner.poller.BATCH_EVENTS", 250)
    monkeypatch.setattr("drumlin.service.runner.partition_processor.MAX_UNCOMMITTED_BYTES", 0)
    messages = generate_blobs(EVENTS)
    messages[10::500] = [b"{torn"] * len(messages[10::500])
    return write_lines(tmp_path / "events.jsonl", messages)


@pytest.fixture
async def reference_result(events, tmp_path):
    await run_worker(events, tmp_path / "reference.db", **get_output_options(tmp_path / "reference"))
    return await serialize_model(tmp_path / "reference.db"), read_delivered(tmp_path / "reference")


def get_output_options(directory):
    return {name: directory / name for name in ("assignments", "rejects", "reports")} | {
        "report_every": Interval(events=2000)
    }


def read_delivered(directory):
    """Return the distinct records. A duplicate must be identical to its original."""
    lines = [set((directory / name).read_text().splitlines()) for name in ("assignments", "rejects")]
    assert len(lines[0]) + len(lines[1]) == len(get_offsets(map(json.loads, lines[0] | lines[1]))) == EVENTS
    return lines, {report["id"] for report in read_records(directory / "reports")}


@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
@pytest.mark.parametrize(
    "matches",
    [match_writes(Table.SNAPSHOTS), match_writes(Table.JOURNAL), is_outbox_deletion],
    ids=["snapshot", "journal", "outbox deletion"],
)
async def test_crash_at_write_loses_nothing(events, state, tmp_path, reference_result, matches, after):
    with pytest.raises(InjectedCrash):
        await run_worker(
            events,
            state,
            wrap_store=lambda store: FaultyStore(store, matches, after),
            **get_output_options(tmp_path),
        )
    await run_worker(events, state, **get_output_options(tmp_path))
    assert (await serialize_model(state), read_delivered(tmp_path)) == reference_result
    assert not await read_table(state, "m", Table.OUTBOX)
    assert not await read_table(state, "m", Table.JOURNAL)


async def test_crash_on_acquiring_lease_loses_nothing(events, state, tmp_path, reference_result):
    def crash_on_acquiring(store):
        faulty_store = FaultyStore(store, match_writes(Table.LEASES), after=True)
        faulty_store.match_count = 2
        return faulty_store

    with pytest.raises(InjectedCrash):
        await run_worker(events, state, wrap_store=crash_on_acquiring, **get_output_options(tmp_path))
    await run_worker(events, state, **get_output_options(tmp_path))
    assert (await serialize_model(state), read_delivered(tmp_path)) == reference_result


async def test_crash_during_delivery_leaves_no_partial_line(
    events, state, tmp_path, reference_result, monkeypatch
):
    async def write_partial_line(self, records):
        with self._path.open("ab") as file:
            file.write(records.lines[:-20])
        raise InjectedCrash

    with monkeypatch.context() as patch, pytest.raises(InjectedCrash):
        patch.setattr(FileDestination, "send", write_partial_line)
        await run_worker(events, state, **get_output_options(tmp_path))
    await run_worker(events, state, **get_output_options(tmp_path))
    assert (await serialize_model(state), read_delivered(tmp_path)) == reference_result


@pytest.mark.parametrize("after", [False, True], ids=["request lost", "response lost"])
async def test_commit_with_unknown_outcome_is_applied_once(
    events, state, tmp_path, reference_result, after, caplog
):
    await run_worker(
        events,
        state,
        wrap_store=lambda store: FaultyStore(store, match_writes(Table.POSITIONS), after, UnavailableError),
        **get_output_options(tmp_path),
    )
    assert (await serialize_model(state), read_delivered(tmp_path)) == reference_result
    assert len(read_records(tmp_path / "assignments")) == len(reference_result[1][0][0])
    assert caplog.text.count("injected") == 1


async def test_two_workers_on_one_file_count_each_event_once(events, state, tmp_path, reference_result):
    await asyncio.gather(*(run_worker(events, state, **get_output_options(tmp_path)) for _ in range(2)))
    assert (await serialize_model(state), read_delivered(tmp_path)) == reference_result


async def test_failing_destination_pauses_input(events, state, tmp_path, monkeypatch, caplog):
    async def fail_send(self, records):
        raise UnavailableError("no space left")

    monkeypatch.setattr("drumlin.service.runner.delivery.outbox.MAX_QUEUE_BYTES", 1000)
    with monkeypatch.context() as patch:
        patch.setattr(FileDestination, "send", fail_send)
        task = asyncio.create_task(run_worker(events, state, assignments=tmp_path / "out"))
        await wait_until(lambda: "no space left" in caplog.text)
        await asyncio.sleep(0.5)
        assert (await read_table(state, "m", Table.POSITIONS))["0"]["offset"] < EVENTS / 2
    await task
    assert len(read_records(tmp_path / "out")) == (await read_view(state)).events
    assert caplog.text.count("no space left") == 1


async def test_full_sqlite_disk_pauses_run(events, tmp_path, reference_result, caplog):
    stores = []

    def limit_store_size(store):
        stores.append(store)
        store._executor.submit(store._connection.execute, "PRAGMA max_page_count = 8")
        return store

    task = asyncio.create_task(
        run_worker(events, tmp_path / "s.db", wrap_store=limit_store_size, **get_output_options(tmp_path))
    )
    await wait_until(lambda: "disk is full" in caplog.text)
    stores[0]._executor.submit(
        sqlite3.Connection.execute, stores[0]._connection, "PRAGMA max_page_count = 100000"
    )
    await task
    assert (await serialize_model(tmp_path / "s.db"), read_delivered(tmp_path)) == reference_result


async def test_shutdown_during_outage_times_out(events, redis_server, monkeypatch):
    monkeypatch.setattr("drumlin.service.runner.worker.SHUTDOWN_TIMEOUT_SECONDS", 0.3)
    stream = f"{redis_server.url}?stream=in"
    with pytest.raises(UnavailableError, match="next run resumes"):
        async with start_worker(stream, redis_server.url):
            await wait_until(lambda: read_table(redis_server.url, "m", Table.HEARTBEATS))
            redis_server.kill()


async def test_export_with_a_pending_journal_keeps_the_learned_offsets(events, state):
    with pytest.raises(InjectedCrash):
        await run_worker(
            events, state, wrap_store=lambda store: FaultyStore(store, match_writes(Table.JOURNAL), True)
        )
    assert await read_table(state, "m", Table.JOURNAL)
    expected = {0: (await read_table(state, "m", Table.POSITIONS))["0"]["offset"]}
    async with connect_store(state, create=False) as store:
        tables = (await ModelExport.from_store(store, "m")).tables
    assert deserialize_model("m", tables[Table.SNAPSHOTS][""]).learned_offsets == expected
    assert deserialize_view("m", tables[Table.VIEWS][""]).positions == expected
