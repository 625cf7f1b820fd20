"""Labelled data drawn from a seed: kinds of clusters, single humps, and drifting streams."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

Labelled = tuple[np.ndarray, np.ndarray]


def _shuffled(rng: Generator, parts: list[np.ndarray], noise: float = 0.0) -> Labelled:
    points = np.concatenate(parts)
    labels = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    strays = rng.uniform(points.min(axis=0), points.max(axis=0), (int(noise * len(points)), points.shape[1]))
    order = rng.permutation(len(points) + len(strays))
    return np.concatenate([points, strays])[order], np.append(labels, np.full(len(strays), -1))[order]


def _centers(rng: Generator, count: int, width: int, apart: float) -> np.ndarray:
    """Random centres, packed about as closely as `apart` allows."""
    centers, side = np.zeros((1, width)), apart / width**0.5
    while len(centers) < count:
        candidate = rng.uniform(-side, side, width)
        if np.linalg.norm(centers - candidate, axis=1).min() >= apart:
            centers = np.vstack([centers, candidate])
        else:
            side *= 1.003
    return centers


def _tilt(rng: Generator, width: int, thinnest: float) -> np.ndarray:
    return rng.uniform(thinnest, 1.0, (width, 1)) * np.linalg.qr(rng.normal(size=(width, width)))[0]


def blobs(
    sizes: list[int],
    width: int,
    apart: float,
    draw: str = "normal",
    thinnest: float = 1.0,
    noise: float = 0.0,
) -> Callable[[Generator], Labelled]:
    def make(rng: Generator) -> Labelled:
        parts = [
            center + HUMPS[draw](rng, size, width) @ _tilt(rng, width, thinnest)
            for size, center in zip(sizes, _centers(rng, len(sizes), width, apart), strict=True)
        ]
        return _shuffled(rng, parts, noise)

    return make


def _arc(rng: Generator, size: int, radius: float, turn: tuple[float, float], blur: float) -> np.ndarray:
    angles = rng.uniform(*turn, size) * np.pi
    return radius * np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(0, blur, (size, 2))


def _box(rng: Generator, size: int, left: float, bottom: float, right: float, top: float) -> np.ndarray:
    return rng.uniform((left, bottom), (right, top), (size, 2))


def _spirals(rng: Generator) -> Labelled:
    angles = np.sqrt(rng.uniform(0.05, 1, (2, 600))) * 3 * np.pi
    arms = [
        side * turn[:, None] * np.column_stack([np.cos(turn), np.sin(turn)])
        for side, turn in zip((1, -1), angles, strict=True)
    ]
    return _shuffled(rng, [arm + rng.normal(0, 0.2, arm.shape) for arm in arms])


def _chain_links(rng: Generator) -> Labelled:
    first, second = (
        np.column_stack([_arc(rng, 500, 1, (0, 2), 0.06), rng.normal(0, 0.06, 500)]) for _ in range(2)
    )
    return _shuffled(rng, [first, second[:, [0, 2, 1]] + (1, 0, 0)])


def _among_noise_features(rng: Generator) -> Labelled:
    points, labels = blobs([500] * 3, 2, 7)(rng)
    return np.column_stack([points, rng.normal(size=(len(points), 28))]) * rng.lognormal(0, 3, 30), labels


def _beside_uniform(count: int) -> Callable[[Generator], Labelled]:
    def make(rng: Generator) -> Labelled:
        points, labels = blobs([count] * 3, 1, 10)(rng)
        return np.column_stack([points, rng.uniform(size=(len(points), 1 + count // 1000))]), labels

    return make


def _counts(rng: Generator) -> Labelled:
    return _shuffled(
        rng, [rng.poisson(rates, (500, 4)) * 1.0 for rates in ((1, 2, 20, 3), (15, 2, 4, 3), (2, 18, 4, 20))]
    )


HUMPS: dict[str, Callable[[Generator, int, int], np.ndarray]] = {
    "normal": lambda rng, size, width: rng.normal(size=(size, width)),
    "correlated": lambda rng, size, width: rng.normal(size=(size, width)) @ rng.normal(size=(width, width)),
    "uniform": lambda rng, size, width: rng.uniform(-1.7, 1.7, (size, width)),
    "log-normal": lambda rng, size, width: rng.lognormal(size=(size, width)),
    "gamma": lambda rng, size, width: rng.gamma(2.0, 0.7, (size, width)),
    "student": lambda rng, size, width: (
        rng.normal(size=(size, width)) / np.sqrt(rng.chisquare(3, (size, 1)) / 3)
    ),
    "student-each": lambda rng, size, width: rng.standard_t(3, (size, width)),
    "counts": lambda rng, size, width: rng.poisson(rng.uniform(0.5, 6, width), (size, width)) * 1.0,
}

BLOBS: dict[str, Callable[[Generator], Labelled]] = {
    "fifty": blobs([150] * 50, 2, 5.0),
    "fifteen-small": blobs([40] * 15, 2, 6.0),
    "overlapping": blobs([330] * 15, 2, 3.4, thinnest=0.6),
    "close-pair": blobs([500] * 2, 2, 3.5),
    "tetrahedron": blobs([100] * 4, 3, 4.5, "uniform"),
    "one-feature": blobs([300, 200, 100], 1, 5.0),
    "unequal": blobs([3000, 1000, 200, 60, 45], 4, 8.0, thinnest=0.3),
    "few-events": blobs([40] * 3, 2, 5.5, thinnest=0.4),
    "skewed": blobs([500] * 4, 4, 7.0, "gamma", 0.5),
    "heavy-tailed": blobs([500] * 5, 3, 7.0, "student", 0.5),
    "noisy": blobs([300] * 6, 2, 7.0, thinnest=0.3, noise=0.2),
    "eight": blobs([400] * 8, 8, 5.5, thinnest=0.3),
    "fifty-wide": blobs([120] * 50, 12, 8.0, thinnest=0.5),
    "thirteen-small": blobs([60] * 3, 13, 5.0, thinnest=0.5),
    "embedding": blobs([200] * 10, 200, 9.0, thinnest=0.5),
    "noise-features": _among_noise_features,
    "counts": _counts,
    "uniform-feature": _beside_uniform(400),
    "uniform-features": _beside_uniform(2000),
}

SHAPES: dict[str, Callable[[Generator], Labelled]] = {
    "moons": lambda rng: _shuffled(
        rng, [_arc(rng, 500, 1, (0, 1), 0.09), _arc(rng, 500, 1, (1, 2), 0.09) + np.array([1, 0.5])]
    ),
    "uneven-moons": lambda rng: _shuffled(
        rng, [_arc(rng, 100, 1, (0, 1), 0.1), _arc(rng, 280, 1, (1, 2), 0.06) + np.array([1, 0.4])]
    ),
    "circles": lambda rng: _shuffled(rng, [_arc(rng, 1000, radius, (0, 2), 0.1) for radius in (1, 2, 3, 4)]),
    "target": lambda rng: _shuffled(
        rng, [_arc(rng, 380, 1.7, (0, 2), 0.12), rng.normal(0, 0.25, (390, 2))], 0.02
    ),
    "spirals": _spirals,
    "chain-links": _chain_links,
    "boxes": lambda rng: _shuffled(
        rng, [_box(rng, 200, 0, 0, 4, 1), _box(rng, 100, 0.7, 1.6, 1.4, 5), rng.normal((3, 3), 0.4, (100, 2))]
    ),
    "slabs": lambda rng: _shuffled(rng, [_box(rng, 500, 0, 0, 2, 3), _box(rng, 500, 2.3, 0, 4.3, 3)]),
    "lines": lambda rng: _shuffled(rng, [_box(rng, 250, 0, level, 10, level + 0.3) for level in range(4)]),
    "noisy-arcs": lambda rng: _shuffled(
        rng,
        [
            _arc(rng, 500, 1, (0, 1), 0.06),
            _arc(rng, 500, 1, (1, 2), 0.06) + np.array([1, 0.4]),
            rng.normal((2.2, 1), 0.1, (200, 2)),
        ],
        0.2,
    ),
    "flame": lambda rng: _shuffled(
        rng, [_arc(rng, 160, 1, (1.05, 1.95), 0.13), rng.normal((0, 0.1), (0.22, 0.3), (200, 2))]
    ),
}


def _travel(
    rng: Generator, paths: Callable[[np.ndarray], list], size: int = 16_000, noise: float = 0.0
) -> Labelled:
    """Unit Gaussians whose centres follow `paths` as time goes from 0 to 1. A NaN centre is absent."""
    centers = np.stack(
        [
            np.column_stack(np.broadcast_arrays(*path, np.zeros(size))[:-1])
            for path in paths(np.linspace(0, 1, size))
        ]
    )
    labels = np.where(np.isnan(centers).any(axis=2), -1, rng.random(centers.shape[:2])).argmax(axis=0)
    points = centers[labels, np.arange(size)] + rng.normal(size=centers.shape[1:])
    strays = rng.random(size) < noise
    points[strays] = rng.uniform(points.min(axis=0), points.max(axis=0), (strays.sum(), points.shape[1]))
    return points, np.where(strays, -1, labels)


def _during(active: np.ndarray, value: float) -> np.ndarray:
    return np.where(active, value, np.nan)


def _orbit(time: np.ndarray, radius: np.ndarray | float, count: int) -> list:
    angles = [2 * np.pi * (time + place / count) for place in range(count)]
    return [(radius * np.cos(angle), radius * np.sin(angle)) for angle in angles]


DRIFT: dict[str, Callable[[Generator], Labelled]] = {
    "convoy": lambda rng: _travel(rng, lambda t: [(25 * t, 25 * t), (25 * t + 3, 25 * t - 3)]),
    "in-line": lambda rng: _travel(rng, lambda t: [(30 * t, 0), (30 * t + 4.5, 0)]),
    "orbit": lambda rng: _travel(rng, lambda t: _orbit(2 * t, 5.0, 4)),
    "breathing": lambda rng: _travel(rng, lambda t: _orbit(t, 6 + 3.3 * np.cos(4 * np.pi * t), 4)),
    "passing": lambda rng: _travel(rng, lambda t: [(30 * t - 15, 0, 0, 0, 0), (15 - 30 * t, 3.5, 0, 0, 0)]),
    "racing": lambda rng: _travel(
        rng, lambda t: [(400 * t, 0, 50), (100, 200 * np.sin(6 * t), 0), (0, 90, 90)], noise=0.03
    ),
    "relay": lambda rng: _travel(
        rng,
        lambda t: [
            (_during(np.floor(6 * t) % 6 == turn, 20 * (turn % 3)), 25 * (turn // 3)) for turn in range(6)
        ],
        noise=0.03,
    ),
    "shifts": lambda rng: _travel(
        rng,
        lambda t: [
            (0, 0, 0),
            (_during(np.sin(25 * t) > 0, 12), 0, 0),
            (0, _during(np.sin(25 * t) < 0, 12), 0),
        ],
        noise=0.02,
    ),
}


def scripted(rng: Generator, phase: int, width: int = 2) -> np.ndarray:
    """Three clusters. A phase apart, one appears, one vanishes, one slowly parts, and two slowly meet."""

    def paths(time: np.ndarray) -> list:
        time, rest = 7 * time, (0,) * (width - 2)
        parting, meeting = 6 * np.clip(time - 3, 0, 1), 20 * np.clip(time - 5, 0, 1)
        return [
            (_during(time < 2, 0), 0, *rest),
            (20, 0, *rest),
            (_during(time > 1, 20), 20 - meeting, *rest),
            (-parting, 20, *rest),
            (parting, 20, *rest),
        ]

    return _travel(rng, paths, 7 * phase)[0]
