"""What is particular to PostgreSQL. No message here quotes a URL's password."""

from __future__ import annotations

import json
import math
import os
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, exc, text

from mosaic.errors import StoreError
from mosaic.store.backend import ROLE_MARK
from mosaic.store.sql import tables
from mosaic.store.sql.database import THREADS, Database

_BUSY_STATES = ("55P03", "40001", "40P01")  # a lock timed out, a serialization failure, a deadlock
_GONE_STATES = ("08", "57P", "53300")  # the connection failed, the server is stopping or starting, too many clients
_OF_ASYNCPG = ("ssl", "prepared_statement_cache_size", "statement_cache_size", "command_timeout", "timeout")
_SSL_MODES = {"true": "require", "false": "disable"}
_STALLED_MILLISECONDS = 120_000
_LONGEST_WAIT_SECONDS = 86_400

# These last for one transaction. The second frees a chat whose writer's machine vanished in the middle of a commit.
_LIMITS = (
    "SELECT set_config('lock_timeout', :wait, true), set_config('idle_in_transaction_session_timeout', :idle, true)"
)
_BEGIN_READ = text(_LIMITS)
_BEGIN_WRITE = text(f"{_LIMITS}, pg_advisory_xact_lock(:lock)")


class Postgres(Database):
    """A PostgreSQL database. Writers of one chat or user take turns by an advisory lock."""

    remedy = "Check the URL, and that the server is running, accepts this user's writes and has room on its disk."

    has_one_writer = False

    def __init__(self, url: URL, engine: Engine | None, timeout: float) -> None:
        seconds = min(timeout, _LONGEST_WAIT_SECONDS)
        self._limits = {"wait": str(max(1, round(seconds * 1000))), "idle": str(_STALLED_MILLISECONDS)}
        used = engine or _new_engine(_for_psycopg(url), seconds)
        super().__init__(used, _key_of(used), timeout, owned=engine is None, secrets=_secrets_in(url))

    def lock(self, connection: Connection, lock: bytes) -> None:
        number = int.from_bytes(lock[:8], signed=True)  # an advisory lock's key is a bigint
        connection.execute(_BEGIN_WRITE, {**self._limits, "lock": number})

    def _connect(self) -> Connection:
        return self._engine.connect()

    def _begin(self, connection: Connection, lock: bytes | None) -> None:
        # A reader needs one snapshot. A writer must see what was committed while it waited for the lock.
        connection.execution_options(isolation_level="READ COMMITTED" if lock else "REPEATABLE READ")
        if lock:
            self.lock(connection, lock)
        else:
            connection.execute(_BEGIN_READ, self._limits)

    def _is_busy(self, error: BaseException) -> bool:
        return _state_of(error) in _BUSY_STATES

    def _is_unreachable(self, error: exc.DBAPIError) -> bool:
        if error.connection_invalidated:
            return True
        if state := _state_of(error.orig):
            return state.startswith(_GONE_STATES)
        return isinstance(error, exc.OperationalError)


def _for_psycopg(url: URL) -> URL:
    """The URL as psycopg takes it. One for asyncpg spells `sslmode` otherwise, and may have that driver's settings."""
    if values := url.normalized_query.get("ssl"):
        ssl = values[0]
        url = url.update_query_dict({"sslmode": _SSL_MODES.get(ssl.lower(), ssl)})
    return url.difference_update_query(_OF_ASYNCPG)


def _new_engine(url: URL, seconds: float) -> Engine:
    patience = {
        "connect_timeout": math.ceil(min(max(seconds, 2), 10)),
        "tcp_user_timeout": round(max(seconds, 5) * 1000),
        "keepalives_idle": 10,
        "keepalives_interval": 5,
    }
    arguments: dict[str, Any] = {name: value for name, value in patience.items() if name not in url.query}
    arguments["prepare_threshold"] = None  # a pooler such as PgBouncer gives each transaction another connection
    try:
        return create_engine(url, connect_args=arguments, pool_size=THREADS, max_overflow=0, pool_timeout=seconds)
    except ImportError as error:
        raise StoreError('A PostgreSQL store needs psycopg. Run: pip install "mosaic-context[postgres]"') from error


def _state_of(error: BaseException | None) -> str:
    """The SQLSTATE code of an error of psycopg 3 or 2, or an empty string."""
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or ""


def _key_of(engine: Engine) -> str:
    """A name for the engine's database, schema and role that has no credentials."""
    url = engine.url
    query = url.normalized_query
    host = ",".join(query.get("host", ())) or url.host or ""
    port = ",".join(query.get("port", ())) or url.port or 5432
    database = ",".join(query.get("dbname", ())) or url.database or ""
    key = f"postgresql://{host}:{port}/{database}"
    # These may choose other tables in the same database.
    schemas = engine.get_execution_options().get("schema_translate_map") or {}
    choices = [query.get("options"), query.get("service"), schemas.get(None)]
    if any(choices):
        key += f"#{tables.digest(json.dumps(choices)).hex()[:12]}"
    # So may the role, by its own search path or by row security.
    role = ",".join(query.get("user", ())) or url.username or os.environ.get("PGUSER", "")
    return f"{key}{ROLE_MARK}{tables.digest(role).hex()[:12]}"


def _secrets_in(url: URL) -> list[str]:
    in_query = [value for name, values in url.normalized_query.items() if "pass" in name.lower() for value in values]
    return [str(secret) for secret in (url.password, os.environ.get("PGPASSWORD"), *in_query) if secret]
