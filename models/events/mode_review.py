"""Gives each event type the modes that the cut and its events call for."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..arrays import FloatArray, IntArray
from ..clusterer.tree import DEFAULT_CUT, Cut
from ..fields.columns import ColumnTransformer
from .event_type import MIN_MODE_EVENTS, EventType
from .mode_selection import fit_modes, fit_peak_modes, has_unread_modes
from .options import ModelOptions
from .type_network import TypeNetwork
from .type_registry import TypeRegistry, group_rows

MIN_DOMINANT_SHARE = 0.9
MIN_COMPLETE_SHARE = 2 / 3  # Enough for a type of which the others are only incomplete records.

RowReader = Callable[[list[int]], FloatArray]  # Returns the feature matrix of those clusters' recent events.


@dataclass
class ModeReview:
    """One pass over the types of `registry`, after `event_count` events."""

    registry: TypeRegistry
    network: TypeNetwork
    transformer: ColumnTransformer
    options: ModelOptions
    cut: Cut
    event_count: int

    def create_types(self, types: IntArray, matrix: FloatArray, times: FloatArray | None) -> None:
        """Register the types of a stream's first events, with their modes. Type 0 is the commonest."""
        counts, ledger = np.bincount(types).tolist(), self.registry.ledger
        for number, rows in group_rows(types):
            count, cut = counts[number], self._select_type_cut(len(counts), is_main=number == 0)
            is_dominant = self._is_dominant(number, count / len(types))
            event_type = self.registry.types[number] = EventType(-1, count=count, new_count=count)
            if cut and (is_dominant or count >= MIN_MODE_EVENTS):
                arguments = matrix[rows], self.transformer, None if times is None else times[rows]
                modes = fit_modes(*arguments, self.options, cut, is_dominant=is_dominant)
                if modes and (is_dominant or modes.clusterer.n_clusters > 1):
                    event_type.modes = modes
            if event_type.modes:
                event_type.modes.adopt_clusters(ledger, 0, None)
            else:
                event_type.cluster = ledger.add_cluster(0)
            event_type.plan_next_check()

    def review_types(self, read_rows: RowReader, *, is_forced: bool) -> None:
        """Apply the cut to each type's modes, and look for modes in each type that is due."""
        types, shares = self.registry.types, self.registry.compute_type_shares()
        main_type = max(types.values(), key=lambda item: (item.modes is not None, item.count))
        for number, event_type in types.items():
            modes, cut = event_type.modes, self._select_type_cut(len(types), is_main=event_type is main_type)
            if modes and (is_forced or self.cut.target_clusters) and not event_type.is_dormant:
                modes.clusterer.set_cut(*(cut or Cut("auto", 1)))
                for change in modes.take_changes():
                    self.registry.apply_mode_change(event_type, change, self.event_count)
            is_due = event_type.count >= (MIN_MODE_EVENTS if is_forced else event_type.next_check)
            if modes and modes.is_categorical:
                self._replace_categorical_modes(event_type, cut or DEFAULT_CUT, read_rows)
            elif not modes and cut and is_due:
                event_type.plan_next_check()
                self._add_modes(event_type, cut, self._is_dominant(number, shares[number]), read_rows)

    def _select_type_cut(self, type_count: int, *, is_main: bool) -> Cut | None:
        """Return the cut of one type's modes, or None if the cut is at or above the types."""
        cut = self.cut
        if type_count == 1:
            return cut
        if cut.target_clusters:
            mode_count = cut.target_clusters - type_count + 1
            return Cut(cut.granularity, mode_count) if is_main and mode_count > 1 else None
        return None if cut.granularity == "coarse" else cut

    def _is_dominant(self, number: int, share: float) -> bool:
        """Whether the types say so little that this one is to be clustered on all of its fields."""
        return share >= MIN_DOMINANT_SHARE or (
            share >= MIN_COMPLETE_SHARE and self.network.has_all_keys(number)
        )

    def _add_modes(self, event_type: EventType, cut: Cut, is_dominant: bool, read_rows: RowReader) -> None:
        if event_type.is_dormant or not len(matrix := read_rows([event_type.cluster])):
            return
        times, registry = np.full(len(matrix), np.nan), self.registry  # The sample has no times.
        modes = fit_modes(matrix, self.transformer, times, self.options, cut, is_dominant=is_dominant)
        if modes and modes.clusterer.n_clusters > (not is_dominant):
            event_type.modes = modes
            if children := modes.adopt_clusters(registry.ledger, self.event_count, event_type.cluster):
                registry.ledger.record_change("split", [event_type.cluster, *children], self.event_count)
                registry.unsettled_changes.append([event_type.cluster, *children])

    def _replace_categorical_modes(self, event_type: EventType, cut: Cut, read_rows: RowReader) -> None:
        """Let a `PeakClusterer` succeed them if a numeric field has come that has groups."""
        modes, registry = event_type.modes, self.registry
        assert modes
        is_replaceable = modes.field_names is None and not event_type.is_dormant
        if not (is_replaceable and modes.has_unread_columns(self.transformer)):
            return
        matrix = read_rows([-1, *modes.list_ids()])
        if has_unread_modes(modes, matrix, self.transformer):
            registry.retire_clusters(event_type.list_active_ids(), self.event_count)
            times = np.full(len(matrix), np.nan)
            event_type.modes = fit_peak_modes(matrix, self.transformer, times, self.options, cut, None)
            clusters = event_type.modes.adopt_clusters(registry.ledger, self.event_count, None)
            registry.announce_clusters(clusters, self.event_count)
