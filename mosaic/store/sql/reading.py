"""Reading a chat from the tables: only what a known revision of it lacks, and old messages unparsed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row

from mosaic.chat import snapshot
from mosaic.chat.cache import ChatCache
from mosaic.chat.history import History, Log
from mosaic.chat.packs import PACK_MESSAGES, Packs, loaded
from mosaic.chat.segments import SEGMENT_MESSAGES, Segment
from mosaic.chat.state import ChatState
from mosaic.errors import InputError
from mosaic.store.erasures import ErasureCounts, Subjects
from mosaic.store.sql import records, tables

ChatRow = Row[Any]
"""A chat's row of `tables.chats`."""

TOKEN_BYTES = 8
_MEMORY_PER_CHAT = 20_000  # what even a short one takes, once it has been compiled
MEMORY_PER_BYTE = 5  # of a record: objects, token counts and recall's index
_MEMORY_PER_PACKED_BYTE = 12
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
    has_damaged_vectors: bool = False
    """Whether the stored vectors are not those of `state`, as release 0.2.0 could leave them. A commit mends that."""
    erasures: Mapping[Subjects, ErasureCounts] = {}
    """The counts that were read with this revision, which spare later turns on it a query."""

    @property
    def memory(self) -> int:
        """Roughly how many bytes the chat takes in this process."""
        memory = _MEMORY_PER_CHAT + self.message_memory + sum(self.part_bytes.values()) * MEMORY_PER_BYTE
        if embeddings := self.state.embeddings:
            memory += len(embeddings) * len(embeddings[0].vector) * MEMORY_PER_VECTOR_BYTE
        return memory

    def followed_by(
        self, state: ChatState, number: int, token: int, message_memory: int, parts: Mapping[bytes, bytes]
    ) -> Revision:
        """A later revision, whose messages take `message_memory`, and in which these `parts` were written."""
        part_bytes = dict(self.part_bytes)
        for digest, record in parts.items():
            part_bytes[digest] = len(record)
        return Revision(state, number, token, message_memory, part_bytes)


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
    sql: Connection, chat_id: str, row: ChatRow | None, known: Revision | None, *, with_segments: bool = True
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
    return _NewRows(sql, chat_id, row, known).build


class _NewRows:
    """The rows that were written for a chat after a known revision."""

    def __init__(self, sql: Connection, chat_id: str, row: ChatRow, known: Revision) -> None:
        self._chat_id = chat_id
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
        known = self._known
        with records.decoding(self._chat_id):
            if len(self._commits) != row.revision - self._commits_after:
                raise InputError("One of its commits is missing.")
            state = _with_messages(known.state, self._chat_id, self._message_packs, row.packed_messages)
            state, are_vectors_sound = _with_vectors(state, self._vector_packs, row.packed_vectors)
            state = records.with_commits(state, self._commits)
            state = records.with_parts(state, self._parts.values())
        if not known.number or not are_vectors_sound:
            distinct = {embedding.key: embedding for embedding in state.embeddings}
            if len(distinct) < len(state.embeddings):
                state = state._replace(embeddings=Log.of(list(distinct.values())))
                are_vectors_sound = False
        state = state._replace(user=user_of(row))
        built = known.followed_by(state, row.revision, row.token, self._message_memory(), self._parts)
        return built._replace(has_damaged_vectors=not are_vectors_sound)

    def _message_memory(self) -> int:
        memory: int | None = self._row.memory
        if memory is None:  # it has had no turn since format 2, which did not store this figure
            memory = sum(map(len, self._commits)) * MEMORY_PER_BYTE
            memory += sum([len(record) for _, record in self._message_packs]) * _MEMORY_PER_PACKED_BYTE
        return memory


def user_of(row: ChatRow) -> str | None:
    """Whose chat it is: empty if nobody's, and `None` if a turn may still name a user."""
    return None if row.user_name is None else tables.to_text(row.user_name)


def _packs_after(sql: Connection, row: ChatRow, kind: int, after: int) -> Sequence[Any]:
    """The `first` and the `record` of each pack of one kind that reaches past item number `after`."""
    return sql.execute(tables.PACKS_AFTER, {"of_chat": row.id, "of_kind": kind, "after": after}).all()


def _with_messages(state: ChatState, chat_id: str, packs: Sequence[Any], end: int) -> ChatState:
    """The chat with the packed messages up to position `end`. A chat that had none parses each on first use."""
    history = state.messages
    if end <= history.end:
        return state
    starts = [first for first, _ in packs]
    has_gap = any(stop - start > PACK_MESSAGES for start, stop in pairwise([*starts, end]))
    if not packs or starts[0] > history.end or has_gap:
        raise InputError("One of its packs of messages is missing.")
    message_at = Packs(starts, [record for _, record in packs], records.subject_of(chat_id)).message
    if history.end == 0:
        return state._replace(messages=History.on_demand(end, message_at))
    return state._replace(messages=history.extended(list(map(message_at, range(history.end, end)))))


def _with_vectors(state: ChatState, packs: Sequence[Any], end: int) -> tuple[ChatState, bool]:
    """The chat with the packed vectors up to number `end`, and whether the packs hold just those.

    Vectors can be made again, so damage to them fails no turn.
    """
    embeddings = state.embeddings
    if end <= embeddings.end:
        return state, True
    is_sound = True
    for first, record in packs:
        already_known = embeddings.end - first
        if already_known < 0:
            is_sound = False
        with suppress(*snapshot.FAULTS):
            embeddings = embeddings.extended(snapshot.load_embeddings(loaded(record))[max(already_known, 0) :])
    return state._replace(embeddings=embeddings), is_sound and embeddings.end == end
