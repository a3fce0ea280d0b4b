"""One turn's reading and writing of a chat in SQL."""

from __future__ import annotations

from collections.abc import Callable

from sqlalchemy import Connection

from mosaic.basics.caching import BoundedCache
from mosaic.chat.memories import NO_MEMORIES, ForgetNote
from mosaic.chat.segments import FURTHER_SEGMENT_MESSAGES, SEGMENT_MESSAGES
from mosaic.chat.state import ChatState
from mosaic.store.backend import Backend
from mosaic.store.checkout import Slots, StoreCheckout, StoredChat
from mosaic.store.erasures import Subjects
from mosaic.store.memory_records import touches_memories
from mosaic.store.sql import erasing, records, tables
from mosaic.store.sql.database import Database
from mosaic.store.sql.memories import MemoriesCache, SqlMemoryRecords
from mosaic.store.sql.reading import ChatRow, Revision, fetch, find_chat, is_ancestor, user_of
from mosaic.store.sql.writing import CommitWriter, add_chat
from mosaic.turns.checkout import MakeCommit


def locked_chat(database: Database, sql: Connection, digest: bytes, locked_user: bytes | None = None) -> ChatRow | None:
    """A chat's row, in a write under the chat's lock, once its user's lock is held too. `locked_user`'s already is."""
    row = find_chat(sql, digest)
    if row is None or row.user_digest in (None, locked_user) or database.has_one_writer:
        return row
    database.lock(sql, row.user_digest)
    return find_chat(sql, digest)  # deleting the user takes no chat's lock


def _has_had_no_erasure(row: ChatRow | None, since: Revision | None) -> bool:
    """Whether that is certain without reading the counts: erasing a chat, or its owner, changes or deletes its row."""
    if row is None or since is None:
        return False
    return bool(row.token == since.token) and user_of(row) is not None


def read_user_slots(sql: Connection, user: str) -> Slots:
    return records.load_slots(sql.scalars(tables.USER_SLOTS, {"of_owner": tables.user_digest(user)}))


class SqlCheckout(StoreCheckout):
    """One turn's access to a chat in a database, through the backend's cache of chats."""

    def __init__(
        self,
        backend: Backend,
        database: Database,
        cache: BoundedCache[bytes, Revision],
        memories: MemoriesCache,
        chat_id: str,
    ) -> None:
        super().__init__(backend, chat_id)
        self._database = database
        self._cache = cache
        self._memories_cache = memories
        self._digest = tables.digest(chat_id)
        self._base: Revision | None = None  # the chat as it was read
        self._user_slots_read: Slots = {}
        self._attempts: list[Revision] = []  # what earlier tries wrote, of which one may have been committed
        self._write_connection: Connection | None = None
        self._locked_user: bytes | None = None
        self._is_erasing = False
        self._changes_memories = False
        self._needs_scrub = False

    def write(self, make_commit: MakeCommit) -> None:
        try:
            written = self._database.write(self._digest, lambda sql: self._write(sql, make_commit))
        finally:
            self._write_connection = None
        self._remember(written)
        if self._is_erasing or self._changes_memories:
            self._backend._make_reads_stale()
            self._user_to_check = written.state.user
        if self._is_erasing:
            self._needs_scrub = True
        self._base = None
        self._attempts = []

    def close(self) -> None:
        try:
            super().close()
        finally:
            if self._needs_scrub:
                self._needs_scrub = False
                self._database.scrub()

    def _read(self) -> StoredChat:
        def read(sql: Connection) -> tuple[Callable[[], Revision | None], StoredChat]:
            row = find_chat(sql, self._digest)
            user = self.user
            if user is None and row is not None:
                user = user_of(row)
            self._user_slots_read = read_user_slots(sql, user) if user else {}
            subjects = Subjects.of(self.chat_id, user)
            cached = self._cache.get(self._digest)
            build = fetch(sql, self.chat_id, row, cached)
            if cached and _has_had_no_erasure(row, cached) and subjects in cached.erasures:
                erasures = cached.erasures[subjects]
            else:
                erasures = subjects.counts_in(erasing.counts(sql, subjects))
            memories = SqlMemoryRecords(sql, user, self._memories_cache).read() if user else NO_MEMORIES
            return build, StoredChat(None, subjects, erasures, memories)

        build, stored = self._database.read(read)
        self._base = build()  # after the connection is given back, since parsing may take a while
        if self._base and stored.subjects not in self._base.erasures:
            self._base = self._base._replace(erasures={stored.subjects: stored.erasures})
        self._remember(self._base)
        return stored._replace(state=self._base.state if self._base else None)

    def _user_slots(self, user: str) -> Slots:
        if self._write_connection is None:
            return self._user_slots_read
        self._lock_user(self._write_connection, user)
        return read_user_slots(self._write_connection, user)

    def _lock_user(self, sql: Connection, user: str | None) -> None:
        if user and self._locked_user != tables.user_digest(user):
            self._locked_user = tables.user_digest(user)
            self._database.lock(sql, self._locked_user)

    def _write(self, sql: Connection, make_commit: MakeCommit) -> Revision:
        """One try at the commit, under the chat's lock: catch up with the chat, make the commit on it, and write."""
        self._write_connection = sql
        self._locked_user = None
        self._lock_user(sql, self._user_of(self._base.state if self._base else None))
        row = locked_chat(self._database, sql, self._digest, self._locked_user)
        for attempt in self._attempts:
            if row and is_ancestor(sql, attempt, row):
                return attempt  # it was committed, and only the acknowledgement was lost
        is_unchanged = _has_had_no_erasure(row, self._base)
        if self.watch and not is_unchanged:
            self.watch.compare(erasing.counts(sql, self.watch.subjects))
        head = self._head(sql, row)
        head_state = head.state if head else None
        commit, user_slots = self._split_commit(head_state, make_commit(head_state))
        user = commit.state.user
        self._lock_user(sql, user)

        writer = CommitWriter(sql, row or add_chat(sql, self.chat_id), head, commit)
        with records.decoding(self.chat_id):
            written = writer.write()
        self._attempts.append(written)
        if user_slots and user:
            _write_user_slots(sql, tables.user_digest(user), user_slots)
        erased = Subjects.of(self.chat_id, user).erased_by(head_state, commit)
        self._is_erasing = bool(erased)
        if erased:
            erasing.note_erasures(sql, erased)
            if user:
                erasing.delete_library_group(sql, tables.user_digest(user), writer.ordinal)
        elif is_unchanged and self._base:
            written = written._replace(erasures=self._base.erasures)
        if user and touches_memories(commit):
            memories = SqlMemoryRecords(sql, user, self._memories_cache)
            memories.store_commit(self.chat_id, writer.ordinal, commit)
            self._changes_memories = memories.has_changed
            if any(isinstance(edit, ForgetNote) for edit in commit.memory_edits):
                self._is_erasing = True
        self._save_indexes(sql, commit.state)
        return written

    def _head(self, sql: Connection, row: ChatRow | None) -> Revision | None:
        """The chat as it is stored now."""
        if row is not None and self.ignores_content:
            return Revision(ChatState.empty()._replace(user=user_of(row)))
        build = fetch(sql, self.chat_id, row, self._nearest(row))
        return build()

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
                least = FURTHER_SEGMENT_MESSAGES if transcript.saved_to else SEGMENT_MESSAGES
                if transcript.meter.signature and unsaved >= least:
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
