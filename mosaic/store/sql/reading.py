"""Reading a chat from the tables: only what a known revision of it lacks, and old messages unparsed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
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
"""A chat's row of `tables.chats`."""

TOKEN_BYTES = 8
_MEMORY_PER_CHAT = 20_000  # what even a short one takes, once it has been compiled
MEMORY_PER_BYTE = 5  # of a record: objects, token counts and recall's index
MEMORY_PER_PACKED_BYTE = 12
MEMORY_PER_VECTOR_BYTE = 3  # itself, and as 32-bit floats


class Revision(NamedTuple):
    """A chat as one commit left it."""

    state: ChatState
    number: int = 0
    token: int = 0
    """The commit's random number, which tells it from a commit of the same number in another history."""
    message_memory: int = 0
    part_bytes: Mapping[bytes, int] = {}
    """The size of the record of each stored part, by its digest."""

    @property
    def memory(self) -> int:
        """Roughly how many bytes the chat takes in this process."""
        memory = _MEMORY_PER_CHAT + self.message_memory + sum(self.part_bytes.values()) * MEMORY_PER_BYTE
        if embeddings := self.state.embeddings:
            memory += len(embeddings) * len(embeddings[0].vector) * MEMORY_PER_VECTOR_BYTE
        return memory

    def followed_by(
        self, state: ChatState, number: int, token: int, added_memory: int, parts: Mapping[bytes, bytes]
    ) -> Revision:
        """A later revision, whose new messages take `added_memory`, and in which these `parts` were written."""
        part_bytes = dict(self.part_bytes)
        for digest, record in parts.items():
            part_bytes[digest] = len(record)
        return Revision(state, number, token, self.message_memory + added_memory, part_bytes)


def find_chat(sql: Connection, digest: bytes) -> ChatRow | None:
    return sql.execute(tables.FIND_CHAT, {"by_digest": digest}).first()


def is_ancestor(sql: Connection, revision: Revision, row: ChatRow) -> bool:
    """Whether the stored chat is this revision, or grew out of it."""
    if revision.number > row.packed_revision:
        token = sql.scalar(tables.TOKEN_AT, {"of_chat": row.id, "at_revision": revision.number})
        return bool(token == revision.token)
    packs = _packs_after(sql, row, tables.TOKENS, revision.number)
    if not packs or packs[0].first > revision.number:
        return False
    offset = (revision.number - packs[0].first) * TOKEN_BYTES
    return bool(packs[0].record[offset : offset + TOKEN_BYTES] == revision.token.to_bytes(TOKEN_BYTES))


def segments_of(sql: Connection, owner: bytes) -> list[Segment]:
    """The cached index segments of a chat or a user, of any version."""
    return [Segment(*row) for row in sql.execute(tables.SEGMENTS, {"of_owner": owner})]


def fetch(
    sql: Connection, row: ChatRow | None, known: Revision | None, *, with_segments: bool = True
) -> Callable[[], Revision | None]:
    """Read the rows that `known` lacks, and give a function that builds the chat from them without a connection."""
    if row is None:
        return lambda: None
    if known and known.token == row.token:
        return lambda: known
    if known is None or not is_ancestor(sql, known, row):
        segments = []
        if with_segments and row.message_end >= SEGMENT_MESSAGES:
            segments = segments_of(sql, row.digest)
        known = Revision(ChatState.empty()._replace(cache=ChatCache(segments)))
    return _NewRows(sql, row, known).build


class _NewRows:
    """The rows that were written for a chat after a known revision."""

    def __init__(self, sql: Connection, row: ChatRow, known: Revision) -> None:
        self._row = row
        self._known = known
        self._message_packs: Sequence[Any] = []
        if row.packed_messages > known.state.messages.end:
            self._message_packs = _packs_after(sql, row, tables.MESSAGES, known.state.messages.end)
        self._vector_packs: Sequence[Any] = []
        if row.packed_vectors > known.state.embeddings.end:
            self._vector_packs = _packs_after(sql, row, tables.VECTORS, known.state.embeddings.end)
        self._commits_after = max(known.number, row.packed_revision)
        self._commits = sql.scalars(tables.COMMITS_AFTER, {"of_chat": row.id, "at_revision": self._commits_after}).all()
        parts = sql.execute(tables.PARTS_AFTER, {"of_chat": row.id, "at_revision": known.number})
        self._parts = {part.digest: part.record for part in parts}

    def build(self) -> Revision:
        """The known revision with these rows applied. It raises `StoreError` if they are corrupt."""
        row = self._row
        with records.decoding():
            if len(self._commits) != row.revision - self._commits_after:
                raise InputError("One of its commits is missing.")
            state = _with_messages(self._known.state, self._message_packs, row.packed_messages)
            state = _with_vectors(state, self._vector_packs)
            state = records.with_commits(state, self._commits)
            state = records.with_parts(state, self._parts.values())
        user = None if row.user_name is None else tables.to_text(row.user_name)
        memory = sum(map(len, self._commits)) * MEMORY_PER_BYTE
        memory += sum([len(record) for _, record in self._message_packs]) * MEMORY_PER_PACKED_BYTE
        return self._known.followed_by(state._replace(user=user), row.revision, row.token, memory, self._parts)


def _packs_after(sql: Connection, row: ChatRow, kind: int, after: int) -> Sequence[Any]:
    """The `first` and the `record` of each pack of one kind that reaches past item number `after`."""
    return sql.execute(tables.PACKS_AFTER, {"of_chat": row.id, "of_kind": kind, "after": after}).all()


def _with_messages(state: ChatState, packs: Sequence[Any], end: int) -> ChatState:
    """The chat with the packed messages up to position `end`. A chat that had none parses each on first use."""
    history = state.messages
    if end <= history.end:
        return state
    starts = [first for first, _ in packs]
    has_gap = any(stop - start > PACK_MESSAGES for start, stop in pairwise([*starts, end]))
    if not packs or starts[0] > history.end or has_gap:
        raise InputError("One of its packs of messages is missing.")
    message_at = Packs(starts, [record for _, record in packs]).message
    if history.end == 0:
        return state._replace(messages=History.on_demand(end, message_at))
    return state._replace(messages=history.extended(list(map(message_at, range(history.end, end)))))


def _with_vectors(state: ChatState, packs: Sequence[Any]) -> ChatState:
    embeddings = state.embeddings
    for first, record in packs:
        already_known = embeddings.end - first
        embeddings = embeddings.extended(snapshot.load_embeddings(loaded(record))[already_known:])
    return state._replace(embeddings=embeddings)
