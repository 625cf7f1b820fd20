import json
import random
from itertools import pairwise

import numpy as np
import pytest

from drumlin.service.core.decoding.log_lines import convert_log_record, parse_log_record
from drumlin.service.core.decoding.plain_text import PlainTextConverter

TIME = "2026-03-01 10:00:00,120"
LINES = {
    f"{TIME} INFO [worker 3] org.shop.Orders: saved 5 rows": (TIME, "info", "saved 5 rows"),
    f"{TIME} - root - ERROR - order 5 failed": (TIME, "error", "order 5 failed"),
    f"{TIME} | WARNING  | shop.main:run:12 - slow query": (TIME, "warning", "slow query"),
    f"\x1b[32m{TIME}\x1b[0m  INFO 12 --- [  main] o.s.App : Started": (TIME, "info", "Started"),
    f"{TIME} INFO [FAILED] backup 3": (TIME, "info", "[FAILED] backup 3"),
    f"{TIME} error reading 3 files": (TIME, None, "error reading 3 files"),
    f"{TIME} WARN app.Config: a.b is unset": (TIME, "warn", "a.b is unset"),
    f"{TIME} 3 retries left": (TIME, None, "3 retries left"),
    "[Sun Mar 01 04:47:44 2026] [notice] child 5 exited": (
        "Sun Mar 01 04:47:44 2026",
        "notice",
        "child 5 exited",
    ),
    "W0301 09:30:00.120456   12 server.go:88] No leader": ("0301 09:30:00.120456", "warning", "No leader"),
    "03-01 16:13:38.811  17  23 D Wifi: scan": ("03-01 16:13:38.811", "debug", "Wifi: scan"),
    "Mar  1 09:00:55 web sshd[12]: Accepted key": ("Mar  1 09:00:55", None, "Accepted key"),
    "<34>Mar 11 22:14:15 web su: su failed": ("Mar 11 22:14:15", "crit", "su failed"),
    '<30>1 2026-03-01T22:14:15Z web su - - [a@1 x="]"] done': ("2026-03-01T22:14:15Z", "info", "done"),
    "- 1772359200 rack4 west Mar 1 10:00:00 n4 cron[2]: tick": ("1772359200", None, "tick"),
    "[  12.678901] usb 1-1: new device": ("12.678901", None, "usb 1-1: new device"),
    "WARNING: disk 5 is full": (None, "warning", "disk 5 is full"),
    "10.0.0.1 logged in at 10:00:00 today": (None, None, "10.0.0.1 logged in at 10:00:00 today"),
    'time=10:00:00 level=info message="a \\"b\\"" took=3ms': ("10:00:00", "info", 'a "b"'),
}
ACCESS_LINE = '10.0.0.9 - ann [01/Mar/2026:10:00:00 +0000] "GET /a?b=1 HTTP/1.1" 304 - "-" "Agent/1.0 (a, b)"'


@pytest.mark.parametrize("line", LINES)
def test_time_and_level_are_split_from_the_message(line):
    assert tuple(map(parse_log_record(line).get, ("time", "level", "message"))) == LINES[line]


def test_access_log_line_becomes_fields():
    assert parse_log_record(ACCESS_LINE) == {
        "remote_addr": "10.0.0.9",
        "user": "ann",
        "time": "01/Mar/2026:10:00:00 +0000",
        "method": "GET",
        "path": "/a?b=1",
        "protocol": "HTTP/1.1",
        "status": "304",
        "bytes": "0",
        "user_agent": "Agent/1.0 (a, b)",
    }


def test_any_mutated_line_becomes_a_json_object():
    rng, lines = random.Random(0), [line.encode() for line in (*LINES, ACCESS_LINE)]
    for _ in range(5000):
        first, second = rng.choices(lines, k=2)
        noise = rng.choice([b"", rng.randbytes(2), b"\\ud800", b"\n", b"[", b'"'])
        record = first[: rng.randrange(len(first))] + noise + second[rng.randrange(len(second)) :]
        assert {str} == set(map(type, json.loads(convert_log_record(record)).values()))


@pytest.mark.parametrize("start", ["", "<1>1 a b c d e ", "Mar  1 09:00:55 ", ACCESS_LINE[:46]])
@pytest.mark.parametrize("unit", ["[", '] "', "a=b ", "1 ", "a", " "])
def test_a_line_of_a_megabyte_is_parsed(start, unit):
    assert parse_log_record(start + unit * (10**6 // len(unit)))


def convert_messages(messages, partitions=0, text_surpluses=()):
    converter = PlainTextConverter(dict(text_surpluses))
    return converter.convert_messages(messages, np.broadcast_to(partitions, len(messages))), converter


def test_text_without_a_header_is_an_event_only_in_a_stream_of_text():
    text, event, binary = b"job 5 ended", b'{"message":"job 5 ended"}', b"\x08\x96\x01"
    expected = [event, b'{"message":"done"}', binary, b'{"torn']
    assert convert_messages([text, b"done", binary, b'{"torn'])[0] == expected
    expected = [b"test", b"{}", b"{}", text, b'{"level":"info","message":"up"}']
    assert convert_messages([b"test", b"{}", b"{}", text, b"[INFO] up"])[0] == expected


@pytest.mark.parametrize("seed", range(10))
def test_conversion_of_text_is_independent_of_batches_and_restarts(seed):
    rng = random.Random(seed)
    messages, partitions = (
        rng.choices([b"{}", b"{}", b"job 5 ended", b"done"], k=60),
        rng.choices([0, 2], k=60),
    )
    actual, surpluses = [], {}
    for start, end in pairwise([0, *sorted(rng.sample(range(1, 60), 20)), 60]):
        converted, converter = convert_messages(messages[start:end], partitions[start:end], surpluses)
        actual, surpluses = [*actual, *converted], converter.text_surpluses
    assert actual == convert_messages(messages, partitions)[0]
