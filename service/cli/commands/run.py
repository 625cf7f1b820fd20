"""`drumlin run`."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from ...adapters.files.source import PIPE
from ...adapters.tables import find_table_path
from ...core.ports import Source, Store
from ...core.records import REPORT_KINDS, AlertReport, AnyReport, PeaksReport, TendencyReport
from ...core.reporting.views import format_count
from ...core.settings import Settings
from ...storage.manifest import check_frozen_model, read_manifest
from ...storage.repository import ModelRepository
from ..arguments import HttpConfig
from ..lifecycle import (
    SignalHandler,
    close_adapters,
    connect_store,
    run_event_loop,
    serve_in_background,
    tune_interpreter,
)
from ..terminal import configure_logging, log_first_compilation
from ..wiring import AdapterFactory
lazy from ...adapters.tables.destination import TableDestination
lazy from ...core.reporting.alerts import CLUSTER_LIMIT_ALERT
lazy from ...runner import RunStatistics, Worker
lazy from ..summary import log_field_roles, print_summary, show_progress

log = logging.getLogger(__name__)

MIN_PEAKS_LOG_INTERVAL_SECONDS = 25.0


def run_stream(
    settings: Settings,
    source: str,
    state: str,
    adapters: AdapterFactory,
    http: HttpConfig | None,
    quiet: bool,
) -> int:
    async def main() -> int:
        return await run_worker(settings, state, adapters.create_source(source), adapters, http, quiet=quiet)

    configure_logging(quiet)
    return run_event_loop(main)


async def run_worker(
    settings: Settings,
    state: str,
    source: Source,
    adapters: AdapterFactory,
    http: HttpConfig | None,
    *,
    quiet: bool = False,
    prepare_store: Callable[[Store], Awaitable[None]] | None = None,
) -> int:
    """Open the adapters, run a worker to its end, and return the exit code."""
    destinations = list(map(adapters.create_destination, settings.destinations))
    has_compiled = log_first_compilation()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(close_adapters, source, *destinations)
        await source.connect()
        store = await stack.enter_async_context(connect_store(state, create=True))
        await check_frozen_model(store, settings)  # Before any destination is created.
        if http:
            await stack.enter_async_context(serve_in_background(store, http))
        for destination in destinations:
            await destination.open()
        if prepare_store:
            await prepare_store(store)
        for item, destination in zip(settings.destinations, destinations, strict=True):
            if find_table_path(item) and isinstance(destination, TableDestination):
                if await read_manifest(store, settings.name) is None:
                    destination.check_empty()
                stack.push_async_callback(destination.close)  # With no timeout, and its errors are raised.
        worker = Worker(settings, store, source, destinations, _ReportLogger(settings, source.is_finite))
        statistics, repository = worker.statistics, ModelRepository(store)
        # Compilation outlasts the shutdown timeout, and only a pipe's events cannot be read again.
        signals = SignalHandler(
            can_abort=lambda: has_compiled.is_set() and not statistics.labeled and source.identity != PIPE
        )
        tune_interpreter()
        async with _show_status(statistics, source, repository, settings, quiet):
            await worker.run(signals.stop)
        if statistics.rejected:
            rejected = format_count(statistics.rejected, "event")
            log.warning("rejected %s, mostly because %s", rejected, statistics.top_rejection_reason)
        if not quiet:
            await print_summary(repository, settings, statistics, source.is_finite)
        if http and statistics.is_finished:
            log.info("the input has ended; `drumlin serve` shows the dashboard again")
    return signals.exit_code


class _ReportLogger:
    """Logs reports as they are committed. For a finite input, the summary replaces all but a warning."""

    def __init__(self, settings: Settings, is_finite: bool) -> None:
        self._kinds = () if is_finite else ("alert",) if settings.model.by else REPORT_KINDS
        self._last_verdict: str | None = None
        self._last_peaks_time = 0.0

    def __call__(self, report: AnyReport) -> None:
        is_warning = isinstance(report, AlertReport) and report.alert == CLUSTER_LIMIT_ALERT
        if not is_warning and report.kind not in self._kinds:
            return
        if isinstance(report, TendencyReport):
            if report.verdict == self._last_verdict:
                return
            self._last_verdict = report.verdict
        if isinstance(report, PeaksReport):
            if report.time < self._last_peaks_time + MIN_PEAKS_LOG_INTERVAL_SECONDS:
                return
            self._last_peaks_time = report.time
        level = logging.WARNING if is_warning else logging.INFO
        log.log(level, "%s%s", f"{report.model}: " if report.key else "", report.message)


@asynccontextmanager
async def _show_status(
    statistics: RunStatistics, source: Source, repository: ModelRepository, settings: Settings, quiet: bool
) -> AsyncIterator[None]:
    """Show a progress bar on a terminal, and log a live stream's fields once their roles are inferred."""
    tasks = []
    prints_records = sys.stdout.isatty() and any(item.address == "-" for item in settings.destinations)
    if sys.stderr.isatty() and not (quiet or prints_records):
        tasks.append(asyncio.create_task(show_progress(settings.name, statistics, source)))
    if not (quiet or source.is_finite or settings.model.by):
        tasks.append(asyncio.create_task(log_field_roles(repository, settings.name)))
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                log.error("the status display failed", exc_info=outcome)
