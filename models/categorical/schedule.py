"""When to refit: often while the model is new or the stream drifts, and rarely otherwise."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..arrays import FloatArray, IntArray
from ..persistence import State, read_state

BUFFER_EVENTS = 2048  # Holds twenty events of a cluster with a share of 1%.
FIRST_REFIT_EVENTS = 32  # Just over the fewest events that have a tendency verdict.
TICK_EVENTS = 512  # The interval between checks of the fit.
MAX_REFIT_INTERVAL = 2**20  # In events, even for a stationary stream.
# The upper bound, in events, of the exponential back-off after repeated alarms.
MAX_ALARM_BACKOFF = 2**17
MAX_CONFIRMATION_EVENTS = 2**14
MIN_EXCESS_OUTLIERS = 12  # Beyond twice the baseline: enough for a new cluster.
ALARM_Z_SCORE = 5.0  # Of a tick's mean score over the baseline of the last refit.


@dataclass
class RefitSchedule:
    next_refit_at: int = FIRST_REFIT_EVENTS
    suppress_alarms_until: int = 0
    last_refit_at: int = 0
    changed_at: int = 0
    alarm_backoff: int = TICK_EVENTS
    baseline_score: float = 1.0
    score_deviation: float = 0.0
    baseline_outliers: int = 0
    split_proposed_at: int = 0  # The first of the refits in a row that proposed a split, or 0.
    clock: float = 0.0  # At the last tick, in the half-life's unit.

    def get_tick_length(self, now: int) -> int:
        """Return the length of the tick that contains event `now`. It divides BUFFER_EVENTS."""
        return TICK_EVENTS if now >= 2 * TICK_EVENTS else FIRST_REFIT_EVENTS

    def has_fit_degraded(self, scores: FloatArray, class_indices: IntArray) -> bool:
        """Test the last tick's `scores`, and the `class_indices` of all buffered events."""
        if np.count_nonzero(class_indices < 0) >= 2 * self.baseline_outliers + MIN_EXCESS_OUTLIERS:
            return True
        return bool(
            scores.mean()
            > self.baseline_score + ALARM_Z_SCORE * self.score_deviation / math.sqrt(len(scores))
        )

    def is_split_confirmed(self, now: int) -> bool:
        """One client's burst can split a class for a while, so a split must be proposed repeatedly."""
        delay = min(now // 2, MAX_CONFIRMATION_EVENTS) - BUFFER_EVENTS
        return now - (self.split_proposed_at or now) >= delay

    def is_due(self, now: int, alarmed: bool) -> bool:
        return now >= self.next_refit_at or (alarmed and now >= self.suppress_alarms_until)

    def plan_next_refit(
        self, now: int, class_indices: IntArray, scores: FloatArray, alarmed: bool, changed: bool
    ) -> None:
        """Update the baselines from the result of a refit, and schedule the next one."""
        self.baseline_outliers = int((class_indices < 0).sum())
        self.baseline_score, self.score_deviation = float(scores.mean()), float(scores.std()) + 0.01
        if now - self.last_refit_at > max(BUFFER_EVENTS, 4 * self.alarm_backoff):
            self.alarm_backoff = TICK_EVENTS
        elif alarmed:
            self.alarm_backoff = min(MAX_ALARM_BACKOFF, self.alarm_backoff + self.alarm_backoff // 4)
        if changed:
            self.changed_at = now
        self.last_refit_at = now
        interval = max(self.alarm_backoff, 2 * (now - self.changed_at))
        self.next_refit_at = now + (now // 2 if now < BUFFER_EVENTS else min(interval, MAX_REFIT_INTERVAL))
        if self.split_proposed_at:
            self.next_refit_at = min(self.next_refit_at, now + BUFFER_EVENTS)
        self.suppress_alarms_until = now + min(self.alarm_backoff, now // 4)

    def to_state(self) -> State:
        return {
            "review_at": self.next_refit_at,
            "heed_from": self.suppress_alarms_until,
            "reviewed_at": self.last_refit_at,
            "changed_at": self.changed_at,
            "caution": self.alarm_backoff,
            "usual_score": self.baseline_score,
            "score_spread": self.score_deviation,
            "usual_strangers": self.baseline_outliers,
            "split_proposed_at": self.split_proposed_at,
            "clock": self.clock,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "refit schedule") as stored:
            return cls(
                next_refit_at=stored["review_at"],
                suppress_alarms_until=stored["heed_from"],
                last_refit_at=stored["reviewed_at"],
                changed_at=stored["changed_at"],
                alarm_backoff=stored["caution"],
                baseline_score=stored["usual_score"],
                score_deviation=stored["score_spread"],
                baseline_outliers=stored["usual_strangers"],
                split_proposed_at=stored["split_proposed_at"],
                clock=stored["clock"],
            )
