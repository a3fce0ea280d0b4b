"""Chats in SQL, the same for both databases."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, and_, or_

from mosaic.basics.caching import BoundedCache
from mosaic.chat.extents import ChatExtent, UserChanges
from mosaic.chat.segments import Segment
from mosaic.chat.state import ChatState
from mosaic.errors import CorruptChatError
from mosaic.store.backend import MOST_ROWS, Backend, ChatInfo, Listed, ListPlace
from mosaic.store.checkout import Slots, StoreCheckout, check_user
from mosaic.store.copies import erase_outdated_copies
from mosaic.store.erasures import user_subject
from mosaic.store.memory_records import MemoryRecords
from mosaic.store.slot_history import WriteRow
from mosaic.store.sql import erasing, records, tables
from mosaic.store.sql.checkout import SqlCheckout, locked_chat, read_user_slots
from mosaic.store.sql.dialects import open_database
from mosaic.store.sql.memories import MemoriesCache, SqlMemoryRecords
from mosaic.store.sql.reading import ChatRow, Revision, fetch, find_chat, segments_of, user_of
from mosaic.store.versions import Version, earlier_versions

T = TypeVar("T")


class SqlBackend(Backend):
    """Chats in a database, with a cache of those used last. A cached chat is checked against its row on every use."""

    caches_indexes = True

    def __init__(self, database: str | URL | Engine, timeout: float, cache_bytes: int) -> None:
        self._database = open_database(database, timeout)
        self._cache: BoundedCache[bytes, Revision] = BoundedCache(cache_bytes)
        self._memories: MemoriesCache = BoundedCache(cache_bytes // 4)
        self.key = self._database.key
        self.runner = self._database
        self.cache_bytes = cache_bytes

    def checkout(self, chat_id: str) -> StoreCheckout:
        return SqlCheckout(self, self._database, self._cache, self._memories, chat_id)

    def chats(self, user: str | None) -> list[str]:
        def read(sql: Connection) -> Sequence[bytes]:
            if user is None:
                return sql.scalars(tables.ALL_NAMES).all()
            return sql.scalars(tables.NAMES_OF_USER, {"of_owner": tables.user_digest(user)}).all()

        return list(map(tables.to_text, self._database.read(read)))

    def listing(self, user: str | None, count: int, before: ListPlace | None) -> list[Listed]:
        columns = tables.chats.c
        query = tables.LISTING.order_by(columns.written_at.desc(), columns.digest.desc()).limit(min(count, MOST_ROWS))
        if user is not None:
            query = query.where(columns.user_digest == tables.user_digest(user))
        if before is not None:
            is_tied = and_(columns.written_at == before.written_at, columns.digest < bytes.fromhex(before.tiebreak))
            query = query.where(or_(columns.written_at < before.written_at, is_tied))
        rows = self._database.read(lambda sql: sql.execute(query).all())
        return [self._listed(row) for row in rows]

    def set_title(self, chat_id: str, title: str | None, user: str | None) -> bool:
        digest = tables.digest(chat_id)

        def write(sql: Connection) -> bool:
            row = locked_chat(self._database, sql, digest)
            if row is None:
                return False
            check_user(chat_id, user_of(row), user)
            sql.execute(tables.UPDATE_NAME, {"of_chat": row.id, "title": tables.to_bytes(title) if title else None})
            if row.user_digest:
                sql.execute(tables.NOTE_CHANGE, {"of_owner": row.user_digest, "at_ordinal": row.ordinal})
            return True

        return self._database.write(digest, write)

    def user_slots(self, user: str) -> Slots:
        return self._database.read(lambda sql: read_user_slots(sql, user))

    def erasure_counts(self, subjects: Sequence[bytes]) -> Mapping[bytes, int]:
        return self._database.read(lambda sql: erasing.counts(sql, subjects))

    def delete(self, chat_id: str) -> bool:
        found = self._delete(chat_id)
        self._database.scrub()
        return found

    def expire(self, before: float) -> list[str]:
        names = self._database.read(lambda sql: sql.scalars(tables.IDLE_CHATS, {"before": before}).all())
        deleted = [chat_id for chat_id in map(tables.to_text, names) if self._delete(chat_id, idle_since=before)]
        if deleted:
            self._database.scrub()
        return deleted

    def delete_user(self, user: str) -> list[str]:
        deleted: set[str] = set()  # of all attempts, since one whose acknowledgement was lost may have succeeded
        self._database.write(tables.user_digest(user), lambda sql: deleted.update(erasing.delete_user(sql, user)))
        for chat_id in deleted:
            self._cache.discard(tables.digest(chat_id))
        self._memories.discard(tables.user_digest(user))
        self._make_reads_stale(erased_user=user)
        self._database.scrub()
        return list(deleted)

    def slot_rows(self, chat_id: str, slot: str, count: int) -> Sequence[WriteRow]:
        which = {"by_digest": tables.digest(chat_id), "of_slot": tables.digest(slot), "count": count}
        rows = self._database.read(lambda sql: sql.execute(tables.NEWEST_WRITES_TO_SLOT, which).all())
        return [WriteRow(*row) for row in rows]

    def decoding(self, chat_id: str) -> AbstractContextManager[None]:
        return records.decoding(chat_id)

    def versions(self, chat_id: str) -> list[Version]:
        def read(sql: Connection) -> tuple[Revision | None, list[bytes]]:
            row = find_chat(sql, tables.digest(chat_id))
            if row is None:
                return None, []
            stored = [record for _, record in sql.execute(tables.VERSIONS, {"of_chat": row.id})]
            if not stored:
                return None, []
            return self._read_without_caching(sql, chat_id, row), stored

        head, stored = self._database.read(read)
        if head is None:
            return []
        with records.decoding(chat_id):
            return earlier_versions(head.state, stored)

    def read_memories(self, user: str, work: Callable[[MemoryRecords], T]) -> T:
        return self._database.read(lambda sql: work(SqlMemoryRecords(sql, user, self._memories)))

    def write_memories(self, user: str, work: Callable[[MemoryRecords], T]) -> T:
        def write(sql: Connection) -> tuple[T, bool]:
            stored = SqlMemoryRecords(sql, user, self._memories)
            return work(stored), stored.has_changed

        result, has_changed = self._database.write(tables.user_digest(user), write)
        if has_changed:  # so that this process's open turns read them again
            self._make_reads_stale()
        return result

    def _scrub(self) -> None:
        self._database.scrub()

    def changes(self, user: str, after: int) -> UserChanges:
        return self._database.read(lambda sql: _changes(sql, user, after))

    def peek(self, chat_id: str, user: str) -> tuple[ChatExtent, ChatState] | None:
        def read(sql: Connection) -> tuple[ChatExtent, ChatState] | None:
            row = sql.execute(tables.FIND_NAMED_CHAT, {"by_digest": tables.digest(chat_id)}).first()
            if row is None or (user_of(row) or "") != user:
                return None
            head = self._read_without_caching(sql, chat_id, row)
            return (_extent(row), head.state) if head else None

        return self._database.read(read)

    def user_segments(self, user: str, group: int | None = None) -> list[Segment]:
        owner = tables.user_digest(user)
        if group is None:
            return self._database.read(lambda sql: segments_of(sql, owner))
        which = {"of_owner": owner, "pattern": erasing.group_pattern(group)}
        return self._database.read(lambda sql: [Segment(*row) for row in sql.execute(tables.SEGMENTS_LIKE, which)])

    def add_user_segment(
        self, user: str, segment: Segment, previous: bytes, after: int, is_outdated: Callable[[UserChanges], bool]
    ) -> None:
        from mosaic.store.sql import index_cache

        owner = tables.user_digest(user)

        def write(sql: Connection) -> None:
            headers = index_cache.prune_and_list(sql, owner, segment.key)
            checksums = {header.end: header.checksum for header in headers}
            if checksums.get(segment.start, b"") == previous and not is_outdated(_changes(sql, user, after)):
                index_cache.add_segment(sql, owner, segment, headers)

        self._database.write(owner, write)

    def close(self) -> None:
        self._database.close()
        self._cache.clear()
        self._memories.clear()
        self._forget_all_libraries()

    def _read_without_caching(self, sql: Connection, chat_id: str, row: ChatRow) -> Revision | None:
        build = fetch(sql, chat_id, row, self._cache.get(row.digest), with_segments=False)
        return build()

    def _listed(self, row: ChatRow) -> Listed:
        chat_id = tables.to_text(row.name)
        user = user_of(row) or ""
        messages, turns = row.messages, row.turns
        if messages is None:  # it has had no turn since format 1, which did not store these counts
            state = ChatState.empty()
            with suppress(CorruptChatError):  # the other chats must still be listed
                _, state = self.peek(chat_id, user) or (None, state)
            messages = len(state.messages)
            turns = state.turn + 1
        info = ChatInfo(
            id=chat_id,
            user=user or None,
            created_at=datetime.fromtimestamp(row.created_at, UTC),
            updated_at=datetime.fromtimestamp(row.written_at, UTC),
            messages=messages,
            turns=turns,
            title=_title(row),
        )
        return Listed(ListPlace(row.written_at, row.digest.hex()), info)

    def _delete(self, chat_id: str, idle_since: float | None = None) -> bool:
        """Delete a chat, and say whether there was one. With `idle_since`, one that was written since then stays."""
        digest = tables.digest(chat_id)
        is_deleted = False  # kept across attempts, since one whose acknowledgement was lost may have deleted it
        user = None

        def delete(sql: Connection) -> None:
            nonlocal is_deleted, user
            row = locked_chat(self._database, sql, digest)
            is_wanted = idle_since is None or (row is not None and row.written_at < idle_since)
            if row is not None:
                is_deleted = is_wanted
            if is_wanted:
                erasing.delete_chat(sql, chat_id, row)
                if row is not None and (user := user_of(row)):
                    SqlMemoryRecords(sql, user, self._memories).erase_chat(chat_id, row.ordinal)

        self._database.write(digest, delete)
        self._cache.discard(digest)
        self._make_reads_stale()
        if user:
            erase_outdated_copies(self, user)
        return is_deleted


def _changes(sql: Connection, user: str, after: int) -> UserChanges:
    erasures = sql.scalar(tables.ERASURES_OF, {"by_digest": user_subject(user)}) or 0
    # The change that was seen last is read too, so that `latest` goes back if the database has.
    rows = sql.execute(tables.CHANGES_FROM, {"of_owner": tables.user_digest(user), "after": after}).all()
    new = [row for row in rows if row.change > after]
    return UserChanges(
        erasures=erasures,
        latest=max([row.change for row in rows], default=0),
        changed=[_extent(row) for row in new if row.name is not None],
        deleted=[row.ordinal for row in new if row.name is None],
    )


def _extent(row: Any) -> ChatExtent:
    cuts = records.load_cuts(row.cuts)
    return ChatExtent(tables.to_text(row.name), row.ordinal, row.revision, row.message_end, cuts, _title(row))


def _title(row: Any) -> str | None:
    return None if row.title is None else tables.to_text(row.title)
