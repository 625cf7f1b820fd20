"""No secret reaches a store, an export, a report, a log line, a metric or an API response."""

import asyncio
import csv
import json
import random
import sqlite3
import stat
from compression import zstd
from functools import partial
from itertools import pairwise
from pathlib import Path

import pyarrow
import pytest
from aiokafka import AIOKafkaProducer
from pyarrow import parquet

from drumlin.models.fields import FieldOptions
from drumlin.models.redaction.text import REDACTED_CARD
from drumlin.service.adapters.redis.store import RedisStore
from drumlin.service.adapters.sqlite import SqliteStore
from drumlin.service.core.batch import Batch
from drumlin.service.core.ports import Table
from drumlin.service.core.redaction import BatchRedactor
from testkit.harness import read_table, wait_until
from testkit.secrets import generate_card_number, generate_ordinary_fields, generate_secret, nest_randomly
from tests.service.adapters.redis.support import append_entries
from tests.service.api.serving import ApiServer
from tests.service.support import (
    add_fields,
    generate_blobs,
    read_records,
    read_view,
    start_worker,
    write_lines,
)

EVENT_COUNT = 1500
GROUP_COUNT = 3


def generate_events(rng, is_flat):
    """Each group has its own secrets, so they would mark its cluster. Return the events and the needles."""
    needles, planted_by_group = [], [{} for _ in range(GROUP_COUNT)]
    for index in range(12):
        for group, planted in enumerate(planted_by_group):
            secret = generate_secret(rng)
            needles.append(secret.needle)
            name = f"f{index}g{group}" if rng.random() < 0.5 else f"f{index}"
            if is_flat:
                is_scalar = isinstance(secret.value, str | int)
                value = secret.value if is_scalar else json.dumps(secret.value)
                planted[f"{name}{type(value).__name__}_{secret.name}"] = value
            else:
                planted[f"{name}g{group}"] = nest_randomly(rng, {secret.name: secret.value})
    events = []
    for _ in range(EVENT_COUNT):
        group = rng.randrange(GROUP_COUNT)
        event = {"x": rng.gauss(20 * group), "tenant": rng.choice("ab"), "debug": "ignored-text"}
        events.append(event | generate_ordinary_fields(rng) | planted_by_group[group])
    return events, [*needles, "ignored-text"]


def write_input(request, input_format, events, needles):
    lines = [json.dumps(event).encode() for event in events]
    names, path = list({name: None for event in events for name in event}), Path("input")
    if input_format in ("lines", "redis", "kafka"):
        lines[700:700] = [b'{"password": "%b' % needles[0].encode(), b'%b", "x": 1}' % needles[0].encode()]
    match input_format:
        case "lines":
            write_lines(path, lines)
        case "array":
            path.write_bytes(zstd.compress(json.dumps(events, indent=1).encode()))
        case "csv":
            with path.open("w", newline="") as file:
                writer = csv.DictWriter(file, names)
                writer.writeheader()
                writer.writerows(events)
                file.write(f"1,{needles[0]}\n")
        case "parquet":
            parquet.write_table(
                pyarrow.table({name: [event.get(name) for event in events] for name in names}), path
            )
        case "redis":
            server = request.getfixturevalue("start_redis")()
            pipeline = server.create_client().pipeline()
            for line in lines:
                pipeline.xadd("events", {"data": line})
            pipeline.execute()
            return [f"{server.url}?stream=events", "--until-idle", "500ms"]
        case "kafka":
            kafka, topic = request.getfixturevalue("kafka"), f"secrets-{random.getrandbits(32)}"
            asyncio.run(produce_messages(kafka, topic, lines))
            return [kafka.url(topic), "--until-idle", "1s"]
    return [path]


async def produce_messages(kafka, topic, lines):
    await kafka.create_topic(topic, 2)
    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap, linger_ms=50) as producer:
        for index, line in enumerate(lines):
            await producer.send(topic, line, key=b"ignored-text@example.org", partition=index % 2)


def record_commits(monkeypatch):
    """Return a list that receives every value written to a store, including those that are later deleted."""
    values = []
    for store_class in (SqliteStore, RedisStore):

        async def commit(self, model, transaction, original=store_class.commit):
            values.extend(entry.key.encode() + (entry.value or b"") for entry in transaction.write)
            return await original(self, model, transaction)

        monkeypatch.setattr(store_class, "commit", commit)
    return values


def read_api(state):
    with ApiServer(state) as server:
        routes = ["/v1/models", "/metrics"]
        for model in server.client.get("/v1/models").json()["models"]:
            endings = ("clusters", "peaks", "tendency", "changes", "alerts", "overview", "scatter")
            endings += ("tree", "unassigned")
            routes += [f"/v1/models/{model['name']}/{ending}" for ending in endings]
        return b"".join(server.client.get(route).content for route in routes)


@pytest.mark.parametrize("options", [[], ["--by", "tenant"]], ids=["single", "keyed"])
@pytest.mark.parametrize("input_format", ["lines", "array", "csv", "parquet", "redis", "kafka"])
def test_planted_secrets_appear_nowhere(request, drumlin, monkeypatch, state, input_format, options):
    rng = random.Random(request.node.name)
    events, needles = generate_events(rng, is_flat=input_format == "csv")
    source = write_input(request, input_format, events, needles)
    written_values = record_commits(monkeypatch)
    outputs = ["--assignments", "-", "--reports", "-", "--report-every", "700", "--ignore", "debug"]
    results = [
        drumlin("run", *source, "--name", "m", "--state", state, *outputs, *options),
        drumlin("clusters", "--state", state),
        drumlin("export", "model.drumlin", "--state", state),
        drumlin("clusters", "--state", state, "--json"),
    ]
    assert [result.exit_code for result in results] == [0] * 4, results[0].stderr
    outputs_by_name = {
        "terminal": "".join(result.stdout + result.stderr for result in results).encode(),
        "store": b"".join([*written_values, *(path.read_bytes() for path in Path().glob("state.db*"))]),
        "export": Path("model.drumlin").read_bytes(),
        "api": read_api(state),
    }
    assert all(b"qwerty" in content for content in outputs_by_name.values())
    leaks = [
        (name, needle)
        for name, content in outputs_by_name.items()
        for needle in needles
        if needle.lower().encode() in content.lower()
    ]
    assert leaks == []
    view = json.loads(results[-1].stdout.splitlines()[-1])
    roles = {field["name"]: field["role"] for field in view["fields"]}
    assert "sensitive" in roles.values()
    assert all(roles[name] != "sensitive" for name in generate_ordinary_fields(rng))
    examples = [example for cluster in view["clusters"] for example in cluster["examples"]]
    assert examples
    assert {example["order_id"] for example in examples} <= {event["order_id"] for event in events}


def write_logins(path, count, mode="wb"):
    fields = {
        "email": lambda index: f"user{index % 2}@example.org",
        "password": lambda index: f"hunter{index}",
    }
    return write_lines(path, add_fields(generate_blobs(count), **fields), mode)


def test_named_outputs_receive_the_original_values(drumlin, tmp_path):
    path = write_logins(tmp_path / "e.jsonl", 1200)
    events = read_records(path)
    rejected = [
        '{"password": "torn-secret',
        '{"password": "deep-secret", ' + '"a": {' * 40 + '"b": 1' + "}" * 41,
    ]
    write_lines(path, list(map(str.encode, rejected)), "ab")
    result = drumlin(
        "run", path, "--assignments", "-", "--with-event", "--rejects", "r.jsonl", "--id-field", "email"
    )
    records = list(map(json.loads, result.stdout.splitlines()))
    assert [(record["event"], record["id"]) for record in records] == [
        (event, event["email"]) for event in events
    ]
    assert [item["record"] for item in read_records(tmp_path / "r.jsonl")] == rejected
    assert json.loads(drumlin("predict", path, "--with-event").stdout.splitlines()[0])["event"] == events[0]
    assert "hunter" not in drumlin("clusters", "--json").stdout


def test_rejects_option_stores_no_accepted_secret(drumlin, tmp_path, monkeypatch):
    written_values = record_commits(monkeypatch)
    assert (
        drumlin(
            "run", write_logins(tmp_path / "e.jsonl", 1200), "--rejects", "r.jsonl", "--by", "email"
        ).exit_code
        == 0
    )
    assert b"hunter" not in b"".join(written_values)


def test_reveal_may_be_added_to_a_stored_model_but_not_removed(drumlin, tmp_path):
    path = write_logins(tmp_path / "e.jsonl", 1200)
    assert "email, password (sensitive: its name marks it" in drumlin("run", path).stderr
    write_logins(path, 300, "ab")
    assert drumlin("run", path, "--reveal", "email").exit_code == 0
    view = json.loads(drumlin("clusters", "--json").stdout)
    roles = {field["name"]: field["role"] for field in view["fields"]}
    assert (roles["email"], roles["password"], view["events"]) == ("category", "sensitive", 1500)
    assert "--reveal was email" in drumlin("run", path).stderr


def test_state_files_are_readable_by_their_owner_alone(drumlin, tmp_path):
    path, store = write_logins(tmp_path / "e.jsonl", 100), tmp_path / ".drumlin" / "state.db"
    drumlin("run", path)
    drumlin("export", "model.drumlin")
    modes = [stat.S_IMODE(item.stat().st_mode) for item in (store.parent, store, tmp_path / "model.drumlin")]
    assert modes == [0o700, 0o600, 0o600]
    store.chmod(0o644)
    drumlin("run", path)
    assert stat.S_IMODE(store.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "command", ["clusters", "run e.jsonl", "reset --yes", "export out", "predict e.jsonl"]
)
def test_another_programs_database_is_left_unchanged(drumlin, tmp_path, command):
    write_logins(tmp_path / "e.jsonl", 100)
    path = tmp_path / "notes.sqlite"
    connection = sqlite3.connect(path)
    connection.executescript("CREATE TABLE notes (text); INSERT INTO notes VALUES ('a');")
    connection.close()
    before = path.read_bytes(), path.stat().st_mode
    result = drumlin(*command.split(), "--state", path)
    assert (result.exit_code, "another program's database" in result.stderr) == (4, True)
    assert (path.read_bytes(), path.stat().st_mode) == before
    assert [item.name for item in tmp_path.glob("notes*")] == ["notes.sqlite"]


def test_field_named_like_an_id_that_holds_cards_is_sensitive(drumlin, tmp_path, monkeypatch):
    rng, written_values = random.Random(0), record_commits(monkeypatch)
    cards = [generate_card_number(rng, "4") for _ in range(1300)]
    messages = add_fields(
        generate_blobs(1300), order_id=cards.__getitem__, site=lambda index: "ab"[index % 2]
    )
    result = drumlin("run", write_lines(tmp_path / "e.jsonl", messages), "--assignments", "-", "--by", "site")
    content = result.stdout.encode() + b"".join(written_values)
    assert b"holds card numbers" in content
    assert not [card for card in cards if card.encode() in content]


@pytest.mark.parametrize("holds_cards", [True, False])
async def test_id_field_is_stored_only_after_it_has_shown_ordinary_ids(
    redis_server, tmp_path, monkeypatch, holds_cards
):
    """Three runs stop within the warm-up. The second reads only an id that passes the card check."""
    rng, written_values, output = random.Random(0), record_commits(monkeypatch), tmp_path / "out.jsonl"
    ids = [generate_card_number(rng, "4") for _ in range(1100)]
    if not holds_cards:
        ids = [
            card if index % 10 == 3 else f"{card[:-1]}{(int(card[-1]) + 1) % 10}"
            for index, card in enumerate(ids)
        ]
    messages = add_fields(generate_blobs(1100), order_id=ids.__getitem__)
    source, state = f"{redis_server.url}?stream=in", redis_server.url
    for start, end in pairwise([0, 3, 4, 30, 1100]):
        append_entries(redis_server, messages[start:end])
        async with start_worker(source, state, assignments=output):
            await wait_until(partial(has_read, state, end))
    assert (await read_view(state)).events == 1100
    content = output.read_bytes() + b"".join(written_values)
    assert (b"holds card numbers" in content) == holds_cards
    assert sum(value.encode() in content for value in ids[:30]) == (0 if holds_cards else 30)


async def has_read(state, offset):
    positions = await read_table(state, "m", Table.POSITIONS)
    return any(position["offset"] == offset for position in positions.values())


@pytest.mark.parametrize("name", ["payer_id", "sourceId"])
def test_card_under_the_id_of_a_payer_is_redacted_even_among_ordinary_ids(name):
    card = generate_card_number(random.Random(0), "4")
    ids = [int(card[:-1] + digit) for digit in "0123456789"]
    messages = [json.dumps({name: value, "payer": {"id": value}}).encode() for value in ids]
    batch = BatchRedactor(FieldOptions()).redact_batch(Batch.from_messages(messages))
    assert json.loads(batch.messages[int(card[-1])]) == {name: REDACTED_CARD, "payer": {"id": REDACTED_CARD}}


def test_message_key_is_redacted_with_its_field():
    events = [{"session_id": "k9x2m4q7", "x": 1}, {"user": "ann", "pin": 1}, {"password": "a1", "x": 1}]
    batch = Batch.from_messages(
        [json.dumps(event).encode() for event in events], keys=[b"k9x2m4q7", b"ann", b"a"]
    )
    assert BatchRedactor(FieldOptions()).redact_batch(batch).keys == [b"[redacted]", b"ann", b"a"]
    options = FieldOptions(ignore=["user"], id_field="session_id")
    assert BatchRedactor(options).redact_batch(batch).keys == [b"k9x2m4q7", b"[redacted]", b"a"]


def test_sensitive_role_cannot_be_added_to_a_stored_model(drumlin, tmp_path):
    write_lines(
        tmp_path / "events.jsonl", add_fields(generate_blobs(300), street=lambda index: f"Elm {index}")
    )
    drumlin("run", "events.jsonl")
    exit_code, _, stderr = drumlin("run", "events.jsonl", "--role", "street=sensitive")
    assert (exit_code, "holds values of 'street'" in stderr) == (4, True)
