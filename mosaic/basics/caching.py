"""The one bounded cache, and the fork-safe lock under it. Pure functions use `functools.lru_cache` instead."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from operator import attrgetter, itemgetter
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache

_instances: WeakValueDictionary[int, Guarded] = WeakValueDictionary()
_forking = threading.RLock()
_locked_for_fork: list[Guarded] = []

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Guarded:
    """An object with a lock that is safe to fork.

    If another thread holds the lock at a fork, the child process gets a new lock, and `_forget` is called there. A
    subclass that sets `_held_across_forks` makes the fork wait for the lock instead, so the child finds it whole.
    """

    _held_across_forks = False

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _instances[id(self)] = self

    def _forget(self) -> None:
        """Runs in the child, if another thread held the lock at the fork. Drop what it may have left half done."""

    def _before_fork(self) -> None:
        """Runs in the parent, if the lock is held across the fork."""

    def _after_fork(self) -> None:
        """Runs in the child, if the lock was held across the fork."""


def _living() -> list[Guarded]:
    instances = (reference() for reference in _instances.valuerefs())
    return [guarded for guarded in instances if guarded is not None]


def _lock_before_fork() -> None:
    _forking.acquire()
    for guarded in filter(attrgetter("_held_across_forks"), _living()):
        guarded._lock.acquire()
        _locked_for_fork.append(guarded)
        guarded._before_fork()


def _unlock_after_fork() -> None:
    while _locked_for_fork:
        _locked_for_fork.pop()._lock.release()
    _forking.release()


def _recover_in_child() -> None:
    for guarded in _living():
        if guarded._lock.acquire(blocking=False):
            guarded._lock.release()
        else:
            guarded._lock = threading.RLock()
            guarded._forget()
    for guarded in _locked_for_fork:
        guarded._after_fork()
    _unlock_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock_before_fork, after_in_parent=_unlock_after_fork, after_in_child=_recover_in_child)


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
        """The value under `key`. If there is none, `create` makes it, while other threads wait."""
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
        # Each entry is a value and its weight.
        self._entries: LRUCache[K, tuple[V, int]] = LRUCache(self._capacity, getsizeof=itemgetter(1))
