"""Generated logs. Each function returns the events and their groups."""

import numpy as np
from sklearn.metrics import adjusted_rand_score

CENTERS = np.array([(0, 0), (20, 5), (5, 30)])


def generate_typed(count, seed=0, type_count=5, optional_count=0, missing_rate=0.0, mode_count=1):
    """Types of unequal shares, each with its own keys. Type 0 has `mode_count` modes."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(1, type_count + 1)
    events, groups = [], []
    for kind in rng.choice(type_count, count, p=shares / shares.sum()).tolist():
        mode = int(rng.integers(mode_count)) if kind == 0 else 0
        event = {"host": f"h{rng.integers(4)}", f"t{kind}_ms": rng.normal(100 + 70 * mode, 3)}
        event |= {f"t{kind}_f{index}": f"v{rng.integers(3)}" for index in range(4)}
        event |= {f"t{kind}_o{index}": "on" for index in range(optional_count) if rng.random() < 0.4}
        events.append({key: value for key, value in event.items() if rng.random() >= missing_rate})
        groups.append(10 * kind + mode)
    return events, groups


def generate_points(count, seed=0, centers=CENTERS):
    rng = np.random.default_rng(seed)
    groups = rng.integers(len(centers), size=count)
    return [{"x": x, "y": y} for x, y in rng.normal(np.array(centers)[groups]).tolist()], groups


def compute_ari(model, events, groups):
    return adjusted_rand_score(groups, model.predict_many(events))
