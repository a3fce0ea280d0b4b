"""Chats in SQL, the same for both databases."""

from __future__ import annotations

import math
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from sqlalchemy import URL, Connection, Engine, and_, or_

from mosaic.basics.caching import BoundedCache
from mosaic.chat.segments import SEGMENT_MESSAGES, Segment
from mosaic.chat.state import ChatState
from mosaic.store import past
from mosaic.store.backend import Backend, ChatInfo, Listed, Slots, StoreCheckout
from mosaic.store.sql import records, tables
from mosaic.store.sql.dialects import open_database
from mosaic.store.sql.reading import ChatRow, Version, fetch, find, is_ancestor, segments_of
from mosaic.store.sql.writing import Writing, add_chat
from mosaic.turns.checkout import MakeCommit

if TYPE_CHECKING:
    from mosaic.search.library import ChatExtent


class SqlBackend(Backend):
    """Its cache has the chats that this process used last. An entry only saves reading, and is checked on every use."""

    caches_indexes = True

    def __init__(self, database: str | URL | Engine, timeout: float, cache_bytes: int) -> None:
        self._database = open_database(database, timeout)
        self._cache: BoundedCache[bytes, Version] = BoundedCache(cache_bytes)
        self.key = self._database.key
        self.runner = self._database

    def checkout(self, chat_id: str) -> StoreCheckout:
        return _SqlCheckout(self, chat_id)

    def chats(self, user: str | None) -> list[str]:
        query, owner = (
            (tables.ALL_NAMES, {}) if user is None else (tables.EXTENTS, {"of_owner": tables.user_digest(user)})
        )
        return list(map(tables.to_text, self._database.read(lambda sql: sql.scalars(query, owner).all())))

    def listing(self, user: str | None, count: int, before: tuple[float, str]) -> list[Listed]:
        columns, (time, digest) = tables.chats.c, before
        query = tables.LISTING.order_by(columns.written_at.desc(), columns.digest.desc()).limit(min(count, 2**62))
        if user is not None:
            query = query.where(columns.user_digest == tables.user_digest(user))
        if time < math.inf:
            is_tied = and_(columns.written_at == time, columns.digest < bytes.fromhex(digest))
            query = query.where(or_(columns.written_at < time, is_tied))
        return list(map(self._listed, self._database.read(lambda sql: sql.execute(query).all())))

    def delete(self, chat_id: str) -> bool:
        found = self._delete(chat_id, lambda _: True)
        self._database.scrub()
        return found

    def expire(self, before: float) -> list[str]:
        idle = self._database.read(lambda sql: sql.scalars(tables.IDLE_CHATS, {"before": before}).all())
        deleted = [
            chat for chat in map(tables.to_text, idle) if self._delete(chat, lambda row: row.written_at < before)
        ]
        self._database.scrub()
        return deleted

    def delete_user(self, user: str) -> list[str]:
        owner = tables.user_digest(user)
        deleted = [chat for chat in self.chats(user) if self._delete(chat, lambda row: row.user_digest == owner)]
        self._database.write(owner, lambda sql: sql.execute(tables.DELETE_USER_SLOTS, {"of_owner": owner}))
        self._database.scrub()
        return deleted

    def history(self, chat_id: str, slot: str) -> list[past.SlotWrite]:
        which = {"by_digest": tables.digest(chat_id), "of_slot": tables.digest(slot)}
        found = self._database.read(lambda sql: sql.scalars(tables.SLOT_HISTORY, which).all())
        with records.decoding():
            return past.slot_writes(slot, found)

    def versions(self, chat_id: str) -> list[ChatState]:
        def read(sql: Connection) -> tuple[Version | None, list[bytes]]:
            row = find(sql, digest := tables.digest(chat_id))
            stored = list(sql.scalars(tables.VERSIONS, {"of_chat": row.id})) if row else []
            return fetch(sql, row, self._cache.get(digest), with_segments=False)() if stored else None, stored

        head, stored = self._database.read(read)
        with records.decoding():
            return past.earlier_versions(head.state, stored) if head else []

    def extents(self, user: str) -> dict[str, ChatExtent]:
        return self._database.read(lambda sql: _extents(sql, user))

    def peek(self, chat_id: str, user: str) -> tuple[int, ChatState] | None:
        def read(sql: Connection) -> tuple[int, ChatState] | None:
            row = find(sql, digest := tables.digest(chat_id))
            head = fetch(sql, row, self._cache.get(digest), with_segments=False)()
            return (row.generation, head.state) if row and head and (head.state.user or "") == user else None

        return self._database.read(read)

    def user_segments(self, user: str) -> list[Segment]:
        return self._database.read(lambda sql: segments_of(sql, tables.user_digest(user)))

    def add_user_segment(
        self, user: str, segment: Segment, after: bytes, outdated: Callable[[dict[str, ChatExtent]], int]
    ) -> bytes | None:
        from mosaic.store.sql import index_cache

        owner = tables.user_digest(user)

        def write(sql: Connection) -> bytes | None:
            headers = index_cache.prune_and_list(sql, owner, segment.key)
            checksums = {header.end: header.checksum for header in headers}
            if checksums.get(segment.start, b"") != after or outdated(_extents(sql, user)):
                return None
            return index_cache.add_segment(sql, owner, segment, headers)

        return self._database.write(owner, write)

    def close(self) -> None:
        self._database.close()
        self._cache.clear()
        vars(self).pop("libraries", None)

    def _listed(self, row: ChatRow) -> Listed:
        chat_id, user, sizes = tables.to_text(row.name), tables.to_text(row.user_name or b""), (row.messages, row.turns)
        if row.messages is None:  # it has had no turn since format 1
            _, state = self.peek(chat_id, user) or (0, ChatState.empty())
            sizes = (len(state.messages), state.turn + 1)
        created, written = (datetime.fromtimestamp(time, UTC) for time in (row.created_at, row.written_at))
        return Listed(row.written_at, row.digest.hex(), ChatInfo(chat_id, user or None, created, written, *sizes))

    def _delete(self, chat_id: str, is_wanted: Callable[[ChatRow], bool]) -> bool:
        digest = tables.digest(chat_id)
        found = False  # kept across attempts, since one whose acknowledgement was lost may have deleted it

        def delete(sql: Connection) -> None:
            nonlocal found
            if row := find(sql, digest):
                found = is_wanted(row)
            if row and found:
                tables.delete_rows(sql, row.id, *tables.OF_A_CHAT)
                sql.execute(tables.DELETE_CHAT, {"of_chat": row.id})
                sql.execute(tables.DELETE_SEGMENTS_AFTER, {"of_owner": digest, "after": 0})
                self._delete_library(sql, tables.to_text(row.user_name or b""))

        self._database.write(digest, delete)
        self._cache.discard(digest)
        return found

    def _delete_library(self, sql: Connection, user: str | None) -> None:
        if user:
            self._database.lock(sql, owner := tables.user_digest(user))
            sql.execute(tables.DELETE_SEGMENTS_AFTER, {"of_owner": owner, "after": 0})
            self._forget_library(user)


class _SqlCheckout(StoreCheckout):
    _backend: SqlBackend

    def __init__(self, backend: SqlBackend, chat_id: str) -> None:
        super().__init__(backend, chat_id)
        self._database, self._cache, self._digest = backend._database, backend._cache, tables.digest(chat_id)
        self._base: Version | None = None
        self._attempts: list[Version] = []
        self._shared: Slots = {}
        self._writing: Connection | None = None
        self._has_erased = False

    def write(self, make_commit: MakeCommit) -> None:
        try:
            self._remember(self._database.write(self._digest, lambda sql: self._write(sql, make_commit)))
        finally:
            self._writing = None
        if self._has_erased:
            self._database.scrub()
        self._base, self._attempts = None, []

    def _read(self) -> ChatState | None:
        def read(sql: Connection) -> Callable[[], Version | None]:
            row = find(sql, self._digest)
            owner = tables.user_digest(self.user) if self.user else row and row.user_digest
            self._shared = _user_slots(sql, owner) if owner else {}
            return fetch(sql, row, self._cache.get(self._digest))

        self._base = self._database.read(read)()
        self._remember(self._base)
        return self._base.state if self._base else None

    def _user_slots(self, user: str) -> Slots:
        if self._writing is None:
            return self._shared
        self._database.lock(self._writing, owner := tables.user_digest(user))
        return _user_slots(self._writing, owner)

    def _write(self, sql: Connection, make_commit: MakeCommit) -> Version:
        row, self._writing = find(sql, self._digest), sql
        for attempt in self._attempts:
            if row and is_ancestor(sql, attempt, row):
                return attempt  # it was committed, and only the acknowledgement was lost
        head = fetch(sql, row, self._nearest(row))()
        commit, shared = self._parted(head.state if head else None, make_commit(head.state if head else None))
        writing = Writing(sql, row or add_chat(sql, self.chat_id), head, commit)
        self._attempts.append(version := writing.write())
        for name, entry in shared.items():
            owner, digest = tables.user_digest(commit.state.user or ""), tables.digest(name)
            sql.execute(tables.DELETE_USER_SLOT, {"of_owner": owner, "by_digest": digest})
            sql.execute(
                tables.user_slots.insert(), {"owner": owner, "digest": digest, "record": records.dump_slot(name, entry)}
            )
        if writing.erases:
            self._has_erased = True
            self._backend._delete_library(sql, commit.state.user)
        self._save_indexes(sql, commit.state)
        return version

    def _save_indexes(self, sql: Connection, state: ChatState) -> None:
        """Keep what compiling has worked out, unless another thread is compiling now."""
        if state.cache.compiled_to < SEGMENT_MESSAGES or state.messages.first or not state.cache._lock.acquire(False):
            return
        try:
            from mosaic.compiler.history.transcript import whole_transcripts

            for transcript in whole_transcripts(state).values():
                if transcript.meter.signature and len(transcript.seen) - transcript.saved_to >= SEGMENT_MESSAGES:
                    from mosaic.store.sql.index_cache import save_transcript

                    save_transcript(sql, self._digest, transcript, state)
        finally:
            state.cache._lock.release()

    def _remember(self, version: Version | None) -> None:
        if version:
            self._cache.put(self._digest, version, version.memory)
        else:
            self._cache.discard(self._digest)

    def _nearest(self, row: ChatRow | None) -> Version | None:
        """The version to catch up from. It must have grown out of the one that was read, or it would seem replaced."""
        base, cached = self._base, self._cache.get(self._digest)
        if base is None:
            return cached
        moved = row is not None and row.token != base.token
        return cached if moved and cached and cached.state.continues(base.state) else base


def _user_slots(sql: Connection, owner: bytes) -> Slots:
    return records.load_slots(sql.scalars(tables.USER_SLOTS, {"of_owner": owner}))


def _extents(sql: Connection, user: str) -> dict[str, ChatExtent]:
    from mosaic.search.library import ChatExtent

    rows = sql.execute(tables.EXTENTS, {"of_owner": tables.user_digest(user)}).all()
    return {tables.to_text(name): ChatExtent(generation, end) for name, generation, end in rows}
