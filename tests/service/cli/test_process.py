"""Signals and standard streams."""

import os
import shlex
import signal
import subprocess
import sys

import pytest

from tests.service.cli.support import COMMAND, read_view
from tests.service.support import generate_blobs


@pytest.mark.parametrize(("signal_number", "exit_code"), [(signal.SIGINT, 130), (signal.SIGTERM, 0)])
def test_signal_ends_run_on_open_pipe_and_commits(drumlin, signal_number, exit_code):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "run", "-", "--assignments", "-"], **pipes) as process:
        process.stdin.write(b"\n".join(generate_blobs(1000)) + b"\n")
        process.stdin.flush()
        assert all(process.stdout.readline() for _ in range(1000))
        process.send_signal(signal_number)
        assert process.wait(60) == exit_code
        assert b"Traceback" not in process.stderr.read()
    assert read_view(drumlin)["events"] == 1000


def test_full_or_closed_stdout_gives_no_traceback(drumlin, events):
    drumlin("run", events)
    reader, closed = os.pipe()
    os.close(reader)
    for target, exit_code, line_count in (("/dev/full", 3, 1), (closed, 141, 0)):
        with open(target, "wb") as stdout:  # noqa: PTH123
            for options in ([], ["--json"]):
                result = subprocess.run(
                    [*COMMAND, "clusters", *options], stdout=stdout, stderr=subprocess.PIPE
                )
                assert (result.returncode, len(result.stderr.splitlines())) == (exit_code, line_count), (
                    result.stderr
                )


@pytest.mark.parametrize(
    ("command", "exit_code", "message"),
    [
        ("run - <&-", 1, "drumlin: standard input is closed\n"),
        ("run events.jsonl --assignments - >&-", 2, "drumlin: standard output is closed\n"),
        ("--version >&-", 2, "drumlin: standard output is closed\n"),
        ("clusters 2>&-", 2, ""),
        ("run events.jsonl <&- >&- 2>&-", 0, ""),
    ],
)
def test_closed_standard_stream_fails_only_if_used(events, tmp_path, command, exit_code, message):
    result = subprocess.run(
        f"{shlex.join(COMMAND)} {command}", shell=True, cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout, result.stderr) == (exit_code, "", message)


def test_truncated_predict_output_fails_command(drumlin, events):
    drumlin("run", events)
    script = f"ulimit -f 100; PYTHONUNBUFFERED=1 {shlex.join(COMMAND)} predict {events} --with-event > out"
    assert subprocess.run(["sh", "-c", script], capture_output=True).returncode == 3


def test_sigint_ends_predict_immediately(drumlin, events):
    drumlin("run", events)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "predict", "-"], **pipes) as process:
        process.stdin.write(generate_blobs(1)[0] + b"\n")
        process.stdin.flush()
        assert process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        assert b"Traceback" not in process.stderr.read()


def test_sigint_during_import_prints_nothing():
    script = (
        "import sys, signal, drumlin.service.cli as cli; "
        "sys.addaudithook(lambda event, _: event == 'import' and signal.raise_signal(signal.SIGINT)); "
        "cli.main()"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (result.returncode, result.stderr) == (130, b"")


def test_sigint_does_not_wait_for_compilation(events, tmp_path):
    empty_cache_environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    with subprocess.Popen(
        [*COMMAND, "run", events], cwd=tmp_path, env=empty_cache_environment, stderr=subprocess.PIPE
    ) as process:
        assert b"compiling" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert b"Traceback" not in process.stderr.read()
