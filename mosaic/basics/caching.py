"""The one bounded cache, and the fork-safe lock under it. Pure functions use `functools.lru_cache` instead."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from operator import attrgetter, itemgetter
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache

_owners: WeakValueDictionary[int, Guarded] = WeakValueDictionary()
_forking = threading.RLock()
_held: list[Guarded] = []

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Guarded:
    """An object with a lock. If another thread holds it at a fork, the child gets a new one and is told to `_forget`.

    A fork waits for an object that is `_held_across_forks` instead, and so finds it in one piece.
    """

    _held_across_forks = False

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _owners[id(self)] = self

    def _forget(self) -> None:
        """Drop what that thread may have left half done."""

    def _before_fork(self) -> None:
        """Runs in the parent, if the lock is held across the fork."""

    def _after_fork(self) -> None:
        """Runs in the child, if the lock was held across the fork."""


def _living() -> list[Guarded]:
    return [owner for reference in _owners.valuerefs() if (owner := reference()) is not None]


def _prepare() -> None:
    _forking.acquire()
    for owner in filter(attrgetter("_held_across_forks"), _living()):
        owner._lock.acquire()
        _held.append(owner)
        owner._before_fork()


def _resume() -> None:
    while _held:
        _held.pop()._lock.release()
    _forking.release()


def _resume_in_child() -> None:
    for owner in _living():
        if owner._lock.acquire(blocking=False):
            owner._lock.release()
        else:
            owner._lock = threading.RLock()
            owner._forget()
    for owner in _held:
        owner._after_fork()
    _resume()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_prepare, after_in_parent=_resume, after_in_child=_resume_in_child)


class BoundedCache(Guarded, Generic[K, V]):
    """The most recently used values, up to a total weight. It is safe to share between threads, and to fork."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity = capacity
        self._forget()

    def get(self, key: K) -> V | None:
        with self._lock:
            found = self._entries.get(key)
        return found[0] if found else None

    def put(self, key: K, value: V, weight: int = 1) -> V:
        """Keep a value. One that is heavier than the whole cache stays alone, until the next is put."""
        with self._lock:
            if self._capacity:
                self._entries[key] = (value, min(weight, self._capacity))
        return value

    def setdefault(self, key: K, create: Callable[[], V]) -> V:
        with self._lock:
            try:
                return self._entries[key][0]
            except KeyError:
                pass
            return self.put(key, create())

    def discard(self, key: K) -> None:
        with self._lock:
            self._entries.pop(key, None)

    def clear(self) -> None:
        with self._lock:
            self._forget()

    @property
    def size(self) -> int:
        return len(self._entries)

    def _forget(self) -> None:
        self._entries: LRUCache[K, tuple[V, int]] = LRUCache(self._capacity, itemgetter(1))
