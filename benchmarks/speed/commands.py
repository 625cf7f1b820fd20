"""Whole commands against their peers: Kafka to Kafka with state in Redis, and files.

Each command runs on a short input and on a long one, and the rate is the difference in events over
the difference in the command's CPU time, each the minimum of a few runs.
The broker's and Redis's own time is not counted for anyone.
"""

import asyncio
import functools
import os
import shutil
import sys
import tempfile
from pathlib import Path

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer

from benchmarks.speed import inputs
from benchmarks.speed.context import DRUMLIN, Comparison, Result, compute_ari
from benchmarks.speed.processes import measure_command

SHORT_EVENTS = 3000
STARTUP_EVENTS = 50
REPEATS = 3
KAFKA_PATH = "Kafka to Kafka, state in Redis, reports on"
ROOT = Path(__file__).parents[2]


class Assignment(msgspec.Struct, gc=False):
    partition: int
    offset: int
    cluster: int


decode_assignment = msgspec.json.Decoder(Assignment).decode


def measure_marginal_rate(name, run_command, groups):
    """`run_command(events)` returns its CPU seconds and its labels. The first run may have to compile."""
    short_runs, long_runs = zip(
        *((run_command(SHORT_EVENTS), run_command(len(groups))) for _ in range(REPEATS)), strict=True
    )
    startup, seconds = (min(seconds for seconds, _ in runs) for runs in (short_runs, long_runs))
    labels = long_runs[-1][1]
    rate = (len(groups) - SHORT_EVENTS) / (seconds - startup) if seconds > startup else np.nan
    return Result(name, rate, None if labels is None else compute_ari(groups, labels), startup)


def build_peer_command(module, *arguments):
    return [sys.executable, "-m", f"{__package__}.peers.{module}", *map(str, arguments)]


def build_worker_arguments(context, name, source, destination):
    """Return the arguments of a Kafka-to-Kafka run with default settings."""
    reports = asyncio.run(context.kafka.create_topic())
    url = context.kafka.url
    outputs = ["--assignments", url(destination), "--reports", url(reports)]
    return ["run", url(source), "--name", name, "--state", context.redis.url, *outputs]


@functools.cache
def _get_input_topic(context, events):
    return inputs.create_filled_topic(
        context.kafka, inputs.to_messages(inputs.generate_blobs(context.seed, events)[0])
    )


async def _read_labels(kafka, topic, events):
    labels, read_count = np.full(events, -2), 0
    async with AIOKafkaConsumer(
        topic, bootstrap_servers=kafka.bootstrap, auto_offset_reset="earliest"
    ) as consumer:
        while read_count < events:
            fetched = await consumer.getmany(timeout_ms=10_000)
            assert fetched, f"only {read_count} of {events} assignments arrived"
            for records in fetched.values():
                assignments = [decode_assignment(record.value) for record in records]
                indices = [
                    assignment.offset * inputs.PARTITIONS + assignment.partition for assignment in assignments
                ]
                labels[indices] = [assignment.cluster for assignment in assignments]
                read_count += len(records)
    return labels


def _measure_on_kafka(context, name, build_command, events, writes_assignments=True):
    def run_command(count):
        destination = asyncio.run(context.kafka.create_topic(partitions=inputs.PARTITIONS))
        seconds, _ = measure_command(
            build_command(_get_input_topic(context, count), destination, count), cwd=ROOT
        )
        return seconds, asyncio.run(
            _read_labels(context.kafka, destination, count)
        ) if writes_assignments else None

    return measure_marginal_rate(
        name, run_command, inputs.generate_blobs(context.seed, context.scale_count(events))[1]
    )


@functools.cache
def measure_drumlin_on_kafka(context):
    def build_command(source, destination, _):
        return [
            DRUMLIN,
            *build_worker_arguments(context, context.generate_name(), source, destination),
            "--until-idle",
            "2s",
        ]

    return _measure_on_kafka(context, "Drumlin", build_command, 2_000_000)


def compare_kafka_ceiling(context):
    def build_command(source, destination, count):
        return build_peer_command(
            "bare_loop", context.kafka.bootstrap, source, destination, count, context.redis.url
        )

    peer_result = _measure_on_kafka(
        context, "A bare fetch and decode", build_command, 2_000_000, writes_assignments=False
    )
    return [Comparison(KAFKA_PATH, measure_drumlin_on_kafka(context), peer_result, 0.55)]


def _run_on_file(build_command, source):
    """Return the command's CPU seconds and its labels."""
    os.sync()  # Otherwise the command pays for flushing earlier writes.
    with tempfile.TemporaryDirectory(dir=source.parent) as outputs:
        destination = Path(outputs) / "assignments.jsonl"
        seconds, _ = measure_command(build_command(source, destination), cwd=ROOT)
        with destination.open("rb") as assignments:
            return seconds, [decode_assignment(line).cluster for line in assignments]


def _measure_on_file(context, name, build_command, suffix, header, lines, groups):
    directory = context.directory / context.generate_name()
    directory.mkdir()
    for count in (SHORT_EVENTS, len(groups)):
        (directory / f"{count}{suffix}").write_bytes(inputs.join_lines([*header, *lines[:count]]))

    result = measure_marginal_rate(
        name, lambda count: _run_on_file(build_command, directory / f"{count}{suffix}"), groups
    )
    shutil.rmtree(directory)
    return result


def _build_file_command(source, destination):
    return [DRUMLIN, "run", source, "--state", destination.with_suffix(".db"), "--assignments", destination]


def compare_files(context):
    rows, groups = inputs.generate_blobs(context.seed, context.scale_count(3_000_000))
    csv_lines = [msgspec.json.encode(row.tolist())[1:-1] for row in rows]
    formats = {
        "JSON Lines": (".jsonl", [], inputs.to_messages(rows)),
        "CSV": (".csv", [",".join(inputs.list_field_names()).encode()], csv_lines),
    }
    river = functools.partial(build_peer_command, "river_file")
    return [
        Comparison(
            f"A {name} file through the CLI",
            _measure_on_file(context, "Drumlin", _build_file_command, *file_format, groups),
            _measure_on_file(
                context,
                "River's reader + KMeans",
                river,
                *file_format,
                groups[: context.scale_count(250_000)],
            ),
            10,
        )
        for name, file_format in formats.items()
    ]


def _time_json_file(context, messages):
    source = context.directory / f"{context.generate_name()}.jsonl"
    source.write_bytes(inputs.join_lines(messages))
    return min(_run_on_file(_build_file_command, source) for _ in range(REPEATS))


@functools.cache
def _measure_startup(context):
    rows, _ = inputs.generate_blobs(context.seed, STARTUP_EVENTS, features=1, clusters=1)
    return _time_json_file(context, inputs.to_messages(rows))[0]


def measure_whole_json_file(context, messages, groups):
    """Count every event, the model's warm-up included. Only the cost of a trivial file is subtracted."""
    startup = _measure_startup(context)
    seconds, labels = _time_json_file(context, messages)
    rate = len(messages) / (seconds - startup) if seconds > startup else np.nan
    return Result("Drumlin", rate, compute_ari(groups, labels), startup)
