"""Redaction of whole events. The result depends on one event alone, so batch boundaries do not matter."""

import re
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from .names import NameKind, classify_name
from .text import (
    MAX_CARD_DIGITS,
    MAX_MEASUREMENT_DIGITS,
    MIN_CARD_DIGITS,
    REDACTED,
    REDACTED_CARD,
    is_card_number,
    is_sensitive_text,
    redact_text,
)

MAX_DEPTH = 64  # Deeper values are redacted unread. Twice the depth at which an event is rejected.
MAX_CACHED_TEXT_LENGTH = 500  # Covers user agents and resource names.
MIN_CARD_NUMBER = 10 ** (MIN_CARD_DIGITS - 1)
# The members of a name-value record, as in HTTP archives, Kubernetes variables and OpenTelemetry.
PAIR_NAME_KEYS, PAIR_VALUE_KEYS = ("name", "key", "Name", "Key"), ("value", "values", "Value")

_JSON_START = re.compile(r'\A[{\[]|\[?\{\s*"|\["')  # A log message may end in a document.
_redact_short_text = lru_cache(maxsize=8192)(redact_text)


class Action(IntEnum):
    INSPECT = auto()
    KEEP = auto()
    REMOVE = auto()


class Rule(NamedTuple):
    """How the value of the field with the dotted name `prefix` (ending in a dot) is redacted."""

    prefix: str = ""
    action: Action = Action.INSPECT
    kind: NameKind = NameKind.ORDINARY
    inherited_action: Action = Action.INSPECT  # For the members of an object.


class Redactor:
    """Replaces sensitive values with markers. All names are dotted, and include their descendants.

    `revealed` fields are kept and `removed` ones are replaced whatever they hold. `inspected` fields are
    exceptions inside a removed one.

    >>> Redactor(revealed=["to"]).redact_value({"to": "a@b.org", "cc": ["c@d.org"], "pin": 1234, "n": 5})
    {'to': 'a@b.org', 'cc': ['[redacted email]'], 'pin': '[redacted]', 'n': 5}
    """

    def __init__(
        self, revealed: Iterable[str] = (), removed: Iterable[str] = (), inspected: Iterable[str] = ()
    ) -> None:
        self._options = tuple(revealed), tuple(removed), tuple(inspected)
        self._actions = {
            f"{name}.": action
            for names, action in (
                (self._options[1], Action.REMOVE),
                (self._options[2], Action.INSPECT),
                (self._options[0], Action.KEEP),
            )
            for name in names
        }
        self.removes_fields = Action.REMOVE in self._actions.values()
        self._get_child_rule = lru_cache(maxsize=16_384)(self._create_child_rule)
        self._redact_short_member = lru_cache(maxsize=16_384)(self._redact_member)
        self._resolve_path = lru_cache(maxsize=16_384)(self._follow_path)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._options

    def get_rule(self, path: tuple[str, ...]) -> Rule:
        return self._resolve_path(path)[1]

    def redact_flat_event(self, event: dict[tuple[str, ...], Any]) -> dict[tuple[str, ...], Any]:
        """Like `redact_value`, for an event that maps paths to values."""
        redacted = {}
        for path, value in event.items():
            redacted_path, rule, keeps_numbers = self._resolve_path(path)
            is_kept = keeps_numbers and type(value) in (float, int) and value < MIN_CARD_NUMBER
            redacted[redacted_path] = value if is_kept else self.redact_value(value, rule)
        return redacted

    def redact_value(self, value: Any, rule: Rule = Rule(), depth: int = 0) -> Any:  # noqa: B008
        """Return a redacted copy of the JSON `value`: an event, or the field that `rule` is for."""
        if rule.action is not Action.INSPECT or value is None:
            return REDACTED if rule.action is Action.REMOVE and value is not None else value
        if isinstance(value, str):
            return self._redact_string(value, rule, depth)
        if isinstance(value, int | float):
            is_plain = rule.kind < NameKind.AMBIGUOUS and not value >= MIN_CARD_NUMBER
            return (
                REDACTED
                if rule.inherited_action is Action.REMOVE
                else (value if is_plain else _redact_number(value, rule.kind))
            )
        if not value or not isinstance(value, dict | list):
            return value
        if depth >= MAX_DEPTH or (rule.kind is NameKind.SECRET and not self.has_options_under(rule.prefix)):
            return REDACTED
        if isinstance(value, dict):
            return self._redact_object(value, rule, depth + 1)
        return self._redact_list(value, rule, depth + 1)

    def _redact_object(self, members: dict[str, Any], rule: Rule, depth: int) -> dict[str, Any]:
        redacted = {}
        for key, value in members.items():
            # Most members of a log's events recur, and one cache lookup replaces five calls.
            is_short = type(value) is str and len(value) <= MAX_CACHED_TEXT_LENGTH
            redact_member = self._redact_short_member if is_short else self._redact_member
            key, value = redact_member(rule, key, value, depth)
            redacted[key] = value
        for value_key in filter(members.__contains__, PAIR_VALUE_KEYS):
            for name in map(members.get, PAIR_NAME_KEYS):
                if isinstance(name, str) and (kind := classify_name(name)) >= NameKind.AMBIGUOUS:
                    value_rule = self._get_child_rule(rule, value_key)[1]._replace(kind=kind)
                    redacted[value_key] = self.redact_value(redacted[value_key], value_rule, depth)
        return redacted

    def _redact_member(self, parent: Rule, key: str, value: Any, depth: int) -> tuple[str, Any]:
        redacted_key, rule = self._get_child_rule(parent, key)
        return redacted_key, self.redact_value(value, rule, depth)

    def _redact_list(self, items: list[Any], rule: Rule, depth: int) -> list[Any]:
        redacted = [self.redact_value(item, rule, depth) for item in items]
        # A header as a pair, or a command line.
        for index, name in enumerate(items[:-1] if isinstance(items[0], str) else ()):
            if isinstance(name, str):
                kind = classify_name(name)
                is_option = kind >= NameKind.AMBIGUOUS and re.fullmatch(r"-[\w.-]+", name)
                if is_option or (len(items) == 2 and kind is NameKind.SECRET):
                    redacted[index + 1] = self.redact_value(items[index + 1], rule._replace(kind=kind), depth)
        return redacted

    def _redact_string(self, text: str, rule: Rule, depth: int) -> str:
        if rule.inherited_action is Action.REMOVE or is_sensitive_text(text, rule.kind):
            return REDACTED
        if rule.kind is NameKind.IDENTIFIER and text.isdigit():
            return text
        if text.rstrip().endswith(("}", "]")) and (match := _JSON_START.search(text)):
            prefix, document = text[: match.start()], text[match.start() :]
            with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
                embedded = msgspec.json.decode(document)
                redacted = self.redact_value(embedded, rule, depth + 1)
                document = document if redacted == embedded else msgspec.json.encode(redacted).decode()
                if not prefix:
                    return document
                text = prefix + document  # A name in the prefix may be that of the whole document.
        return _redact_short_text(text) if len(text) <= MAX_CACHED_TEXT_LENGTH else redact_text(text)

    def _follow_path(self, path: tuple[str, ...]) -> tuple[tuple[str, ...], Rule, bool]:
        """Return the redacted `path`, its rule, and whether that keeps every number shorter than a card's."""
        keys, rule = [], Rule()
        for key in path:
            key, rule = self._get_child_rule(rule, key)
            keys.append(key)
        return (
            tuple(keys),
            rule,
            rule.kind < NameKind.AMBIGUOUS and rule.inherited_action is not Action.REMOVE,
        )

    def _create_child_rule(self, parent: Rule, key: str) -> tuple[str, Rule]:
        """Also return `key` redacted, since a map may be keyed by an email address or a token."""
        prefix = f"{parent.prefix}{key}."
        # The longest matching name decides. `key` itself may contain dots.
        matches = [name for name in self._actions if prefix.startswith(name)]
        inherited_action = self._actions[max(matches, key=len)] if matches else Action.INSPECT
        has_exceptions = self.has_options_under(prefix)
        kind = classify_name(key)
        if key.strip("_").lower() == "id" and (
            not parent.prefix or classify_name(prefix) is NameKind.IDENTIFIER
        ):
            kind = NameKind.IDENTIFIER  # The id of the event itself, or one such as `order.id`.
        if parent.kind >= NameKind.AMBIGUOUS:
            kind = max(kind, parent.kind)
        rule = Rule(prefix, Action.INSPECT if has_exceptions else inherited_action, kind, inherited_action)
        return key if inherited_action is Action.KEEP else redact_text(key), rule

    def has_options_under(self, prefix: str) -> bool:
        return any(name.startswith(prefix) and name != prefix for name in self._actions)


def _redact_number(number: float, kind: NameKind) -> float | str:
    if kind is NameKind.SECRET:
        return number if number in (0, 1) or number != number else REDACTED
    if kind is NameKind.IDENTIFIER or not number.is_integer():
        return number
    if kind is NameKind.AMBIGUOUS:
        return REDACTED if abs(number) >= 10**MAX_MEASUREMENT_DIGITS else number
    return REDACTED_CARD if number < 10**MAX_CARD_DIGITS and is_card_number(str(int(number))) else number
