import json

import numpy as np
import pytest

from drumlin.models.statistics.multimodality import is_multimodal
from drumlin.service.core.batch import Batch, TrainingInput
from drumlin.service.core.engine import Engine
from drumlin.service.core.settings import Settings

UNIMODAL_SAMPLERS = {
    "exponential": lambda rng, count: rng.exponential(size=count),
    "left-skewed": lambda rng, count: -rng.gamma(0.5, size=count),
    "heavy tails": lambda rng, count: rng.standard_t(1.5, count),
    "counts": lambda rng, count: rng.zipf(2, count),
    "often zero": lambda rng, count: rng.normal(50, 5, count) * (rng.random(count) < 0.6),
}


def learn_with_late_number(sample_sizes):
    """Return the ids before and after a numeric field appears in two kinds of event, and the changes."""
    rng, engine = np.random.default_rng(0), Engine(Settings(name="m"))
    events = [{"page": "ab"[kind], "device": "pq"[kind]} for kind in rng.integers(2, size=8000)]
    for event, size in zip(events[2000:], sample_sizes(rng, 6000).tolist(), strict=True):
        event["size"] = size
    messages, ids = [json.dumps(event).encode() for event in events], []
    for first_offset, batch in ((0, messages[:2000]), (2000, messages[2000:])):
        engine.learn(TrainingInput.from_batch(Batch.from_messages(batch, first_offset)), 1.0)
        ids.append({cluster.id for cluster in engine.monitor.build_view(1.0, {}).clusters})
    return *ids, engine.monitor.build_view(1.0, {}).changes


@pytest.mark.parametrize("name", UNIMODAL_SAMPLERS)
def test_late_unimodal_number_keeps_ids(name):
    assert not is_multimodal(UNIMODAL_SAMPLERS[name](np.random.default_rng(0), 1000).astype(float))
    early_ids, late_ids, changes = learn_with_late_number(UNIMODAL_SAMPLERS[name])
    assert (len(early_ids), late_ids, changes) == (2, early_ids, [])


def test_changes_account_for_every_id_after_switch():
    live_ids, late_ids, changes = learn_with_late_number(
        lambda rng, count: rng.normal(50 * rng.integers(3, size=count))
    )
    assert len(late_ids) >= 3 and late_ids.isdisjoint(live_ids)
    for report in changes:
        if report.change in ("appeared", "split"):
            live_ids |= set(report.clusters)
        else:
            live_ids -= set(report.clusters[report.change == "merged" :])
    assert live_ids == late_ids
