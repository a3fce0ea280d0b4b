"""Transactions that wait, retry and fail clearly, and stay off the event loop. Subclasses add each database's ways."""

from __future__ import annotations

import asyncio
import random
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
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
_SCHEMA_LOCK = b"mosaic:tables"
_FIRST_CONTACT_SECONDS = 2  # a database that never answered is more likely misnamed than restarting
_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.25
_jitter = random.SystemRandom()  # leaves the application's seeded sequence alone


class _Gate:
    """Decides which came first: the caller's cancellation or the worker's COMMIT."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.cancelled = False
        self.committing = False


_gate: ContextVar[_Gate | None] = ContextVar("mosaic_gate", default=None)


async def run_in_thread(executor: Executor, work: Callable[[], T]) -> T:
    gate, context = _Gate(), copy_context()
    context.run(_gate.set, gate)
    future = executor.submit(context.run, work)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        with gate.lock:
            gate.cancelled = True
        if gate.committing:  # too late to stop, so at least let the caller find the outcome settled
            with suppress(Exception):
                await asyncio.wrap_future(future)
        raise


def stop_if_cancelled(*, committing: bool = False) -> None:
    """Called by the work before each attempt, and at its last chance to roll back."""
    if gate := _gate.get():
        with gate.lock:
            if gate.cancelled:
                raise CancelledError
            gate.committing = committing


class Database(Runner, Guarded, ABC):
    remedy: str

    def __init__(self, engine: Engine, key: str, timeout: float, *, owned: bool, secrets: list[str]) -> None:
        super().__init__()
        self.key = key
        self._engine = engine
        self._timeout = timeout
        self._owned = owned
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._reached = self._ready = self._closed = False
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
        """Get deleted text out of the database's log, where that can be done."""

    async def run(self, work: Callable[[], T]) -> T:
        self._check_open()
        return await run_in_thread(self._executor, work)

    def close(self) -> None:
        self._closed = True
        self._executor.shutdown(wait=False)
        self._dispose()

    @abstractmethod
    def _connect(self) -> AbstractContextManager[Connection]: ...

    @abstractmethod
    def _begin(self, connection: Connection, lock: bytes | None) -> None: ...

    @abstractmethod
    def _is_busy(self, error: BaseException) -> bool:
        """Whether the driver's error says that others are in the way."""

    def _is_unreachable(self, error: exc.DBAPIError) -> bool:
        return error.connection_invalidated

    def _prepare(self) -> None:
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
        start, pause = time.monotonic(), _FIRST_PAUSE
        commits_sent: list[Connection] = []
        while True:
            self._check_open()
            stop_if_cancelled()
            try:
                return self._attempt(lock, work, commits_sent)
            except exc.SQLAlchemyError as error:
                cause = getattr(error, "orig", None) or error
                busy = isinstance(error, exc.TimeoutError) or self._is_busy(cause)
                lost = isinstance(error, exc.DBAPIError) and self._is_unreachable(error)
                patience = self._timeout if busy or (lost and self._reached) else lost * _FIRST_CONTACT_SECONDS
                if time.monotonic() - start >= min(patience, self._timeout):
                    failure = self._explain(cause, busy=busy, in_doubt=bool(commits_sent))
                    break
            time.sleep(_jitter.uniform(0, pause))
            pause = pause if busy else min(pause * 2, _LONGEST_PAUSE)
        raise failure  # outside the handler, so that no exception that might quote a password is chained to it

    def _attempt(self, lock: bytes | None, work: Work[T], commits_sent: list[Connection]) -> T:
        with self._connect() as connection:
            self._reached = True
            self._begin(connection, lock)
            result = work(connection)
            if lock and not lock.startswith(b"mosaic:"):  # a chat's or a user's, and no housekeeping
                stop_if_cancelled(committing=True)
                commits_sent.append(connection)
            connection.commit()
            return result

    def _explain(self, cause: BaseException, *, busy: bool, in_doubt: bool) -> StoreError:
        text = str(cause)
        for secret in self._secrets:
            text = text.replace(secret, "***")
        text = text.strip().partition("\n")[0].rstrip(".")
        problem = f"stayed locked or busy for {self._timeout:g} s" if busy else "could not be used"
        remedy = "End whatever holds it, or raise the store's timeout." if busy else self.remedy
        outcome = (
            "It failed while committing, so the change is either stored whole or not at all; "
            "calling commit() on the same turn again is safe."
            if in_doubt
            else "Nothing was changed."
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
        self._inherited = theirs = self._engine
        options = theirs.get_execution_options()
        self._engine = Engine(theirs.pool.recreate(), theirs.dialect, theirs.url, execution_options=options)
        self._owned = True
        weakref.finalize(self, self._engine.dispose)
