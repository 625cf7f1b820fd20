"""Generated inputs that cost what real ones do: autocorrelated, skewed, and with many rare types.

Each function returns the events, and the index of each event's regime, type or topic.
"""

import random
import uuid
from datetime import UTC, datetime

import msgspec
import numpy as np
from scipy.signal import lfilter

START_TIME = 1_750_000_000
MEAN_REGIME_LENGTH = 600  # Events.
MEAN_BURST_LENGTH = 4  # Consecutive log events of one type.
LATENT_DIMENSIONS = 48  # Of embeddings.

# ruff: disable[SIM905]
NOUNS = """account bucket cache certificate channel cluster connection database device disk function gateway
group image index instance job lease node package policy process queue replica role route rule schema
service shard snapshot socket stream subnet table task thread topic volume worker""".split()
VERBS = """added allocated attached closed committed created deleted denied expired failed flushed loaded
moved opened paused received rejected removed renewed restarted scheduled started stopped updated""".split()
ATTRIBUTES = "count id mode name owner path size state version zone".split()
# ruff: enable[SIM905]


def _compute_zipf_shares(count):
    weights = 1 / np.arange(1, count + 1)
    return weights / weights.sum()


def _generate_runs(rng, event_count, group_count, mean_length):
    """Return group indices in runs of geometric length, with Zipf-distributed shares."""
    run_indices = np.cumsum(rng.random(event_count) < 1 / mean_length)
    return rng.choice(group_count, run_indices[-1] + 1, p=_compute_zipf_shares(group_count))[run_indices]


def generate_sensor_stream(seed, event_count, feature_count=6, regime_count=7):
    """Readings with correlated heavy-tailed AR(1) noise, oscillation, drift and gradual regime switches."""
    rng = np.random.default_rng(seed)
    regimes = _generate_runs(rng, event_count, regime_count, MEAN_REGIME_LENGTH)
    shape, times = (event_count, feature_count), np.arange(event_count)[:, None]

    def draw_parameter(low, high):
        return rng.uniform(low, high, (regime_count, feature_count))[regimes]

    means = lfilter([0.2], [1, -0.8], draw_parameter(-8, 8), axis=0)
    mixing = np.eye(feature_count) + rng.normal(0, 0.7 / np.sqrt(feature_count), (feature_count,) * 2)
    noise = lfilter([0.3], [1, -0.9], rng.standard_t(4, shape), axis=0) @ mixing
    oscillation = np.sin(times * draw_parameter(0.05, 0.4) + draw_parameter(0, 2 * np.pi))
    activity = rng.lognormal(-0.5, 0.8, regime_count)[regimes, None]
    drift = rng.normal(0, 0.003, shape).cumsum(axis=0)
    units = 10 ** rng.uniform(-1, 2, feature_count)
    return ((means + activity * (noise + oscillation) + drift) * units).round(3), regimes


def _create_value_sampler(rng):
    """Return a function that draws the values of one field, of a randomly chosen kind."""
    levels, scale = rng.sample(NOUNS, rng.randint(2, 6)), rng.uniform(1, 9)
    return rng.choice(
        [
            lambda: rng.choice(levels),
            lambda: round(rng.lognormvariate(scale, 0.6)),
            lambda: round(rng.lognormvariate(scale, 0.6), 2),
            lambda: str(uuid.UUID(int=rng.getrandbits(128), version=4)),
            lambda: f"0x{rng.getrandbits(32):08x}",
            lambda: f"10.{rng.randrange(4)}.{rng.randrange(256)}.{rng.randrange(256)}",
            lambda: f"/var/{rng.choice(levels)}/{rng.randrange(10**4)}",
        ]
    )


def generate_json_log(seed, event_count, type_count=60, max_field_count=24):
    """Audit events as JSON messages: a common header, and nested fields that depend on the type."""
    rng = random.Random(seed)
    types = _generate_runs(np.random.default_rng(seed), event_count, type_count, MEAN_BURST_LENGTH)
    samplers = {f"{noun}_{name}": _create_value_sampler(rng) for noun in NOUNS for name in ATTRIBUTES}
    schemas = [
        (
            rng.choice(NOUNS[:12]),
            rng.choice(VERBS),
            rng.sample(list(samplers), rng.randint(2, max_field_count)),
        )
        for _ in range(type_count)
    ]
    messages, timestamp = [], START_TIME
    for sequence, type_index in enumerate(types.tolist()):
        source, action, (*required_fields, optional_field) = schemas[type_index]
        timestamp += rng.expovariate(50)
        user_index = int(rng.paretovariate(1.2)) % 40
        event = {
            "time": datetime.fromtimestamp(timestamp, UTC),
            "sequence": sequence,
            "event_id": uuid.UUID(int=rng.getrandbits(128), version=4),
            "version": "1.8",
            "host": f"node-{rng.randrange(12)}",
            "source": source,
            "action": action,
            "actor": {"name": f"user{user_index}", "is_service": user_index % 3 == 0},
            "details": {name: samplers[name]() for name in required_fields},
        }
        if rng.random() < 0.3:
            event["details"][optional_field] = samplers[optional_field]()
        if rng.random() < 0.03:
            event["error"] = {"code": rng.choice([403, 429, 503]), "message": f"{source} was not {action}"}
        messages.append(msgspec.json.encode(event))
    return messages, types


def generate_log_messages(seed, event_count, template_count=80):
    """The messages of a plain log, without a header: constant words with variables among them."""
    rng = random.Random(seed)
    types = _generate_runs(np.random.default_rng(seed), event_count, template_count, MEAN_BURST_LENGTH)
    templates = []
    for _ in range(template_count):
        parts = [rng.choice(NOUNS).title(), rng.choice(VERBS)]
        for _ in range(rng.randint(1, 4)):
            parts += [
                rng.choice(["for", "on", "from", "with"]),
                rng.choice(NOUNS),
                _create_value_sampler(rng),
            ]
        templates.append(parts)
    return [
        " ".join(str(part()) if callable(part) else part for part in templates[index]) for index in types
    ], types


def generate_embeddings(seed, event_count, dimension_count=384, topic_count=20):
    """Unit vectors near a low-rank subspace, with a common offset and overlapping topics of unequal size."""
    rng = np.random.default_rng(seed)
    topics = rng.choice(topic_count, event_count, p=_compute_zipf_shares(topic_count))
    spreads = rng.uniform(0.6, 1.1, topic_count)[topics, None]
    latent = rng.normal(size=(topic_count, LATENT_DIMENSIONS))[topics]
    latent += spreads * rng.standard_t(6, latent.shape)
    spectrum = np.arange(1, LATENT_DIMENSIONS + 1) ** -0.3
    vectors = (latent * spectrum) @ rng.normal(size=(LATENT_DIMENSIONS, dimension_count))
    vectors += rng.normal(0, 2, dimension_count) + rng.normal(0, 2, vectors.shape)
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32), topics
