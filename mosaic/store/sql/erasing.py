"""Counting erasures, and deleting all the rows of a chat or a user. The caller holds the locks."""

from __future__ import annotations

from collections.abc import Sequence

from sqlalchemy import Connection, select
from sqlalchemy.dialects import postgresql, sqlite

from mosaic.chat.extents import group_of
from mosaic.store.erasures import chat_subject, user_subject
from mosaic.store.sql import tables
from mosaic.store.sql.reading import ChatRow

_SUBJECTS_AT_ONCE = 500  # a statement takes only so many parameters


def counts(sql: Connection, subjects: Sequence[bytes]) -> dict[bytes, int]:
    """How often each of the subjects has been erased, without those that never were."""
    found = {}
    for start in range(0, len(subjects), _SUBJECTS_AT_ONCE):
        for row in sql.execute(tables.ERASURES, {"subjects": list(subjects[start : start + _SUBJECTS_AT_ONCE])}):
            found[row.subject] = row.times
    return found


def note_erasures(sql: Connection, subjects: Sequence[bytes]) -> None:
    """Count one more erasure of each subject."""
    erasures = tables.erasures
    insert = sqlite.insert(erasures) if sql.dialect.name == "sqlite" else postgresql.insert(erasures)
    upsert = insert.on_conflict_do_update(index_elements=["subject"], set_={"times": erasures.c.times + 1})
    sql.execute(upsert, [{"subject": subject, "times": 1} for subject in subjects])


def delete_chat(sql: Connection, chat_id: str, row: ChatRow | None) -> None:
    """Delete a chat, with its text in its user's index. One with no row counts as erased too."""
    note_erasures(sql, [chat_subject(chat_id)])
    if row is None:
        return
    tables.delete_rows(sql, row.id, *tables.OF_A_CHAT)
    sql.execute(tables.DELETE_CHAT, {"of_chat": row.id})
    sql.execute(tables.DELETE_SEGMENTS_AFTER, {"of_owner": row.digest, "after": -1})
    if row.user_digest:
        sql.execute(tables.NOTE_DELETION, {"of_owner": row.user_digest, "at_ordinal": row.ordinal})
        delete_library_group(sql, row.user_digest, row.ordinal)


def delete_user(sql: Connection, user: str) -> list[str]:
    """Delete all that is a user's, and give the ids of their chats."""
    owner = tables.user_digest(user)
    chat_ids = [tables.to_text(name) for name in sql.scalars(tables.NAMES_OF_USER, {"of_owner": owner})]
    note_erasures(sql, [user_subject(user), *map(chat_subject, chat_ids)])
    chats = tables.chats
    is_theirs = chats.c.user_digest == owner
    for table in tables.OF_A_CHAT:
        sql.execute(table.delete().where(table.c.chat.in_(select(chats.c.id).where(is_theirs))))
    sql.execute(tables.segments.delete().where(tables.segments.c.owner.in_(select(chats.c.digest).where(is_theirs))))
    sql.execute(chats.delete().where(is_theirs))
    for table in tables.OF_A_USER:
        sql.execute(table.delete().where(table.c.owner == owner))
    return chat_ids


def delete_library_group(sql: Connection, owner: bytes, ordinal: int) -> None:
    """Delete the part of a user's stored index that has a copy of one chat's text."""
    sql.execute(tables.DELETE_SEGMENTS_LIKE, {"of_owner": owner, "pattern": group_pattern(group_of(ordinal))})


def group_pattern(group: int) -> str:
    """A LIKE pattern for the keys of one group's segments, of any version."""
    return f"% {group}"
