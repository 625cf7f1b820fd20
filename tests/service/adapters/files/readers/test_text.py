import bz2
import csv
import gzip
import io
import json
import lzma
import os
import random
from compression import zstd

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drumlin.service.adapters.files.readers import InputError, InputReplacedError, Position, open_reader, text
from drumlin.service.adapters.files.readers.csv_framing import CsvFramer
from drumlin.service.adapters.files.readers.csv_sniffer import ColumnType, CsvDialect
from drumlin.service.core.decoding.json_parser import MAX_EVENT_BYTES, parse_event
from tests.service.adapters.files.readers.support import (
    EVENTS,
    assert_columns_decode_like_json,
    read_events,
    write_file,
)

CSV = "city,amount,n\nZürich,1234.5,3\nSão Paulo,-0.25,12\nKöln,,7\nMálaga,8.75,1\n"
SEMICOLONS = CSV.replace(",", ";").replace(".", ",")
LINES = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in EVENTS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "input"


SAVED_FORMS = {
    "csv": CSV,
    "tabs": CSV.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234", "1.234"),
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": SEMICOLONS.replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": CSV.encode("cp1252"),
    "old mac": CSV.replace("\n", "\r"),
    "no last line end": CSV.strip(),
    "spaces": CSV.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CSV.splitlines()),
    "title": "Sales in März,,\n,,\n" + CSV,
    "details": "# Exported: 2024-01-01\nRows,4\n\n" + CSV,
    "separator line": "sep=;\n" + SEMICOLONS,
    "group names": "Where,What,\n" + CSV,
    "no units": CSV.replace("n\n", "n\n,-,-\n", 1),
    "underlined": CSV.replace("n\n", "n\n----,-----,--\n", 1),
    "units": CSV.replace("n\n", "n\n,EUR,pcs\n", 1),
    "blank lines": CSV.replace("3\n", "3\n\n  \n") + "\n\n",
    "empty rows at the end": CSV + ",,\n" * 999 + ",,",
    "trailing separators": CSV.replace("\n", ",\n"),
    "NULs after cells": CSV.replace(",", "\0,"),
    "NULs to a fixed width": "".join(line.ljust(64, "\0") + "\n" for line in CSV.splitlines()),
    "NULs in a utf-16 file": CSV.replace(",", "\0,").encode("utf-16"),
    "json lines after the hole of a truncated log": "\0" * 5000 + LINES,
    "gzipped csv": gzip.compress(CSV.encode()),
    "zstd csv": zstd.compress(CSV.encode()),
    "bzip2 json lines": bz2.compress(LINES.encode(), 1),
    "xz array": lzma.compress(json.dumps(EVENTS).encode()),
    "json lines": LINES,
    "json lines, spaced": "\n" + LINES.replace("\n", "\r\n \r\n").strip(),
    "json lines, bom": LINES.encode("utf-8-sig"),
    "json lines, utf-16": LINES.encode("utf-16"),
    "json lines, two gzip members": gzip.compress(LINES[:50].encode()) + gzip.compress(LINES[50:].encode()),
    "array": json.dumps(EVENTS),
    "indented array": json.dumps(EVENTS, indent=2).encode("utf-8-sig"),
    "indented objects": "\n".join(json.dumps(event, indent=2) for event in EVENTS),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_every_saved_form_gives_the_same_events_and_resumes_anywhere(path, form, monkeypatch):
    write_file(path, SAVED_FORMS[form])
    events, end, _ = read_events(path)
    assert events == EVENTS
    assert read_events(path, end)[0] == []
    with open_reader(path) as reader:
        chunk = reader.read(1)
    monkeypatch.setattr(text, "BLOCK_BYTES", 7)
    assert read_events(path, chunk.position)[0] == EVENTS[1:]


@pytest.mark.parametrize(
    ("content", "events"),
    [
        ("1.5,2\n3.5,4\n", [{"column_1": 1.5, "column_2": 2}, {"column_1": 3.5, "column_2": 4}]),
        ("0,1\n1.5,2.5\n3.5,4.5\n", [{"0": 1.5, "1": 2.5}, {"0": 3.5, "1": 4.5}]),
        ("x\n1,5\n2\n3,25\n", [{"x": 1.5}, {"x": 2}, {"x": 3.25}]),
        ("x\n1.5\n2\n", [{"x": 1.5}, {"x": 2}]),
        (",a,a\n0,5,6\n1,7,8\n", [{"column_1": 0, "a": 5, "a_3": 6}, {"column_1": 1, "a": 7, "a_3": 8}]),
        (
            '"a","b"\n"r",5,6\n"s",7,8\n',
            [{"column_1": "r", "a": 5, "b": 6}, {"column_1": "s", "a": 7, "b": 8}],
        ),
        ("a,b\nx,y\nz,w\n", [{"a": "x", "b": "y"}, {"a": "z", "b": "w"}]),
        ("a,b\nNA,x\n2,y\n", [{"a": "NA", "b": "x"}, {"a": 2, "b": "y"}]),
        ("id,x\n12e45,1\nab3f0,2\n", [{"id": "12e45", "x": 1}, {"id": "ab3f0", "x": 2}]),
        ("zip,x\n01234,1\n98765,2\n", [{"zip": "01234", "x": 1}, {"zip": "98765", "x": 2}]),
        ("[1, 2]\n[3, 4]\n", ["is not a JSON object but a list"] * 2),
        ("a;b\n1.234;0,5\n999;1,5\n", [{"a": 1234, "b": 0.5}, {"a": 999, "b": 1.5}]),
    ],
)
def test_headers_and_cell_types_are_detected(path, content, events):
    assert read_events(write_file(path, content))[0] == events


def test_an_ambiguous_comma_gives_a_warning(path):
    events, _, notes = read_events(write_file(path, "a;b\n1,234;x\n5,678;y\n"))
    assert events[0]["a"] == 1.234
    assert notes[0].startswith("in column 'a', the comma in '1,234' is ambiguous")


@pytest.mark.parametrize(
    ("delimiter", "last_cell", "expected"),
    [(";", "987", 1234), (";", "1,234,567", 1234), ("\t", "0,5", 1.234)],
)
def test_a_later_row_decides_an_ambiguous_comma(path, delimiter, last_cell, expected):
    def write_table(row_count):
        content = "a;b\n" + f"1,234;{'x' * 100}\n" * row_count + f"{last_cell};y\n"
        return write_file(path, content.replace(";", delimiter))

    events, _, notes = read_events(write_table(900), size=4096)
    assert (float(str(events[0]["a"]).replace(",", "")), notes) == (expected, [])
    with pytest.raises(InputError, match=f"column 'a' starts with ambiguous .* {last_cell!r} contradicts"):
        read_events(write_table(6000), size=4096)


def test_malformed_rows_keep_their_record_numbers_and_give_reasons(path):
    malformed_rows = 'Oslo,1,2,3\nOslo,1\ncity,amount,n\n"Oslo,1,2\nOslo,1,2\n"Rome",3,4\nTotal,99,9\n'
    assert read_events(write_file(path, CSV + CSV.partition("\n")[2] * 9 + malformed_rows))[0][40:] == [
        "has 4 cells where the table has 3",
        "has 2 cells where the table has 3",
        "repeats the header",
        "has a quote that is never closed",
        {"city": "Oslo", "amount": 1, "n": 2},
        {"city": "Rome", "amount": 3, "n": 4},
        "is a row of totals",
    ]


CELL = st.text(st.sampled_from('ab ,;"\\\n\r\t\0é1.-'), max_size=6).filter(
    lambda cell: cell == cell.strip(" \t\n\r\0")
)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(CELL, CELL, CELL), max_size=5),
    st.sampled_from(",;\t"),
    st.booleans(),
    st.integers(0, 60),
)
def test_cells_are_split_as_the_csv_module_wrote_them(rows, delimiter, quote_all, cut):
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter, quoting=int(quote_all)).writerows(rows)
    content = written.getvalue().encode()
    framer = CsvFramer(CsvDialect(delimiter, ["x", "y", "z"], [ColumnType.TEXT] * 3, False, False))
    first, consumed = framer.split_records(content[:cut], 99)
    events = map(json.loads, [*first, *framer.split_records(content[consumed:], 99)[0]])
    while rows and not "".join(rows[-1]).strip(" ") and not quote_all:
        rows.pop()  # Unquoted empty rows at the end are padding.
    assert [tuple(cell or "" for cell in event.values()) for event in events] == rows


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.text("0123456789.,eE+-", min_size=1, max_size=9), st.booleans())
def test_a_cell_is_its_number_or_stays_text(cell, comma):
    column_type = ColumnType.DECIMAL_COMMA_NUMBERS if comma else ColumnType.NUMBERS
    (message,), _ = CsvFramer(CsvDialect(";", ["x"], [column_type], False, False)).split_final_records(
        cell.encode(), 1
    )
    value = json.loads(message)["x"]
    assert value == cell or value == float(cell.replace(".", "").replace(",", ".") if comma else cell)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.binary(max_size=60) | st.text('a1,;"\n\r {}[]:.\\', max_size=60).map(str.encode))
def test_any_file_gives_records_or_a_clear_error(tmp_path_factory, content):
    path = write_file(tmp_path_factory.getbasetemp() / "any", content)
    try:
        events, end, _ = read_events(path)
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert len(events) == (end.records if end else 0)
        assert read_events(path, end)[0] == []


@pytest.mark.parametrize("content", [CSV, LINES, json.dumps(EVENTS)], ids=["csv", "lines", "array"])
def test_a_last_record_that_is_being_written_is_deferred(path, content):
    events, position, notes = read_events(write_file(path, content[: content.index("8.75") + 1]))
    assert events == EVENTS[:3]
    assert "incomplete" in notes[0]
    assert read_events(write_file(path, content), position)[0] == EVENTS[3:]


@pytest.mark.parametrize("block_bytes", [7, 2**21])
def test_a_last_row_that_has_grown_is_read_again(path, block_bytes, monkeypatch):
    _, position, _ = read_events(write_file(path, CSV.strip()))
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    events, *_ = read_events(write_file(path, CSV.strip() + "5\nOslo,1,2\n"), position)
    assert events == [EVENTS[3] | {"n": 15}, {"city": "Oslo", "amount": 1, "n": 2}]


def test_an_array_may_gain_items(path):
    _, position, _ = read_events(write_file(path, json.dumps(EVENTS[:2], indent=1)))
    assert read_events(write_file(path, json.dumps(EVENTS, indent=1)), position)[0] == EVENTS[2:]


@pytest.mark.parametrize(
    "replacement", [CSV.replace("12\n", "13\n"), CSV[:30], LINES, "", CSV.encode("utf-16")]
)
def test_a_replaced_file_raises(path, replacement):
    _, position, _ = read_events(write_file(path, CSV))
    with pytest.raises(InputReplacedError):
        read_events(write_file(path, replacement), position)


def test_an_oversized_line_is_rejected_alone(path):
    events, *_ = read_events(write_file(path, LINES + '{"a": "' + "x" * 2 * MAX_EVENT_BYTES + '"}\n' + LINES))
    assert events == [*EVENTS, "is larger than 8 MiB", *EVENTS]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b" \n\n", "is empty"),
        (b"PK\3\4" + bytes(30), "Excel"),
        (bytes(range(9)) * 30, "is not text"),
        (b"PAR1 and then nothing", "as Parquet"),
        (gzip.compress(LINES.encode())[:-9], "cannot read the rest"),
        (json.dumps({"count": 4, "data": [{"text": "a" * 2**20}] * 9}, indent=1), "records in 'data'"),
    ],
    ids=range(7),
)
def test_an_unusable_file_is_named_with_the_cause(path, content, message):
    with pytest.raises(InputError, match=message):
        read_events(write_file(path, content))


def test_a_missing_file_or_a_directory_raises(path):
    for invalid_path, message in ((path, "No such file"), (path.parent, "Is a directory")):
        with pytest.raises(InputError, match=message):
            read_events(invalid_path)


@pytest.mark.parametrize(("first", "later"), [(LINES.splitlines(True)[0], LINES), (CSV, "Oslo,1,2\n")])
def test_a_live_pipe_returns_the_available_records(monkeypatch, first, later):
    source, sink = os.pipe()
    with os.fdopen(source) as stdin, os.fdopen(sink, "wb", buffering=0) as writer:
        monkeypatch.setattr("sys.stdin", stdin)
        writer.write(first.encode())
        with open_reader("-", Position(records=10)) as reader:
            chunk = reader.read()
            assert (chunk.first, parse_event(chunk.messages[0])) == (10, EVENTS[0])
            writer.write(later.encode())
            assert len(reader.read().messages) == later.count("\n")
            writer.close()
            assert reader.read() is None


def test_progress_reaches_the_size_on_disk(path):
    with open_reader(write_file(path, gzip.compress(LINES.encode() * 500))) as reader:
        while reader.read():
            pass
        assert reader.bytes_read == reader.size == path.stat().st_size


@pytest.mark.parametrize("last_row", ["30,8", "30,", "30,88.125"])
def test_a_last_row_is_deferred_while_its_file_is_open_for_writing(path, last_row):
    content = "n,price\n" + "".join(f"{index},{50 + index}.125\n" for index in range(30))
    with path.open("wb", buffering=0) as writer:
        writer.write((content + last_row).encode())
        events, position, notes = read_events(path)
    assert len(events) == 30
    assert "still being written" in notes[0]
    assert len(read_events(path, position)[0]) == 1


@pytest.mark.parametrize("header", ["n,city,amount", '\ufeff"n","city","amount"'])
@pytest.mark.parametrize("size", [1, 3, 100])
def test_a_second_header_reorders_the_columns_and_the_position_keeps_the_order(path, header, size):
    content = f"{CSV}{header}\n" + "5,Oslo,2.5\n" * 9
    oslo = {"city": "Oslo", "amount": 2.5, "n": 5}
    events, position, _ = read_events(write_file(path, content), size=size)
    assert events == [*EVENTS, "repeats the header", *[oslo] * 9]
    assert read_events(write_file(path, content + "5,Oslo,2.5\n" + CSV), position, size)[0] == [
        oslo,
        "repeats the header",
        *EVENTS,
    ]


def test_swapped_names_in_two_text_columns_are_refused_if_they_are_also_values(path):
    for content in ("left,right\nup,left\nright,left\nup,down\n", "user,os\nuser,ios\nos,user\nlinux,bo\n"):
        with pytest.raises(InputError, match="may be data, or a second header"):
            read_events(write_file(path, content))
    events, *_ = read_events(write_file(path, "user,os\nann,ios\nos,user\nlinux,bo\n"))
    assert events[1:] == ["repeats the header", {"os": "linux", "user": "bo"}]


@pytest.mark.parametrize(
    "cell",
    ["{0000002A-AAAA-BBBB-CCCC-0123456789AB}", '[\n{"a": 1},\n{"a": 2},\n{"a": 3}\n]', '{\n"a":\n{\n}\n}'],
)
def test_braces_in_cells_do_not_make_a_table_json_lines(path, cell):
    expected = [{"id": cell, "x": index + 0.5, "parent": cell} for index in range(9)]
    content = io.StringIO()
    csv.writer(content).writerows([expected[0].keys(), *(event.values() for event in expected)])
    assert read_events(write_file(path, content.getvalue()))[0] == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id\ttags\n1\ta,b,c\n2\td,e,f\n", {"id": 1, "tags": "a,b,c"}),
        ("x,y,tags\n1,2,a|b\n3,4,c|d\n", {"x": 1, "y": 2, "tags": "a|b"}),
        ("1,5;2,5\n3,5;4,5\n", {"column_1": 1.5, "column_2": 2.5}),
        ("Sales, 2024\nx;y\n1,5;2\n3,5;4\n", {"x": 1.5, "y": 2}),
    ],
)
def test_the_delimiter_is_detected_among_other_separators(path, content, expected):
    assert read_events(write_file(path, content))[0][0] == expected


def test_integers_stay_exact_and_floats_stay_floats(path):
    cells = ["9007199254740993", "123456789012345678901234567890", "-7", "2.0", "1e3", "+1", "1e999"]
    events, *_ = read_events(write_file(path, "x,y\n" + "".join(f"{cell},1\n" for cell in cells)), size=9)
    expected = [9007199254740993, 123456789012345678901234567890, -7, 2.0, 1000.0, "+1", "1e999"]
    assert [repr(event["x"]) for event in events] == list(map(repr, expected))


@settings(max_examples=100)
@given(st.text('a1,"\n\r .', max_size=80), st.integers(1, 5))
def test_records_do_not_depend_on_the_batch_size(tmp_path_factory, rows, size):
    path = write_file(tmp_path_factory.getbasetemp() / "rows", "x,y\n" + "1,a\n" * 600 + rows)
    with open_reader(path) as reader:
        start = reader.read(600).position
    assert read_events(path, start, size)[0] == read_events(path, start, 1000)[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", [{}, {"id_field": "size", "roles": {"kind": "number"}}])
def test_columns_decode_like_their_json_messages(path, seed, options):
    rng = random.Random(seed)
    lines = ["id,time,kind,status,size,sparse"]
    for index in range(1500):
        group = rng.randrange(2)
        cells = [2**60 + index, 1.7e9 + index, "ab"[group], (200, 404)[group], rng.gauss(9 * group)]
        cells.append(rng.random() if index > 300 else "")
        if rng.random() < 0.1:
            cells[rng.randrange(6)] = rng.choice(
                ["", "NA", "007", '"a\nb"', ' "7" ', "1,2", "1-2", "-0", "2.0"]
            )
        lines.append(",".join(map(str, cells)))
    assert_columns_decode_like_json(
        write_file(path, "\n".join(lines)), ["status", "kind", "absent"], **options
    )


@pytest.mark.parametrize(
    ("content", "batch_count"),
    [(json.dumps({"Records": EVENTS}, indent=1), 1), (f"{json.dumps(EVENTS)}\n" * 3, 3)],
)
def test_a_batch_is_one_message(path, content, batch_count):
    with open_reader(write_file(path, content)) as reader:
        assert len(reader.read(100).messages) == batch_count
