"""Matches the files on disk with those that were read before, and reads what is new in them.

A file is identified by the checksum of what was read from it, so it may be renamed, copied or compressed.
"""

import logging
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ....models.persistence import State, read_state
from ...core.errors import RESYNC_HINT, IncompatibleStateError
from . import readers
from .listing import is_file_set, list_files, list_rotated_files, select_later_rotations

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileProgress:
    path: str
    origin: str  # The path that the file had before it was rotated, or else `path`.
    position: readers.Position
    signature: list[int] | None = None  # Set at the file's end. While it matches, the file is not opened.

    def to_state(self) -> State:
        reader = self.position.to_state()
        return {"path": self.path, "origin": self.origin, "reader": reader, "signature": self.signature}

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "file progress") as stored:
            position = readers.Position.from_state(stored["reader"])
            return cls(stored["path"], stored["origin"], position, stored["signature"])


class FileSet:
    """Blocking. `states` has the serialized progress of each file that has been started, by path."""

    def __init__(self, address: str, stored: list[FileProgress], resync: bool) -> None:
        self.states: dict[str, State] = {}
        self.resumed_count = 0
        self.has_revised_record = False
        self._address, self._resync = address, resync
        self._exit_stack = ExitStack()
        self._reader: readers.Reader | None = None
        self._reader_key: tuple[str, readers.Position] | None = None
        self._signatures: dict[str, list[int]] = {}
        self._queue: deque[FileProgress] = deque()
        self._finished_bytes = self._total_bytes = 0
        self._plan_reads(stored)

    @property
    def progress(self) -> float:
        bytes_read = self._finished_bytes + (reader.bytes_read if (reader := self._reader) else 0)
        return min(1.0, bytes_read / max(self._total_bytes, 1))

    @property
    def is_last_file(self) -> bool:
        return len(self._queue) == 1

    def read_chunk(self, limit: int) -> readers.Chunk | None:
        while self._queue:
            file = self._queue[0]
            if self._reader_key != (file.path, file.position):
                is_rotated = _get_signature(Path(file.path))[0] != self._signatures[file.path][0]
                if is_rotated:
                    self._plan_reads(list(map(FileProgress.from_state, self.states.values())))
                    continue
                with suppress(readers.EmptyInputError):
                    self._open_reader(file.path, file.position)
            if self._reader and self._reader.has_revised_record:
                if not self._resync:
                    raise IncompatibleStateError(
                        f"record {file.position.records:,} of {file.path} has grown since it was learned. "
                        "Undoing it takes a new run over all the files that the model has learned. Without "
                        "those, use `drumlin reset`, or --resync to learn the whole record as one more event"
                    )
                self._reader.has_revised_record = False
            chunk = self._reader.read(limit) if self._reader else None
            while self._reader and self._reader.notes:
                log.warning("%s", self._reader.notes.pop(0))
            if chunk:
                self._queue[0] = replace(file, position=chunk.position)
                self._reader_key = file.path, chunk.position
                self.states[file.path] = self._queue[0].to_state()
                return chunk
            if self._reader and file.position.records and not self._reader.has_deferred_record:
                self.states[file.path] = replace(file, signature=self._signatures[file.path]).to_state()
            self._finished_bytes += self._signatures[self._queue.popleft().path][1]
            self.close()
        return None

    def close(self) -> None:
        self._exit_stack.close()
        self._reader = self._reader_key = None

    def _open_reader(self, path: str, position: readers.Position) -> readers.Reader:
        self.close()
        self._reader = self._exit_stack.enter_context(readers.open_reader(path, position))
        self._reader_key = path, position
        return self._reader

    def _plan_reads(self, stored: list[FileProgress]) -> None:
        """Queue the rotated files that have unread records, and then the listed files."""
        listed = [path.absolute() for path in list_files(self._address)]
        self._signatures = {str(path): _get_signature(path) for path in listed}
        listed_names = set(self._signatures)
        unclaimed = dict.fromkeys(listed)
        matched: dict[str, FileProgress] = {}
        rotated: dict[str, FileProgress] = {}
        missing = []
        # Unchanged files are claimed first, and then the longest, since one file may start like another.
        for file in sorted(stored, key=lambda file: (not self._is_unchanged(file), -file.position.length)):
            origin = Path(file.origin) if is_file_set(self._address) and file.origin else listed[0]
            candidates = [Path(file.path)] if Path(file.path) in unclaimed else []
            if found := self._find_file(file, candidates) or self._find_file(file, list(unclaimed)):
                del unclaimed[Path(found.path)]
                matched[found.path] = replace(found, origin=found.path)
                continue
            siblings = list_rotated_files(origin)
            siblings = [
                path for path in siblings if str(path) not in listed_names and str(path) not in matched
            ]
            if found := self._find_file(file, siblings):
                if file.path == file.origin:
                    log.info("%s was rotated: reading the rest of %s first", origin, found.path)
                matched[found.path] = replace(found, origin=str(origin))
                for path in [Path(found.path), *select_later_rotations(Path(found.path), siblings)]:
                    rotated.setdefault(str(path), FileProgress(str(path), str(origin), readers.Position()))
            else:
                missing.append((file, origin))
        for file, origin in missing:
            is_replaced = origin in unclaimed and file.path == file.origin
            self._report_missing_file(file, is_replaced)
        planned = rotated | {
            str(path): FileProgress(str(path), str(path), readers.Position()) for path in listed
        }
        self._signatures |= {path: _get_signature(Path(path)) for path in rotated}
        files = [matched.get(path, file) for path, file in planned.items()]
        self._queue = deque(replace(file, signature=None) for file in files if not self._is_unchanged(file))
        self._finished_bytes = 0
        self._total_bytes = sum(self._signatures[file.path][1] for file in self._queue)
        self.states = {path: file.to_state() for path, file in matched.items()}
        self.resumed_count = sum(file.position.records for file in matched.values())

    def _find_file(self, file: FileProgress, candidates: list[Path]) -> FileProgress | None:
        for path in map(str, candidates):
            if file.signature != _get_signature(Path(path)):
                try:
                    self.has_revised_record |= self._open_reader(path, file.position).has_revised_record
                except readers.InputReplacedError:
                    continue
            return replace(file, path=path)
        return None

    def _is_unchanged(self, file: FileProgress) -> bool:
        return file.signature is not None and file.signature == self._signatures.get(file.path)

    def _report_missing_file(self, file: FileProgress, is_replaced: bool) -> None:
        """A finished file that is gone has expired, and needs no message."""
        name, record_count = file.path or self._address, file.position.records
        if is_replaced and not self._resync:
            raise IncompatibleStateError(
                f"{name} no longer starts with the {record_count:,} records that were read from it, and no "
                f"rotated file beside it does. {RESYNC_HINT}"
            )
        if is_replaced or file.signature is None:
            log.warning(
                "the file that was read as %s is gone, or is no longer the input: "
                "any records after its first %s were not read",
                name,
                f"{record_count:,}",
            )


def _get_signature(path: Path) -> list[int]:
    """Return the inode, size and change times, or zeros for a file that no longer exists."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return [0] * 4
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
