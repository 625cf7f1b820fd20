"""Runs CPU-bound work off the event loop, so that consumer heartbeats never wait for it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

# One thread: each thread has its own malloc arena, and memory freed in one is not reused by another.
_executor = ThreadPoolExecutor(1, "engine")
_running_calls: set[asyncio.Future[Any]] = set()


async def run_in_engine_thread[*Arguments, Result](
    function: Callable[[*Arguments], Result], *arguments: *Arguments
) -> Result:
    call = asyncio.wrap_future(_executor.submit(function, *arguments))
    _running_calls.add(call)
    try:
        return await call
    finally:
        _running_calls.remove(call)


def is_engine_thread_busy() -> bool:
    return bool(_running_calls)
