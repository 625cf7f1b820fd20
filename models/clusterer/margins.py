"""The log odds of a boundary at which a refit splits a cluster, or merges two."""

import numpy as np

from ..registry import WARM_UP_EVENTS
from .mode_merging import Margins
from .state import ClustererState
from .tree import Cut

SPLIT_ODDS, MERGE_ODDS = 1.0, -2.5
FINE_ODDS = -2.5  # Added to both for the fine cut.
HALF_LIFE_ODDS = 3.0
FORMATION_ODDS = -3.0  # Errors in tracking blur the valleys between overlapping modes that move together.
WARM_UP_HYSTERESIS = 0.35  # The first fits are too uncertain to bind later ones.


def choose_margins(
    state: ClustererState, cut: Cut, target_count: int | None, mode_count: int, hysteresis: float
) -> tuple[Margins, Margins | None]:
    """Return the margins between modes, and between their parts if `cut` is below the modes.

    `target_count` is the share of `cut.target_clusters` that falls to the `mode_count` modes in the refit.
    """
    if state.stream["event_count"] <= WARM_UP_EVENTS:
        hysteresis *= WARM_UP_HYSTERESIS
    split_odds, merge_odds = hysteresis * SPLIT_ODDS, hysteresis * MERGE_ODDS
    if state.stream["half_life"]:  # Every refit sees new rows, so each is another chance of a false split.
        split_odds += HALF_LIFE_ODDS
    if state.formation.modes["window"].any():
        merge_odds += FORMATION_ODDS
    # A dormant mode has no new evidence for a split.
    margins = Margins(np.append(np.where(state.find_live_modes(), split_odds, np.inf), 0.0), merge_odds)
    if not Cut(cut.granularity, target_count).is_below_modes(mode_count):
        return margins, None
    within = np.append(np.where(state.clusters["is_dormant"], np.inf, split_odds), 0.0)
    if target_count is None:
        return margins, Margins(within + FINE_ODDS, merge_odds + FINE_ODDS)
    return margins, Margins(within, merge_odds, target_count)
