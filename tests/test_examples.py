"""The scripts in examples/, run as their docstrings say."""

import asyncio
import contextlib
import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
from aiokafka import AIOKafkaProducer

from drumlin.service import demo
from drumlin.service.adapters.webhook import compute_signature
from testkit.servers import find_free_port
from tests.service.api.serving import learn_file, wait_until

EXAMPLES = Path(__file__).parents[1] / "examples"


@contextlib.contextmanager
def start_example(name, *arguments, output):
    with (
        output.open("w") as file,
        subprocess.Popen([sys.executable, EXAMPLES / name, *arguments], stdout=file) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def test_every_example_has_test():
    tests = Path(__file__).read_text() + Path(__file__).with_name("test_compose.py").read_text()
    assert [script.name for script in EXAMPLES.glob("*.py") if script.name not in tests] == []


def test_river_pipeline_finds_demo_groups(tmp_path):
    with start_example("river_pipeline.py", output=tmp_path / "out") as process:
        assert process.wait() == 0
    assert (tmp_path / "out").read_text().startswith("3 clusters\n")


async def test_consumer_skips_duplicates_but_not_late_records(kafka, tmp_path):
    topic = await kafka.create_topic()
    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap) as producer:
        for partition, offset in [(0, 1), (1, 0), (0, 1), (0, 0), (1, 0), (0, 2)]:
            assignment = {"partition": partition, "offset": offset, "cluster": 4, "score": 0.1}
            await producer.send_and_wait(
                topic, json.dumps(assignment).encode(), b"%d:%d" % (partition, offset)
            )
    with start_example("consume_assignments.py", kafka.bootstrap, topic, output=tmp_path / "out"):
        await asyncio.to_thread(wait_until, lambda: "0:2" in (tmp_path / "out").read_text())
    printed_keys = re.findall(r"(\S+) is in cluster 4", (tmp_path / "out").read_text())
    assert printed_keys == ["0:1", "1:0", "0:0", "0:2"]


def test_webhook_receiver_accepts_only_signed_reports(tmp_path, monkeypatch):
    monkeypatch.setenv("DRUMLIN_WEBHOOK_SECRET", "shared")
    events = tmp_path / "events.jsonl"
    events.write_text("".join(json.dumps(event) + "\n" for event in itertools.islice(demo.events(), 4000)))
    port = find_free_port()
    url = f"http://127.0.0.1:{port}/"
    with (
        start_example("webhook_receiver.py", str(port), output=tmp_path / "out"),
        httpx.Client(trust_env=False) as client,
    ):
        assert wait_until(lambda: client.post(url, content=b"{}")).status_code == 401
        stale = {
            "X-Drumlin-Timestamp": "1000",
            "X-Drumlin-Signature": compute_signature("shared", "1000", b"{}"),
        }
        assert client.post(url, content=b"{}", headers=stale).status_code == 401
        learn_file(
            events, tmp_path / "state.db", "--name", "shop", "--reports", url, "--report-every", "1000"
        )
    assert "shop alert: " in (tmp_path / "out").read_text()
