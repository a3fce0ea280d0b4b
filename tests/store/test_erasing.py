"""Work that began before an erasure can neither store nor send what was erased."""

import random
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from mosaic import ConflictError, ContextManager, InputError, Message, Slot, Store
from mosaic.store import erasures
from mosaic.store.backend import Backend
from tests.compiler.chats import prose, text
from tests.store.chats import LANGUAGE, PLAN, say, texts

ALLERGIES = Slot("allergies", list[str], scope="user")


def remove_first(store):
    with store.turn("a", advance=False) as ctx:
        ctx.remove_message(ctx.all_messages()[0].id)


ERASURES = {
    "message": remove_first,
    "chat": lambda store: store.delete("a"),
    "idle": lambda store: store.expire(0),
    "user": lambda store: store.delete_user("ana"),
}
every_erasure = pytest.mark.parametrize("erase", ERASURES.values(), ids=ERASURES)


def bytes_of_files(store):
    return b"".join(path.read_bytes() for path in Path(store.key.removeprefix("sqlite:///")).parent.glob("*[bl]"))


@every_erasure
def test_an_open_turn_neither_sends_nor_stores(store, connect, erase):
    say(store, "a", "My pin is 7731.", user="ana")
    turn = store.turn("a")
    ctx = turn.open()
    ctx.add_message("user", "And now?")
    erase(connect())
    for work in (lambda: ctx.compile(limit=500), lambda: ctx.prepare(limit=50, summarizer=pytest.fail), turn.commit):
        with pytest.raises(ConflictError) as caught:
            work()
        assert caught.value.erased
    assert texts(store.load("a")) == []


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_erasure_by_another_process_is_noticed_too(url, monkeypatch, is_async):
    with Store(url) as store, Store(url) as other:
        say(store, "a", "My pin is 7731.")
        turn = store.turn("a")
        ctx = turn.open()
        monkeypatch.setattr(erasures.Freshness, "make_all_stale", lambda: None)
        other.delete("a")
        time.sleep(0.03)
        with pytest.raises(ConflictError):
            await ctx.aprepare(limit=500) if is_async else ctx.compile(limit=500)


def test_a_copy_that_was_read_or_stored_stays_the_callers_own(store):
    with store.turn("a") as ended:
        ended.add_message("user", "one")
    loaded = store.load("a")
    store.delete("a")
    store.close()
    assert text(ended.compile(limit=100)) == text(loaded.compile(limit=100)) == "one"


@pytest.mark.parametrize(("erase", "kept"), [(ERASURES["chat"], ["first"]), (ERASURES["user"], [])])
def test_a_first_turn_does_not_survive(store, connect, erase, kept):
    turn = store.turn("a", user="ana")
    turn.open().add_message("user", "first")
    erase(connect())
    with pytest.raises(ConflictError) as caught:
        turn.commit()
    assert (store.chats(), [message.content for message in caught.value.messages]) == ([], kept)
    say(store, "a", "afresh", user="ana")
    assert texts(connect().load("a")) == ["afresh"]


def test_a_turn_that_would_give_a_chat_to_an_erased_user_is_refused(store, connect):
    store.restore("a", ContextManager().snapshot())
    turn = store.turn("a", user="ana")
    turn.open().add_message("user", "first")
    connect().delete_user("ana")
    with pytest.raises(ConflictError):
        turn.commit()
    with store.turn("a", user="ana") as ctx:
        ctx.compile(limit=100, question="Afresh")
    assert (store.chats(user="ana"), texts(store.load("a"))) == (["a"], [])


def test_an_update_does_not_bring_back_a_users_slot(store, connect):
    with store.turn("old", user="ana") as ctx:
        ctx.set(ALLERGIES, ["peanuts"])
    turn = store.turn("new", user="ana")
    turn.open().update(ALLERGIES, lambda known: [*known, "fish"])
    connect().delete_user("ana")
    with pytest.raises(ConflictError, match="user was deleted"):
        turn.commit()
    assert store.export_user("ana")["slots"] == {}


@every_erasure
def test_a_fork_that_has_read_its_source_is_not_written(store, connect, erase, monkeypatch):
    with store.turn("a", user="ana") as ctx:
        ctx.add_message("user", "My pin is 7731.")
        ctx.set(PLAN, "gold")
    monkeypatch.setattr(Backend, "history", lambda *_: (erase(connect()), [])[1])
    with pytest.raises(ConflictError):
        store.fork("a", "b")
    assert "b" not in store.chats()


def test_an_erasure_stops_no_other_work(store):
    say(store, "a", "one", user="ana")
    turns = [store.turn("b", user="ana"), store.turn("ana", user="bob")]
    contexts = [turn.open() for turn in turns]
    remove_first(store)
    store.delete("a")
    store.delete_user("b")
    for turn, ctx in zip(turns, contexts, strict=True):
        ctx.compile(limit=100, question="Hi")
        turn.commit()
    assert store.chats() == ["ana", "b"]


async def test_a_prompt_that_was_compiled_ahead_is_not_sent_after_an_erasure(store):
    say(store, "a", "My kayak is called Puffin.", user="ana")
    options = {"limit": 2000, "recall": "user", "question": "What is my kayak called?"}
    async with store.turn("b", user="ana") as ctx:
        ctx.add_messages([Message(role, "Hello") for role in ("user", "assistant") * 60])
        await ctx.aprepare(**options)
        await store.adelete("a")
        assert "Puffin" not in text(ctx.compile(**options))


def test_no_stale_copy_of_a_row_stays_in_a_sqlite_page(sqlite_url):
    """SQLite may leave one in a page's unused space when it moves rows, but too seldom to wait for here."""
    path = Path(sqlite_url.removeprefix("sqlite:///"))
    with Store(sqlite_url) as store:
        say(store, "a", "My pin is 7731-7731.", user="ana")
        say(store, "b", "Hello.", user="bob")
    with closing(sqlite3.connect(path)) as sql:
        (page,) = sql.execute("SELECT rootpage FROM sqlite_master WHERE name = 'mosaic_commits'").fetchone()
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096 + 1000)
        file.write(b"My pin is 7731-7731.")
    with Store(sqlite_url) as store:
        store.delete_user("ana")
        assert (b"7731-7731" in bytes_of_files(store), texts(store.load("b"))) == (False, ["Hello."])


def test_what_records_an_erasure_has_no_id_or_text(sqlite_url):
    with Store(sqlite_url) as store:
        with store.turn("secret-chat", user="secret-user") as ctx:
            ctx.add_message("user", "secret-text", id="secret-id")
            ctx.set(LANGUAGE, "secret-value")
        store.set_title("secret-chat", "secret-title")
        store.delete_user("secret-user")
        assert b"secret" not in bytes_of_files(store)


def test_a_retry_is_stored_once(store, connect):
    def exchange(worker, number):
        with worker.turn("a") as ctx:
            question = ctx.add_message("user", f"Question {number}", id=f"q{number}")
            ctx.add_messages([Message("assistant", "Yes.", id="the same reply")])
        return question

    first = exchange(store, 1)
    overlapping = connect().turn("a")
    overlapping.open().add_message("user", "Question 2", id="q2")
    exchange(store, 2)
    overlapping.commit()
    assert exchange(connect(), 1) == first
    assert texts(store.load("a")) == ["Question 1", "Yes.", "Question 2", "Yes."]


def test_every_message_with_an_id_is_erased(store, connect):
    for said in ("pin 1", "other", "pin 2", "last", "last again"):
        with store.turn("a", again=said == "last again") as ctx:
            ctx.add_message("user", said, id=said[:3])
    with store.turn("a") as ctx:
        ctx.remove_message("pin")
    assert texts(connect().load("a")) == ["other", "last again"]
    assert [texts(version) for version in store.versions("a")] == [["other", "last"]]


@pytest.mark.parametrize("seed", range(4))
def test_a_turn_may_both_go_back_and_erase(store, seed):
    chance = random.Random(seed)
    said = [prose(number, 5) for number in range(9)]
    for content in said:
        say(store, "a", content)
    messages = store.load("a").all_messages()
    store.rewind("a", 8)
    gone = chance.randrange(5)
    with store.turn("a", again=messages[5].id) as ctx:
        ctx.remove_message(messages[gone].id)
    del said[gone]
    assert [texts(version) for version in (store.load("a"), *store.versions("a"))] == [said[:4], said[:7], said]


class Threads:
    def __init__(self):
        self.deleted = []

    def delete_thread(self, thread_id):
        self.deleted.append(thread_id)

    async def adelete_thread(self, thread_id):
        self.deleted.append(f"async {thread_id}")


async def test_erasing_takes_a_checkpointers_threads(store):
    threads = Threads()
    for chat in "abcdef":
        say(store, chat, "hi", user=chat)
    with pytest.raises(InputError, match="checkpointer"):
        store.expire(0, checkpointer="saver")
    assert store.delete("a", checkpointer=threads) is await store.adelete("b", checkpointer=threads) is True
    assert store.delete_user("c", checkpointer=threads) + await store.adelete_user("d", checkpointer=threads) == [*"cd"]
    assert await store.aexpire(0, checkpointer=threads) == ["e", "f"]
    assert sorted(threads.deleted) == ["a", "async b", "async d", "async e", "async f", "c"]
    assert store.chats() == []
