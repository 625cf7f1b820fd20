"""Chooses the `FeatureTransform` from the remembered events."""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from ..arrays import Float32Array, FloatArray, IntArray, RecordArray
from ..jit import kernel
from ..simd import LANE_COUNT
from ..statistics.valley import pad_points
from .dtypes import AXIS
from .serial_dependence import Blur
from .transform import FeatureTransform, multiply_matrices

MAX_SAMPLE_ROWS = 1024  # Enough for a scale.
MIN_VALUE_COUNT = 8  # A feature that is present less often has no scale yet.
MAX_MAGNITUDE = 1e140  # Larger values are remembered as this, so that their squares stay finite.
JITTER_STEPS = (
    0.6  # Two equal Gaussians one step apart have one mode when their deviation is over half a step.
)
OCTILE_WIDTH = 0.385  # The median width of an eighth of a normal sample, in standard deviations.
# In deviations, 96% of a normal sample spans 4.1. Several modes, unlike a heavy tail, span less.
MAX_MULTIMODAL_EXTENT, MAX_MULTIMODAL_GAIN = 3.9, 1.5

MIN_VECTOR_WIDTH = (
    12  # Features that share the variance evenly, if they are to be one vector by their values.
)
MIN_NAMED_VECTOR_WIDTH = 3  # The same for `name[0]`, `name[1]`, ...
MIN_DIRECTION_WIDTH = 48  # A narrower dense vector keeps its length: it is more likely a position.
MAX_UNIT_LENGTH_ERROR = 0.005  # Less than any noise would leave, even in 4,096 dimensions.
MAX_SPARSE_DENSITY = 1 / 3
MIN_VOCABULARY_SIZE = 512
_VECTOR_COMPONENT = re.compile(r"(.+)\[\d+\]")

MIN_DIMENSIONS, MAX_UNPROJECTED_DIMENSIONS, MAX_DIMENSIONS = 8, 16, 40
MAX_SPHERE_DIMENSIONS = 48
SPHERE_WHITENING, SPHERE_LENGTH = (
    0.25,
    2.0,
)  # The exponent of the deviations, and the weighted points' length.
ROWS_PER_DIMENSION = 10
POWER_ITERATIONS = 3
MIN_VARIANCE_RATIO = 0.01  # Of the fifth component's. Smaller components hardly affect a distance.


def fit_axes(rows: FloatArray, names: Sequence[Hashable], order: IntArray, blur: Blur) -> RecordArray:
    """Return a record for each usable feature. `order` sorts the columns by name."""
    rows = rows[:: 1 + (len(rows) - 1) // MAX_SAMPLE_ROWS]
    values = np.ascontiguousarray(rows.T[order])
    ordered, counts = np.sort(values, axis=1), (~np.isnan(values)).sum(axis=1)
    axes = np.zeros(len(order), AXIS)
    axes["column"], axes["fill"], axes["vector"] = order, np.nan, -1
    deviations = _fit_scalars(ordered, counts, axes)
    is_used = (counts >= MIN_VALUE_COUNT) & (deviations > 0)
    if candidates := _list_vector_candidates([names[column] for column in order.tolist()]):
        # A flag has no unit to share with other features.
        is_flag = (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1) == 1
        for index, (members, min_width) in enumerate(candidates):
            nonzero_counts = (values[members] > 0).sum(axis=1)
            is_sparse = (
                nonzero_counts.mean() < MAX_SPARSE_DENSITY * len(rows) and not (values[members] < 0).any()
            )
            # Sparse flags that are written out as 0 and 1 are categories, which may be independent.
            is_sparse &= (
                2 * (is_flag & (ordered[:, -1] == 1))[members].sum() < len(members)
                or len(members) >= MIN_VOCABULARY_SIZE
            )
            members = members[nonzero_counts > 0 if is_sparse else is_used[members] & ~is_flag[members]]
            if (vector := _fit_vector(values[members], min_width, bool(is_sparse))) is not None:
                is_direction, axes["origin"][members], axes["gain"][members], deviations[members] = vector
                axes["vector"][members], axes["jitter"][members] = index if is_direction else -1, 0.0
                axes["fill"][members], is_used[members] = 0.0 if is_sparse else np.nan, True
    axes["jitter"] = np.hypot(
        axes["jitter"],
        np.maximum(blur.session * deviations, np.minimum(blur.creep * deviations, blur.max_creep[order]))
        * axes["gain"],
    )
    # Identical events are still a cluster.
    axes = axes[is_used if is_used.any() else counts >= MIN_VALUE_COUNT]
    return axes[np.argsort(axes["vector"], kind="stable")]


def _select_quantile(values: FloatArray | Float32Array, fraction: float) -> float:
    """`np.quantile` takes longer than all the rest of a small fit's preprocessing."""
    return float(np.sort(values)[int(fraction * (len(values) - 1))])


@kernel
def _estimate_resolution(ordered: FloatArray) -> float:
    """Return the step of the lattice on which repeated values lie, or 0."""
    steps, weights = np.zeros(len(ordered) + 2), np.zeros(len(ordered) + 2)
    step_count, run_length, previous_run_length, single_count = 0, 0, 0, 0
    for index in range(len(ordered)):
        run_length += 1
        if index + 1 == len(ordered) or ordered[index + 1] > ordered[index]:
            weights[step_count] = max(min(run_length, previous_run_length) - 1, 0)
            single_count += run_length == 1
            if index + 1 < len(ordered):
                step_count += 1
                steps[step_count] = ordered[index + 1] - ordered[index]
            previous_run_length, run_length = run_length, 0
    steps[0] = steps[step_count + 1] = np.inf
    total_weight, mean, mean_square = 1e-9, 0.0, 0.0
    for index in range(1, step_count + 1):
        # A step far wider than its neighbours is a real gap, and stays empty.
        step = min(steps[index], 3 * min(steps[index - 1], steps[index + 1]) if step_count > 1 else np.inf)
        total_weight += weights[index]
        mean, mean_square = mean + weights[index] * step, mean_square + weights[index] * step**2
    resolution = math.sqrt(mean_square / total_weight)
    if step_count >= 8 and 8 * single_count <= step_count and mean_square * total_weight > 1.3 * mean**2:
        # Fixed values at uneven steps, such as a price list, clump by chance over several steps.
        resolution *= min(12.0, step_count / 3)
    return resolution


@kernel
def _fit_scalars(ordered: FloatArray, counts: IntArray, axes: RecordArray) -> FloatArray:
    """Set each feature's origin, gain and jitter from its sorted values. Return the standard deviations.

    The scale is the geometric mean of the overall deviation and the width of a typical mode, so that a
    feature with several modes counts for more than one without.
    """
    deviations, widths = np.zeros(len(axes)), np.zeros(29)
    for axis in range(len(axes)):
        count = counts[axis]
        values, trim = ordered[axis, :count], count // 50 + 2 * (count >= 16)
        origin = values[count // 2] if count else 0.0
        axes[axis].origin, axes[axis].gain = origin, 1 / (1e-6 * max(abs(origin), 1.0))
        if count == 0 or values[0] == values[-1]:
            continue
        trim = trim if values[trim] < values[count - 1 - trim] else 0
        low, high, mean, mean_square = values[trim], values[count - 1 - trim], 0.0, 0.0
        extent = high - low
        for value in values:
            residual = (min(max(value, low - extent), high + extent) - origin) / extent
            mean, mean_square = mean + residual / count, mean_square + residual**2 / count
        deviations[axis] = deviation = max(
            extent * math.sqrt(max(mean_square - mean**2, 0.0)), 1 / MAX_MAGNITUDE
        )
        jitter = min(JITTER_STEPS * _estimate_resolution(values), extent)
        for index in range(len(widths)):
            width, rank = values[(index + 4) * (count - 1) // 32] - values[index * (count - 1) // 32], index
            while rank > 0 and widths[rank - 1] > width:
                widths[rank], rank = widths[rank - 1], rank - 1
            widths[rank] = width
        mode_width = max(widths[len(widths) // 2] / OCTILE_WIDTH, jitter)
        deviation = math.hypot(deviation, jitter)
        scale = math.sqrt(deviation) * math.sqrt(mode_width if mode_width > 0 else deviation)
        if len(axes) > MAX_UNPROJECTED_DIMENSIONS and extent < MAX_MULTIMODAL_EXTENT * deviation:
            scale /= min(
                max(deviation / scale, 1.0), MAX_MULTIMODAL_GAIN
            )  # Or PCA loses it among the others.
        axes[axis].gain = 1 / max(scale, deviation / 1e6)
        axes[axis].jitter = jitter * axes[axis].gain
    return deviations


def _list_vector_candidates(names: list[Hashable]) -> list[tuple[IntArray, int]]:
    """Group the features by the `name` in `name[i]`, with the others as one more group."""
    groups: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        match = _VECTOR_COMPONENT.fullmatch(name) if isinstance(name, str) else None
        groups.setdefault(match[1] if match else "", []).append(index)
    min_widths = {name: MIN_NAMED_VECTOR_WIDTH if name else MIN_VECTOR_WIDTH for name in groups}
    return [
        (np.array(members), min_widths[name])
        for name, members in groups.items()
        if len(members) >= min_widths[name]
    ]


def _fit_vector(
    values: FloatArray, min_width: int, is_sparse: bool
) -> tuple[bool, FloatArray, float, FloatArray] | None:
    """If no few features dominate the variance, return a scale that they share, which rotations preserve.

    The result is whether to divide by the length, then the origin, the gain and the standard deviations.
    """
    if len(values) < min_width:
        return None
    is_present = ~np.isnan(values)
    filled = np.where(is_present, values, 0.0)
    lengths = np.sqrt(np.einsum("fr,fr->r", filled, filled)) + 1 / MAX_MAGNITUDE
    is_direction = is_sparse or (
        len(values) >= MIN_DIRECTION_WIDTH and _has_arbitrary_lengths(filled, lengths)
    )
    if is_direction:
        filled /= lengths
    else:  # One wild event must not set the scale.
        is_present &= lengths <= 4 * _select_quantile(lengths, 0.95)
    is_present |= is_sparse
    counts = np.maximum(is_present.sum(axis=1), 1)
    filled *= is_present
    means = filled.sum(axis=1) / counts
    filled -= means[:, None]
    filled *= is_present
    variances = np.einsum("fr,fr->f", filled, filled) / counts
    total = float(variances.sum())
    if total < 1 / MAX_MAGNITUDE or np.square(variances / total).sum() * min_width > 1:
        return None
    return (
        is_direction,
        means,
        math.sqrt(min(len(values), MAX_UNPROJECTED_DIMENSIONS) / total),
        np.sqrt(variances),
    )


def _has_arbitrary_lengths(values: FloatArray, lengths: FloatArray) -> bool:
    """Whether lengths are equal, or scale the noise. Under additive noise, long vectors align better."""
    lengths, values = lengths[:256], values[:, :256]
    log_lengths = np.log(lengths) - np.log(lengths).mean()
    if log_lengths.std() < 0.1:
        return bool(log_lengths.std() < MAX_UNIT_LENGTH_ERROR)
    directions = np.ascontiguousarray(values / lengths, np.float32)
    cosines = multiply_matrices(np.ascontiguousarray(directions.T), pad_points(directions))[:, : len(lengths)]
    np.fill_diagonal(cosines, -1.0)
    log_angles = np.log(np.maximum(1 - cosines.max(axis=1), 1e-6)) / 2
    return bool(log_angles @ log_lengths > -0.3 * (log_lengths @ log_lengths))


def fit_projection(
    axes: RecordArray, scaled: Float32Array, rng: np.random.Generator
) -> tuple[FeatureTransform, Float32Array]:
    """Return the transform for the complete rows `scaled`, and those rows as points."""
    transform = replace(FeatureTransform.create_empty(), axes=axes, dimension_count=len(axes))
    is_direction = axes["vector"].min() == axes["vector"].max() >= 0
    max_dimension_count = min(
        MAX_SPHERE_DIMENSIONS if is_direction else MAX_DIMENSIONS,
        max(MIN_DIMENSIONS, len(scaled) // ROWS_PER_DIMENSION),
    )
    if len(axes) > min(MAX_UNPROJECTED_DIMENSIONS, max_dimension_count):
        basis = _find_principal_components(scaled, max_dimension_count, rng)
        transform = replace(transform, basis=pad_points(basis), dimension_count=basis.shape[1])
    points = transform.project(scaled)
    if len(transform.basis):
        squared_lengths = np.einsum("ra,ra->r", scaled, scaled)
        residuals = squared_lengths - np.einsum("rd,rd->r", points, points)
        limit = 3 * _select_quantile(residuals, 0.99) + _select_quantile(squared_lengths, 0.5) / 4
        transform = replace(transform, max_residual=float(limit))
        if is_direction:
            deviations = np.sqrt(np.square(points[:, : transform.dimension_count]).mean(axis=0)) + 1e-6
            weights = deviations**-SPHERE_WHITENING
            weights *= SPHERE_LENGTH / np.linalg.norm(weights * deviations)
            transform = replace(transform, sphere_weights=weights.astype(np.float32))
            points = transform.normalize_points(points)
    # The box omits the farthest few points, or one wild value would dilute the background to nothing.
    ordered, trim = (
        np.sort(points.T[: transform.dimension_count], axis=1),
        len(points) // 500 + (len(points) >= 64),
    )
    extents = np.maximum(ordered[:, -1 - trim] - ordered[:, trim], 1.0)
    return replace(transform, log_volume=float(np.log(extents).sum())), points


def _find_principal_components(
    scaled: Float32Array, max_count: int, rng: np.random.Generator
) -> Float32Array:
    """Return features x components, by subspace iteration, for a cost that is linear in the features."""
    centered = scaled[:: 1 + (len(scaled) - 1) // (2 * MAX_SAMPLE_ROWS)]
    centered = centered - centered.mean(axis=0)
    lengths = np.sqrt(np.einsum("ra,ra->r", centered, centered)) + np.float32(1e-12)
    centered *= np.minimum(1, _select_quantile(lengths, 0.99) / lengths)[
        :, None
    ]  # Outliers claim no component.
    (row_count, feature_count), transposed = centered.shape, np.ascontiguousarray(centered.T)
    basis = np.eye(feature_count, dtype=np.float32)
    if feature_count > max_count + LANE_COUNT:
        basis = rng.standard_normal((feature_count, max_count + LANE_COUNT), np.float32)
        for _ in range(POWER_ITERATIONS):
            product = multiply_matrices(transposed, multiply_matrices(centered, pad_points(basis)))
            basis = np.linalg.qr(product[:, : basis.shape[1]])[0]
    points = multiply_matrices(centered, pad_points(basis))
    scatter = multiply_matrices(np.ascontiguousarray(points.T), points)[: basis.shape[1], : basis.shape[1]]
    variances, rotation = (part[..., ::-1] for part in np.linalg.eigh(scatter.astype(np.float64)))
    # Components within the spectrum of pure noise (Marchenko and Pastur) only cost time and power.
    counts = np.arange(min(len(variances), max_count, feature_count - 1))
    remainders = (
        np.einsum("ra,ra->", centered, centered, dtype=float) - np.cumsum(np.r_[0, variances])[counts]
    ) / (feature_count - counts)
    is_noise = variances[counts] < np.maximum(
        remainders * (1 + math.sqrt(feature_count / row_count)) ** 2,
        MIN_VARIANCE_RATIO * variances[MIN_DIMENSIONS // 2],
    )
    count = max(MIN_DIMENSIONS, int(np.argmax(np.r_[is_noise, True])))
    return np.asarray(np.einsum("fb,bc->fc", basis, rotation[:, :count]), np.float32)
