import itertools
import json

import numpy as np

from drumlin.service import demo


def take_events(count, **options):
    return list(itertools.islice(demo.events(**options), count))


def test_any_range_is_reproducible_from_seed():
    assert take_events(2500, seed=3)[1700:] == take_events(800, seed=3, start=1700)
    assert take_events(5, seed=3) != take_events(5, seed=4)


def test_groups_move_appear_merge_dissolve_and_return():
    centers = np.log([demo.COFFEE, demo.SHOPPING, demo.SALE, demo.TRAVEL, demo.INVOICES, demo.CARD_TESTING])

    def find_occupied_centers(start):
        points = np.log(
            [
                [max(event[name], 0.01) for name in demo.NUMERIC_FIELDS]
                for event in take_events(2000, start=start)
            ]
        )
        is_near = np.linalg.norm(points[:, None] - centers, axis=2) < 3 * demo.SPREAD
        return set(np.flatnonzero(is_near.mean(axis=0) > 0.04))

    phases = [find_occupied_centers(start) for start in (0, 41_000, 70_000, 100_000, demo.SCENARIO_EVENTS)]
    assert phases == [{0, 1, 3}, {0, 2, 3, 4, 5}, {0, 3, 4, 5}, set(), {0, 1, 3}]


async def test_paced_stream_yields_every_event_in_order():
    events = []
    async for messages in demo.paced(rate=25, start=10):
        events += map(json.loads, messages)
        if len(events) >= 10:
            break
    assert all(event.pop("time") for event in events)
    assert events == take_events(10, start=10)
