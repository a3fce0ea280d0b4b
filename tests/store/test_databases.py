"""URLs, engines, tables, the cache and processes."""

import asyncio
import gc
import json
import multiprocessing
import shutil
import sqlite3
import subprocess
import sys
import traceback
import weakref
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import create_engine, event, make_url, text

from benchmarks import crashes, storage
from benchmarks.databases import empty_database
from mosaic import ContextManager, InputError, Message, Slot, StoreError, ToolCall
from mosaic.chat.snapshot import FORMAT_VERSION
from mosaic.store.store import Store
from tests.store.chats import COUNT, FIXTURES, PLAN, derive, fill, say, texts


@contextmanager
def engine_for(url, **options):
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"), **options)
    try:
        yield engine
    finally:
        engine.dispose()


def execute(url, statement):
    with engine_for(url) as engine, engine.begin() as connection:
        result = connection.execute(text(statement))
        return result.all() if result.returns_rows else None


def test_a_store_in_memory_imports_nothing_heavy():
    program = (
        "import sys; from mosaic.store.store import Store\n"
        "with Store().turn('a') as ctx: ctx.add_message('user', 'hi')\n"
        "assert not {'sqlalchemy', 'pydantic', 'asyncio'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    "url",
    [
        "",
        "chats.db",
        "sqlite:///",
        "sqlite://chats.db",
        "mysql://me:hunter2@127.0.0.1/chats",
        "postgresql://me:hunter2/chats",
        "postgresql://me:x@hunter2@127.0.0.1/chats",
        "postgresql://127.0.0.1:5432/chats?password=x@hunter2",
        "host=127.0.0.1 password=hunter2",
        b"postgresql://me:hunter2@127.0.0.1/chats",
    ],
)
def test_a_faulty_url_is_refused_without_quoting_it(url):
    with pytest.raises(InputError, match=r"sqlite:///chats\.db") as caught:
        Store(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


@pytest.mark.parametrize("in_query", [False, True])
def test_a_wrong_password_is_never_shown(postgres_url, in_query):
    url, secret = make_url(postgres_url), "hunter" + "2"
    url = url.update_query_dict({"password": secret}) if in_query else url.set(password=secret)
    with Store(url.set(username="unknown"), timeout=0.1) as store, pytest.raises(StoreError, match="unknown") as caught:
        store.chats()
    assert secret not in "".join([*traceback.format_exception(caught.value), repr(store), store.key])
    assert caught.value.__context__ is None


@pytest.mark.parametrize("scheme", ["postgres:", "postgresql+psycopg:", "postgresql+asyncpg:"])
def test_any_postgresql_scheme_is_the_same_store(postgres_url, scheme):
    with Store(postgres_url) as store, Store(postgres_url.replace("postgresql:", scheme)) as other:
        say(store, "a", "one")
        assert (other.chats(), other.key) == (["a"], store.key)


def test_a_relative_path_names_one_file_wherever_the_process_goes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Store("sqlite:///chats.db") as store, Store(f"sqlite:///{tmp_path}/chats.db") as other:
        monkeypatch.chdir("/")
        say(store, "a", "one")
        assert (other.chats(), other.key) == (["a"], store.key)
        other.close()
        assert Store.find(store.key) is store


async def test_sqlite_in_memory():
    with engine_for("sqlite://") as engine:
        for database in ("sqlite://", engine):
            with Store(database) as store:
                say(store, "a", "one")
                assert texts(await store.aload("a")) == ["one"]


@pytest.mark.parametrize("isolation", ["AUTOCOMMIT", "SERIALIZABLE"])
def test_a_users_engine_is_left_as_it_was_and_turns_stay_atomic(url, isolation):
    def fail_last(connection, cursor, statement, *_):
        if statement.startswith("UPDATE mosaic_directory"):
            raise RuntimeError

    def settings():
        with engine.connect() as connection:
            journal = url.startswith("sqlite") and connection.scalar(text("PRAGMA journal_mode"))
            return connection.connection.dbapi_connection, connection.get_isolation_level(), journal

    with engine_for(url, isolation_level=isolation) as engine:
        before = settings()
        with Store(engine) as store:
            say(store, "a", "one")
            event.listen(engine, "before_cursor_execute", fail_last)
            with pytest.raises(RuntimeError):
                say(store, "a", "two")
        assert settings() == before
    assert execute(url, "SELECT count(*) FROM mosaic_commits") == [(1,)]


def test_a_newer_format_is_refused(url):
    with Store(url) as store:
        say(store, "a", "one")
    execute(url, "UPDATE mosaic_format SET version = 99")
    with Store(url) as store, pytest.raises(StoreError, match=r"version 99.*Upgrade"):
        say(store, "a", "two")


def test_a_corrupt_chat_is_reported_and_can_be_deleted(url):
    with Store(url) as store:
        fill(store, "a", "text")
    execute(url, "UPDATE mosaic_parts SET record = digest")
    with Store(url) as store:
        with pytest.raises(StoreError, match="corrupt"):
            store.load("a")
        assert store.delete("a")
    for table in ("directory", "names", "commits", "parts", "writes"):
        assert execute(url, f"SELECT count(*) FROM mosaic_{table}") == [(0,)]


def test_a_turn_writes_only_what_is_new(url):
    sent = []
    with engine_for(url) as engine, Store(engine) as store:
        with store.turn("a") as ctx:
            ctx.add_message("user", "old")
            ctx.set(Slot("large", str), "old")
            derive(ctx, "old")
        event.listen(engine, "before_execute", lambda *arguments: sent.append(repr(arguments[2:4])))
        with store.turn("a") as ctx:
            ctx.add_message("user", "new")
            ctx.set(COUNT, 1)
    assert '"new"' in "".join(sent)
    assert "old" not in "".join(sent)


def test_a_worker_reads_only_what_others_added(url):
    with Store(url) as store, Store(url) as other:
        fill(store, "a", "text")
        say(other, "a", "new")
        execute(url, "UPDATE mosaic_commits SET record = (SELECT name FROM mosaic_names) WHERE revision < 3")
        assert texts(store.load("a"))[-2:] == ["text", "new"]


def test_a_database_put_back_from_a_backup_is_noticed(sqlite_url):
    path = sqlite_url.removeprefix("sqlite:///")
    with Store(sqlite_url) as store, closing(sqlite3.connect(path)) as live, closing(sqlite3.connect("")) as backup:
        say(store, "a", "one")
        live.backup(backup)
        say(store, "a", "undone")
        backup.backup(live)
        with Store(sqlite_url) as other:
            say(other, "a", "two")
        assert texts(store.load("a")) == ["one", "two"]


@pytest.mark.parametrize(("size", "chats", "cache_bytes"), [(10_000, 10, 200_000), (1, 100, 10**6)])
def test_the_cache_is_bounded_by_the_memory_that_chats_take(size, chats, cache_bytes):
    with Store("sqlite://", cache_bytes=cache_bytes) as store:
        say(store, "first", "kept")
        cached = weakref.ref(store.load("first")._state.cache)
        assert cached()
        for chat in range(chats):
            say(store, str(chat), "x" * size)
        gc.collect()
        assert (cached(), texts(store.load("first"))) == (None, ["kept"])


def test_the_file_grows_in_step_with_the_text(sqlite_url):
    with Store(sqlite_url) as store:
        characters = sum(storage.turn(store, "a", words=25) for _ in range(600))
        assert storage.bytes_on_disk(sqlite_url) <= 5 * characters


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
async def test_a_forked_child_has_its_own_connections_and_threads(url):
    def child():
        say(store, "a", "child")
        barrier.wait(20)
        barrier.wait(20)  # the parent has closed its store
        say(store, "a", "orphan")
        assert asyncio.run(store.achats()) == ["a"]

    fork, store = multiprocessing.get_context("fork"), Store(url)
    say(store, "a", "before")
    await store.aload("a")
    barrier, process = fork.Barrier(2), fork.Process(target=child)
    process.start()
    barrier.wait(20)
    say(store, "a", "parent")
    store.close()
    barrier.wait(20)
    process.join(20)
    with Store(url) as store:
        assert (process.exitcode, texts(store.load("a"))) == (0, ["before", "child", "parent", "orphan"])


def test_killed_writers_lose_nothing(url):
    outcome = crashes.kill_writers(url, kills=8, writers=3)
    assert (outcome.faults, outcome.stored >= 8) == (0, True)


def test_processes_that_start_at_once_mix_nothing(url):
    outcome = crashes.race_writers(url, workers=4, chats=10, rounds=2)
    assert (outcome.faults, outcome.stored) == (0, 80)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_the_fixtures_of_every_format_still_open(version, tmp_path):
    restored = ContextManager()
    restored.restore(json.loads((FIXTURES / f"snapshot-v{version}.json").read_text()))
    with Store(f"sqlite:///{shutil.copy(FIXTURES / f'chats-v{version}.sqlite', tmp_path)}") as store:
        assert store.snapshot("alice") == restored.snapshot()
        say(store, "alice", "Still there?")
        assert texts(store.load("alice"))[-2:] == ["Çaydanlık \0 \ud800 😀", "Still there?"]
        assert [write.value for write in store.slot_history("alice", PLAN)] == ["first", "second"]
    assert (restored.get(PLAN), restored.get(COUNT), len(restored.get_knowledge())) == ("second", 2, 1)


@pytest.mark.parametrize(
    "large",
    [
        lambda data: Message("user", [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}]),
        lambda data: Message("assistant", tool_calls=[ToolCall("c1", "write", data)]),
        lambda data: Message("user", "hi", metadata={"raw": data}),
    ],
    ids=["image", "arguments", "metadata"],
)
def test_the_cache_counts_all_that_a_message_holds(sqlite_url, large):
    with Store(sqlite_url, cache_bytes=1_000_000) as writer, Store(sqlite_url, cache_bytes=1_000_000) as reader:
        for store in (writer, reader):
            held = []
            for chat in map(str, range(20)):
                if store is writer:
                    with store.turn(chat) as ctx:
                        ctx.add_messages([large("A" * 200_000), *[Message("user", "so that it is packed")] * 16])
                    del ctx
                held.append(weakref.ref(store.load(chat)._state.cache))
            gc.collect()
            assert 1 <= len([cache for cache in held if cache()]) <= 5


def test_roles_have_keys_of_their_own_and_an_old_key_opens_only_one():
    with Store("postgresql://ana@127.0.0.1/chats") as hers:
        saved_by_release = "postgresql://127.0.0.1:5432/chats"
        assert Store.find(saved_by_release) is hers
        with Store("postgresql://127.0.0.1/chats?user=bob") as his:
            assert (Store.find(hers.key), Store.find(his.key)) == (hers, his)
            with pytest.raises(StoreError, match="several roles"):
                Store.find(saved_by_release)


def test_a_tenant_does_not_share_tables_further_along_its_search_path(postgres_url):
    def path_of(url):
        return make_url(url).query["application_name"]

    def with_path(*schemas):
        return make_url(postgres_url).update_query_dict({"options": f"-csearch_path={','.join(schemas)}"})

    with Store(postgres_url) as shared, empty_database("postgres") as tenant_url:
        say(shared, "a", "not the tenant's")
        with Store(with_path(path_of(tenant_url), path_of(postgres_url))) as tenant:
            say(tenant, "b", "one")
            assert (tenant.chats(), shared.chats()) == (["b"], ["a"])
        with Store(with_path("misspelt", path_of(postgres_url))) as tenant, pytest.raises(StoreError, match="misspelt"):
            tenant.chats()
