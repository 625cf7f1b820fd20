"""Wraps a format-1 clusterer as the modes of one event type, so that its clusters keep their ids."""

from datetime import timedelta

import numpy as np

from ....categorical import CategoricalClusterer
from ....clusterer import PeakClusterer
from ....clusterer.tree import DEFAULT_CUT
from ....events.event_type import EventType
from ....events.model import EventModel
from ....events.modes import ModeModel
from ....events.options import ModelOptions
from ....events.sample import ClusterSample, SampledRows, Stratum
from ....fields import Column
from ....fields.columns import ColumnTransformer
from ....statistics.ranges import HAS_MISSING, create_ranges, update_ranges
from ...schema import State


def build_event_model(kind: str, state: State, fields: State, sample: State, counts: State) -> State:
    """`state`, `fields` and `counts` are in format 2 already. `sample` is format 1's reservoir."""
    clusterer = (PeakClusterer if kind == "peak" else CategoricalClusterer).from_state(state)
    half_life: float | timedelta | None = clusterer.half_life
    capacity = sample["numbers"].shape[1]
    is_compact = bool(fields["options"]["by"])
    options = ModelOptions(clusterer.seed or 0, half_life, capacity, is_compact, finds_types=False)
    model = EventModel(options, DEFAULT_CUT, ClusterSample(capacity))
    model.transformer = ColumnTransformer(list(map(Column.from_state, fields["columns"])))
    model.ledger.load_state(clusterer._registry.to_state())
    ids = {cluster: cluster for cluster in range(model.ledger.next_id)}
    modes = ModeModel(clusterer, ids=ids)
    modes.prune_ids()
    modes.start_recording()
    model.n_events = clusterer.n_events
    model.types[0] = EventType(-1, modes, clusterer.n_events, 0, 1.0, clusterer.n_events)

    totals: dict[int, int] = {}
    for label, count in counts["by_cluster"]:
        survivor = model.ledger.resolve(label)
        learned_count = count * model.n_events // max(counts["accepted"], 1)
        totals[survivor] = totals.get(survivor, 0) + learned_count
        model.sample.count_label(label, learned_count)
    # A clusterer that succeeded another has seen fewer events than the reservoir.
    offset = model.n_events - int(sample["clock"][0])
    for index, label in enumerate(sample["strata"][:, 0].tolist()):
        numbers = sample["numbers"][index] + offset
        slots = np.flatnonzero(sample["numbers"][index] >= 0)
        slots = slots[numbers[slots].argsort()]
        rows = SampledRows(numbers[slots], np.full(len(slots), -1), np.array(sample["values"][index, slots]))
        ranges = create_ranges(1, rows.values.shape[1])
        update_ranges(ranges, rows.values, np.zeros(len(slots), np.int64))
        ranges[0, HAS_MISSING] = 1  # The sample cannot show that all earlier events had a value.
        examples = {int(numbers[slot]): text for slot, text in enumerate(sample["examples"][index]) if text}
        count = totals.pop(survivor := model.ledger.resolve(label), 0)
        model.sample.add_stratum(survivor, Stratum(count, 1.0, rows, ranges, examples))
    for label, count in totals.items():
        model.sample.add_stratum(label, Stratum(count))
    return model.to_state()
