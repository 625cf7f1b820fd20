"""The alert rules. Each alert marks a state transition, and most have a counterpart for the reverse one."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from ....models.persistence import State, read_state
from ....models.statistics.row_order import MIN_EVENTS
from ....models.tendency import TendencyReport
from ....models.tendency.report import SIGNIFICANCE_LEVEL
from ....models.tendency.summary import format_field_names, format_p_value

# Structure alerts consider the last three windows, so that one erroneous window delays no alert.
WINDOW_COUNT = 3
# Structure is gained when the significant p-values among them have at most this product.
# With exact tests, that happens by chance about once in 30,000 windows.
MAX_GAIN_PRODUCT = 1e-6
P_VALUE_FLOOR = 5e-4  # Autocorrelated fields can give any p-value, so one window's weight is capped.
# Structure is lost when two consecutive p-values exceed this, or the geometric mean of three exceeds the
# significance level. The hysteresis between gain and loss keeps weak structure from flapping.
MIN_LOSS_P_VALUE = 0.2
MIN_RELATIVE_WINDOW_SIZE = 0.2  # Of the last significant window. A smaller one may just lack power.
FULL_POWER_EVENTS = 1000  # The calibration detects clear structure in a window of this size.

MIN_SURGE_RATIO = 3.0  # The ratio of a surge's rate to the baseline.
MIN_SURGE_INCREASE = {"unassigned": 0.1, "rejected": 0.02}  # An outlier rate of 0.1 can be ordinary noise.
MIN_FROZEN_SURGE_INCREASE = 0.02  # A frozen model never absorbs a new group, however small it is.
MIN_SURGE_DEVIANCE = 12.0  # Half the squared z-score: reached by chance about once in a million periods.
MIN_PERIOD_EVENTS = 50  # Smaller periods are pooled.
BASELINE_DECAY = 0.8  # The weight of the previous baseline in each period's update.

CLUSTER_LIMIT_ALERT = "cluster_limit"
ACTIVITY_ALERTS = ("idle", "resumed")


class Alert(NamedTuple):
    name: str
    message: str


@dataclass
class StructureAlertRule:
    """Raises `structure_gained` and `structure_lost`."""

    has_structure: bool = False
    p_values: list[float] = field(default_factory=list)  # Of the latest windows since the last transition.
    significant_window_size: int = 0  # Independent events in the last significant window.

    def observe_report(self, report: TendencyReport, *, is_keyed: bool = False) -> list[Alert]:
        p_value = 1.0 if report.p_value is None else report.p_value
        if report.n_runs:
            return []  # Long sessions would gain and lose structure by chance.
        is_first_window = not (self.p_values or self.significant_window_size)
        if p_value <= SIGNIFICANCE_LEVEL:
            self.significant_window_size = min(report.n_independent, FULL_POWER_EVENTS)
        elif report.n_events < self._min_window_size or 1 < report.n_independent < MIN_EVENTS:
            return []
        if is_keyed and is_first_window and report.verdict == "clustered":
            # It is the key's baseline. As an alert it would repeat for each of thousands of keys.
            self.has_structure = True
            return []
        self.p_values = [*self.p_values[1 - WINDOW_COUNT :], p_value]
        alert = self._check_loss(report) if self.has_structure else self._check_gain(report, is_first_window)
        if alert is None:
            return []
        self.has_structure, self.p_values = not self.has_structure, []
        return [alert]

    @property
    def _min_window_size(self) -> float:
        return max(MIN_EVENTS, MIN_RELATIVE_WINDOW_SIZE * self.significant_window_size)

    def _check_gain(self, report: TendencyReport, is_first_window: bool) -> Alert | None:
        significant = [p_value for p_value in self.p_values if p_value <= SIGNIFICANCE_LEVEL]
        # The first window may be a whole backlog, and the only one that has structure: it gets no floor.
        floor = 0.0 if is_first_window else P_VALUE_FLOOR
        product = math.prod(max(p_value, floor) for p_value in significant)
        if report.verdict != "clustered" or product > MAX_GAIN_PRODUCT:
            return None
        evidence = f"seen in {format_field_names(report.fields)} ({format_p_value(significant[-1])})"
        return Alert("structure_gained", f"The events now form clusters, {evidence}.")

    def _check_loss(self, report: TendencyReport) -> Alert | None:
        # A window thinned by bursts has little power, so three are needed. Identical events are conclusive.
        is_thinned = 1 < report.n_independent < self._min_window_size
        p_values = self.p_values
        if len(p_values) >= 2 and min(p_values[-2:]) > MIN_LOSS_P_VALUE and not is_thinned:
            windows = "two windows in a row"
        elif len(p_values) == WINDOW_COUNT and math.prod(p_values) > SIGNIFICANCE_LEVEL**WINDOW_COUNT:
            windows = "the last three windows together"
        else:
            return None
        return Alert(
            "structure_lost",
            f"The events no longer form clusters: {windows} showed no more structure than chance.",
        )

    def to_state(self) -> State:
        return {
            "has_structure": self.has_structure,
            "p_values": self.p_values,
            "significant_window_size": self.significant_window_size,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "structure alert") as stored:
            return cls(stored["has_structure"], stored["p_values"], stored["significant_window_size"])


@dataclass
class RateAlertRule:
    """Raises `KIND_surge` and `KIND_cleared`, from the rate of events that are `kind`."""

    kind: str
    is_firing: bool = False
    baseline_rate: float | None = None
    recovered_periods: int = 0
    matching_count: int = 0
    total_count: int = 0

    def observe_counts(
        self, matching_count: int, total_count: int, *, is_frozen: bool = False
    ) -> list[Alert]:
        """With `is_frozen` the baseline is fixed, so that a slow rise also becomes a surge."""
        self.matching_count += matching_count
        self.total_count += total_count
        if self.total_count < MIN_PERIOD_EVENTS:
            return []
        rate, total_count = self.matching_count / self.total_count, self.total_count
        self.matching_count = self.total_count = 0
        if self.baseline_rate is None:
            self.baseline_rate = rate if rate < 0.5 else 0.0  # A mostly bad first period is no baseline.
        baseline = self.baseline_rate
        min_increase = MIN_FROZEN_SURGE_INCREASE if is_frozen else MIN_SURGE_INCREASE[self.kind]
        threshold = max(MIN_SURGE_RATIO * baseline, baseline + min_increase)
        threshold = min(threshold, (1 + baseline) / 2)
        outcome = "fit no cluster" if self.kind == "unassigned" else "were rejected"
        observation = f"{rate:.1%} of recent events {outcome}"
        if self.is_firing:
            self.recovered_periods = self.recovered_periods + 1 if rate <= (baseline + threshold) / 2 else 0
            if self.recovered_periods < 2:
                return []
            self.is_firing, self.recovered_periods = False, 0
            return [Alert(f"{self.kind}_cleared", f"The surge is over: {observation}.")]
        if rate <= threshold:
            if not is_frozen:
                self.baseline_rate = BASELINE_DECAY * baseline + (1 - BASELINE_DECAY) * rate
        elif total_count * _compute_kl_divergence(rate, max(baseline, 1 / total_count)) >= MIN_SURGE_DEVIANCE:
            self.is_firing = True
            message = f"{observation}, against {baseline:.1%} usually."
            message += " The data has left the frozen model." if is_frozen else ""
            return [Alert(f"{self.kind}_surge", message)]
        return []

    def to_state(self) -> State:
        return {
            "kind": self.kind,
            "is_firing": self.is_firing,
            "baseline_rate": self.baseline_rate,
            "recovered_periods": self.recovered_periods,
            "matching_count": self.matching_count,
            "total_count": self.total_count,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "rate alert") as stored:
            return cls(
                stored["kind"],
                stored["is_firing"],
                stored["baseline_rate"],
                stored["recovered_periods"],
                stored["matching_count"],
                stored["total_count"],
            )


@dataclass
class AlertRules:
    """All the rules of one model. The monitor calls one `observe_*` method for each kind of observation."""

    structure: StructureAlertRule = field(default_factory=StructureAlertRule)
    unassigned: RateAlertRule = field(default_factory=lambda: RateAlertRule("unassigned"))
    rejected: RateAlertRule = field(default_factory=lambda: RateAlertRule("rejected"))
    is_idle: bool = False
    has_reached_cluster_limit: bool = False

    def observe_tendency(self, report: TendencyReport, *, is_keyed: bool = False) -> list[Alert]:
        """The windows of successive reports must not overlap."""
        return self.structure.observe_report(report, is_keyed=is_keyed)

    def observe_period(
        self, accepted: int, unassigned: int, rejected: int, *, is_frozen: bool = False
    ) -> list[Alert]:
        """Take the event counts of one period. `accepted` includes `unassigned`."""
        alerts = self.unassigned.observe_counts(unassigned, accepted, is_frozen=is_frozen)
        return alerts + self.rejected.observe_counts(rejected, accepted + rejected)

    def observe_idle(self, idle_seconds: float) -> list[Alert]:
        if self.is_idle:
            return []
        self.is_idle = True
        return [Alert("idle", f"No event has arrived for {_format_duration(idle_seconds)}.")]

    def observe_cluster_limit(self) -> list[Alert]:
        """Raised once for each model: one that stays near the limit reaches it at many refits."""
        if self.has_reached_cluster_limit:
            return []
        self.has_reached_cluster_limit = True
        message = (
            "The model holds as many clusters as it can, so events of further groups are left unassigned."
        )
        return [Alert(CLUSTER_LIMIT_ALERT, message)]

    def observe_arrival(self) -> list[Alert]:
        if not self.is_idle:
            return []
        self.is_idle = False
        return [Alert("resumed", "Events are arriving again.")]

    def to_state(self) -> State:
        return {
            "structure": self.structure.to_state(),
            "unassigned": self.unassigned.to_state(),
            "rejected": self.rejected.to_state(),
            "is_idle": self.is_idle,
            "has_reached_cluster_limit": self.has_reached_cluster_limit,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "alert rules") as stored:
            return cls(
                StructureAlertRule.from_state(stored["structure"]),
                RateAlertRule.from_state(stored["unassigned"]),
                RateAlertRule.from_state(stored["rejected"]),
                stored["is_idle"],
                stored["has_reached_cluster_limit"],
            )


def _compute_kl_divergence(rate: float, baseline: float) -> float:
    """Return the Kullback-Leibler divergence between two Bernoulli distributions."""
    return sum(p * math.log(p / q) for p, q in ((rate, baseline), (1 - rate, 1 - baseline)) if p > 0)


def _format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"
