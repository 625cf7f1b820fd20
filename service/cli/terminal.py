"""Logging to stderr, with secrets redacted and control characters escaped."""

import logging
import sys
import threading
import time
from contextlib import suppress

lazy from numba.core import event

from ..adapters.addresses import redact_secrets

log = logging.getLogger(__name__)


def escape_unprintable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def format_log_line(message: str) -> str:
    return escape_unprintable(redact_secrets(" ".join(message.splitlines())))


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        text = f"{time.strftime('%H:%M:%S')} {level}{format_log_line(record.getMessage())}"
        if record.exc_info:
            text += "\n" + redact_secrets(logging.Formatter().formatException(record.exc_info))
        with suppress(OSError):  # A full disk must not end the run through its log.
            # Looked up each time: a progress bar swaps stderr to keep lines above itself.
            print(text, file=sys.stderr, flush=True)


def configure_logging(quiet: bool = False) -> None:
    logging.basicConfig(level=logging.WARNING, handlers=[_StderrHandler()], force=True)
    logging.getLogger("drumlin").setLevel(logging.WARNING if quiet else logging.INFO)
    logging.getLogger("asyncio").addFilter(_is_unhandled_failure)


def _is_unhandled_failure(record: logging.LogRecord) -> bool:
    """aiokafka abandons futures during an outage, which the Kafka adapters detect and report themselves."""
    error = record.exc_info[1] if record.exc_info else None
    is_from_aiokafka = type(error).__module__.startswith("aiokafka")
    return not (is_from_aiokafka and record.getMessage().startswith("Future exception was never retrieved"))


def log_first_compilation() -> threading.Event:
    """Log why the first run after an install pauses. The returned event is set when compilation starts."""
    has_started = threading.Event()

    class CompileListener(event.Listener):
        def on_start(self, _: object) -> None:
            if not has_started.is_set():
                has_started.set()
                log.info("compiling for this machine; that happens once, and takes about a minute")

        def on_end(self, _: object) -> None:
            pass

    event.register("numba:compile", CompileListener())
    return has_started
