"""Clusters' names, from the command line to every output."""

import asyncio
import csv
import itertools
import json

import pytest

from drumlin import models
from drumlin.service.adapters.stores import open_store
from drumlin.service.core.settings import Interval
from drumlin.service.storage.repository import ModelRepository
from testkit.harness import produce_messages, wait_until
from tests.service.cli.support import read_view
from tests.service.runner.routing.test_routers import get_source_address, wait_for_worker_count
from tests.service.support import (
    add_fields,
    generate_blobs,
    read_records,
    start_worker,
    wait_for_event_count,
    write_lines,
)

MESSAGES = generate_blobs(2400)
FORMULA = "=1+1 [bold]<b>"


def get_names(view):
    return {cluster["id"]: cluster["name"] for cluster in view["clusters"] if "name" in cluster}


def assert_named(records, names):
    assert {record.get("name") for record in records} >= set(names.values())
    assert all(record.get("name") == names.get(record["cluster"]) for record in records)


async def set_cluster_name(state, cluster, text):
    store = await open_store(state, create=False)
    try:
        await ModelRepository(store).set_cluster_name("m", cluster, text)
    finally:
        await store.close()


@pytest.mark.parametrize("fields", [{}, {"id": "event-{:06}".format}], ids=["shared-details", "with-ids"])
def test_name_appears_in_every_output_as_text(drumlin, tmp_path, webhook, fields):
    messages = add_fields(MESSAGES, **fields)
    events = write_lines(tmp_path / "events.jsonl", messages[:1200])
    drumlin("run", events)
    assert drumlin("name", 1, FORMULA).exit_code == 0
    assert get_names(read_view(drumlin)) == {1: FORMULA}
    assert FORMULA in drumlin("clusters").stdout
    assert_named(list(map(json.loads, drumlin("predict", events).stdout.splitlines())), {1: FORMULA})

    write_lines(events, messages[1200:], "ab")
    outputs = "--assignments=out.jsonl", "--assignments=out.csv", "--reports=reports.jsonl"
    assert drumlin("run", events, *outputs, f"--reports=peaks={webhook.url}").exit_code == 0
    assert_named(read_records(tmp_path / "out.jsonl"), {1: FORMULA})
    with (tmp_path / "out.csv").open() as file:
        assert {row["name"] for row in csv.DictReader(file)} == {"", f"'{FORMULA}"}
    (peaks,) = [report for report in read_records(tmp_path / "reports.jsonl") if report["kind"] == "peaks"]
    assert get_names(peaks) == {1: FORMULA}
    assert "=1+1 [bold]&lt;b&gt;" in json.loads(webhook.calls[-1].body)["text"]


def test_name_follows_merges_and_exports(drumlin, tmp_path):
    events = write_lines(tmp_path / "events.jsonl", MESSAGES)
    drumlin("run", events)
    drumlin("run", events, "--target-clusters=1")
    (survivor,) = [cluster["id"] for cluster in read_view(drumlin)["clusters"]]
    drumlin("run", events)
    merged = min({0, 1, 2} - {survivor})
    drumlin("name", merged, "bots")
    drumlin("run", events, "--target-clusters=1", "--reports=reports.jsonl")
    assert get_names(read_view(drumlin)) == {survivor: "bots"}
    assert f"{merged} (bots)" in read_records(tmp_path / "reports.jsonl")[0]["message"]

    assert f"part of cluster {survivor}" in drumlin("name", merged, "all").stderr
    drumlin("export", "model.drumlin")
    drumlin("import", "model.drumlin", "--state=copy.db", "--name=copy")
    assert get_names(read_view(drumlin, "--state=copy.db")) == {survivor: "all"}
    assert models.load("model.drumlin")[-1].names == {merged: "bots", survivor: "all"}
    drumlin("name", survivor, "")
    assert get_names(read_view(drumlin)) == {}


def test_each_key_has_its_own_names_and_bad_requests_are_refused(drumlin, tmp_path):
    events = write_lines(tmp_path / "m.jsonl", add_fields(MESSAGES[:600], shop=lambda index: "ab"[index % 2]))
    drumlin("run", events, "--by=shop")
    for arguments, expected in [
        ((0, "x"), "choose one with --name m:KEY"),
        ((0, "x", "--name=m:c"), "'m:c' does not exist"),
        ((99, "x", "--name=m:a"), "has no cluster 99"),
        ((0, "x" * 101, "--name=m:a"), "at most 100 characters"),
        ((0, "\x1b[2J", "--name=m:a"), "control character"),
    ]:
        result = drumlin("name", *arguments)
        assert (result.exit_code, expected in result.stderr) == (2, True), result.stderr
    drumlin("name", 0, "bots", "--name=m:a")
    records = map(json.loads, drumlin("predict", events).stdout.splitlines())
    assert {(item["model"], item["cluster"]) for item in records if "name" in item} == {("m:a", 0)}


@pytest.mark.parametrize("store_kind", ["sqlite", "redis"])
async def test_running_workers_pick_up_a_name(kafka, request, tmp_path, monkeypatch, store_kind):
    monkeypatch.setattr("drumlin.service.runner.routing.replica_labeler.SAMPLE_BYTES_PER_SECOND", 2000)
    state = (
        request.getfixturevalue("redis_server").url if store_kind == "redis" else str(tmp_path / "state.db")
    )
    topic, outputs = await kafka.create_topic(partitions=2), [tmp_path / "first", tmp_path / "second"]
    source, options = get_source_address(kafka, topic), {"report_every": Interval(seconds=3600)}
    messages = itertools.cycle(MESSAGES)

    async def send_events(count):
        await produce_messages(
            kafka.bootstrap, topic, list(itertools.islice(messages, count)), [0, 1] * (count // 2)
        )

    async def has_named_output():
        await send_events(200)
        await asyncio.sleep(0.1)
        return all(path.exists() and b'"name":"bots"' in path.read_bytes() for path in outputs)

    async with (
        start_worker(source, state, assignments=outputs[0], **options),
        start_worker(source, state, assignments=outputs[1], **options),
    ):
        await send_events(2000)
        await wait_for_event_count(state, 2000)
        await wait_for_worker_count(state, 2)
        await asyncio.gather(set_cluster_name(state, 0, "bots"), set_cluster_name(state, 1, "users"))
        await wait_until(has_named_output, description="names from the leader and from the replica")
    named = {
        (item["cluster"], item["name"]) for path in outputs for item in read_records(path) if "name" in item
    }
    assert named == {(0, "bots"), (1, "users")}
