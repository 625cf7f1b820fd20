import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drumlin.models.persistence.migrations import migrate_document
from drumlin.service.adapters.files.readers import InputReplacedError, Position
from tests.service.adapters.files.readers.support import (
    EVENTS,
    assert_columns_decode_like_json,
    read_events,
    write_file,
)

NANOSECONDS = 1_704_153_600_000_001_001
ISO_TIME = "2024-01-02T00:00:00.000001"


@pytest.fixture
def write_parquet(tmp_path):
    def write_table(content, **options):
        table = pa.Table.from_pylist(content) if isinstance(content, list) else pa.table(content)
        pq.write_table(table, tmp_path / "input", **options)
        return tmp_path / "input"

    return write_table


def test_reading_resumes_after_a_rewrite_with_more_rows(write_parquet):
    events, position, _ = read_events(write_parquet(EVENTS[:2]), size=1)
    assert events + read_events(write_parquet(EVENTS, row_group_size=3), position)[0] == EVENTS
    for change in ({"city": "Bern"}, {"amount": 1234.75}, {"n": None}):
        with pytest.raises(InputReplacedError):
            read_events(write_parquet([EVENTS[0] | change, *EVENTS[1:]]), position)


def test_replacing_a_file_with_one_of_another_format_raises(write_parquet, tmp_path):
    paths = write_parquet(EVENTS), write_file(tmp_path / "text", "x,y\n1,2\n3,4\n")
    for original, replacement in (paths, paths[::-1]):
        with pytest.raises(InputReplacedError):
            read_events(replacement, read_events(original)[1])


def test_a_format_1_position_is_verified_and_replaced(write_parquet):
    stored = {"offset": 2, "reader": {"records": 2, "length": 83, "checksum": 2068041458, "layout": ""}}
    position = Position.from_state(migrate_document(stored, 1)["files"][0]["reader"])
    events, end, _ = read_events(write_parquet(EVENTS), position)
    assert events == EVENTS[2:]
    assert end == read_events(write_parquet(EVENTS))[1]
    with pytest.raises(InputReplacedError):
        read_events(write_parquet(EVENTS[::-1]), position)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.array([NANOSECONDS], pa.timestamp("ns")), ISO_TIME),
        (pa.array([datetime(2024, 1, 2, tzinfo=UTC)]), "2024-01-02T00:00:00Z"),
        (pa.array([date(2024, 1, 2)]), "2024-01-02"),
        (pa.array([3_000_000], pa.date32()), None),
        (pa.array([2**62], pa.timestamp("ms")), None),
        (pa.array([{"at": NANOSECONDS}], pa.struct({"at": pa.timestamp("ns")})), {"at": ISO_TIME}),
        (pa.array([[NANOSECONDS, None]], pa.list_(pa.timestamp("ns"))), [ISO_TIME, None]),
        (pa.array([1001], pa.time64("ns")), "00:00:00.000001"),
        (pa.array([timedelta(seconds=1.5)]), 1.5),
        (pa.array([Decimal("1.10")]), 1.1),
        (pa.array([float("nan")]), None),
        (pa.array([0.5], pa.float16()), 0.5),
        (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1),
        (pa.array([True]), True),
        (pa.array([None]), None),
        (pa.array([""]), ""),
        (pa.array(["a"], pa.string_view()), "a"),
        (pa.array(["a"]).dictionary_encode(), "a"),
        (pa.array([b"12.5"]), "12.5"),
        (pa.array([b"\xff"]), "/w=="),
        (pa.array([UUID(int=1).bytes], pa.uuid()), str(UUID(int=1))),
        (pa.array([[1.5, float("inf")]], pa.list_(pa.float32(), 2)), [1.5, None]),
        (pa.array([{"tags": ["a"], "user": {"age": 3}}]), {"tags": ["a"], "user": {"age": 3}}),
        (pa.array([[{"sku": 1}, None]]), [{"sku": 1}, None]),
        (pa.array([[(7, "a")]], pa.map_(pa.int8(), pa.string())), {"7": "a"}),
        (pa.array([[({"k": 1}, 2)]], pa.map_(pa.struct({"k": pa.int8()}), pa.int8())), {'{"k":1}': 2}),
    ],
    ids=lambda value: str(value.type) if isinstance(value, pa.Array) else "",
)
def test_each_type_becomes_a_json_value(write_parquet, array, expected):
    column = pa.concat_arrays([array, pa.nulls(1, array.type), array])
    events, *_ = read_events(write_parquet({"x": column}))
    assert repr(events) == repr([{"x": expected}, {"x": None}, {"x": expected}])


def test_an_int96_timestamp_after_2262_keeps_its_year(write_parquet):
    path = write_parquet({"until": [datetime(9999, 12, 31)]}, use_deprecated_int96_timestamps=True)
    assert read_events(path)[0] == [{"until": "9999-12-31T00:00:00"}]


@pytest.mark.parametrize("options", [{}, {"ignore": ["user"]}])
def test_columns_decode_like_their_json_messages(write_parquet, options):
    rng = random.Random(0)
    events = [
        {
            "id": index,
            "time": datetime(2024, 1, 1) + timedelta(seconds=index),
            "user": {"age": rng.gauss(40 * group), "plan": {"paid": bool(group)}} if index % 7 else None,
            "status": (200, 404)[group],
            "vector": [rng.random(), float("nan") if index % 50 == 0 else 1.0 * group],
            "tags": ["a", "b"][:group],
            "items": [{"sku": 1}] * rng.randrange(3),
            "sparse": rng.random() if index > 300 else None,
        }
        for index in range(1500)
        for group in [rng.randrange(2)]
    ]
    assert_columns_decode_like_json(write_parquet(events), ["user.plan.paid", "status", "user"], **options)
