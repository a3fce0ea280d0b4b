"""CommitWriter one commit to the tables. The caller holds the chat's lock."""

from __future__ import annotations

import secrets
import time
from typing import Any, NamedTuple

from sqlalchemy import Connection

from mosaic.chat import snapshot
from mosaic.chat.changes import Restore, Rewind
from mosaic.chat.packs import PACK_MESSAGES, dumped, packed
from mosaic.chat.state import ChatState
from mosaic.store import past
from mosaic.store.sql import reading, records, tables
from mosaic.store.sql.reading import ChatRow, Revision
from mosaic.turns.checkout import Commit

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
        "generation": _random_bigint(),
        "created_at": now,
        "written_at": now,
    }
    sql.execute(tables.ADD_CHAT, values)
    row = sql.execute(tables.FIND_CHAT, {"by_digest": digest}).one()
    sql.execute(tables.ADD_NAME, {"chat": row.id, "name": tables.to_bytes(chat_id)})
    return row


def _random_bigint() -> int:
    return secrets.randbits(63)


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
        self._token = _random_bigint()
        self._packed = _Counts(row.packed_messages, row.packed_vectors)
        self._is_repacked = False
        self._is_rewritten = False
        self.has_erased = False
        """Whether the commit has deleted text."""

    def write(self) -> Revision:
        """Write all of the commit's rows, and give the chat's new revision."""
        new = self._new
        written = _Counts(self._stored.state.messages.end, self._stored.state.embeddings.end)
        if self._head and not new.continues(self._head):
            self._write_versions(self._head)
            self._delete_replaced(self._head)
            written = self._packed
        added_bytes = sum([len(message.content) + _RECORD_BYTES for message in new.messages.since(written.messages)])
        # Packs have no gaps, so a chat that retention has cut stays in commits.
        if not new.messages.first and new.messages.end - self._packed.messages >= PACK_MESSAGES:
            self._pack()
            written = self._packed
        record = records.dump_commit(new, written.messages, written.vectors)
        commit_row = {"chat": self._row.id, "revision": self._number, "token": self._token, "record": record}
        self._sql.execute(tables.ADD_COMMIT, commit_row)
        parts = self._write_parts()
        self._write_slot_history()
        self._update_chat_row()
        return self._stored.followed_by(new, self._number, self._token, added_bytes * reading.MEMORY_PER_BYTE, parts)

    def _write_versions(self, head: ChatState) -> None:
        """Keep what a rewind displaces, and take erased text out of the versions that are stored."""
        sql = self._sql
        chat = self._row.id

        def read_stored() -> list[bytes]:
            return list(sql.scalars(tables.VERSIONS, {"of_chat": chat}))

        versions, replaces_all = past.versions_after(head, self._commit, read_stored)
        if replaces_all:
            self.has_erased = True
            tables.delete_rows(sql, chat, tables.versions)
        last = sql.scalar(tables.LAST_VERSION, {"of_chat": chat}) or 0
        for number, record in enumerate(reversed(versions), last + 1):
            sql.execute(tables.versions.insert(), {"chat": chat, "number": number, "record": record})

    def _delete_replaced(self, head: ChatState) -> None:
        """Delete the chat's content, except for the packs and index segments of the first messages that stay."""
        sql = self._sql
        chat = self._row.id
        staying = 0 if self._new.messages.first else head.messages.shared_with(self._new.messages)
        tables.delete_rows(sql, chat, tables.commits, tables.parts)
        for kind, after in ((tables.MESSAGES, staying), (tables.VECTORS, 0), (tables.TOKENS, 0)):
            sql.execute(tables.DELETE_PACKS_AFTER, {"of_chat": chat, "of_kind": kind, "after": after})
        sql.execute(tables.DELETE_SEGMENTS_AFTER, {"of_owner": self._row.digest, "after": staying})
        still_packed = sql.scalar(tables.PACKED_END, {"of_chat": chat, "of_kind": tables.MESSAGES}) or 0
        memory = self._stored.message_memory * still_packed // max(head.messages.end, 1)
        self._stored = Revision(ChatState.empty(), message_memory=memory)
        self._packed = _Counts(still_packed, 0)
        self._is_rewritten = True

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
        elif rewinds := self._commit.of_kind(Rewind):
            rows = self._rewound_slot_history(rewinds)
            tables.delete_rows(self._sql, chat, tables.writes)
        for ordinal, (slot, record) in enumerate(past.write_records(self._head, self._commit)):
            place = {"chat": chat, "revision": self._number, "ordinal": ordinal}
            rows.append({**place, "slot": tables.digest(slot), "record": record})
        if rows:
            self._sql.execute(tables.ADD_WRITE, rows)

    def _rewound_slot_history(self, rewinds: list[Rewind]) -> list[dict[str, Any]]:
        """The rows of the chat's slot history, as these rewinds leave them."""
        rows = [row._asdict() for row in self._sql.execute(tables.ALL_WRITES, {"of_chat": self._row.id})]
        for rewind in rewinds:
            for row in rows:
                row["record"] = past.rewound_record(row["record"], rewind)
            rows = [row for row in rows if row["record"] is not None]
        return rows

    def _update_chat_row(self) -> None:
        new = self._new
        values: dict[str, Any] = {
            "of_chat": self._row.id,
            "revision": self._number,
            "token": self._token,
            "written_at": time.time(),
            "messages": len(new.messages),
            "message_end": new.messages.end,
            "turns": new.turn + 1,
        }
        if self._is_rewritten:
            values["generation"] = _random_bigint()
        if self._is_rewritten or self._is_repacked:
            values["packed_revision"] = self._row.revision
            values["packed_messages"] = self._packed.messages
            values["packed_vectors"] = self._packed.vectors
        if new.user is not None and self._row.user_name is None:
            values["user_name"] = tables.to_bytes(new.user)
            if new.user:
                values["user_id"] = tables.readable(new.user)
                values["user_digest"] = tables.user_digest(new.user)
        self._sql.execute(tables.UPDATE_CHAT, values)
