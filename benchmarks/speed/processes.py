"""Runs commands and measures their CPU time."""

import contextlib
import os
import subprocess
import tempfile
import time

import httpx

from benchmarks.speed.context import DRUMLIN
from testkit.servers import find_free_port

START_TIMEOUT_SECONDS = 180


def measure_command(command, **options):
    """Run to completion. Return CPU seconds and wall seconds."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            output.seek(0)
            raise RuntimeError(f"{command} failed:\n{output.read().decode()[-2000:]}")
        return usage.ru_utime + usage.ru_stime, time.perf_counter() - start


@contextlib.contextmanager
def start_drumlin(context, *arguments, **options):
    """A `drumlin` command, which is killed on exit. If it exits early, the end of its log is raised."""
    log = context.directory / f"{context.generate_name()}.log"
    with log.open("wb") as output:
        process = subprocess.Popen([DRUMLIN, *arguments], stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        has_exited = process.poll() is not None
        process.kill()
        process.wait()
        if has_exited:
            raise RuntimeError(f"drumlin {arguments[0]} ended early:\n{log.read_text()[-2000:]}")


def create_http_client(name):
    """An address to listen on, and a client for one model's routes there."""
    address = f"127.0.0.1:{find_free_port()}"
    return address, httpx.Client(base_url=f"http://{address}/v1/models/{name}", timeout=120, trust_env=False)


def wait_for_events(client, events):
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError):
            if client.get("/clusters").json().get("events", 0) >= events:
                return
        time.sleep(0.2)
    raise TimeoutError(f"The worker did not reach {events} events.")
