"""The leader's merge order, and when a worker trusts its replica."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drumlin.service.adapters.stores import open_store
from drumlin.service.core.batch import Batch, TrainingInput
from drumlin.service.core.counts import EventCounts
from drumlin.service.core.engine import Engine
from drumlin.service.core.ports import Entry, Table, Transaction
from drumlin.service.core.settings import Settings
from drumlin.service.runner.routing.merge_order import MergeEpoch, find_first_offsets
from drumlin.service.runner.routing.replica_labeler import ReplicaLabeler
from drumlin.service.storage.snapshots import serialize_snapshot
from testkit.harness import encode_points
from tests.service.support import generate_blobs

ENDS = {0: 40, 1: 7, 2: 0, 3: 23}


def create_input(partition, start, end):
    batch = Batch([b"{}"] * (end - start), np.full(end - start, partition), np.arange(start, end))
    return TrainingInput(batch, Batch.from_messages([]), EventCounts(rejected=1))


def merge_arrivals(arrivals, max_events):
    """Each arrival is a partition and how many more of its events have come."""
    order, rejected_count, pending, received, epoch = [], 0, [], {}, MergeEpoch(ENDS, [])
    for partition, count in [*arrivals, *((partition, 50) for partition in ENDS), *[(2, 0)] * 70]:
        start = received.get(partition, 0)
        received[partition] = min(start + count, ENDS[partition] + 5)
        pending.append(create_input(partition, start, received[partition]))
        epoch.set_start_offsets(find_first_offsets(pending, received))
        progress = min(
            epoch.find_progress_limit(pending, max_events),
            *epoch.get_unfinished_progress(received).values(),
            1,
        )
        taken, remainders = epoch.split_inputs(pending, progress)
        pending = [training_input for training_input in remainders if len(training_input.unlabeled)]
        order += zip(taken.unlabeled.partitions.tolist(), taken.unlabeled.offsets.tolist(), strict=True)
        rejected_count += taken.counts.rejected
    return order, rejected_count + sum(training_input.counts.rejected for training_input in pending) - len(
        arrivals
    )


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(list(ENDS)), st.integers(0, 20)), max_size=12), st.integers(1, 99))
def test_merge_order_is_independent_of_arrival_order(arrivals, max_events):
    order, rejected_count = merge_arrivals(arrivals, max_events)
    progress = [(offset + 0.5) / ENDS[partition] for partition, offset in order]
    assert progress == sorted(progress)
    assert sorted(order) == [(partition, offset) for partition, end in ENDS.items() for offset in range(end)]
    assert rejected_count == len(ENDS) + 70


@pytest.fixture
async def labels_locally(tmp_path, monkeypatch):
    """Trains and publishes the leader's model, then tells whether a replica labels a batch itself."""
    monkeypatch.setattr("drumlin.service.runner.routing.replica_labeler.REFRESH_INTERVAL_SECONDS", 0)
    store, engine = await open_store(str(tmp_path / "s.db")), Engine(Settings(name="m"))
    labeler = ReplicaLabeler(store, "m")

    async def publish_and_label(training_messages, messages, lead=1000):
        engine.learn(TrainingInput.from_batch(Batch.from_messages(training_messages)), 1.0)
        state = serialize_snapshot(engine, {0: engine.model.counts.accepted})
        await store.commit("m", Transaction(write=[Entry(Table.SNAPSHOTS, "", state)]))
        read_offsets = {0: engine.model.counts.accepted + lead}
        training_input, output = await labeler.label_or_forward(
            Batch.from_messages(messages), read_offsets, 0.1
        )
        assert len(training_input.unlabeled) + output.labeled_count == len(messages)
        return bool(output)

    yield publish_and_label
    await store.close()


async def test_replica_is_trusted_as_far_ahead_as_it_has_been_stable(labels_locally):
    assert not await labels_locally(generate_blobs(3000), generate_blobs(500, 1))
    assert await labels_locally(generate_blobs(3000, 2), generate_blobs(500, 1), lead=2500)
    assert not await labels_locally([], generate_blobs(500, 1), lead=3500)


async def test_replica_is_not_trusted_with_novel_events(labels_locally):
    novel_messages = encode_points(np.random.default_rng(0).normal(-20, 1, (2000, 3)))
    await labels_locally(generate_blobs(3000), generate_blobs(500, 1))
    assert not await labels_locally(generate_blobs(3000, 2), generate_blobs(450, 1) + novel_messages[:50])
    assert not await labels_locally(novel_messages, generate_blobs(500, 1))
