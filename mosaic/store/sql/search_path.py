"""Which of PostgreSQL's schemas holds a store's tables."""

from __future__ import annotations

from sqlalchemy import Connection, text

from mosaic.errors import StoreError

_SCHEMAS = text("SELECT current_schema(), split_part(current_setting('search_path'), ',', 1)")


def own_schema(connection: Connection) -> str | None:
    """The first schema of the search path, in which PostgreSQL creates tables.

    Raises:
        StoreError: The path names a schema first that cannot be used. PostgreSQL would go on to the next, which may be
            another tenant's. Only the default, `$user`, may be missing.
    """
    schema, first = connection.execute(_SCHEMAS).one()
    first = first.strip()
    wanted = first[1:-1].replace('""', '"') if first.startswith('"') else first.lower()
    if wanted not in (schema, "$user"):
        raise StoreError(
            f"The search path begins with the schema {wanted!r}, which does not exist or which this role may not use. "
            "Create it, or take it out of the path."
        )
    return None if schema is None else str(schema)
