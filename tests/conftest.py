"""Fixtures for real servers, the order of the tests, and the rule that nothing skips under CI."""

import contextlib
import gc
import logging
import os
import re
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from drumlin.service.cli.app import run_command
from testkit.servers import Certificates, Kafka, MissingProgramError, Redis
from testkit.servers.webhook import WebhookReceiver

# The same examples on every run, and no deadline: a kernel's first call compiles it.
settings.register_profile(
    "drumlin", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("drumlin")


def _forbid_skip(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"No test may skip under CI: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(MissingProgramError):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1] or 0, f"Skipped: {call.excinfo.value}")
    return _forbid_skip(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


def pytest_collection_modifyitems(items):
    """The models' tests come last. Their files are short, so all workers finish at about the same time."""
    items.sort(key=lambda item: item.nodeid.startswith(("tests/models/", "src/")))


def pytest_runtest_logstart():
    """A worker collects garbage after each assignment, which must not scan pytest's whole heap."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def kafka(tmp_path_factory, certificates):
    """One broker for the whole run. A test that kills it must start it again."""
    with Kafka(tmp_path_factory.mktemp("kafka"), tls=certificates) as server:
        yield server


@pytest.fixture
def start_server(tmp_path_factory):
    with contextlib.ExitStack() as servers:
        yield lambda kind, **options: servers.enter_context(
            kind(tmp_path_factory.mktemp(kind.__name__), **options)
        )


@pytest.fixture
def start_kafka(start_server):
    return lambda **options: start_server(Kafka, **options)


@pytest.fixture
def start_redis(start_server):
    return lambda **options: start_server(Redis, **options)


@pytest.fixture
def redis_server(start_redis):
    return start_redis()


@pytest.fixture
def webhook():
    with WebhookReceiver() as receiver:
        yield receiver


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


@pytest.fixture
def drumlin(tmp_path, monkeypatch, capfd):
    """Runs the command line in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    root, threshold = logging.getLogger(), gc.get_threshold()
    handlers = root.handlers[:]

    def invoke_command(*arguments):
        capfd.readouterr()
        exit_code = run_command(list(map(str, arguments)))
        stdout, stderr = capfd.readouterr()
        # Which test first needs a kernel depends on the cache and on the order of tests.
        return CommandResult(exit_code, stdout, re.sub(r".*compiling for this machine.*\n", "", stderr))

    yield invoke_command
    root.handlers[:] = handlers
    gc.set_threshold(*threshold)
