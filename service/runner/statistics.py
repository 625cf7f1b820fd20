"""Counts of what one run has committed."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from ..core.output import Output
from ..core.records import AnyReport

MAX_SAMPLED_REASONS = 100  # Enough to find the most common reason, in bounded memory.


@dataclass
class RunStatistics:
    on_report: Callable[[AnyReport], None]
    resumed_at: int = 0  # The number of records of the input's files that earlier runs had read.
    labeled: int = 0
    rejected: int = 0
    is_finished: bool = False  # Whether the input ended, as opposed to a signal stopping the run.
    _reasons: Counter[str] = field(default_factory=Counter)

    @property
    def event_count(self) -> int:
        return self.labeled + self.rejected

    @property
    def top_rejection_reason(self) -> str:
        return self._reasons.most_common(1)[0][0]

    def record_commit(self, output: Output, reports: list[AnyReport]) -> None:
        self.labeled += output.labeled_count
        self.rejected += len(output.rejections)
        if len(self._reasons) < MAX_SAMPLED_REASONS:
            self._reasons.update(rejection.reason for rejection in output.rejections[:MAX_SAMPLED_REASONS])
        for report in reports:
            self.on_report(report)
