"""The repaired rule: each neuron is a regularized Gaussian fit to the events that it has won."""

import numpy as np

from ..arrays import FloatArray, IntArray
from ..persistence import State
from ..persistence.schema import StateReader
from .kernels import ROUNDING_TOLERANCE, factorize_neurons, find_winners, update_moments

PRIOR_COUNT = 20.0  # The weight of an initial centre, in events, so that the first few move it little.
POOLED_COUNT_PER_FEATURE = 5.0  # The weight of the pooled covariance in each neuron's, in events.
RIDGE = 1e-3  # As a fraction of the pooled variances. Keeps the covariance of collinear features invertible.
HIGH_DIMENSION_COUNT = 64  # With so many features, one with an underestimated variance decides most winners.
DECAY_EVENTS_PER_NEURON = 1000  # A centre's standard error is then about 2% of a standard deviation.
EARLY_DECAY_FRACTION = 0.5  # Bounds the decay time by this fraction of all events, so early errors decay.
MIN_PRIOR_FRACTION = (
    1e-6  # The part of the prior variances that never decays, for features that are constant.
)
REFIT_GROWTH_DIVISOR, MAX_REFIT_INTERVAL = 16, 256  # Refit after a 16th more events, or after this many.


class RepairedNeurons:
    """Exponentially decayed moments of each neuron's events, and the ellipsoids last fitted to them."""

    def __init__(self, initial_centers: FloatArray) -> None:
        neuron_count, feature_count = initial_centers.shape
        self._event_count, self._last_fit_at, self._next_fit_at = 0, 0, 1
        self.centers = initial_centers.copy()  # Running means. `_fitted_means` copies them at each fit.
        self._counts = np.full((neuron_count, feature_count), PRIOR_COUNT)
        self._scatters = np.zeros((neuron_count, feature_count, feature_count))
        is_varying = np.ptp(initial_centers, axis=0) > ROUNDING_TOLERANCE * np.abs(initial_centers[0])
        # Before any event, the variance of the centres is the only estimate of each feature's scale.
        self._prior_variances = initial_centers.var(axis=0) * is_varying
        self._min_variances = MIN_PRIOR_FRACTION * self._prior_variances
        self._fit_ellipsoids()

    def predict_rows(self, rows: FloatArray) -> IntArray:
        return find_winners(
            self._fitted_means,
            self._covariances,
            self._origin,
            self._gains,
            self._blocks,
            self._log_determinants,
            rows,
        )

    def learn_rows(self, rows: FloatArray) -> None:
        while len(rows):
            batch_size = self._next_fit_at - self._event_count
            batch, rows = rows[:batch_size], rows[batch_size:]
            labels = self.predict_rows(batch)
            update_moments(self.centers, self._counts, self._scatters, self._covariances, batch, labels)
            self._event_count += int(np.count_nonzero(labels >= 0))
            if self._event_count == self._next_fit_at:
                self._decay_moments()
                self._fit_ellipsoids()

    def to_state(self) -> State:
        return {
            "event_count": self._event_count,
            "last_fit_at": self._last_fit_at,
            "next_fit_at": self._next_fit_at,
            "running_means": self.centers.copy(),
            "counts": self._counts.copy(),
            "scatters": self._scatters.copy(),
            "prior_variances": self._prior_variances.copy(),
            "min_variances": self._min_variances.copy(),
            "fitted_means": self._fitted_means.copy(),
            "covariances": self._covariances.copy(),
        }

    def restore_state(self, stored: StateReader) -> None:
        self._event_count = stored["event_count"]
        self._last_fit_at = stored["last_fit_at"]
        self._next_fit_at = stored["next_fit_at"]
        self.centers = np.array(stored["running_means"])
        self._counts = np.array(stored["counts"])
        self._scatters = np.array(stored["scatters"])
        self._prior_variances = np.array(stored["prior_variances"])
        self._min_variances = np.array(stored["min_variances"])
        self._set_ellipsoids(np.array(stored["fitted_means"]), np.array(stored["covariances"]))

    def _decay_moments(self) -> None:
        """Decay all neurons equally, so that one that stops winning returns to the pooled covariance."""
        now = self._event_count
        decay_time = min(
            DECAY_EVENTS_PER_NEURON * len(self.centers), EARLY_DECAY_FRACTION * now + PRIOR_COUNT
        )
        decay = np.exp((self._last_fit_at - now) / decay_time)
        self._counts = PRIOR_COUNT + (self._counts - PRIOR_COUNT) * decay
        self._scatters *= decay
        self._prior_variances *= decay
        self._last_fit_at = now
        self._next_fit_at = now + min(1 + now // REFIT_GROWTH_DIVISOR, MAX_REFIT_INTERVAL)

    def _fit_ellipsoids(self) -> None:
        feature_count = self.centers.shape[1]
        win_counts = self._counts - PRIOR_COUNT
        totals = win_counts.sum(axis=0) + 1
        pooled = self._scatters.sum(axis=0) / np.outer(np.sqrt(totals), np.sqrt(totals))
        pooled_variances = pooled.diagonal()
        self._min_variances = np.where(
            self._min_variances > 0, self._min_variances, MIN_PRIOR_FRACTION * pooled_variances
        )
        # All neurons get the same floor, so that a direction with no variance favours none of them.
        floor = (self._prior_variances + self._min_variances + feature_count * pooled_variances) / totals
        floor += RIDGE * pooled_variances
        max_variances = (self._scatters.diagonal(axis1=1, axis2=2) / (win_counts + 1)).max(axis=0)
        floor += min(1, feature_count / HIGH_DIMENSION_COUNT) ** 2 * max_variances
        pooled_count = POOLED_COUNT_PER_FEATURE * feature_count
        roots = np.sqrt(win_counts + pooled_count)
        covariances = (self._scatters + pooled_count * pooled) / (roots[:, :, None] * roots[:, None])
        self._set_ellipsoids(self.centers.copy(), covariances + np.diag(floor))

    def _set_ellipsoids(self, means: FloatArray, covariances: FloatArray) -> None:
        """Factorize in standardized coordinates, because nets are computed in single precision."""
        self._fitted_means, self._covariances = means, covariances
        variances = covariances.diagonal(axis1=1, axis2=2).min(axis=0)
        self._origin = means.mean(axis=0)
        self._gains = 1 / np.sqrt(np.where(variances > 0, variances, np.inf))
        self._blocks, self._log_determinants = factorize_neurons(
            means, covariances, self._origin, self._gains
        )
