"""Creating the tables, and bringing those of an earlier format up to date."""

from __future__ import annotations

from sqlalchemy import Connection, select
from sqlalchemy.schema import CreateColumn

from mosaic.chat.snapshot import FORMAT_VERSION
from mosaic.store.sql import tables

_REFUSAL = "this database now has format version 2. Upgrade mosaic-context to open it"
# Each dialect's way to fail with a message. Release 0.1.0 reads `mosaic_chats` before all else.
_FAILING = {
    "sqlite": f"json_extract('{{}}', '{_REFUSAL}' || substr(id, 1, 0))",
    "postgresql": f"CAST(CAST(CAST('{_REFUSAL}' || left(CAST(id AS text), 0) AS integer) AS text) AS bytea)",
}


def stored_version(connection: Connection) -> int | None:
    """The format of the tables, or `None` if there are none yet."""
    formats = tables.formats
    if not connection.dialect.has_table(connection, formats.name, connection.schema_for_object(formats)):
        return None
    version: int | None = connection.scalar(select(formats.c.version))
    return version


def bring_up_to_date(connection: Connection) -> int:
    """Create or upgrade the tables unless another process just has, and give their format.

    Hold a write lock. It is one transaction on both databases, so a kill leaves the old format whole.
    """
    version = stored_version(connection)
    if version is None:
        tables.metadata.create_all(connection)
        connection.execute(tables.formats.insert(), {"version": FORMAT_VERSION})
    elif version < FORMAT_VERSION:
        _from_version_1(connection)
        connection.execute(tables.formats.update(), {"version": FORMAT_VERSION})
    return max(version or 0, FORMAT_VERSION)


def _from_version_1(connection: Connection) -> None:
    """Upgrade the tables of format 1. Commits keep their records, and are packed at their chat's next turn."""
    chats = tables.chats
    run = connection.exec_driver_sql
    schema = connection.schema_for_object(chats)
    prefix = ""
    if schema:
        prefix = f"{connection.dialect.identifier_preparer.quote_schema(schema)}."
    run(f"ALTER TABLE {prefix}mosaic_chats RENAME TO {chats.name}")
    first_new_column = chats.columns.keys().index("chat_id")
    for column in list(chats.columns)[first_new_column:]:
        run(f"ALTER TABLE {prefix}{chats.name} ADD COLUMN {CreateColumn(column).compile(connection)}")
    tables.by_user.create(connection)
    tables.metadata.create_all(connection)
    rows = connection.execute(select(tables.names)).all()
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
