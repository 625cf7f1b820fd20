"""What the long-running commands share: the event loop, signal handling, the HTTP server and cleanup."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing

from ..adapters.stores import open_store
from ..core.ports import Destination, Source, Store
from ..storage.repository import ModelRepository
from . import EXIT_INTERRUPTED
from .arguments import HttpConfig
lazy from .. import api

log = logging.getLogger(__name__)

CLOSE_TIMEOUT_SECONDS = 2.5
SIGNAL_GRACE_SECONDS = 1.0  # A second signal within this time is a duplicate, such as `make` forwards.
# Events and views are many small objects without cycles. At the default threshold, collection is slow.
GC_THRESHOLD = 50_000
# While another thread computes, each network call waits this long to reacquire the GIL.
SWITCH_INTERVAL_SECONDS = 0.0005


class SignalHandler:
    """The first SIGINT or SIGTERM sets `stop`. After SIGNAL_GRACE_SECONDS, a second one exits at once."""

    def __init__(self, can_abort: Callable[[], bool] = lambda: False) -> None:
        """`can_abort` tells whether exiting without a checkpoint would lose nothing."""
        self.exit_code = 0
        self.stop = asyncio.Event()
        self._can_abort = can_abort
        self._is_grace_over = False
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, self._handle_signal, signal_number)

    def _handle_signal(self, signal_number: int) -> None:
        if self._is_grace_over:
            os._exit(128 + signal_number)
        if not self.stop.is_set():
            self.exit_code = EXIT_INTERRUPTED if signal_number == signal.SIGINT else 0
            self.stop.set()
            asyncio.get_running_loop().call_later(SIGNAL_GRACE_SECONDS, self._end_grace_period)

    def _end_grace_period(self) -> None:
        if self._can_abort():
            log.info("stopped while compiling, before any event was learned")
            os._exit(self.exit_code)
        self._is_grace_over = True
        log.info("finishing; Ctrl-C again stops at once")


def tune_interpreter() -> None:
    """Call this once the modules are loaded, so that the collector skips their objects."""
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)


def run_event_loop(main: Callable[[], Awaitable[int]]) -> int:
    """Unlike `asyncio.run`, do not wait at the end for tasks and threads that are blocked."""
    interrupt_handler = signal.getsignal(signal.SIGINT)
    try:
        with closing(asyncio.new_event_loop()) as loop:
            return loop.run_until_complete(main())
    finally:
        signal.signal(signal.SIGINT, interrupt_handler)


@asynccontextmanager
async def serve_in_background(store: Store, http: HttpConfig) -> AsyncIterator[None]:
    stop = asyncio.Event()
    server = asyncio.create_task(
        api.serve_api(ModelRepository(store), http.host, http.port, http.token, stop=stop)
    )
    await asyncio.sleep(0)  # Binding fails before the server's first await.
    if server.done():
        server.result()
    log.info("the dashboard is at http://%s:%d", http.host, http.port)
    try:
        yield
    finally:
        stop.set()
        await asyncio.wait([server], timeout=CLOSE_TIMEOUT_SECONDS)


@asynccontextmanager
async def connect_store(address: str, *, create: bool) -> AsyncIterator[Store]:
    store = await open_store(address, create=create)
    try:
        yield store
    finally:
        await close_adapters(store)


async def close_adapters(*adapters: Source | Destination | Store) -> None:
    closed = asyncio.gather(*(adapter.close() for adapter in adapters), return_exceptions=True)
    await asyncio.wait([closed], timeout=CLOSE_TIMEOUT_SECONDS)
