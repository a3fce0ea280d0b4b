"""A user's index follows each change at a cost in proportion, and gives the same request in every worker."""

import asyncio
import random
import threading
from datetime import timedelta

import pytest
from sqlalchemy import event

from benchmarks.storage import bytes_on_disk
from mosaic import ContextManager, Store
from mosaic.compiler import layout
from mosaic.search import shortlist
from mosaic.search.index import Index
from tests.compiler.chats import call, prose, reply, result, text, user
from tests.store.chats import NOON, say
from tests.store.test_databases import engine_for, execute


def ask(store, question="What is my kayak called?", chat="new"):
    return store.load(chat, user="ana").compile(limit=1500, recall="user", question=question)


@pytest.fixture
def indexed(monkeypatch):
    """The texts that are indexed from now on."""
    added = []
    add = Index.add

    def noting(index, said, **keywords):
        added.extend(filter(None, [said]))
        add(index, said, **keywords)

    monkeypatch.setattr(Index, "add", noting)
    return added


def change_at_random(chance, store, step):
    chat = f"c{chance.randrange(40)}"
    messages = store.load(chat).all_messages()
    action = chance.choices(["turn", "again", "remove", "delete", "title"], (10, 2, 1, 1, 1))[0] if messages else "turn"
    if action == "delete":
        store.delete(chat)
    elif action == "title":
        store.set_title(chat, f"Title {step}")
    elif action == "remove":
        with store.turn(chat, advance=False) as ctx:
            ctx.remove_message(chance.choice(messages).id)
    else:
        said = chance.choice([prose(step, 9), f"Ya no tengo la casa {prose(step, 3)}", f"Now I have {prose(step, 4)}"])
        when = NOON + timedelta(days=step // 20)
        with store.turn(chat, user="ana", again=action == "again" and chance.choice(messages).id) as ctx:
            answer = prose(-step, chance.choice([5, 400]))
            ctx.add_messages([user(said, timestamp=when), reply(answer, timestamp=when)])


@pytest.mark.parametrize("fully_ranked", [10**6, 20])
def test_the_same_stored_data_gives_the_same_request(connect, monkeypatch, fully_ranked):
    monkeypatch.setattr(shortlist, "FULLY_RANKED_PASSAGES", fully_ranked)
    chance = random.Random(fully_ranked)
    workers = [connect(), connect()]
    for step in range(1, 91):
        worker = chance.choice(workers)
        change_at_random(chance, worker, step)
        asking = (f"What did I say about {prose(chance.randrange(step), 6)}?", f"c{chance.randrange(40)}")
        ask(worker, *asking)
        if step % 30 == 0:
            with Store() as copy:
                for chat in worker.export_user("ana")["chats"]:
                    copy.restore(chat["id"], chat["snapshot"])
                    copy.set_title(chat["id"], chat["title"])
                expected = ask(copy, *asking).to_openai()
            assert "other chats" in str(expected)
            assert [ask(store, *asking).to_openai() for store in (*workers, connect())] == [expected] * 3


def test_only_what_has_changed_is_indexed(store, connect, indexed):
    for number in range(40):
        say(store, f"c{number}", *[prose(number * 9 + n, 5) for n in range(5)], user="ana")
    say(store, "c3", "A kayak.")
    ask(store)
    indexed.clear()
    other = connect()
    other.delete("c1")
    for said in ("My kayak is Tern.", "My kayak is Puffin."):
        say(other, "c3", said, again=True)
    with other.turn("c2", advance=False) as ctx:
        ctx.edit_message(ctx.all_messages()[-1].id, "Edited.")
    assert "Puffin" in text(ask(store))
    assert indexed == ["Edited.", "My kayak is Puffin."]


def test_an_erasure_leaves_most_of_the_stored_index(url, indexed):
    with Store(url) as store:
        for number in range(70):
            say(store, f"c{number}", f"chat {number}", user="ana")
        ask(store)
        store.delete("c40")
    indexed.clear()
    with Store(url) as store:
        ask(store)
    assert ("chat 41" in indexed, "chat 3" in indexed) == (True, False)


def test_regenerating_stores_and_indexes_no_more_than_a_turn(sqlite_url, indexed):
    with Store(sqlite_url) as store:
        for number in range(200):
            with store.turn("a", user="ana") as ctx:
                ctx.add_messages([user(prose(number)), reply(prose(-number))])
                ctx.compile(limit=1000, question="What was said?")
        ask(store)
    size = bytes_on_disk(sqlite_url)
    with Store(sqlite_url) as store:
        ask(store)
        indexed.clear()
        for number in range(40):
            with store.turn("a", again=True) as ctx:
                ctx.add_message("user", "What was said?")
                ctx.compile(limit=1000, recall="user")
                ctx.add_message("assistant", prose(number))
            ask(store)
        assert len(indexed) < 40 * 6
    assert bytes_on_disk(sqlite_url) < 1.3 * size


def test_the_index_keeps_an_attachments_kind_and_not_its_data(url):
    data = random.Random(0).randbytes(100_000).hex()
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    with Store(url) as store:
        with store.turn("a", user="ana") as ctx:
            ctx.add_messages([user(["My kayak is called Puffin.", picture], native={"raw": data})])
        say(store, "a", *map(prose, range(60)))
        ask(store)
    with Store(url) as store:
        assert "with 1 attached image: My kayak is called Puffin." in text(ask(store))
    assert 0 < execute(url, "SELECT sum(length(record)) FROM mosaic_volumes")[0][0] < 50_000


async def test_after_aprepare_the_event_loop_neither_reads_nor_indexes(url, indexed):
    threads = set()
    with engine_for(url) as engine, Store(engine) as store:
        say(store, "a", "My kayak is called Puffin.", user="ana")
        event.listen(engine, "before_execute", lambda *_: threads.add(threading.get_ident()))
        async with store.turn("b", user="ana") as ctx:
            ctx.add_message("user", "What is my kayak called?")
            await ctx.aprepare(limit=1000, recall="user")
            indexed.clear()
            await asyncio.sleep(0.03)
            assert "Puffin" in text(ctx.compile(limit=1000, recall="user"))
    assert (threading.get_ident() in threads, indexed) == (False, [])


async def test_a_large_result_is_cut_and_indexed_in_a_thread(monkeypatch):
    threads = set()
    compile_prompt = layout.compile_prompt
    monkeypatch.setattr(layout, "compile_prompt", lambda *a: threads.add(threading.get_ident()) or compile_prompt(*a))
    ctx = ContextManager()
    large = " ".join(prose(number, 100) for number in range(300))
    for messages in ([user("Read it."), call(), result(content=large)], [reply("Done."), user("What did it say?")]):
        ctx.add_messages(messages)
        await ctx.aprepare(limit=1000)
        ctx.compile(limit=1000)
    assert threading.get_ident() not in threads
    await ctx.aprepare(limit=1000, question=large)
    ctx.add_message("assistant", "Changed meanwhile.")
    assert "Changed meanwhile." in text(ctx.compile(limit=1000))


@pytest.mark.parametrize("messages", [{"last": 5}, {"last": 12}, {"turns": {"last": 2}}], ids=str)
def test_repeated_call_ids_are_renamed_alike_under_a_sliding_lens(messages):
    chance = random.Random(0)
    warm = ContextManager()
    for turn in range(10):
        warm.add_message("user", f"Question {turn}")
        for call_id in chance.choices(["c1", "c2"], k=chance.randrange(5)):
            warm.add_messages([call(call_id), result(call_id)])
            cold = ContextManager()
            cold.restore(warm.snapshot())
            requests = [ctx.compile({"messages": messages}, limit=3000).to_openai() for ctx in (warm, cold)]
            assert requests[0] == requests[1]
        warm.add_message("assistant", "Done.")
        warm.next_turn()
