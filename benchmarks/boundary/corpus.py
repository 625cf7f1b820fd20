"""Random labelled data sets: mixtures, single modes, plane shapes and curved manifolds."""

import numpy as np
from scipy.signal import lfilter
from scipy.spatial import cKDTree

from testkit.generated import HUMPS

MIN_ROWS, MAX_ROWS = 32, 4096
WIDTHS = [1, 2, 2, 2, 2, 2, 2, 3, 3, 4, 5, 6, 8, 10, 13, 16, 24, 32, 64]


def draw_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def draw_rotation(rng, width):
    return np.linalg.qr(rng.normal(size=(width, width)))[0]


def draw_ball(rng, size, width):
    directions = rng.normal(size=(size, width))
    radii = np.sqrt(width + 2) * rng.random((size, 1)) ** (1 / width)
    return directions / np.linalg.norm(directions, axis=1, keepdims=True) * radii


def draw_banana(rng, size, width):
    points = rng.normal(size=(size, width))
    points[:, -1] += rng.uniform(0.2, 0.8) * (points[:, 0] ** 2 - 1) * (width > 1)
    return points


def draw_sparse_counts(rng, size, width):
    points = rng.normal(size=(size, width))
    points[:, ::2] = rng.random((size, (width + 1) // 2)) < rng.uniform(0.1, 0.6)
    return points


def draw_radial(rng, size, width):
    """A uniform direction and a radius whose law ignores the width, which gives a sharp peak."""
    directions = rng.normal(size=(size, width))
    radii = (rng.random(size), np.abs(rng.normal(size=size)), rng.gamma(2, 0.4, size))[rng.integers(3)]
    return directions / np.linalg.norm(directions, axis=1, keepdims=True) * radii[:, None] * np.sqrt(width)


UNIMODAL = HUMPS | {
    "radial": draw_radial,
    "ball": draw_ball,
    "banana": draw_banana,
    "flags": draw_sparse_counts,
    "laplace": lambda rng, size, width: rng.laplace(0, 0.7, (size, width)),
    "exponential": lambda rng, size, width: rng.exponential(size=(size, width)),
    "beta": lambda rng, size, width: 4 * rng.beta(*rng.uniform(1, 3, 2), (size, width)),
}


def join_groups(rng, groups, noise_share=0.0):
    points = np.concatenate(groups)
    labels = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    low, high = points.min(axis=0), points.max(axis=0)
    noise = rng.uniform(low, high, (int(noise_share * len(points)), points.shape[1]))
    order = rng.permutation(len(points) + len(noise))
    return np.concatenate([points, noise])[order], np.append(labels, np.full(len(noise), -1))[order]


def draw_noise_share(rng):
    return rng.uniform(0.01, 0.15) * (rng.random() < 0.25)


def draw_unimodal(rng, row_count):
    width = rng.choice(WIDTHS)
    points = UNIMODAL[rng.choice([*UNIMODAL, "normal", "uniform"])](rng, row_count, width)
    if rng.random() < 0.4:
        points = points * rng.uniform(0.1, 1, width) @ draw_rotation(rng, width)
    return points, np.zeros(row_count, int)


def draw_independent_fields(rng, row_count):
    """Groups that differ in one field. Each other field has a distribution of its own, and no structure."""
    laws = rng.choice(["normal", "uniform", "uniform", "exponential", "gamma", "beta"], rng.integers(1, 7))
    labels = rng.integers(rng.integers(1, 4), size=row_count)
    fields = [UNIMODAL[law](rng, row_count, 1) for law in laws]
    if rng.random() < 0.5:
        return np.column_stack([*fields, rng.normal(labels * draw_log_uniform(rng, 7, 60))]), labels
    amounts = rng.lognormal(labels * rng.uniform(1.5, 6), rng.uniform(0.03, 0.2))
    return np.column_stack([*fields, amounts]), labels


def draw_mixture(rng, row_count):
    """Each component is pushed outwards until it is `min_separation` deviations from all the others."""
    width = rng.choice(WIDTHS)
    count = int(draw_log_uniform(rng, 2, max(2.1, min(50, row_count / 18))) + 0.5)
    kind = rng.choice(
        ["normal"] * 14
        + [
            "radial",
            "radial",
            "exponential",
            "student",
            "gamma",
            "laplace",
            "uniform",
            "ball",
            "ball",
            "banana",
        ]
    )
    min_separation = draw_log_uniform(
        rng, *((2.7, 4), (3, 6), (5, 30), (30, 1000))[rng.choice(4, p=[0.35, 0.4, 0.17, 0.08])]
    )
    min_separation += 0.7 * (kind != "normal") + 0.03 * width
    sizes = rng.multinomial(row_count, rng.dirichlet(np.full(count, rng.choice([1.5, 5, 100])))) + 6
    scales = rng.lognormal(0, rng.choice([0, 0.2, 0.5, 0.9]), (count, 1, 1))
    scales = scales * draw_log_uniform(rng, rng.choice([1, 0.6, 0.3, 0.1]), 1, (count, width, 1))
    factors = scales * np.array([draw_rotation(rng, width) for _ in range(count)])
    centers = np.zeros((count, width))
    for index in range(1, count):
        origin, direction, radius = centers[rng.integers(index)], rng.normal(size=width), 0.01
        while True:
            centers[index] = origin + radius * direction
            gaps = centers[:index] - centers[index]
            deviations = np.linalg.norm(np.einsum("kij,kj->ki", factors[:index], gaps), axis=1)
            deviations += np.linalg.norm(gaps @ factors[index].T, axis=1)
            ratio = (2 * np.square(gaps).sum(axis=1) / deviations).min() / min_separation
            if ratio >= 1:
                break
            radius *= min(1.02 / ratio, 1.5)
    groups = [
        center + UNIMODAL[kind](rng, size, width) @ factor
        for center, size, factor in zip(centers, sizes, factors, strict=True)
    ]
    points, labels = join_groups(rng, groups, draw_noise_share(rng))
    if rng.random() < 0.15 and min_separation > 4.5:
        extra = UNIMODAL[rng.choice(["normal", "uniform"])](rng, len(points), rng.choice([1, 1, 2, 4, 12]))
        points = np.column_stack([points, extra])
    return points, labels


def draw_overlapping(rng, row_count):
    """A few Gaussians with only shallow valleys between them."""
    width, count = rng.choice([2, 2, 2, 2, 3, 4, 7]), rng.integers(2, 10)
    centers = _place_centers(rng, count, width, rng.uniform(2.7, 3.6))
    sizes = rng.multinomial(max(row_count, 45 * count), rng.dirichlet(np.full(count, 12)))
    groups = [
        center + rng.normal(size=(size, width)) * rng.uniform(0.8, 1, width) @ draw_rotation(rng, width)
        for center, size in zip(centers, sizes, strict=True)
    ]
    points, labels = join_groups(rng, groups)
    return points * rng.uniform(0.3, 1, width) @ draw_rotation(rng, width), labels


def draw_many_clusters(rng, row_count):
    """Up to hundreds of Gaussians, with few rows each."""
    width, count = rng.choice([2, 3, 5, 8, 12]), 2 + int(row_count / rng.uniform(10, 30))
    centers = rng.normal(size=(count, width)) if width > 3 else _place_centers(rng, count, width, 1.0)
    spacing = np.median(cKDTree(centers).query(centers, 2)[0][:, 1])
    labels = rng.integers(count, size=row_count)
    return rng.normal(centers[labels], spacing / rng.uniform(4.5, 9)), labels


def _place_centers(rng, count, width, spacing):
    """Each centre is `spacing` from one other, and no nearer to any."""
    centers = np.zeros((1, width))
    while len(centers) < count:
        step = rng.normal(size=width)
        candidate = rng.choice(centers) + 1.01 * spacing * step / np.linalg.norm(step)
        if np.linalg.norm(centers - candidate, axis=1).min() >= spacing:
            centers = np.vstack([centers, candidate])
    return centers


def _trace_curve(rng):
    """Return 200 points along a line, an arc, a ring, a wave or a polyline, of about unit size."""
    steps, kind = np.linspace(0, 1, 200), rng.integers(5)
    if kind == 4:
        headings = np.cumsum(rng.choice([-1, 1], 4) * rng.uniform(1.2, 2.4, 4))[(steps * 3.99).astype(int)]
    elif kind == 3:
        headings = rng.uniform(0.5, 1.5) * np.sin(rng.uniform(5, 14) * steps)
    else:
        headings = steps * np.pi * (0, rng.uniform(0.6, 1.6), 2)[kind]
    path = np.cumsum(np.column_stack([np.cos(headings), np.sin(headings)]), axis=0)
    path -= path.mean(axis=0)
    return path / np.abs(path).max() * (1, rng.uniform(0.6, 1)) @ draw_rotation(rng, 2)


def _sample_curve(rng, path, thickness, size, is_regular):
    """Sample a band along `path`. Its density may vary along it."""
    steps = np.linspace(0, 1, len(path))
    weights = np.exp(rng.choice([0, 0, 0.3, 0.7]) * np.sin(rng.uniform(2, 14) * steps + rng.uniform(0, 7)))
    is_even = is_regular and rng.random() < 0.5
    count, thickness = (size, thickness / 5) if is_even else (size * (1 + 2 * is_regular), thickness)
    quantiles = np.linspace(0, 1, count) if is_even else rng.random(count)
    positions = np.interp(quantiles, np.cumsum(weights) / weights.sum(), steps)
    points = np.column_stack([np.interp(positions, steps, column) for column in path.T])
    points += thickness * (draw_ball(rng, count, 2) if rng.random() < 0.5 else rng.normal(size=(count, 2)))
    return _thin_points(points, size)


def _thin_points(points, size):
    """Drop the most crowded points, which leaves the even spacing of drawn or gridded data."""
    while len(points) > size:
        distances, neighbors = cKDTree(points).query(points, min(6, len(points)))
        crowding = distances[:, 1] / (distances[:, -1] + 1e-12) + (neighbors[:, 1] > np.arange(len(points)))
        points = points[np.argsort(crowding)[max(1, min(len(points) // 6, len(points) - size)) :]]
    return points


def _is_separated(points, others, factor):
    """Whether nearly all of `points` and `others` are `factor` spacings or more from one another."""
    own_tree, other_tree = cKDTree(points), cKDTree(others)
    spacing = np.median(own_tree.query(points, 4)[0][:, -1])
    distances, nearest = other_tree.query(points)
    spacing = max(spacing, np.median(other_tree.query(others[nearest], 4)[0][:, -1]) / 2)
    return np.quantile(distances, 0.01) > factor * spacing


def draw_shapes(rng, row_count):
    """Bands, boxes and blobs, placed at random as close as a gap allows."""
    count = int(draw_log_uniform(rng, 1, max(2, min(10, row_count / 50))) + 0.8)
    is_regular, gap, groups = rng.random() < 0.15, draw_log_uniform(rng, 1.0, 4), []
    for size in rng.multinomial(row_count, rng.dirichlet(np.full(count, 4))) + 12:
        kind, scale = rng.choice(["curve"] * 4 + ["box", "ball", "normal"]), draw_log_uniform(rng, 0.4, 1.2)
        if kind == "curve":
            thickness = draw_log_uniform(rng, 0.01, 0.15) * (rng.random() < 0.9)
            points = _sample_curve(rng, _trace_curve(rng), thickness, size, is_regular)
        else:
            points = UNIMODAL["uniform" if kind == "box" else kind](rng, size * (1 + 2 * is_regular), 2)
            scales = draw_log_uniform(rng, 0.05, 0.4) * np.array([1, rng.uniform(0.3, 1)])
            points = _thin_points(points * scales @ draw_rotation(rng, 2), size)
        points, radius = points * scale, 0.02
        while groups and not _is_separated(points[:400], np.concatenate(groups), gap):
            points, radius = points - points.mean(axis=0) + radius * rng.normal(size=2), radius * 1.25
        groups.append(points)
    return join_groups(rng, groups, draw_noise_share(rng))


def draw_parallel_bands(rng, row_count):
    """Concentric rings, spiral arms or stripes, one unit apart."""
    count, kind, steps = rng.integers(2, 5), rng.integers(3), np.linspace(0, 1, 400)
    turns, length, is_regular = rng.uniform(0.7, 2.2), rng.uniform(3, 15), rng.random() < 0.25
    thickness, start = draw_log_uniform(rng, 0.02, 0.2), rng.uniform(0.2, 2)
    paths = []
    for index in range(count):
        radii = start + (index if kind == 0 else count * turns * steps)
        angles = 2 * np.pi * (steps if kind == 0 else turns * steps + index / count)
        stripe = np.column_stack([length * steps, index + np.sin(6 * steps) * (start > 1)])
        paths.append(
            stripe if kind == 2 else np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])
        )
    # A band is only visible if its points are closer to one another than to the next band.
    max_length = max(np.linalg.norm(np.diff(path, axis=0), axis=1).sum() for path in paths)
    size = int(max(row_count / count, max_length * (3 if is_regular else rng.uniform(6, 10))))
    groups = [_sample_curve(rng, path, thickness * (rng.random() < 0.8), size, is_regular) for path in paths]
    return join_groups(rng, groups, draw_noise_share(rng) / 2)


def draw_shells(rng, row_count):
    """Thin concentric spheres or domes, perhaps around a core."""
    width, count = rng.choice([3, 3, 3, 4]), rng.integers(1, 4)
    row_count, groups = max(row_count, 120 * count * (width - 2)), []
    for index in range(count):
        directions = rng.normal(size=(row_count // count, width))
        if rng.random() < 0.3:
            directions[:, 0] = np.abs(directions[:, 0])
        radii = rng.normal(1, rng.uniform(0, 0.04), (len(directions), 1)) * 2.2**index
        groups.append(directions / np.linalg.norm(directions, axis=1, keepdims=True) * radii)
    if rng.random() < 0.6:
        groups.append(rng.normal(0, rng.uniform(0.04, 0.15), (row_count // count, width)))
    return join_groups(rng, groups)


def draw_documents(rng, row_count):
    """Word counts of short texts. Each topic has words of its own, and some words are common to all."""
    count, word_count = rng.integers(1, 8), int(draw_log_uniform(rng, 10, 60))
    common_share, length = rng.choice([0, 0.2, 0.4]), rng.integers(4, max(6, word_count * 2 // 3))
    labels = rng.integers(count, size=max(row_count, 60 * count))
    frequencies = np.arange(1, word_count + 1) ** -rng.choice([0.0, 0.5])
    words = rng.choice(word_count, (len(labels), length), p=frequencies / frequencies.sum())
    topics = np.where(rng.random(words.shape) < common_share, count, labels[:, None])
    counts = np.zeros((len(labels), (count + 1) * word_count))
    np.add.at(counts, (np.arange(len(labels))[:, None], topics * word_count + words), 1)
    return counts / np.linalg.norm(counts, axis=1, keepdims=True), labels


def draw_manifolds(rng, row_count):
    """A mixture or plane shapes, bent into more dimensions."""
    points, labels = (draw_shapes if rng.random() < 0.4 else draw_mixture)(rng, row_count)
    points, width = (points - points.mean(axis=0)) / points.std(), points.shape[1] + rng.choice([1, 3, 8, 30])
    mixing = rng.normal(size=(2, points.shape[1], width)) / np.sqrt(points.shape[1])
    spacing = np.median(cKDTree(points[:400]).query(points[:400], 2)[0][:, 1])
    noise = rng.normal(0, spacing / np.sqrt(width) * rng.uniform(0.05, 0.6), (len(points), width))
    return points @ mixing[0] + rng.uniform(0, 0.6) * np.tanh(points @ mixing[1]) + noise, labels


def draw_stream(rng, row_count):
    """Ordered events: moving clusters, autocorrelated regimes, or sessions of near repeats."""
    kind, width, count = rng.integers(3), rng.choice([2, 2, 2, 3, 4, 8]), rng.integers(1, 6)
    centers = _place_centers(rng, count, width, draw_log_uniform(rng, *((2.8, 8) if kind == 0 else (7, 25))))
    row_count = 1000 + 2 * row_count
    run_length = (1, rng.integers(100, 800), rng.integers(5, 60))[kind]
    runs = np.arange(row_count) // run_length
    labels, noise = rng.integers(count, size=row_count)[runs], rng.normal(size=(row_count, width))
    if kind == 0:
        noise += np.arange(row_count)[:, None] * rng.normal(0, draw_log_uniform(rng, 2e-4, 1e-2), width)
    elif kind == 1:
        correlation = 1 - draw_log_uniform(rng, 0.01, 0.3)
        noise = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=0)
    else:
        noise = rng.normal(noise[runs], rng.uniform(0.02, 0.15))
    return centers[labels] + noise, labels


FAMILIES = [
    draw_stream,
    *[draw_many_clusters] * 2,
    *[draw_overlapping] * 4,
    *[draw_mixture] * 8,
    *[draw_unimodal] * 4,
    *[draw_independent_fields] * 2,
    *[draw_shapes] * 6,
    *[draw_parallel_bands] * 4,
    draw_shells,
    draw_documents,
    *[draw_manifolds] * 2,
]


def draw_dataset(seed):
    """Return the name of a family, its points and their labels."""
    rng = np.random.default_rng([seed, 1])
    family = FAMILIES[seed % len(FAMILIES)]
    row_count = int(max(draw_log_uniform(rng, MIN_ROWS, MAX_ROWS, 1 + seed // len(FAMILIES) % 2)))
    points, labels = family(rng, row_count)
    return family.__name__.removeprefix("draw_"), points, labels


def resample_dataset(points, labels, seed):
    """Return a random subset of a real data set's classes, rows and features."""
    rng, classes = np.random.default_rng([seed, 2]), np.unique(labels[labels >= 0])
    if rng.random() < 0.5:
        class_count = rng.integers(len(classes) // 3 + 1, len(classes) + 1)
        is_kept = np.isin(labels, [*rng.choice(classes, class_count, replace=False), -1])
        points, labels = points[is_kept], labels[is_kept]
    rows = rng.permutation(len(points))[: min(MAX_ROWS, max(64, int(len(points) * rng.uniform(0.15, 1))))]
    is_kept = (rng.random(points.shape[1]) < rng.choice([0.7, 1])) | (points.shape[1] < 6)
    return points[rows][:, is_kept], labels[rows]
