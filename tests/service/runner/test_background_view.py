import threading
import time

import pytest
from msgspec.structs import replace

from drumlin.service.core.batch import Batch, TrainingInput
from drumlin.service.core.engine import Engine
from drumlin.service.core.settings import Settings
from drumlin.service.runner import background_view, cache_entry
from drumlin.service.storage.serialization import deserialize_view
from testkit.harness import wait_until
from tests.service.adapters.redis.support import append_entries
from tests.service.support import generate_blobs, read_records, read_view, start_worker, wait_for_event_count

BUILD_TIMEOUT_SECONDS = 120


@pytest.fixture
def build_events(monkeypatch):
    """Makes every view slow. A background build sets the first event, and waits for the second."""
    started, released, restore_engine = threading.Event(), threading.Event(), background_view.restore_engine

    def restore_when_released(*arguments):
        started.set()
        released.wait(BUILD_TIMEOUT_SECONDS)
        return restore_engine(*arguments)

    monkeypatch.setattr(cache_entry, "SLOW_VIEW_SECONDS", 0)
    monkeypatch.setattr(background_view, "restore_engine", restore_when_released)
    yield started, released
    released.set()


@pytest.mark.parametrize("is_released", [True, False])
async def test_labeling_continues_while_a_view_is_built(redis_server, tmp_path, build_events, is_released):
    (started, released), messages, output = build_events, generate_blobs(1400), tmp_path / "out.jsonl"
    state = redis_server.url
    append_entries(redis_server, messages[:1200])
    async with start_worker(f"{state}?stream=in", state, assignments=output):
        await wait_until(lambda: len(read_records(output)) == 1200)
        append_entries(redis_server, messages[1200:1300])
        await wait_until(started.is_set)
        append_entries(redis_server, messages[1300:])
        await wait_until(lambda: len(read_records(output)) == 1400)
        if is_released:
            released.set()
            await wait_for_event_count(state, 1400)
    assert (await read_view(state)).events == 1400


async def test_background_view_equals_the_foreground_one():
    settings, entry = Settings(name="m"), cache_entry.CacheEntry("", has_snapshot=False)
    engine, builder = Engine(settings), background_view.BackgroundViewBuilder(settings)
    engine.learn(TrainingInput.from_batch(Batch.from_messages(generate_blobs(1500))), 0.0)
    engine.model.set_names({0: "first"})
    builder.start_view(entry, engine, {0: 1500})
    (background,) = await wait_until(builder.take_entries)
    expected = deserialize_view("m", entry.create_view_entry(engine, {0: 1500}).value)
    assert replace(deserialize_view("m", background.value), time=expected.time) == expected


@pytest.fixture
def entry_with_due_peaks():
    """A slow model whose period has ended, on a live stream."""
    engine = Engine(Settings(name="m"))
    entry = cache_entry.CacheEntry("", has_snapshot=False, engine=engine, view_seconds=1.0)
    engine.learn(TrainingInput.from_batch(Batch.from_messages(generate_blobs(1500))), 1.0)
    assert take_peaks_reports(entry, engine) == []
    assert entry.is_view_stale
    return entry


def take_peaks_reports(entry, engine, is_live=True):
    _, reports = entry.run_timers(engine, is_behind=False, is_final=False, is_live=is_live)
    return [report for report in reports if report.kind == "peaks"]


@pytest.mark.parametrize("is_background", [True, False])
async def test_peaks_report_from_a_view_equals_the_one_after_a_restart(entry_with_due_peaks, is_background):
    entry, engine = entry_with_due_peaks, entry_with_due_peaks.engine
    snapshot = entry.create_snapshot_entries(engine, {0: 1500})[0].value
    if is_background:
        builder = background_view.BackgroundViewBuilder(engine.settings)
        builder.start_view(entry, engine, {0: 1500})
        await wait_until(builder.take_entries)
    else:
        entry.create_view_entry(engine, {0: 1500})
    assert entry.report_due_time == entry.snapshot_time
    entry.view_seconds = 1.0
    engine.learn(TrainingInput.from_batch(Batch.from_messages(generate_blobs(10))), time.time())
    (report,) = take_peaks_reports(entry, engine)
    assert take_peaks_reports(entry, engine, is_live=False) == []

    restored = background_view.restore_engine(engine.settings, "", snapshot, [])
    (expected,) = take_peaks_reports(cache_entry.CacheEntry("", has_snapshot=True), restored)
    assert (report.events, report.n_clusters) == (1500, 3)
    assert replace(report, time=expected.time, number=expected.number) == expected


def test_deferred_peaks_report_is_made_at_shutdown(entry_with_due_peaks):
    (report,) = take_peaks_reports(entry_with_due_peaks, entry_with_due_peaks.engine, is_live=False)
    assert report.events == 1500
