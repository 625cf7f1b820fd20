"""`drumlin predict` and `drumlin tendency`."""

import json

import fastavro

from tests.service.cli.support import read_view
from tests.service.support import add_fields, generate_blobs, write_lines


def test_predict_labels_every_record_and_learns_nothing(drumlin, events, tmp_path):
    drumlin("run", events)
    before = read_view(drumlin)
    queries = write_lines(
        tmp_path / "q.jsonl", [*generate_blobs(3), b"{torn", b'{"x0": 1e6, "x1": 1e6, "x2": 1e6}']
    )
    exit_code, stdout, stderr = drumlin("predict", queries)
    assert [json.loads(line)["cluster"] >= 0 for line in stdout.splitlines()] == [True] * 3 + [False] * 2
    assert (exit_code, "1 of 5" in stderr, read_view(drumlin)) == (0, True, before)


def test_predict_names_absent_fields(drumlin, tmp_path):
    drumlin(
        "run",
        write_lines(tmp_path / "e.jsonl", add_fields(generate_blobs(600), day=lambda index: "ab"[index % 2])),
    )
    exit_code, _, stderr = drumlin(
        "predict", write_lines(tmp_path / "q.jsonl", [b'{"X0": 1, "x1": 2, "x2": 3}'])
    )
    assert (exit_code, "no event has a value for x0, so" in stderr) == (0, True)
    exit_code, _, stderr = drumlin("predict", write_lines(tmp_path / "q.jsonl", [b'{"day": "a"}']))
    assert (exit_code, "x0, x1 and x2" in stderr) == (1, True)


def test_tendency_needs_no_state(drumlin, events, tmp_path):
    assert (
        json.loads(drumlin("tendency", events, "--json", "--plot", "curve.png").stdout)["verdict"]
        == "clustered"
    )
    assert drumlin(
        "tendency", write_lines(tmp_path / "one.jsonl", generate_blobs(800, clusters=1))
    ).stdout.startswith("unclustered")
    assert (tmp_path / "curve.png").stat().st_size
    assert not (tmp_path / ".drumlin").exists()


def test_tendency_reads_an_avro_enum_as_a_category(drumlin, tmp_path):
    """By its values, `code` is an identifier, which leaves no field to test."""
    symbols = [f"S{index}" for index in range(400)]
    code = {"name": "code", "type": {"type": "enum", "name": "Code", "symbols": symbols}}
    with (tmp_path / "codes.avro").open("wb") as file:
        fastavro.writer(
            file, {"type": "record", "name": "Row", "fields": [code]}, [{"code": item} for item in symbols]
        )
    assert drumlin("tendency", "codes.avro").exit_code == 0
