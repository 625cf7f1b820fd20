"""JSON logs from Kafka to Kafka, against a plain consumer with feature hashing and MiniBatchKMeans.

Every event counts, the model's warm-up included. Only the cost of a trivial topic is subtracted.
"""

import asyncio
from functools import partial

import numpy as np

from benchmarks.speed import commands, datasets, inputs
from benchmarks.speed.context import DRUMLIN, Comparison, Result, compute_ari
from benchmarks.speed.peers import hashing
from benchmarks.speed.processes import measure_command

EVENTS = 100_000
REPEATS = 2
TARGET_RATIO = 3


async def _create_topic(kafka, messages):
    """Like `inputs.create_filled_topic`, for messages of any size."""
    topic = await kafka.create_topic(partitions=inputs.PARTITIONS)
    async with inputs.create_producer(kafka) as producer:
        for index, message in enumerate(messages):
            await producer.send(topic, message, partition=index % inputs.PARTITIONS)
    return topic


def _build_drumlin_command(context, dataset, source, destination):
    arguments = commands.build_worker_arguments(context, context.generate_name(), source, destination)
    return [DRUMLIN, *arguments, "--until-idle", "1s"]


def _build_peer_command(context, dataset, source, destination):
    arguments = context.kafka.bootstrap, source, destination, len(dataset.events), dataset.cluster_count
    return commands.build_peer_command("confluent_hashing", *arguments)


def _time_command(context, dataset, source, build_command):
    """Return the least CPU seconds of REPEATS runs, and the ARI."""
    seconds = []
    for _ in range(REPEATS):
        destination = asyncio.run(context.kafka.create_topic(partitions=inputs.PARTITIONS))
        command = build_command(context, dataset, source, destination)
        seconds.append(measure_command(command, cwd=commands.ROOT)[0])
    labels = asyncio.run(commands._read_labels(context.kafka, destination, len(dataset.events)))
    return min(seconds), compute_ari(dataset.groups, labels)


def _time_commands(context, dataset):
    source = asyncio.run(_create_topic(context.kafka, dataset.events))
    return list(
        map(partial(_time_command, context, dataset, source), [_build_drumlin_command, _build_peer_command])
    )


def compare_kafka_logs(context):
    rows, _ = inputs.generate_blobs(context.seed, commands.STARTUP_EVENTS, features=1, clusters=1)
    trivial_dataset = datasets.Dataset("", inputs.to_messages(rows))
    _time_commands(context, trivial_dataset)  # It may have to compile.
    startups = [seconds for seconds, _ in _time_commands(context, trivial_dataset)]
    for dataset in datasets.load_json_logs(context, EVENTS):
        runs = zip(("Drumlin", hashing.NAME), _time_commands(context, dataset), startups, strict=True)
        results = [
            Result(
                name, len(dataset.events) / (seconds - startup) if seconds > startup else np.nan, ari, startup
            )
            for name, (seconds, ari), startup in runs
        ]
        yield Comparison(commands.KAFKA_PATH, *results, TARGET_RATIO, dataset.name)
