"""Writing one commit to the tables. The caller holds the chat's lock."""

from __future__ import annotations

import secrets
import time
from functools import partial
from typing import Any

from sqlalchemy import Connection

from mosaic.chat import snapshot
from mosaic.chat.changes import Restore, Rewind
from mosaic.chat.packs import PACK_MESSAGES, dumped, packed
from mosaic.chat.state import ChatState
from mosaic.store import past
from mosaic.store.sql import reading, records, tables
from mosaic.store.sql.reading import ChatRow, Version
from mosaic.turns.checkout import Commit

_RECORD_BYTES = 120  # beside a message's text


def add_chat(sql: Connection, chat_id: str) -> ChatRow:
    digest, now = tables.digest(chat_id), time.time()
    values = {"digest": digest, "revision": 0, "token": 0, "written_at": now, "generation": secrets.randbits(63)}
    sql.execute(tables.ADD_CHAT, {**values, "chat_id": tables.readable(chat_id), "created_at": now})
    row = sql.execute(tables.FIND_CHAT, {"by_digest": digest}).one()
    sql.execute(tables.ADD_NAME, {"chat": row.id, "name": tables.to_bytes(chat_id)})
    return row


class Writing:
    """`erases` says whether the commit has deleted text."""

    def __init__(self, sql: Connection, row: ChatRow, head: Version | None, commit: Commit) -> None:
        self._sql, self._row, self._commit, self._new = sql, row, commit, commit.state
        self._head, self._old = head.state if head else None, head or Version(ChatState.empty())
        self._revision, self._token = row.revision + 1, secrets.randbits(63)
        self._values: dict[str, Any] = {}
        self._packed = row.packed_messages, row.packed_vectors
        self.erases = False

    def write(self) -> Version:
        sql, chat, new = self._sql, self._row.id, self._new
        stored = self._old.state.messages.end, self._old.state.embeddings.end
        if self._head and not new.continues(self._head):
            stored = self._rewrite(self._head)
        memory = sum([len(message.content) + _RECORD_BYTES for message in new.messages.since(stored[0])])
        if not new.messages.first and new.messages.end - self._packed[0] >= PACK_MESSAGES:
            stored = self._pack()
        record = records.dump_commit(new, *stored)
        sql.execute(
            tables.ADD_COMMIT, {"chat": chat, "revision": self._revision, "token": self._token, "record": record}
        )
        parts = self._write_parts()
        self._record_writes()
        sql.execute(tables.UPDATE_CHAT, {"of_chat": chat, **self._directory_entry()})
        return self._old.grown(new, (self._revision, self._token), memory * reading.MEMORY_PER_BYTE, parts)

    def _rewrite(self, head: ChatState) -> tuple[int, int]:
        """Delete all but the packs and segments of the messages that stay, and say where those end."""
        sql, chat, shared = self._sql, self._row.id, head.messages.shared_with(self._new.messages)
        shared *= not self._new.messages.first
        stored = partial(sql.scalars, tables.VERSIONS, {"of_chat": chat})
        versions, self.erases = past.versions_after(head, self._commit, lambda: list(stored()))
        tables.delete_rows(sql, chat, tables.commits, tables.parts, *[tables.versions] * self.erases)
        last = sql.scalar(tables.LAST_VERSION, {"of_chat": chat}) or 0
        for number, record in enumerate(reversed(versions), last + 1):
            sql.execute(tables.versions.insert(), {"chat": chat, "number": number, "record": record})
        for kind, after in ((tables.MESSAGES, shared), (tables.VECTORS, 0), (tables.TOKENS, 0)):
            sql.execute(tables.DELETE_PACKS_AFTER, {"of_chat": chat, "of_kind": kind, "after": after})
        sql.execute(tables.DELETE_SEGMENTS_AFTER, {"of_owner": self._row.digest, "after": shared})
        self._packed = sql.scalar(tables.PACKED_END, {"of_chat": chat, "of_kind": tables.MESSAGES}) or 0, 0
        self._old = Version(
            ChatState.empty(), log_memory=self._old.log_memory * self._packed[0] // max(head.messages.end, 1)
        )
        self._values |= {"generation": secrets.randbits(63), "packed_revision": self._row.revision}
        return self._packed

    def _pack(self) -> tuple[int, int]:
        """Move what all commits so far have appended into packs."""
        sql, chat, new, (messages, vectors) = self._sql, self._row.id, self._new, self._packed
        rows = [(tables.MESSAGES, *pack) for pack in packed(new.messages.since(messages), messages)]
        if embeddings := new.embeddings.since(vectors):
            rows.append((tables.VECTORS, vectors, new.embeddings.end, dumped(snapshot.dump_embeddings(embeddings))))
        if tokens := sql.scalars(tables.TOKENS_AFTER, {"of_chat": chat, "at_revision": 0}).all():
            record = b"".join([token.to_bytes(reading.TOKEN_BYTES) for token in tokens])
            rows.append((tables.TOKENS, self._revision - len(tokens), self._revision, record))
        sql.execute(tables.DELETE_COMMITS, {"of_chat": chat})
        columns = ("chat", "kind", "first", "stop", "record")
        sql.execute(tables.ADD_PACK, [dict(zip(columns, (chat, *row), strict=True)) for row in rows])
        self._values["packed_revision"], self._packed = self._row.revision, (new.messages.end, new.embeddings.end)
        return self._packed

    def _write_parts(self) -> dict[bytes, bytes]:
        parts, chat = dict(records.dump_parts(self._old.state, self._new)), self._row.id
        for digest, record in parts.items():
            values = {"revision": self._revision, "record": record}
            if digest in self._old.part_bytes:
                self._sql.execute(tables.UPDATE_PART, {**values, "of_chat": chat, "by_digest": digest})
            else:
                self._sql.execute(tables.ADD_PART, {**values, "chat": chat, "digest": digest})
        return parts

    def _record_writes(self) -> None:
        sql, chat, rows = self._sql, self._row.id, []
        if rewinds := self._commit.of_kind(Rewind):
            rows = [row._asdict() for row in sql.execute(tables.ALL_WRITES, {"of_chat": chat})]
        for rewind in rewinds:
            rows = [row | {"record": kept} for row in rows if (kept := past.rewound_record(row["record"], rewind))]
        if (is_restored := self._commit.of_kind(Restore)) or rewinds:
            tables.delete_rows(sql, chat, tables.writes)
        rows = [] if is_restored else rows
        for ordinal, (slot, record) in enumerate(past.write_records(self._head, self._commit)):
            place = {"chat": chat, "revision": self._revision, "ordinal": ordinal}
            rows.append({**place, "slot": tables.digest(slot), "record": record})
        if rows:
            sql.execute(tables.ADD_WRITE, rows)

    def _directory_entry(self) -> dict[str, Any]:
        new, values = self._new, self._values
        if values:
            values |= {"packed_messages": self._packed[0], "packed_vectors": self._packed[1]}
        if new.user is not None and self._row.user_name is None:
            values["user_name"] = tables.to_bytes(new.user)
            values |= (
                {"user_id": tables.readable(new.user), "user_digest": tables.user_digest(new.user)} if new.user else {}
            )
        counts = {"messages": len(new.messages), "message_end": new.messages.end, "turns": new.turn + 1}
        return {**values, **counts, "revision": self._revision, "token": self._token, "written_at": time.time()}
