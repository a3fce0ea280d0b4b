"""Keeping the libraries of a store's users in step with their chats, at a cost in proportion to what has changed."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mosaic.basics.caching import BoundedCache, Guarded
from mosaic.chat.extents import ChatExtent, UserChanges, group_of, ordinals_in
from mosaic.chat.segments import SEGMENT_MESSAGES, Segment, usable_dumps
from mosaic.compiler.history.stored import version_key
from mosaic.errors import CorruptChatError, StoreError
from mosaic.search.library import Library
from mosaic.search.library_view import LibraryView
from mosaic.store.backend import Backend
from mosaic.store.erasures import user_subject

_LEAST_MEMORY = 20_000  # what even a tiny library takes
_FEW_GONE = 1000  # documents, which are never worth loading a library afresh

_logger = logging.getLogger("mosaic.store")


class Libraries:
    """The libraries of the users who searched their chats most recently."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._cache: BoundedCache[str, UserLibrary] = BoundedCache(backend.cache_bytes)

    def forget(self, user: str) -> None:
        self._cache.discard(user)

    def caught_up(self, user: str, without: str | None = None) -> UserLibrary:
        """The user's library, up to date for all chats but the one with the id `without`."""
        library = self._cache.setdefault(user, lambda: UserLibrary(self._backend, user))
        library.catch_up(without)
        return self._cache.put(user, library, library.memory)


class UserLibrary(Guarded):
    """One user's library in this process."""

    def __init__(self, backend: Backend, user: str) -> None:
        super().__init__()
        self._backend = backend
        self._user = user
        self._forget()

    def _forget(self) -> None:
        self._library = Library()
        self._erasures: int | None = None  # of the user, when the library was loaded
        self._latest_change = 0
        self._gone_when_loaded = 0
        self._extents: dict[int, ChatExtent] = {}
        self._ordinals: dict[str, int] = {}
        self._behind: set[int] = set()  # the ordinals of the chats that have messages to add
        self._unsaved: Counter[int] = Counter()  # by group, the documents that this process has added

    @property
    def memory(self) -> int:
        """Roughly how many bytes it takes."""
        return _LEAST_MEMORY + self._library.memory

    @property
    def version(self) -> tuple[int | None, int]:
        """How often the user was erased, and the number of the latest change since."""
        return self._erasures, self._latest_change

    @contextmanager
    def viewed(self, without: str | None = None) -> Iterator[LibraryView]:
        """The chats but the one with the id `without`, to search inside a `with` block."""
        with self._lock:
            if self._erasures is None:  # another thread has failed to catch up
                self.catch_up(without)
            yield LibraryView(self._library, self._extents, self._ordinals.get(without or "", 0))

    def catch_up(self, without: str | None) -> None:
        """Drop what is gone, and add what is new. The chat `without` is not searched, so its additions can wait."""
        with self._lock:
            try:
                self._read_changes()
                self._add_messages(self._behind - {self._ordinals.get(without or "")})
            except BaseException:
                self._forget()
                raise
            for group, unsaved in list(self._unsaved.items()):
                if unsaved >= SEGMENT_MESSAGES:
                    del self._unsaved[group]
                    self._save(group)

    def _read_changes(self) -> None:
        changes = self._backend.changes(self._user, self._latest_change)
        newly_gone = self._library.gone - self._gone_when_loaded
        is_wasteful = newly_gone > max(len(self._library) // 4, _FEW_GONE)
        if changes.erasures == self._erasures and changes.latest >= self._latest_change and not is_wasteful:
            self._follow(changes)
            return
        self._load()
        lacking: Counter[int] = Counter()
        for ordinal in self._behind:
            lacking[group_of(ordinal)] += self._library.count_lacking(self._extents[ordinal])
        # Loading what has just been stored is far quicker than indexing it twice.
        saved = [self._save(group) for group, count in lacking.items() if count >= SEGMENT_MESSAGES]
        if any(saved):
            self._load()

    def _load(self) -> None:
        """Start afresh from the stored segments."""
        self._forget()
        subject = user_subject(self._user)
        erasures = self._backend.erasure_counts([subject]).get(subject, 0)
        by_key = defaultdict(list)
        for segment in self._backend.user_segments(self._user):
            by_key[segment.key].append(segment)
        # Read after the segments, so that no chat in them is newer than its extent.
        changes = self._backend.changes(self._user, 0)
        if changes.erasures == erasures:  # or else the segments' ordinals are of other chats
            keys = map(_key_of, sorted({group_of(extent.ordinal) for extent in changes.changed}))
            self._library = Library.load([usable_dumps(by_key[key], key)[0] for key in keys])
        self._erasures = changes.erasures
        self._follow(changes)
        self._gone_when_loaded = self._library.gone

    def _follow(self, changes: UserChanges) -> None:
        """Drop what these changes have removed, and note which chats have messages to add."""
        self._latest_change = changes.latest
        for ordinal in changes.deleted:
            self._library.remove(ordinal)
            self._behind.discard(ordinal)
            if extent := self._extents.pop(ordinal, None):
                del self._ordinals[extent.chat]
        for extent in changes.changed:
            self._extents[extent.ordinal] = extent
            self._ordinals[extent.chat] = extent.ordinal
            self._library.drop_changed(extent)
            if self._library.count_lacking(extent) > 0:
                self._behind.add(extent.ordinal)

    def _add_messages(self, ordinals: set[int]) -> None:
        for ordinal in sorted(ordinals):
            size = len(self._library)
            self._add_chat(self._library, self._extents[ordinal])
            self._behind.discard(ordinal)
            self._unsaved[group_of(ordinal)] += len(self._library) - size

    def _add_chat(self, library: Library, known: ChatExtent) -> None:
        """Add what a library lacks of a chat. A corrupt chat is left out until it changes, and fails no other."""
        try:
            found = self._backend.peek(known.chat, self._user)
            if found is None:
                return
            extent, state = found
            if extent.ordinal == known.ordinal:  # or else it was deleted meanwhile, and its id was used again
                library.add(extent, state.messages)
        except CorruptChatError as error:
            library.remove(known.ordinal)
            _logger.warning("A search of the user's chats leaves one out. %s", error)

    def _save(self, group: int) -> bool:
        """Add to a group's stored index what that lacks, and say whether there was enough to be worth it."""
        if not self._backend.caches_indexes:
            return False
        with suppress(StoreError):  # it only saves time, and the database may be read-only
            return self._extend_stored(group)
        return False

    def _extend_stored(self, group: int) -> bool:
        key = _key_of(group)
        segments = self._backend.user_segments(self._user, group)
        dumps, start = usable_dumps(segments, key)
        library = Library.load([dumps])
        extents = [self._extents[ordinal] for ordinal in ordinals_in(group) if ordinal in self._extents]
        for extent in extents:
            library.drop_changed(extent)
        if library.gone > len(library) // 2:
            library = Library()
            start = 0
        behind = [extent for extent in extents if library.count_lacking(extent) > 0]
        if sum(map(library.count_lacking, behind)) < SEGMENT_MESSAGES:  # another worker was first
            return False
        for extent in behind:
            self._add_chat(library, extent)
        if len(library) == start:
            return False

        def is_outdated(changes: UserChanges) -> bool:
            """Whether anything in the group has been erased since it was read, and so must not be stored."""
            if changes.erasures != self._erasures or any(group_of(ordinal) == group for ordinal in changes.deleted):
                return True
            return any(map(library.is_outdated_by, changes.changed))

        previous = next((old.checksum for old in segments if (old.key, old.end) == (key, start)), b"")
        segment = Segment.encode(key, start, len(library), library.dump(start))
        self._backend.add_user_segment(self._user, segment, previous, self._latest_change, is_outdated)
        return True


def _key_of(group: int) -> str:
    return f"{version_key()} {group}"
