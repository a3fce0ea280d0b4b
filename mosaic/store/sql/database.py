"""Transactions that wait, retry and fail clearly, and stay off the event loop. Subclasses add each database's ways."""

from __future__ import annotations

import asyncio
import random
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar, copy_context
from typing import TypeVar

from sqlalchemy import Connection, Engine, exc

from mosaic.basics.caching import Guarded
from mosaic.chat.snapshot import FORMAT_VERSION
from mosaic.errors import StoreError
from mosaic.store.sql import migration
from mosaic.turns.checkout import Runner

T = TypeVar("T")
Work = Callable[[Connection], T]

THREADS = 8
HOUSEKEEPING = b"mosaic:"  # the start of each lock that is no chat's or user's
_SCHEMA_LOCK = HOUSEKEEPING + b"tables"
_FIRST_CONTACT_SECONDS = 2  # a database that never answered is more likely misnamed than restarting
_FIRST_PAUSE = 0.002
_LONGEST_PAUSE = 0.25
_jitter = random.SystemRandom()  # leaves the application's seeded sequence alone


class _Cancellation:
    """Decides which came first: the caller's cancellation or the worker's COMMIT."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.cancelled = False
        self.committing = False
        self.committed = False


_cancellation: ContextVar[_Cancellation | None] = ContextVar("mosaic_cancellation", default=None)


async def run_in_thread(executor: Executor, work: Callable[[], T]) -> T:
    """Run database work in a thread. Cancelling the caller rolls the work back, unless it is already committing."""
    cancellation = _Cancellation()
    context = copy_context()
    context.run(_cancellation.set, cancellation)
    future = executor.submit(context.run, work)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        with cancellation.lock:
            cancellation.cancelled = True
        if cancellation.committing:  # too late to stop, so wait until the outcome is known
            while not future.done():
                with suppress(Exception, asyncio.CancelledError):
                    await asyncio.wrap_future(future)
        raise


def stop_if_cancelled(*, committing: bool = False) -> None:
    """Raise if the async caller was cancelled. Call it before each attempt, and at the last chance to roll back."""
    cancellation = _cancellation.get()
    if cancellation is None or cancellation.committed:  # what follows a commit, such as wiping the file, must finish
        return
    with cancellation.lock:
        if cancellation.cancelled:
            raise CancelledError
        cancellation.committing = committing


def _note_committed() -> None:
    if cancellation := _cancellation.get():
        cancellation.committed = True


class Database(Runner, Guarded, ABC):
    """An engine, with the transactions that a store runs on it.

    Args:
        engine: The source of connections.
        key: A name for the database that has no credentials.
        timeout: How many seconds to go on trying.
        owned: Whether the store created the engine, and so may dispose of it.
        secrets: Texts that no error may show.
    """

    remedy: str
    """What an error advises when the database cannot be used."""
    has_one_writer = True
    """Whether any write keeps all others out, so that no further lock is needed."""

    def __init__(self, engine: Engine, key: str, timeout: float, *, owned: bool, secrets: list[str]) -> None:
        super().__init__()
        self.key = key
        self._engine = engine
        self._timeout = timeout
        self._owned = owned
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._reached = False  # whether a connection has ever succeeded
        self._ready = False  # whether the tables are known to have the current format
        self._closed = False
        self._executor = ThreadPoolExecutor(THREADS, "mosaic-store")
        if owned:
            weakref.finalize(self, engine.dispose)
        self._held_across_forks = True

    def read(self, work: Work[T]) -> T:
        """Run `work` on one consistent view of the database."""
        self._prepare()
        return self._retrying(None, work)

    def write(self, lock: bytes, work: Work[T]) -> T:
        """Run `work` and commit, with no other writer under `lock`. It may run again after a COMMIT that succeeded."""
        self._prepare()
        return self._retrying(lock, work)

    def lock(self, connection: Connection, lock: bytes) -> None:
        """Take a further lock in a write: a user's, and always after a chat's."""

    def scrub(self) -> None:
        """Get deleted text out of the database's files, where that can be done."""

    async def run(self, work: Callable[[], T]) -> T:
        self._check_open()
        return await run_in_thread(self._executor, work)

    async def run_slow(self, work: Callable[[], T]) -> T:
        return await self.run(work)

    def close(self) -> None:
        self._closed = True
        self._executor.shutdown(wait=False)
        self._dispose()

    @abstractmethod
    def _connect(self) -> AbstractContextManager[Connection]:
        """A connection, for the length of a `with` block."""

    @abstractmethod
    def _begin(self, connection: Connection, lock: bytes | None) -> None:
        """Begin a transaction: a write under `lock`, or a read if that is `None`."""

    @abstractmethod
    def _is_busy(self, error: BaseException) -> bool:
        """Whether the driver's error says that others are in the way."""

    def _is_unreachable(self, error: exc.DBAPIError) -> bool:
        """Whether the error says that the connection was lost, or could not be made."""
        return error.connection_invalidated

    def _prepare(self) -> None:
        """Create or upgrade the tables on first use."""
        if self._ready:
            return
        version = self._retrying(None, migration.stored_version) or 0
        if version < FORMAT_VERSION:
            version = self._retrying(_SCHEMA_LOCK, migration.bring_up_to_date)
        if version > FORMAT_VERSION:
            raise StoreError(
                f"The database {self.key} has format version {version}, and this Mosaic reads up to {FORMAT_VERSION}. "
                "Upgrade mosaic-context to open it."
            )
        self._ready = True

    def _retrying(self, lock: bytes | None, work: Work[T]) -> T:
        """Run a transaction, again and again while the database is busy or unreachable, up to the timeout."""
        commits_sent: list[Connection] = []
        return self._persisting(lambda: self._attempt(lock, work, commits_sent), commits_sent)

    def _persisting(self, attempt: Callable[[], T], commits_sent: Sequence[Connection] = ()) -> T:
        """Call `attempt` until it succeeds or the time is up. `commits_sent` grows whenever it sends a COMMIT."""
        start = time.monotonic()
        pause = _FIRST_PAUSE
        while True:
            self._check_open()
            stop_if_cancelled()
            try:
                return attempt()
            except exc.SQLAlchemyError as error:
                cause = getattr(error, "orig", None) or error
                busy = isinstance(error, exc.TimeoutError) or self._is_busy(cause)
                if time.monotonic() - start >= self._patience(error, busy=busy):
                    failure = self._explain(cause, busy=busy, in_doubt=bool(commits_sent))
                    break
            time.sleep(_jitter.uniform(0, pause))
            if not busy:  # backing off from a lock would let newcomers win it
                pause = min(pause * 2, _LONGEST_PAUSE)
        raise failure  # outside the handler, so that no exception that might quote a password is chained to it

    def _patience(self, error: exc.SQLAlchemyError, *, busy: bool) -> float:
        """For how many seconds in all a transaction that fails with this error is tried."""
        if busy:
            return self._timeout
        if not (isinstance(error, exc.DBAPIError) and self._is_unreachable(error)):
            return 0
        if self._reached:
            return self._timeout
        return min(_FIRST_CONTACT_SECONDS, self._timeout)

    def _attempt(self, lock: bytes | None, work: Work[T], commits_sent: list[Connection]) -> T:
        with self._connect() as connection:
            self._reached = True
            self._begin(connection, lock)
            result = work(connection)
            is_users_write = lock is not None and not lock.startswith(HOUSEKEEPING)
            if is_users_write:
                stop_if_cancelled(committing=True)
                commits_sent.append(connection)
            connection.commit()
            if is_users_write:
                _note_committed()
            return result

    def _explain(self, cause: BaseException, *, busy: bool, in_doubt: bool) -> StoreError:
        text = str(cause)
        for secret in self._secrets:
            text = text.replace(secret, "***")
        text = text.strip().partition("\n")[0].rstrip(".")
        if busy:
            problem = f"stayed locked or busy for {self._timeout:g} s"
            remedy = "End whatever holds it, or raise the store's timeout."
        else:
            problem = "could not be used"
            remedy = self.remedy
        outcome = "Nothing was changed."
        if in_doubt:
            outcome = (
                "It failed while committing, so the change is either stored whole or not at all; "
                "calling commit() on the same turn again is safe."
            )
        return StoreError(f"The database {self.key} {problem}: {text}. {outcome} {remedy}")

    def _check_open(self) -> None:
        if self._closed:
            raise StoreError("This store is closed. Create another.")

    def _dispose(self) -> None:
        if self._owned:
            with self._lock:
                self._engine.dispose()

    def _after_fork(self) -> None:
        self._executor = ThreadPoolExecutor(THREADS, "mosaic-store")
        if self._owned:
            self._engine.dispose(close=False)
            return
        # The user's pool holds the parent's connections, and is not ours to reset.
        theirs = self._engine
        self._inherited = theirs  # if it were collected, it would close the parent's connections
        options = theirs.get_execution_options()
        self._engine = Engine(theirs.pool.recreate(), theirs.dialect, theirs.url, execution_options=options)
        self._owned = True
        weakref.finalize(self, self._engine.dispose)
