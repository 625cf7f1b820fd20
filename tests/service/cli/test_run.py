"""`drumlin run` and `drumlin demo`."""

import asyncio
import json
import random
import re
import sqlite3

import pytest

from drumlin.models import PeakClusterer
from tests.service import support
from tests.service.cli.support import read_view
from tests.service.support import add_fields, generate_blobs, read_records, write_lines


def test_cluster_limit_is_reported_once(drumlin, events, tmp_path, monkeypatch):
    monkeypatch.setattr(PeakClusterer, "is_at_limit", property(lambda model: model.n_events > 2000))
    warning_counts = []
    for seed in range(1, 4):
        stderr = drumlin("run", events, "--quiet", "--reports", "alert=alerts.jsonl").stderr
        warning_counts.append(stderr.count("holds as many clusters as it can"))
        write_lines(events, generate_blobs(1500, seed), "ab")
    assert warning_counts == [0, 1, 0]
    alerts = [report["alert"] for report in read_records(tmp_path / "alerts.jsonl")]
    assert alerts.count("cluster_limit") == 1
    view = asyncio.run(support.read_view(".drumlin/state.db", "events"))
    assert [report.alert for report in view.alerts] == alerts


def test_file_is_clustered_reported_and_summarized(drumlin, events, state, tmp_path):
    exit_code, stdout, stderr = drumlin(
        "run", events, "--state", state, "--assignments", "-", "--reports", "r.jsonl", "--with-event"
    )
    records = list(map(json.loads, stdout.splitlines()))
    assert exit_code == 0
    assert [record["event"] for record in records] == read_records(events)
    assert [(record["offset"], record["id"]) for record in records] == [
        (index, f"event-{index:06}") for index in range(1500)
    ]
    assert "3 clusters in 1,500 events" in stderr
    assert "Clustered on: x0, x1, x2 (number).\nLeft out: id" in stderr
    assert " \n" not in stderr
    latest = {report["kind"]: report for report in read_records(tmp_path / "r.jsonl")}
    peaks, tendency = latest["peaks"], latest["tendency"]
    assert (peaks["n_clusters"], tendency["verdict"]) == (3, "clustered")
    ids = {cluster["id"] for cluster in read_view(drumlin, "--state", state)["clusters"]}
    assert (
        ids
        == {cluster["id"] for cluster in peaks["clusters"]}
        == {record["cluster"] for record in records} - {-1}
    )


def test_summary_of_sorted_file_lists_every_group(drumlin, tmp_path):
    rng = random.Random(0)
    rows = [
        f"{rng.gauss(center, 2):.2f},{rng.gauss(-center, 2):.2f}\n"
        for center in (100, 300, 500)
        for _ in range(1500)
    ]
    (tmp_path / "sorted.csv").write_text("x,y\n" + "".join(rows))
    stderr = drumlin("run", "sorted.csv").stderr
    assert "1 live cluster and 2 dormant" in stderr
    assert "the model has one cluster" not in stderr
    assert len(re.findall(r"dormant +3\d% of all events, none lately: x about", stderr)) == 2
    assert sorted(
        round(cluster["center"]["x"], -1) for cluster in read_view(drumlin)["earlier_clusters"]
    ) == [100, 300]


def test_summary_lists_the_largest_clusters_and_the_clusters_command_lists_all(drumlin, events, monkeypatch):
    monkeypatch.setattr("drumlin.service.cli.summary.MAX_LISTED_CLUSTERS", 2)
    stderr = drumlin("run", events).stderr
    listed_count = drumlin("clusters").stdout.count(" events: ")
    assert stderr.count(" events: ") == 2 < listed_count
    assert f"and {listed_count - 2} more" in stderr


def test_second_run_learns_only_appended_events(drumlin, events, tmp_path):
    (tmp_path / "out").write_text("existing line")
    drumlin("run", events, "--assignments", "out")
    assert re.match("Nothing new: .* `drumlin predict", drumlin("run", events, "--assignments", "out").stderr)
    write_lines(events, generate_blobs(100, 1), "ab")
    assert "Read 100 new events" in drumlin("run", events, "--assignments", "out").stderr
    first, *lines = (tmp_path / "out").read_text().splitlines()
    assert (first, [json.loads(line)["offset"] for line in lines]) == ("existing line", list(range(1600)))


def test_full_disk_ends_file_run_and_loses_nothing(drumlin, events, tmp_path, monkeypatch):
    monkeypatch.setattr("drumlin.service.runner.delivery.outbox.DISK_TIMEOUT_SECONDS", 0.1)
    exit_code, _, stderr = drumlin("run", events, "--assignments", "/dev/full")
    assert (exit_code, "No space left" in stderr) == (3, True)
    assert drumlin("run", events, "--assignments", "out").exit_code == 0
    assert [record["offset"] for record in read_records(tmp_path / "out")] == list(range(1500))


def test_ignored_fields_are_omitted_from_examples(drumlin, tmp_path):
    messages = add_fields(
        generate_blobs(1200), user=lambda index: {"ssn": "secret", "age": 7}, card=lambda index: "secret"
    )
    drumlin(
        "run", write_lines(tmp_path / "e.jsonl", messages), "--ignore", "user.ssn", "--role", "card=ignored"
    )
    model = read_view(drumlin)
    assert model["clusters"][0]["examples"][0]["user"] == {"age": 7}
    assert "secret" not in json.dumps(model)


def test_replaced_file_requires_resync(drumlin, events):
    drumlin("run", events)
    write_lines(events, generate_blobs(2000, 1))
    exit_code, _, stderr = drumlin("run", events)
    assert (exit_code, "--resync" in stderr, read_view(drumlin)["events"]) == (4, True, 1500)
    assert drumlin("run", events, "--resync").exit_code == 0
    assert read_view(drumlin)["events"] == 3500


def test_changed_settings_are_rejected_only_after_learning(drumlin, events):
    assert drumlin("run", events, "--features", "x9").exit_code == 1
    assert drumlin("run", events, "--features", "x0,x1").exit_code == 0
    exit_code, _, stderr = drumlin("run", events)
    assert (exit_code, "--features was x0,x1, now not set" in stderr) == (4, True)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda data: data[:-9] + b"corrupted", "checksum"),
        (lambda data: data[:8] + b"\x63" + data[9:], "newer"),
    ],
)
def test_unreadable_state_is_not_modified(drumlin, events, corrupt, cause):
    drumlin("run", events, "--state", "s.db")
    query = "SELECT value FROM drumlin WHERE tab = 'states'"
    with sqlite3.connect("s.db") as db:
        corrupted = corrupt(db.execute(query).fetchone()[0])
        db.execute("UPDATE drumlin SET value = ? WHERE tab = 'states'", (corrupted,))
    for command in (("run", events), ("predict", events), ("export", "copy")):
        exit_code, _, stderr = drumlin(*command, "--state", "s.db")
        assert (exit_code, cause in stderr, "drumlin reset" in stderr) == (4, True, True)
    assert db.execute(query).fetchone()[0] == corrupted
    db.close()
    assert (
        drumlin("reset", "--state", "s.db").exit_code
        == drumlin("run", events, "--state", "s.db").exit_code
        == 0
    )


def test_rejects_have_offset_and_reason(drumlin, tmp_path):
    messages = generate_blobs(1200)
    messages[5], messages[1100] = b"{torn", b"[1, 2]"
    stderr = drumlin(
        "run", write_lines(tmp_path / "e.jsonl", messages), "--rejects", "rejects", "--quiet"
    ).stderr
    assert "warning: rejected 2 events, mostly because the event is not" in stderr
    rejects = read_records(tmp_path / "rejects")
    assert [(reject["offset"], reject["record"]) for reject in rejects] == [(5, "{torn"), (1100, "[1, 2]")]
    assert "JSON" in rejects[0]["reason"]
    assert (read_view(drumlin)["events"], read_view(drumlin)["rejected"]) == (1198, 2)


def test_invalid_file_fails_and_runs_once_corrected(drumlin, tmp_path):
    exit_code, _, stderr = drumlin(
        "run", write_lines(tmp_path / "e.jsonl", [b'{"x": 1,}'] * 50), "--rejects", "rejects"
    )
    assert (
        exit_code,
        "50 of 50 events were rejected" in stderr,
        len(read_records(tmp_path / "rejects")),
    ) == (1, True, 50)
    assert drumlin("run", write_lines(tmp_path / "e.jsonl", generate_blobs(300))).exit_code == 0


def test_demo_starts_new_model_each_time(drumlin):
    for _ in range(2):
        assert drumlin("demo", "--rate", 50_000, "--events", 4000).exit_code == 0
    assert (read_view(drumlin)["model"], read_view(drumlin)["events"]) == ("demo", 4000)
