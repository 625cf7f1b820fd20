"""A server process that can be killed, paused and started again on the same port and data."""

import abc
import atexit
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

CACHE = Path(__file__).parents[2] / ".cache"
HOST = "127.0.0.1"
START_TIMEOUT_SECONDS = 120  # A JVM on a busy two-core machine.
STOP_TIMEOUT_SECONDS = 30

# Below the ephemeral range, in which an outgoing connection could
# take a server's port while it is down.
PORTS = range(20000, 32000)
# Each pytest-xdist worker has its own share, or it could take the port of another's stopped server.
_WORKER_INDEX = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_WORKER_PORTS = PORTS[_WORKER_INDEX :: int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))]
_allocated_ports = set()


class MissingProgramError(Exception):
    """A program is not installed. The message says how to get it."""


def find_program(*names, hint):
    """The first of `names` on the PATH or among the tools that CI keeps in the cache."""
    path = os.pathsep.join([os.environ.get("PATH", ""), str(CACHE / "tools" / "bin")])
    for name in names:
        if program := shutil.which(name, path=path):
            return program
    raise MissingProgramError(f"{names[0]} is not installed: {hint}")


def find_free_port():
    while True:
        port = random.SystemRandom().choice(_WORKER_PORTS)
        if port in _allocated_ports:
            continue
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        _allocated_ports.add(port)
        return port


def block_until(condition, description):
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {START_TIMEOUT_SECONDS} s waiting for {description}")
        time.sleep(0.02)


class Server(abc.ABC):
    def __init__(self, directory, port=None):
        self.directory = Path(directory).resolve()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.port = port or find_free_port()
        self.log = self.directory / "server.log"
        self._process = None

    @abc.abstractmethod
    def build_command(self):
        """The arguments that run the server in the foreground."""

    @abc.abstractmethod
    def is_ready(self):
        """Whether the server that was started last takes requests."""

    @property
    def pid(self):
        return self._process.pid

    @property
    def is_running(self):
        return self._process is not None and self._process.poll() is None

    def start(self):
        """Start unless running, and wait until requests are served."""
        if self.is_running:
            return self
        arguments = self.build_command()
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                arguments, cwd=self.directory, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        atexit.register(self.kill)
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not self.is_ready():
            if not self.is_running or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"{type(self).__name__} did not start:\n{self.read_log()[-3000:]}")
            time.sleep(0.02)
        return self

    def read_log(self):
        """What the server has logged since its last start."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def kill(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()
        atexit.unregister(self.kill)

    def stop(self):
        if self.is_running:
            self._process.terminate()
            self.resume()
            try:
                self._process.wait(STOP_TIMEOUT_SECONDS)
            finally:
                self.kill()

    def restart(self):
        self.kill()
        return self.start()

    def pause(self):
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()
