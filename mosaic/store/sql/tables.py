"""The tables, and the statements on them.

Users' text is kept as bytes, since PostgreSQL's text takes no NUL and neither database's takes a lone surrogate.
Ids and names of any length are indexed by their digests.
"""

from __future__ import annotations

import hashlib
import secrets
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
    # The chat's number among its user's chats, from 1, or 0 if it has no user. Format 2 had `generation` here.
    Column("ordinal", BigInteger, nullable=False, server_default="0"),
    # The position after the last message. Unlike `messages`, it counts those that retention has dropped.
    Column("message_end", BigInteger, nullable=False, server_default="0"),
    # The last revision that has no row in `commits`, and how many messages and vectors are in `packs`.
    Column("packed_revision", BigInteger, nullable=False, server_default="0"),
    Column("packed_messages", BigInteger, nullable=False, server_default="0"),
    Column("packed_vectors", BigInteger, nullable=False, server_default="0"),
    # Format 3 adds the rest: where commits have replaced messages, as JSON, and roughly the messages' bytes in memory.
    Column("cuts", Text),
    Column("memory", BigInteger),
)
by_user = Index("mosaic_directory_user", chats.c.user_digest)

# Each chat's exact id, and its title. They are kept apart from `chats`, whose row is rewritten on every turn.
names = _table("names", {"chat": _ID}, name=LargeBinary)
names.append_column(Column("title", LargeBinary))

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

# Each chat that a user has had, with the number of its last change among the user's. A deleted one's `chat` is 0.
user_chats = _table("user_chats", {"owner": LargeBinary, "ordinal": BigInteger}, chat=BigInteger, change=BigInteger)
Index("mosaic_user_chats_change", user_chats.c.owner, user_chats.c.change)

# Each of a user's memories or, once it is forgotten, the ids of the messages that are kept out of recall.
memories = _table("memories", {"owner": LargeBinary, "id": Text}, record=LargeBinary)
# A random number, which changes whenever a user's memories do.
memory_versions = _table("memory_versions", {"owner": LargeBinary}, token=BigInteger, changed_at=Double)
# How far `learn` has read each of a user's chats.
bookmarks = _table("bookmarks", {"owner": LargeBinary, "ordinal": BigInteger}, record=LargeBinary)

# How often each chat and each user has been erased. These rows outlast what they count.
erasures = _table("erasures", {"subject": LargeBinary}, times=BigInteger)

# A cache of the counts and indexes of a chat or of a user's chats. Any row may be deleted. `seal` is its checksum.
segments = _table(
    "volumes",
    {"owner": LargeBinary, "key": Text, "first": BigInteger},
    stop=BigInteger,
    seal=LargeBinary,
    record=LargeBinary,
)

# What deleting a chat empties, by the column `chat`, and what deleting a user empties besides, by `owner`.
OF_A_CHAT = (names, commits, packs, parts, writes, versions)
OF_A_USER = (user_slots, user_chats, segments, memories, memory_versions, bookmarks)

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
LISTING = select(names.c.name, names.c.title, chats).select_from(_named)
FIND_NAMED_CHAT = LISTING.where(chats.c.digest == _digest)
NAMES_OF_USER = select(names.c.name).select_from(_named).where(chats.c.user_digest == _owner)

ADD_NAME = names.insert()
ALL_NAMES = select(names.c.name)
UPDATE_NAME = names.update().where(names.c.chat == _chat)

ADD_COMMIT = commits.insert()
_later = (commits.c.chat == _chat, commits.c.revision > _revision)
TOKEN_AT = select(commits.c.token).where(commits.c.chat == _chat, commits.c.revision == _revision)
TOKENS_AFTER = select(commits.c.token).where(*_later).order_by(commits.c.revision)
COMMITS_AFTER = select(commits.c.record).where(*_later).order_by(commits.c.revision)
DELETE_COMMITS = commits.delete().where(commits.c.chat == _chat)

ADD_PACK = packs.insert()
_of_kind = (packs.c.chat == _chat, packs.c.kind == bindparam("of_kind"))
_after = bindparam("after", type_=BigInteger)
# The bound on `first` only lets the primary key skip the earlier packs.
_nearest = select(func.max(packs.c.first)).where(*_of_kind, packs.c.first <= _after).correlate(None).scalar_subquery()
_packs_after = (*_of_kind, packs.c.first >= func.coalesce(_nearest, 0), packs.c.stop > _after)
PACKS_AFTER = select(packs.c.first, packs.c.record).where(*_packs_after).order_by(packs.c.first)
DELETE_PACKS_AFTER = packs.delete().where(*_packs_after)
PACKED_END = select(packs.c.stop).where(*_of_kind).order_by(packs.c.first.desc()).limit(1)

ADD_PART = parts.insert()
UPDATE_PART = parts.update().where(parts.c.chat == _chat, parts.c.digest == _digest)
PARTS_AFTER = select(parts.c.digest, parts.c.record).where(parts.c.chat == _chat, parts.c.revision > _revision)

ADD_WRITE = writes.insert()
_newest_writes = (
    select(writes.c.revision, writes.c.ordinal, writes.c.record)
    .order_by(writes.c.revision.desc(), writes.c.ordinal.desc())
    .limit(bindparam("count", type_=BigInteger))
)
NEWEST_WRITES = _newest_writes.where(writes.c.chat == _chat)
NEWEST_WRITES_TO_SLOT = _newest_writes.where(
    writes.c.chat == select(chats.c.id).where(chats.c.digest == _digest).scalar_subquery(),
    writes.c.slot == bindparam("of_slot"),
)
_one_write = (writes.c.chat == _chat, writes.c.revision == _revision, writes.c.ordinal == bindparam("at_ordinal"))
UPDATE_WRITE = writes.update().where(*_one_write)
DELETE_WRITE = writes.delete().where(*_one_write)

VERSIONS = (
    select(versions.c.number, versions.c.record).where(versions.c.chat == _chat).order_by(versions.c.number.desc())
)
LAST_VERSION = select(func.max(versions.c.number)).where(versions.c.chat == _chat)
UPDATE_VERSION = versions.update().where(versions.c.chat == _chat, versions.c.number == bindparam("at_number"))

_of_user = user_chats.c.owner == _owner
_last_change = select(func.max(user_chats.c.change)).where(_of_user).correlate(None).scalar_subquery()
_next_change = func.coalesce(_last_change, 0) + 1
LAST_ORDINAL = select(func.max(user_chats.c.ordinal)).where(_of_user)
ADD_USER_CHAT = user_chats.insert().values(owner=_owner, change=_next_change)
NOTE_CHANGE = (
    user_chats.update().where(_of_user, user_chats.c.ordinal == bindparam("at_ordinal")).values(change=_next_change)
)
NOTE_DELETION = NOTE_CHANGE.values(chat=0)
CHANGES_FROM = (
    select(
        user_chats.c.change,
        user_chats.c.ordinal,
        names.c.name,
        names.c.title,
        chats.c.revision,
        chats.c.message_end,
        chats.c.cuts,
    )
    .outerjoin_from(user_chats, chats, chats.c.id == user_chats.c.chat)
    .outerjoin(names, names.c.chat == user_chats.c.chat)
    .where(_of_user, user_chats.c.change >= _after)
)

ERASURES = select(erasures).where(erasures.c.subject.in_(bindparam("subjects", expanding=True)))
ERASURES_OF = select(erasures.c.times).where(erasures.c.subject == _digest)

USER_SLOTS = select(user_slots.c.record).where(user_slots.c.owner == _owner)
DELETE_USER_SLOT = user_slots.delete().where(user_slots.c.owner == _owner, user_slots.c.digest == _digest)

_of_owner = segments.c.owner == _owner
SEGMENTS = select(segments.c.key, segments.c.first, segments.c.stop, segments.c.record).where(_of_owner)
_has_ending = segments.c.key.like(bindparam("pattern"))
SEGMENTS_LIKE = SEGMENTS.where(_has_ending)
DELETE_SEGMENTS_LIKE = segments.delete().where(_of_owner, _has_ending)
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


def new_token() -> int:
    """A random number that a `token` column can hold."""
    return secrets.randbits(63)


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
