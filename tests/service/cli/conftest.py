import pytest

from tests.service.support import add_fields, generate_blobs, write_lines


@pytest.fixture
def events(tmp_path):
    return write_lines(
        tmp_path / "events.jsonl", add_fields(generate_blobs(1500), id=lambda index: f"event-{index:06}")
    )
