"""What a new process reads of a stored chat."""

import asyncio
import itertools
import random
import threading

import pytest
from sqlalchemy import text

from mosaic import ContextManager, Message, Store, StoreError
from mosaic.chat import snapshot
from tests.compiler.chats import call, prose, reply, result, user
from tests.store.chats import say
from tests.store.test_databases import execute

THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "sig"}


def exchange(chance, number):
    steps = [call("c1", page=number), Message("system", "Note."), result("c1", prose(number, 300)), call("open")]
    asked = chance.choice([prose(number, 15), f"Always say {number}.", f"¿Dónde está la casa {number}?"])
    told = chance.choice([prose(-number, 150), "Ok", [THINKING, "Thought so."]])
    return [user(asked, name=chance.choice([None, "Ana"])), *steps[: chance.choice([0, 0, 0, 3, 4])], reply(told)]


def requests_of(context, number):
    questions = ("Thanks", f"What did Ana say about {prose(number // 2, 6)}?")
    cases = itertools.product(questions, (700, 5000, 10**6))
    return [context.compile(limit=limit, question=question).to_openai() for question, limit in cases]


def grow(store, turns, seed=0):
    chance = random.Random(seed)
    for number in turns:
        with store.turn("a") as ctx:
            ctx.add_messages(exchange(chance, number))
            ctx.compile(limit=700, question="So?")


def test_a_cold_request_is_the_same_as_a_warm_one(url):
    with Store(url) as warm:
        for start in range(0, 200, 25):
            with Store(url) as cold:
                grow(cold if start % 75 else warm, range(start, start + 25), start)
            if start == 125:
                warm.rewind("a", 100)
            (fresh := ContextManager()).restore(warm.snapshot("a"))
            with Store(url) as cold:
                assert (
                    requests_of(cold.load("a"), start)
                    == requests_of(warm.load("a"), start)
                    == requests_of(fresh, start)
                )


def parsed_in_a_first_turn(url, monkeypatch):
    parsed, load = [], snapshot.load_message
    with monkeypatch.context() as patch, Store(url) as store, store.turn("a") as ctx:
        patch.setattr(snapshot, "load_message", lambda *record: parsed.append(1) or load(*record))
        ctx.compile(limit=2000, question=f"What about {prose(7, 6)}?")
    return len(parsed)


@pytest.mark.parametrize(
    "damage",
    ["DELETE FROM mosaic_volumes", "UPDATE mosaic_volumes SET key = 'old'", "UPDATE mosaic_volumes SET record = seal"],
)
def test_a_cold_turn_parses_little_and_rebuilds_what_is_missing(url, monkeypatch, damage):
    with Store(url) as store:
        grow(store, range(300))
    assert parsed_in_a_first_turn(url, monkeypatch) < 450
    execute(url, damage)
    assert parsed_in_a_first_turn(url, monkeypatch) > 900
    assert parsed_in_a_first_turn(url, monkeypatch) < 450


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM mosaic_commits WHERE revision = 34",
        "DELETE FROM mosaic_packs WHERE kind = 0 AND first = 16",
        "UPDATE mosaic_packs SET record = (SELECT name FROM mosaic_names) WHERE kind = 0",
    ],
)
def test_a_missing_or_damaged_row_is_reported(url, damage):
    with Store(url) as store:
        for number in range(36):
            say(store, "a", str(number))
    execute(url, damage)
    with Store(url) as store, pytest.raises(StoreError, match="corrupt"):
        store.load("a").all_messages()


async def test_the_async_path_counts_a_new_chat_in_a_thread():
    threads, context = [], ContextManager()
    context.add_messages([message for number in range(200) for message in (user(prose(number)), reply("Ok"))])
    options = {
        "limit": 900,
        "question": "So?",
        "counter": lambda said: threads.append(threading.get_ident()) or len(said) // 4,
    }
    await asyncio.wait_for(context.aprepare(**options), 30)
    assert len(threads) > 200
    assert threads.count(threading.get_ident()) < 10


def test_sqlite_never_checkpoints_by_itself_and_its_log_stays_short(sqlite_url, tmp_path):
    with Store(sqlite_url) as store:
        grow(store, range(100))
        assert store._backend._database.read(lambda sql: sql.scalar(text("PRAGMA wal_autocheckpoint"))) == 0
        assert store._backend._database._log_size() < 300_000
