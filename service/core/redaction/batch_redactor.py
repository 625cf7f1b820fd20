"""Applies a model's `Redactor` to batches. Only the messages that the prefilter selects are parsed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

import msgspec
import numpy as np

from ....models.arrays import IntArray
from ....models.fields import FieldOptions
from ....models.fields.flattening import UnusableEventError, flatten_event, may_exceed_limits
from ....models.fields.raw_columns import to_object_array
from ....models.redaction import REDACTED, redact_text
from ....models.redaction.names import NameKind
from ....models.redaction.redactor import MIN_CARD_NUMBER, PAIR_NAME_KEYS, PAIR_VALUE_KEYS, Action
from ..batch import Batch
from ..decoding.json_parser import (
    DECODE_ERRORS,
    MAX_EVENT_BYTES,
    get_record,
    mark_invalid,
    parse_event,
    parse_value,
)
from ..decoding.message_buffer import CLOSE_BRACE, LF, OPEN_BRACE, MessageBuffer
from ..decoding.table_rows import TableRows
from ..settings import Settings
from .card_ids import CardIdDetector, redact_cards
from .long_numbers import find_long_numbers
from .members import split_members
from .prefilter import find_suspect_messages

MIN_SUBSTRING_KEY_BYTES = 6
MAX_CACHED_MEMBERS, MAX_CACHED_MEMBER_BYTES = 4096, 1000

_decode_members: Callable[[bytes], dict[str, Any]] = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_PairValues = msgspec.defstruct("_PairValues", [(key, msgspec.Raw, None) for key in PAIR_VALUE_KEYS])
_decode_pair_values, _NO_PAIR_VALUES = msgspec.json.Decoder(_PairValues).decode, _PairValues()
_encode_lines = msgspec.json.Encoder().encode_lines


class BatchRedactor:
    def __init__(
        self,
        options: FieldOptions,
        card_detector: CardIdDetector | None = None,
        *,
        with_event: bool = False,
        has_rejects: bool = False,
    ) -> None:
        self._card_detector = card_detector or CardIdDetector()
        self._redactor = options.redactor
        self._redact_short_member = lru_cache(MAX_CACHED_MEMBERS)(self._redact_member)
        self._with_event = with_event
        self._has_rejects = has_rejects

    @classmethod
    def from_settings(cls, settings: Settings, card_detector: CardIdDetector | None = None) -> Self:
        has_rejects = any(item.stream == "rejects" for item in settings.destinations)
        return cls(
            settings.model.to_field_options(),
            card_detector,
            with_event=settings.with_event,
            has_rejects=has_rejects,
        )

    def redact_batch(self, batch: Batch) -> Batch:
        """Return `batch` redacted. It keeps its `originals` only for `--with-event` and `--rejects`."""
        if not len(batch):
            return batch
        source = batch.messages
        if isinstance(source, TableRows):
            messages = self._redact_table(source)
        else:
            source = MessageBuffer.from_messages(source)  # The decoder needs it too.
            messages = self._redact_json(source)
        if messages is not source and (self._with_event or self._has_rejects):
            batch = msgspec.structs.replace(batch, originals=source, stores_originals=self._with_event)
        keys = (
            batch.keys if self._with_event or not batch.keys else _redact_keys(batch.keys, source, messages)
        )
        return msgspec.structs.replace(batch, messages=messages, keys=keys)

    def _redact_json(self, messages: MessageBuffer) -> Sequence[bytes]:
        """Return `messages` itself if nothing changes."""
        if self._redactor.removes_fields:
            messages = MessageBuffer.from_messages(self._remove_fields(list(messages)))
        data = np.frombuffer(messages.data, np.uint8)
        # A fragment of a line has no names by which to judge it.
        is_fragment = (data[messages.starts] != OPEN_BRACE) | (data[messages.ends - 1] != CLOSE_BRACE)
        rows = np.flatnonzero(find_suspect_messages(messages) | is_fragment)
        cards = self._card_detector.find_cards(messages)
        rows = np.union1d(rows, list(cards)) if cards else rows
        return (
            _replace_messages(messages, self._redact_suspects(messages, rows, cards))
            if len(rows)
            else messages
        )

    def _redact_suspects(
        self, messages: MessageBuffer, rows: IntArray, cards: Mapping[int, set[int]]
    ) -> dict[int, bytes]:
        """Like `_redact_message` on each of `rows`, but parse only the members that the prefilter selects.

        Return the messages that change, by row.
        """
        originals = dict(zip(rows.tolist(), messages[rows], strict=True))
        split_rows = rows[[row not in cards and _can_split(message) for row, message in originals.items()]]
        members = split_members(messages[split_rows])
        member_rows = split_rows[members.rows]
        unsplit_rows = set(np.setdiff1d(rows, member_rows).tolist())
        # From the last, since a replacement moves the later members of its message.
        indices = np.flatnonzero(find_suspect_messages(members.objects))[::-1]
        suspects = list(members.objects[indices])
        replacements = {
            member: self._redact_short_member(member)
            if len(member) <= MAX_CACHED_MEMBER_BYTES
            else self._redact_member(member)
            for member in set(suspects)
        }
        changes: dict[int, bytes] = {}
        for row, offset, member in zip(
            member_rows[indices].tolist(), members.offsets[indices].tolist(), suspects, strict=True
        ):
            if (replacement := replacements[member]) is None:
                unsplit_rows.add(row)
            elif replacement != member:
                message = changes.get(row) or originals[row]
                changes[row] = message[: offset + 1] + replacement[1:-1] + message[offset + len(member) - 1 :]
        changes |= {row: self._redact_message(originals[row], cards.get(row)) for row in unsplit_rows}
        return {row: changes[row] for row in sorted(changes) if changes[row] != originals[row]}

    def _redact_member(self, member: bytes) -> bytes | None:
        """`member` is an object with one key. Return None if its whole message must be parsed."""
        try:
            event = parse_event(member)
        except UnusableEventError:
            return None
        if (redacted := self._redactor.redact_value(event)) == event:
            return member
        # Two redacted keys may be equal.
        return msgspec.json.encode(redacted) if redacted.keys() == event.keys() else None

    def _remove_fields(self, messages: list[bytes]) -> list[bytes]:
        """Parse only the members that hold a removed field, which is several times as fast as parsing all."""
        events = {}
        for row, message in enumerate(messages):
            try:
                events[row] = _decode_members(message)
            except DECODE_ERRORS:
                messages[row] = self._redact_message(message)
        rules = {
            key: rule
            for key in set[str]().union(*events.values())
            for rule in [self._redactor.get_rule((key,))]
            if rule.action is Action.REMOVE or self._redactor.has_options_under(rule.prefix)
        }
        for row, event in events.items():
            try:
                for key in filter(event.__contains__, rules):
                    if rules[key].action is Action.REMOVE:
                        event[key] = REDACTED
                    else:
                        event[key] = self._redactor.redact_value(parse_value(bytes(event[key])), rules[key])
                messages[row] = msgspec.json.encode(event)
            except UnusableEventError:
                messages[row] = self._redact_message(messages[row])
        return messages

    def _redact_message(self, message: bytes, cards: set[int] | None = None) -> bytes:
        try:
            event = parse_event(message)
            redacted = self._redactor.redact_value(event)
            if cards:
                redacted = redact_cards(redacted, cards, self._redactor)
            if redacted == event:
                return message
            if may_exceed_limits(message):
                flatten_event(redacted)
        except UnusableEventError as error:
            return mark_invalid(str(error), get_record(message) if self._has_rejects else b"")
        return msgspec.json.encode(redacted)

    def _redact_table(self, table: TableRows) -> Sequence[bytes]:
        keys = {key for path in table.paths for key in path}
        has_pairs = not (keys.isdisjoint(PAIR_NAME_KEYS) or keys.isdisjoint(PAIR_VALUE_KEYS))
        if has_pairs or any(redact_text(key) != key for key in keys):
            return self._redact_json(MessageBuffer.from_messages(table))
        entries = _split_lines(_encode_lines(table.dictionary.tolist()))
        is_suspect_entry = find_suspect_messages(entries)
        is_suspect = table.numbers >= 2 * MIN_CARD_NUMBER
        if is_suspect_entry.any():
            is_suspect |= is_suspect_entry[table.codes]
        cards_by_column = self._find_card_cells(table, entries)
        structs = {path[:-1] for path in table.paths}
        for column, path in enumerate(table.paths):
            rule = self._redactor.get_rule(path)
            if path in structs or rule.action is Action.KEEP:
                continue
            if rule.action is Action.REMOVE:
                table = table.replace_cells(column, np.arange(len(table)), to_object_array([REDACTED]))
                continue
            if rule.inherited_action is Action.REMOVE or rule.kind >= NameKind.AMBIGUOUS:
                rows = np.arange(len(table))
            elif self._redactor.has_options_under(rule.prefix):  # A list of records may have a removed field.
                rows = np.flatnonzero(is_suspect[column] | (table.codes[column] > 0))
            elif rule.kind is NameKind.IDENTIFIER:
                rows = np.flatnonzero(is_suspect[column] & (table.codes[column] > 0))
            else:
                rows = np.flatnonzero(is_suspect[column] & _may_be_card_or_text(table.numbers[column]))
            cards = cards_by_column.get(column, {})
            rows = np.union1d(rows, list(cards)) if cards else rows
            values = table.get_values(column)[rows].tolist() if len(rows) else []
            redacted = [self._redactor.redact_value(value, rule) for value in values]
            for index, row in enumerate(rows.tolist() if cards else ()):
                if row in cards:
                    redacted[index] = redact_cards(redacted[index], cards[row], self._redactor, path)
            if changed := [index for index, value in enumerate(values) if redacted[index] != value]:
                table = table.replace_cells(column, rows[changed], to_object_array(redacted)[changed])
        if refused_rows := np.flatnonzero(table.refusals).tolist():
            table = replace(table, refusals=table.refusals.copy())
            for row in refused_rows:
                table.refusals[row] = self._redact_message(table.refusals[row])
        return table

    def _find_card_cells(self, table: TableRows, entries: MessageBuffer) -> dict[int, dict[int, set[int]]]:
        """Return the cards by column and row. `entries` is the JSON of `table.dictionary`."""
        has_long_number = np.zeros(len(entries), np.bool_)
        has_long_number[find_long_numbers(entries).rows] = True
        cards_by_column = {}
        for column, path in enumerate(table.paths):
            is_candidate = has_long_number[table.codes[column]] if has_long_number.any() else np.False_
            if self._redactor.get_rule(path).kind is NameKind.IDENTIFIER:
                numbers = table.numbers[column]
                is_candidate = is_candidate | (numbers >= 2 * MIN_CARD_NUMBER) & _may_be_card_or_text(numbers)
            if is_candidate.any():
                # Each cell follows its keys, so that its field has the same hash as in a whole event.
                keys = b"".join(b"{%b:" % msgspec.json.encode(key) for key in path)
                cells = _encode_lines(table.get_values(column).tolist())
                lines = keys + cells.replace(b"\n", b"\n" + keys)
                cards_by_column[column] = self._card_detector.find_cards(_split_lines(lines))
        return cards_by_column


def _can_split(message: bytes) -> bool:
    """Whether `message` is a JSON object whose members can be redacted one by one."""
    if len(message) > MAX_EVENT_BYTES or message[:1] + message[-1:] != b"{}":
        return False
    try:
        return bool(_decode_pair_values(message) == _NO_PAIR_VALUES)
    except DECODE_ERRORS:
        return False


def _replace_messages(messages: MessageBuffer, replacements: Mapping[int, bytes]) -> MessageBuffer:
    """`replacements` are by row. They are appended to the data, so that no other message is split off."""
    if not replacements:
        return messages
    added, rows = MessageBuffer.from_messages(list(replacements.values())), list(replacements)
    starts, ends = messages.starts.copy(), messages.ends.copy()
    starts[rows], ends[rows] = added.starts + len(messages.data), added.ends + len(messages.data)
    return MessageBuffer(messages.data + added.data, starts, ends)


def _split_lines(lines: bytes) -> MessageBuffer:
    return MessageBuffer.from_line_ends(lines, np.flatnonzero(np.frombuffer(lines, np.uint8) == LF))


def _may_be_card_or_text(numbers: np.ndarray) -> np.ndarray:
    """Excludes Unix times in microseconds, which start with a 1."""
    return np.asarray(~((numbers >= 1e15) & (numbers < 2e15)))


def _redact_keys(
    keys: Sequence[bytes | None], originals: Sequence[bytes], messages: Sequence[bytes]
) -> Sequence[bytes | None]:
    """A message key has no name to judge it by, so it follows its event: kept or redacted as it is there."""
    rows = np.flatnonzero(find_suspect_messages(MessageBuffer.from_messages([key or b"" for key in keys])))
    if messages is originals and not len(rows):
        return keys
    redacted = list(keys)
    for row in rows.tolist():
        if (key := keys[row]) and key not in messages[row]:
            text = key.decode(errors="surrogateescape")
            redacted[row] = redact_text(text).encode(errors="surrogateescape")
    if messages is not originals:
        for row, (key, original, message) in enumerate(zip(redacted, originals, messages, strict=True)):
            if key and key == keys[row] and _was_removed(key, original, message):
                redacted[row] = REDACTED.encode()
    return redacted


def _was_removed(key: bytes, original: bytes, redacted: bytes) -> bool:
    """A short `key` counts only as a whole string, since it may be part of another value by chance."""
    text = key if len(key) >= MIN_SUBSTRING_KEY_BYTES else b'"%b"' % key
    return text in original and text not in redacted
