"""A real server over a real store, with views written directly so that each test controls the state."""

import asyncio
import contextlib
import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
from msgspec.structs import replace

from drumlin.models.persistence import dumps
from drumlin.service.adapters.stores import open_store
from drumlin.service.api import serve_api
from drumlin.service.core.model_names import join_model_name
from drumlin.service.core.ports import Entry, Table, Transaction
from drumlin.service.core.records import AlertReport, ChangeReport
from drumlin.service.core.reporting.views import ClusterView, View
from drumlin.service.core.settings import ModelSettings
from drumlin.service.storage.heartbeats import Heartbeat
from drumlin.service.storage.manifest import MANIFEST_KEY, Manifest
from drumlin.service.storage.repository import ModelRepository
from testkit.servers import find_free_port

DRUMLIN = Path(sys.executable).with_name("drumlin")
TIMEOUT_SECONDS = 300  # The first run of a kernel compiles it.


class ApiServer:
    """The API on a thread of its own, so that tests and browsers can call it synchronously."""

    def __init__(self, address, token=None, port=None):
        self.port = port or find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = httpx.Client(base_url=self.url, timeout=TIMEOUT_SECONDS, trust_env=False)
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(str(address), token)])

    async def _serve(self, address, token):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        self._store = await open_store(address)
        try:
            await serve_api(ModelRepository(self._store), "127.0.0.1", self.port, token, stop=self._stop)
        finally:
            await self._store.close()

    def __enter__(self):
        self._thread.start()
        wait_until(lambda: not self._thread.is_alive() or self.client.get("/healthz"))
        assert self._thread.is_alive(), "the server did not start"
        return self

    def stop(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()

    def __exit__(self, *exception):
        self.client.close()
        self.stop()

    def write_entry(self, model, table, key, value):
        manifest = dumps(Manifest("a test", ModelSettings(), uid="constant").to_state())
        transaction = Transaction(
            write=[Entry(table, key, value), Entry(Table.MANIFEST, MANIFEST_KEY, manifest)]
        )
        asyncio.run_coroutine_threadsafe(self._store.commit(model, transaction), self._loop).result()

    def publish_view(self, model="m", **overrides):
        empty_view = View.create_empty(join_model_name(model, overrides.get("key", "")))
        view = replace(empty_view, **{"time": time.time(), "warming_up": False} | overrides)
        self.write_entry(model, Table.VIEWS, view.key or "", dumps(view))

    def publish_heartbeat(self, model="m", **overrides):
        """A heartbeat that stays fresh for the length of any test."""
        now = time.time()
        defaults = {
            "time": now + 600,
            "committed_at": now,
            "events_per_second": 250.0,
            "bytes_per_second": 0.0,
        }
        defaults |= {
            "lag": 7,
            "outbox_bytes": 90,
            "is_source_reachable": True,
            "is_idle": False,
            "is_stopped": False,
        }
        self.write_entry(model, Table.HEARTBEATS, "worker", dumps(Heartbeat(**defaults | overrides)))


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        with contextlib.suppress(httpx.TransportError):
            if result := condition():
                return result
        assert time.monotonic() < deadline, "wait_until timed out"
        time.sleep(0.02)


def run_drumlin(*arguments):
    result = subprocess.run([DRUMLIN, *arguments], capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert result.returncode == 0, result.stderr


def learn_file(source, state, *options):
    run_drumlin("run", source, "--state", state, *options)


def learn_events(events, state, name, *options):
    source = state.with_name(f"{name}.jsonl")
    source.write_text("".join(json.dumps(event) + "\n" for event in events))
    learn_file(source, state, "--name", name, *options)


@contextlib.contextmanager
def start_worker(*arguments, program=(DRUMLIN,), **options):
    """Yield the URL of the dashboard inside a worker, which is killed on exit."""
    url = f"http://127.0.0.1:{find_free_port()}"
    command = [*program, *arguments, "--http", url.removeprefix("http://")]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as worker:
        try:
            wait_until(lambda: worker.poll() is not None or httpx.get(f"{url}/healthz", trust_env=False))
            assert worker.poll() is None, "the worker has exited"
            yield url
        finally:
            worker.kill()


def create_cluster(id, parents=()):
    return ClusterView(id, 100, 0.5, {"x": float(id)}, f"x about {id}", "steady", 0, list(parents), [], [])


def _get_report_fields(number):
    return {"id": f"r{number}", "model": "m", "key": None, "number": number, "events": number, "time": 1.0}


def create_change(number, kind="appeared", clusters=(0,)):
    return ChangeReport(
        **_get_report_fields(number), message=f"Change {number}.", change=kind, clusters=list(clusters)
    )


def create_alert(number, kind="idle"):
    return AlertReport(**_get_report_fields(number), message=f"Alert {number}.", alert=kind)
