"""What is particular to SQLite.

Before 3.51.3, a checkpoint beside another connection's write can corrupt the file ("The WAL-Reset Bug" in SQLite's WAL
documentation). So no connection of Mosaic's checkpoints by itself: one does so while another holds the write lock.
"""

from __future__ import annotations

import os
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, SingletonThreadPool, StaticPool, create_engine, event, exc

from mosaic.errors import StoreError
from mosaic.store.sql.database import HOUSEKEEPING, Database, Work

T = TypeVar("T")

# SQLite's own waiting backs off until newcomers always win, so it waits only briefly and `Database` retries.
_BUSY_SECONDS = 0.02
_WAL_BYTES = 40 * 4096  # the default of 1,000 pages would keep 4 MB beside a small database
_SCRUB_PAUSE = 0.01
_LOG_HEADERS = 32 + 24  # the log's own, and one page's
_CHECKPOINT = HOUSEKEEPING + b"checkpoint"
_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = ON",
    "wal_autocheckpoint = 0",
    f"journal_size_limit = {_WAL_BYTES}",
)


class Sqlite(Database):
    """A SQLite database. A process's threads take turns: there is one writer anyway, and a queue beats polling."""

    remedy = "Check that its folder exists and is writable, that the disk has room, and that the file is a database."

    def __init__(self, url: URL, engine: Engine | None, timeout: float) -> None:
        self._in_memory = url.database in (None, "", ":memory:", "file::memory:") or url.query.get("mode") == "memory"
        if self._in_memory:
            key = f"memory:{secrets.token_hex(16)}"
        else:
            if engine is None and "uri" not in url.query:
                url = url.set(database=os.path.realpath(os.path.expanduser(url.database or "")))
            key = f"sqlite:///{os.path.realpath((url.database or '').removeprefix('file:'))}"
        self._log = f"{key.removeprefix('sqlite:///')}-wal"
        super().__init__(engine or self._new_engine(url), key, timeout, owned=engine is None, secrets=[])

    def write(self, lock: bytes, work: Work[T]) -> T:
        result = super().write(lock, work)
        if self._owned and self._log_size() > _WAL_BYTES:
            with suppress(StoreError):  # the write is stored, and the next one tries again
                self._retrying(_CHECKPOINT, self._checkpoint)
        return result

    def scrub(self) -> None:
        """Get deleted text out of the file and its log.

        `secure_delete` wipes a row where it is. But SQLite moves rows between pages, and may leave a stale copy in a
        page's unused space, which only writing the file afresh removes.
        """
        if self._in_memory:
            return
        try:
            self._persisting(self._vacuum)
            self._empty_log()
        except StoreError as error:
            cause = str(error).replace(" Nothing was changed.", "")
            raise StoreError(
                f"The change is stored, but the file may still have the erased text. {cause} "
                "Then call delete with any unused id."
            ) from None

    def _vacuum(self) -> None:
        with self._connect() as connection:
            try:
                connection.connection.cursor().execute("VACUUM")  # on the driver, where no engine begins a transaction
            except sqlite3.Error as error:
                raise exc.DBAPIError("VACUUM", None, error) from None

    def _empty_log(self) -> None:
        """Copy the log into the file, then start it afresh and cut off the rest."""
        deadline = time.monotonic() + self._timeout
        while self._log_size():
            self._retrying(_CHECKPOINT, self._checkpoint)
            if self._restart_log():
                return
            if time.monotonic() > deadline:
                raise StoreError(f"A reader of {self.key} keeps the old text in its log. End that reader.")
            time.sleep(_SCRUB_PAUSE)

    def _log_size(self) -> int:
        try:
            return os.path.getsize(self._log)
        except OSError:
            return 0

    def _checkpoint(self, _holder_of_the_write_lock: Connection) -> None:
        with self._engine.connect() as other:
            other.connection.cursor().execute("PRAGMA wal_checkpoint(PASSIVE)")

    def _restart_log(self) -> bool:
        """Write one page, and say whether the log now has nothing else."""
        with self._connect() as connection, suppress(sqlite3.OperationalError):
            run: Any = connection.connection.cursor().execute
            (limit,) = run("PRAGMA journal_size_limit").fetchone()
            (version,) = run("PRAGMA user_version").fetchone()
            (page,) = run("PRAGMA page_size").fetchone()
            try:
                run("PRAGMA journal_size_limit = 0").fetchall()
                run(f"PRAGMA user_version = {version}")  # a write that changes nothing
                return bool(self._log_size() <= _LOG_HEADERS + page)
            finally:
                run(f"PRAGMA journal_size_limit = {limit}").fetchall()
        return False

    async def run(self, work: Callable[[], T]) -> T:
        if self._in_memory and isinstance(self._engine.pool, SingletonThreadPool | StaticPool):
            return work()  # another thread might see another database
        return await super().run(work)

    def _new_engine(self, url: URL) -> Engine:
        arguments = {"timeout": _BUSY_SECONDS, "check_same_thread": False}
        engine = create_engine(url, connect_args=arguments, poolclass=StaticPool if self._in_memory else None)
        event.listen(engine, "connect", _configure)
        return engine

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        with self._lock, self._engine.connect() as connection:
            yield connection

    def _begin(self, connection: Connection, lock: bytes | None) -> None:
        connection.begin()
        if lock and not self._owned:
            connection.exec_driver_sql("PRAGMA secure_delete = ON").close()
        if not connection.connection.in_transaction:  # a user's engine may begin by itself
            connection.exec_driver_sql("BEGIN IMMEDIATE" if lock else "BEGIN")

    def _is_busy(self, error: BaseException) -> bool:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # the primary code of an extended one
        return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)

    def _before_fork(self) -> None:
        # A child that inherits an open connection believes that it holds the parent's file locks, and can lose data.
        if not self._in_memory:
            self._dispose()

    def _after_fork(self) -> None:
        if not self._in_memory:
            super()._after_fork()


def _configure(connection: sqlite3.Connection, _: object) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}").close()
