"""The records that a tendency assessment returns."""

from typing import Literal

import msgspec

SIGNIFICANCE_LEVEL = 0.05  # The family-wise false positive rate of all tests.
# A test stops sampling at this p-value. Each such look adds no more than that to the false positive rate.
CONCLUSIVE_P_VALUE = 1e-8

Verdict = Literal["clustered", "unclustered", "undetermined"]
TestName = Literal["valley", "area", "association", "link"]


class VigilanceCurve(msgspec.Struct, frozen=True, kw_only=True):
    """Massey's M(rho): how many ART categories `n_patterns` events form at each vigilance.

    The first vigilance is below the minimal useful one. The null band is the range of the same
    count over samples from the null model. `paper_verdict` is the paper's own rule,
    which is too often wrong to decide anything.
    """

    model: Literal["ART1", "FuzzyART"]
    n_patterns: int
    vigilance: list[float]
    categories: list[int]
    null_mean: list[float]
    null_low: list[float]
    null_high: list[float]
    m_below_minimal: int
    rho_max: float
    null_rho_max: float
    paper_verdict: Verdict


class TendencyReport(msgspec.Struct, frozen=True, kw_only=True):
    """Whether one window of events has cluster structure.

    Attributes
    ----------
    verdict
        `"clustered"` if `p_value` is at most `level`.
    summary
        The verdict and its evidence, in words.
    p_value
        Bonferroni-corrected for the tests that ran. None if the verdict is `"undetermined"`.
    effect
        The effect size of the strongest test, from 0 to 1.
    test
        The test with the smallest p-value.
    fields
        The fields that carry the structure, strongest first.
    spikes
        Fields in which many events share one exact value, which is not counted as a cluster.
    reason
        Why the verdict is `"undetermined"`.
    n_independent
        The number of events tested, after duplicates and bursts are removed.
    n_runs
        Set if the structure is only a few runs of equal values. A file that is sorted by group and a
        stream of long sessions both look so, and one window cannot tell them apart.
    """

    verdict: Verdict
    summary: str
    p_value: float | None = None
    effect: float | None = None
    test: TestName | None = None
    fields: list[str] = []
    spikes: list[str] = []
    reason: str | None = None
    level: float = SIGNIFICANCE_LEVEL
    n_events: int
    n_independent: int
    n_runs: int | None = None
    curve: VigilanceCurve | None = None


class TestResult(msgspec.Struct, frozen=True):
    """One test's result, with the indices of the contributing columns, strongest first."""

    test: TestName
    p_value: float
    effect: float
    columns: list[int]
