"""The embedded store: one SQLite table in WAL mode, used from one thread."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from ..core.errors import IncompatibleStateError, UnavailableError, UsageError
from ..core.ports import Entry, Table, Transaction
from .atomic_files import OWNER_ONLY

LOCK_TIMEOUT_SECONDS = 5.0
SETUP_RETRIES, RETRY_SECONDS = 3, 0.05

_SETUP_SCRIPT = """
PRAGMA page_size = 16384;
PRAGMA journal_mode = WAL;
PRAGMA secure_delete = FAST;
PRAGMA synchronous = NORMAL;
PRAGMA journal_size_limit = 67108864;
CREATE TABLE IF NOT EXISTS drumlin (
    model TEXT NOT NULL, tab TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, UNIQUE (tab, model, key)
);
"""
_ENTRY_CONDITION = "model = ? AND tab = ? AND key = ?"


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._executor = ThreadPoolExecutor(1, "sqlite")
        self._connection: sqlite3.Connection

    @classmethod
    async def open(cls, path: Path, *, create: bool) -> Self:
        if not create and not path.exists():
            raise UsageError(
                f"there is no store at {path}: start with `drumlin run`, or name one with --state"
            )
        if path.is_dir():
            raise UsageError(f"--state takes a file such as {path / 'state.db'}, and {path} is a directory")
        store = cls(path)
        await store._run_in_thread(lambda: store._open_connection(is_writer=create))
        return store

    async def commit(self, model: str, transaction: Transaction) -> bool:
        return await self._run_in_thread(lambda: self._apply_transaction(model, transaction))

    async def read_values(self, model: str, table: Table, keys: Sequence[str]) -> list[bytes | None]:
        return await self._run_in_thread(lambda: [self._get_value(model, table, key) for key in keys])

    async def read_tables(self, model: str, tables: Sequence[Table]) -> dict[Table, dict[str, bytes]]:
        def read_snapshot() -> dict[Table, dict[str, bytes]]:
            query = "SELECT key, value FROM drumlin WHERE model = ? AND tab = ?"
            with self._begin_transaction("DEFERRED"):
                return {table: dict(self._connection.execute(query, (model, table))) for table in tables}

        return await self._run_in_thread(read_snapshot)

    async def list_keys(self, model: str, table: Table) -> list[str]:
        return await self._query_column("SELECT key FROM drumlin WHERE model = ? AND tab = ?", model, table)

    async def list_models(self) -> list[str]:
        return await self._query_column("SELECT model FROM drumlin WHERE tab = ?", Table.MANIFEST)

    async def delete_model(self, model: str) -> None:
        await self._run_in_thread(
            lambda: self._connection.execute("DELETE FROM drumlin WHERE model = ?", (model,))
        )

    async def purge_deleted(self) -> None:
        await self._run_in_thread(
            lambda: self._connection.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")
        )

    async def close(self) -> None:
        await self._run_in_thread(self._connection.close)
        self._executor.shutdown()

    def _open_connection(self, is_writer: bool) -> None:
        try:
            if not self._path.exists():
                self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._path.touch(OWNER_ONLY)  # SQLite gives its other files the mode of this one.
        except OSError as error:
            raise UsageError(f"cannot create the store {self._path}: {error.strerror}") from None
        self._connection = sqlite3.connect(self._path, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None)
        query = "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view')"
        tables = {name for (name,) in self._connection.execute(query)}
        if "drumlin" not in tables and (tables or not is_writer):
            self._connection.close()
            if tables:
                raise sqlite3.DatabaseError("it is another program's database")
            raise UsageError(f"{self._path} holds no model yet: start with `drumlin run`")
        if is_writer:
            for suffix in ("", "-wal", "-shm"):
                with suppress(FileNotFoundError, PermissionError):  # Only its owner may change a file's mode.
                    Path(f"{self._path}{suffix}").chmod(OWNER_ONLY)
        # If two connections switch a new file to WAL at once, SQLite fails one instead of blocking it.
        for _ in range(SETUP_RETRIES):
            with suppress(sqlite3.OperationalError):
                self._connection.executescript(_SETUP_SCRIPT)
                return
            time.sleep(RETRY_SECONDS)
        self._connection.executescript(_SETUP_SCRIPT)

    def _apply_transaction(self, model: str, transaction: Transaction) -> bool:
        with self._begin_transaction("IMMEDIATE"):
            if not (
                all(self._matches_entry(model, entry) for entry in transaction.expect)
                and all(self._has_key(model, table, key) for table, key in transaction.consume)
            ):
                return bool(transaction.write) and self._matches_entry(model, transaction.write[0])
            for table, key in transaction.consume:
                self._write_entry(model, Entry(table, key, None))
            for entry in transaction.write:
                self._write_entry(model, entry)
        return True

    def _get_value(self, model: str, table: Table, key: str) -> bytes | None:
        row = self._connection.execute(
            f"SELECT value FROM drumlin WHERE {_ENTRY_CONDITION}", (model, table, key)
        ).fetchone()
        return row[0] if row else None

    def _matches_entry(self, model: str, entry: Entry) -> bool:
        return self._get_value(model, entry.table, entry.key) == entry.value

    def _has_key(self, model: str, table: Table, key: str) -> bool:
        return bool(
            self._connection.execute(
                f"SELECT 1 FROM drumlin WHERE {_ENTRY_CONDITION}", (model, table, key)
            ).fetchone()
        )

    def _write_entry(self, model: str, entry: Entry) -> None:
        if entry.value is None:
            self._connection.execute(
                f"DELETE FROM drumlin WHERE {_ENTRY_CONDITION}", (model, entry.table, entry.key)
            )
        else:
            self._connection.execute("INSERT OR REPLACE INTO drumlin VALUES (?, ?, ?, ?)", (model, *entry))

    @contextmanager
    def _begin_transaction(self, mode: str) -> Iterator[None]:
        with self._connection:  # Commits, or rolls back on an error.
            self._connection.execute(f"BEGIN {mode}")
            yield

    async def _query_column(self, query: str, *parameters: str) -> list[str]:
        return await self._run_in_thread(
            lambda: sorted(value for (value,) in self._connection.execute(query, parameters))
        )

    async def _run_in_thread[Result](self, function: Callable[[], Result]) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, function)
        except sqlite3.OperationalError as error:
            raise UnavailableError(f"cannot use the store {self._path}: {error}") from None
        except sqlite3.DatabaseError as error:
            raise IncompatibleStateError(
                f"cannot open the store {self._path}: {error}. It was not changed: use another --state"
            ) from None
