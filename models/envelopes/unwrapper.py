"""Splits batches into records, and unwraps each event. The result depends on one message alone."""

from collections.abc import Iterator
from typing import Any

from ..fields.flattening import MAX_DEPTH, UnusableEventError
from ..fields.options import FieldOptions
from .embedded import convert_any_value, convert_pairs, decode_json_text
from .standards import Members, find_envelope

type ListTree = dict[str, ListTree]  # The keys that lead to a batch's records, through objects and lists.

_METRIC_KINDS = ("gauge", "sum", "histogram", "exponentialHistogram", "summary")
_STANDARD_BATCHES: ListTree = {
    "Records": {},
    "resourceSpans": {"scopeSpans": {"spans": {}}},
    "resourceLogs": {"scopeLogs": {"logRecords": {}}},
    "resourceMetrics": {"scopeMetrics": {"metrics": {kind: {"dataPoints": {}} for kind in _METRIC_KINDS}}},
}
_NUMBER_TYPES = frozenset({float, int, bool, type(None)})


class EnvelopeUnwrapper:
    """A name in `options` always keeps its meaning: a payload that it reaches into stays under its key.

    >>> change = {"op": "d", "before": {"id": 7, "tags": '{"size": 3}'}, "after": None}
    >>> EnvelopeUnwrapper().unwrap_event(change)
    {'id': 7, 'tags': {'size': 3}}
    >>> EnvelopeUnwrapper(FieldOptions(ignore=["after.tags"])).unwrap_event(change)
    {'after': {'id': 7, 'tags': '{"size": 3}'}}
    """

    def __init__(self, options: FieldOptions | None = None, explode: str | None = None) -> None:
        options = options or FieldOptions()
        scalar_names = filter(None, (options.by, options.id_field, options.time_field))
        self._opaque_names = {*options.roles, *options.ignore, *scalar_names}  # Never unwrapped.
        names = [*self._opaque_names, *options.features, *options.reveal]
        self._named_prefixes = set[str]().union(*map(_list_prefixes, names))
        self._named_keys: dict[str, set[str]] = {}  # For each object's prefix, the names relative to it.
        for name in self._named_prefixes:
            for parent in ["", *(f"{item}." for item in _list_prefixes(name))]:
                self._named_keys.setdefault(parent, set()).add(name.removeprefix(parent))
        self._explode = explode
        self._explode_tree: ListTree = {}
        for key in reversed(explode.split(".") if explode else []):
            self._explode_tree = {key: self._explode_tree}
        self._payload_prefixes = self._named_prefixes | _list_prefixes(explode or "")

    def is_named(self, name: str) -> bool:
        """Whether an option, `explode` included, names this field or one under it."""
        return name in self._payload_prefixes

    def unwrap_event(self, event: Members) -> Members:
        """Return `event` itself if it holds no envelope. It is never modified."""
        return self._unwrap_object(event, "", 0)

    def open_envelope(self, message: Any) -> Any:
        """Remove only the outermost envelopes. It saves work before both `split_batch` and `unwrap_event`."""
        return self._open_envelope(message, "", 0) if isinstance(message, dict) else message

    def split_batch(self, message: Any) -> Iterator[Any] | None:
        """Return the records of `message`, each with the members beside its list, or None if it is no batch.

        Raises `UnusableEventError` if it lacks the list that `explode` names.

        >>> list(EnvelopeUnwrapper(explode="items").split_batch({"shop": 1, "items": [{"x": 2}, {"x": 3}]}))
        [{'shop': 1, 'x': 2}, {'shop': 1, 'x': 3}]
        """
        if isinstance(message, list):
            if message and not any(isinstance(item, dict) for item in message):
                return None
            return (record for item in message for record in self._split_object(item) or [item])
        records = self._split_object(message)
        if records is None and self._explode and isinstance(message, dict):
            raise UnusableEventError(f"has no list {self._explode!r}, which --explode names")
        return records

    def _split_object(self, message: Any) -> Iterator[Any] | None:
        if not isinstance(message, dict):
            return None
        members = self._open_envelope(message, "", 0)
        if self._explode:
            # A key may itself contain dots.
            tree = {self._explode: {}} if self._explode in members else self._explode_tree
            return self._walk_lists(members, tree, "") if _has_path(members, tree) else None
        if members.get("type") == "FeatureCollection" and isinstance(members.get("features"), list):
            members = {"features": members["features"]}
        for key in members if len(members) == 1 else filter(members.__contains__, _STANDARD_BATCHES):
            items = members[key]
            if key in self._opaque_names or not isinstance(items, list):
                continue
            has_objects = not items or isinstance(items[0], dict)
            if has_objects and (key in _STANDARD_BATCHES or not convert_pairs(items)):
                return self._walk_lists(members, {key: _STANDARD_BATCHES.get(key, {})}, "")
        return None

    def _walk_lists(self, node: Any, tree: ListTree, prefix: str) -> Iterator[Any]:
        candidate_keys = tree if isinstance(node, dict) else ()
        key = next((key for key in candidate_keys if node.get(key) is not None), None)
        if key is None:
            yield node
            return
        name, content = prefix + key, decode_json_text(node[key])
        siblings = {other: value for other, value in node.items() if other != key}
        stays_nested = name in self._named_prefixes
        for item in content if isinstance(content, list) else [content]:
            for record in self._walk_lists(item, tree[key], f"{name}."):
                if stays_nested or (self._explode and not isinstance(record, dict)):
                    yield siblings | {key: record}
                elif siblings and isinstance(record, dict):
                    # The envelope is opened first, so that a sibling is not taken for one of its members.
                    yield siblings | self._open_envelope(record, "", 0)
                else:
                    yield record

    def _open_envelope(self, members: Members, prefix: str, depth: int) -> Members:
        if "op" not in members and "type" not in members:  # Every envelope has one. This is for speed.
            return members
        envelope = find_envelope(members, self._named_keys.get(prefix, ()))
        if envelope is None or depth >= MAX_DEPTH:
            return members
        key, payload, other_members = envelope
        if isinstance(payload, dict) and not self.is_named(prefix + key):
            return other_members | self._open_envelope(payload, prefix, depth + 1)
        return other_members if payload is None else other_members | {key: payload}

    def _unwrap_object(self, members: Members, prefix: str, depth: int) -> Members:
        members = self._open_envelope(members, prefix, depth)
        if _NUMBER_TYPES.issuperset(map(type, members.values())):
            return members
        changes = {}
        for key, value in members.items():
            if type(value) in _NUMBER_TYPES or (type(value) is str and not value.startswith("{")):
                continue
            name = f"{prefix}{key}"
            if depth < MAX_DEPTH and name not in self._opaque_names:
                is_log_body = key == "body" and isinstance(value, dict)
                content = convert_any_value(value) if is_log_body else value
                if (content := self._unwrap_value(content, name, depth + 1)) is not value:
                    changes[key] = content
        return members | changes if changes else members

    def _unwrap_value(self, value: Any, name: str, depth: int) -> Any:
        content = value
        if isinstance(value, str):
            content = decode_json_text(value)
        elif isinstance(value, list) and {f"{name}.value", f"{name}.Value"}.isdisjoint(self._named_prefixes):
            content = convert_pairs(value)
        if content and isinstance(content, dict):
            return self._unwrap_object(content, f"{name}.", depth)
        return value


def _list_prefixes(name: str) -> set[str]:
    """Return the dotted `name` and the names of its ancestors."""
    keys = name.split(".")
    return {".".join(keys[:end]) for end in range(1, len(keys) + 1)}


def _has_path(node: Any, tree: ListTree) -> bool:
    """Whether the keys of `tree`, which has no branch, lead to a value or to an empty list."""
    if not tree:
        return True
    ((key, subtree),) = tree.items()
    if not isinstance(node, dict) or node.get(key) is None:
        return False
    content = decode_json_text(node[key])
    items = content if isinstance(content, list) else [content]
    return not items or any(_has_path(item, subtree) for item in items)
