"""One event type: its activity, and its cluster or its modes."""

import math
from dataclasses import dataclass
from typing import Self

from ..persistence import State, read_state
from .modes import ModeModel

MIN_MODE_EVENTS = 64  # A type is first tested for modes at this count, and again each time that it doubles.
MAX_CHECK_INTERVAL = 2**16  # In events of the type.
SHARE_HALF_LIFE = 4096  # In events, if the model has no half-life.
# A type is dormant after this many of its mean intervals without an event, and several of its longest.
DORMANT_MEAN_INTERVALS, DORMANT_LONGEST_INTERVALS, MIN_DORMANT_EVENTS = 64, 4, 8192
DORMANT_HALF_LIVES = 8


@dataclass
class EventType:
    cluster: int  # Its id while it has no `modes`.
    modes: ModeModel | None = None
    count: int = 0
    new_count: int = 0  # Since the last tick.
    weight: float = 0.0  # An exponentially decayed count, as of the last tick.
    last_event: int = 0
    last_clock: float = 0.0
    longest_silence: int = 0
    next_check: int = MIN_MODE_EVENTS
    is_dormant: bool = False

    def list_ids(self) -> list[int]:
        return self.modes.list_ids() if self.modes else [self.cluster]

    def list_active_ids(self) -> list[int]:
        """Return the ids that are live while the type is, the largest cluster first."""
        if not self.modes:
            return [self.cluster]
        shares = self.modes.compute_shares()
        return sorted(shares, key=lambda cluster: -shares[cluster])

    def plan_next_check(self) -> None:
        self.next_check = max(MIN_MODE_EVENTS, self.count + min(self.count, MAX_CHECK_INTERVAL))

    def finish_tick(self, event_count: int, clock: float, decay: float, half_life: float) -> bool:
        """Return whether the type has just become dormant."""
        self.weight = decay * self.weight + self.new_count
        silence = event_count - self.last_event
        if self.new_count:
            self.new_count, self.last_event, self.last_clock = 0, event_count, clock
            return False
        mean_interval = self.last_event / max(self.count, 1)
        max_silence = max(
            DORMANT_MEAN_INTERVALS * mean_interval,
            DORMANT_LONGEST_INTERVALS * self.longest_silence,
            MIN_DORMANT_EVENTS,
        )
        is_silent = (
            clock - self.last_clock > DORMANT_HALF_LIVES * half_life if half_life else silence > max_silence
        )
        is_new, self.is_dormant = is_silent and not self.is_dormant, is_silent or self.is_dormant
        return is_new

    def to_state(self) -> State:
        return {
            "cluster": self.cluster,
            "modes": self.modes and self.modes.to_state(),
            "count": self.count,
            "new_count": self.new_count,
            "weight": self.weight,
            "last_event": self.last_event,
            "last_clock": self.last_clock,
            "longest_silence": self.longest_silence,
            "next_check": self.next_check,
            "is_dormant": self.is_dormant,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "event type") as stored:
            return cls(
                stored["cluster"],
                stored["modes"] and ModeModel.from_state(stored["modes"]),
                stored["count"],
                stored["new_count"],
                stored["weight"],
                stored["last_event"],
                stored["last_clock"],
                stored["longest_silence"],
                stored["next_check"],
                stored["is_dormant"],
            )


def compute_decay(elapsed: float, half_life: float) -> float:
    return math.exp2(-elapsed / (half_life or SHARE_HALF_LIFE))
