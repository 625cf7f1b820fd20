"""State written by each release opens complete, and learning continues under the same ids."""

import asyncio
import json
import pickle
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np
import pytest

from drumlin import models
from drumlin.models.persistence import dumps, loads
from drumlin.service.adapters.stores import open_store
from drumlin.service.storage.repository import ModelRepository
from tests.models.persistence.archive import (
    FIXTURE_DIRECTORY,
    PARTITION_COUNT,
    SOURCE_NAME,
    append_to_stream,
    append_to_topic,
    parse_json_lines,
    read_archive,
    restore_redis,
    summarize_history,
)

MIN_LABEL_AGREEMENT = 0.99
MIN_CONTINUED_AGREEMENT = 0.97  # Versions may differ on outliers once both have learned more.
STREAMS = ("assignments", "reports", "rejects")
ARCHIVES = sorted(path for path in FIXTURE_DIRECTORY.glob("*/*.tar.xz") if path.name != "library.tar.xz")
LIBRARY_CASES = [
    pytest.param(files, name.removesuffix(".json"), id=f"{path.parent.name}-{name.removesuffix('.json')}")
    for path in sorted(FIXTURE_DIRECTORY.glob("*/library.tar.xz"))
    for files in [read_archive(path)]
    for name in files
    if name.endswith(".json")
]


def compute_agreement(actual, expected):
    return np.mean([first == second for first, second in zip(actual, expected, strict=True)])


def get_counts(view):
    return {cluster["id"]: cluster["count"] for cluster in view["clusters"] + view["earlier_clusters"]}


def summarize_view(view):
    keys = ("model", "key", "warming_up", "events", "rejected", "successors")
    return {key: view[key] for key in keys} | {
        "live_ids": sorted(cluster["id"] for cluster in view["clusters"]),
        "dormant_ids": sorted(cluster["id"] for cluster in view["earlier_clusters"]),
        "roles": {field["name"]: field["role"] for field in view["fields"]},
    }


def summarize_counts(view):
    return summarize_view(view) | {"counts": get_counts(view), "unassigned": view["unassigned"]}


def index_by_position(records):
    return {(record["partition"], record["offset"]): record for record in records}


class RestoredModel:
    """A fixture's store and input, restored in the working directory."""

    def __init__(self, request, path, store_kind):
        self._drumlin = request.getfixturevalue("drumlin")
        self.files = read_archive(path)
        self.scenario = json.loads(self.files["scenario.json"])
        self.written_by = "sqlite" if store_kind == "export" else store_kind
        self.expected = json.loads(self.files[f"{self.written_by}/expected.json"])
        if "redis" in (store_kind, self.scenario["source"]):
            self._redis = request.getfixturevalue("redis_server")
        if self.scenario["source"] == "kafka":
            self._kafka = request.getfixturevalue("kafka")
            asyncio.run(self._kafka.create_topic(SOURCE_NAME, PARTITION_COUNT))
            request.addfinalizer(lambda: asyncio.run(self._kafka.delete_topic(SOURCE_NAME)))
        self.address = self._redis.url if store_kind == "redis" else "state.db"
        Path("released.drumlin").write_bytes(self.files[f"{self.written_by}/model.drumlin"])
        Path("probes.jsonl").write_bytes(self.files["probes.jsonl"])
        if store_kind == "redis":
            restore_redis(self._redis.create_client(), self.files["redis/store"])
        elif store_kind == "sqlite":
            Path("state.db").write_bytes(self.files["sqlite/store"])
        else:
            self.run_command("import", "released.drumlin")

    def run_command(self, *arguments):
        result = self._drumlin(*arguments, "--state", self.address, "--name", "stored")
        assert result.exit_code == 0, result.stderr
        return result.stdout

    def read_views(self):
        return parse_json_lines(self.run_command("clusters", "--json"))

    async def read_history(self):
        store = await open_store(self.address, create=False)
        repository = ModelRepository(store)
        history = {name: (await repository.get_view(name)).changes for name in await repository.list_names()}
        await store.close()
        return json.loads(msgspec.json.encode(history))

    def append_and_run(self, *part_names):
        """Append those parts of the input, run to its end, and return the output by stream."""
        source, options = self.scenario["source"], list(self.scenario["options"])
        content = b"".join(self.files[name] for name in part_names)
        if source == "redis":
            append_to_stream(self._redis.create_client(), content.splitlines())
            source, options = f"{self._redis.url}?stream={SOURCE_NAME}", [*options, "--until-idle", "1s"]
        elif source == "kafka":
            asyncio.run(append_to_topic(self._kafka, content.splitlines()))
            source, options = self._kafka.url(SOURCE_NAME), [*options, "--until-idle", "2s"]
        else:
            with Path(source).open("ab") as file:
                file.write(content)
        paths = {stream: Path(f"{part_names[0]}-{stream}.jsonl") for stream in STREAMS}
        self.run_command("run", source, *options, *(f"--{stream}={path}" for stream, path in paths.items()))
        return {stream: parse_json_lines(path.read_text()) for stream, path in paths.items()}


@pytest.fixture(params=ARCHIVES, ids=lambda path: f"{path.parent.name}-{path.name.partition('.')[0]}")
def archive_path(request):
    return request.param


@pytest.fixture(params=["sqlite", "redis", "export"])
def restored(request, archive_path):
    return RestoredModel(request, archive_path, request.param)


def test_store_opens_with_same_ids_counts_positions_history_and_labels(restored):
    expected, views = restored.expected, restored.read_views()
    if restored.files["pending"] and views != expected["views"]:
        # An export has its journal applied, so its view is ahead of the store's.
        assert [view["events"] for view in views] == [expected["clusterers"][""]["n_events"]]
    else:
        assert views == expected["views"]
    assert asyncio.run(restored.read_history()) == expected["history"]
    if "labels" not in expected:
        return
    predictions = parse_json_lines(restored.run_command("predict", "probes.jsonl"))
    labels = [prediction["cluster"] for prediction in predictions]
    assert compute_agreement(labels, expected["labels"]) >= MIN_LABEL_AGREEMENT
    restored.run_command("export", "current.drumlin")
    for path in ("released.drumlin", "current.drumlin"):
        for key, history in expected["clusterers"].items():
            assert summarize_history(models.load(path, key)[-1]) == history


def test_run_delivers_pending_output_and_continues_under_same_ids(restored):
    resumed, continued = restored.expected["resumed"], restored.expected["continued"]

    output = restored.append_and_run("content", "pending")
    assert output["rejects"] == resumed["rejects"]
    actual, expected = index_by_position(output["assignments"]), index_by_position(resumed["assignments"])
    assert {position: record["cluster"] for position, record in actual.items()} == {
        position: record["cluster"] for position, record in expected.items()
    }
    if restored.scenario["source"] == "redis" and restored.files["pending"]:
        # These were in the outbox, so they are exactly what the release produced.
        assert output["assignments"][:80] == resumed["assignments"][:80]
        assert output["reports"][:2] == resumed["reports"][:2]
    views_before = restored.read_views()
    assert list(map(summarize_counts, views_before)) == list(map(summarize_counts, resumed["views"]))
    assert [view["positions"] for view in views_before] == [view["positions"] for view in resumed["views"]]

    output = restored.append_and_run("continuation")
    actual, expected = index_by_position(output["assignments"]), index_by_position(continued["assignments"])
    assert sorted(actual) == sorted(expected)
    views = restored.read_views()
    assert [view["positions"] for view in views] == [view["positions"] for view in continued["views"]]
    if "labels" not in restored.expected:
        # The warm-up ends in this version, which numbers the clusters itself.
        assert [(view["events"], view["n_clusters"]) for view in views] == [
            (view["events"], view["n_clusters"]) for view in continued["views"]
        ]
        return
    assert list(map(summarize_view, views)) == list(map(summarize_view, continued["views"]))
    assert asyncio.run(restored.read_history()) == restored.expected["history"]
    if expected:
        labels = [[records[position]["cluster"] for position in expected] for records in (actual, expected)]
        assert compute_agreement(*labels) >= MIN_CONTINUED_AGREEMENT
    for before, after in zip(views_before, views, strict=True):
        records = [record for record in actual.values() if record.get("model", "stored") == after["model"]]
        new_counts = Counter(record["cluster"] for record in records if record["cluster"] != -1)
        assert get_counts(after) == Counter(get_counts(before)) + new_counts


def test_dormant_cluster_still_labels_events_and_returns_under_its_id(tmp_path):
    files = read_archive(FIXTURE_DIRECTORY / "format-1" / "numeric.tar.xz")
    (tmp_path / "model.drumlin").write_bytes(files["sqlite/model.drumlin"])
    pipeline = models.load(tmp_path / "model.drumlin")
    ((dormant_id, cluster),) = pipeline[-1].dormant.items()
    assert pipeline.predict_one(cluster.center) == dormant_id

    points = np.random.default_rng(0).normal([cluster.center[name] for name in "xyz"], 1, (600, 3))
    for point, probe in zip(points.tolist(), parse_json_lines(files["probes.jsonl"]), strict=True):
        pipeline.learn_one(dict(zip("xyz", point, strict=True)))
        pipeline.learn_one(probe)
    assert dormant_id in pipeline[-1].clusters


@pytest.mark.parametrize(("files", "name"), LIBRARY_CASES)
def test_from_state_accepts_released_state(files, name):
    expected, state = json.loads(files[f"{name}.json"]), pickle.loads(files[f"{name}.pickle"])
    model_class, probes, state_bytes = getattr(models, expected["class"]), expected["probes"], dumps(state)
    model = model_class.from_state(state)
    assert dumps(state) == state_bytes, "from_state modified its argument"

    def apply_model(model):
        return list(map(model.transform_one if name == "field-encoder" else model.predict_one, probes))

    outputs = apply_model(model)
    assert compute_agreement(outputs, expected["outputs"]) >= MIN_LABEL_AGREEMENT
    assert apply_model(model_class.from_state(loads(dumps(model.to_state())))) == outputs
    if "clusterer" in expected:
        assert summarize_history(model) == expected["clusterer"]

    for index, probe in enumerate(probes, 1200):
        model.learn_one(probe, **({"t": float(index)} if name == "peak-timed" else {}))
    assert dumps(model.to_state()) != state_bytes
    if "clusterer" in expected and expected["clusterer"]["clusters"]:
        assert sorted(model.clusters) == expected["clusterer"]["clusters"]
        assert compute_agreement(apply_model(model), outputs) >= MIN_CONTINUED_AGREEMENT
    elif "clusterer" in expected:
        assert (model.n_events, model.n_clusters) == (expected["clusterer"]["n_events"] + len(probes), 3)
