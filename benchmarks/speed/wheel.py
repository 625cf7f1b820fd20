"""The first runs after installing the wheel, on inputs that its build did not see."""

import time

import numpy as np

from benchmarks.speed import generators, inputs
from benchmarks.speed.context import format_table
from testkit.installation import Installation, build_wheel
from testkit.streams import generate

EVENT_COUNT = 5000
DATAFRAME_SCRIPT = """
from pyarrow import csv
from drumlin.models import EventClusterer, PeakClusterer
for model in (EventClusterer(), PeakClusterer()):
    model.fit_predict(csv.read_csv("sensors.csv"))
"""


def _write_inputs(directory, seed):
    """Return the names of the files."""
    log_messages, _ = generators.generate_log_messages(seed, EVENT_COUNT)
    files = {
        "payments.jsonl": generate("payments", EVENT_COUNT, seed)[0],
        "audit.jsonl": generators.generate_json_log(seed, EVENT_COUNT)[0],
        "service.log": list(map(str.encode, log_messages)),
    }
    for name, lines in files.items():
        (directory / name).write_bytes(inputs.join_lines(lines))
    rows, _ = generators.generate_sensor_stream(seed, EVENT_COUNT)
    header = ",".join(inputs.list_field_names(rows.shape[1]))
    np.savetxt(directory / "sensors.csv", rows, "%.3f", ",", header=header, comments="")
    return [*files, "sensors.csv"]


def measure_table(context):
    start = time.perf_counter()
    wheel = build_wheel(context.directory / "dist")
    rows = [
        [
            f"Building the wheel, of {wheel.stat().st_size / 1e6:.1f} MB",
            f"{time.perf_counter() - start:.0f} s",
            "",
        ]
    ]
    installation = Installation(
        str(wheel), context.directory / "installation", "--compile-bytecode"
    )  # As pip does.
    commands = {
        f"`drumlin run {name}`": ["drumlin", "run", name, "--assignments", f"{name}.out"]
        for name in _write_inputs(installation.directory, context.seed)
    }
    commands["`fit_predict` on a dataframe"] = ["python", "-c", DATAFRAME_SCRIPT]
    for name, command in commands.items():
        start = time.perf_counter()
        installation.run_program(*command)
        seconds, kernel_paths = time.perf_counter() - start, installation.list_cached_kernels()
        compiled_names = sorted(path.stem.rpartition("-")[0] for path in kernel_paths)
        rows.append([name, f"{seconds:.1f} s", ", ".join(compiled_names) or "None"])
        for path in kernel_paths:  # So that the next command is a first run too.
            path.unlink()
    return format_table([f"First run, {EVENT_COUNT:,} events", "Wall time", "Kernels compiled"], rows)
