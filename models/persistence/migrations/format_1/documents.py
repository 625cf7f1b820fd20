"""The service's store entries.

Format 1 does not tag them, so they are identified by shape. Heartbeats, assignments
and the positions of Redis streams are unchanged. The entries inside an export each have their own header, and
are migrated when they are decoded.
"""

import re
from typing import Any

from ...schema import State, StateError
from .model_states import migrate_model_state
lazy from . import event_model, library, redaction


def migrate_document(document: Any) -> Any:
    match document:
        case {"model": dict(), "window": _}:
            return _migrate_snapshot(redaction.redact_snapshot(document))
        case {"uid": _, "settings": settings}:
            # The model has learned its fields under their names in the envelope.
            return document | {"settings": settings | {"reveal": []}, "explode": None, "envelopes": False}
        case {"offset": _, "tombstones": _}:
            return document | {"first": None, "epoch": -1}
        case {"earlier_clusters": _, "fields": _}:
            return redaction.redact_view(document)
        case {"lines": bytes(lines), "keys": _} if lines.startswith(b'{"kind":'):
            return document | {"lines": redaction.redact_report_lines(lines)}
        case {"offset": _, "reader": _}:
            return library.migrate_file_position(document)
        case [list(sender_partitions), dict(inputs)]:
            inputs = {key: _migrate_training_input(item) for key, item in inputs.items()}
            return {"sender_partitions": sender_partitions, "inputs": inputs}
        case [[list(), list(), list()], *_]:
            cut = {"granularity": "auto", "target_clusters": None}
            return {"cut": cut, "frozen": False, "inputs": list(map(_migrate_training_input, document))}
    return document


def _rename_keys(state: State, *unchanged: str, **old_by_new: str) -> State:
    """Return `state` under its new keys. Every key of `state` must be listed."""
    old_by_new |= dict(zip(unchanged, unchanged, strict=True))
    if mismatched := state.keys() ^ old_by_new.values():
        raise StateError(f"a format-1 state has unknown or missing keys: {sorted(mismatched)}")
    return {new: state[old] for new, old in old_by_new.items()}


def _migrate_snapshot(state: State) -> State:
    progress = _rename_keys(
        state["progress"],
        "timeline",
        "waiting_since",
        "viewed_counts",
        "recent_counts",
        reported_change_count="changes",
        period_count="periods",
        period_start_totals="period_counts",
        period_start_time="period_start",
        is_tendency_due="judgement_due",
        tendency_job="case",
        last_arrival_time="last_event",
    )
    waiting_since = progress.pop("waiting_since")
    rates = {"last_totals": progress.pop("viewed_counts"), "decayed_totals": progress.pop("recent_counts")}
    monitor: State = progress | {
        "tendency_job": progress["tendency_job"] and _migrate_tendency_job(progress["tendency_job"]),
        "recent_rates": rates,
        "is_finished": False,
        "event_time": None,
        "last_profiles": [],
        "reporter": _migrate_reporter(state["reporter"]),
        "window": _migrate_window(state["window"]),
        "alert_rules": _migrate_alert_rules(state["alerts"]),
    }
    return {
        "engine": {
            "model": _migrate_model(state["model"]),
            "monitor": monitor,
            "warmup_waiting_since": waiting_since,
        },
        "learned_offsets": state.get("learned_to", {}),  # Absent where an export has applied the journal.
    }


def _migrate_model(model: State) -> State:
    return {
        "pipeline": _migrate_pipeline(model) if model["fields"] else None,
        "warmup": {"batch": _migrate_batch(model["held"]), "labeled_count": model["answered"]},
        "counts": _migrate_counts(model["tally"]),
        "names": {"assigned": [], "successors": []},
        "recent_unassigned": [],
        "frozen_shares": None,
        "frozen_count": 0,
    }


def _migrate_pipeline(model: State) -> State:
    kind, sample = model["clusterer"]["kind"], model["sample"]
    clusterer = migrate_model_state(kind, model["clusterer"]["state"])
    counts = _migrate_counts(model["tally"])
    return {
        "fields": {"format": 2}
        | model["fields"]
        | {"fields": list(map(_remove_range, model["fields"]["fields"]))},
        "model": event_model.build_event_model(kind, clusterer, model["fields"], sample, counts),
        "keeps_examples": sample["keeps_examples"],
    }


def _migrate_window(window: State) -> State:
    return _rename_keys(
        window,
        "seed",
        "columns",
        "rows",
        "levels",
        max_rows="most_rows",
        new_event_count="n_events",
        total_event_count="seen",
        first_event="opened_at",
        min_level="bar",
    )


def _migrate_tendency_job(job: State) -> State:
    job = _rename_keys(
        job, sample="period", fields_by_column="fields", event_count="events", cluster_count="n_clusters"
    )
    sample = _rename_keys(
        job["sample"], "rows", "columns", "seed", event_count="n_events", is_carried_over="carried"
    )
    return job | {"sample": sample, "event_time": None}


def _migrate_reporter(reporter: State) -> State:
    without_name = {key: value for key, value in reporter.items() if key not in ("model", "key")}
    return _rename_keys(
        without_name,
        "last_peaks",
        "last_tendency",
        "changes",
        "alerts",
        next_number="number",
        pending="unsent",
    )


def _migrate_alert_rules(rules: State) -> State:
    migrated = _rename_keys(rules, "structure", "unassigned", "rejected", is_idle="idle")
    migrated["has_reached_cluster_limit"] = False
    migrated["structure"] = _rename_keys(
        rules["structure"], "p_values", has_structure="present", significant_window_size="shown_by"
    )
    for kind in ("unassigned", "rejected"):
        migrated[kind] = _rename_keys(
            rules[kind],
            "kind",
            is_firing="raised",
            baseline_rate="usual",
            recovered_periods="calm_periods",
            matching_count="hits",
            total_count="total",
        )
    return migrated


def _migrate_training_input(state: list[Any]) -> State:
    unlabeled, labeled_sample, counts = state
    return {
        "unlabeled": _migrate_batch(unlabeled),
        "labeled_sample": _migrate_batch(labeled_sample),
        "counts": _migrate_counts(counts),
    }


def _migrate_batch(state: list[Any]) -> State | None:
    if not state:
        return None
    messages, (lengths, partitions, offsets), keys = state
    return {
        "messages": messages,
        "lengths": lengths,
        "partitions": partitions,
        "offsets": offsets,
        "keys": keys,
        "originals": None,
        "offset_bases": None,
        "indices": None,
        "timestamps": None,
    }


def _migrate_counts(state: list[Any]) -> State:
    by_cluster, accepted, rejected = state
    return {"by_cluster": by_cluster, "accepted": accepted, "rejected": rejected}


def _remove_range(field: State) -> State:
    """The evidence for a role named the range of the warm-up. Views now add the range of all events."""
    return field | {
        "evidence": re.sub(r"(numbers )?from \S+ to [^\s,;]+", "numbers", field["evidence"], count=1)
    }
