import json
import pickle
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import checks
from sklearn.metrics import adjusted_rand_score

from drumlin.models import PeakClusterer
from drumlin.models.fields import WARMUP_EVENTS, FieldEncoder, FieldOptions
from drumlin.models.persistence import codec
from drumlin.service.core.decoding.decoder import Decoder
from testkit.streams import STREAMS, generate


def train_encoder(events, **options):
    encoder = FieldEncoder(**options)
    for event in events:
        encoder.learn_one(event)
    return encoder


def test_river_estimator_checks_pass():
    checks.check_estimator(FieldEncoder())


def test_encoding_matches_the_service_decoder():
    messages, _ = generate("web_logs", 400)
    events = list(map(json.loads, messages))
    decoder = Decoder.from_messages(messages[:100], FieldOptions())
    decoder.decode(messages)
    encoder = train_encoder(events, warm_up=100)
    assert codec.dumps(encoder.to_state()) == codec.dumps(decoder.schema.to_state())

    (block,) = decoder.decode(messages[:20], learning=False).blocks
    for copy in (
        encoder,
        pickle.loads(pickle.dumps(encoder)),
        FieldEncoder.from_state(decoder.schema.to_state()),
    ):
        for event, row in zip(events, block.matrix, strict=False):
            assert copy.transform_one(event) == {
                n: v for n, v in zip(block.columns, row, strict=True) if v == v
            }


def test_provisional_roles_never_encode_an_identifier():
    rng = np.random.default_rng(0)
    events = [
        {"seq": n, "ts": 1.7e9 + n + 0.5, "x": rng.normal(), "n": int(rng.integers(9))} for n in range(99)
    ]
    encoder = FieldEncoder()
    for count, event in enumerate(events, 1):
        encoder.learn_one(event)
        assert encoder.transform_one(event) == {name: event[name] for name in ["x", "n"][: 1 + (count >= 10)]}
    with pytest.raises(ValueError, match="warming up"):
        encoder.to_state()


def test_python_values_are_read_as_their_json_would_be():
    rng = np.random.default_rng(0)
    events = [
        {
            7: np.float32(rng.normal()),
            "at": datetime(2024, 1, 1) + timedelta(minutes=n),
            "price": Decimal(f"{rng.normal(10):.2f}"),
            "v": rng.normal(size=2),
            "on": np.bool_(n % 2),
            "tags": {"a", "bc"[n % 2]},
        }
        for n in range(100)
    ]
    roles = {field.name: field.role for field in train_encoder(events).fields}
    assert roles == {
        "7": "number",
        "at": "timestamp",
        "price": "number",
        "v": "vector",
        "on": "flag",
        "tags": "tags",
    }


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_dataframe_is_encoded_like_its_rows(frame):
    rng = np.random.default_rng(0)
    events = [{"x": None if n % 9 == 0 else rng.normal(9 * (n % 2)), "kind": "ab"[n % 2]} for n in range(300)]
    encoder = FieldEncoder()
    encoder.learn_many(frame(events[:30]))
    encoder.learn_many(frame(events[30:]))
    assert codec.dumps(encoder.to_state()) == codec.dumps(train_encoder(events).to_state())
    encoded = encoder.transform_many(frame(events))
    assert isinstance(encoded, frame)
    assert dict(zip(encoded.columns, encoded.to_numpy()[1], strict=True)) == encoder.transform_one(events[1])


def test_a_pipeline_clusters_categories_mixed_with_numbers():
    rng = np.random.default_rng(0)
    kinds = [("pos", "ios", 5), ("api", "linux", 900)]
    events = [
        {
            "id": f"e{n}",
            "ts": 1.7e9 + n,
            "channel": channel,
            "os": system,
            "amount": rng.normal(size, size / 10),
        }
        for n, (channel, system, size) in enumerate(kinds * 200)
    ]
    model = FieldEncoder() | PeakClusterer(seed=0)
    for event in events:
        model.learn_one(event)
    assert model["PeakClusterer"].n_clusters == 2
    assert adjusted_rand_score([0, 1] * 200, [model.predict_one(event) for event in events]) > 0.95
    assert {field.name for field in model["FieldEncoder"].fields if not field.used} == {"id", "ts"}


@pytest.mark.parametrize("name", STREAMS)
def test_realistic_streams_cluster_with_no_options(name):
    messages, groups = generate(name, 8000)
    decoder, model = Decoder.from_messages(messages[:WARMUP_EVENTS], FieldOptions()), PeakClusterer(seed=0)
    blocks = decoder.decode(messages).blocks
    labels = np.concatenate([model.label_and_learn_many(b.matrix, columns=b.columns)[0] for b in blocks])
    assert adjusted_rand_score(groups[WARMUP_EVENTS:], labels[WARMUP_EVENTS:]) >= 0.9
