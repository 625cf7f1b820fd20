"""`drumlin export` and `drumlin import`."""

import json

import pytest

from drumlin.models import load
from drumlin.models.persistence import codec
from tests.service.cli.support import read_view
from tests.service.support import read_records


def test_model_moves_between_stores_and_opens_in_library(drumlin, events, redis_server):
    redis_options = ("--state", redis_server.url)
    drumlin("run", events)
    assert drumlin("export", "copy").exit_code == drumlin("import", "copy", *redis_options).exit_code == 0
    assert read_view(drumlin, *redis_options) == read_view(drumlin)
    assert drumlin("import", "copy", *redis_options).exit_code == 4
    assert "Nothing new" in drumlin("run", events, *redis_options).stderr
    assert (
        drumlin("export", "copy", *redis_options).exit_code
        == drumlin("import", "copy", "--name", "back").exit_code
        == 0
    )
    labels = [
        json.loads(line)["cluster"]
        for line in drumlin("predict", events, "--name", "back").stdout.splitlines()
    ]
    pipeline = load("copy")
    assert [pipeline.predict_one(event) for event in read_records(events)[:50]] == labels[:50]
    assert drumlin("reset", *redis_options).exit_code == 0
    assert redis_server.create_client().keys() == []


def test_export_never_overwrites_another_file(drumlin, events):
    drumlin("run", events)
    assert drumlin("export", events).exit_code == 4
    assert len(read_records(events)) == 1500


def test_state_rejects_arbitrary_objects():
    with pytest.raises(TypeError, match="cannot hold"):
        codec.dumps({"model": object()})
