"""The inputs of the rows on realistic data: generated, or the files in the directory that `--data` names."""

import gzip
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd

from benchmarks.speed import generators
from testkit.streams import STREAMS, generate

LABEL_FIELD = "label"
DEFAULT_CLUSTER_COUNT = 8


class Dataset(NamedTuple):
    """`groups` is None for a file without labels."""

    name: str
    events: Any
    groups: Any = None

    @property
    def cluster_count(self):
        """The k that a peer is given."""
        return DEFAULT_CLUSTER_COUNT if self.groups is None else len(set(self.groups))


def _list_files(context, suffix):
    return sorted(
        path for path in context.data_directory.iterdir() if path.name.removesuffix(".gz").endswith(suffix)
    )


def _read_lines(path):
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        return [line for line in file.read().splitlines() if line.strip()]


def _read_table(path):
    table = pd.read_csv(path)
    groups = table.pop(LABEL_FIELD).to_numpy() if LABEL_FIELD in table else None
    rows = np.ascontiguousarray(table.select_dtypes(["number", "bool"]).fillna(0), dtype=float)
    return Dataset(path.name, rows, groups)


def _read_tables(context, are_embeddings):
    """A table holds embeddings if its rows have unit length."""
    return [
        dataset
        for dataset in map(_read_table, _list_files(context, ".csv"))
        if np.allclose(np.linalg.norm(dataset.events, axis=1), 1, atol=0.05) == are_embeddings
    ]


def _read_json_log(path):
    events = list(map(msgspec.json.decode, _read_lines(path)))
    is_labelled = all(LABEL_FIELD in event for event in events)
    groups = [event.pop(LABEL_FIELD) for event in events] if is_labelled else None
    return Dataset(path.name, list(map(msgspec.json.encode, events)), groups)


def load_sensor_streams(context, event_count, feature_counts):
    """Events are the rows of an array."""
    if context.data_directory:
        return _read_tables(context, are_embeddings=False)
    count = context.scale_count(event_count)
    return [
        Dataset(f"sensors, {width} features", *generators.generate_sensor_stream(context.seed, count, width))
        for width in feature_counts
    ]


def load_json_logs(context, event_count):
    """Events are JSON messages, as bytes."""
    if context.data_directory:
        return list(map(_read_json_log, _list_files(context, ".jsonl")))
    count = context.scale_count(event_count)
    return [
        *(
            Dataset(f"audit log, {types} types", *generators.generate_json_log(context.seed, count, types))
            for types in (20, 200)
        ),
        *(Dataset(name, *generate(name, count, context.seed)) for name in STREAMS),
    ]


def load_plain_logs(context, event_count):
    """Events are strings."""
    if context.data_directory:
        return [
            Dataset(path.name, [line.decode(errors="replace") for line in _read_lines(path)])
            for path in _list_files(context, ".log")
        ]
    count = context.scale_count(event_count)
    return [
        Dataset(f"{templates} templates", *generators.generate_log_messages(context.seed, count, templates))
        for templates in (20, 200)
    ]


def load_embeddings(context, event_count):
    """Events are the rows of an array."""
    if context.data_directory:
        return _read_tables(context, are_embeddings=True)
    return [
        Dataset(
            "384 dimensions", *generators.generate_embeddings(context.seed, context.scale_count(event_count))
        )
    ]
