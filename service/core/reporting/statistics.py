"""Running statistics for views: the timeline of cluster shares, and recent outlier and reject rates."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from ....models.events.model import compute_tick_interval
from ....models.persistence import State, read_state
from ..model_state import ModelState
from .views import Moment

TIMELINE_POINTS_PER_DOUBLING = 8  # Of the event count.
RATE_DECAY_EVENTS = 2000  # The time constant of the recent rates.


class Totals(NamedTuple):
    accepted: int
    unassigned: int
    rejected: int

    def subtract(self, earlier: Totals) -> Totals:
        return Totals(*(new - old for new, old in zip(self, earlier, strict=True)))


@dataclass
class ShareTimeline:
    """Gets a point with each view, and by event count so that a backlog also leaves a history."""

    max_points: int
    min_interval: int
    points: list[Moment] = field(default_factory=list)

    def get_events_until_due(self, event_count: int) -> int:
        last_count = self.points[-1].events if self.points else 0
        # Each point ends a chunk of learning, so it is at one of the model's ticks.
        interval = max(
            self.min_interval,
            compute_tick_interval(last_count),
            (1 << last_count.bit_length()) // (2 * TIMELINE_POINTS_PER_DOUBLING),
        )
        return last_count - last_count % interval + interval - event_count

    def add_point(self, model: ModelState, now: float, event_time: float | None) -> None:
        event_count = model.counts.accepted
        if model.pipeline is None or (self.points and self.points[-1].events == event_count):
            return
        shares = model.compute_shares()
        self.points.append(
            Moment(now, event_count, {cluster: round(shares[cluster], 4) for cluster in shares}, event_time)
        )
        if len(self.points) > self.max_points:
            del self.points[1 : self.max_points // 2 : 2]  # Downsample the older half.


@dataclass
class RecentRates:
    """Exponentially decayed counts, updated with each view."""

    last_totals: Totals = field(default_factory=lambda: Totals(0, 0, 0))
    accepted: float = 0.0
    unassigned: float = 0.0
    rejected: float = 0.0

    @property
    def unassigned_share(self) -> float:
        return self.unassigned / (self.accepted or 1)

    @property
    def rejected_share(self) -> float:
        return self.rejected / (self.accepted + self.rejected or 1)

    def update_totals(self, totals: Totals) -> None:
        new = totals.subtract(self.last_totals)
        decay = math.exp(-(new.accepted + new.rejected) / RATE_DECAY_EVENTS)
        self.last_totals = totals
        self.accepted = decay * self.accepted + new.accepted
        self.unassigned = decay * self.unassigned + new.unassigned
        self.rejected = decay * self.rejected + new.rejected

    def to_state(self) -> State:
        decayed_totals = self.accepted, self.unassigned, self.rejected
        return {"last_totals": tuple(self.last_totals), "decayed_totals": decayed_totals}

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "recent rates") as stored:
            return cls(Totals(*stored["last_totals"]), *stored["decayed_totals"])
