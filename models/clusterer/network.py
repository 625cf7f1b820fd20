"""The fitted network: neurons, their connections and their modes."""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import BoolArray, Float32Array, FloatArray, IntArray, RecordArray
from ..persistence import State, read_state
from ..quadratic.ellipsoids import compute_whitening
from .contacts import Connections
from .dtypes import BIAS, EDGE, MODE, MODE_VECTOR_COUNT, NEURON, records_from_state, records_to_state
from .graph import build_label_graph
from .label_arrays import count_labels, map_labels, renumber_labels
from .mixture import MIN_VARIANCE
from .partition import Partition, assign_points, create_neurons
from .transform import compute_label_moments

# A mode with more neurons or fewer rows fits its own rows too closely to give a baseline for its spread.
MAX_MONITORED_NEURONS, MIN_MONITORED_ROWS = 3, 64
HALO_DEPTH = 3.0  # In nats. A halo is like a neuron twice as wide as the core, with a twentieth of its rows.
MAX_HALO_SHARE = 0.25  # Of its mode. A larger neuron would raise an alarm at every tick.


@dataclass(slots=True)
class Network:
    """The neurons, their connections and their modes. Each array has one row for each neuron or mode."""

    neurons: RecordArray
    centers: FloatArray  # As of the last refit; a mode's `OFFSET` is added.
    whitenings: Float32Array
    marginals: Float32Array  # Neurons x (mean, standard deviation) x scaled features.
    edges: RecordArray
    modes: RecordArray
    mode_vectors: FloatArray
    mode_whitenings: FloatArray

    @classmethod
    def create_empty(cls, dimension_count: int = 0, axis_count: int = 0) -> Network:
        square = 0, dimension_count, dimension_count
        return cls(
            np.zeros(0, NEURON),
            np.zeros(square[:2]),
            np.zeros(square, np.float32),
            np.zeros((0, 2, axis_count), np.float32),
            np.zeros(0, EDGE),
            np.zeros(0, MODE),
            np.zeros((0, MODE_VECTOR_COUNT, dimension_count)),
            np.zeros(square),
        )

    def to_state(self) -> State:
        return {
            "neurons": records_to_state(self.neurons),
            "centers": self.centers.copy(),
            "whitenings": self.whitenings.copy(),
            "marginals": self.marginals.copy(),
            "edges": records_to_state(self.edges),
            "modes": records_to_state(self.modes),
            "mode_vectors": self.mode_vectors.copy(),
            "mode_whitenings": self.mode_whitenings.copy(),
        }

    @classmethod
    def from_state(cls, state: State) -> Network:
        with read_state(state, "network") as stored:
            return cls(
                records_from_state(stored["neurons"], NEURON, "neuron"),
                np.array(stored["centers"]),
                np.array(stored["whitenings"]),
                np.array(stored["marginals"]),
                records_from_state(stored["edges"], EDGE, "edge"),
                records_from_state(stored["modes"], MODE, "mode"),
                np.array(stored["mode_vectors"]),
                np.array(stored["mode_whitenings"]),
            )


def build_network(partition: Partition, connections: Connections, scaled: Float32Array) -> Network:
    """`scaled` holds the rows' completed features."""
    mixture, labels, neuron_modes = partition
    (neuron_count, dimension_count), mode_count = mixture.centers.shape, partition.mode_count
    if not neuron_count:
        return Network.create_empty(dimension_count, scaled.shape[1])
    neurons = create_neurons(mixture)
    graph = build_label_graph(connections.neighbors, connections.weights, labels, neuron_count)
    neurons["mode"], neurons["volume"] = neuron_modes, graph.volumes + 1
    peaks = np.full(mode_count, -np.inf)
    np.maximum.at(peaks, neuron_modes, mixture.log_peaks)
    neurons["is_halo"] = peaks[neuron_modes] - mixture.log_peaks > HALO_DEPTH + dimension_count * math.log(2)
    neurons["is_halo"] &= (
        mixture.sizes < MAX_HALO_SHARE * np.bincount(neuron_modes, mixture.sizes)[neuron_modes]
    )
    edges = np.zeros(len(graph.weights), EDGE)
    (edges["first"], edges["second"]), edges["weight"] = graph.ends.T, graph.weights
    _, means, variances = compute_label_moments(scaled, labels, neuron_count)
    marginals = np.empty((neuron_count, 2, scaled.shape[1]), np.float32)
    floors = MIN_VARIANCE + variances.sum(axis=1) / (scaled.shape[1] * mixture.sizes**2)
    marginals[:, 0], marginals[:, 1] = means, np.sqrt(variances + floors[:, None])
    modes = np.zeros(mode_count, MODE)
    modes["fitted_count"] = np.bincount(neuron_modes, count_labels(labels, neuron_count))
    return Network(
        neurons,
        mixture.centers,
        mixture.whitenings.astype(np.float32),
        marginals,
        edges,
        modes,
        np.zeros((mode_count, MODE_VECTOR_COUNT, dimension_count)),
        np.zeros((mode_count, dimension_count, dimension_count)),
    )


def fit_baselines(network: Network, partition: Partition, points: Float32Array) -> None:
    """Measure each mode's spread and mean residual, which the drift tests need. `points` have no jitter."""
    mixture, labels, neuron_modes = partition
    modes, dimension_count = network.modes, mixture.centers.shape[1]
    fractions = mixture.sizes / np.bincount(neuron_modes, mixture.sizes)[neuron_modes]
    for mode, covariance in zip(neuron_modes, mixture.covariances * fractions[:, None, None], strict=True):
        network.mode_whitenings[mode] += covariance
    for whitening in network.mode_whitenings:
        compute_whitening(whitening.copy(), whitening)

    winners, ratios = assign_points(points, mixture)
    residuals = points[:, :dimension_count] - mixture.centers.astype(np.float32).take(winners, axis=0)
    # An incomplete row's ratio is NaN.
    is_typical = (ratios <= 1) & (network.neurons["is_halo"].take(winners) == 0)
    typical_modes = np.where(is_typical, neuron_modes.take(winners), -1)
    network.mode_vectors[:, BIAS] = compute_label_moments(residuals, typical_modes, len(modes))[1]

    # A row fits a neuron that was fitted to it better than a new event will.
    ratios *= (1 + (dimension_count + 2) / mixture.sizes).take(winners)
    radii = np.sqrt(np.fmin(ratios, 1.0), dtype=np.float32)
    _, means, variances = compute_label_moments(radii[:, None], map_labels(neuron_modes, labels), len(modes))
    row_counts = modes["fitted_count"]
    is_monitored = (np.bincount(neuron_modes) <= MAX_MONITORED_NEURONS) & (row_counts >= MIN_MONITORED_ROWS)
    modes["radius_mean"] = np.where(
        is_monitored, means[:, 0] + 2 * np.sqrt(variances[:, 0] / row_counts), 1.0
    )
    modes["radius_deviation"] = np.sqrt(variances[:, 0]) + 0.01


def join_networks(old: Network, is_replaced: BoolArray, new: Network, successors: IntArray) -> Network:
    """Return the modes of `old` that are not replaced, then `new`. `successors` maps old neurons to new."""
    if is_replaced.all():
        return new
    is_kept = ~is_replaced[old.neurons["mode"]]
    kept_count, neurons, edges = (
        int(is_kept.sum()),
        old.neurons[is_kept],
        old.edges[is_kept[old.edges["first"]] | is_kept[old.edges["second"]]],
    )
    indices = np.where(
        is_kept, np.cumsum(is_kept) - 1, np.where(successors >= 0, successors + kept_count, -1)
    )
    neurons["mode"] = renumber_labels(neurons["mode"], ~is_replaced)
    new.neurons["mode"] += np.count_nonzero(~is_replaced)
    for end in ("first", "second"):
        edges[end] = indices[edges[end]]
        new.edges[end] += kept_count
    return Network(
        np.concatenate([neurons, new.neurons]),
        np.concatenate([old.centers[is_kept], new.centers]),
        np.concatenate([old.whitenings[is_kept], new.whitenings]),
        np.concatenate([old.marginals[is_kept], new.marginals]),
        np.concatenate([edges[np.minimum(edges["first"], edges["second"]) >= 0], new.edges]),
        np.concatenate([old.modes[~is_replaced], new.modes]),
        np.concatenate([old.mode_vectors[~is_replaced], new.mode_vectors]),
        np.concatenate([old.mode_whitenings[~is_replaced], new.mode_whitenings]),
    )
