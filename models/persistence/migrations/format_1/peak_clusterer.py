"""The state of `PeakClusterer`.

Format 1 has the same kind of neurons, so labels carry over. Each of its clusters becomes a mode, and the map
is learned from the remembered rows at the next refit.
"""

import math

import numpy as np

from ....arrays import FloatArray, IntArray
from ...schema import State

RECENT_ROWS = 40
MOVING_CLUSTER_ROWS = 64  # A moving cluster's older rows lie along its path, and are evicted.


def create_clock(time: float) -> State:
    latest_median = time or math.nan
    return {
        "window": np.full(5, latest_median),
        "time": time,
        "latest_median": latest_median,
        "late_count": 0,
    }


def migrate_peak_clusterer(state: State) -> State:
    old = state["structure"]
    gauge = {name: values[0] for name, values in old["gauge"].items()}
    memory, row_neurons = _migrate_memory(old, gauge)
    network = _migrate_network(old, row_neurons, memory["rows"]["event"])
    learned = {
        "memory": memory,
        "stream": _migrate_stream(gauge),
        "transform": _migrate_transform(old, memory["values"]),
        "network": network,
        "clusters": _migrate_clusters(old["tracks"]),
        "registry": old["registry"],
        "is_at_limit": False,
        "formation": {
            "modes": {name: values[:0] for name, values in network["modes"].items()},
            "vectors": network["mode_vectors"][:0],
            "whitenings": network["mode_whitenings"][:0],
        },
    }
    options = {
        key: state[key] for key in ("seed", "half_life", "timed", "memory", "first_review", "features")
    }
    return options | {
        "shape": list(old["responses"].shape),
        "target_clusters": None,
        "granularity": "auto",
        "clock": create_clock(float(gauge["clock"]) if state["timed"] else 0.0),
        "learned": learned,
    }


def _create_zeros(count: int, names: str) -> State:
    return {name: np.zeros(count) for name in names.split()}


def _migrate_memory(old: State, gauge: State) -> tuple[State, IntArray]:
    memory, half_life, width = old["memory"], gauge["half_life"], old["memory"]["rows"].shape[1]
    order = np.arange(gauge["written"] - len(memory["ring"]), gauge["written"]) % max(
        memory["ring_length"], 1
    )
    ring, notes = memory["ring"][order], memory["ring_notes"][order]
    ring = np.where(np.isfinite(ring), ring.clip(-1e140, 1e140), np.nan)
    arrivals = (
        notes[:, 0] * math.log(2) / half_life
        if half_life
        else (memory["admitted"] + np.arange(len(ring))) / memory["limit"]
    )
    neurons = np.r_[memory["neurons"], notes[:, 1]].astype(np.int64)
    rows = {
        "event": np.arange(-len(neurons), 0) + gauge["events"],
        "priority": np.r_[
            memory["priorities"], arrivals + np.random.default_rng(0).standard_exponential(len(ring))
        ],
        "unit": np.full(len(neurons), -1),
        "neuron": neurons,
        "merged_id": np.full(len(neurons), -1),
    }
    migrated = {
        "limit": memory["limit"],
        "admitted_count": memory["admitted"] + len(ring),
        "values": np.vstack([memory["rows"], ring]),
        "rows": rows,
        "recent": np.full((RECENT_ROWS, width), np.nan),
        "pending": np.zeros((0, width + 3 + old["rank"])),
        "pending_capacity": memory["ring_length"],
    }
    return migrated, neurons


def _migrate_stream(gauge: State) -> State:
    values = {
        "event_count": gauge["events"],
        "clock": gauge["clock"],
        "tick_clock": gauge["ticked"],
        "half_life": gauge["half_life"],
        "weight": gauge["weight"],
        "outlier_rate": gauge["stray_rate"],
        "next_refit_event": gauge["stop_at"],
        "next_refit_clock": gauge["stop_clock"],
    }
    names = (
        "run_weight last_cluster longest_silence pending_count repeat_count outlier_cusum creep burstiness"
    )
    names += " follows_drift has_alarm next_alarm_event next_flood_event schedule_start budget budget_event"
    stream = _create_zeros(1, names) | {name: np.array([value]) for name, value in values.items()}
    return stream | {"follows_drift": np.array([not gauge["half_life"]])}


def _migrate_transform(old: State, values: FloatArray) -> State:
    axes, dimension_count = old["axes"], old["rank"]
    count = len(axes["column"])
    basis = np.zeros(
        (count if count > dimension_count else 0, max(8, -(-dimension_count // 8) * 8)), np.float32
    )
    basis[:, :dimension_count] = axes["basis"][: len(basis), :dimension_count]
    scaled = np.nan_to_num((values[:, axes["column"]] - axes["origin"]) * axes["gain"]).clip(-1e9, 1e9)
    points = scaled @ basis[:, :dimension_count] if len(basis) else scaled
    max_residual, log_volume = math.inf, 0.0
    if points.size:
        log_volume = float(
            np.log(np.maximum(np.ptp(np.quantile(points, [0.002, 0.998], axis=0), axis=0), 1)).sum()
        )
    if len(basis):
        squared_lengths = np.square(scaled).sum(axis=1)
        residuals = squared_lengths - np.square(points).sum(axis=1)
        max_residual = float(3 * np.quantile(residuals, 0.99) + np.median(squared_lengths) / 4)
    added = {"fill": np.full(count, np.nan), "vector": np.full(count, -1), "jitter": np.zeros(count)}
    return {
        "axes": {name: axes[name] for name in ("column", "origin", "gain")} | added,
        "basis": basis,
        "sphere_weights": np.zeros(0, np.float32),
        "dimension_count": dimension_count,
        "max_residual": max_residual,
        "log_volume": log_volume,
    }


def _migrate_network(old: State, row_neurons: IntArray, row_events: IntArray) -> State:
    neurons, tracks, outlines, rank = old["neurons"], old["tracks"], old["outlines"], old["rank"]
    whitenings, mode_count = neurons["whitening"][:, :rank, :rank], len(tracks["cluster"])
    sizes = np.exp(-neurons["outline_cost"] - outlines[:, 2].sum(axis=1))
    log_determinants = np.log(whitenings.diagonal(axis1=1, axis2=2)).sum(axis=1)
    row_modes = np.append(neurons["track"], -1)[row_neurons]
    modes = _create_zeros(mode_count, "admitted_count repeat_count needs_refit radius_cusum cusum_start")
    modes |= _create_zeros(mode_count, "change_point block_count updated_at update_interval window moved_at")
    modes |= _create_zeros(mode_count, "fitted_at has_trend is_in_formation")
    modes["fitted_count"] = np.maximum(tracks["rows"], 1)
    modes["radius_mean"], modes["radius_deviation"] = np.full(mode_count, 0.6), np.full(mode_count, 0.2)
    for mode in np.flatnonzero(tracks["span"]):
        modes["change_point"][mode] = row_events[row_modes == mode][-MOVING_CLUSTER_ROWS:].min(
            initial=row_events[-1]
        )
    return {
        "neurons": {
            "size": sizes,
            "log_peak": np.log(sizes) + log_determinants - rank / 2 * math.log(2 * math.pi),
            "max_net": neurons["limit"],
            "variance": np.square(np.linalg.inv(whitenings)).sum(axis=(1, 2)),
            "volume": sizes,
            "is_halo": np.zeros(len(sizes)),
            "admitted_count": np.zeros(len(sizes)),
            "mode": neurons["track"],
            "submode": np.zeros(len(sizes)),
            "cluster": neurons["track"],
        },
        "centers": neurons["center"][:, :rank].copy(),
        "whitenings": np.ascontiguousarray(whitenings, np.float32),
        "marginals": np.stack([outlines[:, 0], 1 / outlines[:, 1]], axis=1).astype(np.float32),
        "edges": _create_zeros(0, "first second weight"),
        "modes": modes,
        "mode_vectors": np.zeros((mode_count, 7, rank)),
        "mode_whitenings": tracks["whitening"][:, :rank, :rank].copy(),
    }


def _migrate_clusters(tracks: State) -> State:
    return _create_zeros(len(tracks["cluster"]), "tick_count return_count") | {
        "id": tracks["cluster"],
        "is_dormant": tracks["dormant"],
        "count": tracks["count"],
        "weight": tracks["weight"],
        "share": tracks["share"],
        "last_seen": tracks["seen"],
        "longest_silence": tracks["longest_silence"],
    }
