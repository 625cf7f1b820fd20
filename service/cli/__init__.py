"""The `drumlin` command: arguments and wiring. It is the only place that selects adapters."""

import os
import signal
import sys

lazy from .app import run_command

EXIT_INTERRUPTED = 130  # The status that a shell reports for SIGINT.


def main() -> None:
    # A KeyboardInterrupt could surface inside an import or the compiler, as any error or as none.
    # Every write is atomic, so exiting at once is safe. A run installs its own handler, to commit first.
    signal.signal(signal.SIGINT, lambda *_: os._exit(EXIT_INTERRUPTED))
    # Drumlin's matrices are small, so BLAS threads would mostly spin.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    _reserve_closed_streams()
    # Under PYTHONUNBUFFERED a write may be partial on a full disk without raising.
    sys.stdout = open(1, "w", encoding=sys.stdout.encoding, errors="backslashreplace", closefd=False)  # noqa: SIM115

    exit_code = run_command(sys.argv[1:])
    # A thread may be blocked on a pipe or a dead disk. Everything is committed, so none is joined.
    os._exit(exit_code)


def _reserve_closed_streams() -> None:
    """Otherwise the next socket or file would get a closed stream's descriptor, and that stream's data.

    Stdin and stdout are opened in the opposite direction, so that using them still fails. Logs are discarded.
    """
    for name, access, mode in (
        ("stdin", os.O_WRONLY, "r"),
        ("stdout", os.O_RDONLY, "w"),
        ("stderr", os.O_WRONLY, "w"),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode, closefd=False))
