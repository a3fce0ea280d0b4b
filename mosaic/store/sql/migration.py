"""Creating the tables, and bringing those of an earlier format up to date."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Column, Connection, select
from sqlalchemy.schema import CreateColumn

from mosaic.chat.snapshot import FORMAT_VERSION
from mosaic.store.sql import tables
from mosaic.store.sql.search_path import own_schema

_REFUSAL = "this database now has a newer format version. Upgrade mosaic-context to open it"
# Each dialect's way to fail with a message. Release 0.1.0 reads `mosaic_chats` before all else.
_FAILING = {
    "sqlite": f"json_extract('{{}}', '{_REFUSAL}' || substr(id, 1, 0))",
    "postgresql": f"CAST(CAST(CAST('{_REFUSAL}' || left(CAST(id AS text), 0) AS integer) AS text) AS bytea)",
}


def stored_version(connection: Connection) -> int | None:
    """The format of the tables, or `None` if there are none yet."""
    if not _has_table(connection, tables.formats.name):
        return None
    version: int | None = connection.scalar(select(tables.formats.c.version))
    return version


def bring_up_to_date(connection: Connection) -> int:
    """Create or upgrade the tables unless another process just has, and give their format.

    Hold a write lock. It is one transaction on both databases, so a kill leaves the old format whole. Any table of
    `tables.metadata` that the database lacks is created, so a new table needs no step of its own.
    """
    version = stored_version(connection)
    if version is not None and version >= FORMAT_VERSION:
        return version
    if version == 1:
        _alter_version_1(connection)
    elif version == 2:
        _alter_version_2(connection)
    missing = [table for table in tables.metadata.sorted_tables if not _has_table(connection, table.name)]
    tables.metadata.create_all(connection, missing, checkfirst=False)
    if version is None:
        connection.execute(tables.formats.insert(), {"version": FORMAT_VERSION})
    else:
        _number_users_chats(connection)
        connection.execute(tables.formats.update(), {"version": FORMAT_VERSION})
    return FORMAT_VERSION


def _has_table(connection: Connection, name: str) -> bool:
    """Whether the store's own schema has a table. One further along PostgreSQL's search path is another store's."""
    schema = connection.schema_for_object(tables.formats)
    if schema is None and connection.dialect.name == "postgresql":
        schema = own_schema(connection)
    return connection.dialect.has_table(connection, name, schema)


def _prefix(connection: Connection) -> str:
    """What goes before a table's name in a statement."""
    schema = connection.schema_for_object(tables.chats)
    if not schema:
        return ""
    return f"{connection.dialect.identifier_preparer.quote_schema(schema)}."


def _add_columns(connection: Connection, columns: Iterable[Column[Any]]) -> None:
    for column in columns:
        definition = CreateColumn(column).compile(connection)
        connection.exec_driver_sql(f"ALTER TABLE {_prefix(connection)}{column.table.name} ADD COLUMN {definition}")


def _alter_version_2(connection: Connection) -> None:
    """Change the tables of format 2. Renaming a column also stops any worker of release 0.2.0 that is still running."""
    chats = tables.chats
    connection.exec_driver_sql(f"ALTER TABLE {_prefix(connection)}{chats.name} RENAME COLUMN generation TO ordinal")
    _add_columns(connection, [chats.c.cuts, chats.c.memory, tables.names.c.title])
    # The old indexes of users' chats hold copies of their text, where an erasure no longer looks.
    users = select(chats.c.user_digest).where(chats.c.user_digest.is_not(None))
    connection.execute(tables.segments.delete().where(tables.segments.c.owner.in_(users)))


def _number_users_chats(connection: Connection) -> None:
    """Give each chat that has a user its ordinal and its row of `user_chats`, in the order of their creation."""
    chats = tables.chats
    connection.execute(chats.update().values(ordinal=0))
    owned = select(chats.c.id, chats.c.user_digest).where(chats.c.user_digest.is_not(None)).order_by(chats.c.id)
    counts: Counter[bytes] = Counter()
    rows = []
    for chat, owner in connection.execute(owned).all():
        counts[owner] += 1
        rows.append({"owner": owner, "ordinal": counts[owner], "chat": chat, "change": counts[owner]})
    if rows:
        connection.execute(tables.user_chats.insert(), rows)
        connection.execute(tables.UPDATE_CHAT, [{"of_chat": row["chat"], "ordinal": row["ordinal"]} for row in rows])


def _alter_version_1(connection: Connection) -> None:
    """Change the tables of format 1. Commits keep their records, and are packed at their chat's next turn."""
    chats = tables.chats
    run = connection.exec_driver_sql
    prefix = _prefix(connection)
    run(f"ALTER TABLE {prefix}mosaic_chats RENAME TO {chats.name}")
    first_new_column = chats.columns.keys().index("chat_id")
    _add_columns(connection, [*list(chats.columns)[first_new_column:], tables.names.c.title])
    tables.by_user.create(connection)
    rows = connection.execute(select(tables.names.c.chat, tables.names.c.name)).all()
    if rows:
        ids = [{"of_chat": chat, "chat_id": tables.readable(tables.to_text(name))} for chat, name in rows]
        connection.execute(tables.UPDATE_CHAT, ids)
    connection.execute(chats.update().values(created_at=chats.c.written_at))
    # A worker of the old release that is still running must stop, and not read half a chat.
    failing = _FAILING[connection.dialect.name]
    run(
        f"CREATE VIEW {prefix}mosaic_chats AS SELECT id, {failing} AS digest, revision, token, written_at "
        f"FROM (SELECT max(version) AS id, 0 AS revision, 0 AS token, 0 AS written_at "
        f"FROM {prefix}mosaic_format) AS old"
    )
