"""Measure Drumlin's speed and print Markdown tables.

make bench                          # the table against the peers
make bench ARGS="dicts arrays"      # some of its rows
make bench ARGS="--data DIRECTORY"  # the realistic rows, on your own files
make bench ARGS="width latency"     # other measurements
"""

import argparse
import os
import platform
import secrets
import sys
from importlib import metadata
from pathlib import Path

from benchmarks.speed import (
    api,
    commands,
    dashboard,
    formats,
    kafka_logs,
    latency,
    library,
    realistic,
    startup,
    text,
    wheel,
    width,
)
from benchmarks.speed.context import BenchmarkContext, format_comparisons
from testkit.servers import MissingProgramError

REALISTIC_ROWS = {
    "sensor-dicts": realistic.compare_sensor_dicts,
    "sensor-arrays": realistic.compare_sensor_arrays,
    "json-logs": realistic.compare_json_logs,
    "kafka-logs": kafka_logs.compare_kafka_logs,
    "plain-logs": realistic.compare_plain_logs,
    "embeddings": realistic.compare_embeddings,
}
ROWS = REALISTIC_ROWS | {
    "dicts": library.compare_dicts,
    "arrays": library.compare_arrays,
    "arrays-32": library.compare_wide_arrays,
    "frames": library.compare_frames,
    "sofm": library.compare_sofm,
    "kafka-ceiling": commands.compare_kafka_ceiling,
    "avro": formats.compare_avro,
    "protobuf": formats.compare_protobuf,
    "files": commands.compare_files,
    "text": text.compare_text,
}
TABLES = {
    "width": width.measure_table,
    "latency": latency.measure_table,
    "api": api.measure_table,
    "dashboard": dashboard.measure_table,
    "startup": startup.measure_table,
    "wheel": wheel.measure_table,
}


def describe_machine():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next(
        (line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine()
    )
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("numba", "river", "scikit-learn"))
    return f"{cpu}, {os.cpu_count()} cores; Python {platform.python_version()}, {versions}"


def run_measurement(name, function, context):
    print(f"Measuring {name}", file=sys.stderr, flush=True)
    try:
        result = function(context)
        return result if isinstance(result, str) else list(result)
    except (MissingProgramError, ImportError) as error:
        print(f"Skipped {name}: {error}", file=sys.stderr)
        return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"rows: {', '.join(ROWS)}\ntables: {', '.join(TABLES)}")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10_000), help="default: a new one")
    parser.add_argument(
        "--scale", type=float, default=1.0, help="multiplies every size; 0.05 is a quick check"
    )
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIRECTORY",
        help="use its .csv, .jsonl and .log files, plain or .gz, in place of generated inputs.\n"
        "A `label` column or key is removed, and gives the ARI and the peer's k",
    )
    options = parser.parse_args()
    if options.data and not options.data.is_dir():
        parser.error(f"--data {options.data} is not a directory")
    names = options.names or list(REALISTIC_ROWS if options.data else ROWS)
    if unknown := [name for name in names if name not in ROWS | TABLES]:
        parser.error(f"{unknown[0]} is not one of: {', '.join(ROWS | TABLES)}")

    # An installed program has its bytecode. Without it, every command would first compile its imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print(f"{describe_machine()}. Seed {options.seed}, scale {options.scale:g}.\n", flush=True)
    with BenchmarkContext(options.seed, options.scale, options.data) as context:
        rows = [
            row for name in names if name in ROWS for row in run_measurement(name, ROWS[name], context) or []
        ]
        if rows:
            print(format_comparisons(rows), end="\n\n", flush=True)
        for name in names:
            if name in TABLES and (measure_table := run_measurement(name, TABLES[name], context)):
                print(measure_table, end="\n\n", flush=True)


main()
