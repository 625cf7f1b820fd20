import asyncio
import csv
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from drumlin.service.adapters.tables import destination, rows
from drumlin.service.adapters.tables.destination import TableDestination
from drumlin.service.core.errors import UnavailableError, UsageError
from drumlin.service.core.ports import RecordBatch
from testkit.harness import wait_until
from tests.service.support import add_fields, generate_blobs, read_records, write_lines

both_formats = pytest.mark.parametrize("name", ["out.csv", "out.parquet"])


def create_batch(records):
    lines = [json.dumps({"partition": 0, "cluster": 1, "score": 0} | record) + "\n" for record in records]
    return RecordBatch("".join(lines).encode(), b"", [])


async def write_table(path, *batches):
    table = TableDestination(path)
    await table.open()
    for records in batches:
        await table.send(create_batch(records))
    await table.close()


def read_rows(path):
    if path.suffix == ".parquet":
        return parquet.read_table(path).to_pylist()
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@both_formats
def test_a_resumed_run_extends_the_table(drumlin, tmp_path, name):
    arguments = ["run", "events.jsonl", "--assignments", name, "--assignments", "out.jsonl", "--with-event"]
    write_lines(tmp_path / "events.jsonl", generate_blobs(1200))
    assert drumlin(*arguments).exit_code == 0
    write_lines(tmp_path / "events.jsonl", add_fields(generate_blobs(300, 1), score=lambda index: -7), "ab")
    assert drumlin(*arguments).exit_code == 0

    table, records = read_rows(tmp_path / name), read_records(tmp_path / "out.jsonl")
    assert list(table[0]) == ["partition", "offset", "cluster", "score", "x0", "x1", "x2", "event.score"]
    assert [[float(value) for value in row.values() if value not in ("", None)] for row in table] == [
        [0, offset, record["cluster"], record["score"], *record["event"].values()]
        for offset, record in enumerate(records)
    ]
    result = drumlin(*arguments, "--name", "other")
    assert (result.exit_code, read_rows(tmp_path / name)) == (2, table)
    assert "another model's assignments" in result.stderr
    assert not list(tmp_path.glob(".out*"))


POSITIONS = st.tuples(
    st.sampled_from([None, "a", "-b"]), st.integers(0, 1), st.integers(0, 3), st.sampled_from([None, 0, 1])
)


@both_formats
@settings(max_examples=25)
@given(
    st.lists(
        st.lists(st.tuples(POSITIONS, st.text('a,"\n\ré', min_size=1)), min_size=1), min_size=1, max_size=3
    )
)
def test_the_table_has_the_last_record_of_each_position(name, runs):
    expected = {}
    with tempfile.TemporaryDirectory() as directory:
        for run in runs:
            records = []
            for position, text in run:
                expected[position] = f"{position}{text}"
                members = zip(("topic", "partition", "offset", "index"), position, strict=True)
                records.append(
                    {key: value for key, value in members if value is not None} | {"id": expected[position]}
                )
            asyncio.run(write_table(Path(directory, name), records))
        assert sorted(row["id"] for row in read_rows(Path(directory, name))) == sorted(expected.values())


async def test_no_csv_cell_is_a_formula(tmp_path):
    formulas = ["=1+1", "+cmd|'x'!A0", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\uff1d1"]
    harmless = ["-1.5", "+1e3", "a=b", "a;=1", "'quoted"]
    records = [
        {"offset": index, "id": text, "event": {"=name": text, "number": -index}}
        for index, text in enumerate(formulas + harmless)
    ]
    await write_table(tmp_path / "out.csv", records[:3])
    await write_table(tmp_path / "out.csv", records[3:])
    expected = [f"'{text}" for text in formulas] + harmless
    assert [(row["id"], row["'=name"], int(row["number"])) for row in read_rows(tmp_path / "out.csv")] == [
        (text, text, -index) for index, text in enumerate(expected)
    ]
    assert b'"a;=1"' in (tmp_path / "out.csv").read_bytes()


async def test_parquet_columns_widen_and_overflow(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MAX_COLUMNS", 11)
    path = tmp_path / "out.parquet"
    first = {"size": 1, "code": 7, "user": {"tags": ["a"]}, "late": None, "hash": 2**70, "event": {"id": 1}}
    second = {"size": 1.5, "code": "=x", "late": True, "id": 2, "excess": 3}
    for offset, event in enumerate([first, second]):
        await write_table(path, [{"offset": offset, "event": event}])
    assert parquet.read_table(path).drop_columns(["partition", "offset", "cluster", "score"]).to_pydict() == {
        "size": [1.0, 1.5],
        "code": ["7", "=x"],
        "user.tags": ['["a"]', None],
        "late": [None, True],
        "hash": [str(2**70), None],
        "event.event.id": [1, None],
        "event.id": [None, 2],
        "event": [None, '{"excess":3}'],
    }


@both_formats
async def test_a_failed_merge_keeps_the_table_and_the_rows(tmp_path, monkeypatch, name):
    path = tmp_path / name
    await write_table(path, [{"offset": 0}])

    def fill_disk(old_path, new_rows, output):
        output.write(b"partial")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(destination.csv_table, "merge_rows", fill_disk)
        patch.setattr(destination.parquet_table, "merge_rows", fill_disk)
        with pytest.raises(UnavailableError, match="No space"):
            await write_table(path, [{"offset": 1}])
    assert len(read_rows(path)) == 1
    await write_table(path)
    assert [int(row["offset"]) for row in read_rows(path)] == [0, 1]


@both_formats
async def test_workers_share_a_table_that_is_readable_during_the_run(tmp_path, monkeypatch, name):
    monkeypatch.setattr(destination, "MIN_MERGE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(destination, "MAX_MERGE_BYTES", 200)
    path = tmp_path / name
    tables = [TableDestination(path), TableDestination(path)]
    for table in tables:
        await table.open()
    for offset in range(10):
        for partition, table in enumerate(tables):
            await table.send(create_batch([{"partition": partition, "offset": offset}]))
    await wait_until(lambda: path.exists() and len(read_rows(path)) == 20)
    await asyncio.gather(*(table.close() for table in tables))
    assert list(tmp_path.iterdir()) == [path]


@both_formats
async def test_another_file_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("a,b\n1,2\n")
    with pytest.raises(UsageError, match="not a table of assignments"):
        await write_table(tmp_path / name, [{"offset": 0}])
    assert (tmp_path / name).read_text() == "a,b\n1,2\n"


@both_formats
@pytest.mark.parametrize("is_one_merge", [True, False])
async def test_a_large_integer_beside_a_float_is_not_rounded(tmp_path, monkeypatch, name, is_one_merge):
    monkeypatch.setattr(rows, "ROWS_PER_CHUNK", 1)
    records = [
        {"offset": offset, "event": {"a": {"b": value}}} for offset, value in enumerate([2**60 + 1, 0.5])
    ]
    for batch in [records] if is_one_merge else [records[:1], records[1:]]:
        await write_table(tmp_path / name, batch)
    assert [row["a.b"] for row in read_rows(tmp_path / name)] == [str(2**60 + 1), "0.5"]
