import json
import random

import msgspec
import pytest

from drumlin.models.fields import FieldOptions
from drumlin.models.redaction import Redactor
from drumlin.models.redaction.names import KINDS_BY_SUFFIX, NameKind
from drumlin.service.core.batch import Batch
from drumlin.service.core.decoding.json_parser import get_record
from drumlin.service.core.decoding.message_buffer import MessageBuffer
from drumlin.service.core.redaction import BatchRedactor
from drumlin.service.core.redaction.prefilter import find_suspect_messages
from testkit.secrets import generate_card_number, generate_ordinary_fields, generate_secret, nest_randomly

ENCODERS = {
    "compact": msgspec.json.encode,
    "spaced": lambda event: json.dumps(event).encode(),
    "padded": lambda event: json.dumps(event, separators=(" , ", " : ")).encode(),
    "escaped": lambda event: json.dumps(event).replace("=", r"\u003d").replace("/", r"\/").encode(),
}


def generate_fuzzed_event(rng):
    def join_fragments():
        words = rng.choices(list(KINDS_BY_SUFFIX), k=3)
        fragments = [
            *words,
            words[0].upper(),
            words[1].title(),
            generate_card_number(rng),
            "a1b2c3d4",
            "12",
            "x",
        ]
        fragments += [*" _-.:=\"'\n/@[]é", "--", " is ", "Bearer ", "example.org", "true"]
        fragments += ["\\", "\t", "%40", "%3D", "?key=", "&SIG=", "ghp_" + 16 * "a"]
        return "".join(rng.choices(fragments, k=rng.randint(1, 5)))

    values = [
        join_fragments(),
        [join_fragments(), join_fragments()],
        int(generate_card_number(rng)),
        1234,
        5e9,
    ]
    return {join_fragments(): rng.choice(values), rng.choice(["name", "value", "id"]): join_fragments()}


@pytest.mark.parametrize("encoding", ENCODERS)
def test_every_message_that_redaction_changes_is_selected(encoding):
    rng, redactor = random.Random(encoding), Redactor()
    events = [nest_randomly(rng, {item.name: item.value}) for item in map(generate_secret, [rng] * 2000)]
    events += [generate_fuzzed_event(rng) for _ in range(20_000)]
    is_suspect = find_suspect_messages(MessageBuffer.from_messages(list(map(ENCODERS[encoding], events))))
    unselected = [event for event, flag in zip(events, is_suspect, strict=True) if not flag]
    assert len(unselected) > 1000
    assert [event for event in unselected if redactor.redact_value(event) != event] == []


@pytest.mark.parametrize("encoding", ENCODERS)
def test_redacting_selected_members_equals_redacting_the_whole_event(encoding):
    rng, redactor = random.Random(encoding), Redactor()
    events = [generate_fuzzed_event(rng) | generate_fuzzed_event(rng) for _ in range(2000)]
    # Only the batch's redactor judges the cards in id fields.
    events = [
        {key: event[key] for key in event if redactor.get_rule((key,)).kind is not NameKind.IDENTIFIER}
        for event in events
    ]
    batch = BatchRedactor(FieldOptions()).redact_batch(
        Batch.from_messages(list(map(ENCODERS[encoding], events)))
    )
    assert list(map(json.loads, batch.messages)) == list(map(redactor.redact_value, events))


@pytest.mark.parametrize("encoding", ["compact", "spaced"])
def test_ordinary_messages_are_not_parsed(encoding):
    rng = random.Random(0)
    messages = [ENCODERS[encoding](generate_ordinary_fields(rng) | {"@version": "1"}) for _ in range(1000)]
    assert not find_suspect_messages(MessageBuffer.from_messages(messages)).any()


def test_message_key_is_redacted_unless_the_event_keeps_it():
    card = generate_card_number(random.Random(0)).encode()
    messages = [b'{"x":1}', b'{"pan":%b}' % card, b'{"order_id":%b}' % card, b'{"x":1}']
    batch = Batch.from_messages(messages, keys=[b"ann@example.org", card, card, None])
    assert BatchRedactor(FieldOptions(id_field="order_id")).redact_batch(batch).keys == [
        b"[redacted email]",
        b"[redacted card]",
        card,
        None,
    ]


def test_removed_fields_are_replaced_at_any_depth():
    redactor = BatchRedactor(FieldOptions(ignore=["debug", "items.owner"]))
    messages = [
        b'{"debug": {"a": "drop"}, "x": 1.5}',
        b'{"debug.flat": "drop", "items": [{"owner": "drop", "n": 2}], "pin": 4321}',
        b'{"debug": "drop", "x": NaN}',
        b'{"debug": "drop", "x": ',
    ]
    *events, torn = redactor.redact_batch(Batch.from_messages(messages)).messages
    assert list(map(json.loads, events)) == [
        {"debug": "[redacted]", "x": 1.5},
        {"debug.flat": "[redacted]", "items": [{"owner": "[redacted]", "n": 2}], "pin": "[redacted]"},
        {"debug": "[redacted]", "x": None},
    ]
    assert b"drop" not in torn


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            rb'{"a": "\\", "pin": 4321 , "b": [",", {"c": "}"}], "cvv": "x\""}',
            rb'{"a": "\\","pin":"[redacted]", "b": [",", {"c": "}"}],"cvv":"[redacted]"}',
        ),
        (b'{"to": "ann@example.org", "to": "x"}', b'{"to":"[redacted email]", "to": "x"}'),
        (b'{\n"x": 1,\n"pin": 4321\n}', b'{\n"x": 1,"pin":"[redacted]"}'),
        (b' {"x": 1, "pin": 4321} ', b'{"x":1,"pin":"[redacted]"}'),
    ],
)
def test_members_are_replaced_in_place(message, expected):
    batch = BatchRedactor(FieldOptions()).redact_batch(Batch.from_messages([b"{}", message, b'{"x": 1}']))
    assert list(batch.messages) == [b"{}", expected, b'{"x": 1}']


@pytest.mark.parametrize("member", [b'"x": "}', b'"x": %b1%b' % (b"[" * 40, b"]" * 40)])
def test_unusable_message_with_a_secret_keeps_no_record(member):
    batch = BatchRedactor(FieldOptions()).redact_batch(Batch.from_messages([b'{"pin": 4321, %b}' % member]))
    assert get_record(batch.messages[0]) == b""
