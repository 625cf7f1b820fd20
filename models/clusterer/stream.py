"""The work for each event: label it, count it, remember it, and watch for change.

Everything that affects a label changes only at a tick, so batch boundaries cannot affect the result.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import FloatArray, IntArray, RecordArray
from ..handle import Handle
from ..jit import inline_kernel, kernel, leaf_kernel
from ..simd import TILE_ROWS
from .activity import update_clusters
from .drift import follow_modes, is_fast, update_spread
from .dtypes import LAST_POINT, OFFSET, PENDING_COLUMNS, RESIDUAL_SUM
from .formation import Formation
from .labeling import Labeler, Scratch, allocate_scratch, compute_score, label_tile
from .mixture import MIN_NEURON_SIZE
from .serial_dependence import TICK_EVENTS, get_stride, update_dependence

# An event this close to its mode's last one, squared and relative to the neuron's variance, is a repeat: a
# retry, a session or a sensor at rest. Repeats are no independent evidence, so only a few are remembered.
REPEAT_DISTANCE, REPEAT_STRIDE = 0.02, 32
OUTLIER_THRESHOLD = 10.0  # Outliers in excess of twice the usual rate that raise an alarm.
FLOOD_THRESHOLD = 64.0
MIN_THINNED_ROWS = 64  # A smaller mode remembers every event, however dependent.
# A smaller mode is refitted when its rows double, unless the whole stream has grown by this factor too.
YOUNG_MODE_ROWS, YOUNG_MODE_GROWTH = 256, 1.5
SURGE_RATIO, SURGE_CHECK_ROWS = 2.0, 32
FAST_GATE = 4.0  # A fast mode learns from outliers up to this ratio, so that they do not form a second track.


@kernel
def is_refit_due(streams: RecordArray) -> bool:
    stream = streams[0]
    is_requested = stream.has_alarm or stream.clock >= stream.next_refit_clock
    return bool(
        stream.event_count >= stream.next_refit_event
        or (is_requested and stream.event_count >= stream.next_alarm_event)
        or (stream.outlier_cusum >= FLOOD_THRESHOLD and stream.event_count >= stream.next_flood_event)
    )


@inline_kernel
def _equals_last_event(rows: FloatArray, row: int, recent: FloatArray, event: int) -> bool:
    is_equal = event > 0
    for column in range(rows.shape[1]):
        value, last_value = rows[row, column], recent[(event - 1) % TICK_EVENTS, column]
        is_equal &= value == last_value or (math.isnan(value) and math.isnan(last_value))
    return is_equal


class _Model(NamedTuple):
    """The arrays that each event updates."""

    neurons: RecordArray
    centers: FloatArray
    modes: RecordArray
    vectors: FloatArray
    mode_whitenings: FloatArray
    clusters: RecordArray
    streams: RecordArray
    recent: FloatArray
    pending: FloatArray


@inline_kernel
def _has_outgrown_fit(model: _Model, index: int, stride: int) -> bool:
    """Whether a young mode has doubled, or a neuron outgrows its mode and may be a new cluster."""
    neuron = model.neurons[np.uint64(index)]
    mode = model.modes[np.uint64(neuron.mode)]
    if mode.admitted_count == mode.fitted_count and mode.fitted_count < YOUNG_MODE_ROWS // stride:
        return bool(model.streams[0].event_count < YOUNG_MODE_GROWTH * mode.fitted_at)
    if neuron.admitted_count % SURGE_CHECK_ROWS or neuron.admitted_count < neuron.size or stride > 1:
        return False
    fitted_share = (neuron.size + MIN_NEURON_SIZE) / max(mode.fitted_count, 1)
    return bool(neuron.admitted_count > SURGE_RATIO * fitted_share * mode.admitted_count)


@inline_kernel
def _learn_inlier(model: _Model, scratch: Scratch, index: int, stride: int) -> bool:
    """Update the mode of the tile's event `index`. Return whether to remember the event."""
    stream, vectors, points, winner = (
        model.streams[0],
        model.vectors,
        scratch.points,
        np.uint64(scratch.neurons[index]),
    )
    neuron = model.neurons[winner]
    mode, has_point, is_remembered, step = (
        np.uint64(neuron.mode),
        scratch.missing_counts[index] == 0,
        True,
        0.0,
    )
    record = model.modes[mode]
    for axis in range(vectors.shape[2] if has_point else 0):
        step += (points[index, axis] - vectors[mode, LAST_POINT, axis]) ** 2
        vectors[mode, LAST_POINT, axis] = points[index, axis]
    if has_point and step < REPEAT_DISTANCE * neuron.variance:
        record.repeat_count += 1
        is_remembered = record.repeat_count % REPEAT_STRIDE == 0
    elif neuron.is_halo:  # A new cluster may appear within a halo, as among outliers.
        stream.outlier_cusum += 1
        record.needs_refit |= stream.outlier_cusum >= OUTLIER_THRESHOLD
    elif has_point and stream.follows_drift:
        for axis in range(vectors.shape[2]):
            residual = points[index, axis] - model.centers[winner, axis] - vectors[mode, OFFSET, axis]
            vectors[mode, RESIDUAL_SUM, axis] += residual
        record.block_count += 1
        if update_spread(model.modes, neuron.mode, math.sqrt(scratch.ratios[index]), stream.event_count):
            record.needs_refit = stream.has_alarm = 1
    if stride > 1 and is_remembered and record.fitted_count + record.admitted_count >= MIN_THINNED_ROWS:
        is_remembered = np.uint32(model.clusters[np.uint64(neuron.cluster)].count) % np.uint32(stride) == 0
    if is_remembered:
        record.admitted_count += 1
        neuron.admitted_count += 1
        if _has_outgrown_fit(model, scratch.neurons[index], stride):
            record.needs_refit = stream.has_alarm = 1
    return bool(is_remembered)


@inline_kernel
def _remember_event(model: _Model, rows: FloatArray, row: int, neuron: int, slot: int) -> None:
    """A row of `pending` is the values, then the event's number, clock and neuron, then its mode's offset."""
    stream, pending, width, target = model.streams[0], model.pending, rows.shape[1], np.uint64(slot)
    for column in range(width):
        pending[target, column] = rows[np.uint64(row), column]
    pending[target, width], pending[target, width + 1] = stream.event_count, stream.clock
    pending[target, width + 2], mode = neuron, np.uint64(model.neurons[neuron].mode if neuron >= 0 else 0)
    for axis in range(model.vectors.shape[2]):
        offset = model.vectors[mode, OFFSET, axis] if neuron >= 0 else 0.0
        pending[target, np.uint64(width + PENDING_COLUMNS + axis)] = offset
    stream.pending_count += 1


@leaf_kernel
def _process_events(
    rows: FloatArray,
    clocks: FloatArray,
    span: tuple[int, int],
    ids: IntArray,
    scores: FloatArray,
    labeler: Labeler,
    scratch: Scratch,
    model: _Model,
) -> None:
    """Process the rows `span`, which belong to one tick."""
    stream, clusters, neurons = model.streams[0], model.clusters, model.neurons
    slot, stride = stream.pending_count % len(model.pending), get_stride(model.streams)
    for position in range(span[1] - span[0]):
        row, index, event = np.uint64(span[0] + position), position % TILE_ROWS, stream.event_count
        if not index and len(neurons):
            label_tile(
                rows, span[0] + position, min(TILE_ROWS, span[1] - span[0] - position), labeler, scratch
            )
        stream.clock = clocks[row] if len(clocks) else event + 1
        neuron, ratio = (scratch.neurons[index], scratch.ratios[index]) if len(neurons) else (-1, np.inf)
        ids[row], scores[row], is_remembered = -1, compute_score(ratio), True
        if ratio <= 1:
            cluster_index = neurons[np.uint64(neuron)].cluster
            cluster = clusters[np.uint64(cluster_index)]
            ids[row], cluster.count, cluster.tick_count = (
                cluster.id,
                cluster.count + 1,
                cluster.tick_count + 1,
            )
            stream.run_weight += cluster_index != stream.last_cluster
            stream.last_cluster = cluster_index
        if ratio <= 1 or (ratio <= FAST_GATE and is_fast(model.modes, neurons[neuron].mode)):
            is_remembered = _learn_inlier(model, scratch, index, stride)
        else:
            neuron = -1
            if _equals_last_event(rows, span[0] + position, model.recent, event):
                stream.repeat_count += 1
                is_remembered = stream.repeat_count % REPEAT_STRIDE == 0
            stream.outlier_cusum += is_remembered
        for column in range(rows.shape[1]):
            model.recent[np.uint64(event % TICK_EVENTS), column] = rows[row, column]
        if is_remembered:
            _remember_event(model, rows, span[0] + position, neuron, slot)
            slot = slot + 1 if slot + 1 < len(model.pending) else 0
        stream.event_count = event + 1


@leaf_kernel
def _process_ticks(
    rows: FloatArray,
    clocks: FloatArray,
    start: int,
    ids: IntArray,
    scores: FloatArray,
    labeler: Labeler,
    scratch: Scratch,
    model: _Model,
    formation: Formation,
) -> tuple[int, bool]:
    neurons, centers, modes, vectors, mode_whitenings, clusters, streams, recent, _ = model
    stream = streams[0]
    while start < len(rows):
        end = min(len(rows), start + TICK_EVENTS - stream.event_count % TICK_EVENTS)
        _process_events(rows, clocks, (start, end), ids, scores, labeler, scratch, model)
        start, event = end, stream.event_count
        if event % TICK_EVENTS:
            break
        update_dependence(recent, labeler.axes, streams)
        if len(neurons):
            stream.has_alarm |= follow_modes(
                event,
                TICK_EVENTS,
                modes,
                vectors,
                mode_whitenings,
                formation,
                neurons,
                centers,
                labeler.blocks,
            )
            stream.has_alarm |= stream.outlier_cusum >= OUTLIER_THRESHOLD
        stream.outlier_cusum = max(0.0, stream.outlier_cusum - 2 * TICK_EVENTS * stream.outlier_rate)
        if update_clusters(clusters, streams) or is_refit_due(streams):
            return end, True
    return len(rows), False


@kernel
def bind_model(
    labeler: Handle,
    neurons: RecordArray,
    centers: FloatArray,
    modes: RecordArray,
    vectors: FloatArray,
    mode_whitenings: FloatArray,
    formation_modes: RecordArray,
    formation_vectors: FloatArray,
    formation_whitenings: FloatArray,
    clusters: RecordArray,
    streams: RecordArray,
    recent: FloatArray,
    pending: FloatArray,
) -> Handle:
    """Return the `handle` of `process_rows`."""
    formation = Formation(formation_modes, formation_vectors, formation_whitenings)
    model = _Model(neurons, centers, modes, vectors, mode_whitenings, clusters, streams, recent, pending)
    return Handle((labeler.value, allocate_scratch(labeler.value), model, formation))


@kernel
def process_rows(
    rows: FloatArray, clocks: FloatArray, start: int, ids: IntArray, scores: FloatArray, handle: Handle
) -> tuple[int, bool]:
    """Process `rows` from `start`, and write their `ids` and `scores`. `clocks` is empty without event time.

    Return the next row, and whether the loop stopped at a tick that needs structural work.
    """
    labeler, scratch, model, formation = handle.value
    return _process_ticks(rows, clocks, start, ids, scores, labeler, scratch, model, formation)
