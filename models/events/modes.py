"""The clusters within one event type: a clusterer, the columns that it reads, and the ids of its clusters."""

import dataclasses
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np

from ..arrays import FloatArray, IntArray
from ..categorical import CategoricalClusterer
from ..clusterer import PeakClusterer
from ..fields import Field
from ..fields.columns import ColumnTransformer
from ..fields.field import NUMERIC_ROLES
from ..persistence import State, StateError, read_state
from ..registry import Change
from .ledger import ClusterLedger

type Clusterer = PeakClusterer | CategoricalClusterer

_CLASSES_BY_KIND: dict[str, type[Clusterer]] = {"peak": PeakClusterer, "categorical": CategoricalClusterer}


@dataclass
class ModeModel:
    clusterer: Clusterer
    field_names: list[str] | None = None  # The fields that it reads. None means all.
    bin_edges: dict[str, FloatArray] = dataclasses.field(
        default_factory=dict
    )  # For a `CategoricalClusterer`, by column.
    ids: dict[int, int] = dataclasses.field(default_factory=dict)  # From the clusterer's ids to the ledger's.

    def __post_init__(self) -> None:
        self._selection: tuple[ColumnTransformer, list[int], list[int], list[str]] | None = None

    @property
    def is_categorical(self) -> bool:
        return isinstance(self.clusterer, CategoricalClusterer)

    def select_columns(
        self, matrix: FloatArray, transformer: ColumnTransformer
    ) -> tuple[FloatArray, list[str]]:
        """Return the clusterer's input and its names. `matrix` has the columns of `transformer`."""
        if self.field_names is None and not self.is_categorical:
            return matrix, transformer.names
        if self._selection is None or self._selection[0] is not transformer:
            self._selection = transformer, *self._find_columns(transformer)
        _, copied, binned, names = self._selection
        parts = [matrix[:, copied]]
        for index in binned:
            edges, values = self.bin_edges[transformer.names[index]], matrix[:, index]
            one_hot = edges.searchsorted(values)[:, None] == np.arange(len(edges) + 1)
            parts.append(np.where(np.isnan(values)[:, None], np.nan, one_hot))
        return np.hstack(parts), names

    def reads_field(self, field: Field) -> bool:
        if field.assigned_role in NUMERIC_ROLES and self.is_categorical:
            return len(self.bin_edges.get(field.column_name, ())) > 0
        return self.field_names is None or field.name in self.field_names

    def has_unread_columns(self, transformer: ColumnTransformer) -> bool:
        return any(
            column.role in NUMERIC_ROLES and column.name not in self.bin_edges
            for column in transformer.columns
        )

    def label_rows(self, matrix: FloatArray, transformer: ColumnTransformer) -> tuple[IntArray, FloatArray]:
        rows, names = self.select_columns(matrix, transformer)
        labels, scores = self.clusterer.label_many(rows, columns=names)
        return self.translate_labels(labels), scores

    def learn_rows(
        self, matrix: FloatArray, transformer: ColumnTransformer, times: FloatArray | None
    ) -> tuple[IntArray, FloatArray]:
        """The labels are the clusterer's own. Apply its changes, then translate them."""
        rows, names = self.select_columns(matrix, transformer)
        times = times if isinstance(self.clusterer.half_life, timedelta) else None
        return self.clusterer.label_and_learn_many(rows, columns=names, times=times)

    def translate_labels(self, labels: IntArray) -> IntArray:
        table = np.full(self.clusterer._registry.next_id + 1, -1)
        table[list(self.ids)] = list(self.ids.values())
        return table.take(labels)

    def list_ids(self) -> list[int]:
        """Return the ids of the live and the dormant clusters."""
        return [self.ids[cluster] for cluster in self.clusterer._registry.origins]

    def compute_shares(self) -> dict[int, float]:
        """Return each live cluster's share of this type's recent events."""
        return {self.ids[cluster]: share for cluster, share in self.clusterer._compute_live_shares().items()}

    def adopt_clusters(self, ledger: ClusterLedger, event: int, parent: int | None) -> list[int]:
        """Give the clusterer's first clusters their ids, and return the new ones. The largest is `parent`."""
        registry, clusters = self.clusterer._registry, self.clusterer.clusters
        if parent is not None:
            self.ids[max(clusters, key=lambda cluster: clusters[cluster].count)] = parent
        new_clusters = [cluster for cluster in sorted(registry.origins) if cluster not in self.ids]
        for cluster in new_clusters:
            self.ids[cluster] = ledger.add_cluster(event, () if parent is None else (parent,))
        self.start_recording()
        return [self.ids[cluster] for cluster in new_clusters if cluster in clusters]

    def start_recording(self) -> None:
        """A registry that has had a change records every later one, however few events it has seen."""
        registry = self.clusterer._registry
        registry.n_changes = max(registry.n_changes, 1)
        registry.changes.clear()

    def take_changes(self) -> list[Change]:
        changes = self.clusterer.changes
        self.clusterer._registry.changes.clear()
        return changes

    def apply_change(self, change: Change, ledger: ClusterLedger, event: int) -> list[int]:
        """Record one of the clusterer's changes in `ledger`, and return its ids."""
        ids: list[int] = []
        for cluster in change.clusters:
            parents = ids[:1] if change.kind == "split" else []
            if cluster not in self.ids:
                self.ids[cluster] = ledger.add_cluster(event, parents)
            elif change.kind == "appeared" or parents:
                ledger.restore_cluster(self.ids[cluster], event, parents)
            ids.append(self.ids[cluster])
        if change.kind == "merged":
            ledger.merge_clusters(ids, event)
        else:
            ledger.record_change(change.kind, ids, event)
        return ids

    def prune_ids(self) -> None:
        registry = self.clusterer._registry
        self.ids = {
            cluster: new for cluster, new in self.ids.items() if registry.resolve(cluster) in registry.origins
        }

    def _find_columns(self, transformer: ColumnTransformer) -> tuple[list[int], list[int], list[str]]:
        """Return the columns to copy, the columns to bin, and the names of the result."""
        copied, binned, bin_names = [], [], []
        for index, column in enumerate(transformer.columns):
            is_numeric = column.role in NUMERIC_ROLES
            if is_numeric and column.name in self.bin_edges:
                binned.append(index)
                bin_names += [f"{column.name} bin {n}" for n in range(len(self.bin_edges[column.name]) + 1)]
            elif not (is_numeric and self.is_categorical) and (
                self.field_names is None or column.field in self.field_names
            ):
                copied.append(index)
        return copied, binned, [transformer.names[index] for index in copied] + bin_names

    def to_state(self) -> State:
        return {
            "kind": "categorical" if self.is_categorical else "peak",
            "clusterer": self.clusterer.to_state(),
            "field_names": self.field_names,
            "bin_edges": dict(self.bin_edges),
            "ids": sorted(self.ids.items()),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "mode model") as stored:
            if stored["kind"] not in _CLASSES_BY_KIND:
                raise StateError(f"the clusterer state has the unknown kind {stored['kind']!r}")
            clusterer = _CLASSES_BY_KIND[stored["kind"]].from_state(stored["clusterer"])
            edges, ids = dict(stored["bin_edges"]), dict(stored["ids"])
            return cls(clusterer, stored["field_names"], edges, ids)
