"""Logs and free text through the service."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from drumlin.models.text import embedding
from drumlin.service.core.ports import Table
from testkit.harness import produce_messages, read_table, wait_until
from testkit.secrets import generate_secret
from testkit.texts import generate_tickets, save_text_model
from tests.service.support import read_records, read_view, run_worker, start_worker, wait_for_event_count

ROOT = Path(__file__).parents[2]
TEMPLATES = ["disk <*> is full", "job <*> ended", "job <*> failed"]


def generate_lines(count, header=""):
    return [(header + TEMPLATES[n % 3].replace("<*>", str(n))).encode() for n in range(count)]


def list_templates(view):
    return sorted(cluster.description.partition(": ")[2] for cluster in view.clusters)


def read_clusters(result):
    assert result.exit_code == 0, result.stderr
    return [
        record["cluster"]
        for record in sorted(map(json.loads, result.stdout.splitlines()), key=lambda r: r["offset"])
    ]


def test_the_documented_log_gives_the_documented_templates(drumlin):
    result = drumlin("run", ROOT / "examples/app.log")
    pages = [page.read_text() for page in (ROOT / "README.md", ROOT / "docs/text.md")]
    blocks = re.findall(r"\$ drumlin run examples/app.log\n(.*?)```", "".join(pages), re.DOTALL)
    expected_lines = [line for block in blocks for line in block.splitlines() if "%" in line]
    assert expected_lines
    assert [line for line in expected_lines if line not in result.stdout + result.stderr] == []


def test_each_key_has_its_own_templates_and_no_secret_is_stored(drumlin):
    rng = random.Random(0)
    secrets = [item for item in map(generate_secret, [rng] * 900) if isinstance(item.value, str)]
    secrets = [item for item in secrets if item.value != item.needle and "\n" not in item.value]
    lines = [f"Mar  1 09:00:00 {'ab'[n % 2]} app[7]: got {item.value}\n" for n, item in enumerate(secrets)]
    Path("app.log").write_text("".join(lines))
    result = drumlin("run", "app.log", "--by", "host", "--assignments", "-", "--state", "s.db")
    assert len(clusters := read_clusters(result)) == len(lines)
    assert min(clusters) >= 0
    views = drumlin("clusters", "--json", "--state", "s.db").stdout
    assert len(views.splitlines()) == 2
    assert all(
        field["used"]
        for view in map(json.loads, views.splitlines())
        for field in view["fields"]
        if field["name"] == "message"
    )
    assert "got charged <*> twice" in views
    content = views.encode() + b"".join(path.read_bytes() for path in Path().glob("s.db*"))
    assert [item for item in secrets if item.needle.encode() in content] == []


def test_free_text_is_predicted_with_its_own_model_only(drumlin, tmp_path):
    texts, topics = generate_tickets(400)
    Path("tickets.csv").write_text("id,text\n" + "".join(f"t{n},{text}\n" for n, text in enumerate(texts)))
    options = "--text-model", save_text_model(tmp_path / "model"), "--target-clusters", "3", "--no-examples"
    assert drumlin("run", "tickets.csv", *options).exit_code == 0
    assert adjusted_rand_score(topics, read_clusters(drumlin("predict", "tickets.csv"))) > 0.95
    views = drumlin("clusters", "--json").stdout
    assert not [text for text in texts if text in views]
    assert drumlin("run", "tickets.csv", *options[2:], "--text-model", tmp_path).exit_code == 4
    save_text_model(tmp_path / "model", seed=1)
    embedding._load_model.cache_clear()
    result = drumlin("predict", "tickets.csv")
    assert (result.exit_code, "has changed since" in result.stderr) == (4, True)
    result = drumlin("run", "tickets.csv", "--name", "other", "--text-model", tmp_path)
    assert (result.exit_code, result.stderr.count("cannot load the text model")) == (1, 1)


async def test_several_workers_give_a_topic_of_lines_one_set_of_templates(kafka, redis_server, tmp_path):
    topic, state = await kafka.create_topic(partitions=2), redis_server.url
    lines = generate_lines(1500, "2026-03-01 09:00:00 INFO ")

    async def has_two_workers():
        return len(await read_table(state, "m", Table.HEARTBEATS)) == 2

    async with (
        start_worker(kafka.url(topic), state, assignments=tmp_path / "out"),
        start_worker(kafka.url(topic), state, assignments=tmp_path / "out"),
    ):
        await wait_until(has_two_workers)
        await produce_messages(kafka.bootstrap, topic, lines, np.arange(len(lines)) % 2)
        view = await wait_for_event_count(state, len(lines), "m")
    assert list_templates(view) == TEMPLATES
    records = read_records(tmp_path / "out")
    assert len({((2 * item["offset"] + item["partition"]) % 3, item["cluster"]) for item in records}) == 3


async def test_a_redis_stream_of_lines_without_headers_is_a_log(redis_server, state):
    client = redis_server.create_client()
    for line in generate_lines(90):
        client.xadd("in", {"line": line})
    await run_worker(f"{redis_server.url}?stream=in", state, until_idle=0.2)
    assert list_templates(await read_view(state)) == TEMPLATES


@pytest.mark.parametrize(("earlier_message", "expected_count"), [(b'{"x": 1.5}', 50), (b"job 5 ended", 52)])
async def test_whether_a_line_is_an_event_survives_a_restart(
    redis_server, state, earlier_message, expected_count
):
    for messages in ([earlier_message] * 50, [b"done", b"job 6 ended"]):
        for message in messages:
            redis_server.create_client().xadd("in", {"data": message})
        await run_worker(f"{redis_server.url}?stream=in", state, until_idle=0.2)
    assert (await read_view(state)).events == expected_count
