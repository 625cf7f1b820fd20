"""Chooses the level of the hierarchy of latent classes that a cut asks for.

Penalised likelihood finds every class that the data supports. In a table of correlated attributes there is no
end to those, and each further class gains a little less than the last. The default cut therefore keeps the
finest classes only if they are evidently the data's own. Otherwise it takes the finest level after which the
gain drops.
"""

import numpy as np

from ..clusterer.tree import Cut
from .model_selection import LatentClassFit, LatentClassSelector

MIN_EXPLAINED_ENTROPY = 0.75  # Classes that explain this share of all fields' entropy are kept.
MIN_NAMING_INFORMATION = 0.9  # So are classes of whose entropy one field explains this share.
MIN_GAIN_RATIO = 3.0  # Of a level's gain to that of any finer one.
LEVEL_HYSTERESIS = 1.5  # The factor by which the current level's ratio counts more.
CURRENT_LEVEL_TOLERANCE = 0.9  # The factor on the first two limits while the finest level is the current one.


def select_level(
    selector: LatentClassSelector, finest: LatentClassFit, current: LatentClassFit, cut: Cut
) -> LatentClassFit:
    """Return `current` unless another fit is clearly better, so that ids are stable."""
    if len(finest) <= (cut.target_clusters or 2) or (cut.granularity == "fine" and not cut.target_clusters):
        return finest
    tolerance = CURRENT_LEVEL_TOLERANCE if len(current) > max(2, len(finest) / 2) else 1.0
    if cut == Cut("auto", None) and (
        selector.compute_explained_entropy(finest) >= tolerance * MIN_EXPLAINED_ENTROPY
        or selector.compute_naming_information(finest) >= tolerance * MIN_NAMING_INFORMATION
    ):
        return finest
    levels = selector.build_levels(finest)
    if cut.target_clusters:
        level = next(level for level in reversed(levels) if len(level) <= cut.target_clusters)
    else:
        gains = np.diff([level.log_likelihoods.sum(dtype=np.float64) for level in levels])
        finer_gains = np.maximum.accumulate(np.append(gains[1:], selector.class_penalty)[::-1])[::-1]
        is_current = np.array([len(level) == len(current) for level in levels[1:]])
        ratios = gains / finer_gains * np.where(is_current, LEVEL_HYSTERESIS, 1)
        if cut.granularity == "coarse":
            level = levels[1 + int(ratios[:-1].argmax())] if len(ratios) > 1 else levels[-1]
        else:
            level = levels[1 + int(np.flatnonzero(ratios >= MIN_GAIN_RATIO).max(initial=0))]
    return selector.prefer_current(level, current) if len(level) == len(current) else level
