"""`drumlin demo`."""

from ...adapters.demo_source import DemoSource
from ...core.errors import UsageError
from ...core.ports import Store
from ...core.settings import CutSettings, DestinationSettings, Interval, ModelSettings, Settings
from ...demo import DEFAULT_RATE, paced
from ...storage.manifest import read_manifest
from ..arguments import HttpConfig
from ..lifecycle import run_event_loop
from ..terminal import configure_logging
from ..wiring import AdapterFactory
from .run import run_worker

MODEL_NAME = "demo"
REPORT_INTERVAL_SECONDS = 4.0  # The scenario takes two minutes, and an alert needs two reports.


def run_demo(
    state: str,
    destinations: tuple[DestinationSettings, ...],
    http: HttpConfig | None,
    rate: int,
    max_events: int | None,
    seed: int,
    cut: CutSettings,
) -> int:
    settings = Settings(
        name=MODEL_NAME,
        model=ModelSettings(seed=seed),
        cut=cut,
        destinations=destinations,
        report_every=Interval(events=int(REPORT_INTERVAL_SECONDS * DEFAULT_RATE)),
    )
    source = DemoSource(lambda start: paced(rate, seed, start), max_events)
    configure_logging()
    return run_event_loop(
        lambda: run_worker(
            settings, state, source, AdapterFactory(), http, prepare_store=_delete_previous_demo
        )
    )


async def _delete_previous_demo(store: Store) -> None:
    manifest = await read_manifest(store, MODEL_NAME)
    if manifest and manifest.source != DemoSource.identity:
        raise UsageError(
            f"the store has a model of your own named {MODEL_NAME!r}: give the demo another --state"
        )
    await store.delete_model(MODEL_NAME)
