import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drumlin.models.clusterer.tree import DEFAULT_CUT
from drumlin.models.events.model import EventModel
from drumlin.models.events.options import ModelOptions
from drumlin.models.events.profiles import profile_clusters
from drumlin.models.fields import FieldOptions, NoUsableFieldsError, Schema
from drumlin.models.persistence import codec
from drumlin.service.core.decoding import _json_scanner_kernels, json_scanner
from drumlin.service.core.decoding.decoder import Decoder
from drumlin.service.core.decoding.field_extraction import extract_keys
from drumlin.service.core.decoding.json_parser import MAX_EVENT_BYTES, find_parse_failures
from testkit.streams import STREAMS, generate


def encode_events(events):
    return [json.dumps(event).encode() for event in events]


def restart_decoder(decoder):
    return Decoder(Schema.from_state(codec.loads(codec.dumps(decoder.schema.to_state()))))


def generate_events(n, seed=0):
    rng = random.Random(seed)
    events = []
    for number in range(n):
        group = rng.randrange(2)
        nested = {"y": rng.gauss(0, 1), "kind": "ab"[group], "v": [rng.random(), group]}
        tags = ["red"] * group
        events.append(
            {"id": number, "x": rng.gauss(9 * group, 1), "u": nested, "tags": tags, "items": [{}] * group}
        )
    return events


FITTED_STATE = codec.dumps(
    Decoder.from_messages(
        encode_events(generate_events(100)), FieldOptions(ignore=["blob"])
    ).schema.to_state()
)


def create_fitted_decoder():
    return Decoder(Schema.from_state(codec.loads(FITTED_STATE)))


def decode_in_batches(decoder, messages, boundaries=(), restart=False):
    """Return the decoded rows, the failures and the final state."""
    rows, failures = [], []
    for start, end in zip([0, *boundaries], [*boundaries, len(messages)], strict=True):
        decoded = decoder.decode(messages[start:end])
        failures += [(start + failure.row, failure.reason) for failure in decoded.failures]
        for block in decoded.blocks:
            assert not np.isinf(block.matrix).any()
            for n, index in enumerate(block.rows):
                rows.append(
                    (start + index, block.columns, repr(block.matrix[n].tolist()), block.ids and block.ids[n])
                )
        decoder = restart_decoder(decoder) if restart else decoder
    assert sorted([row[0] for row in rows] + [index for index, _ in failures]) == list(range(len(messages)))
    return rows, failures, codec.dumps(decoder.schema.to_state())


def encode_row(decoder, event):
    (block,) = decoder.decode(encode_events([event]), learning=False).blocks
    return {name: value for name, value in zip(block.columns, block.matrix[0], strict=True) if value == value}


def generate_irregular_messages(seed):
    """Return a stream with changing fields and categories, and some malformed messages."""
    rng = random.Random(seed)
    events = generate_events(900, seed)
    for number, event in enumerate(events):
        if number > 150 and rng.random() < 0.5:
            event["late"] = {
                "z": rng.gauss(event["x"], 1),
                "word": "no" if event["x"] > 4 else rng.choice("pq"),
            }
        if number > 300 and rng.random() < 0.3:
            event["u"]["kind"], event["x"] = "new", 30.0
        if rng.random() < 0.1:
            event[f"key{number}"] = number
        if rng.random() < 0.1:
            event[rng.choice(["x", "u", "tags"])] = rng.choice([None, "7", [], {}, float("nan"), True, 2**70])
    return [message[: 9 if rng.random() < 0.03 else None] for message in encode_events(events)]


@pytest.mark.parametrize("seed", range(4))
def test_result_is_independent_of_batches_and_restarts(seed):
    messages = generate_irregular_messages(seed)
    expected = decode_in_batches(create_fitted_decoder(), messages)
    assert {"late.z", "u.kind=new", "late.word=no"} <= set(expected[0][-1][1])
    boundaries = sorted(random.Random(seed).sample(range(900), 40))
    assert decode_in_batches(create_fitted_decoder(), messages, boundaries, restart=True) == expected
    assert decode_in_batches(create_fitted_decoder(), messages, range(1, 900)) == expected


KEYS = st.sampled_from(["id", "x", "u", "y", "kind", "v", "tags", "items", "blob", "u.y", 'q"', "é", ""])
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(max_size=5),
    st.sampled_from(["a", "B", "red", "1", "1.0", "true", "1,5", "1_0", "NA", "inf", 1, 1.0, 10**400]),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
EVENTS = st.dictionaries(KEYS, VALUES, max_size=4).map(lambda event: json.dumps(event).encode())
MESSAGES = st.lists(
    EVENTS | st.binary(max_size=20) | VALUES.map(lambda v: json.dumps(v).encode()), max_size=12
)


def skip_scan(*arrays):
    """Leave every message to the slow path."""


@settings(max_examples=150, deadline=None, derandomize=True)
@given(MESSAGES)
def test_fast_path_matches_slow_path(messages):
    messages = (
        messages + encode_events(generate_events(1))
    ) * 25  # Often enough for late fields to get a role.
    fast = decode_in_batches(create_fitted_decoder(), messages, [len(messages) // 2])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_json_scanner_kernels, "scan_messages", skip_scan)
        assert decode_in_batches(create_fitted_decoder(), messages, [1, 2, 3]) == fast


def test_fast_path_matches_slow_path_on_corrupt_text():
    rng = random.Random(0)
    fragments = [
        *(bytes([byte]) for byte in b'{}[]",:\\ \n\t\0\xff-+.e0n'),
        b"",
        b"null",
        b"NaN",
        b'"x":1,',
        b"\\ud800",
    ]
    fragments += ["é".encode(), b"\\u00e9", b'"blob":{"a":[1,{}]},', b"9" * 19]
    messages = []
    for message in encode_events(generate_events(6000)):
        for _ in range(rng.randrange(3)):
            offset = rng.randrange(len(message) + 1)
            message = message[:offset] + rng.choice(fragments) + message[offset + rng.randrange(2) :]
        messages.append(message)
    fast = decode_in_batches(create_fitted_decoder(), messages)
    assert 1000 < len(fast[1]) < 4000
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_json_scanner_kernels, "scan_messages", skip_scan)
        assert decode_in_batches(create_fitted_decoder(), messages) == fast


def test_numbers_are_parsed_to_nearest_float():
    rng = random.Random(0)
    texts = [
        "9007199254740993",
        "9007199254740993.0",
        "1e23",
        "0.0",
        "-0",
        "1E+2",
        "123456789012345678",
        "5e-324",
    ]
    for _ in range(20_000):
        texts.append(repr(rng.gauss(0, 1) * 10.0 ** rng.randint(-70, 70)))
        texts.append(f"{rng.randrange(10 ** rng.randint(1, 20))}e{rng.randint(-30, 30)}")
        texts.append(f"{rng.gauss(0, 100):.{rng.randrange(18)}f}")
    decoder = create_fitted_decoder()
    for form in ('{"x": %s}', '{"x": "%s"}'):
        (block,) = decoder.decode([(form % text).encode() for text in texts], learning=False).blocks
        assert block.values[:, decoder.schema.fields_by_path["x",].slot].tolist() == list(map(float, texts))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(MESSAGES)
def test_any_warmup_gives_profiles_or_error(messages):
    try:
        decoder = Decoder.from_messages(messages, FieldOptions())
    except NoUsableFieldsError as error:
        assert "\n" not in str(error)
        return
    model = None
    for block in restart_decoder(decoder).decode(messages).blocks[:1]:
        model = EventModel.from_batch(block.encoded, ModelOptions(), DEFAULT_CUT)[0]
    decoder.decode(messages)
    profiles = profile_clusters(decoder.schema, model, covers_all_events=True) if model else {}
    assert all(profile.description.isprintable() for profile in profiles.values())


@pytest.mark.parametrize("name", STREAMS)
def test_ordinary_events_take_fast_path(name, monkeypatch):
    messages, _ = generate(name, 1500)
    decoder = Decoder.from_messages(messages[:1000], FieldOptions())
    decoder.decode(messages[:1000])
    monkeypatch.setattr(json_scanner, "parse_event", None)
    assert sum(map(len, decoder.decode(messages[1000:]).blocks)) == 500


@pytest.mark.parametrize("style", [{}, {"ensure_ascii": False}, {"indent": 2}, {"sort_keys": True}])
def test_any_json_formatting_takes_fast_path(style, monkeypatch):
    events = [
        event | {'grö"ße': event["x"] / 3, "note": f"née {event['id']}\n", "gap": float("nan")}
        for event in generate_events(200)
    ]
    decoder = Decoder.from_messages(encode_events(events), FieldOptions())
    (expected,) = decoder.decode(encode_events(events), learning=False).blocks
    monkeypatch.setattr(json_scanner, "parse_event", None)
    (block,) = decoder.decode(
        [json.dumps(event, **style).encode() for event in events], learning=False
    ).blocks
    np.testing.assert_array_equal(block.matrix, expected.matrix)
    assert 'grö"ße' in block.columns


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"", "is not JSON"),
        (b'{"x": 1', "is not JSON"),
        (b'{"x": 1} {"x": 2}', "is not JSON"),
        (b'{"u": {"kind": "\xff"}}', "utf-8"),
        (b"\0\0\0\0\7data", "looks like Avro"),
        (b"[1, 2]", "not a JSON object"),
        (b'{"id": 5}', "no usable value"),
        (b'{"a":' * 40 + b"1" + b"}" * 40, "nested more than 32 levels"),
        (b'{"a":' + b"[" * 100_000, "nested too deeply"),
        (json.dumps(dict.fromkeys(range(10_001), 1)).encode(), "more than 10,000 fields"),
        (b'{"x": 1' + b" " * MAX_EVENT_BYTES + b"}", "larger than 8 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_event_is_rejected_alone_with_reason(message, reason):
    valid = encode_events(generate_events(2))
    blocks, (failure,) = create_fitted_decoder().decode([valid[0], message, valid[1]])
    assert failure.row == 1
    assert find_parse_failures([valid[0], message]) == ([] if reason == "no usable value" else [failure])
    assert reason.lower() in failure.reason.lower()
    assert (blocks[0].rows.tolist(), blocks[0].ids) == ([0, 2], [0, 1])


def test_edge_case_values_have_defined_results():
    decoder = create_fitted_decoder()
    assert encode_row(decoder, {"x": " 2.5", "u": {"y": None}}) == {"x": 2.5}
    assert encode_row(decoder, {"x": 1e308, "u": {"y": float("inf"), "v": [1, 2, 3]}}) == {"x": 1e100}
    assert encode_row(decoder, {"u": {"kind": " A "}}) == encode_row(decoder, {"u": {"kind": "a"}})
    assert list(encode_row(decoder, {"u": {"kind": "unseen"}}).values()) == [0]
    assert "no usable value" in decoder.decode([b"{}"], learning=False).failures[0].reason


def test_missing_and_unparsable_numbers_are_counted():
    decoder = create_fitted_decoder()
    events = generate_events(10)
    for event, value in zip(events, [float("nan"), None, float("inf"), "about 5"], strict=False):
        event["x"] = value
    assert not decoder.decode(encode_events(events)).failures
    assert decoder.schema.n_missing == 4
    assert "1 not readable" in decoder.schema.fields_by_path["x",].reason


def test_decoding_without_learning_keeps_state():
    decoder = create_fitted_decoder()
    decoder.decode(generate_irregular_messages(0), learning=False)
    assert codec.dumps(decoder.schema.to_state()) == FITTED_STATE


def test_new_field_is_listed_at_once_and_used_later():
    decoder = create_fitted_decoder()
    messages = encode_events(event | {"z": event["x"]} for event in generate_events(30))
    decoder.decode(messages[:1])
    assert {field.name: field.role for field in decoder.schema.fields}["z"] == "undecided"
    assert ["z" in block.columns for block in decoder.decode(messages[1:]).blocks] == [False, True]


def test_constant_field_is_used_once_it_varies():
    decoder = Decoder.from_messages(encode_events([{"x": 1}] * 50), FieldOptions())
    decoder.decode(encode_events([{"x": 1}, {"x": 5}]))
    assert decoder.schema.fields[0].used


def test_state_is_bounded_when_every_event_has_new_key_and_category():
    decoder = create_fitted_decoder()
    sizes = []
    for start in range(0, 12_000, 3000):
        events = [
            {"x": n % 7, f"once{n}": n, f"run{n // 20}": f"r{n}", "u": {"kind": f"k{n}"}, "tags": [f"t{n}"]}
            for n in range(start, start + 3000)
        ]
        decoder.decode(encode_events(events))
        sizes.append(len(codec.dumps(decoder.schema.to_state())))
    assert sizes[-1] <= 1.05 * sizes[1] < 300_000


def test_object_keyed_by_ids_is_one_ignored_field():
    events = [event | {"scores": {f"user{n}": 1}} for n, event in enumerate(generate_events(300))]
    names = [
        field.name for field in Decoder.from_messages(encode_events(events), FieldOptions()).schema.fields
    ]
    assert [name for name in names if name.startswith("scores")] == ["scores"]


def test_ids_and_times():
    events = [{"ref": f"r{n}", "at": 1.7e12 + n, "t": {"name": n % 2}, "x": n * 7 % 5 / 2} for n in range(30)]
    del events[1]["t"], events[1]["at"]
    decoder = Decoder.from_messages(
        encode_events(events), FieldOptions(id_field="ref", time_field="at", by="t.name")
    )
    block = decoder.decode(encode_events(events)).blocks[0].take(np.array([0, 1, 3]))
    assert (block.ids, block.columns) == (["r0", "r1", "r3"], ["x"])
    np.testing.assert_array_equal(block.times, [1.7e9, np.nan, 1.7e9 + 0.003])


def test_unparsable_warmup_reports_reason():
    with pytest.raises(NoUsableFieldsError, match=r"none of the first 3 events can be read.*is not JSON"):
        Decoder.from_messages([b"a,b"] * 3, FieldOptions())


def test_extract_keys():
    events = [
        {"t": {"k": "a"}},
        {"t.k": 7.0},
        {"t": {"k": 1}, "x": float("nan")},
        {"t": {"k": [1]}},
        {"t": 1},
        {},
    ]
    assert extract_keys([*encode_events(events), b"{"], "t.k") == ["a", "7", "1", "", "", "", ""]


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        ("cut \ud83d", "cut \ufffd"),
        ("\ude00\ud83d😀", "\ufffd\ufffd😀"),
        ("\\ud83d \ud83d", "\\ud83d \ufffd"),
    ],
)
def test_lone_surrogate_is_replaced(sent, read):
    (block,), failures = create_fitted_decoder().decode(
        encode_events([{"id": sent, "x": 1.5}, {"id": "b", "x": 2, "blob": sent}])
    )
    assert (block.ids, failures) == ([read, "b"], [])


def test_json_after_registry_header_is_decoded(monkeypatch):
    messages = encode_events(generate_events(300))
    framed = [b"\0\0\0\1\n" + message for message in messages]
    decoders = [Decoder.from_messages(batch, FieldOptions()) for batch in (messages, framed)]
    monkeypatch.setattr(json_scanner, "parse_event", None)
    assert decode_in_batches(decoders[0], messages) == decode_in_batches(decoders[1], framed)
    assert extract_keys([b'\0\0\0\0\7{"k": "a"}'], "k") == ["a"]


@pytest.mark.parametrize(
    "malformed", [[b'{"k":"x"}{"k":"y"}'], [b'{"k":"x"}{"k":"y"}', b'{"k":"z","n":', b"{}}"], [b""]]
)
def test_malformed_message_does_not_shift_other_keys(malformed):
    assert extract_keys([b'{"k":"a"}', *malformed, b'{"k":"b"}'], "k") == ["a", *[""] * len(malformed), "b"]


def test_field_without_a_role_takes_fast_path_once_it_has_occurred(monkeypatch):
    scanner = json_scanner.Scanner(create_fitted_decoder().schema)
    messages = encode_events([{"x": 1, "b": [2], "a": {"c": "p", "d": ""}}, {"x": 2}, {"b": 3}])
    expected = [(0, ("a", "c"), "p"), (0, ("b",), [2]), (2, ("b",), 3)]
    assert scanner.scan_messages(messages)[0].unknown_fields == expected
    assert scanner.scan_messages([b'{"b": 1, ', *messages])[0].unknown_fields == expected
    monkeypatch.delattr(json_scanner, "parse_event")
    assert scanner.scan_messages(messages)[0].unknown_fields == expected
