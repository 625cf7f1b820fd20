"""What the measurements share: the seed, the sizes, the servers, the results and their tables."""

import contextlib
import functools
import itertools
import math
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from sklearn.metrics import adjusted_rand_score

from testkit.servers import Kafka, Redis

DRUMLIN = Path(sys.executable).with_name("drumlin")


class BenchmarkContext(contextlib.ExitStack):
    """Servers start on first use, and stop on exit."""

    def __init__(self, seed, scale, data_directory=None):
        super().__init__()
        self.seed = seed
        self.scale = scale
        self.data_directory = data_directory
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._numbers = itertools.count()

    def scale_count(self, events):
        """A scaled number of events, rounded to thousands."""
        return max(4000, int(round(events * self.scale, -3)))

    def scale_seconds(self, seconds):
        return max(2.0, seconds * self.scale)

    def generate_name(self):
        return f"bench-{next(self._numbers)}"

    @functools.cached_property
    def kafka(self):
        return self.enter_context(Kafka(self.directory / "kafka"))

    @functools.cached_property
    def redis(self):
        return self.enter_context(Redis(self.directory / "redis", config={"appendonly": "yes"}))


@dataclass
class Result:
    """`rate` is in events per CPU-second. A command's `startup` CPU seconds are not part of it."""

    name: str
    rate: float
    ari: float | None = None
    startup: float | None = None


@dataclass
class Comparison:
    path: str
    drumlin_result: Result
    peer_result: Result
    target: float
    input_name: str = ""

    @property
    def ratio(self):
        return self.drumlin_result.rate / self.peer_result.rate


def compute_ari(truth, labels):
    """Over the second half of the stream, so that no model is scored on its warm-up."""
    if truth is None:
        return None
    assert len(truth) == len(labels), f"{len(labels)} labels for {len(truth)} events"
    scored = slice(max(len(truth) // 2, len(truth) - 100_000), None)
    return adjusted_rand_score(truth[scored], labels[scored])


def format_rounded(number):
    return "-" if math.isnan(number) else f"{float(f'{number:.3g}'):,.0f}"


def format_table(header, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def format_comparisons(comparisons):
    def format_cells(result):
        return [format_rounded(result.rate), "-" if result.ari is None else f"{result.ari:.2f}"]

    def format_ratio_cells(row):
        target = f"{row.target:.2g}x"
        if math.isnan(row.ratio):
            return ["Too few events to tell from start-up", target]
        ratio = f"**{row.ratio:.2f}x**" if row.ratio < 10 else f"**{row.ratio:.0f}x**"
        return [ratio, target if row.ratio >= row.target else f"{target}, missed"]

    def format_startup(result):
        return "-" if result.startup is None else f"{result.startup:.1f}"

    rows = [
        [
            ": ".join(filter(None, [row.path, row.input_name])),
            *format_cells(row.drumlin_result),
            row.peer_result.name,
            *format_cells(row.peer_result),
            *format_ratio_cells(row),
            f"{format_startup(row.drumlin_result)} / {format_startup(row.peer_result)}",
        ]
        for row in comparisons
    ]
    rate = "Events per CPU-second"
    header = ["Path", rate, "ARI", "Against", rate, "ARI", "Ratio", "Target", "Start-up, not counted (CPU s)"]
    paragraphs = [format_table(header, rows)]
    for path, path_rows in itertools.groupby(
        (row for row in comparisons if row.input_name), lambda row: row.path
    ):
        if len(ratios := [row.ratio for row in path_rows if not math.isnan(row.ratio)]) > 1:
            paragraphs.append(f"{path}: median {statistics.median(ratios):.2f}x over {len(ratios)} inputs")
    return "\n\n".join(paragraphs)
