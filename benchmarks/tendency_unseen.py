"""Held-out window generators, written after the tendency tests were fixed.

A generator that leads to a change in the tests moves to `tendency_kinds`, and a new one replaces it here.
"""

import numpy as np
from numpy.random import Generator

from testkit.tendency_kinds import (
    WindowGenerator,
    add_missing_values,
    choose_width,
    draw_categories,
    draw_correlated,
    draw_gaussian,
    encode_one_hot,
    rotate_randomly,
)


def draw_student(rng: Generator, n_events: int) -> np.ndarray:
    return draw_correlated(rng, n_events) / np.sqrt(rng.chisquare(2, (n_events, 1)) / 2)


def draw_uniform_ball(rng: Generator, n_events: int) -> np.ndarray:
    X = draw_gaussian(rng, n_events)
    return X / np.linalg.norm(X, axis=1, keepdims=True) * rng.random((n_events, 1)) ** (1 / X.shape[1])


def draw_contaminated(rng: Generator, n_events: int) -> np.ndarray:
    X = draw_gaussian(rng, n_events)
    return np.where(rng.random((n_events, 1)) < 0.05, rng.uniform(-20, 20, X.shape), X)


def draw_zipf_tags(rng: Generator, n_events: int) -> np.ndarray:
    tags = np.zeros((n_events, 150))
    popularity = 1 / np.arange(1, 151)
    for row, count in enumerate(1 + rng.poisson(3, n_events)):
        tags[row, rng.choice(150, count, p=popularity / popularity.sum())] = 1
    return tags


def draw_long_tailed_categories(rng: Generator, n_events: int) -> np.ndarray:
    return encode_one_hot(np.minimum(rng.zipf(1.5, (n_events, 4)), 40) - 1)


def draw_missing_when_large(rng: Generator, n_events: int) -> np.ndarray:
    X = draw_correlated(rng, n_events)
    X[X[:, 0] + rng.normal(0, 0.5, n_events) > 0.5, 1:] = np.nan
    return X


def draw_replayed(rng: Generator, n_events: int) -> np.ndarray:
    """A consumer that restarts twice, and reads the last 15% again each time."""
    X = np.hstack([rng.gamma(2, size=(n_events, 2)), draw_categories(rng, n_events, 4)])
    fifth, replay_length = n_events // 5, int(0.15 * n_events)
    return np.vstack(
        [X[: 2 * fifth], X[2 * fifth - replay_length : 3 * fifth], X[3 * fifth - replay_length :]]
    )[:n_events]


def draw_bearings(rng: Generator, n_events: int) -> np.ndarray:
    """A bearing in whole degrees, and a speed in tenths."""
    return np.column_stack(
        [np.round(180 + np.degrees(rng.vonmises(0, 1, n_events))), np.round(rng.rayleigh(4, n_events), 1)]
    )


def draw_percentages(rng: Generator, n_events: int) -> np.ndarray:
    return np.round(100 * rng.binomial(17, 1 / (1 + np.exp(-0.8 * draw_correlated(rng, n_events)))) / 17, 1)


def draw_heartbeats(rng: Generator, n_events: int) -> np.ndarray:
    """Every seventh event is the same one."""
    X = np.hstack([rng.logistic(size=(n_events, 4)), draw_categories(rng, n_events, 2)])
    X[::7] = X[0]
    return X


def draw_sorted_laplace(rng: Generator, n_events: int) -> np.ndarray:
    return np.array(sorted(rng.laplace(size=(n_events, choose_width(rng))).tolist()))


def draw_trend(rng: Generator, n_events: int) -> np.ndarray:
    return draw_gaussian(rng, n_events) + np.linspace(0, 3, n_events)[:, None]


def draw_embeddings(rng: Generator, n_events: int) -> np.ndarray:
    X = rng.normal(size=(n_events, 128)) / np.arange(1, 129) ** 0.5 + 0.5
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def draw_centers(rng: Generator, labels: np.ndarray, separation: float) -> np.ndarray:
    """Random centres for the labels, the nearest two of them `separation` apart."""
    centers = rng.normal(size=(labels.max() + 1, choose_width(rng)))
    distances = np.linalg.norm(centers[:, None] - centers, axis=2)
    return centers[labels] * separation / distances[distances > 0].min()


def add_noise(rng: Generator, centers: np.ndarray, deviation: float | np.ndarray = 1) -> np.ndarray:
    return centers + deviation * rng.normal(size=centers.shape)


def draw_heavy_tailed_blobs(rng: Generator, n_events: int) -> np.ndarray:
    centers = draw_centers(rng, rng.integers(4, size=n_events), 8)
    return centers + rng.standard_t(3, centers.shape)


def draw_unequal_variance_blobs(rng: Generator, n_events: int) -> np.ndarray:
    labels = rng.integers(2, size=n_events)
    return add_noise(rng, draw_centers(rng, labels, 10), np.where(labels, 3, 0.3)[:, None])


def draw_moons(rng: Generator, n_events: int) -> np.ndarray:
    side, angle = rng.choice([-1, 1], n_events), rng.uniform(0, np.pi, n_events)
    return add_noise(rng, side[:, None] * np.column_stack([np.cos(angle) - 0.5, np.sin(angle) - 0.25]), 0.08)


def draw_topics(rng: Generator, n_events: int) -> np.ndarray:
    words = rng.dirichlet(np.full(200, 0.1), 6)
    return (rng.multinomial(8, words[rng.integers(6, size=n_events)]) > 0) * 1.0


def draw_survey(rng: Generator, n_events: int) -> np.ndarray:
    """Three kinds of respondent, twelve questions with four answers, and a fifth of them skipped."""
    odds = rng.dirichlet(np.ones(4), (3, 12))[rng.integers(3, size=n_events)].cumsum(axis=2)
    answers = np.eye(4)[(rng.random((n_events, 12, 1)) > odds[:, :, :3]).sum(axis=2)]
    answers[rng.random((n_events, 12)) < 0.2] = np.nan
    return answers.reshape(n_events, -1)


def draw_rare_flag_group(rng: Generator, n_events: int) -> np.ndarray:
    flags = rng.random((n_events, 64)) < 0.3
    flags[:, :5] |= rng.random((n_events, 1)) < 0.1
    return flags * 1.0


def draw_segments(rng: Generator, n_events: int) -> np.ndarray:
    """Customers of three kinds, sorted by kind, with a fifth of the rows sent twice."""
    kind = np.sort(rng.integers(3, size=n_events))
    channel = np.where(rng.random(n_events) < 0.7, kind, rng.integers(3, size=n_events))
    X = np.column_stack(
        [rng.lognormal(kind, 0.6), rng.poisson(2 + 2 * kind), encode_one_hot(channel[:, None])]
    )
    return np.repeat(X, 1 + (rng.random(n_events) < 0.2), axis=0)[:n_events]


def draw_work_shifts(rng: Generator, n_events: int) -> np.ndarray:
    """Three crews that take turns every 25 events, a thermometer that wanders, and two fresh readings."""
    crew = encode_one_hot(np.arange(n_events)[:, None] // 25 % 3)
    moving_average = np.convolve(rng.normal(size=n_events + 19), np.ones(20), "valid")
    return np.column_stack([crew, moving_average, rng.gumbel(size=(n_events, 2))])


def draw_order_lines(rng: Generator, n_events: int) -> np.ndarray:
    """Orders of a few lines, which share a region, a postage and a flag, and have a price each."""
    order = np.column_stack(
        [draw_categories(rng, n_events, 1), rng.gamma(3, size=n_events), rng.random(n_events) < 0.2]
    )
    return np.column_stack(
        [np.repeat(order, rng.geometric(0.25, n_events), axis=0)[:n_events], rng.lognormal(size=n_events)]
    )


def draw_cache_latencies(rng: Generator, n_events: int) -> np.ndarray:
    """Latencies in whole milliseconds, of which a quarter miss the cache, beside a size and a method."""
    latency = np.ceil(rng.lognormal(np.where(rng.random(n_events) < 0.25, 5.5, 2.5), 0.5))
    return np.column_stack([latency, rng.pareto(1.5, n_events), draw_categories(rng, n_events, 1)])


def draw_machine_readings(rng: Generator, n_events: int) -> np.ndarray:
    """Four machines that report in turn, beside a room temperature that rises and falls."""
    room = np.sin(np.arange(n_events) / 90 + rng.uniform(0, 6)) + rng.normal(0, 0.02, n_events)
    return np.column_stack([add_noise(rng, draw_centers(rng, np.arange(n_events) % 4, 6)), room])


def draw_visits(rng: Generator, n_events: int) -> np.ndarray:
    """Visits of about eight events, whose plan triples the amounts."""
    plan = np.repeat(rng.random(n_events) < 0.4, 1 + rng.poisson(7, n_events))[:n_events]
    return np.column_stack([plan, rng.lognormal(np.log(3) * plan, 0.6), rng.normal(size=n_events)])


def draw_rotas(rng: Generator, n_events: int) -> np.ndarray:
    """Two rotas that go round at their own pace, beside a category that is fresh each time."""
    turns = (
        (np.arange(n_events)[:, None] + rng.integers(n_events, size=2)) // rng.integers(70, 300, 2) % [3, 4]
    )
    return np.hstack([encode_one_hot(turns), draw_categories(rng, n_events, 1)])


def draw_prices(rng: Generator, n_events: int) -> np.ndarray:
    """A price in cents that moves by small steps, a traded amount, and a side."""
    price = np.round(100 * np.exp(rng.laplace(0, 0.002, n_events).cumsum()), 2)
    return np.column_stack([price, rng.pareto(2, n_events), rng.random(n_events) < 0.5])


def draw_smooth_readings(rng: Generator, n_events: int) -> np.ndarray:
    """Two smooth readings with a little noise, and a door that is opened now and then."""
    smooth = [np.convolve(rng.normal(size=n_events + 199), np.hanning(200), "valid") for _ in range(2)]
    door = np.cumsum(rng.random(n_events) < 0.01) % 2
    return np.column_stack([rng.normal(np.transpose(smooth), 0.3), door])


def draw_outages(rng: Generator, n_events: int) -> np.ndarray:
    """Four alarms that go off for a while, each at times of its own, beside a load."""
    is_active = np.cumsum(rng.random((n_events, 4)) < 0.004, axis=0) % 3 == 2
    return np.column_stack([is_active, rng.gamma(3, size=n_events)])


def draw_queue_lengths(rng: Generator, n_events: int) -> np.ndarray:
    """The lengths of two queues that are often empty, and the worker that took each job."""
    net = (rng.poisson(0.9, (n_events, 2)) - 1).cumsum(axis=0)
    return np.hstack([net - np.minimum.accumulate(net), draw_categories(rng, n_events, 1)])


def draw_symptoms(rng: Generator, n_events: int) -> np.ndarray:
    """Ten symptoms, each of which is common in one of three conditions and rare in the others."""
    return rng.random((n_events, 10)) < np.where(
        np.arange(10) % 3 == rng.integers(3, size=(n_events, 1)), 0.6, 0.1
    )


def draw_production_batches(rng: Generator, n_events: int) -> np.ndarray:
    """A line that makes one of three products for about 150 events, measured twice."""
    product = np.cumsum(np.arange(n_events) % rng.integers(120, 180) == 0) % 3
    return rng.normal(np.array([[0, 0], [6, 1], [2, 7]])[product])


def draw_sorted_species(rng: Generator, n_events: int) -> np.ndarray:
    """Two kinds of animal, sorted by kind and then by length, with a weight that follows the length."""
    kind = np.sort(rng.integers(2, size=n_events))
    length = np.sort(rng.normal(size=n_events) + 100 * kind) - 95 * kind
    return np.column_stack([length, rng.normal(length, 0.5)])


def draw_sorted_regions(rng: Generator, n_events: int) -> np.ndarray:
    """An export of five regions in turn, without their names, which differ in their mix of two categories."""
    regions = rng.dirichlet(np.full(4, 0.3), (5, 2))[np.sort(rng.integers(5, size=n_events))]
    return encode_one_hot((rng.random((n_events, 2, 1)) > regions.cumsum(axis=2)[:, :, :3]).sum(axis=2))


STRUCTURELESS: dict[str, WindowGenerator] = {
    "Student, 2 degrees": draw_student,
    "Pareto": lambda rng, n_events: rng.pareto(1.1, (n_events, choose_width(rng))),
    "left-skewed beta": lambda rng, n_events: rng.beta(5, 1, (n_events, choose_width(rng))),
    "rotated exponential": lambda rng, n_events: rotate_randomly(
        rng, rng.exponential(size=(n_events, choose_width(rng)))
    ),
    "shares that sum to 1": lambda rng, n_events: rng.dirichlet(np.ones(1 + choose_width(rng)), n_events),
    "uniform ball": draw_uniform_ball,
    "5% scattered outliers": draw_contaminated,
    "multinomial counts": lambda rng, n_events: rng.multinomial(
        60, rng.dirichlet(np.ones(1 + choose_width(rng))), n_events
    ),
    "unit embeddings, 128 wide": draw_embeddings,
    "a steady trend": draw_trend,
    "missing when large": draw_missing_when_large,
    "Zipf tags": draw_zipf_tags,
    "long-tailed categories": draw_long_tailed_categories,
    "mixed, partly replayed": draw_replayed,
    "bearings and speeds": draw_bearings,
    "rounded percentages": draw_percentages,
    "a repeated heartbeat": draw_heartbeats,
    "Laplace, sorted by one field": draw_sorted_laplace,
    "spread that grows with the mean": lambda rng, n_events: (
        rng.gamma(4, size=(n_events, 1)) * (3 + draw_gaussian(rng, n_events))
    ),
    "six flags with gaps": lambda rng, n_events: add_missing_values(
        rng, rng.random((n_events, 6)) < rng.uniform(0.05, 0.95, 6)
    ),
    "signed amounts, rare flags": lambda rng, n_events: np.hstack(
        [
            rng.normal(size=(n_events, 3)) * rng.lognormal(size=(n_events, 3)),
            rng.random((n_events, 20)) < 0.01,
        ]
    ),
    "crews in shifts, a wandering field": draw_work_shifts,
    "orders of several lines": draw_order_lines,
    "alarms at their own times": draw_outages,
    "queue lengths": draw_queue_lengths,
    "two rotas": draw_rotas,
    "prices and trades": draw_prices,
    "smooth readings and a door": draw_smooth_readings,
}

STRUCTURED: dict[str, WindowGenerator] = {
    "twelve blobs": lambda rng, n_events: add_noise(
        rng, draw_centers(rng, rng.integers(12, size=n_events), 6)
    ),
    "heavy-tailed blobs": draw_heavy_tailed_blobs,
    "one tight and one wide blob": draw_unequal_variance_blobs,
    "two moons": draw_moons,
    "Poisson mixture": lambda rng, n_events: rng.poisson(
        rng.uniform(1, 25, (3, 8))[rng.integers(3, size=n_events)]
    ),
    "rounded blobs, half missing": lambda rng, n_events: add_missing_values(
        rng, np.round(add_noise(rng, draw_centers(rng, rng.integers(3, size=n_events), 10))), 0.5
    ),
    "tags from six topics": draw_topics,
    "survey with skipped answers": draw_survey,
    "five flags in a tenth of the rows": draw_rare_flag_group,
    "sorted mixed segments with repeats": draw_segments,
    "cache hits and misses": draw_cache_latencies,
    "machines that report in turn": draw_machine_readings,
    "visits whose plan moves amounts": draw_visits,
    "symptoms of three conditions": draw_symptoms,
    "products in long batches": draw_production_batches,
    "sorted by kind, then by size": draw_sorted_species,
    "regions in turn, unnamed": draw_sorted_regions,
}
