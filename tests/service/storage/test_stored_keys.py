"""The stored names of the current format. Changing one after a release requires a migration."""

import copy
from functools import partial

import msgspec
import numpy as np
import pytest

from drumlin.models.persistence import dumps, loads
from drumlin.service.adapters.kafka.positions import PartitionPosition
from drumlin.service.core.batch import Batch, TrainingInput
from drumlin.service.core.engine import Engine
from drumlin.service.core.errors import IncompatibleStateError
from drumlin.service.core.output import LabeledRows
from drumlin.service.core.ports import RecordBatch, Table
from drumlin.service.core.settings import Interval, ModelSettings, Settings
from drumlin.service.runner.delivery.encoding import AssignmentColumns, encode_assignments, encode_reports
from drumlin.service.runner.routing.inbox import InboxMessage
from drumlin.service.storage.export import ModelExport
from drumlin.service.storage.heartbeats import Heartbeat
from drumlin.service.storage.manifest import Manifest
from drumlin.service.storage.serialization import deserialize, deserialize_view
from drumlin.service.storage.snapshots import restore_engine, serialize_journal_entry, serialize_snapshot
from tests.service.support import generate_blobs

SETTINGS = Settings(name="m")
REPORT = "kind id model key number events time message"
CLUSTER_SUMMARY = "id count share center description"
PEAK = "row column response center cluster"
BATCH = "messages lengths partitions offsets keys originals offset_bases indices timestamps"
COUNTS = "by_cluster accepted rejected"
RATE_RULE = "kind is_firing baseline_rate recovered_periods matching_count total_count"
MONITOR, EVENTS = "engine.monitor", "engine.model.pipeline.model"

# For each document: the path of each mapping in it, and that mapping's keys. A number indexes a list.
EXPECTED_KEYS = {
    "snapshot": {
        "": "engine learned_offsets",
        "engine": "model monitor warmup_waiting_since",
        "engine.model": "pipeline warmup counts names recent_unassigned frozen_shares frozen_count",
        "engine.model.names": "assigned successors",
        "engine.model.pipeline": "fields model keeps_examples",
        EVENTS: "options cut sample n_events network types ledger history columns unsettled_changes "
        "clock time texts tick_time cleared_slots",
        f"{EVENTS}.options": "seed half_life timed stratum_rows is_compact finds_types keeps_examples",
        f"{EVENTS}.sample": "capacity strata label_counts",
        f"{EVENTS}.sample.strata.0.1": "count threshold event_numbers signature_ids slots values "
        "ranges examples",
        f"{EVENTS}.network": "signatures templates type_slot next_type reviewed_at is_at_limit",
        f"{EVENTS}.network.signatures": "keys key_sets records width constant_indices constants next_id",
        f"{EVENTS}.network.templates": "weights discriminators vigilances rows constants",
        f"{EVENTS}.types.0.1": "cluster modes count new_count weight last_event last_clock longest_silence "
        "next_check is_dormant",
        f"{EVENTS}.types.0.1.modes": "kind clusterer field_names bin_edges ids",
        "engine.model.warmup": "batch labeled_count",
        "engine.model.counts": COUNTS,
        MONITOR: "reporter window tendency_job is_tendency_due alert_rules timeline recent_rates "
        "is_finished reported_change_count period_count period_start_totals period_start_time "
        "last_arrival_time event_time last_profiles",
        f"{MONITOR}.reporter": "next_number last_peaks last_tendency changes alerts pending",
        f"{MONITOR}.reporter.last_peaks": f"{REPORT} n_clusters peaks clusters",
        f"{MONITOR}.reporter.last_peaks.peaks.0": PEAK,
        f"{MONITOR}.reporter.last_peaks.clusters.0": CLUSTER_SUMMARY,
        f"{MONITOR}.reporter.last_tendency": f"{REPORT} verdict p_value n_clusters note details",
        f"{MONITOR}.reporter.changes.0": f"{REPORT} change clusters profiles",
        f"{MONITOR}.reporter.alerts.0": f"{REPORT} alert",
        f"{MONITOR}.window": "seed max_rows new_event_count total_event_count first_event min_level columns "
        "rows levels",
        f"{MONITOR}.tendency_job": "sample fields_by_column event_count cluster_count event_time",
        f"{MONITOR}.tendency_job.sample": "rows columns seed event_count is_carried_over",
        f"{MONITOR}.alert_rules": "structure unassigned rejected is_idle has_reached_cluster_limit",
        f"{MONITOR}.alert_rules.structure": "has_structure p_values significant_window_size",
        f"{MONITOR}.alert_rules.unassigned": RATE_RULE,
        f"{MONITOR}.alert_rules.rejected": RATE_RULE,
        f"{MONITOR}.timeline.0": "time events shares event_time",
        f"{MONITOR}.recent_rates": "last_totals decayed_totals",
    },
    "view": {
        "": "model key time positions warming_up events rejected unassigned missing rejected_share "
        "unassigned_share n_clusters clusters earlier_clusters dormant successors fields peaks responses "
        "tendency note last_peaks timeline changes alerts event_time by frozen finished examples names",
        "clusters.0": f"{CLUSTER_SUMMARY} trend born parents fields examples",
        "fields.0": "name role used reason",
        "peaks.0": PEAK,
    },
    "journal": {
        "": "cut frozen inputs",
        "cut": "granularity target_clusters",
        "inputs.0": "unlabeled labeled_sample counts",
        "inputs.0.unlabeled": BATCH,
        "inputs.0.counts": COUNTS,
    },
    "inbox": {"": "sender_partitions inputs", "inputs.k": "unlabeled labeled_sample counts"},
    "assignments": {"": "runs offsets clusters scores details"},
    "records": {"": "lines keys runs"},
    "manifest": {
        "": "uid source settings explode envelopes",
        "settings": "features ignore roles id_field time_field by seed half_life examples reveal",
        "settings.half_life": "events seconds",
    },
    "heartbeat": {
        "": "time committed_at events_per_second bytes_per_second lag outbox source_ok idle stopped starting"
    },
    "kafka position": {"": "offset last tombstones skipped first epoch"},
    "export": {"": "model tables"},
}
# Published members that format 1 lacks, which have defaults.
OPTIONAL_KEYS = {
    ("snapshot", f"{MONITOR}.reporter.changes.0"): "profiles",
    ("snapshot", f"{MONITOR}.timeline.0"): "event_time",
    ("view", ""): "event_time by frozen finished examples names",
    ("heartbeat", ""): "starting",
}
CASES = [(document, path) for document, paths in EXPECTED_KEYS.items() for path in paths]


def create_busy_engine():
    """Return an engine with every kind of report, and a tendency job that is not yet published."""
    engine = Engine(SETTINGS)
    novel_events = [message.replace(b'"x0":', b'"x0":9') for message in generate_blobs(1500, 1, clusters=1)]
    for messages, now in ((generate_blobs(1500), 0.5), (generate_blobs(1500, 2) + novel_events, 50.0)):
        engine.learn(TrainingInput.from_batch(Batch.from_messages(messages)), now)
        engine.run_timers(now + 40, is_final=now < 1)
    engine.monitor.start_tendency_job()
    return engine


@pytest.fixture(scope="module")
def documents():
    """By name: the stored bytes of a document, and the function that loads them."""
    engine, batch = create_busy_engine(), Batch.from_messages([b"{}"])
    training_input = TrainingInput.from_batch(batch)
    assignments = encode_assignments([LabeledRows.create_unassigned(batch, np.arange(1))], with_event=False)

    def create_document(state, from_state):
        return dumps(state), lambda data: deserialize("m", data, from_state)

    return {
        "snapshot": (serialize_snapshot(engine, {0: 1}), lambda data: restore_engine(SETTINGS, "", data, [])),
        "view": (dumps(engine.monitor.build_view(1.0, {})), partial(deserialize_view, "m")),
        "journal": (
            serialize_journal_entry([training_input], SETTINGS.cut),
            lambda data: restore_engine(SETTINGS, "", None, [data]),
        ),
        "inbox": create_document(
            loads(InboxMessage(0, "sender", [1], {"k": training_input}).to_entry("commit").value),
            partial(InboxMessage.from_state, "0/sender"),
        ),
        "assignments": create_document(assignments.to_state(), AssignmentColumns.from_state),
        "records": create_document(encode_reports([]).to_state(), RecordBatch.from_state),
        "manifest": create_document(
            Manifest("a file", ModelSettings(half_life=Interval(events=5))).to_state(), Manifest.from_state
        ),
        "heartbeat": create_document(
            Heartbeat(1.0, 1.0, 0.0, 0.0, None, 0, True, False, False),
            partial(msgspec.convert, type=Heartbeat),
        ),
        "kafka position": create_document(PartitionPosition(0).to_state(), PartitionPosition.from_state),
        "export": create_document(ModelExport("m", {}), partial(msgspec.convert, type=ModelExport)),
    }


def find_mapping(state, path):
    for step in filter(None, path.split(".")):
        state = state[int(step) if step.isdigit() else step]
    return state


def test_table_names():
    expected = "manifest owners positions states journal cuts views names outbox inbox homes offset_bases"
    expected += " topics id_fields undo workers"
    assert [table.value for table in Table] == expected.split()


@pytest.mark.parametrize(("document", "path"), CASES)
def test_stored_keys_are_pinned(documents, document, path):
    data, load_document = documents[document]
    assert sorted(find_mapping(loads(data), path)) == sorted(EXPECTED_KEYS[document][path].split())
    load_document(data)


@pytest.mark.parametrize(("document", "path"), CASES)
def test_missing_or_unknown_key_is_an_error(documents, document, path):
    data, load_document = documents[document]
    original = loads(data)
    # A report's "kind" is redundant where only one kind can occur.
    required_keys = [key for key in find_mapping(original, path) if key != "kind" or "reporter" not in path]
    for key in {*required_keys, "unknown"} - set(OPTIONAL_KEYS.get((document, path), "").split()):
        state = copy.deepcopy(original)
        mapping = find_mapping(state, path)
        if key == "unknown":
            mapping[key] = 1
        else:
            del mapping[key]
        with pytest.raises(IncompatibleStateError, match=key):
            load_document(dumps(state))
