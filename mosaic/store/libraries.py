"""Keeping the libraries of a store's users in step with their chats."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

from mosaic.basics.caching import BoundedCache, Guarded
from mosaic.chat.volumes import VOLUME_MESSAGES, Volume, unbroken
from mosaic.compiler.history.stored import edition
from mosaic.errors import StoreError
from mosaic.search.library import Library, Mark
from mosaic.store.backend import Backend

_CACHED_MESSAGES = 200_000
_LEAST_WEIGHT = 50


class _Held(Guarded):
    """One user's library in this process, and how much of it the database has, under which seal."""

    def __init__(self) -> None:
        super().__init__()
        self._forget()

    def _forget(self) -> None:
        self.library: Library | None = None
        self.stored, self.seal, self.outdated = 0, b"", 0


class Libraries:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._held: BoundedCache[str, _Held] = BoundedCache(_CACHED_MESSAGES)

    def forget(self, user: str) -> None:
        self._held.discard(user)

    @contextmanager
    def opened(self, user: str, chat_id: str) -> Iterator[tuple[Library, NDArray[np.bool_]]]:
        """The user's library, up to date for all chats but this one, and the passages that must not be shown."""
        held = self._held.setdefault(user, _Held)
        with held._lock:
            marks = self._backend.marks(user)
            try:
                library = self._caught_up(held, user, marks, chat_id)
            except BaseException:
                held._forget()
                raise
            self._held.put(user, held, max(len(library), _LEAST_WEIGHT))
            marks.pop(chat_id, None)
            yield library, library.hidden(marks)
            if len(library) - held.stored >= VOLUME_MESSAGES:
                with suppress(StoreError):  # it only saves time, and the database may be read-only
                    self._store(held, user, library)

    def _caught_up(self, held: _Held, user: str, marks: dict[str, Mark], chat_id: str) -> Library:
        if held.library is None or held.library.outdated(marks) > held.outdated:  # it may hold erased text
            volumes = self._backend.user_volumes(user)
            parts, held.stored = unbroken(volumes, edition())
            held.seal = next((v.seal for v in volumes if (v.key, v.end) == (edition(), held.stored)), b"")
            held.library = Library(parts)
        library = held.library
        for chat in [chat for chat, mark in marks.items() if chat != chat_id and library.lacks(chat, mark)]:
            if found := self._backend.peek(chat, user):
                library.add(chat, found[0], found[1].messages)
                marks[chat] = Mark(found[0], found[1].messages.end)
        held.outdated = library.outdated(marks)
        return library

    def _store(self, held: _Held, user: str, library: Library) -> None:
        if self._backend.keeps_volumes:
            volume = Volume.of(edition(), held.stored, len(library), library.contents(held.stored))
            seal = self._backend.shelve(user, volume, held.seal, partial(library.outdated, since=held.stored))
            held.stored, held.seal = len(library), seal or b""
            if seal is None:  # another worker was first, and the next search reads what that one stored
                held._forget()
