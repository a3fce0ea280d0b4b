"""A user's memories in SQL. A turn reads one row of them, unless they have changed since this process read them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import Connection, LargeBinary, bindparam, select

from mosaic.basics.caching import BoundedCache
from mosaic.chat.extents import ChatExtent
from mosaic.chat.memories import NO_MEMORIES, UserMemories
from mosaic.chat.packs import dumped, loaded
from mosaic.chat.saved_memories import (
    dump_forgotten,
    dump_memory,
    dump_quoting,
    load_forgotten,
    load_memory,
    load_quoting,
)
from mosaic.chat.snapshot import FAULTS
from mosaic.errors import StoreError
from mosaic.store.erasures import ErasureCounts, Subjects
from mosaic.store.memory_records import Bookmark, MemoryRecords
from mosaic.store.sql import erasing, records, tables
from mosaic.store.sql.reading import find_chat, user_of

_BYTES_PER_NOTE = 2000  # in this process, with its line and its vector
_KEYS_IN_A_STATEMENT = 500
_QUOTING_ID = "quoting"  # of the one row that lists the chats which quote others
_NEVER = 0.0

_owner = bindparam("of_owner", type_=LargeBinary)
_versions = tables.memory_versions
_VERSION = select(_versions.c.token, _versions.c.changed_at).where(_versions.c.owner == _owner)
_DELETE_VERSION = _versions.delete().where(_versions.c.owner == _owner)

_notes = tables.memories
_NOTES = select(_notes.c.record).where(_notes.c.owner == _owner)
_DELETE_NOTE = _notes.delete().where(_notes.c.owner == _owner, _notes.c.id == bindparam("of_id"))

_bookmarks = tables.bookmarks
_BOOKMARKS = select(_bookmarks.c.ordinal, _bookmarks.c.record).where(
    _bookmarks.c.owner == _owner, _bookmarks.c.ordinal.in_(bindparam("ordinals", expanding=True))
)
_DELETE_BOOKMARK = _bookmarks.delete().where(_bookmarks.c.owner == _owner, _bookmarks.c.ordinal == bindparam("at"))


class _Cached(NamedTuple):
    token: int
    memories: UserMemories


MemoriesCache = BoundedCache[bytes, _Cached]
"""The memories of the users who were served last, by each user's digest."""


class SqlMemoryRecords(MemoryRecords):
    """One user's records on a connection. To write, hold the user's lock."""

    def __init__(self, sql: Connection, user: str, cache: MemoriesCache) -> None:
        self._sql = sql
        self._user = user
        self._owner = tables.user_digest(user)
        self._cache = cache

    def read(self) -> UserMemories:
        version = self._sql.execute(_VERSION, {"of_owner": self._owner}).first()
        if version is None:
            self._cache.discard(self._owner)
            return NO_MEMORIES
        cached = self._cache.get(self._owner)
        if cached and cached.token == version.token:
            return cached.memories
        stored = self._sql.scalars(_NOTES, {"of_owner": self._owner}).all()
        try:
            memories = _loaded(list(map(loaded, stored)), version.changed_at)
        except FAULTS as error:
            raise StoreError(
                "This user's memories are corrupt in the database. Restore it from a backup, or delete the user."
            ) from error
        self._keep(version.token, memories)
        return memories

    def _write(self, old: UserMemories, new: UserMemories) -> None:
        changed = {note.id: dump_memory(note) for note in new.notes.values() if old.notes.get(note.id) is not note}
        for memory_id, messages in new.forgotten.items():
            if old.forgotten.get(memory_id) != messages:
                changed[memory_id] = dump_forgotten(memory_id, messages)
        if new.quoting != old.quoting:
            changed[_QUOTING_ID] = dump_quoting(new.quoting)
        outdated = (old.notes.keys() - new.notes.keys()) | changed.keys()
        if outdated:
            self._sql.execute(_DELETE_NOTE, [{"of_owner": self._owner, "of_id": key} for key in outdated])
        if changed:
            rows = [{"owner": self._owner, "id": key, "record": dumped(record)} for key, record in changed.items()]
            self._sql.execute(_notes.insert(), rows)

        token = tables.new_token()  # random, so that what a failed transaction has cached is never taken for current
        self._sql.execute(_DELETE_VERSION, {"of_owner": self._owner})
        changed_at = new.changed_at.timestamp() if new.changed_at else _NEVER
        version = {"owner": self._owner, "token": token, "changed_at": changed_at}
        self._sql.execute(_versions.insert(), version)
        self._keep(token, new)

    def bookmarks(self, ordinals: Collection[int]) -> dict[int, Bookmark]:
        found = {}
        remaining = iter(ordinals)
        while some := list(islice(remaining, _KEYS_IN_A_STATEMENT)):
            for ordinal, record in self._sql.execute(_BOOKMARKS, {"of_owner": self._owner, "ordinals": some}):
                bookmark = Bookmark(*loaded(record))
                found[ordinal] = bookmark._replace(edited=tuple(bookmark.edited))
        return found

    def set_bookmarks(self, bookmarks: Mapping[int, Bookmark | None]) -> None:
        for ordinal, bookmark in bookmarks.items():
            self._sql.execute(_DELETE_BOOKMARK, {"of_owner": self._owner, "at": ordinal})
            if bookmark is not None:
                row = {"owner": self._owner, "ordinal": ordinal, "record": dumped(list(bookmark))}
                self._sql.execute(_bookmarks.insert(), row)

    def erasure_counts(self, chat_id: str) -> ErasureCounts:
        subjects = Subjects.of(chat_id, self._user)
        return subjects.counts_in(erasing.counts(self._sql, subjects))

    def extent(self, chat_id: str) -> ChatExtent | None:
        row = find_chat(self._sql, tables.digest(chat_id))
        if row is None or user_of(row) != self._user:
            return None
        return ChatExtent(chat_id, row.ordinal, row.revision, row.message_end, records.load_cuts(row.cuts), None)

    def _keep(self, token: int, memories: UserMemories) -> None:
        size = (1 + len(memories.notes) + len(memories.forgotten)) * _BYTES_PER_NOTE
        self._cache.put(self._owner, _Cached(token, memories), size)


def _loaded(stored: list[dict[str, Any]], changed_at: float) -> UserMemories:
    notes = sorted([load_memory(record) for record in stored if "text" in record], key=attrgetter("created_at", "id"))
    forgotten = [load_forgotten(record) for record in stored if "messages" in record]
    return UserMemories(
        notes={note.id: note for note in notes},
        forgotten={each.id: each.messages for each in forgotten},
        changed_at=None if changed_at == _NEVER else datetime.fromtimestamp(changed_at, UTC),
        quoting=next((load_quoting(record) for record in stored if "quoting" in record), {}),
    )
