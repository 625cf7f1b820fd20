"""Generators of windows, with and without structure, that the tendency tests were designed against.

Each takes a random generator and a number of events. Numeric windows have 2, 8 or 32 features.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

WindowGenerator = Callable[[Generator, int], np.ndarray]


def choose_width(rng: Generator) -> int:
    return int(rng.choice([2, 8, 32]))


def draw_gaussian(rng: Generator, n_events: int) -> np.ndarray:
    return rng.normal(size=(n_events, choose_width(rng)))


def draw_correlated(rng: Generator, n_events: int) -> np.ndarray:
    n_features = choose_width(rng)
    return 0.9 * rng.normal(size=(n_events, 1)) + 0.44 * rng.normal(size=(n_events, n_features))


def rotate_randomly(rng: Generator, X: np.ndarray) -> np.ndarray:
    return X @ np.linalg.qr(rng.normal(size=(X.shape[1], X.shape[1]))).Q


def encode_one_hot(codes: np.ndarray) -> np.ndarray:
    return np.hstack([np.eye(column.max() + 1)[column] for column in codes.T])


def draw_category_codes(rng: Generator, n_events: int, fields: int) -> np.ndarray:
    weights = [rng.dirichlet(np.full(rng.integers(2, 9), 2.0)) for _ in range(fields)]
    return np.column_stack([rng.choice(len(p), n_events, p=p) for p in weights])


def draw_categories(rng: Generator, n_events: int, fields: int = 8) -> np.ndarray:
    return encode_one_hot(draw_category_codes(rng, n_events, fields))


def draw_bits(rng: Generator, n_events: int) -> np.ndarray:
    return (rng.random((n_events, 64)) < rng.uniform(0.02, 0.6, 64)).astype(float)


def draw_mixed(rng: Generator, n_events: int) -> np.ndarray:
    flags = rng.random((n_events, 2)) < 0.3
    return np.hstack(
        [
            rng.lognormal(size=(n_events, 3)),
            rng.poisson(3, (n_events, 2)),
            draw_categories(rng, n_events, 3),
            flags,
        ]
    )


def add_missing_values(rng: Generator, X: np.ndarray, fraction: float = 0.2) -> np.ndarray:
    return np.where(rng.random(X.shape) < fraction, np.nan, X)


def add_duplicates(rng: Generator, X: np.ndarray) -> np.ndarray:
    """From 1% to 50% of the rows are copies of others, anywhere in the window."""
    copies = int(len(X) * rng.choice([0.01, 0.05, 0.2, 0.5]))
    X[:copies] = X[rng.integers(copies, len(X), copies)]
    return rng.permutation(X)


def repeat_in_bursts(rng: Generator, X: np.ndarray) -> np.ndarray:
    """One event in ten, or every event, comes as a burst of about 2 to 20."""
    is_burst = rng.random(len(X)) < rng.choice([0.1, 1])
    sizes = np.where(is_burst, 1 + rng.poisson(rng.choice([1, 5, 19]), len(X)), 1)
    return np.repeat(X, sizes, axis=0)[: len(X)]


def add_jitter(rng: Generator, X: np.ndarray) -> np.ndarray:
    return X + rng.choice([0.001, 0.02, 0.1]) * rng.normal(size=X.shape)


def flip_bits(rng: Generator, X: np.ndarray, fraction: float) -> np.ndarray:
    return np.abs(X - (rng.random(X.shape) < fraction))


def draw_zero_inflated(rng: Generator, n_events: int) -> np.ndarray:
    X = rng.lognormal(3, 0.5, (n_events, choose_width(rng)))
    X[:, :2] *= rng.random((n_events, 2)) > 0.35
    return X


def draw_autocorrelated(rng: Generator, n_events: int) -> np.ndarray:
    X = draw_gaussian(rng, n_events)
    for row in range(1, n_events):
        X[row] = 0.9 * X[row - 1] + 0.436 * X[row]
    return X


def draw_order_totals(rng: Generator, n_events: int) -> np.ndarray:
    price, quantity = np.round(rng.lognormal(2, 0.8, n_events), 2), rng.geometric(0.4, n_events)
    return np.column_stack([price, quantity, price * quantity])


def draw_heaped(rng: Generator, n_events: int) -> np.ndarray:
    X = np.round(rng.gamma(6, 7, (n_events, choose_width(rng))))
    return np.where(rng.random(X.shape) < 0.3, np.round(X / 10) * 10, X)


def draw_retry_storms(rng: Generator, n_events: int) -> np.ndarray:
    """Bursts of heavy-tailed length, with an independent latency in each event."""
    X = np.hstack([rng.lognormal(size=(n_events, 3)), rng.random((n_events, 4)) < 0.4])
    X = np.repeat(X, np.minimum(rng.zipf(2, n_events), n_events // 10), axis=0)[:n_events]
    return np.column_stack([X, rng.exponential(size=n_events)])


def draw_durations(rng: Generator, n_events: int) -> np.ndarray:
    """Three timings in integer milliseconds, clipped by a timeout, and their sum."""
    parts = np.minimum(np.ceil(rng.weibull(0.8, (n_events, 3)) * [5, 40, 200]), 500)
    return np.column_stack([parts, parts.sum(axis=1)])


def draw_blobs(
    rng: Generator, n_events: int, weights: tuple[float, ...] = (1, 1, 1), separation: float = 6
) -> np.ndarray:
    """Unit blobs on a ring, each `separation` from the next, in a random plane. Rows are sorted by blob."""
    n_clusters = len(weights)
    angles = (
        2 * np.pi * np.sort(rng.choice(n_clusters, n_events, p=np.divide(weights, sum(weights)))) / n_clusters
    )
    X = draw_gaussian(rng, n_events)
    X[:, :2] += (
        np.column_stack([np.cos(angles), np.sin(angles)]) * separation / (2 * np.sin(np.pi / n_clusters))
    )
    return rotate_randomly(rng, X)


def draw_bimodal_axis(rng: Generator, n_events: int) -> np.ndarray:
    X = draw_gaussian(rng, n_events)
    X[:, 0] += 5 * rng.integers(2, size=n_events)
    return X


def draw_elongated_clusters(rng: Generator, n_events: int) -> np.ndarray:
    X = draw_bimodal_axis(rng, n_events)
    X[:, 1:] *= 10
    return rotate_randomly(rng, X)


def draw_bit_prototypes(rng: Generator, n_events: int, n_clusters: int, noise: float) -> np.ndarray:
    return flip_bits(
        rng,
        (rng.random((n_clusters, 64)) < 0.3)[rng.integers(n_clusters, size=n_events)].astype(float),
        noise,
    )


def draw_latent_classes(
    rng: Generator, classes: np.ndarray, fields: int, levels: int, noise: float
) -> np.ndarray:
    """Codes: each class has its own value in each field, replaced by a random one at the rate `noise`."""
    typical = np.column_stack(
        [rng.permutation(max(levels, classes.max() + 1)) % levels for _ in range(fields)]
    )
    noisy = rng.random((len(classes), fields)) < noise
    return np.where(noisy, rng.integers(levels, size=noisy.shape), typical[classes])


def draw_shifted_by_category(rng: Generator, n_events: int) -> np.ndarray:
    group = rng.integers(2, size=n_events)
    return np.column_stack([draw_mixed(rng, n_events), group, rng.normal(2 * group)])


def draw_sessions(rng: Generator, n_events: int, length: int = 40) -> np.ndarray:
    """Three categories that hold for a session of about `length` events, and two numbers that do not."""
    context = np.repeat(draw_categories(rng, n_events, 3), rng.geometric(1 / length, n_events), axis=0)[
        :n_events
    ]
    return np.hstack([context, rng.lognormal(size=(n_events, 2))])


def draw_sorted_stores(rng: Generator, n_events: int, effect: float) -> np.ndarray:
    """Twenty stores, one after another, each of which moves a number by about `effect`."""
    store = np.sort(rng.integers(20, size=n_events))
    return np.column_stack([encode_one_hot(store[:, None]), rng.normal(effect * rng.normal(size=20)[store])])


def draw_slow_category_codes(rng: Generator, n_events: int) -> np.ndarray:
    """The codes of up to eight independent categories, each of which changes about five times."""
    changes = rng.random((n_events, rng.choice([2, 3, 8]))) < 5 / n_events
    return np.cumsum(changes * rng.integers(1, 4, size=changes.shape), axis=0) % 4


def draw_noisy_slow_categories(rng: Generator, n_events: int) -> np.ndarray:
    codes = draw_slow_category_codes(rng, n_events)
    return encode_one_hot(np.where(rng.random(codes.shape) < 0.2, rng.integers(4, size=codes.shape), codes))


def draw_bursts_across_release(rng: Generator, n_events: int) -> np.ndarray:
    """Bursts, beside a version that changes once."""
    return np.column_stack(
        [
            np.arange(n_events) > rng.uniform(0.1, 0.9) * n_events,
            repeat_in_bursts(rng, draw_categories(rng, n_events, 3)),
        ]
    )


def draw_sorted_classes(rng: Generator, n_events: int) -> np.ndarray:
    classes = np.sort(rng.integers(rng.integers(2, 5), size=n_events))
    return encode_one_hot(draw_latent_classes(rng, classes, rng.choice([2, 6]), 4, rng.choice([0, 0.3])))


def draw_rollouts(rng: Generator, n_events: int) -> np.ndarray:
    """Three features, each of which is switched on for more and more events, at a time of its own."""
    progress = (np.arange(n_events)[:, None] / n_events - rng.random(3)) / rng.uniform(0.01, 0.1, 3)
    return np.column_stack([rng.logistic(size=(n_events, 3)) < progress, rng.lognormal(size=n_events)])


def draw_sorted_regions(rng: Generator, n_events: int) -> np.ndarray:
    """An export of five regions in turn, without their names, which differ in their mix of two categories."""
    odds = rng.dirichlet(np.full(4, 0.3), (5, 2))[np.sort(rng.integers(5, size=n_events))].cumsum(axis=2)
    return encode_one_hot((rng.random((n_events, 2, 1)) > odds[:, :, :3]).sum(axis=2))


def draw_core_and_shell(rng: Generator, n_events: int) -> np.ndarray:
    X = rng.normal(size=(n_events, rng.choice([2, 3])))
    return rng.normal(
        6 * rng.integers(2, size=(n_events, 1)) * X / np.linalg.norm(X, axis=1, keepdims=True), 0.7
    )


STRUCTURELESS: dict[str, WindowGenerator] = {
    "Gaussian": draw_gaussian,
    "correlated Gaussian": draw_correlated,
    "rotated uniform": lambda rng, n_events: rotate_randomly(rng, rng.random((n_events, choose_width(rng)))),
    "correlated log-normal": lambda rng, n_events: np.exp(draw_correlated(rng, n_events)),
    "Poisson counts": lambda rng, n_events: rng.poisson(
        rng.choice([0.3, 2, 10, 50]), (n_events, choose_width(rng))
    ),
    "spike at zero": draw_zero_inflated,
    "clipped at a limit": lambda rng, n_events: np.minimum(draw_correlated(rng, n_events), 1),
    "one-hot categories": draw_categories,
    "bits of unequal frequency": draw_bits,
    "rows of unequal weight": lambda rng, n_events: (
        (rng.random((n_events, 64)) < rng.uniform(0.05, 0.5, (n_events, 1))) * 1.0
    ),
    "mixed, with gaps": lambda rng, n_events: add_missing_values(rng, draw_mixed(rng, n_events)),
    "numbers with duplicates": lambda rng, n_events: add_duplicates(rng, draw_gaussian(rng, n_events)),
    "bits with duplicates": lambda rng, n_events: add_duplicates(rng, draw_bits(rng, n_events)),
    "numbers in bursts": lambda rng, n_events: add_jitter(
        rng, repeat_in_bursts(rng, draw_gaussian(rng, n_events))
    ),
    "bits in bursts": lambda rng, n_events: flip_bits(
        rng, repeat_in_bursts(rng, draw_bits(rng, n_events)), 0.02
    ),
    "three categories in bursts": lambda rng, n_events: repeat_in_bursts(
        rng, draw_categories(rng, n_events, 3)
    ),
    "autocorrelated (0.9)": draw_autocorrelated,
    "price, quantity and total": draw_order_totals,
    "heaped at round numbers": draw_heaped,
    "retry storms": draw_retry_storms,
    "timings with a time-out": draw_durations,
    "categories in long sessions": draw_sessions,
    "five sessions in all": lambda rng, n_events: draw_sessions(rng, n_events, n_events // 5),
    "sorted by an idle category": lambda rng, n_events: draw_sorted_stores(rng, n_events, 0),
    "categories that seldom change": lambda rng, n_events: encode_one_hot(
        draw_slow_category_codes(rng, n_events)
    ),
    "slow categories with noise": draw_noisy_slow_categories,
    "bursts across a release": draw_bursts_across_release,
    "gradual rollouts": draw_rollouts,
    "random walks": lambda rng, n_events: draw_gaussian(rng, n_events).cumsum(axis=0),
}

STRUCTURED: dict[str, WindowGenerator] = {
    "three blobs": lambda rng, n_events: rng.permutation(draw_blobs(rng, n_events)),
    "three blobs, sorted": draw_blobs,
    "a 10% group": lambda rng, n_events: rng.permutation(draw_blobs(rng, n_events, (9, 1), 7)),
    "one axis only": draw_bimodal_axis,
    "parallel cigars": draw_elongated_clusters,
    "log-normal mixture": lambda rng, n_events: np.exp(draw_bimodal_axis(rng, n_events)),
    "blobs with 20% gaps": lambda rng, n_events: add_missing_values(
        rng, rng.permutation(draw_blobs(rng, n_events, separation=8))
    ),
    "bit prototypes, 30% flipped": lambda rng, n_events: draw_bit_prototypes(rng, n_events, 4, 0.3),
    "two tied categories": lambda rng, n_events: encode_one_hot(
        draw_latent_classes(rng, rng.integers(3, size=n_events), 2, 3, 0.3)
    ),
    "a category moves a number": draw_shifted_by_category,
    "groups beside long sessions": lambda rng, n_events: np.hstack(
        [draw_sessions(rng, n_events), draw_bimodal_axis(rng, n_events)]
    ),
    "twenty stores, sorted": lambda rng, n_events: draw_sorted_stores(rng, n_events, 2),
    "a core in a ring or shell": draw_core_and_shell,
    "latent classes, sorted": draw_sorted_classes,
    "six classes, half noise": lambda rng, n_events: encode_one_hot(
        draw_latent_classes(rng, rng.integers(6, size=n_events), 3, 6, 0.5)
    ),
}
