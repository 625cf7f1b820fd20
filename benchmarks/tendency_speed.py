"""The time of one tendency report, and of an ART1 sweep beside artlib's C++ one (`pip install artlib`).

python -m benchmarks.tendency_speed
"""

import argparse
import importlib.util
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from drumlin.models import ART1, CategoricalClusterer, assess_tendency
from drumlin.models.tendency.vigilance_curve import VIGILANCES
from drumlin.service.core.tendency_window import TendencyWindow
from testkit import tendency_kinds as kinds

N_EVENTS = 1000


def measure_median_ms(function: Callable[[], object], repeats: int) -> float:
    """CPU time, after one call that compiles."""
    function()
    times = []
    for _ in range(repeats):
        started = time.process_time()
        function()
        times.append(1000 * (time.process_time() - started))
    return statistics.median(times)


def measure_reports(rng: np.random.Generator, repeats: int) -> None:
    groups = 6 * rng.normal(size=(4, 32))[rng.integers(4, size=N_EVENTS)]
    windows = {
        "32 numbers, unimodal": (rng.normal(size=(N_EVENTS, 32)), 50),
        "32 numbers, four groups": (rng.normal(groups), 50),
        "64 bits, independent": (kinds.draw_bits(rng, N_EVENTS), 200),
        "64 bits, four groups": (kinds.draw_bit_prototypes(rng, N_EVENTS, 4, 0.1), 200),
    }
    print("| Report on 1,000 events | ms | Target |\n|---|--:|--:|")
    for name, (X, target) in windows.items():
        print(f"| {name} | {measure_median_ms(partial(assess_tendency, X), repeats):.0f} | {target} |")


def measure_streams(rng: np.random.Generator) -> None:
    batches = rng.normal(size=(500, 2000, 8))
    columns = [f"x{column}" for column in range(8)]

    def assess_period() -> None:
        window = TendencyWindow()
        for index in range(7500):
            window.add_rows(batches[index % len(batches)], columns)
        window.take_sample().assess_tendency()

    print(f"\nSample and test 30 s at 500,000 events a second: {measure_median_ms(assess_period, 1):.0f} ms")
    rows = kinds.encode_one_hot(kinds.draw_latent_classes(rng, rng.integers(8, size=100_000), 8, 6, 0.1))

    def cluster_rows() -> None:
        model = CategoricalClusterer()
        for _ in range(20):
            for start in range(0, len(rows), 1000):
                model.label_and_learn_many(rows[start : start + 1000])

    rate = 2e9 / measure_median_ms(cluster_rows, 1)
    print(f"CategoricalClusterer, 8 fields of 6 values: {rate:,.0f} events a CPU-second")


def measure_sweeps(rng: np.random.Generator, repeats: int) -> None:
    from artlib.optimized.backends.cpp.ART1 import ART1 as Peer

    def run_drumlin(X: np.ndarray, vigilance: float) -> int:
        model = ART1(vigilance)
        model.learn_many(X)
        return model.n_clusters

    def run_artlib(X: np.ndarray, vigilance: float) -> int:
        return Peer(rho=vigilance, L=2.0).fit(X).n_clusters

    print("\n| Sweep of 1,000 x 64 bits | Categories | ms | artlib's categories | ms | Ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, bits in (
        ("independent", kinds.draw_bits(rng, N_EVENTS)),
        ("four groups", kinds.draw_bit_prototypes(rng, N_EVENTS, 4, 0.1)),
    ):
        # artlib wants complement-coded rows, and scales vigilance otherwise, so steps are matched by count.
        X = np.hstack([bits[:, :32], 1 - bits[:, :32]])
        counts = {vigilance: run_artlib(X, vigilance) for vigilance in np.arange(1, 65) / 64}
        own_vigilances = VIGILANCES[1:-1]
        matched = [
            min(counts, key=lambda rho, step=step: abs(counts[rho] - run_drumlin(X, step)))
            for step in own_vigilances
        ]
        cells = []
        for sweep, vigilances in ((run_drumlin, own_vigilances), (run_artlib, matched)):

            def run_sweep(sweep=sweep, vigilances=vigilances, X=X) -> int:
                return sum(sweep(X, vigilance) for vigilance in vigilances)

            cells += [run_sweep(), measure_median_ms(run_sweep, repeats)]
        own_m, own_ms, peer_m, peer_ms = cells
        print(f"| {name} | {own_m} | {own_ms:.1f} | {peer_m} | {peer_ms:.1f} | {peer_ms / own_ms:.0f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=15)
    repeats, rng = parser.parse_args().repeats, np.random.default_rng()
    measure_reports(rng, repeats)
    measure_streams(rng)
    if importlib.util.find_spec("artlib"):
        measure_sweeps(rng, repeats)
    else:
        print("\nartlib is not installed, so the sweep was not compared.")


if __name__ == "__main__":
    main()
