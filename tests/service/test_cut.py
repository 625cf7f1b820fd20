"""`--granularity` and `--target-clusters`, and changing them on a stored model."""

import json

import numpy as np
import pytest

from drumlin.models import load
from drumlin.models.persistence import loads
from drumlin.service.adapters.stores import open_store
from drumlin.service.core.batch import Batch, TrainingInput
from drumlin.service.core.engine import Engine
from drumlin.service.core.model_names import join_model_name
from drumlin.service.core.ports import Table
from drumlin.service.core.settings import CutSettings, Interval, ModelSettings, Settings
from drumlin.service.storage.export import ModelExport
from drumlin.service.storage.snapshots import restore_engine, serialize_journal_entry, serialize_snapshot
from testkit.harness import encode_points, produce_messages, read_table, wait_until
from tests.service.runner.routing.test_routers import get_source_address, wait_for_worker_count
from tests.service.runner.test_checkpoint import FaultyStore, InjectedCrash, match_writes
from tests.service.support import (
    add_fields,
    read_records,
    read_view,
    run_worker,
    start_worker,
    wait_for_event_count,
    write_lines,
)

TWO_CLUSTERS = CutSettings(target_clusters=2)


def generate_pairs(count, seed=0):
    """Four clusters, in two distant pairs."""
    rng = np.random.default_rng(seed)
    return encode_points(rng.normal(rng.choice([0, 10, 80, 90], (count, 1)), 1, (count, 2)))


def get_counts(view):
    return {cluster["id"]: cluster["count"] for cluster in view["clusters"]}


async def wait_for_cluster_count(state, cluster_count, name="m"):
    async def read_view_if_reached():
        view = await read_view(state, name)
        return view if view and view.n_clusters == cluster_count else None

    return await wait_until(read_view_if_reached, description=f"{cluster_count} clusters")


@pytest.fixture
def events(tmp_path):
    return write_lines(tmp_path / "events.jsonl", generate_pairs(2000))


@pytest.fixture
def run_file(drumlin, events):
    def run_and_read_view(*options):
        result = drumlin("run", events, "--reports", "reports", "--assignments", "assignments", *options)
        assert result.exit_code == 0, result.stderr
        return json.loads(drumlin("clusters", "--json").stdout)

    return run_and_read_view


def test_cut_comes_from_flag_variable_or_config_file(run_file, drumlin, tmp_path, monkeypatch):
    assert len(run_file("--granularity", "coarse")["clusters"]) == 2
    (tmp_path / "config.toml").write_text("target-clusters = 3")
    assert len(run_file("--config", "config.toml")["clusters"]) == 3
    monkeypatch.setenv("DRUMLIN_TARGET_CLUSTERS", "1")
    assert len(run_file("--config", "config.toml")["clusters"]) == 1


def test_new_cut_reaches_reports_view_and_stored_model_without_events(run_file, drumlin, events, tmp_path):
    assert len(run_file()["clusters"]) == 4
    report_count = len(read_records(tmp_path / "reports"))
    view = run_file("--target-clusters", 2)
    assert (view["events"], len(view["clusters"]), len(view["successors"])) == (2000, 2, 2)
    *changes, peaks = read_records(tmp_path / "reports")[report_count:]
    assert [report["change"] for report in changes] == ["merged", "merged"]
    assert (peaks["kind"], peaks["events"], get_counts(peaks)) == ("peaks", 2000, get_counts(view))
    labels = {json.loads(line)["cluster"] for line in drumlin("predict", events).stdout.splitlines()}
    assert labels - {-1} == get_counts(view).keys()
    drumlin("export", "model.drumlin")
    assert load("model.drumlin")[-1].target_clusters == 2

    run_file("--target-clusters", 2)
    assert len(read_records(tmp_path / "reports")) == report_count + 3


def test_merged_ids_return_and_divide_the_count(run_file, events, tmp_path):
    original_ids = get_counts(run_file()).keys()
    write_lines(events, generate_pairs(500, seed=1), "ab")
    merged_view = run_file("--target-clusters", 2)
    assert sum(get_counts(merged_view).values()) + merged_view["unassigned"] == 2500

    view = run_file()
    assert view["successors"] == {}
    assert get_counts(view) == pytest.approx(dict.fromkeys(original_ids, 2500 / 4), rel=0.25)
    assert sum(get_counts(view).values()) + view["unassigned"] == 2500


def test_repeated_cut_has_new_report_ids(run_file, tmp_path):
    for options in [(), ("--target-clusters", 2)] * 2:
        run_file(*options)
    reports = read_records(tmp_path / "reports")
    assert [report.get("change") for report in reports].count("merged") == 4
    assert len({report["id"] for report in reports}) == len(reports)


def test_demo_takes_a_cut(drumlin):
    assert drumlin("demo", "--rate", 100_000, "--events", 2000, "--target-clusters", 2).exit_code == 0
    assert len(json.loads(drumlin("clusters", "--json").stdout)["clusters"]) == 2


@pytest.mark.parametrize(
    ("option", "value", "expected"),
    [
        ("--granularity", "medium", "'coarse', 'auto', 'fine'"),
        ("--target-clusters", "0", "from 1 to 2048, not 0"),
        ("--target-clusters", "2049", "from 1 to 2048, not 2049"),
        ("--target-clusters", "2.5", "valid integer"),
    ],
)
def test_invalid_value_is_a_usage_error(drumlin, events, option, value, expected):
    result = drumlin("run", events, option, value)
    assert result.exit_code == 2
    assert option in result.stderr and expected in result.stderr


def test_categorical_model_takes_the_cut(drumlin, tmp_path):
    kinds = np.random.default_rng(0).integers(3, size=1500)
    messages = [json.dumps(dict.fromkeys("abc", "uvw"[kind])).encode() for kind in kinds]
    path = write_lines(tmp_path / "words.jsonl", messages)
    for options, cluster_count in [(["--target-clusters=2"], 2), ([], 3)]:
        assert drumlin("run", path, "--quiet", *options).exit_code == 0
        assert json.loads(drumlin("clusters", "--json").stdout)["n_clusters"] == cluster_count


@pytest.mark.parametrize("snapshot_events", [0, 500, 1500], ids=["no snapshot", "warming up", "fitted"])
def test_journal_is_replayed_under_its_own_cut(snapshot_events):
    messages, engine = generate_pairs(3000), Engine(Settings(name="m"))
    engine.learn(TrainingInput.from_batch(Batch.from_messages(messages[:snapshot_events])), 1.0)
    snapshot, journal = serialize_snapshot(engine, {}) if snapshot_events else None, []
    for start, end, cut in [(snapshot_events, 2000, TWO_CLUSTERS), (2000, 3000, CutSettings("auto", 3))]:
        training_input = TrainingInput.from_batch(Batch.from_messages(messages[start:end], start))
        engine.set_cut(cut, 1.0)
        engine.learn(training_input, 1.0)
        journal.append(serialize_journal_entry([training_input], cut))
    restored = restore_engine(Settings(name="m", cut=CutSettings("fine")), "", snapshot, journal)
    assert restored.model.counts == engine.model.counts
    assert restored.model.pipeline.model.ledger.changes == engine.model.pipeline.model.ledger.changes
    assert restored.model.pipeline.model.n_clusters == 3


async def test_counts_match_assignments_when_cut_changes_after_a_crash(state, tmp_path, monkeypatch):
    monkeypatch.setattr("drumlin.service.runner.poller.BATCH_EVENTS", 250)
    monkeypatch.setattr("drumlin.service.runner.partition_processor.MAX_UNCOMMITTED_BYTES", 0)
    events = write_lines(tmp_path / "events.jsonl", generate_pairs(2000))
    options = {"assignments": tmp_path / "assignments", "report_every": Interval(events=10**6)}
    await run_worker(events, state, **options)
    write_lines(events, generate_pairs(4000, seed=1), "ab")
    with pytest.raises(InjectedCrash):
        await run_worker(
            events,
            state,
            cut=TWO_CLUSTERS,
            wrap_store=lambda store: FaultyStore(store, match_writes(Table.JOURNAL), after=True),
            **options,
        )
    assert await read_table(state, "m", Table.JOURNAL)
    store = await open_store(state)
    export = await ModelExport.from_store(store, "m")
    await store.close()
    assert loads(export.tables[Table.CUTS][""]) == TWO_CLUSTERS.to_state()
    await run_worker(events, state, **options)
    labels = {record["offset"]: record["cluster"] for record in read_records(tmp_path / "assignments")}
    counts = [cluster.count for cluster in (await read_view(state)).clusters]
    assert sum(counts) == sum(label != -1 for label in labels.values())
    assert counts == pytest.approx([6000 / 4] * 4, rel=0.25)
    assert not await read_table(state, "m", Table.CUTS)


async def test_every_key_takes_the_cut_while_the_stream_is_idle(kafka, state):
    topic = await kafka.create_topic(partitions=2)
    messages = add_fields(generate_pairs(3000), tenant=lambda index: f"t{index % 3}")
    await produce_messages(kafka.bootstrap, topic, messages, np.arange(3000) % 3 % 2)
    source = get_source_address(kafka, topic)
    options = {"model": ModelSettings(by="tenant"), "idle_after": 3600.0}
    await run_worker(source, state, until_idle=1.0, **options)
    for cut, cluster_count in [(TWO_CLUSTERS, 2), (CutSettings(), 4)]:
        async with start_worker(source, state, cut=cut, **options):
            for key in ("t0", "t1", "t2"):
                view = await wait_for_cluster_count(state, cluster_count, join_model_name("m", key))
                assert view.events == 1000


async def test_several_workers_label_under_the_new_cut(kafka, redis_server, tmp_path):
    state, topic = redis_server.url, await kafka.create_topic(partitions=2)
    source, partitions = get_source_address(kafka, topic), np.arange(2000) % 2
    await produce_messages(kafka.bootstrap, topic, generate_pairs(2000), partitions)
    await run_worker(source, state, until_idle=1.0)
    options = {"cut": TWO_CLUSTERS, "assignments": tmp_path / "assignments"}
    async with start_worker(source, state, **options), start_worker(source, state, **options):
        await wait_for_worker_count(state, 2)
        await wait_for_cluster_count(state, 2)
        await produce_messages(kafka.bootstrap, topic, generate_pairs(2000, seed=1), partitions)
        view = await wait_for_event_count(state, 4000)
    labels = {record["cluster"] for record in read_records(tmp_path / "assignments")}
    assert labels - {-1} == {cluster.id for cluster in view.clusters}
    assert view.n_clusters == 2
