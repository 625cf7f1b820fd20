"""A generated stream of payments whose clusters move, appear, merge and dissolve into noise.

The scenario is defined by event number and repeats, so any range of it can be regenerated from the seed.
"""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np

from ..models.arrays import FloatArray

DEFAULT_RATE = 1000  # Events a second: the scenario then takes two minutes.
SCENARIO_EVENTS = 120_000
BLOCK_EVENTS = 1000
TICK_SECONDS = 0.1

NUMERIC_FIELDS = ("amount", "session_seconds", "distance_km", "account_age_days")
CHANNELS = ("store", "app", "web", "api")
CURRENCIES = ("EUR", "USD", "GBP")  # Independent of the groups, so it should describe no cluster.

SPREAD = 0.36  # Of each number's logarithm, within a group.
MAIN_CHANNEL_SHARE = 0.9
OUTLIER_SHARE = 0.004
NOISE_CENTER = (60, 70, 15, 250)
NOISE_SPREAD = 1.3


@dataclass(frozen=True)
class Keyframe:
    """A group's parameters at one event number. They are interpolated linearly between keyframes."""

    event: int
    weight: float
    center: tuple[float, float, float, float]
    channel: str
    correlation: float
    """Between the amount and the session's length."""


COFFEE = (6, 18, 2, 1200)
SHOPPING = (30, 300, 5, 90)
SALE = (90, 420, 14, 140)
TRAVEL = (650, 520, 200, 700)
CARD_TESTING = (4, 110, 400, 15)
INVOICES = (700, 16, 35, 200)

GROUPS = (
    (Keyframe(0, 4, COFFEE, "store", 0.5),),
    (
        Keyframe(5_000, 3, SHOPPING, "app", 0.7),
        Keyframe(40_000, 3, SALE, "app", 0.7),
        Keyframe(45_000, 3, SALE, "app", 0.7),
        Keyframe(62_000, 3, TRAVEL, "web", -0.5),
    ),
    (Keyframe(0, 2, TRAVEL, "web", -0.5),),
    (Keyframe(12_000, 0, INVOICES, "api", -0.6), Keyframe(14_000, 1.5, INVOICES, "api", -0.6)),
    (Keyframe(28_000, 0, CARD_TESTING, "web", 0), Keyframe(29_000, 1, CARD_TESTING, "web", 0)),
)

NOISE_SHARES = {78_000: OUTLIER_SHARE, 86_000: 1.0}


def events(seed: int = 0, start: int = 0) -> Iterator[dict[str, Any]]:
    """The endless stream, from the event numbered `start`."""
    first_block, skipped = divmod(start, BLOCK_EVENTS)
    blocks = (_generate_block(seed, number) for number in itertools.count(first_block))
    return itertools.islice(itertools.chain.from_iterable(blocks), skipped, None)


async def paced(rate: float = DEFAULT_RATE, seed: int = 0, start: int = 0) -> AsyncIterator[list[bytes]]:
    """The stream as batches of JSON messages, in real time. A slow reader slows the scenario down."""
    stream = events(seed, start)
    remainder = 0.0
    while True:
        next_tick = time.monotonic() + TICK_SECONDS
        event_count, remainder = divmod(remainder + rate * TICK_SECONDS, 1)
        now = {"time": datetime.now(UTC)}
        if event_count:
            yield [msgspec.json.encode(event | now) for event in itertools.islice(stream, int(event_count))]
        await asyncio.sleep(next_tick - time.monotonic())


def _generate_block(seed: int, number: int) -> list[dict[str, Any]]:
    rng = np.random.default_rng([seed, number])
    first = number * BLOCK_EVENTS
    positions = np.arange(first, first + BLOCK_EVENTS) % SCENARIO_EVENTS
    rows = np.arange(BLOCK_EVENTS)

    parameters = np.array([_interpolate_keyframes(group, positions) for group in GROUPS])
    event_parameters = parameters[_sample_categorical(rng, parameters[:, :, 0].T), rows]
    correlations, centers, channel_shares = (
        event_parameters[:, 1],
        event_parameters[:, 2:6],
        event_parameters[:, 6:],
    )

    offsets = rng.standard_normal(centers.shape)
    offsets[:, 1] = correlations * offsets[:, 0] + np.sqrt(1 - correlations**2) * offsets[:, 1]
    logarithms = centers + SPREAD * offsets

    is_noise = rng.random(BLOCK_EVENTS) < np.interp(
        positions, list(NOISE_SHARES), list(NOISE_SHARES.values())
    )
    logarithms[is_noise] = rng.normal(
        np.log(NOISE_CENTER), NOISE_SPREAD, (is_noise.sum(), len(NUMERIC_FIELDS))
    )
    channel_shares[is_noise] = 1

    numbers = np.exp(logarithms).round(2).tolist()
    channels = _sample_categorical(rng, channel_shares)
    currencies = rng.choice(CURRENCIES, BLOCK_EVENTS, p=(0.6, 0.3, 0.1)).tolist()
    return [
        {
            "payment_id": f"pay_{first + row:010d}",
            **dict(zip(NUMERIC_FIELDS, numbers[row], strict=True)),
            "channel": CHANNELS[channels[row]],
            "currency": currencies[row],
        }
        for row in range(BLOCK_EVENTS)
    ]


def _interpolate_keyframes(group: tuple[Keyframe, ...], positions: Any) -> FloatArray:
    """Return for each position: the weight, the correlation, the log center and each channel's share."""
    other_share = (1 - MAIN_CHANNEL_SHARE) / (len(CHANNELS) - 1)
    table = [
        [
            keyframe.weight,
            keyframe.correlation,
            *np.log(keyframe.center),
            *(MAIN_CHANNEL_SHARE if channel == keyframe.channel else other_share for channel in CHANNELS),
        ]
        for keyframe in group
    ]
    keyframe_positions = [keyframe.event for keyframe in group]
    return np.column_stack(
        [np.interp(positions, keyframe_positions, values) for values in zip(*table, strict=True)]
    )


def _sample_categorical(rng: np.random.Generator, weights: FloatArray) -> list[int]:
    """Draw one column index for each row, in proportion to the row's weights."""
    arrival_times = rng.exponential(size=weights.shape) / np.maximum(weights, 1e-300)
    return list(arrival_times.argmin(1).tolist())
