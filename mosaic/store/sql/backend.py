"""Chats in SQL, the same for both databases."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from sqlalchemy import URL, Connection, Engine, and_, or_

from mosaic.basics.caching import BoundedCache
from mosaic.chat.segments import SEGMENT_MESSAGES, Segment
from mosaic.chat.state import ChatState
from mosaic.store import past
from mosaic.store.backend import Backend, ChatInfo, Listed, ListPlace, Slots, StoreCheckout
from mosaic.store.sql import records, tables
from mosaic.store.sql.dialects import open_database
from mosaic.store.sql.reading import ChatRow, Revision, fetch, find_chat, is_ancestor, segments_of
from mosaic.store.sql.writing import CommitWriter, add_chat
from mosaic.turns.checkout import MakeCommit

if TYPE_CHECKING:
    from mosaic.search.library import ChatExtent

_MOST_ROWS = 2**62  # a LIMIT must fit in 64 bits


class SqlBackend(Backend):
    """Chats in a database, with a cache of those used last. A cached chat is checked against its row on every use."""

    caches_indexes = True

    def __init__(self, database: str | URL | Engine, timeout: float, cache_bytes: int) -> None:
        self._database = open_database(database, timeout)
        self._cache: BoundedCache[bytes, Revision] = BoundedCache(cache_bytes)
        self.key = self._database.key
        self.runner = self._database

    def checkout(self, chat_id: str) -> StoreCheckout:
        return _SqlCheckout(self, chat_id)

    def chats(self, user: str | None) -> list[str]:
        def read(sql: Connection) -> Sequence[bytes]:
            if user is None:
                return sql.scalars(tables.ALL_NAMES).all()
            return sql.scalars(tables.EXTENTS, {"of_owner": tables.user_digest(user)}).all()

        return list(map(tables.to_text, self._database.read(read)))

    def listing(self, user: str | None, count: int, before: ListPlace | None) -> list[Listed]:
        columns = tables.chats.c
        query = tables.LISTING.order_by(columns.written_at.desc(), columns.digest.desc()).limit(min(count, _MOST_ROWS))
        if user is not None:
            query = query.where(columns.user_digest == tables.user_digest(user))
        if before is not None:
            is_tied = and_(columns.written_at == before.written_at, columns.digest < bytes.fromhex(before.tiebreak))
            query = query.where(or_(columns.written_at < before.written_at, is_tied))
        rows = self._database.read(lambda sql: sql.execute(query).all())
        return [self._listed(row) for row in rows]

    def delete(self, chat_id: str) -> bool:
        found = self._delete_if(chat_id, lambda _: True)
        self._database.scrub()
        return found

    def expire(self, before: float) -> list[str]:
        names = self._database.read(lambda sql: sql.scalars(tables.IDLE_CHATS, {"before": before}).all())
        deleted = []
        for chat_id in map(tables.to_text, names):
            if self._delete_if(chat_id, lambda row: row.written_at < before):  # it may have had a turn since
                deleted.append(chat_id)
        self._database.scrub()
        return deleted

    def delete_user(self, user: str) -> list[str]:
        owner = tables.user_digest(user)
        deleted = []
        for chat_id in self.chats(user):
            if self._delete_if(chat_id, lambda row: row.user_digest == owner):
                deleted.append(chat_id)
        self._database.write(owner, lambda sql: sql.execute(tables.DELETE_USER_SLOTS, {"of_owner": owner}))
        self._database.scrub()
        return deleted

    def history(self, chat_id: str, slot: str) -> list[past.SlotWrite]:
        which = {"by_digest": tables.digest(chat_id), "of_slot": tables.digest(slot)}
        found = self._database.read(lambda sql: sql.scalars(tables.SLOT_HISTORY, which).all())
        with records.decoding():
            return past.slot_writes(slot, found)

    def versions(self, chat_id: str) -> list[ChatState]:
        def read(sql: Connection) -> tuple[Revision | None, list[bytes]]:
            row = find_chat(sql, tables.digest(chat_id))
            if row is None:
                return None, []
            stored = list(sql.scalars(tables.VERSIONS, {"of_chat": row.id}))
            if not stored:
                return None, []
            return self._read_without_caching(sql, row), stored

        head, stored = self._database.read(read)
        if head is None:
            return []
        with records.decoding():
            return past.earlier_versions(head.state, stored)

    def extents(self, user: str) -> dict[str, ChatExtent]:
        return self._database.read(lambda sql: _extents(sql, user))

    def peek(self, chat_id: str, user: str) -> tuple[int, ChatState] | None:
        def read(sql: Connection) -> tuple[int, ChatState] | None:
            row = find_chat(sql, tables.digest(chat_id))
            if row is None:
                return None
            head = self._read_without_caching(sql, row)
            if head is None or (head.state.user or "") != user:
                return None
            return row.generation, head.state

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
        self._forget_all_libraries()

    def _read_without_caching(self, sql: Connection, row: ChatRow) -> Revision | None:
        build = fetch(sql, row, self._cache.get(row.digest), with_segments=False)
        return build()

    def _listed(self, row: ChatRow) -> Listed:
        chat_id = tables.to_text(row.name)
        user = tables.to_text(row.user_name or b"")
        messages, turns = row.messages, row.turns
        if messages is None:  # it has had no turn since format 1, which did not store these counts
            _, state = self.peek(chat_id, user) or (0, ChatState.empty())
            messages = len(state.messages)
            turns = state.turn + 1
        info = ChatInfo(
            id=chat_id,
            user=user or None,
            created_at=datetime.fromtimestamp(row.created_at, UTC),
            updated_at=datetime.fromtimestamp(row.written_at, UTC),
            messages=messages,
            turns=turns,
        )
        return Listed(ListPlace(row.written_at, row.digest.hex()), info)

    def _delete_if(self, chat_id: str, condition: Callable[[ChatRow], bool]) -> bool:
        """Delete a chat if its row, read under its lock, meets the condition. Say whether it was deleted."""
        digest = tables.digest(chat_id)
        is_deleted = False  # kept across attempts, since one whose acknowledgement was lost may have deleted it

        def delete(sql: Connection) -> None:
            nonlocal is_deleted
            row = find_chat(sql, digest)
            if row is None:
                return
            is_deleted = condition(row)
            if is_deleted:
                tables.delete_rows(sql, row.id, *tables.OF_A_CHAT)
                sql.execute(tables.DELETE_CHAT, {"of_chat": row.id})
                sql.execute(tables.DELETE_SEGMENTS_AFTER, {"of_owner": digest, "after": 0})
                self._delete_library(sql, tables.to_text(row.user_name or b""))

        self._database.write(digest, delete)
        self._cache.discard(digest)
        return is_deleted

    def _delete_library(self, sql: Connection, user: str | None) -> None:
        """Delete a user's library, which holds a copy of the text of the user's chats."""
        if not user:
            return
        owner = tables.user_digest(user)
        self._database.lock(sql, owner)
        sql.execute(tables.DELETE_SEGMENTS_AFTER, {"of_owner": owner, "after": 0})
        self._forget_library(user)


class _SqlCheckout(StoreCheckout):
    _backend: SqlBackend

    def __init__(self, backend: SqlBackend, chat_id: str) -> None:
        super().__init__(backend, chat_id)
        self._database = backend._database
        self._cache = backend._cache
        self._digest = tables.digest(chat_id)
        self._base: Revision | None = None  # the chat as it was read
        self._user_slots_read: Slots = {}
        self._attempts: list[Revision] = []  # what earlier tries wrote, of which one may have been committed
        self._write_connection: Connection | None = None
        self._has_erased = False

    def write(self, make_commit: MakeCommit) -> None:
        try:
            written = self._database.write(self._digest, lambda sql: self._write(sql, make_commit))
        finally:
            self._write_connection = None
        self._remember(written)
        if self._has_erased:
            self._database.scrub()
        self._base = None
        self._attempts = []

    def _read(self) -> ChatState | None:
        def read(sql: Connection) -> Callable[[], Revision | None]:
            row = find_chat(sql, self._digest)
            owner = row.user_digest if row else None
            if self.user:
                owner = tables.user_digest(self.user)
            self._user_slots_read = _user_slots(sql, owner) if owner else {}
            return fetch(sql, row, self._cache.get(self._digest))

        build = self._database.read(read)
        self._base = build()  # after the connection is given back, since parsing may take a while
        self._remember(self._base)
        return self._base.state if self._base else None

    def _user_slots(self, user: str) -> Slots:
        if self._write_connection is None:
            return self._user_slots_read
        owner = tables.user_digest(user)
        self._database.lock(self._write_connection, owner)
        return _user_slots(self._write_connection, owner)

    def _write(self, sql: Connection, make_commit: MakeCommit) -> Revision:
        """One try at the commit, under the chat's lock: catch up with the chat, make the commit on it, and write."""
        self._write_connection = sql
        row = find_chat(sql, self._digest)
        for attempt in self._attempts:
            if row and is_ancestor(sql, attempt, row):
                return attempt  # it was committed, and only the acknowledgement was lost
        build = fetch(sql, row, self._nearest(row))
        head = build()
        head_state = head.state if head else None
        commit, user_slots = self._split_commit(head_state, make_commit(head_state))

        writer = CommitWriter(sql, row or add_chat(sql, self.chat_id), head, commit)
        written = writer.write()
        self._attempts.append(written)
        if user_slots and commit.state.user:
            _write_user_slots(sql, tables.user_digest(commit.state.user), user_slots)
        if writer.has_erased:
            self._has_erased = True
            self._backend._delete_library(sql, commit.state.user)
        self._save_indexes(sql, commit.state)
        return written

    def _save_indexes(self, sql: Connection, state: ChatState) -> None:
        """Cache what compiling has worked out about a long chat, unless another thread is compiling it now."""
        if state.cache.compiled_to < SEGMENT_MESSAGES or state.messages.first:
            return
        if not state.cache._lock.acquire(blocking=False):
            return
        try:
            from mosaic.compiler.history.transcript import whole_transcripts

            for transcript in whole_transcripts(state).values():
                unsaved = len(transcript.seen) - transcript.saved_to
                if transcript.meter.signature and unsaved >= SEGMENT_MESSAGES:
                    from mosaic.store.sql.index_cache import save_transcript  # on first use, as it needs numpy

                    save_transcript(sql, self._digest, transcript, state)
        finally:
            state.cache._lock.release()

    def _remember(self, revision: Revision | None) -> None:
        if revision:
            self._cache.put(self._digest, revision, revision.memory)
        else:
            self._cache.discard(self._digest)

    def _nearest(self, row: ChatRow | None) -> Revision | None:
        """The known revision from which to catch up with the row."""
        base = self._base
        cached = self._cache.get(self._digest)
        if base is None:
            return cached
        has_moved = row is not None and row.token != base.token
        # A cached chat that did not grow out of the one that was read would make the turn think it was replaced.
        if has_moved and cached and cached.state.continues(base.state):
            return cached
        return base


def _write_user_slots(sql: Connection, owner: bytes, slots: Slots) -> None:
    for name, entry in slots.items():
        digest = tables.digest(name)
        row = {"owner": owner, "digest": digest, "record": records.dump_slot(name, entry)}
        sql.execute(tables.DELETE_USER_SLOT, {"of_owner": owner, "by_digest": digest})
        sql.execute(tables.user_slots.insert(), row)


def _user_slots(sql: Connection, owner: bytes) -> Slots:
    return records.load_slots(sql.scalars(tables.USER_SLOTS, {"of_owner": owner}))


def _extents(sql: Connection, user: str) -> dict[str, ChatExtent]:
    from mosaic.search.library import ChatExtent

    rows = sql.execute(tables.EXTENTS, {"of_owner": tables.user_digest(user)}).all()
    return {tables.to_text(name): ChatExtent(generation, end) for name, generation, end in rows}
