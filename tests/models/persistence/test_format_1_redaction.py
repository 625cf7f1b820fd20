"""A format-1 model that learned secrets keeps its clusters, and stops publishing and storing them."""

import json
import struct
from pathlib import Path

import pytest

from drumlin import models
from drumlin.models.persistence import dumps
from tests.models.persistence.archive import FIXTURE_DIRECTORY, parse_json_lines, read_archive
from tests.service.test_sensitive_data import read_api

FILES = read_archive(FIXTURE_DIRECTORY / "format-1" / "sensitive" / "store.tar.xz")
SECRETS = json.loads(FILES["secrets.json"])
NEEDLES = [text.encode() for text in SECRETS["words"] + SECRETS["cards"]]
NEEDLES += [struct.pack(order, int(card)) for card in SECRETS["cards"] for order in ("<d", ">d")]


def find_leaks(content):
    return [needle for needle in NEEDLES if needle in content or needle.lower() in content]


@pytest.fixture
def run_command(drumlin):
    for name, content in FILES.items():
        Path(name).write_bytes(content)

    def run_and_get_output(*arguments):
        result = drumlin(*arguments, "--state", "state.db")
        assert result.exit_code == 0, result.stderr
        assert not find_leaks((result.stdout + result.stderr).encode())
        return result.stdout

    return run_and_get_output


def test_readers_publish_no_secret(run_command):
    assert find_leaks(FILES["state.db"])
    for name in ("events", "keyed"):
        assert "x about" in run_command("clusters", "--name", name, "--json")
        run_command("export", f"{name}.drumlin", "--name", name)
        assert not find_leaks(Path(f"{name}.drumlin").read_bytes())
    assert not find_leaks(read_api("state.db"))
    clusterer = models.load("model.drumlin")[-1]
    assert not find_leaks(dumps(clusterer.to_state()))
    sensitive_names = {field.name for field in clusterer.fields if field.role == "sensitive"}
    assert sensitive_names == {"password", "contact", "account", "session_id"}


def test_worker_keeps_the_clusters_and_erases_the_secrets(run_command):
    ids = {
        cluster["id"]
        for cluster in json.loads(run_command("clusters", "--name", "events", "--json"))["clusters"]
    }
    Path("events.jsonl").write_bytes(FILES["events.jsonl"] + FILES["more.jsonl"])
    records = parse_json_lines(run_command("run", "events.jsonl", "--assignments", "-", "--reports", "-"))
    assert [record["events"] for record in records if record.get("kind") == "peaks"] == [1300, 1900]
    labels = [record["cluster"] for record in records if "cluster" in record]
    assert len(ids) == 3
    assert sum(label in ids for label in labels) > 0.97 * 600
    run_command("run", "more.jsonl", "--name", "keyed", "--by", "tenant", "--resync")
    assert not find_leaks(b"".join(path.read_bytes() for path in Path().glob("state.db*")))


def test_worker_with_a_new_role_erases_the_secrets(run_command):
    run_command("run", "more.jsonl", "--name", "events", "--role", "x=number", "--resync")
    run_command("run", "more.jsonl", "--name", "keyed", "--by", "tenant", "--resync")
    assert not find_leaks(b"".join(path.read_bytes() for path in Path().glob("state.db*")))


def test_reveal_brings_a_field_back(run_command, drumlin):
    Path("events.jsonl").write_bytes(FILES["events.jsonl"] + FILES["more.jsonl"])
    assert drumlin("run", "events.jsonl", "--state", "state.db", "--reveal", "contact").exit_code == 0
    view = json.loads(drumlin("clusters", "--state", "state.db", "--name", "events", "--json").stdout)
    roles = {field["name"]: field["role"] for field in view["fields"]}
    assert (roles["contact"], roles["password"], view["events"]) == ("category", "sensitive", 1900)
