"""Snapshots of transient states, which a store dump seldom captures. The format-1 engine wrote them."""

import json

import msgspec

from drumlin.service.core.engine import WARMUP_TIMEOUT_SECONDS
from drumlin.service.core.settings import Settings
from drumlin.service.storage.snapshots import restore_engine
from tests.models.persistence.archive import FIXTURE_DIRECTORY, read_archive

FILES = read_archive(FIXTURE_DIRECTORY / "format-1" / "entries" / "snapshots.tar.xz")


def test_pending_report_and_tendency_job_are_published():
    """The period of 1,000 events has ended, its peaks report is pending, and its test has started."""
    engine = restore_engine(Settings(name="m"), "", FILES["tendency-job"], [])
    engine.run_timers(41.0, is_final=True)
    peaks, tendency, alert = json.loads(msgspec.json.encode(engine.monitor.reporter.take_pending()))
    expected_peaks, expected_tendency, expected_alert = json.loads(FILES["tendency-job.json"])
    assert (peaks, alert) == (expected_peaks, expected_alert)
    for key in ("number", "events", "verdict", "n_clusters"):
        assert tendency[key] == expected_tendency[key]
    for key in ("test", "n_events", "n_independent"):
        assert tendency["details"][key] == expected_tendency["details"][key]
    assert max(tendency["p_value"], expected_tendency["p_value"]) < 1e-50


def test_unlabeled_warmup_events_keep_their_offsets_keys_and_deadline():
    """20 events with keys arrived from offset 100, at time 1."""
    engine = restore_engine(Settings(name="m"), "", FILES["unlabeled-warmup"], [])
    assert engine.get_next_timer(1.0) == 1.0 + WARMUP_TIMEOUT_SECONDS
    (labeled,) = engine.run_timers(1.0 + WARMUP_TIMEOUT_SECONDS).labeled
    assert labeled.batch.offsets[labeled.rows].tolist() == list(range(100, 120))
    assert labeled.batch.keys == [b"k%d" % index for index in range(20)]
