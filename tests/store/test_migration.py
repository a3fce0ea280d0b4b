"""Databases of each earlier format, on SQLite and PostgreSQL."""

import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import event, inspect, text

from mosaic import ContextManager, Store
from mosaic.store.sql import migration, tables
from tests.store.chats import FIXTURES, LANGUAGE, PLAN, say, texts
from tests.store.test_databases import engine_for, execute

_VERSION_1 = {
    "format": "version integer",
    "chats": "id bigserial PRIMARY KEY, digest bytea UNIQUE, revision bigint, token bigint, written_at float8",
    "names": "chat bigint PRIMARY KEY, name bytea",
    "commits": "chat bigint, revision bigint, token bigint, record bytea, PRIMARY KEY (chat, revision)",
    "parts": "chat bigint, digest bytea, revision bigint, record bytea, PRIMARY KEY (chat, digest)",
    "writes": "chat bigint, revision bigint, ordinal integer, slot bytea, record bytea",
}


_VERSION_2 = {
    **{table: columns for table, columns in _VERSION_1.items() if table != "chats"},
    "directory": _VERSION_1["chats"]
    + ", chat_id text, user_id text, created_at float8, messages bigint, turns bigint, user_name bytea"
    + ", user_digest bytea"
    + "".join(
        f", {column} bigint NOT NULL DEFAULT 0"
        for column in ("generation", "message_end", "packed_revision", "packed_messages", "packed_vectors")
    ),
    "packs": "chat bigint, kind integer, first bigint, stop bigint, record bytea, PRIMARY KEY (chat, kind, first)",
    "versions": "chat bigint, number bigint, record bytea, PRIMARY KEY (chat, number)",
    "user_slots": "owner bytea, digest bytea, record bytea, PRIMARY KEY (owner, digest)",
    "volumes": "owner bytea, key text, first bigint, stop bigint, seal bytea, record bytea",
}


def with_fixture(url, name, layout):
    """Put a SQLite fixture's rows in either database. `layout` has PostgreSQL's tables of that format."""
    if url.startswith("sqlite"):
        shutil.copy(FIXTURES / name, url[10:])
        return url
    fixture = sqlite3.connect(f"file:{FIXTURES / name}?immutable=1", uri=True)
    with closing(fixture), engine_for(url) as engine, engine.begin() as sql:
        for table, columns in layout.items():
            sql.exec_driver_sql(f"CREATE TABLE mosaic_{table} ({columns})")
            for row in fixture.execute(f"SELECT * FROM mosaic_{table}"):
                sql.exec_driver_sql(f"INSERT INTO mosaic_{table} VALUES ({', '.join(['%s'] * len(row))})", row)
            if "bigserial" in columns:
                sql.exec_driver_sql(f"SELECT setval('mosaic_{table}_id_seq', max(id)) FROM mosaic_{table}")
    return url


@pytest.fixture
def old_url(url):
    return with_fixture(url, "chats-v1.sqlite", _VERSION_1)


def test_workers_that_start_at_once_upgrade_a_database_once(old_url):
    def opened(_):
        with Store(old_url) as store:
            return store.snapshot("alice")

    (restored := ContextManager()).restore(json.loads((FIXTURES / "snapshot-v1.json").read_text()))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(opened, range(4))) == [restored.snapshot()] * 4
    with Store(old_url) as store:
        assert store.list_chats().chats[0].messages == 5
        say(store, "alice", *"x" * 40, user="ana")
        say(store, "new", "hi")
    with Store(old_url) as store:
        assert store.load("alice").all_messages()[:5] == restored.all_messages()
    assert execute(old_url, "SELECT chat_id, user_id, messages FROM mosaic_directory ORDER BY id")[0] == (
        "alice",
        "ana",
        45,
    )
    with pytest.raises(Exception, match="Upgrade mosaic-context"):  # what a running worker of 0.1.0 asks first
        execute(old_url, "SELECT * FROM mosaic_chats WHERE digest = (SELECT name FROM mosaic_names WHERE chat = 1)")


def test_an_upgrade_that_is_cut_short_leaves_the_old_format_whole(old_url):
    def die(connection, cursor, statement, *_):
        if statement.startswith("CREATE VIEW"):
            raise KeyboardInterrupt

    with engine_for(old_url) as engine:
        event.listen(engine, "before_cursor_execute", die)
        with pytest.raises(KeyboardInterrupt):
            Store(engine).chats()
        with engine.connect() as sql:
            assert (migration.stored_version(sql), sql.scalar(text("SELECT count(digest) FROM mosaic_chats"))) == (1, 1)
    with Store(old_url) as store:
        assert store.chats() == ["alice"]


def test_what_format_2_added_still_opens(url):
    with Store(with_fixture(url, "chats-v2.sqlite", _VERSION_2)) as store:
        assert store.snapshot("alice") == {**json.loads((FIXTURES / "snapshot-v2.json").read_text()), "version": 3}
        chat, (version,) = store.load("long"), store.versions("long")
        assert (chat.user, chat.get(LANGUAGE), chat.all_messages()[0].pinned) == ("ana", "es", True)
        assert (texts(chat)[-1], texts(version)[-1]) == ("Answer 18", "Answer 19")
        assert store.slot_history("long", PLAN)[-1].value == "step " * 78


@pytest.mark.parametrize(("version", "layout"), [(1, _VERSION_1), (2, _VERSION_2)], ids=["1", "2"])
def test_an_upgraded_database_has_every_table_and_column_and_can_use_them(url, version, layout):
    with Store(with_fixture(url, f"chats-v{version}.sqlite", layout)) as store:
        chat = "alice" if version == 1 else "long"
        say(store, chat, "A kayak.", user="ana", again=True)
        say(store, "new", "Another kayak.", user="ana")
        store.set_title(chat, "Boats")
        assert {hit.chat: hit.title for hit in store.search("kayak", user="ana")} == {chat: "Boats", "new": None}
        assert store.delete_user("ana") == sorted([chat, "new"])
    with engine_for(url) as engine:
        for table in tables.metadata.sorted_tables:
            assert {column["name"] for column in inspect(engine).get_columns(table.name)} == set(table.columns.keys())
    with pytest.raises(Exception, match="generation"):  # what a running worker of 0.2.0 asks first
        execute(url, "SELECT generation FROM mosaic_directory")


def test_the_old_index_of_a_user_does_not_outlast_an_erasure(url):
    with Store(with_fixture(url, "chats-v2-indexed.sqlite", _VERSION_2)) as store:
        assert store.search("old 3", user="ana")[0].text.startswith("old 3: ")
        store.delete("old")
        store.delete("new")
    assert execute(url, "SELECT count(*) FROM mosaic_volumes") == [(0,)]


def test_what_format_3_added_still_opens(tmp_path):
    with Store(f"sqlite:///{shutil.copy(FIXTURES / 'chats-v3.sqlite', tmp_path)}") as store:
        assert [(hit.chat, hit.title) for hit in store.search("kayak", user="ana")] == [("boat", "Boat repair")]
        assert (store.chats(), len(store.versions("long"))) == (["alice", "boat", "long"], 1)
        say(store, "deleted", "afresh", user="bob")
