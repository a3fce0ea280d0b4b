"""Databases that are locked, full, unreachable or restarting."""

import asyncio
import sqlite3
import threading
from contextlib import contextmanager

import pytest
from sqlalchemy import event, make_url, text

from mosaic import StoreError
from mosaic.store.store import Store
from tests.store.chats import COUNT, say, texts
from tests.store.relay import Relay
from tests.store.test_databases import engine_for, execute


@contextmanager
def locked(url):
    """Readers may go on, and writers may not."""
    with engine_for(url) as engine, engine.connect() as connection:
        lock = "BEGIN IMMEDIATE" if url.startswith("sqlite") else "LOCK mosaic_commits IN EXCLUSIVE MODE"
        connection.execute(text(lock))
        yield


def pending(store):
    say(store, "a", "one")
    turn = store.turn("a")
    ctx = turn.open()
    ctx.add_message("user", "two")
    ctx.set(COUNT, 1)
    return turn


def stored(url):
    with Store(url) as store:
        return texts(store.load("a"))


def test_a_lock_that_stays_is_an_error_and_the_commit_can_be_repeated(url):
    with Store(url, timeout=0.1) as store:
        turn = pending(store)
        with locked(url), pytest.raises(StoreError, match=r"stayed locked.*Nothing was changed"):
            turn.commit()
        assert stored(url) == ["one"]
        turn.commit()
    assert stored(url) == ["one", "two"]


async def test_a_writer_waits_for_a_lock_without_blocking_the_loop(url):
    with Store(url) as store:
        turn = pending(store)
        with locked(url):
            commit = asyncio.create_task(turn.acommit())
            await asyncio.sleep(0.1)
            assert (commit.done(), texts(await store.aload("a"))) == (False, ["one"])
        await commit
    assert stored(url) == ["one", "two"]


async def test_a_commit_cancelled_while_it_waits_leaves_nothing(url):
    with Store(url) as store:
        turn = pending(store)
        with locked(url), pytest.raises(TimeoutError):
            await asyncio.wait_for(turn.acommit(), 0.1)
        await asyncio.sleep(0.1)
        say(store, "a", "three")
    assert (turn.committed, stored(url)) == (False, ["one", "three"])


async def test_a_cancellation_during_the_commit_itself_finds_the_turn_whole(url):
    committing, release = threading.Event(), threading.Event()
    with engine_for(url) as engine, Store(engine) as store:
        turn = pending(store)
        event.listen(engine, "commit", lambda _: (committing.set(), release.wait(10)))
        commit = asyncio.create_task(turn.acommit())
        await asyncio.to_thread(committing.wait, 10)
        commit.cancel()
        asyncio.get_running_loop().call_later(0.05, release.set)
        with pytest.raises(asyncio.CancelledError):
            await commit
        assert (turn.committed, stored(url)) == (True, ["one", "two"])


def test_an_open_turn_holds_no_connection(url):
    with engine_for(url) as engine, Store(engine) as store, store.turn("a"):
        assert engine.pool.checkedout() == 0


def test_a_full_disk_stores_nothing_of_the_turn(sqlite_url):
    with engine_for(sqlite_url) as engine, Store(engine) as store:
        event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA max_page_count = 40"))
        say(store, "a", "one")
        with pytest.raises(StoreError, match="disk is full"):
            say(store, "a", "small", "large" * 100_000)
        say(store, "a", "two")
    assert stored(sqlite_url) == ["one", "two"]


def test_sqlite_syncs_every_commit(sqlite_url):
    with Store(sqlite_url) as store:
        assert store._backend._database.read(lambda sql: sql.scalar(text("PRAGMA synchronous"))) == 2


def test_a_file_that_cannot_be_a_database(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database" * 100)
    for name, cause in [("notes.txt", "not a database"), ("missing/chats.db", "unable to open")]:
        with Store(f"sqlite:///{tmp_path}/{name}") as store, pytest.raises(StoreError, match=cause) as caught:
            store.chats()
        assert not isinstance(caught.value.__context__, sqlite3.Error)


def test_connections_that_the_server_ended_are_replaced(postgres_url):
    name = make_url(postgres_url).query["application_name"]
    with Store(postgres_url) as store:
        turn = pending(store)
        others = f"FROM pg_stat_activity WHERE application_name = '{name}' AND pid <> pg_backend_pid()"
        assert execute(postgres_url, f"SELECT pg_terminate_backend(pid, 5000) {others}") == [(True,)]
        turn.commit()
    assert stored(postgres_url) == ["one", "two"]


def test_a_commit_outlasts_a_restart(postgres_url):
    with Relay(postgres_url) as relay, Store(relay.url) as store:
        turn = pending(store)
        relay.down = True
        threading.Timer(0.2, setattr, (relay, "down", False)).start()
        turn.commit()
    assert stored(postgres_url) == ["one", "two"]


def test_a_server_that_stays_away_is_an_error(postgres_url):
    with Relay(postgres_url) as relay, Store(relay.url, timeout=0.1) as store:
        turn = pending(store)
        relay.down = True
        with pytest.raises(StoreError, match=r"Nothing was changed.*server is running"):
            turn.commit()
    assert stored(postgres_url) == ["one"]


def test_a_lost_acknowledgement_does_not_double_the_turn(postgres_url):
    def lose_it():
        relay.on_commit = None
        say(other, "a", "three")
        return True

    with Relay(postgres_url) as relay, Store(relay.url) as store, Store(postgres_url) as other:
        turn = pending(store)
        relay.on_commit = lose_it
        turn.commit()
        assert texts(store.load("a")) == stored(postgres_url) == ["one", "two", "three"]


def test_a_commit_in_doubt_says_so_and_is_safe_to_repeat(postgres_url):
    with Relay(postgres_url) as relay, Store(relay.url, timeout=0.2) as store:
        turn = pending(store)
        relay.on_commit = lambda: setattr(relay, "down", True) or True
        with pytest.raises(StoreError, match="whole or not at all"):
            turn.commit()
        relay.down, relay.on_commit = False, None
        turn.commit()
    assert stored(postgres_url) == ["one", "two"]


@pytest.mark.parametrize("erases", [False, True])
async def test_cancelling_twice_during_sqlites_commit_or_its_checkpoint(sqlite_url, erases):
    committing, release = threading.Event(), threading.Event()
    with Store(sqlite_url) as store:
        turn = pending(store)
        ctx = turn._open.context
        ctx.add_message("user", "long enough for a checkpoint " * 10_000)
        if erases:
            ctx.remove_message(ctx.all_messages()[0].id)
        event.listen(store._backend._database._engine, "commit", lambda _: (committing.set(), release.wait(10)))
        commit = asyncio.create_task(turn.acommit())
        await asyncio.to_thread(committing.wait, 10)
        for _ in range(2):
            commit.cancel()
            await asyncio.sleep(0.01)
        release.set()
        with pytest.raises(asyncio.CancelledError):
            await commit
        assert (turn.committed, len(stored(sqlite_url))) == (True, 2 if erases else 3)
