"""`drumlin serve`."""

from ..arguments import HttpConfig
from ..lifecycle import SignalHandler, connect_store, run_event_loop, serve_in_background, tune_interpreter
from ..terminal import configure_logging


def serve_store(state: str, http: HttpConfig) -> int:
    async def main() -> int:
        signals = SignalHandler()
        async with connect_store(state, create=False) as store, serve_in_background(store, http):
            tune_interpreter()
            await signals.stop.wait()
        return signals.exit_code

    configure_logging()
    return run_event_loop(main)
