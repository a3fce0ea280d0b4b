"""The tables, and the statements on them.

Users' text is kept as bytes, since PostgreSQL's text takes no NUL and neither database's takes a lone surrogate.
Ids and names of any length are indexed by their digests.
"""

from __future__ import annotations

import hashlib
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    bindparam,
    func,
    select,
)

from mosaic.values.text import legible

metadata = MetaData()


def _table(name: str, keys: dict[str, Any], /, **others: Any) -> Table:
    """A table whose primary key is the columns in `keys`, and in which no column may be null."""
    key_columns = [Column(key, kind, primary_key=True, autoincrement=False) for key, kind in keys.items()]
    other_columns = [Column(key, kind, nullable=False) for key, kind in others.items()]
    return Table(f"mosaic_{name}", metadata, *key_columns, *other_columns)


_ID = BigInteger().with_variant(Integer, "sqlite")  # SQLite numbers rows by itself only for INTEGER

formats = _table("format", {}, version=Integer)

# `token` is that of the newest commit: a random number, so that no other history can be mistaken for this one.
chats = Table(
    "mosaic_directory",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("revision", BigInteger, nullable=False),
    Column("token", BigInteger, nullable=False),
    Column("written_at", Double, nullable=False),
    # Format 2 adds the rest. These five are for people to query.
    Column("chat_id", Text),
    Column("user_id", Text),
    Column("created_at", Double),
    Column("messages", BigInteger),
    Column("turns", BigInteger),
    # The user's exact id: empty if the chat is nobody's, and null while a turn may still name a user.
    Column("user_name", LargeBinary),
    Column("user_digest", LargeBinary),
    # A random number, which changes whenever earlier messages do.
    Column("generation", BigInteger, nullable=False, server_default="0"),
    # The position after the last message. Unlike `messages`, it counts those that retention has dropped.
    Column("message_end", BigInteger, nullable=False, server_default="0"),
    # The last revision that has no row in `commits`, and how many messages and vectors are in `packs`.
    Column("packed_revision", BigInteger, nullable=False, server_default="0"),
    Column("packed_messages", BigInteger, nullable=False, server_default="0"),
    Column("packed_vectors", BigInteger, nullable=False, server_default="0"),
)
by_user = Index("mosaic_directory_user", chats.c.user_digest)

# Each chat's exact id. It is kept apart from `chats`, whose row is rewritten on every turn.
names = _table("names", {"chat": _ID}, name=LargeBinary)

# What each recent commit appended: messages and embeddings.
commits = _table("commits", {"chat": BigInteger, "revision": BigInteger}, token=BigInteger, record=LargeBinary)

# What older commits appended, and their tokens, by kind.
packs = _table("packs", {"chat": BigInteger, "kind": Integer, "first": BigInteger}, stop=BigInteger, record=LargeBinary)
MESSAGES, VECTORS, TOKENS = range(3)

# The current value of what a commit may replace: each slot, the pins, the knowledge, and the derived data.
parts = _table("parts", {"chat": BigInteger, "digest": LargeBinary}, revision=BigInteger, record=LargeBinary)

# Slot history and displaced versions, which loading a chat never reads.
writes = _table(
    "writes", {"chat": BigInteger, "revision": BigInteger, "ordinal": Integer}, slot=LargeBinary, record=LargeBinary
)
versions = _table("versions", {"chat": BigInteger, "number": BigInteger}, record=LargeBinary)

user_slots = _table("user_slots", {"owner": LargeBinary, "digest": LargeBinary}, record=LargeBinary)

# A cache of the counts and indexes of a chat or of a user's chats. Any row may be deleted. `seal` is its checksum.
segments = _table(
    "volumes",
    {"owner": LargeBinary, "key": Text, "first": BigInteger},
    stop=BigInteger,
    seal=LargeBinary,
    record=LargeBinary,
)

# The tables with a column `chat`.
OF_A_CHAT = (names, commits, packs, parts, writes, versions)

# Built once, as building a statement costs more than running it.
_chat = bindparam("of_chat", type_=BigInteger)
_revision = bindparam("at_revision", type_=BigInteger)
_digest = bindparam("by_digest", type_=LargeBinary)
_owner = bindparam("of_owner", type_=LargeBinary)
_named = names.join(chats, chats.c.id == names.c.chat)

FIND_CHAT = select(chats).where(chats.c.digest == _digest)
ADD_CHAT = chats.insert()
UPDATE_CHAT = chats.update().where(chats.c.id == _chat)
DELETE_CHAT = chats.delete().where(chats.c.id == _chat)
IDLE_CHATS = select(names.c.name).select_from(_named).where(chats.c.written_at < bindparam("before"))
LISTING = select(names.c.name, chats).select_from(_named)
EXTENTS = (
    select(names.c.name, chats.c.generation, chats.c.message_end)
    .select_from(_named)
    .where(chats.c.user_digest == _owner)
    .order_by(chats.c.id)
)

ADD_NAME = names.insert()
ALL_NAMES = select(names.c.name)

ADD_COMMIT = commits.insert()
_later = (commits.c.chat == _chat, commits.c.revision > _revision)
TOKEN_AT = select(commits.c.token).where(commits.c.chat == _chat, commits.c.revision == _revision)
TOKENS_AFTER = select(commits.c.token).where(*_later).order_by(commits.c.revision)
COMMITS_AFTER = select(commits.c.record).where(*_later).order_by(commits.c.revision)
DELETE_COMMITS = commits.delete().where(commits.c.chat == _chat)

ADD_PACK = packs.insert()
_of_kind = (packs.c.chat == _chat, packs.c.kind == bindparam("of_kind"))
PACKS_AFTER = (
    select(packs.c.first, packs.c.record).where(*_of_kind, packs.c.stop > bindparam("after")).order_by(packs.c.first)
)
DELETE_PACKS_AFTER = packs.delete().where(*_of_kind, packs.c.stop > bindparam("after"))
PACKED_END = select(func.max(packs.c.stop)).where(*_of_kind)

ADD_PART = parts.insert()
UPDATE_PART = parts.update().where(parts.c.chat == _chat, parts.c.digest == _digest)
PARTS_AFTER = select(parts.c.digest, parts.c.record).where(parts.c.chat == _chat, parts.c.revision > _revision)

ADD_WRITE = writes.insert()
ALL_WRITES = select(writes).where(writes.c.chat == _chat)
SLOT_HISTORY = (
    select(writes.c.record)
    .join(chats, chats.c.id == writes.c.chat)
    .where(chats.c.digest == _digest, writes.c.slot == bindparam("of_slot"))
    .order_by(writes.c.revision, writes.c.ordinal)
)

VERSIONS = select(versions.c.record).where(versions.c.chat == _chat).order_by(versions.c.number.desc())
LAST_VERSION = select(func.max(versions.c.number)).where(versions.c.chat == _chat)

USER_SLOTS = select(user_slots.c.record).where(user_slots.c.owner == _owner)
DELETE_USER_SLOTS = user_slots.delete().where(user_slots.c.owner == _owner)
DELETE_USER_SLOT = DELETE_USER_SLOTS.where(user_slots.c.digest == _digest)

_of_owner = segments.c.owner == _owner
SEGMENTS = select(segments.c.key, segments.c.first, segments.c.stop, segments.c.record).where(_of_owner)
SEGMENTS_FROM = SEGMENTS.where(segments.c.key == bindparam("of_key"), segments.c.first >= bindparam("start"))
SEGMENT_HEADERS = (
    select(segments.c.key, segments.c.first, segments.c.stop, segments.c.seal)
    .where(_of_owner)
    .order_by(segments.c.first)
)
DELETE_SEGMENTS_AFTER = segments.delete().where(_of_owner, segments.c.stop > bindparam("after"))
DELETE_SEGMENTS_OF_KEY = DELETE_SEGMENTS_AFTER.where(segments.c.key == bindparam("of_key"))


def delete_rows(connection: Connection, chat: int, *tables: Table) -> None:
    """Delete a chat's rows from these tables."""
    for table in tables:
        connection.execute(table.delete().where(table.c.chat == chat))


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def digest(text: str) -> bytes:
    return hashlib.blake2b(to_bytes(text), digest_size=16).digest()


def user_digest(user: str) -> bytes:
    """The digest of a user's id, which differs from the digest of a chat with the same id."""
    return hashlib.blake2b(to_bytes(user), digest_size=16, person=b"user").digest()


def readable(name: str) -> str:
    """An id as a text column can hold it."""
    return legible(name[:200])
