"""Wall time to start: the help text, a first run in a checkout, and a small file once compiled."""

import os
import statistics

from benchmarks.speed import inputs
from benchmarks.speed.context import DRUMLIN, format_table
from benchmarks.speed.processes import measure_command

SMALL_FILE_EVENTS = 2000
REPEATS = 5


def measure_table(context):
    source = context.directory / "small.jsonl"
    source.write_bytes(
        inputs.join_lines(inputs.to_messages(inputs.generate_blobs(context.seed, SMALL_FILE_EVENTS)[0]))
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(context.directory / context.generate_name())}

    def time_run(environment):
        return measure_command(
            [DRUMLIN, "run", source, "--state", context.directory / f"{context.generate_name()}.db"],
            env=environment,
        )[1]

    first_seconds = time_run(environment)
    compiled_seconds = statistics.median(time_run(environment) for _ in range(REPEATS))
    help_seconds = statistics.median(measure_command([DRUMLIN, "--help"])[1] for _ in range(REPEATS))
    rows = [
        ["`drumlin --help`", f"{help_seconds:.2f} s", "0.3 s"],
        [f"A file of {SMALL_FILE_EVENTS:,} events", f"{compiled_seconds:.2f} s", "2 s"],
        ["The same in a checkout with an empty kernel cache", f"{first_seconds:.1f} s", "15 s"],
    ]
    return format_table(["Start-up", "Measured", "Target"], rows)
