"""Whether a cluster's share of the events is growing or shrinking."""

from collections.abc import Mapping
from typing import Literal, Self

from ..persistence import State, read_state

Trend = Literal["growing", "steady", "shrinking"]

MAX_POINTS, MAX_SPAN_EVENTS = 24, 32_768
MIN_TREND_Z_SCORE, MIN_TREND_RATIO = 4.0, 1.25  # A trend must be both significant and large.


class CountHistory:
    """The clusters' cumulative counts at some recent event counts."""

    def __init__(self) -> None:
        self._points: list[tuple[int, dict[int, int]]] = [(0, {})]

    def add_point(self, event_count: int, counts: dict[int, int]) -> None:
        points = [point for point in self._points if point[0] >= event_count - MAX_SPAN_EVENTS]
        if len(points) >= MAX_POINTS:
            del points[1 : MAX_POINTS // 2 : 2]  # Downsample the older half.
        self._points = [*points, (event_count, counts)]

    def classify_trend(self, cluster: int, event_count: int, counts: Mapping[int, int], since: int) -> Trend:
        """Compare the share of `cluster` in the two halves of the history from event `since` on."""
        points = [point for point in self._points if since <= point[0] < event_count]
        if len(points) < 2:
            return "steady"
        start, start_counts = points[0]
        middle, middle_counts = min(points[1:], key=lambda point: abs(2 * point[0] - start - event_count))
        earlier_count = middle_counts.get(cluster, 0) - start_counts.get(cluster, 0)
        later_count = counts.get(cluster, 0) - middle_counts.get(cluster, 0)
        total_count, later_fraction = (
            earlier_count + later_count,
            (event_count - middle) / (event_count - start),
        )
        excess = later_count - total_count * later_fraction
        if excess**2 <= MIN_TREND_Z_SCORE**2 * total_count * later_fraction * (1 - later_fraction):
            return "steady"
        earlier_rate, later_rate = earlier_count * later_fraction, later_count * (1 - later_fraction)
        if later_rate > MIN_TREND_RATIO * earlier_rate:
            return "growing"
        return "shrinking" if earlier_rate > MIN_TREND_RATIO * later_rate else "steady"

    def to_state(self) -> State:
        return {"points": [[event, sorted(counts.items())] for event, counts in self._points]}

    @classmethod
    def from_state(cls, state: State) -> Self:
        history = cls()
        with read_state(state, "count history") as stored:
            history._points = [(event, dict(counts)) for event, counts in stored["points"]]
        return history
