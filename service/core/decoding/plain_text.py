"""Converts the plain-text messages of a Kafka topic or a Redis stream to JSON."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from ....models.arrays import IntArray
from .json_parser import BINARY_BYTE, MAX_EVENT_BYTES
from .log_lines import parse_log_record
from .message_buffer import OPEN_BRACE, ByteArray, MessageBuffer

_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\{|\[\s*[{\["\]]|\[[\d\s.,eE+-]*\]\s*\Z|\Z)')
MIN_MESSAGE_WORDS = 3


class PlainTextConverter:
    """A line with a log's header is always converted. Other text is converted if its partition has had more
    text than other messages: in a stream of JSON it is more likely corrupt, and is left to be rejected.

    In a tie, as at a partition's start, a line of MIN_MESSAGE_WORDS words or more is converted.
    """

    def __init__(self, text_surpluses: Mapping[int, int]) -> None:
        # By partition: its text messages so far, minus its others. They are stored with the positions.
        self.text_surpluses = Counter(text_surpluses)

    def convert_messages(self, messages: Sequence[bytes], partitions: IntArray) -> Sequence[bytes]:
        surpluses = self.text_surpluses
        if (get_first_bytes(messages) == OPEN_BRACE).all():
            surpluses.subtract(dict(enumerate(np.bincount(partitions).tolist())))
            return messages
        converted = list(messages)
        for row, (message, partition) in enumerate(zip(messages, partitions.tolist(), strict=True)):
            if not _is_text(message):
                surpluses[partition] -= 1
                continue
            fields = parse_log_record(message.decode(errors="backslashreplace"))
            surplus = surpluses[partition]
            if len(fields) > 1 or surplus > 0 or (surplus == 0 and len(message.split()) >= MIN_MESSAGE_WORDS):
                converted[row] = msgspec.json.encode(fields)
            surpluses[partition] += 1
        return converted


def get_first_bytes(messages: Sequence[bytes]) -> ByteArray:
    """That of an empty message is a newline. A `MessageBuffer` is not copied."""
    buffer = MessageBuffer.from_messages(messages)
    return np.frombuffer(buffer.data, np.uint8)[buffer.starts]


def _is_text(message: bytes) -> bool:
    return len(message) <= MAX_EVENT_BYTES and not (_JSON_START.match(message) or BINARY_BYTE.search(message))
