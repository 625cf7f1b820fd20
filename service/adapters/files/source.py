"""Files, or a pipe, as a source. Offsets number the records of all runs, so they never repeat."""

import abc
import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from ....models.persistence import State, read_state
from ...core.batch import EMPTY_BATCH, Batch
from ...core.errors import DrumlinError
from ...core.ports import Position, SourceStatus
from . import readers
from .file_set import FileProgress, FileSet
from .listing import is_file_set, list_files, list_rotated_files

log = logging.getLogger(__name__)

PIPE = "standard input"


class _ReadResult(NamedTuple):
    chunk: readers.Chunk | None
    file_states: list[State]


class _PrefetchingSource(abc.ABC):
    """Reads one chunk ahead on a thread."""

    is_finite = True

    def __init__(self, address: str) -> None:
        self._address = address
        self._executor = ThreadPoolExecutor(1, "reader")
        self._pending_read: asyncio.Future[_ReadResult] | None = None
        self._offset = self._revised_before = 0
        self._file_states: list[State] = []

    async def read(self, limit: int, timeout: float) -> Batch | None:
        # A pipe may block indefinitely, so a read can outlive the call that started it.
        self._pending_read = self._pending_read or self._start_read(limit)
        if not self._pending_read.done():
            await asyncio.wait([self._pending_read], timeout=timeout)
            if not self._pending_read.done():
                return EMPTY_BATCH
        result = self._pending_read.result()
        return None if result.chunk and result.chunk.is_provisional else self._accept_result(result, limit)

    def get_positions(self) -> dict[int, Position]:
        position = {
            "offset": self._offset,
            "files": self._file_states,
            "revised_before": self._revised_before,
        }
        return {0: position} if self._offset else {}

    def _load_position(self, position: Position | None) -> None:
        with read_state(position or {"offset": 0, "files": [], "revised_before": 0}, "position") as stored:
            self._offset, self._file_states = stored["offset"], stored["files"]
            self._revised_before = stored["revised_before"]

    def _accept_result(self, result: _ReadResult, limit: int) -> Batch | None:
        self._file_states = result.file_states
        if result.chunk is None:
            return None
        batch = result.chunk.to_batch(self._offset)
        self._offset += len(batch)
        self._pending_read = self._start_read(limit)
        return batch

    def _start_read(self, limit: int) -> asyncio.Future[_ReadResult]:
        return asyncio.get_running_loop().run_in_executor(self._executor, self._read_chunk, limit)

    @abc.abstractmethod
    def _read_chunk(self, limit: int) -> _ReadResult: ...


class PipeSource(_PrefetchingSource):
    identity = PIPE
    status = SourceStatus()

    def __init__(self, address: str) -> None:
        super().__init__(address)
        self._exit_stack = ExitStack()
        self._reader: readers.Reader | None = None

    async def connect(self) -> None:
        pass

    async def seek(self, positions: dict[int, Position | None], *, resync: bool) -> None:
        if self._pending_read is not None:
            raise DrumlinError(
                "another run took this model over, or its store was rolled back, and a pipe cannot be "
                "read again: send the events that have no assignment once more"
            )
        self._load_position(positions[0])
        if self._offset:
            log.info(
                "a pipe has no position: its events are added to the %s of earlier runs", f"{self._offset:,}"
            )

    async def close(self) -> None:
        if self._pending_read is None or self._pending_read.done():
            self._exit_stack.close()  # At once, or a FIFO would discard what its next writer sends.
        else:
            self._executor.submit(self._exit_stack.close)
        self._executor.shutdown(wait=False)

    def _read_chunk(self, limit: int) -> _ReadResult:
        self._reader = self._reader or self._exit_stack.enter_context(readers.open_reader(self._address))
        chunk = self._reader.read(limit)
        while self._reader.notes:
            log.warning("%s", self._reader.notes.pop(0))
        return _ReadResult(chunk, [])


class FileSource(_PrefetchingSource):
    """A file, a directory or a glob. Implements `GrowingSource`."""

    identity = "a file"  # The position identifies each file by its content.

    def __init__(self, address: str) -> None:
        super().__init__(address)
        self.resumed_count = 0
        self.has_revised_record = False
        self._files: FileSet | None = None

    @property
    def status(self) -> SourceStatus:
        return SourceStatus(progress=self._files.progress if self._files else None)

    async def connect(self) -> None:
        path, *_ = list_files(self._address)
        try:
            with readers.open_reader(path):
                pass
        except readers.EmptyInputError:
            if not (is_file_set(self._address) or list_rotated_files(path)):
                raise

    async def seek(self, positions: dict[int, Position | None], *, resync: bool) -> None:
        def open_files() -> FileSet:
            self._close_files()
            return FileSet(self._address, list(map(FileProgress.from_state, self._file_states)), resync)

        previous_states = self._file_states
        self._load_position(positions[0])
        if self._files and self._pending_read is None and self._file_states == previous_states:
            return  # Opening the files again would repeat their checksums.
        self._pending_read = None
        self._files = await asyncio.get_running_loop().run_in_executor(self._executor, open_files)
        self.resumed_count = self._files.resumed_count
        self.has_revised_record = self._files.has_revised_record

    def peek_provisional(self) -> Batch | None:
        chunk = self._pending_read.result().chunk if self._pending_read else None
        return chunk.to_batch(self._offset) if chunk else None

    def accept_provisional(self) -> None:
        assert self._pending_read is not None
        self._accept_result(self._pending_read.result(), limit=1)

    async def close(self) -> None:
        self._executor.submit(self._close_files)
        self._executor.shutdown(wait=False)

    def _close_files(self) -> None:
        if self._files:
            self._files.close()

    def _read_chunk(self, limit: int) -> _ReadResult:
        assert self._files is not None
        chunk = self._files.read_chunk(limit)
        if chunk and not self._files.is_last_file:  # If this row grows, the model is rebuilt.
            chunk = chunk._replace(is_provisional=False)
        return _ReadResult(chunk, list(self._files.states.values()))


def create_file_source(address: str) -> FileSource | PipeSource:
    return PipeSource(address) if address == "-" or Path(address).is_fifo() else FileSource(address)
