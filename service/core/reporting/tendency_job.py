"""One tendency test, on a sample that no longer changes."""

from dataclasses import dataclass
from typing import Self

from ....models.persistence import State, read_state
from ....models.tendency import TendencyReport
from ..tendency_window import WindowSample


@dataclass
class TendencyJob:
    """The monitor creates a job and publishes its result. Any thread may compute the result in between.

    A job is part of the snapshot until it is published, so a crash loses no report.
    """

    sample: WindowSample
    fields_by_column: dict[str, str]
    event_count: int
    cluster_count: int
    event_time: float | None
    # These two are not stored: after a restart, the job is started and computed again.
    is_started: bool = False
    result: TendencyReport | None = None

    def compute_result(self) -> TendencyReport:
        if self.result is None:
            self.result = self.sample.assess_tendency(self.fields_by_column)
        return self.result

    def to_state(self) -> State:
        return {
            "sample": self.sample.to_state(),
            "fields_by_column": self.fields_by_column,
            "event_count": self.event_count,
            "cluster_count": self.cluster_count,
            "event_time": self.event_time,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "tendency job") as stored:
            sample = WindowSample.from_state(stored["sample"])
            return cls(
                sample,
                stored["fields_by_column"],
                stored["event_count"],
                stored["cluster_count"],
                stored["event_time"],
            )
