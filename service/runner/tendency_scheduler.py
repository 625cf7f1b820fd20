"""Computes tendency jobs on a background thread, within a CPU budget.

It only fills in each job's result. The engine publishes the result the next time its timers run.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from ..core.reporting.tendency_job import TendencyJob
from .engine_cache import EngineCache

CPU_BUDGET = 0.04  # The fraction of one core.
MAX_CHARGED_SECONDS = 1.5  # No job costs more. Any excess was compilation, which happens once.


class TendencyScheduler:
    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "tendency")
        self._running: asyncio.Future[None] | None = None
        self._next_start_time = 0.0

    async def poll_jobs(self, cache: EngineCache) -> None:
        """Submit the next job, if the previous one is done and CPU_BUDGET allows."""
        self._clear_finished_job()
        is_ready = self._running is None and time.monotonic() >= self._next_start_time
        if is_ready and (job := await cache.start_tendency_job()):
            self._running = asyncio.wrap_future(self._executor.submit(self._run_job, job))

    async def wait_for_job(self, timeout: float | None) -> None:
        if self._running:
            await asyncio.wait([self._running], timeout=timeout)
            self._clear_finished_job()

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _clear_finished_job(self) -> None:
        if self._running and self._running.done():
            self._running.result()  # Raises if the job failed.
            self._running = None

    def _run_job(self, job: TendencyJob) -> None:
        start_time, start_cpu_time = time.monotonic(), time.thread_time()
        job.compute_result()
        charged_seconds = min(time.thread_time() - start_cpu_time, MAX_CHARGED_SECONDS)
        self._next_start_time = start_time + charged_seconds / CPU_BUDGET
