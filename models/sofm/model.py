"""The first paper's self-organizing feature map, on a stream."""

import math
import zlib
from collections.abc import Collection
from typing import Literal, Self

import numpy as np

from .._features import Features
from ..arrays import FloatArray, IntArray
from ..base import MAX_FEATURES, MatrixClusterer
from ..persistence import FORMAT_VERSION, State, migrate_model_state, read_state
from ..validation import is_positive_integer, normalize_seed, require_choice, require_positive_integer
from .kernels import RealArray, find_winners, standardize_rows, sum_responses, train_grid
from .peak_merging import find_modes
from .peaks import Peak, find_peaks
from .scaling import compress_outliers, compute_fences, estimate_within_deviation

INITIAL_RATE = 0.5  # The paper gives no numbers for "a large rate, reduced gradually".
FINAL_RATE = 0.05  # A unit is then the average of about its last 20 updates.
FINAL_RADIUS = 0.5  # The winner's neighbours move at half its rate, which preserves the topology.
RETRAIN_STEPS_PER_UNIT = 8
CHECK_INTERVAL = 512  # Events between drift checks. OUTLIER_FRACTION of them is ten events.
OUTLIER_FRACTION = 0.02  # A new cluster is detected once it has this fraction of the events.
OUTLIER_ERROR_RATIO = 4.0  # To the reference error, which is squared: twice as far from the map.
MIN_ACTIVE_RATIO = 0.75  # To the number of units that won after retraining, which varies by about 5%.
RESPONSE_WIDTH = 2.0  # Times the median quantization error, so that neighbours' responses overlap.
ERROR_TOLERANCE = 1e-6  # A smaller squared distance, in standard deviations, counts as 0.
UNSCHEDULED = 2**62  # An event count that no stream reaches.
MAX_MAGNITUDE = 1e300  # A larger value counts as missing, so that sums and differences cannot overflow.

_STEADY_RATES, _STEADY_RADII = np.full(CHECK_INTERVAL, FINAL_RATE), np.full(CHECK_INTERVAL, FINAL_RADIUS)


class SOFM(MatrixClusterer):
    """A self-organizing feature map that learns incrementally, and whose peaks estimate the clusters.

    Each event moves the nearest unit, and that unit's neighbours on the grid, towards the event. The
    prediction is the nearest unit, as `row * columns + column`. The units' responses to the recent events
    form an image, and each pixel that exceeds its eight neighbours is a peak.

    By default the map scales each feature itself, and is retrained on the recent events when it no longer
    fits them, which renumbers its units. Of peaks that belong to one mode of the data, the highest is kept.
    Two overlapping Gaussian clusters under one local maximum get one peak each.

    Parameters
    ----------
    shape
        Rows and columns of units. Allow about ten units for each cluster.
    seed
        The same seed and events give the same map. None is the same as 0.
    rule
        `"published"` is the paper's: a random start, a rate and a neighbourhood that shrink over `steps`
        events, no scaling, a response one input unit wide, and every 3x3 peak.
    memory
        The number of recent events that the responses are summed over.
    steps
        The length of the published rule's schedule. After it, only the winner moves.

    Attributes
    ----------
    responses
        The image, rows x columns.
    peaks
        Highest first, with centres in the input's units.
    weights
        Rows x columns x features, in the input's units.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> model = SOFM(shape=(8, 8), seed=0)
    >>> for size in rng.choice([100, 500, 900], 1000):
    ...     model.learn_one({"bytes": rng.normal(size, 20), "seconds": rng.normal(size / 1000, 0.05)})
    >>> sorted(round(peak.center["bytes"], -2) for peak in model.peaks)
    [100.0, 500.0, 900.0]

    References
    ----------
    M.-C. Su, N. DeClaris and T.-K. Liu, "Application of Neural Networks in Cluster Analysis", eqs. 2-6.
    """

    def __init__(
        self,
        shape: tuple[int, int] = (16, 16),
        seed: int | None = None,
        rule: Literal["repaired", "published"] = "repaired",
        memory: int = 4096,
        steps: int = 10_000,
    ) -> None:
        super().__init__()
        if not isinstance(shape, Collection) or len(shape) != 2 or not all(map(is_positive_integer, shape)):
            raise ValueError(f"shape must be two positive integers, not {shape!r}")
        require_choice("rule", rule, "repaired", "published")
        self.shape = (int(shape[0]), int(shape[1]))
        self.seed = seed
        self.rule = rule
        self.memory = require_positive_integer("memory", memory)
        self.steps = require_positive_integer("steps", steps)
        self._entropy = normalize_seed(seed)
        self._event_count = 0
        # The map's coordinates are (x - origin) * gains, for which single precision suffices.
        dtype = np.float64 if rule == "published" else np.float32
        self._weights: RealArray = np.zeros((0, math.prod(self.shape)), dtype)
        self._weight_indices = np.zeros(0, np.int64)  # Each feature's row in `_weights`.
        self._origin = np.zeros(0)
        self._gains = np.zeros(0)  # 0 excludes a feature.
        self._recent_rows = np.zeros((memory, 0))  # A ring buffer.
        # The winners and quantization errors (squared distances) since the last drift check.
        self._winners, self._errors = np.zeros(CHECK_INTERVAL, np.int64), np.zeros(CHECK_INTERVAL)
        self._reference_error, self._reference_active_count = 0.0, 0  # Measured after retraining.
        self._retrain_at = 1  # The event count at which the map is retrained even without drift.

    @property
    def weights(self) -> FloatArray:
        return self._compute_prototypes().reshape(*self.shape, len(self._weights))

    @property
    def responses(self) -> FloatArray:
        rows, _, errors = self._assign_recent_rows()
        if not len(rows):
            return np.zeros(self.shape)
        median_error = max(float(np.median(errors)), ERROR_TOLERANCE)
        squared_width = 1.0 if self.rule == "published" else RESPONSE_WIDTH * median_error
        return sum_responses(self._weights, self._standardize_rows(rows), squared_width).reshape(self.shape)

    @property
    def peaks(self) -> list[Peak]:
        image = self.responses
        if self.rule == "published":
            centers = {int(unit): self._compute_prototypes()[unit] for unit in find_peaks(image)}
        else:
            centers = self._find_mode_centers(image) if image.any() else {}
        return [
            Peak(
                unit // self.shape[1],
                unit % self.shape[1],
                float(image.flat[unit]),
                dict(zip(self._features.names, center.tolist(), strict=True)),
            )
            for unit, center in centers.items()
        ]

    def to_state(self) -> State:
        """Serialize the map as arrays and scalars."""
        return {
            "format": FORMAT_VERSION,
            "shape": list(self.shape),
            "seed": self.seed,
            "rule": self.rule,
            "memory": self.memory,
            "steps": self.steps,
            "features": list(self._features.names),
            "event_count": self._event_count,
            "weights": self._weights.copy(),
            "weight_indices": self._weight_indices.copy(),
            "origin": self._origin.copy(),
            "gains": self._gains.copy(),
            "recent_rows": self._recent_rows.copy(),
            "winners": self._winners.copy(),
            "errors": self._errors.copy(),
            "reference_error": self._reference_error,
            "reference_active_count": self._reference_active_count,
            "retrain_at": self._retrain_at,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore a map from `to_state`. Raises `ValueError` for an unknown or missing key."""
        with read_state(migrate_model_state("sofm", state), "SOFM") as stored:
            model = cls(stored["shape"], stored["seed"], stored["rule"], stored["memory"], stored["steps"])
            model._features = Features(MAX_FEATURES, stored["features"])
            model._event_count = stored["event_count"]
            model._weights = np.array(stored["weights"])
            model._weight_indices = np.array(stored["weight_indices"])
            model._origin = np.array(stored["origin"])
            model._gains = np.array(stored["gains"])
            model._recent_rows = np.array(stored["recent_rows"])
            model._winners = np.array(stored["winners"])
            model._errors = np.array(stored["errors"])
            model._reference_error = stored["reference_error"]
            model._reference_active_count = stored["reference_active_count"]
            model._retrain_at = stored["retrain_at"]
        return model

    def _standardize_rows(self, rows: FloatArray) -> RealArray:
        points = np.empty(rows.shape, self._weights.dtype)
        standardize_rows(rows, self._origin, self._gains, self._weight_indices, points)
        return points

    def _compute_prototypes(self) -> FloatArray:
        """Return the weights as units x features, in the input's units."""
        gains = np.where(self._gains > 0, self._gains, np.inf)
        prototypes: FloatArray = self._origin + self._weights[self._weight_indices].T / gains
        return prototypes

    def _predict(self, rows: FloatArray) -> IntArray:
        if not self._event_count:
            return np.full(len(rows), -1)
        return find_winners(self._weights, self._standardize_rows(rows))[0]

    def _learn(self, rows: FloatArray) -> None:
        if rows.shape[1] > len(self._weights):
            self._add_features()
        if not (is_present := np.abs(rows) < MAX_MAGNITUDE).all():
            rows = np.where(is_present, rows, np.nan)[is_present.any(axis=1)]
        while rows.size:
            count = self._event_count
            check_at = min(1 << count.bit_length(), (count // CHECK_INTERVAL + 1) * CHECK_INTERVAL)
            batch_size = min(check_at - count, self.memory - count % self.memory)
            self._train_batch(rows[:batch_size])
            rows = rows[batch_size:]
            if self._event_count == check_at and self.rule == "repaired":
                self._retrain_if_needed()

    def _add_features(self) -> None:
        names = self._features.names[len(self._weights) :]
        new_weights, is_published = np.zeros((len(names), self._weights.shape[1])), self.rule == "published"
        if is_published:
            # Seeded by name, so that the order in which features arrive does not matter.
            for weights, name in zip(new_weights, names, strict=True):
                np.random.default_rng([self._entropy, zlib.crc32(str(name).encode())]).random(out=weights)
        # Distances are summed in order of name, so that rounding does not depend on an event's key order.
        order = np.argsort([str(name) for name in self._features.names], kind="stable")
        old_weights = self._weights[self._weight_indices]
        self._weights = np.vstack([old_weights, new_weights], dtype=old_weights.dtype)[order]
        self._weight_indices = np.argsort(order)
        self._origin = np.pad(self._origin, (0, len(names)))
        self._gains = np.r_[self._gains, np.full(len(names), float(is_published))]
        self._recent_rows = np.pad(self._recent_rows, ((0, 0), (0, len(names))), constant_values=np.nan)

    def _train_batch(self, rows: FloatArray) -> None:
        """Learn `rows`, which must not cross a drift check or the end of the ring buffer."""
        if self.rule == "published":
            remaining = np.maximum(0, 1 - (self._event_count + np.arange(len(rows))) / self.steps)
            rates = FINAL_RATE + (INITIAL_RATE - FINAL_RATE) * remaining
            radii, max_error = np.ceil(max(self.shape) // 2 * remaining), math.inf
        else:
            rates, radii, max_error = _STEADY_RATES, _STEADY_RADII, float(np.count_nonzero(self._gains))
        points = self._standardize_rows(rows)
        winners, errors = train_grid(self._weights, self.shape[1], points, rates, radii, max_error)
        check_offset, ring_offset = self._event_count % CHECK_INTERVAL, self._event_count % self.memory
        self._winners[check_offset : check_offset + len(rows)] = winners
        self._errors[check_offset : check_offset + len(rows)] = errors
        self._recent_rows[ring_offset : ring_offset + len(rows)] = rows
        self._event_count += len(rows)

    def _retrain_if_needed(self) -> None:
        count = self._event_count
        if count >= self._retrain_at:
            self._retrain_at = 2 * count if count < max(self.memory, CHECK_INTERVAL) else UNSCHEDULED
        elif self._detect_drift():
            # Retrain again when the events from before the drift have left the ring buffer.
            self._retrain_at = count + min(count, self.memory)
        else:
            return
        self._retrain_map()

    def _detect_drift(self) -> bool:
        """Return whether errors have grown, fewer units win, or an excluded feature has begun to vary."""
        max_error = OUTLIER_ERROR_RATIO * self._reference_error + ERROR_TOLERANCE
        if np.count_nonzero(self._errors > max_error) > OUTLIER_FRACTION * CHECK_INTERVAL:
            return True
        if _count_active_units(self._winners) < MIN_ACTIVE_RATIO * self._reference_active_count:
            return True
        if self._gains.all():
            return False
        low, high = compute_fences(self._recent_rows[: self._event_count, self._gains == 0])
        return bool((low < high).any())

    def _retrain_map(self) -> None:
        """Rescale the features, and train a new map on the recent events with a decreasing radius."""
        rng = np.random.default_rng([self._entropy, self._event_count])
        rows = self._recent_rows[: self._event_count]
        low, high = compute_fences(rows)
        clipped_rows = rows.clip(low, high)
        self._origin = low / 2 + high / 2
        deviations = map(estimate_within_deviation, clipped_rows.T)
        self._gains = np.array([1 / value if value > 1 / MAX_MAGNITUDE else 0.0 for value in deviations])

        def sample_points(source: FloatArray, size: int) -> RealArray:
            return self._standardize_rows(source[rng.integers(len(source), size=size)])

        unit_count = self._weights.shape[1]
        self._weights = np.nan_to_num(sample_points(clipped_rows, unit_count)).T.copy()
        progress = np.linspace(0, 1, RETRAIN_STEPS_PER_UNIT * unit_count)
        rates = INITIAL_RATE * (FINAL_RATE / INITIAL_RATE) ** progress
        initial_radius = max(self.shape) / 2
        radii = initial_radius * (FINAL_RADIUS / initial_radius) ** np.minimum(1, 1.5 * progress)
        train_grid(
            self._weights, self.shape[1], sample_points(clipped_rows, len(rates)), rates, radii, math.inf
        )
        winners, errors = find_winners(self._weights, sample_points(rows, CHECK_INTERVAL))
        self._reference_error = float(np.sort(errors)[-round(OUTLIER_FRACTION * CHECK_INTERVAL)])
        self._reference_active_count = _count_active_units(winners)

    def _assign_recent_rows(self) -> tuple[FloatArray, IntArray, FloatArray]:
        """Return the recent rows that have a winner, imputed from it, with their winners and errors."""
        rows = self._recent_rows[: self._event_count]
        winners, errors = find_winners(self._weights, self._standardize_rows(rows))
        has_winner = winners >= 0
        rows, winners, errors = rows[has_winner], winners[has_winner], errors[has_winner]
        return np.where(np.isnan(rows), self._compute_prototypes()[winners], rows), winners, errors

    def _find_mode_centers(self, image: FloatArray) -> dict[int, FloatArray]:
        """Return the median of each mode's events, by the unit that represents the mode."""
        rows, winners, _ = self._assign_recent_rows()
        # Duplicate events make units coincide. Ranks break the ties, for which eq. 6 would find no peak.
        ranks = np.argsort(np.argsort(-image.ravel(), kind="stable")).reshape(self.shape)
        peaks = find_peaks(np.where(image > 0, image.size - ranks, 0).astype(np.float64))
        rows = compress_outliers(rows)
        points, units = self._standardize_rows(rows).astype(float), self._weights.T.astype(float)
        modes = find_modes(points, winners, units, image.ravel(), peaks)
        return {unit: np.median(rows[members], axis=0) for unit, members in modes.items()}


def _count_active_units(winners: IntArray) -> int:
    """Return the number of distinct units in `winners`, ignoring -1."""
    return int(np.count_nonzero(np.bincount(winners + 1)[1:]))
