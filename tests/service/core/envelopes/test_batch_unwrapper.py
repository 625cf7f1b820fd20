import json

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from drumlin.models.fields import FieldOptions
from drumlin.service.core.batch import NO_INDEX, Batch
from drumlin.service.core.decoding.json_parser import find_parse_failures
from drumlin.service.core.decoding.message_buffer import MessageBuffer
from drumlin.service.core.envelopes import BatchPreprocessor, BatchUnwrapper
from drumlin.service.core.envelopes.prefilter import find_wrapped_messages
from drumlin.service.core.settings import ModelSettings, Settings

KEYS = "x key value Name Value type op after before source specversion data geometry coordinates body"
KEYS += " stringValue intValue Records features resourceLogs scopeLogs schema payload"
SCALARS = st.sampled_from([None, 1, 2.5, "d", "Feature", "FeatureCollection", "{a}", "7"])


def wrap_values(values):
    objects = st.dictionaries(st.sampled_from(KEYS.split()), values, max_size=4)
    return st.one_of(
        objects,
        st.lists(values, max_size=2),
        objects.map(json.dumps),
        st.fixed_dictionaries({"key": st.just("k"), "value": values}).map(lambda pair: [pair]),
        st.fixed_dictionaries({"op": st.just("d"), "before": values}, optional={"source": values}),
        st.fixed_dictionaries({"specversion": st.just("1.0"), "type": values}, optional={"data": values}),
        st.fixed_dictionaries({"type": st.just("Feature"), "geometry": objects, "properties": values}),
        st.fixed_dictionaries({"schema": st.none(), "payload": values}),
    )


@settings(max_examples=300)
@given(st.recursive(SCALARS, wrap_values, max_leaves=6), st.sampled_from([None, 1]), st.integers(0, 70))
def test_prefilter_selects_every_message_that_changes(value, indent, padding):
    unwrapper = BatchUnwrapper(FieldOptions())
    for item in (value, {"p" * padding: value}, {"p": "p" * padding, "x": value}):
        message = json.dumps(item, indent=indent).encode()
        if unwrapper._unwrap_message(message) is not None:
            # The last message of a buffer is too near its end for the SIMD test.
            messages = MessageBuffer.from_messages([b"{}", message, b"{%s}" % (b" " * 80), message])
            assert find_wrapped_messages(messages).tolist() == [False, True, False, True]


def test_plain_messages_are_not_parsed():
    events = [
        {"x": 1.5, "value": 2, "op": "read"},
        {"user": {"id": "{54849625}"}, "data": {"value": 1}, "tags": ["a"]},
        {"order": 1, "items": [{"name": "tea", "price": 3}]},
    ]
    messages = MessageBuffer.from_messages([json.dumps(event).encode() for event in events] + [b"", b"{torn"])
    assert not find_wrapped_messages(messages).any()


def test_records_inherit_the_columns_of_their_message():
    messages = [b'[{"x":1},{"x":2}]', b"[]", b'{"x":3}', b"{torn"]
    batch = Batch(
        messages, np.arange(4), np.arange(10, 14), [b"a", b"b", None, b"d"], timestamps=np.arange(4.0)
    )
    batch = Batch.from_state(BatchUnwrapper(FieldOptions()).unwrap_batch(batch).to_state())
    assert list(batch.messages) == [b'{"x":1}', b'{"x":2}', b'{"x":3}', b"{torn"]
    assert batch.indices.tolist() == [0, 1, NO_INDEX, NO_INDEX]
    assert (
        batch.partitions.tolist()
        == batch.timestamps.tolist()
        == (batch.offsets - 10).tolist()
        == [0, 0, 2, 3]
    )
    assert batch.keys == [b"a", b"a", None, b"d"]


def test_batch_that_expands_past_the_limit_is_one_reject(monkeypatch):
    monkeypatch.setattr("drumlin.service.core.envelopes.batch_unwrapper.MAX_EXPANDED_BYTES", 2**20)
    message = json.dumps({"note": "n" * 10_000, "Records": [{"x": 1}] * 200}).encode()
    batch = BatchUnwrapper(FieldOptions()).unwrap_batch(Batch.from_messages([message]))
    assert [failure.reason for failure in find_parse_failures(batch.messages)] == [
        "is a batch whose records exceed 1 MiB"
    ]


def test_unwrapped_values_are_redacted_and_originals_are_kept_on_request():
    row = {"x": 1, "password": "hunter2", "internal": "hunter2"}
    change = {"op": "d", "before": row, "after": None}
    events = [
        {"log": json.dumps({"password": "hunter2"})},
        {"attributes": [{"key": "api_key", "value": {"stringValue": "hunter2"}}]},
        {"specversion": "1.0", "type": "t", "data_base64": "eyJwYXNzd29yZCI6Imh1bnRlcjIifQ=="},
        change,
        {"schema": None, "payload": change},
    ]
    messages = [json.dumps(event).encode() for event in [*events, {"Records": [row]}]]
    for prefix in ("", "after.", "payload.after."):
        model = ModelSettings(ignore=("internal", f"{prefix}internal", "after.internal" if prefix else "y"))
        preprocessor = BatchPreprocessor(Settings(name="m", model=model, with_event=True))
        batch = preprocessor.preprocess_batch(Batch.from_messages(messages))
        assert all(b"hunter2" not in message and b"[redacted]" in message for message in batch.messages)
        assert list(map(json.loads, batch.originals)) == [*events, row]
    assert (
        BatchPreprocessor(Settings(name="m")).preprocess_batch(Batch.from_messages(messages)).originals
        is None
    )


def test_envelope_with_an_escaped_key_is_unwrapped():
    messages = [rb'{"\u006fp": "c", "after": {"x": 1}}', b"{%s}" % (b" " * 80)]
    assert (
        BatchUnwrapper(FieldOptions()).unwrap_batch(Batch.from_messages(messages)).messages[0] == b'{"x":1}'
    )
