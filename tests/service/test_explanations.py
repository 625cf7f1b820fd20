"""Explanations and the cluster tree, as the command line and the API get them."""

import json

import numpy as np
import pytest

from drumlin.service.core.engine import Engine
from drumlin.service.core.prediction import explain_unassigned, predict_messages
from drumlin.service.core.settings import ModelSettings, Settings
from testkit.harness import encode_points
from tests.service.cli.support import read_view
from tests.service.core.test_engine import learn_messages, restart_engine
from tests.service.support import add_fields, generate_blobs, write_lines

MESSAGES = add_fields(
    generate_blobs(1500), time=lambda index: 1_800_000_000 + index, token=lambda index: f"secret-{index}"
)
OUTLIER = json.dumps(json.loads(MESSAGES[0]) | {"x1": 900.5}).encode()


@pytest.mark.parametrize("options", [(), ("--by=shop",)], ids=["one-model", "keyed"])
def test_every_line_of_predict_has_an_explanation(drumlin, tmp_path, options):
    drumlin("run", write_lines(tmp_path / "m.jsonl", add_fields(MESSAGES, shop=lambda _: "a")), *options)
    queries = [*add_fields([MESSAGES[0], OUTLIER], shop=lambda _: "a"), b"{"]
    output = drumlin("predict", write_lines(tmp_path / "queries.jsonl", queries), "--explain").stdout
    member, outlier, rejected = map(json.loads, output.splitlines())
    assert {item["field"] for item in member["explanation"]} == {"x0", "x1", "x2"}
    assert (outlier["cluster"], outlier["nearest"]) == (-1, member["cluster"])
    typical = pytest.approx(json.loads(MESSAGES[0])["x1"], abs=4)
    assert outlier["explanation"][0] == {"field": "x1", "value": 900.5, "typical": typical}
    assert rejected["explanation"] == [] and "secret" not in output


@pytest.mark.parametrize("keeps_examples", [True, False])
def test_recent_unassigned_events_are_explained_unless_examples_are_off(keeps_examples):
    engine = Engine(Settings(name="m", model=ModelSettings(examples=keeps_examples, ignore=("token",))))
    learn_messages(engine, [*MESSAGES, OUTLIER, MESSAGES[1]])
    model = restart_engine(engine).model
    member, outlier = predict_messages(model.pipeline, [MESSAGES[0], OUTLIER], {0: "a", 1: "a", 2: "a"}, True)
    assert (member.name, outlier.name, outlier.nearest) == ("a", None, member.cluster)
    events = explain_unassigned(model, {member.cluster: "bots"})
    assert bool(events) == bool(model.recent_unassigned) == keeps_examples
    for newest in events[:1]:
        assert (newest.event["x1"], newest.event_time, newest.name) == (900.5, 1_800_000_000, "bots")
        assert newest.explanation == outlier.explanation and "token" not in newest.event


def test_unassigned_vector_is_stored_whole():
    vectors = np.random.default_rng(0).normal(size=(1100, 24)) + 9 * (np.arange(1100) % 2)[:, None]
    vectors[-1, 20] = 500
    engine = Engine(Settings(name="m", model=ModelSettings(ignore=("note",))))
    learn_messages(engine, [json.dumps({"v": row, "note": "x"}).encode() for row in vectors.tolist()])
    assert explain_unassigned(engine.model, {})[0].explanation[0]["field"] == "v[20]"


def test_tree_shows_what_each_granularity_gives(drumlin, tmp_path):
    rng = np.random.default_rng(0)
    centers = np.array([[0, 0], [10, 0], [100, 100], [110, 100]])
    events = write_lines(tmp_path / "m.jsonl", encode_points(rng.normal(centers[rng.integers(4, size=2000)])))
    drumlin("run", events)
    drumlin("name", 0, "[bots]")
    text, tree = (
        drumlin("clusters", "--tree").stdout,
        json.loads(drumlin("clusters", "--tree", "--json").stdout),
    )
    assert "cluster 0 ([bots])" in text and "--granularity coarse gives 2 clusters" in text
    pairs = [{leaf["cluster"] for leaf in node["children"]} for node in tree["root"]["children"]]
    assert sorted(map(sorted, pairs)) == sorted(
        sorted(item["overlaps"]) for item in tree["levels"][0]["clusters"]
    )
    assert tree["root"]["share"] == pytest.approx(1, abs=0.02)
    drumlin("export", "model.drumlin")
    for level in tree["levels"]:
        state = f"--state={level['granularity']}.db"
        drumlin("import", "model.drumlin", state)
        drumlin("run", events, state, "--granularity", level["granularity"])
        assert read_view(drumlin, state)["n_clusters"] == level["n_clusters"]
