import json
import os

import pytest

from drumlin.service.adapters.files.readers import open_reader
from drumlin.service.adapters.files.readers.log_framing import is_log
from tests.service.adapters.files.readers.support import read_events, write_file

HEADER = "2026-03-01 10:00:00,120 ERROR "
JAVA_TRACE = "save failed\njava.io.IOException: x\n\tat a.B.c(B.java:1)\nCaused by: a.DiskFull\n\t... 3 more"
PYTHON_TRACE = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    g()\nsocket.timeout'
GO_TRACE = "panic: nil map\n\ngoroutine 1 [running]:\nmain.run(0x1, {0x2, 0x3})\n\t/app/main.go:9 +0x1d"


@pytest.mark.parametrize(
    ("header", "messages"),
    [
        (HEADER, ["started", JAVA_TRACE, f"load failed\n{PYTHON_TRACE}", GO_TRACE, "job 1, step 2 ended"]),
        (
            "",
            ["server is up", PYTHON_TRACE, "ValueError: bad size", "ValueError: bad name", "server is down"],
        ),
        (" WARN ", ["disk 1 is full", "disk 2 is full"]),
    ],
)
@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_stack_trace_is_part_of_its_record(tmp_path, header, messages, ending):
    content = "\n".join(header + message for message in messages) + ending
    events = read_events(write_file(tmp_path / "input", content), size=2)[0]
    assert [event["message"] for event in events] == messages


def test_a_growing_log_is_resumed(tmp_path):
    _, position, _ = read_events(write_file(tmp_path / "input", content := f"{HEADER}job 1 ended\n" * 3))
    events = read_events(write_file(tmp_path / "input", f"{content}{HEADER}job 2 ended\n"), position)[0]
    assert events == [{"time": HEADER[:23], "level": "error", "message": "job 2 ended"}]


def test_a_line_in_a_pipe_does_not_wait_for_the_next(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    descriptor = os.open(tmp_path / "pipe", os.O_RDWR)
    os.write(descriptor, f"{HEADER}{JAVA_TRACE}\n".encode())
    with open_reader(tmp_path / "pipe") as reader:
        assert [json.loads(message)["message"] for message in reader.read().messages] == [JAVA_TRACE]
    os.close(descriptor)


@pytest.mark.parametrize(
    ("first_line", "line", "expected"),
    [
        (None, f"{HEADER}job 1 ended, with 3 rows", True),
        (None, "2026-03-01 10:00:00|billing|77|sent 3 invoices", True),
        (None, "job 1 ended, with 3 rows", True),
        (None, "a=1 b=2,3", True),
        (None, "2026-03-01 10:00:00,120,a long note", False),
        (None, "2026-03-01 10:00:00\t1.5\t3", False),
        (None, "1,New York,a long note", False),
        ("time\tnote", "2026-03-01 10:00:00\ta long note", False),
        ("id, note", "1, a long note", False),
        ("title", "a long title", False),
    ],
)
def test_a_log_is_told_from_a_table(first_line, line, expected):
    assert is_log("input", [first_line or line, *[line] * 9]) is expected
