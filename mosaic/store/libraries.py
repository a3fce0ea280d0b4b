"""Keeping the libraries of a store's users in step with their chats."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

from mosaic.basics.caching import BoundedCache, Guarded
from mosaic.chat.segments import SEGMENT_MESSAGES, Segment, usable_dumps
from mosaic.compiler.history.stored import version_key
from mosaic.errors import StoreError
from mosaic.search.library import ChatExtent, Library
from mosaic.store.backend import Backend

_CACHED_MESSAGES = 200_000
_LEAST_WEIGHT = 50  # in messages: what even a tiny library takes of the cache


class _CachedLibrary(Guarded):
    """One user's library in this process, and how much of it the database has."""

    def __init__(self) -> None:
        super().__init__()
        self._forget()

    def _forget(self) -> None:
        self.library: Library | None = None
        self.saved_documents = 0
        self.last_checksum = b""  # of the database's segment that ends at `saved_documents`
        self.outdated_spans = 0  # at the last search


class Libraries:
    """The libraries of the users who searched their chats most recently."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._cache: BoundedCache[str, _CachedLibrary] = BoundedCache(_CACHED_MESSAGES)

    def forget(self, user: str) -> None:
        self._cache.discard(user)

    @contextmanager
    def opened(self, user: str, chat_id: str) -> Iterator[tuple[Library, NDArray[np.bool_]]]:
        """The user's library, up to date for all chats but `chat_id`, and the passages that must not be shown."""
        cached = self._cache.setdefault(user, _CachedLibrary)
        with cached._lock:
            extents = self._backend.extents(user)
            try:
                library = self._catch_up(cached, user, extents, chat_id)
            except BaseException:
                cached._forget()
                raise
            self._cache.put(user, cached, max(len(library), _LEAST_WEIGHT))
            extents.pop(chat_id, None)
            yield library, library.hidden(extents)
            if self._backend.caches_indexes and len(library) - cached.saved_documents >= SEGMENT_MESSAGES:
                with suppress(StoreError):  # it only saves time, and the database may be read-only
                    self._save(cached, user, library)

    def _catch_up(self, cached: _CachedLibrary, user: str, extents: dict[str, ChatExtent], chat_id: str) -> Library:
        """Add what is new in the user's other chats. `extents` is updated for a chat that has moved on meanwhile."""
        library = cached.library
        if library is None or library.count_outdated(extents) > cached.outdated_spans:  # it may hold erased text
            library = self._load(cached, user)
        changed = [chat for chat, extent in extents.items() if chat != chat_id and library.lacks(chat, extent)]
        for chat in changed:
            if found := self._backend.peek(chat, user):
                generation, state = found
                library.add(chat, generation, state.messages)
                extents[chat] = ChatExtent(generation, state.messages.end)
        cached.outdated_spans = library.count_outdated(extents)
        return library

    def _load(self, cached: _CachedLibrary, user: str) -> Library:
        key = version_key()
        segments = self._backend.user_segments(user)
        dumps, end = usable_dumps(segments, key)
        checksums = {segment.end: segment.checksum for segment in segments if segment.key == key}
        cached.library = Library.load(dumps)
        cached.saved_documents = end
        cached.last_checksum = checksums.get(end, b"")
        return cached.library

    def _save(self, cached: _CachedLibrary, user: str, library: Library) -> None:
        start = cached.saved_documents
        segment = Segment.encode(version_key(), start, len(library), library.dump(start))
        count_outdated = partial(library.count_outdated, since=start)
        checksum = self._backend.add_user_segment(user, segment, cached.last_checksum, count_outdated)
        if checksum is None:  # another worker was first, and the next search reads what that one stored
            cached._forget()
        else:
            cached.saved_documents = len(library)
            cached.last_checksum = checksum
