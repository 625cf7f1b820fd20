"""Compiles the kernels ahead of time: `python -m drumlin.service.cli.precompile`.

numba compiles a kernel for the argument types of its calls, so this runs the models and the commands on
generated events.
"""

import argparse
import csv
import os
import random
import shutil
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, redirect_stdout
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np

from ... import models
from ...models.arrays import FloatArray
from ...models.kernel_cache import BUNDLE_DIRECTORY_NAME, CACHE_DIRECTORY_NAME
from ...models.kernel_targets import list_supported_targets
from .app import run_command
lazy from .. import demo

EVENT_COUNT = 6000
START_TIME = 1_750_000_000
WIDE_FIELD_COUNT = 100  # Enough for a projection.
FLAG_COUNT = 12
# Those that need `PeakClusterer` come last, when the other process has compiled most of it.
INPUT_FILES = (
    "plain.log",
    "logs.jsonl",
    "categories.jsonl",
    "types.jsonl",
    "mixed.jsonl",
    "wide.jsonl",
    "numbers.csv",
)
COMMANDS = (
    *(
        f"run {name} --assignments out.jsonl --reports out.jsonl --rejects out.jsonl --quiet"
        for name in INPUT_FILES
    ),
    *(f"run {name} --target-clusters 2 --quiet" for name in INPUT_FILES),
    *(f"predict {name} --name {Path(name).stem}" for name in INPUT_FILES),
    "run mixed.jsonl --name keyed --by currency --with-event --assignments out.jsonl --quiet",
    "run mixed.jsonl --name decayed --half-life 1h --ignore channel --quiet",
    "tendency array.json",
    "tendency categories.jsonl",
    f"demo --rate 1000000 --events {demo.SCENARIO_EVENTS}",
)


def compile_kernels(numba_settings: dict[str, str]) -> None:
    """Fill the kernel cache, in two processes."""
    # A variable such as DRUMLIN_STATE would direct the commands at the user's own servers.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DRUMLIN_")}
    environment |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"} | numba_settings

    def run_workloads(*names: str) -> None:
        script = f"import {__spec__.name} as precompile" + "".join(f"; precompile.{name}()" for name in names)
        process = subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, text=True
        )
        if process.returncode:
            raise SystemExit(f"Compiling the kernels failed:\n{process.stderr}")

    with ThreadPoolExecutor() as executor:
        clusterer_run = executor.submit(run_workloads, "run_peak_clusterer")
        run_workloads("run_other_models", "run_commands")
        clusterer_run.result()


def build_bundle(target: str) -> None:
    """Add the kernels for LLVM's CPU name `target` to this package's bundle."""
    with TemporaryDirectory() as directory:
        compile_kernels({"NUMBA_CPU_NAME": target, "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": directory})
        cache = Path(directory, CACHE_DIRECTORY_NAME)
        cache.mkdir(exist_ok=True)  # It is missing if the bundle already had every kernel.
        shutil.copytree(cache, Path(__file__).parents[2] / BUNDLE_DIRECTORY_NAME, dirs_exist_ok=True)


def _generate_rows(feature_count: int) -> FloatArray:
    rng = np.random.default_rng(0)
    centers = rng.normal(0, 6, (4, feature_count))
    return rng.normal(rng.choice(centers, EVENT_COUNT))


def _call_learning_methods(model: Any, rows: FloatArray) -> None:
    model.learn_many(rows)
    model.predict_many(rows)
    event = dict(enumerate(rows[0].tolist()))
    model.learn_one(event)
    model.predict_one(event)


def run_peak_clusterer() -> None:
    rows, wide_rows = _generate_rows(4), _generate_rows(WIDE_FIELD_COUNT)
    unit_rows = wide_rows / np.linalg.norm(wide_rows, axis=1, keepdims=True)
    drifting_rows = rows + np.linspace(0, 30, len(rows))[:, None]
    autocorrelated_rows = rows.cumsum(axis=0)
    for table in (rows, wide_rows, unit_rows, drifting_rows, autocorrelated_rows):
        _call_learning_methods(models.PeakClusterer(seed=0), table)
    models.PeakClusterer(seed=0).fit_predict(rows)


def run_other_models() -> None:
    rows = _generate_rows(FLAG_COUNT)[:1000]
    flags = (rows > 0).astype(np.float64)
    _call_learning_methods(models.SOFM(seed=0), rows)
    _call_learning_methods(models.QuadraticNeurons([dict(enumerate(row)) for row in rows[:4].tolist()]), rows)
    for model in (models.ART1(), models.FuzzyART(), models.CategoricalClusterer()):
        _call_learning_methods(model, flags)
    for table in (rows, flags):
        models.assess_tendency(table)


def run_commands() -> None:
    with TemporaryDirectory() as directory, chdir(directory), Path("stdout").open("w") as stdout:
        _write_inputs(list(islice(demo.events(), EVENT_COUNT)))
        for command in COMMANDS:
            with redirect_stdout(stdout):
                if exit_code := run_command(command.split()):
                    raise SystemExit(f"`drumlin {command}` exited with {exit_code}")


def _write_inputs(events: list[dict[str, Any]]) -> None:
    rows = [[event[name] for name in demo.NUMERIC_FIELDS] for event in events]
    with Path("numbers.csv").open("w", newline="") as file:
        csv.writer(file).writerows([demo.NUMERIC_FIELDS, *rows])
    records: defaultdict[str, list[Any]] = defaultdict(list)
    rng = random.Random(0)
    for index, (event, row) in enumerate(zip(events, rows, strict=True)):
        channel, currency = event["channel"], event["currency"]
        optional = {"detail": {"vector": row, "tags": [channel], "email": "a@example.com"}}
        mixed = event | {"timestamp": START_TIME + index} | (optional if index % 3 else {"amount": None})
        records["mixed"].append(mixed)
        vector = [row[column % len(row)] + rng.random() for column in range(WIDE_FIELD_COUNT)]
        records["wide"].append({"vector": vector})
        records["categories"].append({"kind": channel, "route": f"/{channel}", channel: currency})
        note = {f"{currency}_note": "late"} if index % 2 else {}  # A lone key is tested on the other values.
        typed = {"kind": currency, "unit": currency, f"{currency}_size": row[0], "age": row[3]}
        records["types"].append(typed | note)
        records["logs"].append({"message": f"{channel} request {index} from 10.0.0.{index % 250}"})
    for name, items in records.items():
        Path(f"{name}.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(items) + b"not JSON\n")
    Path("plain.log").write_text(
        "".join(f"2026-01-01 00:00:00 INFO {record['message']}\n" for record in records["logs"])
    )
    Path("array.json").write_bytes(msgspec.json.encode(events))


def main() -> None:
    parser = argparse.ArgumentParser(description="Compile the kernels for this CPU, into the cache.")
    parser.add_argument(
        "--bundle",
        choices=["best", "all"],
        help="compile into the installed package, for the best or for all instruction set levels of this CPU",
    )
    bundle = parser.parse_args().bundle
    if bundle is None:
        compile_kernels({})
    else:
        for target in list_supported_targets()[: 1 if bundle == "best" else None]:
            build_bundle(target)


if __name__ == "__main__":
    main()
