import json

import pytest

from tests.service.support import add_fields, generate_blobs, write_lines


@pytest.mark.parametrize("options", [[], ["--by", "shop"]])
def test_predict_labels_each_record_of_a_batch(drumlin, tmp_path, options):
    events = list(map(json.loads, add_fields(generate_blobs(600), shop=lambda index: "a")))
    batches = [{"sent": "now", "items": events[start : start + 3]} for start in range(0, 600, 3)]
    batches[1]["items"][2] = {}
    source = write_lines(tmp_path / "in.jsonl", [json.dumps(batch).encode() for batch in batches])
    assert drumlin("run", source, "--explode", "items", "--ignore", "sent", *options).exit_code == 0
    lines = list(map(json.loads, drumlin("predict", source).stdout.splitlines()))
    assert [(line["offset"], line["index"]) for line in lines] == [divmod(row, 3) for row in range(600)]
    assert lines[5]["cluster"] == -1
    assert len({line["cluster"] for line in lines} - {-1}) == 3
