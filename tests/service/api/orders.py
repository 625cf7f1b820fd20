"""A backfill of generated orders, with one planted cause for each thing that the dashboard must show."""

import random
from datetime import UTC, datetime

EVENT_COUNT = 6000
START_TIME = datetime(2024, 3, 1, tzinfo=UTC).timestamp()
DURATION_SECONDS = 10 * 86400
GROUPS = [
    (200, 10, 1),
    (200, 60, 3),
    (400, 10, 3),
    (400, 60, 1),
]  # Mean weight and distance, and least items.
OUTLIER_WEIGHT = 987.0  # Of one event, long after the warm-up.
OUTLIER_INDEX = EVENT_COUNT - 100


def generate_orders():
    rng = random.Random(0)
    for index in range(EVENT_COUNT):
        weight, distance, min_items = rng.choice(GROUPS)
        yield {
            "time": datetime.fromtimestamp(
                START_TIME + index * DURATION_SECONDS // EVENT_COUNT, UTC
            ).isoformat(),
            "weight": OUTLIER_WEIGHT if index == OUTLIER_INDEX else round(rng.gauss(weight, 10), 2),
            "distance": round(rng.gauss(distance, 2), 2),
            "items": min_items - 1 + rng.binomialvariate(6, 0.3),
            "currency": rng.choices(["EUR", "USD", "GBP"], [6, 3, 1])[0],
        }
