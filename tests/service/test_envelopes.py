"""Envelopes and batches, from a source to the assignments."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from drumlin.service.adapters.stores import open_store
from drumlin.service.core.errors import IncompatibleStateError, InvalidInputError
from drumlin.service.core.model_names import join_model_name
from drumlin.service.core.ports import Table
from drumlin.service.core.settings import ModelSettings
from drumlin.service.storage.manifest import Manifest, swap_manifest
from testkit.harness import produce_messages, read_table, wait_until
from tests.service.support import (
    generate_blobs,
    read_records,
    read_view,
    run_worker,
    serialize_model,
    start_worker,
    wait_for_event_count,
    write_lines,
)

EVENTS = list(map(json.loads, generate_blobs(1500)))
BATCHES = [EVENTS[start : start + 6] for start in range(0, len(EVENTS), 6)]


def encode_messages(values):
    return [json.dumps(value).encode() for value in values]


def get_labels(path):
    return [(record["cluster"], record["score"]) for record in read_records(path)]


async def run_file(directory, name, values, **options):
    source = write_lines(directory / f"{name}.jsonl", encode_messages(values))
    await run_worker(source, directory / f"{name}.db", assignments=directory / f"{name}.out", **options)
    return directory / f"{name}.out"


async def test_wrapped_events_get_the_labels_of_plain_ones(tmp_path):
    expected = get_labels(await run_file(tmp_path, "plain", EVENTS))
    changes = [
        {"op": "d", "before": event, "after": None}
        if index % 3
        else {"op": "u", "before": {}, "after": event}
        for index, event in enumerate(EVENTS)
    ]
    assert get_labels(await run_file(tmp_path, "changes", changes)) == expected
    output = await run_file(tmp_path, "batches", [{"Records": batch} for batch in BATCHES], with_event=True)
    assert get_labels(output) == expected
    assert [(record["offset"], record["index"], record["event"]) for record in read_records(output)] == [
        (*divmod(number, 6), event) for number, event in enumerate(EVENTS)
    ]


async def test_json_in_a_csv_cell_is_unwrapped(tmp_path):
    with (tmp_path / "in.csv").open("w") as file:
        csv.writer(file).writerows([("stream", "log"), *(("stdout", json.dumps(event)) for event in EVENTS)])
    await run_worker(tmp_path / "in.csv", tmp_path / "state.db")
    view = await read_view(tmp_path / "state.db")
    assert [field.name for field in view.fields if field.used] == ["log.x0", "log.x1", "log.x2"]


async def test_restart_between_batches_changes_nothing(tmp_path):
    messages = encode_messages({"items": batch, "shop": "a"} for batch in BATCHES)
    source = write_lines(tmp_path / "in.jsonl", messages[:200])
    await run_worker(source, tmp_path / "resumed.db", explode="items")
    write_lines(source, messages[200:], "ab")
    with pytest.raises(IncompatibleStateError, match="--explode was items, now not set"):
        await run_worker(source, tmp_path / "resumed.db")
    for name in ("resumed.db", "whole.db"):
        await run_worker(source, tmp_path / name, explode="items")
    assert await serialize_model(tmp_path / "resumed.db") == await serialize_model(tmp_path / "whole.db")


async def test_bad_record_is_rejected_alone_and_missing_list_is_named(tmp_path):
    values = [{"Records": batch} for batch in [*BATCHES[:20], [EVENTS[0], 5, EVENTS[1]], []]]
    output = await run_file(tmp_path, "in", values, rejects=tmp_path / "rejects")
    assert len(read_records(output)) == 122
    (reject,) = read_records(tmp_path / "rejects")
    assert (reject["offset"], reject["index"], reject["record"]) == (20, 1, "5")
    with pytest.raises(InvalidInputError, match="no list 'records', which --explode names"):
        await run_file(tmp_path, "mistyped", values, explode="records")


async def test_model_from_format_1_keeps_its_field_names(tmp_path):
    source = write_lines(
        tmp_path / "in.jsonl", encode_messages({"op": "c", "after": event} for event in EVENTS)
    )
    store = await open_store(str(tmp_path / "state.db"))
    manifest = Manifest("a file", ModelSettings())
    await run_worker(source, tmp_path / "new.db")
    identity = (await read_table(str(tmp_path / "new.db"), "m", Table.MANIFEST))["manifest"]["source"]
    await swap_manifest(store, "m", None, replace(manifest, source=identity, unwraps_envelopes=False))
    await store.close()
    await run_worker(source, tmp_path / "state.db")
    assert "after.x0" in [field.name for field in (await read_view(tmp_path / "state.db")).fields]


@pytest.mark.parametrize("by", [None, "tenant"])
async def test_each_record_is_learned_once_by_several_workers(kafka, redis_server, tmp_path, by):
    """The records of each message belong to three keys, so under `--by` they go to different workers."""
    topic, state = await kafka.create_topic(partitions=2), redis_server.url
    messages = encode_messages(
        [event | {"tenant": f"t{(number % 2 + index) % 3}"} for index, event in enumerate(batch)]
        for number, batch in enumerate(BATCHES)
    )
    options = {"assignments": tmp_path / "out", "model": ModelSettings(by=by)}
    names = [join_model_name("m", f"t{index}") for index in range(3)] if by else ["m"]

    async def send_and_wait(round_count):
        await produce_messages(kafka.bootstrap, topic, messages, np.arange(len(messages)) % 2)
        expected_count = round_count * len(EVENTS) // len(names)
        for name in names:
            assert (await wait_for_event_count(state, expected_count, name)).events == expected_count

    async with start_worker(kafka.url(topic), state, **options):
        await send_and_wait(1)
        async with start_worker(kafka.url(topic), state, **options):

            async def has_two_workers():
                return len(await read_table(state, "m", Table.HEARTBEATS)) == 2

            await wait_until(has_two_workers)
            await send_and_wait(2)
        await send_and_wait(3)
    assert {
        (item["partition"], item["offset"], item["index"]) for item in read_records(tmp_path / "out")
    } == {(partition, offset, index) for partition in range(2) for offset in range(375) for index in range(6)}


async def test_input_of_one_object_names_its_list(tmp_path):
    source = tmp_path / "in.json"
    source.write_text(json.dumps({"status": "ok", "data": {"results": EVENTS}}))
    with pytest.raises(InvalidInputError, match=r"add --explode data\.results"):
        await run_worker(source, tmp_path / "state.db")
    assert (await run_worker(source, tmp_path / "state.db", explode="data.results")).labeled == len(EVENTS)
