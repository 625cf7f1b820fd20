"""Write the fixtures of a release. Usage: `python -m THIS_MODULE DIRECTORY [SCENARIO ...]`.

Run it with the interpreter in which that release is installed, once for each format version. All events
are generated. Each archive holds the stores, their input, and what the release answered from them.
"""

import asyncio
import contextlib
import csv
import gzip
import io
import json
import pickle
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
import urllib.request
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from drumlin import models
from testkit.servers import Kafka, Redis
from testkit.servers.process import find_free_port
from tests.models.persistence.archive import (
    PARTITION_COUNT,
    SOURCE_NAME,
    append_to_stream,
    append_to_topic,
    dump_redis,
    parse_json_lines,
    restore_redis,
    summarize_history,
    write_archive,
)

COMMAND = [sys.executable, "-m", "drumlin.service.cli"]
PROBE_COUNT, CONTINUATION_COUNT = 600, 1500
CENTERS = np.array([[0, 0, 0], [14, 0, 7], [0, 14, 14]])


def generate_points(rng, count, centers=CENTERS, scale=1.0):
    centers = np.asarray(centers, float)
    return rng.normal(centers[rng.integers(len(centers), size=count)], scale).round(2)


def generate_numeric(rng, count, centers=CENTERS, scale=1.0):
    points = generate_points(rng, count, centers, scale).tolist()
    return [dict(zip("xyz", point, strict=True)) for point in points]


def generate_history(rng):
    """Five clusters. One stops receiving events, then another drifts into the first and merges."""
    moving, stopping = np.array([-12.0, 0, 0]), [28, 28, 0]
    events = generate_numeric(rng, 2500, [*CENTERS, moving, stopping])
    for fraction in np.linspace(1, 0, 60):
        events += generate_numeric(rng, 100, [*CENTERS, fraction * moving])
    return events + generate_numeric(rng, 4000)


def generate_wide(rng, count):
    centers = np.random.default_rng(1).normal(0, 4, (4, 24))
    return [{"embedding": point} for point in generate_points(rng, count, centers).tolist()]


def generate_timed(rng, count, first_index=0):
    return [
        {"time": 1_700_000_000 + 2 * index, **event}
        for index, event in enumerate(generate_numeric(rng, count), first_index)
    ]


def generate_mixed(rng, count, first_index=0):
    segments = [("pos", 8, 30, "200"), ("web", 90, 300, "302"), ("api", 2500, None, "200")]
    events = []
    for index in range(first_index, first_index + count):
        channel, amount, duration, status = segments[rng.integers(3)]
        events.append(
            {
                "payment_id": f"pay_{index:07}",
                "amount": round(amount * rng.lognormal(0, 0.25), 2),
                "duration": duration
                and rng.random() > 0.05
                and round(rng.normal(duration, duration / 10), 1),
                "channel": channel if rng.random() > 0.02 else None,
                "status": status,
                "country": str(rng.choice(["DE", "FR", "US"])),
                "is_member": bool(rng.random() < 0.5),
            }
        )
        events[-1]["duration"] = events[-1]["duration"] or None
    return events


def generate_categorical(rng, count):
    events = []
    for group in rng.integers(3, size=count).tolist():
        event = {
            name: f"{name}-{group if rng.random() > 0.03 else rng.integers(3)}"
            for name in ("service", "action", "region", "client", "outcome")
        }
        events.append(event | {"tags": [f"tag-{group}", "common"], "retried": group == 1})
    return events


def generate_keyed(rng, count, scale=1.0):
    keys = {"north": CENTERS, "south/2": CENTERS[:2] + 40, "east": CENTERS[1:] * 3}
    names = rng.choice(list(keys), count).tolist()
    return [{"site": name, **generate_numeric(rng, 1, keys[name], scale)[0]} for name in names]


def encode_json_lines(events):
    return b"".join(json.dumps(event, separators=(",", ":")).encode() + b"\n" for event in events)


def encode_csv(events, *, header):
    text = io.StringIO()
    writer = csv.DictWriter(text, events[0])
    if header:
        writer.writeheader()
    writer.writerows(events)
    return text.getvalue().encode()


def encode_parquet(events):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(events), buffer)
    return buffer.getvalue()


@dataclass
class Scenario:
    """`source` is a file name, "redis" or "kafka". `continuation` is appended to `content`.

    A worker on a server is killed after reading `content`. It reads `pending` with its sinks down.
    """

    source: str
    content: bytes
    continuation: bytes
    probes: list
    options: list = field(default_factory=list)
    pending: bytes = b""


def create_scenarios():
    rng = np.random.default_rng(0)
    lines = encode_json_lines

    def create_scenario(source, content, generate, **options):
        continuation = lines(generate(rng, CONTINUATION_COUNT))
        return Scenario(source, content, continuation, generate(rng, PROBE_COUNT), **options)

    # Pending events are learned again by the version under test. Near the centers, all versions agree.
    pending = lines(generate_numeric(rng, 120, scale=0.4)) + b"{torn\n"
    return {
        "numeric": create_scenario("events.jsonl", lines(generate_history(rng)), generate_numeric),
        "wide": create_scenario("events.jsonl", lines(generate_wide(rng, 1200)), generate_wide),
        "categorical": create_scenario(
            "events.jsonl", lines(generate_categorical(rng, 2500)), generate_categorical
        ),
        "keyed": create_scenario(
            "events.jsonl",
            lines([*generate_keyed(rng, 2100), {"x": 1}]),
            generate_keyed,
            options=["--by", "site"],
        ),
        "half-life": Scenario(
            "events.jsonl.gz",
            gzip.compress(lines(generate_timed(rng, 2000))),
            gzip.compress(lines(generate_timed(rng, CONTINUATION_COUNT, 2000))),
            generate_timed(rng, PROBE_COUNT, 2000),
            ["--half-life", "30m", "--time-field", "time"],
        ),
        "mixed": Scenario(
            "events.csv",
            encode_csv(generate_mixed(rng, 2500), header=True),
            encode_csv(generate_mixed(rng, CONTINUATION_COUNT, 2500), header=False),
            generate_mixed(rng, PROBE_COUNT, 9000),
        ),
        "parquet": Scenario(
            "events.parquet", encode_parquet(generate_numeric(rng, 1200)), b"", generate_numeric(rng, 600)
        ),
        "warmup": create_scenario("redis", lines(generate_numeric(rng, 30)), generate_numeric),
        "pending": create_scenario(
            "redis", lines(generate_numeric(rng, 1500)), generate_numeric, pending=pending
        ),
        "inbox": create_scenario(
            "kafka",
            lines(generate_numeric(rng, 1500)),
            generate_numeric,
            pending=lines(generate_numeric(rng, 120, scale=0.4)),
        ),
    }


def run_drumlin(*arguments, check=True):
    return subprocess.run([*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, check=check).stdout


@contextlib.contextmanager
def start_drumlin(*arguments):
    with subprocess.Popen([*COMMAND, *map(str, arguments)]) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, timeout=240):
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition was still false after {timeout} s")
        time.sleep(0.01)


class Store:
    """Raw access to the SQLite file or the Redis server that holds the model `stored`."""

    def __init__(self, kind, server):
        self.kind, self.client = kind, server.create_client()
        self.address = "state.db" if kind == "sqlite" else server.url
        self.options = ["--state", self.address, "--name", "stored"]

    def count_entries(self, table):
        if self.kind == "redis":
            return self.client.hlen(f"drumlin:{{stored}}:{table}")
        with contextlib.suppress(sqlite3.OperationalError), contextlib.closing(self._connect()) as database:
            return database.execute("SELECT count(*) FROM drumlin WHERE tab = ?", [table]).fetchone()[0]
        return 0

    def read_views(self):
        return parse_json_lines(run_drumlin("clusters", "--json", *self.options, check=False))

    def dump(self):
        if self.kind == "redis":
            return dump_redis(self.client)
        with contextlib.closing(self._connect()) as database:
            database.execute("VACUUM INTO 'dump.db'")
        return Path("dump.db").read_bytes()

    def restore(self, dump):
        if self.kind == "redis":
            self.client.delete(*self.client.keys("drumlin:*"))
            restore_redis(self.client, dump)
        else:
            for path in Path().glob("state.db*"):
                path.unlink()
            Path("state.db").write_bytes(dump)

    def _connect(self):
        return sqlite3.connect("file:state.db?mode=rw", uri=True)


def interrupt_single_worker(scenario, store, source):
    """Kill a worker during its warm-up, or while it has a journal and undelivered output."""
    lines = scenario.content.splitlines()
    append_to_stream(store.client, lines)
    with Redis("sink") as sink:
        streams = ("assignments", "reports", "rejects")
        sinks = [f"--{stream}={sink.url}?stream={stream}" for stream in streams]
        with start_drumlin("run", source, *store.options, *sinks, "--report-every", "520") as worker:
            wait_until(lambda: [view["events"] for view in store.read_views()] == [len(lines)])
            wait_until(lambda: not store.count_entries("outbox"))
            sink.kill()
            if scenario.pending:
                pending = scenario.pending.splitlines()
                append_to_stream(store.client, pending[:80])  # Ends a period, which writes a snapshot.
                wait_until(lambda: store.count_entries("outbox") >= 2)
                time.sleep(0.2)
                append_to_stream(store.client, pending[80:])
                wait_until(lambda: store.count_entries("journal"))
            worker.kill()
    assert not scenario.pending or (store.count_entries("journal") and store.count_entries("outbox"))


def interrupt_two_workers(scenario, store, source, kafka):
    """Suspend the worker that learns, so that the other's events stay in the inbox."""
    lines = scenario.content.splitlines()
    command = ["run", source, *store.options, "--assignments", "discarded.jsonl"]
    with start_drumlin(*command) as first, start_drumlin(*command) as second:
        wait_until(lambda: store.count_entries("workers") == 2)
        time.sleep(5)
        asyncio.run(append_to_topic(kafka, lines))
        wait_until(lambda: [view["events"] for view in store.read_views()] == [len(lines)])
        first.send_signal(signal.SIGSTOP)
        asyncio.run(append_to_topic(kafka, scenario.pending.splitlines()))
        time.sleep(2)  # If `second` is the learner, it waits for the other partition: the inbox fills too.
        first.kill()
        second.kill()
    assert store.count_entries("inbox")


def read_history(store, views):
    address = f"127.0.0.1:{find_free_port()}"

    def get_json(path):
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://{address}{path}") as response:
            return json.load(response)

    with start_drumlin("serve", "--state", store.address, "--http", address):
        wait_until(lambda: get_json("/v1/models"))
        return {view["model"]: get_json(f"/v1/models/{view['model']}/changes")["changes"] for view in views}


def record_store(scenario, store, kafka):
    """Build one store. Return its files, with the release's answers in `expected.json`."""
    options = [*store.options, *scenario.options]
    if scenario.source == "redis":
        source = f"redis://{store.client.get_connection_kwargs()['host']}:"
        source += f"{store.client.get_connection_kwargs()['port']}/0?stream={SOURCE_NAME}"
        interrupt_single_worker(scenario, store, source)
    elif scenario.source == "kafka":
        source = kafka.url(asyncio.run(kafka.create_topic(SOURCE_NAME, PARTITION_COUNT)))
        interrupt_two_workers(scenario, store, source, kafka)
    else:
        source = scenario.source
        Path(source).write_bytes(scenario.content)
        run_drumlin("run", source, *options, "--report-every", "1000", "--quiet")
    dump = store.dump()
    run_drumlin("export", "model.drumlin", *store.options)
    views = store.read_views()
    expected = {"views": views, "history": read_history(store, views)}
    if not all(view["warming_up"] for view in views):
        Path("probes.jsonl").write_bytes(encode_json_lines(scenario.probes))
        predictions = parse_json_lines(run_drumlin("predict", "probes.jsonl", *store.options))
        expected["labels"] = [prediction["cluster"] for prediction in predictions]
        keys = [view["key"] or "" for view in views if not view["warming_up"]]
        expected["clusterers"] = {
            key: summarize_history(models.load("model.drumlin", key)[-1]) for key in keys
        }

    def resume_run(prefix):
        sinks = [f"--{stream}={prefix}-{stream}.jsonl" for stream in ("assignments", "reports", "rejects")]
        idle_options = [] if scenario.source == source else ["--until-idle", "2s"]
        run_drumlin("run", source, *options, *sinks, *idle_options, "--quiet")
        output = {
            stream: parse_json_lines(Path(f"{prefix}-{stream}.jsonl").read_text())
            for stream in ("assignments", "reports", "rejects")
        }
        return output | {"views": store.read_views()}

    store.restore(dump)
    expected["resumed"] = resume_run("resumed")
    if scenario.source == "redis":
        append_to_stream(store.client, scenario.continuation.splitlines())
    elif scenario.source == "kafka":
        asyncio.run(append_to_topic(kafka, scenario.continuation.splitlines()))
    else:
        Path(source).write_bytes(scenario.content + scenario.continuation)
    expected["continued"] = resume_run("continued")
    return {
        f"{store.kind}/store": dump,
        f"{store.kind}/model.drumlin": Path("model.drumlin").read_bytes(),
        f"{store.kind}/expected.json": json.dumps(expected).encode(),
    }


def record_scenario(scenario):
    files = {
        "scenario.json": json.dumps({"source": scenario.source, "options": scenario.options}).encode(),
        "content": scenario.content,
        "pending": scenario.pending,
        "continuation": scenario.continuation,
        "probes.jsonl": encode_json_lines(scenario.probes),
    }
    for kind in ("sqlite", "redis"):
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.chdir(stack.enter_context(tempfile.TemporaryDirectory())))
            store = Store(kind, stack.enter_context(Redis("redis")))
            kafka = stack.enter_context(Kafka("kafka")) if scenario.source == "kafka" else None
            files |= record_store(scenario, store, kafka)
    return files


def record_library():
    """`to_state()` of each public model, pickled so that its types are exactly what a caller held."""
    rng = np.random.default_rng(2)

    def generate_indicators(rng, count):
        events = generate_categorical(rng, count)
        return [{value: 1 for value in event.values() if isinstance(value, str)} for event in events]

    def generate_unit(rng, count):
        return generate_numeric(rng, count, CENTERS / 20 + 0.15, 0.02)

    centers = [dict(zip("xyz", center, strict=True)) for center in (CENTERS / 20 + 0.15).tolist()]
    cases = {
        "peak": (models.PeakClusterer(seed=0), generate_numeric),
        "peak-early": (models.PeakClusterer(seed=0), generate_numeric),
        "peak-half-life": (models.PeakClusterer(seed=0, half_life=800), generate_numeric),
        "peak-timed": (models.PeakClusterer(seed=0, half_life=timedelta(minutes=20)), generate_numeric),
        "categorical": (models.CategoricalClusterer(seed=0), generate_indicators),
        "sofm": (models.SOFM((8, 8), seed=0), generate_numeric),
        "sofm-published": (models.SOFM((5, 5), seed=0, rule="published"), generate_unit),
        "quadratic": (models.QuadraticNeurons(centers), generate_unit),
        "quadratic-published": (models.QuadraticNeurons(centers, rule="published"), generate_unit),
        "art1": (models.ART1(vigilance=0.5), generate_indicators),
        "fuzzy-art": (models.FuzzyART(vigilance=0.7), generate_unit),
        "field-encoder": (models.FieldEncoder(), generate_mixed),
    }
    files = {}
    for name, (model, generate) in cases.items():
        events = generate_history(rng) if name == "peak" else generate(rng, 10 if "early" in name else 1200)
        for index, event in enumerate(events):
            model.learn_one(event, **({"t": float(index)} if name == "peak-timed" else {}))
        state, probes = model.to_state(), generate(rng, PROBE_COUNT)
        model = type(model).from_state(state)
        apply = model.transform_one if name == "field-encoder" else model.predict_one
        expected = {"class": type(model).__name__, "probes": probes, "outputs": list(map(apply, probes))}
        if hasattr(model, "changes"):
            expected["clusterer"] = summarize_history(model)
        files |= {f"{name}.pickle": pickle.dumps(state), f"{name}.json": json.dumps(expected).encode()}
    return files


def main():
    directory, scenarios = Path(sys.argv[1]).resolve(), create_scenarios()
    for name in sys.argv[2:] or [*scenarios, "library"]:
        files = record_library() if name == "library" else record_scenario(scenarios[name])
        write_archive(directory / f"{name}.tar.xz", files)


if __name__ == "__main__":
    main()
