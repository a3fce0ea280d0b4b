"""Reading a chat from the tables: only what a known version of it lacks, and old messages unparsed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import sub
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row

from mosaic.chat import snapshot
from mosaic.chat.cache import ChatCache
from mosaic.chat.history import History
from mosaic.chat.packs import PACK_MESSAGES, Packs, loaded
from mosaic.chat.segments import SEGMENT_MESSAGES, Segment
from mosaic.chat.state import ChatState
from mosaic.errors import InputError
from mosaic.store.sql import records, tables

ChatRow = Row[Any]

TOKEN_BYTES = 8
_MEMORY_PER_CHAT = 20_000  # what even a short one takes, once it has been compiled
MEMORY_PER_BYTE = 5  # of a record: objects, token counts and recall's index
MEMORY_PER_PACKED_BYTE = 12
MEMORY_PER_VECTOR_BYTE = 3  # itself, and as 32-bit floats


class Version(NamedTuple):
    """A chat as one commit left it, with the memory that its messages take and the bytes of its parts."""

    state: ChatState
    revision: int = 0
    token: int = 0
    log_memory: int = 0
    part_bytes: Mapping[bytes, int] = {}

    @property
    def memory(self) -> int:
        vectors = self.state.embeddings
        vector_memory = vectors.end and vectors.end * len(vectors[0].vector) * MEMORY_PER_VECTOR_BYTE
        return _MEMORY_PER_CHAT + self.log_memory + vector_memory + sum(self.part_bytes.values()) * MEMORY_PER_BYTE

    def grown(self, state: ChatState, row: tuple[int, int], memory: int, parts: Mapping[bytes, bytes]) -> Version:
        sizes = {**self.part_bytes, **{digest: len(record) for digest, record in parts.items()}}
        return Version(state, *row, self.log_memory + memory, sizes)


def find(sql: Connection, digest: bytes) -> ChatRow | None:
    return sql.execute(tables.FIND_CHAT, {"by_digest": digest}).first()


def is_ancestor(sql: Connection, version: Version, row: ChatRow) -> bool:
    if version.revision > row.packed_revision:
        return bool(sql.scalar(tables.TOKEN_AT, {"of_chat": row.id, "at_revision": version.revision}) == version.token)
    for first, tokens in _packs(sql, row, tables.TOKENS, version.revision)[:1]:
        start = (version.revision - first) * TOKEN_BYTES
        return bool(start >= 0 and tokens[start : start + TOKEN_BYTES] == version.token.to_bytes(TOKEN_BYTES))
    return False


def segments_of(sql: Connection, owner: bytes) -> list[Segment]:
    return [Segment(*row) for row in sql.execute(tables.SEGMENTS, {"of_owner": owner})]


def fetch(
    sql: Connection, row: ChatRow | None, known: Version | None, *, with_segments: bool = True
) -> Callable[[], Version | None]:
    """Read what `known` lacks. The result builds the chat from that, and needs no connection."""
    if row is None or (known and known.token == row.token):
        return lambda: known if row else None
    if not (known and is_ancestor(sql, known, row)):
        has_segments = with_segments and row.message_end >= SEGMENT_MESSAGES
        known = Version(
            ChatState.empty()._replace(cache=ChatCache(segments_of(sql, row.digest) if has_segments else ()))
        )
    old, state, start = known, known.state, max(known.revision, row.packed_revision)
    messages = _packs(sql, row, tables.MESSAGES, state.messages.end) if row.packed_messages > state.messages.end else []
    vectors = (
        _packs(sql, row, tables.VECTORS, state.embeddings.end) if row.packed_vectors > state.embeddings.end else []
    )
    commits = sql.scalars(tables.COMMITS_AFTER, {"of_chat": row.id, "at_revision": start}).all()
    changed = sql.execute(tables.PARTS_AFTER, {"of_chat": row.id, "at_revision": old.revision})
    parts = {part.digest: part.record for part in changed}

    def build() -> Version:
        with records.decoding():
            if len(commits) != row.revision - start:
                raise InputError("One of its commits is missing.")
            unpacked = _with_vectors(_with_messages(state, messages, row.packed_messages), vectors)
            new = records.with_parts(records.with_commits(unpacked, commits), parts.values())
        user = None if row.user_name is None else tables.to_text(row.user_name)
        memory = sum(map(len, commits)) * MEMORY_PER_BYTE + sum([len(p) for _, p in messages]) * MEMORY_PER_PACKED_BYTE
        return old.grown(new._replace(user=user), (row.revision, row.token), memory, parts)

    return build


def _packs(sql: Connection, row: ChatRow, kind: int, after: int) -> Sequence[Any]:
    return sql.execute(tables.PACKS_AFTER, {"of_chat": row.id, "of_kind": kind, "after": after}).all()


def _with_messages(state: ChatState, rows: Sequence[Any], end: int) -> ChatState:
    history = state.messages
    if end <= history.end:
        return state
    starts = [first for first, _ in rows]
    if not rows or starts[0] > history.end or max(map(sub, [*starts[1:], end], starts)) > PACK_MESSAGES:
        raise InputError("One of its packs of messages is missing.")
    message = Packs(starts, [record for _, record in rows]).message
    longer = (
        history.extended(list(map(message, range(history.end, end))))
        if history.end
        else History.on_demand(end, message)
    )
    return state._replace(messages=longer)


def _with_vectors(state: ChatState, rows: Sequence[Any]) -> ChatState:
    vectors = state.embeddings
    for first, record in rows:
        vectors = vectors.extended(snapshot.load_embeddings(loaded(record))[vectors.end - first :])
    return state._replace(embeddings=vectors)
