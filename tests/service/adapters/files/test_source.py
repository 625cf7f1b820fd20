"""Growing, rotated and replaced files, directories and globs, through the command line."""

import asyncio
import bz2
import gzip
import json
import lzma
import os
import random
import shutil
import threading
from compression import zstd
from pathlib import Path

import pytest

from drumlin.service.adapters.files.source import create_file_source
from tests.service.support import run_worker, serialize_model


def append_events(path, start, end):
    rng = random.Random(start)
    with Path(path).open("a") as file:
        file.writelines(
            json.dumps({"id": index, "x": rng.gauss(index % 2 * 9)}) + "\n" for index in range(start, end)
        )


def run_and_read(drumlin, source, *options):
    """Return the offsets and the ids of the run's assignments, and its log."""
    result = drumlin("run", source, "--name", "m", "--assignments", "-", "--id-field", "id", *options)
    assert result.exit_code == 0, result.stderr
    records = list(map(json.loads, result.stdout.splitlines()))
    return [record["offset"] for record in records], [record["id"] for record in records], result.stderr


def compress_file(source, target, module):
    Path(target).write_bytes(module.compress(Path(source).read_bytes()))
    Path(source).unlink()


def copy_and_truncate(source, target):
    shutil.copy(source, target)
    os.truncate(source, 0)


ROTATIONS = {
    "rename": lambda: Path("app.log").rename("app.log.1"),
    "copytruncate": lambda: copy_and_truncate("app.log", "app.log.1"),
    "dated and gzipped": lambda: compress_file("app.log", "app.log-20260301.gz", gzip),
    "date before the suffix": lambda: compress_file("app.log", "app.2026-03-01.log.zst", zstd),
}


@pytest.mark.parametrize("source", ["app.log", "*.log"])
@pytest.mark.parametrize("rotation", ROTATIONS)
def test_rotated_file_is_finished_before_the_new_one(drumlin, rotation, source):
    append_events("app.log", 0, 100)
    run_and_read(drumlin, source)
    append_events("app.log", 100, 130)
    ROTATIONS[rotation]()
    append_events("app.log", 130, 150)
    offsets, ids, _ = run_and_read(drumlin, source)
    assert offsets == ids == list(range(100, 150))
    append_events("app.log", 150, 160)
    assert run_and_read(drumlin, source)[1] == list(range(150, 160))


@pytest.mark.parametrize("source", ["logs/app.log", "logs", "logs/app.log*"])
def test_several_rotations_between_runs_lose_nothing(drumlin, source):
    Path("logs").mkdir()
    append_events("logs/app.log", 0, 100)
    run_and_read(drumlin, source)
    append_events("logs/app.log", 100, 110)
    compress_file("logs/app.log", "logs/app.log.10.xz", lzma)
    append_events("logs/app.log.2", 110, 120)
    compress_file("logs/app.log.2", "logs/app.log.2.bz2", bz2)
    append_events("logs/app.log.1", 120, 130)
    Path("logs/app.log").touch()
    assert run_and_read(drumlin, source)[1] == list(range(100, 130))
    append_events("logs/app.log.1", 130, 135)  # The writer has not reopened its log yet.
    append_events("logs/app.log", 135, 140)
    Path("logs/app.log.10.xz").unlink()
    _, ids, stderr = run_and_read(drumlin, source)
    assert (ids, "warning" in stderr) == (list(range(130, 140)), False)


def test_directory_is_read_in_name_order_and_resumed_by_content(drumlin):
    Path("data/day=2").mkdir(parents=True)
    append_events("data/part-10.jsonl", 120, 180)
    append_events("data/part-9.jsonl", 60, 120)
    Path("data/_SUCCESS").write_text("done")
    Path("data/.checksum").write_bytes(bytes(range(9)))
    assert run_and_read(drumlin, "data")[1] == list(range(60, 180))
    append_events("data/part-9.jsonl", 180, 190)
    append_events("data/day=2/part-0.jsonl", 190, 200)
    shutil.copytree("data", "moved")
    _, ids, stderr = run_and_read(drumlin, "moved")
    assert sorted(ids) == list(range(180, 200))
    assert "the first 120 records had been learned already" in stderr
    assert len(drumlin("predict", "moved").stdout.splitlines()) == 140
    assert "part of the input" in drumlin("run", "moved", "--assignments", "moved/out.jsonl").stderr


@pytest.mark.parametrize("source", ["app.log", "*.log"])
def test_resync_names_the_gap_and_keeps_offsets_unique(drumlin, source):
    append_events("app.log", 0, 100)
    run_and_read(drumlin, source)
    Path("app.log").unlink()
    append_events("app.log", 500, 530)
    assert drumlin("run", source, "--name", "m", "--id-field", "id").exit_code == 4
    offsets, ids, stderr = run_and_read(drumlin, source, "--resync")
    assert (offsets, ids) == (list(range(100, 130)), list(range(500, 530)))
    assert "any records after its first 100 were not read" in stderr
    assert "already" not in stderr


def test_piped_events_are_not_reported_as_learned_already(drumlin):
    append_events("events.jsonl", 0, 100)
    os.mkfifo("pipe")
    for start in (0, 100):
        writer = threading.Thread(
            target=Path("pipe").write_bytes, args=[Path("events.jsonl").read_bytes()], daemon=True
        )
        writer.start()
        offsets, _, stderr = run_and_read(drumlin, "pipe")
        writer.join(60)
        assert (offsets, "already" in stderr) == (list(range(start, start + 100)), False)
    assert "added to the 100 of earlier runs" in stderr
    assert run_and_read(drumlin, "events.jsonl", "--resync")[0] == list(range(200, 300))


async def test_closed_source_has_released_its_fifo(tmp_path):
    """Otherwise the FIFO would take a writer's events, and discard them before the next run opens it."""
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_bytes, args=[b'{"x": 1}\n'], daemon=True).start()
    source, is_released = create_file_source(str(path)), threading.Event()
    async with asyncio.timeout(120):
        while await source.read(10, 1) is not None:
            pass
    source._executor.submit(is_released.wait, 60)  # As on a busy machine, its thread does not run.
    await source.close()
    try:
        with pytest.raises(OSError, match="No such device or address"):
            os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    finally:
        is_released.set()


def format_table(row_count):
    rng = random.Random(0)
    rows = (f"{index},{rng.gauss(index % 2 * 9):.3f},{rng.randrange(1, 500)}\n" for index in range(row_count))
    return "id,x,price\n" + "".join(rows)


@pytest.mark.parametrize("row_count", [300, 1500], ids=["in warm-up", "after warm-up"])
async def test_half_written_row_leaves_no_trace_in_the_model(tmp_path, state, row_count):
    path, output = tmp_path / "table.csv", tmp_path / "out.jsonl"
    content = format_table(row_count) + f"{row_count},0.5,4"
    for ending, label_count in (("", row_count + 1), ("1", None), ("17.25\n9999,9.5,3\n", None)):
        path.write_text(content + ending)
        statistics = await run_worker(path, state, assignments=output, with_event=True)
        assert label_count in (None, statistics.labeled)
    await run_worker(path, tmp_path / "expected.db")
    assert await serialize_model(state) == await serialize_model(tmp_path / "expected.db")
    *_, revised, last = map(json.loads, output.read_text().splitlines())
    assert (revised["offset"], revised["event"]["price"], revised["revised"]) == (row_count, 417.25, True)
    assert (last["offset"], "revised" in last) == (row_count + 1, False)


def test_finished_file_without_final_line_break_is_read_whole_and_once(drumlin):
    Path("table.csv").write_text(content := format_table(200) + "200,0.5,4")
    _, ids, stderr = run_and_read(drumlin, "table.csv")
    assert (ids, "warning" in stderr) == (list(range(201)), False)
    assert run_and_read(drumlin, "table.csv")[1] == []
    Path("table.csv").write_text(content + "\n201,9.5,8\n")
    assert run_and_read(drumlin, "table.csv")[:2] == ([201], [201])


def test_half_written_key_leaves_no_model(drumlin):
    content = "id,x,site\n" + "".join(f"{index},{index % 7 + index % 3 / 10},north\n" for index in range(300))
    Path("table.csv").write_text(content + "300,1.5,nor")
    run_and_read(drumlin, "table.csv", "--by", "site")
    Path("table.csv").write_text(content + "300,1.5,north\n")
    assert run_and_read(drumlin, "table.csv", "--by", "site")[0] == [300]
    views = list(map(json.loads, drumlin("clusters", "--json").stdout.splitlines()))
    assert [(view["key"], view["events"]) for view in views] == [("north", 301)]


@pytest.mark.parametrize("is_last_in_first_run", [False, True])
async def test_half_written_row_before_other_records_leaves_no_trace(tmp_path, state, is_last_in_first_run):
    directory, output = tmp_path / "tables", tmp_path / "out.jsonl"
    directory.mkdir()
    (directory / "a.csv").write_text(content := format_table(300) + "300,0.5,4")
    if is_last_in_first_run:
        await run_worker(directory, state)
    (directory / "b.csv").write_text(format_table(100))
    await run_worker(directory, state)
    (directory / "a.csv").write_text(content + "17\n")
    await run_worker(directory, state, assignments=output, with_event=True)
    await run_worker(directory, tmp_path / "expected.db")
    assert await serialize_model(state) == await serialize_model(tmp_path / "expected.db")
    records = list(map(json.loads, output.read_text().splitlines()))
    assert [(record["offset"], record["revised"]) for record in records] == [(n, True) for n in range(401)]
    assert records[300]["event"]["price"] == 417


def test_grown_row_that_cannot_be_undone_stops_the_run(drumlin):
    Path("tables").mkdir()
    Path("tables/a.csv").write_text(content := format_table(300) + "300,0.5,4")
    Path("tables/b.csv").write_text(format_table(100))
    run_and_read(drumlin, "tables")
    Path("tables/b.csv").unlink()
    Path("tables/a.csv").write_text(content + "17\n")
    result = drumlin("run", "tables", "--name", "m", "--id-field", "id")
    assert (result.exit_code, "record 301 of" in result.stderr) == (4, True)
    assert run_and_read(drumlin, "tables", "--resync")[:2] == ([401], [300])
