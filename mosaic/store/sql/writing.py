"""Writing one commit to the tables. The caller holds the chat's lock, and its user's."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import Connection

from mosaic.chat import snapshot
from mosaic.chat.changes import Restore, Rewind
from mosaic.chat.extents import Cut, with_cut
from mosaic.chat.packs import PACK_MESSAGES, dumped, packed
from mosaic.chat.state import ChatState
from mosaic.store.slot_history import WriteRow, rewound_rows, write_records
from mosaic.store.sql import reading, records, tables
from mosaic.store.sql.reading import ChatRow, Revision
from mosaic.store.versions import version_changes
from mosaic.turns.checkout import Commit
from mosaic.values.messages import Message, plain_text

_RECORD_BYTES = 120  # beside a message's text


def add_chat(sql: Connection, chat_id: str) -> ChatRow:
    """Add the row of a chat that has no commit yet."""
    digest = tables.digest(chat_id)
    now = time.time()
    values = {
        "digest": digest,
        "chat_id": tables.readable(chat_id),
        "revision": 0,
        "token": 0,
        "created_at": now,
        "written_at": now,
    }
    sql.execute(tables.ADD_CHAT, values)
    row = sql.execute(tables.FIND_CHAT, {"by_digest": digest}).one()
    sql.execute(tables.ADD_NAME, {"chat": row.id, "name": tables.to_bytes(chat_id)})
    return row


def _memory_of(messages: Iterable[Message]) -> int:
    """Roughly the bytes that these messages take in a process. Text takes more, as it is counted and indexed."""
    memory = 0
    for message in messages:
        memory += (len(plain_text(message)) + _RECORD_BYTES) * reading.MEMORY_PER_BYTE
        if message.blocks or message.tags or message.metadata or message.fields or message.native:
            memory += len(dumped(snapshot.dump_message(message)))
    return memory


class _Counts(NamedTuple):
    """How many of a chat's messages and vectors, from the first on, are in some place."""

    messages: int
    vectors: int


class CommitWriter:
    """Writes one commit.

    A commit's row holds the messages and vectors that it appends. Once enough messages have gathered, they move into
    compressed packs. What a commit may replace, such as a slot, is a part, which has one row for its current value.
    """

    def __init__(self, sql: Connection, row: ChatRow, head: Revision | None, commit: Commit) -> None:
        self._sql = sql
        self._row = row
        self._commit = commit
        self._new = commit.state
        self._head = head.state if head else None
        self._stored = head or Revision(ChatState.empty())  # what the commit's rows are the difference from
        self._number = row.revision + 1
        self._token = tables.new_token()
        self._packed = _Counts(row.packed_messages, row.packed_vectors)
        self._is_repacked = False
        self._cut: Cut | None = None
        self.ordinal: int = row.ordinal
        """The chat's number among its user's chats."""

    def write(self) -> Revision:
        """Write all of the commit's rows, and give the chat's new revision."""
        new = self._new
        head = self._head
        written = _Counts(self._stored.state.messages.end, self._stored.state.embeddings.end)
        staying = written.messages
        memory = self._stored.message_memory
        if head and not new.continues(head):
            staying = 0 if new.messages.first else head.messages.shared_with(new.messages)
            memory = max(memory - _memory_of(head.messages.since(staying)), 0) if staying else 0
            self._cut = Cut(self._number, staying)
            self._write_versions(head)
        if head and (self._cut or self._stored.has_damaged_vectors):
            self._delete_replaced(_Counts(staying, self._staying_vectors(head)))
            written = self._packed
        memory += _memory_of(new.messages.since(staying))
        # Packs have no gaps, so a chat that retention has cut stays in commits.
        if not new.messages.first and new.messages.end - self._packed.messages >= PACK_MESSAGES:
            self._pack()
            written = self._packed
        record = records.dump_commit(new, written.messages, written.vectors)
        commit_row = {"chat": self._row.id, "revision": self._number, "token": self._token, "record": record}
        self._sql.execute(tables.ADD_COMMIT, commit_row)
        parts = self._write_parts()
        self._write_slot_history()
        self._note_for_user()
        self._update_chat_row(memory)
        return self._stored.followed_by(new, self._number, self._token, memory, parts)

    def _write_versions(self, head: ChatState) -> None:
        """Keep what a rewind displaces, and take erased text out of the versions that are stored."""
        sql = self._sql
        chat = self._row.id

        def read_stored() -> list[tuple[int, bytes]]:
            return [(number, record) for number, record in sql.execute(tables.VERSIONS, {"of_chat": chat})]

        changes = version_changes(head, self._commit, read_stored)
        if changes.deletes_all:
            tables.delete_rows(sql, chat, tables.versions)
        if changes.replaced:
            rows = [{"of_chat": chat, "at_number": number, "record": new} for number, new in changes.replaced.items()]
            sql.execute(tables.UPDATE_VERSION, rows)
        if changes.added:
            last = sql.scalar(tables.LAST_VERSION, {"of_chat": chat}) or 0
            sql.execute(tables.versions.insert(), {"chat": chat, "number": last + 1, "record": changes.added})

    def _staying_vectors(self, head: ChatState) -> int:
        """How many of the stored vectors, from the first on, the commit leaves as they are."""
        if self._stored.has_damaged_vectors:
            return 0
        old = head.embeddings
        new = self._new.embeddings
        return bisect_left(range(min(len(old), len(new))), True, key=lambda number: old[number] is not new[number])

    def _delete_replaced(self, staying: _Counts) -> None:
        """Delete the chat's content, except for the packs and index segments of the messages and vectors that stay."""
        sql = self._sql
        tables.delete_rows(sql, self._row.id, tables.commits, tables.parts)
        sql.execute(tables.DELETE_SEGMENTS_AFTER, {"of_owner": self._row.digest, "after": staying.messages})
        self._cut_packs(tables.TOKENS, 0)
        self._packed = _Counts(
            self._cut_packs(tables.MESSAGES, staying.messages), self._cut_packs(tables.VECTORS, staying.vectors)
        )
        self._stored = Revision(ChatState.empty())
        self._is_repacked = True

    def _cut_packs(self, kind: int, staying: int) -> int:
        """Delete the packs of one kind that reach past so many items, and give how many items are still packed."""
        of_kind = {"of_chat": self._row.id, "of_kind": kind}
        if not staying:
            self._sql.execute(tables.DELETE_PACKS_AFTER, {**of_kind, "after": -1})  # also any that is damaged
            return 0
        self._sql.execute(tables.DELETE_PACKS_AFTER, {**of_kind, "after": staying})
        return self._sql.scalar(tables.PACKED_END, of_kind) or 0

    def _pack(self) -> None:
        """Move what this and all earlier commits have appended into packs, with the earlier commits' tokens."""
        chat = self._row.id
        new = self._new
        rows = []

        def add_row(kind: int, first: int, stop: int, record: bytes) -> None:
            rows.append({"chat": chat, "kind": kind, "first": first, "stop": stop, "record": record})

        for pack in packed(new.messages.since(self._packed.messages), self._packed.messages):
            add_row(tables.MESSAGES, pack.start, pack.end, pack.record)
        if embeddings := new.embeddings.since(self._packed.vectors):
            record = dumped(snapshot.dump_embeddings(embeddings))
            add_row(tables.VECTORS, self._packed.vectors, new.embeddings.end, record)
        if tokens := self._sql.scalars(tables.TOKENS_AFTER, {"of_chat": chat, "at_revision": 0}).all():
            record = b"".join([token.to_bytes(reading.TOKEN_BYTES) for token in tokens])
            add_row(tables.TOKENS, self._number - len(tokens), self._number, record)
        self._sql.execute(tables.DELETE_COMMITS, {"of_chat": chat})
        self._sql.execute(tables.ADD_PACK, rows)
        self._packed = _Counts(new.messages.end, new.embeddings.end)
        self._is_repacked = True

    def _write_parts(self) -> dict[bytes, bytes]:
        """Write the parts that have changed, and give their records by digest."""
        chat = self._row.id
        parts = dict(records.dump_parts(self._stored.state, self._new))
        for digest, record in parts.items():
            values = {"revision": self._number, "record": record}
            if digest in self._stored.part_bytes:
                self._sql.execute(tables.UPDATE_PART, {**values, "of_chat": chat, "by_digest": digest})
            else:
                self._sql.execute(tables.ADD_PART, {**values, "chat": chat, "digest": digest})
        return parts

    def _write_slot_history(self) -> None:
        chat = self._row.id
        rows = []
        if self._commit.of_kind(Restore):
            tables.delete_rows(self._sql, chat, tables.writes)
        for rewind in self._commit.of_kind(Rewind):
            self._rewind_slot_history(rewind)
        for ordinal, (slot, record) in enumerate(write_records(self._head, self._commit)):
            place = {"chat": chat, "revision": self._number, "ordinal": ordinal}
            rows.append({**place, "slot": tables.digest(slot), "record": record})
        if rows:
            self._sql.execute(tables.ADD_WRITE, rows)

    def _rewind_slot_history(self, rewind: Rewind) -> None:
        sql = self._sql
        of_chat = {"of_chat": self._row.id}

        def read(count: int) -> list[WriteRow]:
            return [WriteRow(*row) for row in sql.execute(tables.NEWEST_WRITES, {**of_chat, "count": count})]

        for row, record in list(rewound_rows(read, rewind)):
            place = {**of_chat, "at_revision": row.revision, "at_ordinal": row.ordinal}
            if record is None:
                sql.execute(tables.DELETE_WRITE, place)
            else:
                sql.execute(tables.UPDATE_WRITE, {**place, "record": record})

    def _note_for_user(self) -> None:
        """Make this the latest change among the user's chats."""
        if not self._new.user:
            return
        of_owner = {"of_owner": tables.user_digest(self._new.user)}
        if self.ordinal:
            self._sql.execute(tables.NOTE_CHANGE, {**of_owner, "at_ordinal": self.ordinal})
        else:
            self.ordinal = (self._sql.scalar(tables.LAST_ORDINAL, of_owner) or 0) + 1
            self._sql.execute(tables.ADD_USER_CHAT, {**of_owner, "ordinal": self.ordinal, "chat": self._row.id})

    def _update_chat_row(self, memory: int) -> None:
        new = self._new
        values: dict[str, Any] = {
            "of_chat": self._row.id,
            "revision": self._number,
            "token": self._token,
            "written_at": self._row.written_at if self._commit.is_upkeep else time.time(),
            "messages": len(new.messages),
            "message_end": new.messages.end,
            "turns": new.turn + 1,
            "memory": memory,
        }
        if self._cut:
            values["cuts"] = records.dump_cuts(with_cut(records.load_cuts(self._row.cuts), self._cut))
        if self._is_repacked:
            values["packed_revision"] = self._row.revision
            values["packed_messages"] = self._packed.messages
            values["packed_vectors"] = self._packed.vectors
        if new.user is not None and self._row.user_name is None:
            values["user_name"] = tables.to_bytes(new.user)
            if new.user:
                values["ordinal"] = self.ordinal
                values["user_id"] = tables.readable(new.user)
                values["user_digest"] = tables.user_digest(new.user)
        self._sql.execute(tables.UPDATE_CHAT, values)
