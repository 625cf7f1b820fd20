"""Error rates of the tendency verdict and its alerts. They do not depend on the machine.

python -m benchmarks.calibration verdicts     # false positives and power, beside Hopkins and the paper's rule
python -m benchmarks.calibration alerts       # false alerts, and the delay of true ones
"""

import argparse
import zlib
from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import beta

from benchmarks import tendency_unseen
from drumlin.models import assess_tendency
from drumlin.service.core.reporting.alerts import AlertRules
from drumlin.service.core.tendency_window import TendencyWindow
from testkit import tendency_kinds
from testkit.tendency_kinds import WindowGenerator

GENERATOR_SETS = {"designed against": tendency_kinds, "unseen": tendency_unseen}
STAGE_WINDOWS = 6  # Windows between one change and the next.


def generate_windows(
    name: str, generator: WindowGenerator, n_windows: int, n_events: int, seed: int
) -> Iterator[np.ndarray]:
    for index in range(n_windows):
        yield generator(np.random.default_rng([seed, zlib.crc32(name.encode()), index]), n_events).astype(
            float
        )


def run_hopkins_test(X: np.ndarray, rng: np.random.Generator) -> bool:
    """Hopkins's test at the 5% level, on a tenth of the standardised rows, with means in the gaps."""
    X = X[:, np.nanstd(X, axis=0) > 0]
    X = np.nan_to_num((X - np.nanmean(X, axis=0)) / np.nanstd(X, axis=0))
    m, d = len(X) // 10, X.shape[1]
    uniform_distances = cdist(rng.uniform(X.min(axis=0), X.max(axis=0), (m, d)), X).min(axis=1)
    sample_distances = np.partition(cdist(rng.choice(X, m, replace=False), X), 1, axis=1)[:, 1]
    u, w = (
        ((distances / uniform_distances.max()) ** d).sum()
        for distances in (uniform_distances, sample_distances)
    )
    return bool(beta.sf(u / (u + w), m, m) <= 0.05)


def measure_verdicts(n_windows: int, n_events: int, seed: int) -> None:
    for group in ("STRUCTURELESS", "STRUCTURED"):
        print(f"\n| {group.capitalize()} kind | Set | Drumlin | Hopkins | Paper |\n|---|---|--:|--:|--:|")
        for label, module in GENERATOR_SETS.items():
            for name, generator in getattr(module, group).items():
                outcomes = []
                for index, X in enumerate(generate_windows(name, generator, n_windows, n_events, seed)):
                    report = assess_tendency(X, index)
                    paper = report.curve is not None and report.curve.paper_verdict == "clustered"
                    hopkins = run_hopkins_test(X, np.random.default_rng(index))
                    outcomes.append((report.verdict == "clustered", hopkins, paper))
                rates = " | ".join(f"{share:.1%}" for share in np.mean(outcomes, axis=0))
                print(f"| {name} | {label} | {rates} |", flush=True)


def generate_alerts(stream: Iterator[np.ndarray]) -> Iterator[tuple[int, str]]:
    """Yield each alert with its window index. Widths vary, so each window gets a new sample."""
    rules = AlertRules()
    for index, X in enumerate(stream):
        window = TendencyWindow(index)
        window.add_rows(X, [f"x{column}" for column in range(X.shape[1])])
        for alert in rules.observe_tendency(window.take_sample().assess_tendency()):
            yield index, alert.name


def measure_alerts(n_windows: int, n_events: int, seed: int) -> None:
    nulls = tendency_kinds.STRUCTURELESS | tendency_unseen.STRUCTURELESS
    false_alert_counts = {
        name: len(list(generate_alerts(generate_windows(name, generator, n_windows, n_events, seed + 1))))
        for name, generator in nulls.items()
    }
    print(
        f"False alerts: {sum(false_alert_counts.values())} in {n_windows * len(nulls):,} null windows",
        flush=True,
    )
    print("".join(f"  {name}: {index}\n" for name, index in false_alert_counts.items() if index), end="")

    delays: Counter[str] = Counter()
    structured = tendency_kinds.STRUCTURED | tendency_unseen.STRUCTURED
    for (name, generator), (null_name, null_generator) in zip(
        structured.items(), nulls.items(), strict=False
    ):
        stages = [(null_name, null_generator), (name, generator)] * 3 + [(null_name, null_generator)]
        stream = (
            X
            for n, stage in enumerate(stages)
            for X in generate_windows(*stage, STAGE_WINDOWS, n_events, seed + 2 + n)
        )
        fired = list(generate_alerts(stream))
        for stage in range(1, len(stages)):
            stage_alerts = [
                (index % STAGE_WINDOWS + 1, alert)
                for index, alert in fired
                if index // STAGE_WINDOWS == stage
            ]
            expected = "structure_gained" if stage % 2 else "structure_lost"
            fired_once = [alert for _, alert in stage_alerts] == [expected]
            delays[
                f"{expected} once, after {stage_alerts[0][0]} windows"
                if fired_once
                else f"{name}: got {stage_alerts}"
            ] += 1
    print("".join(f"{index:4} x {outcome}\n" for outcome, index in sorted(delays.items())), end="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["verdicts", "alerts"])
    parser.add_argument("--windows", type=int, default=200, help="for each kind")
    parser.add_argument("--events", type=int, default=1000, help="in each window")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    {"verdicts": measure_verdicts, "alerts": measure_alerts}[options.measure](
        options.windows, options.events, options.seed
    )


if __name__ == "__main__":
    main()
