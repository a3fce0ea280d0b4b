"""Which database a URL names. No message here quotes a URL's password."""

from __future__ import annotations

from contextlib import suppress

from sqlalchemy import URL, Engine, exc, make_url

from mosaic.errors import InputError
from mosaic.store.sql.database import Database
from mosaic.store.sql.postgres import Postgres
from mosaic.store.sql.sqlite import Sqlite

_EXAMPLES = 'Use "sqlite:///chats.db" or "postgresql://user:password@host/database", or Store() for memory.'
# A store is given the application's URL, whichever driver that names; its own async path needs no async driver.
_DRIVERS = {"sqlite": "sqlite+pysqlite", "postgresql": "postgresql+psycopg", "postgres": "postgresql+psycopg"}


def open_database(database: str | URL | Engine, timeout: float) -> Database:
    """The database that a URL or an engine names. Nothing is connected yet."""
    engine = database if isinstance(database, Engine) else None
    url = engine.url if engine else _parsed(database)
    backend = url.get_backend_name().lower()
    if backend not in _DRIVERS:
        raise InputError(f"A store works on SQLite and PostgreSQL, not on {backend!r}. {_EXAMPLES}")
    if backend == "sqlite" and url.database == "" and not engine:
        raise InputError(f"The database's URL names no file. {_EXAMPLES}")
    if engine and engine.dialect.is_async:
        raise InputError("A store needs a synchronous engine, for `async with` too. Pass it the database's URL.")
    kind = Sqlite if backend == "sqlite" else Postgres
    with suppress(exc.ArgumentError, ValueError):  # these may quote the password, so they are not chained
        return kind(url.set(drivername=_DRIVERS[backend]), engine, timeout)
    raise InputError(f"The database's URL has a part that {backend} does not take. {_EXAMPLES}")


def _parsed(database: object) -> URL:
    if isinstance(database, URL):
        return database
    if not isinstance(database, str):
        raise InputError(f"A store takes a URL or a synchronous Engine, not {type(database).__name__}. {_EXAMPLES}")
    with suppress(exc.ArgumentError, ValueError):
        url = make_url(database.strip())
        if not url.password or _password_ends_clearly(database):
            return url
    raise InputError(f"The database's URL cannot be read. {_EXAMPLES} In a password, write @ as %40.")


def _password_ends_clearly(url: str) -> bool:
    """Whether no stray @ could put part of the password in the host's name, which errors show."""
    _, _, after_scheme = url.partition("://")
    _, _, after_user = after_scheme.partition(":")
    password, _, rest = after_user.partition("@")
    host_and_path, _, query = rest.partition("?")
    if "@" in host_and_path or "password=" in password:
        return False
    if "@" not in query:
        return True
    # It is harmless in a parameter's value, after a database's name.
    parameter_names = [parameter.partition("=")[0] for parameter in query.split("&")]
    return "/" in host_and_path and not any("@" in name for name in parameter_names)
