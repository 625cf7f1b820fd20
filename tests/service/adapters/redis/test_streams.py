"""Redis streams in both directions, on one server."""

import asyncio
import json
import math
import random

import pytest

from drumlin.service.core.errors import DrumlinError, IncompatibleStateError
from drumlin.service.core.settings import Interval
from testkit.harness import wait_until
from tests.service.adapters.redis.support import UNTIL_IDLE, append_entries, open_source, read_ids
from tests.service.support import (
    generate_blobs,
    get_offsets,
    read_records,
    read_view,
    run_worker,
    start_worker,
    wait_for_event_count,
)


async def test_redis_stream_as_source_and_destination(redis_server):
    url, ids = redis_server.url, append_entries(redis_server, generate_blobs(2500))
    await run_worker(
        f"{url}?stream=in",
        url,
        assignments=f"{url}?stream=out",
        reports=f"{url}?stream=reports&maxlen=100",
        **UNTIL_IDLE,
    )
    ids += append_entries(redis_server, generate_blobs(10, 1))
    await run_worker(f"{url}?stream=in", url, assignments=f"{url}?stream=out", **UNTIL_IDLE)
    assignments = [json.loads(fields[b"data"]) for _, fields in redis_server.create_client().xrange("out")]
    assert [(record["offset"], record["key"].encode()) for record in assignments] == list(enumerate(ids))
    assert redis_server.create_client().xlen("reports") >= 2
    assert (await read_view(url)).n_clusters == 3


@pytest.mark.parametrize(("change", "cause"), [("trim", "150 entries"), ("delete", "recreated")])
async def test_lost_stream_entries_require_resync(redis_server, change, cause, tmp_path):
    url, client = redis_server.url, redis_server.create_client()
    append_entries(redis_server, generate_blobs(100))
    output = tmp_path / "assignments.jsonl"
    await run_worker(f"{url}?stream=in", url, assignments=output, **UNTIL_IDLE)
    if change == "delete":
        client.delete("in")
    append_entries(redis_server, generate_blobs(200, 1))
    if change == "trim":
        client.xtrim("in", 50, approximate=False)
    with pytest.raises(IncompatibleStateError, match=cause):
        await run_worker(f"{url}?stream=in", url, **UNTIL_IDLE)
    await run_worker(f"{url}?stream=in", url, assignments=output, resync=True, **UNTIL_IDLE)
    append_entries(redis_server, generate_blobs(30, 2))
    await run_worker(f"{url}?stream=in", url, assignments=output, **UNTIL_IDLE)
    assert len(get_offsets(read_records(output))) == len(read_records(output)) == 100 + client.xlen("in")


async def test_stream_source_requires_xinfo(redis_server):
    append_entries(redis_server, generate_blobs(10))
    redis_server.create_client().execute_command("ACL", "SETUSER", "default", "-xinfo")
    with pytest.raises(DrumlinError, match="xinfo"):
        await run_worker(f"{redis_server.url}?stream=in", redis_server.url, **UNTIL_IDLE)


async def test_live_stream_is_reported_by_time_and_then_idle(redis_server, tmp_path):
    url, reports = redis_server.url, tmp_path / "r"
    append_entries(redis_server, generate_blobs(1200))
    async with start_worker(
        f"{url}?stream=in", url, reports=reports, report_every=Interval(seconds=0.2), idle_after=0.6
    ):
        await wait_until(lambda: len(read_records(reports)) >= 4)
        await asyncio.sleep(0.5)  # Two more periods, which have no events and so no reports.
    sent = sorted(report.get("alert", report["kind"]) for report in read_records(reports))
    assert sent == ["idle", "peaks", "structure_gained", "tendency"]


async def test_empty_store_is_refilled_from_source(start_redis, caplog):
    source, store = start_redis(), start_redis()
    append_entries(source, generate_blobs(1200))
    async with start_worker(f"{source.url}?stream=in", store.url):
        await wait_for_event_count(store.url, 1200)
        await asyncio.to_thread(store.restart)
        assert (await wait_for_event_count(store.url, 1200)).events == 1200
    assert "has lost the model" in caplog.text


@pytest.mark.parametrize(("deleted_count", "read_count"), [(1, 0), (1, 15), (1, 29), (3, 27)])
async def test_deleting_unread_entries_and_trimming_read_ones_is_no_loss(
    redis_server, deleted_count, read_count
):
    client, ids = redis_server.create_client(), append_entries(redis_server, generate_blobs(40))
    async with open_source(redis_server.url) as source:
        seen = await read_ids(source, 10)
        client.xdel("in", *(ids.pop(20) for _ in range(deleted_count)))
        seen += await read_ids(source, read_count) if read_count else []
        position = source.get_positions()[0]
    ids += append_entries(redis_server, generate_blobs(5))
    client.xtrim("in", minid=ids[len(seen)], approximate=False)
    async with open_source(redis_server.url, position) as source:
        assert seen + await read_ids(source) == ids
        assert source.status.lag == 0
        append_entries(redis_server, generate_blobs(5))
        client.xtrim("in", 4, approximate=False)
        with pytest.raises(IncompatibleStateError, match=r"^1 entries .* trimmed before they were read"):
            await read_ids(source)


@pytest.mark.parametrize("seed", range(3))
async def test_loss_is_reported_exactly_when_unread_entries_are_trimmed(redis_server, seed):
    rng, client = random.Random(seed), redis_server.create_client()
    async with open_source(redis_server.url) as source:
        unread = append_entries(redis_server, generate_blobs(1))
        for _ in range(150):
            ids = await read_ids(source, rng.randint(1, 8))
            assert ids == unread[: len(ids)]
            unread = unread[len(ids) :] + append_entries(redis_server, generate_blobs(rng.randint(2, 6)))
            if rng.random() < 0.3:
                client.xdel("in", unread.pop())
            if rng.random() < 0.5:
                client.xtrim("in", minid=unread[0], approximate=False)
        client.xtrim("in", len(unread) - 1, approximate=False)
        with pytest.raises(IncompatibleStateError, match=r"^1 entries"):
            await read_ids(source)


async def test_stream_is_read_from_full_redis(redis_server):
    ids = append_entries(redis_server, generate_blobs(10))
    redis_server.create_client().config_set("maxmemory", 1)
    async with open_source(redis_server.url) as source:
        assert await read_ids(source) == ids
        assert await read_ids(source) == []
        assert await source.is_exhausted()


async def test_format_1_position_is_resumed(redis_server):
    ids = append_entries(redis_server, generate_blobs(10))
    redis_server.create_client().xtrim("in", 6, approximate=False)
    async with open_source(redis_server.url, {"offset": 4, "id": ids[3].decode()}) as source:
        batch = await source.read(100, 0.001)
    assert (batch.keys, batch.offsets.tolist()) == (ids[4:], list(range(4, 10)))


@pytest.mark.parametrize(
    ("start_time", "offset"), [(0, 5), (1.8e9 + 7, 7), (1.8e9 + 12.5, 13), (math.inf, 20)]
)
async def test_start_time_selects_first_entry(redis_server, monkeypatch, start_time, offset):
    monkeypatch.setattr("drumlin.service.adapters.redis.stream_source.MAX_ENTRIES_PER_CALL", 4)
    client = redis_server.create_client()

    def append_entry(index):
        client.xadd("in", {"x": index}, id=f"{1_800_000_000 + index}000-0")

    for index in range(20):
        append_entry(index)
    client.xtrim("in", 15, approximate=False)
    async with open_source(redis_server.url) as source:
        positions = await source.find_positions(start_time)
        append_entry(20)
        await source.seek(positions, resync=False)
        batch = await source.read(1, 0.001)
    assert (batch.offsets[0], batch.timestamps[0]) == (offset, 1.8e9 + offset)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"message": "job 7 ended"}, b"job 7 ended"),
        ({"event": '{"x": 1}'}, b'{"x": 1}'),
        ({"x": "1"}, b'{"x":"1"}'),
        ({"message": "ended", "x": "1"}, b'{"message":"ended","x":"1"}'),
    ],
)
async def test_entry_is_a_payload_or_the_fields_of_an_event(redis_server, fields, message):
    redis_server.create_client().xadd("in", fields)
    async with open_source(redis_server.url) as source:
        assert list((await source.read(1, 0.001)).messages) == [message]
