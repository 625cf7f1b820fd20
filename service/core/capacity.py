"""Buffer sizes of one model. Under `--by` they are smaller, so that 2,000 models of 8 features fit 1 GB."""

from typing import NamedTuple

from ...models.events.sample import MAX_STRATUM_ROWS
from ...models.fields import WARMUP_EVENTS
from .settings import ModelSettings
from .tendency_window import MAX_WINDOW_ROWS


class CapacityLimits(NamedTuple):
    warmup_events: int  # Events from which the fields' roles are inferred.
    stratum_rows: int  # Sampled events for each cluster's profile.
    window_rows: int  # Sampled events for a tendency test.
    timeline_points: int
    min_timeline_interval: int  # Events between two timeline points in a backlog.
    unassigned_examples: int


UNKEYED_LIMITS = CapacityLimits(
    WARMUP_EVENTS,
    MAX_STRATUM_ROWS,
    MAX_WINDOW_ROWS,
    timeline_points=240,
    min_timeline_interval=256,
    unassigned_examples=20,
)
PER_KEY_LIMITS = CapacityLimits(
    warmup_events=200,
    stratum_rows=64,
    window_rows=512,
    timeline_points=60,
    min_timeline_interval=2048,
    unassigned_examples=5,
)


def get_capacity_limits(settings: ModelSettings) -> CapacityLimits:
    return PER_KEY_LIMITS if settings.by else UNKEYED_LIMITS
