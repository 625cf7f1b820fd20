"""Everything that the clusterer has learned."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..arrays import BoolArray, IntArray, RecordArray
from ..handle import Handle, specialize_kernel
from ..persistence import State, read_state
from ..quadratic.ellipsoids import pack_neurons
from ..registry import IdRegistry
from .dtypes import (
    CLUSTER,
    OFFSET,
    STREAM,
    records_from_state,
    records_to_state,
)
from .formation import Formation
from .label_arrays import map_labels
from .labeling import Labeler, bind_labeler, bind_row, compute_costs, label_packed_row
from .memory import Memory
from .network import Network
from .stream import bind_model
from .transform import FeatureTransform


@dataclass(slots=True)
class ClustererState:
    memory: Memory
    streams: RecordArray  # One record, in an array so that kernels can update it.
    transform: FeatureTransform = field(default_factory=FeatureTransform.create_empty)
    network: Network = field(default_factory=Network.create_empty)
    clusters: RecordArray = field(default_factory=lambda: np.zeros(0, CLUSTER))
    registry: IdRegistry = field(default_factory=IdRegistry)
    is_at_limit: bool = False
    formation: Formation = field(default_factory=Formation.create_empty)
    # Derived from the above by `prepare_labeler`.
    labeler: Labeler = field(init=False)
    labeler_handle: Handle = field(init=False)
    neuron_ids: IntArray = field(init=False)
    # Bound on first use. Whatever replaces an array of the state must call `prepare_labeler` afterwards.
    label_row: Callable[[bytes], tuple[int, float]] | None = field(init=False)
    stream_handle: Handle | None = field(init=False)

    def __post_init__(self) -> None:
        self.prepare_labeler()

    @classmethod
    def create_empty(cls, memory_limit: int, half_life: float) -> ClustererState:
        streams = np.zeros(1, STREAM)
        streams["half_life"], streams["next_refit_clock"] = half_life, math.inf
        streams["budget"] = memory_limit
        return cls(Memory(memory_limit), streams)

    @property
    def stream(self) -> Any:
        return self.streams[0]

    def get_row_values(self, field_name: str) -> IntArray:
        """Return the field `field_name` of each remembered row's neuron, or -1 for an outlier."""
        return map_labels(self.network.neurons[field_name], self.memory.rows["neuron"])

    def find_live_modes(self) -> BoolArray:
        neurons = self.network.neurons
        return np.bincount(neurons["mode"], self.clusters["is_dormant"][neurons["cluster"]] == 0) > 0

    def prepare_labeler(self) -> None:
        transform, network, neurons = self.transform, self.network, self.network.neurons
        centers = network.centers + network.mode_vectors[neurons["mode"], OFFSET]
        means, deviations = network.marginals.transpose(1, 2, 0)
        self.label_row = self.stream_handle = None
        self.neuron_ids = self.clusters["id"][neurons["cluster"]]
        self.labeler = Labeler(
            transform.axes,
            transform.basis,
            transform.sphere_weights,
            transform.dimension_count,
            transform.max_residual,
            pack_neurons(centers, network.whitenings.astype(np.float64)),
            compute_costs(
                neurons, self.clusters["is_dormant"][neurons["cluster"]] > 0, transform.dimension_count
            ),
            np.array([means, 1 / deviations, np.log(deviations)], order="C"),
        )
        self.labeler_handle = bind_labeler(*self.labeler)

    def bind_label_row(self) -> Callable[[bytes], tuple[int, float]]:
        handle = bind_row(self.memory.width, self.neuron_ids, self.labeler_handle)
        self.label_row = partial(specialize_kernel(label_packed_row, handle, b""), handle)
        return self.label_row

    def bind_stream_handle(self) -> Handle:
        network, memory = self.network, self.memory
        arguments: tuple[Any, ...] = (
            self.labeler_handle,
            *(network.neurons, network.centers, network.modes, network.mode_vectors, network.mode_whitenings),
            *self.formation,
            *(self.clusters, self.streams, memory.recent, memory.pending),
        )
        self.stream_handle = bind_model(*arguments)
        return self.stream_handle

    def to_state(self) -> State:
        return {
            "memory": self.memory.to_state(int(self.stream["pending_count"])),
            "stream": records_to_state(self.streams),
            "transform": self.transform.to_state(),
            "network": self.network.to_state(),
            "clusters": records_to_state(self.clusters),
            "registry": self.registry.to_state(),
            "is_at_limit": self.is_at_limit,
            "formation": self.formation.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> ClustererState:
        with read_state(state, "clusterer") as stored:
            streams = records_from_state(stored["stream"], STREAM, "stream")
            return cls(
                Memory.from_state(stored["memory"], int(streams["pending_count"][0])),
                streams,
                FeatureTransform.from_state(stored["transform"]),
                Network.from_state(stored["network"]),
                records_from_state(stored["clusters"], CLUSTER, "cluster"),
                IdRegistry.from_state(stored["registry"]),
                stored["is_at_limit"],
                Formation.from_state(stored["formation"]),
            )
