import numpy as np
import pytest

from drumlin.models import TendencyReport, assess_tendency
from drumlin.models.persistence import codec
from drumlin.service.core.reporting.alerts import AlertRules
from drumlin.service.core.reporting.verdict_note import explain_disagreement


def create_report(p_value, event_count=1000, n_independent=None, **details):
    verdict = "undetermined" if p_value is None else "clustered" if p_value <= 0.05 else "unclustered"
    return TendencyReport(
        verdict=verdict,
        summary="",
        p_value=p_value,
        fields=["amount"],
        n_events=event_count,
        n_independent=n_independent or event_count,
        **details,
    )


def collect_alerts(steps, observe):
    """Return each alert with the index of its step. The rules are restored from state at every step."""
    rules, alerts = AlertRules(), []
    for index, step in enumerate(steps):
        rules = AlertRules.from_state(codec.loads(codec.dumps(rules.to_state())))
        for alert in observe(rules, step):
            assert alert.message.endswith(".")
            assert ". " not in alert.message
            alerts.append((index, alert.name))
    return alerts


def observe_p_value(rules, step):
    return rules.observe_tendency(step if isinstance(step, TendencyReport) else create_report(step))


def observe_counts(rules, step):
    return rules.observe_period(*step)


GAINED, LOST, STRONG = "structure_gained", "structure_lost", 1e-9


@pytest.mark.parametrize(
    ("windows", "expected"),
    [
        ([1, 1, STRONG, STRONG, STRONG, STRONG, 1, 1, 1, 1], [(3, GAINED), (7, LOST)]),
        ([1, STRONG, 1, 1, STRONG, 0.5], []),
        ([1, STRONG, 0.3, STRONG], [(3, GAINED)]),
        ([STRONG, STRONG, STRONG, 1, 0.01, 1], [(0, GAINED), (5, LOST)]),
        ([STRONG, STRONG, STRONG, *[create_report(1, n_independent=50)] * 3], [(0, GAINED), (5, LOST)]),
        ([STRONG, STRONG, *[1, STRONG] * 5], [(0, GAINED)]),
        ([create_report(STRONG, n_runs=3)] * 3, []),
        ([0.03, 0.02, 0.04, 0.03], []),
        ([0.005, 0.005, 0.005], [(2, GAINED)]),
        ([STRONG, STRONG, 1, STRONG, 0.1, 0.1, 0.01, 0.1, 0.04], [(0, GAINED)]),
        ([STRONG, STRONG, 0.1, 0.1, 0.1], [(0, GAINED), (4, LOST)]),
        (
            [STRONG, create_report(None, 10), STRONG, *[create_report(None, 10), create_report(1, 60)] * 3],
            [(0, GAINED)],
        ),
        ([1, STRONG, create_report(None, 10), STRONG], [(3, GAINED)]),
        ([STRONG, 1, 1], [(0, GAINED), (2, LOST)]),
        ([0.001, 1, 1], []),
        ([1, STRONG, 0.01, 1], []),
    ],
)
def test_structure_alerts(windows, expected):
    assert collect_alerts(windows, observe_p_value) == expected


def test_structure_is_lost_when_all_events_are_identical():
    constant_report = assess_tendency(np.ones((500, 2)))
    assert collect_alerts([STRONG, STRONG, constant_report, constant_report], observe_p_value) == [
        (0, GAINED),
        (3, LOST),
    ]


def test_unassigned_surge_fires_once_and_clears_once():
    periods = [(1000, unassigned, 0) for unassigned in (10, 12, 400, 500, 20, 450, 10, 10, 10)]
    assert collect_alerts(periods, observe_counts) == [(2, "unassigned_surge"), (7, "unassigned_cleared")]


def test_fully_rejected_stream_is_surge_from_start():
    periods = [(0, 0, 100), (0, 0, 100), (100, 0, 0), (100, 0, 0)]
    assert collect_alerts(periods, observe_counts) == [(0, "rejected_surge"), (3, "rejected_cleared")]


@pytest.mark.parametrize("size", [3, 60, 100_000])
@pytest.mark.parametrize("share", [0.001, 0.05, 0.3, 0.6])
def test_constant_rate_is_not_surge(size, share):
    rules, rng = AlertRules(), np.random.default_rng(0)
    alerts = [
        alert
        for unassigned in rng.binomial(size, share, 3000)
        for alert in rules.observe_period(size, int(unassigned), 0)
    ]
    assert len(alerts) <= (share > 0.5)


def test_small_periods_are_pooled():
    assert collect_alerts([(10, 0, 0)] * 10 + [(2, 0, 8)] * 5, observe_counts) == [(14, "rejected_surge")]


def test_idle_and_resumed():
    steps = [None, 60, 120, None, None, 600]
    alerts = collect_alerts(
        steps, lambda rules, seconds: rules.observe_idle(seconds) if seconds else rules.observe_arrival()
    )
    assert alerts == [(1, "idle"), (3, "resumed"), (5, "idle")]


def test_idle_message_states_duration():
    assert AlertRules().observe_idle(600)[0].message == "No event has arrived for 10 minutes."


@pytest.mark.parametrize(
    ("verdict", "n_clusters", "expected_text"),
    [
        (create_report(0.5), 3, "overlap"),
        (create_report(0.5, 200), 3, "200 independent events"),
        (create_report(0.5, spikes=["fee"]), 2, "spike in fee"),
        (create_report(0.03), 1, "weak"),
        (create_report(STRONG), 0, "half-life"),
        (create_report(STRONG, test="valley"), 1, "groups in amount"),
        (create_report(STRONG, test="association"), 1, "link between amount"),
    ],
)
def test_disagreement_is_explained(verdict, n_clusters, expected_text):
    assert expected_text in explain_disagreement(verdict, n_clusters)


@pytest.mark.parametrize(("p_value", "n_clusters"), [(STRONG, 3), (0.5, 1), (None, 3), (0.5, 0)])
def test_agreement_has_no_note(p_value, n_clusters):
    assert explain_disagreement(create_report(p_value), n_clusters) is None
