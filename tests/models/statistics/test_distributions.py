import pytest
from scipy import stats

from drumlin.models.statistics.distributions import compute_binomial_mid_p, compute_student_tail


def test_tail_probabilities_match_scipy_stats():
    for t in (-30, -1, 0, 0.5, 2, 6, 40, 3000):
        assert compute_student_tail(t, 18) == pytest.approx(stats.t.sf(t, 18), rel=1e-3, abs=0)
    for k, n in ((0, 1), (0, 40), (3, 20), (20, 20), (4000, 9000)):
        distribution = stats.binom(n, 0.95 / 1.95)
        assert compute_binomial_mid_p(k, n, 0.95) == pytest.approx(
            distribution.cdf(k) - distribution.pmf(k) / 2, rel=1e-6, abs=0
        )
