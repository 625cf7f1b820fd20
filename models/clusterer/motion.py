"""What a refit keeps of the modes' motion, and whether that motion is real."""

import numpy as np

from ..arrays import IntArray
from .dtypes import TRAVEL, VELOCITY
from .network import Network
from .state import ClustererState
from .transform import FeatureTransform

MIN_TRAVEL = 4.0  # Standard deviations. A filter that chases sessions stays within its mode.
MAX_TREND_SILENCE = 256  # Events.
MIN_BURST_SHARE = 0.1  # Of the burstiness. Among many sessions, a few seem to move by chance.


def is_drifting(state: ClustererState) -> bool:
    """Whether modes that have left their place, and still move, have enough events to explain the bursts."""
    network = state.network
    is_moving = network.modes["moved_at"] > max(0, state.stream["event_count"] - MAX_TREND_SILENCE)
    if not is_moving.any():
        return False
    travels = np.einsum("mij,mj->mi", network.mode_whitenings, network.mode_vectors[:, TRAVEL])
    has_left = (np.square(travels).sum(axis=1) > MIN_TRAVEL**2) | (network.modes["has_trend"] > 0)
    clusters = network.neurons["cluster"][(is_moving & has_left)[network.neurons["mode"]]]
    share = state.clusters["share"][np.unique(clusters)].sum()
    return bool(share > MIN_BURST_SHARE * state.stream["burstiness"])


def inherit_motion(
    state: ClustererState, network: Network, transform: FeatureTransform, sources: IntArray
) -> None:
    """Continue each new mode's motion from its entry of `sources`: an old mode, or -1."""
    old, old_axes, has_source = state.network, state.transform.axes, sources >= 0
    for name in ("window", "update_interval", "moved_at", "has_trend"):
        network.modes[name][has_source] = old.modes[name][sources[has_source]]
    for vector in (VELOCITY, TRAVEL):
        values = np.zeros((np.count_nonzero(has_source), state.memory.width))
        unprojected = state.transform.unproject(old.mode_vectors[sources[has_source], vector])
        values[:, old_axes["column"]] = unprojected / old_axes["gain"]
        scaled = (values[:, transform.axes["column"]] * transform.axes["gain"]).clip(-1e9, 1e9)
        points = transform.project(np.ascontiguousarray(scaled, np.float32))
        network.mode_vectors[has_source, vector] = points[:, : transform.dimension_count]
