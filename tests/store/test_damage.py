"""A damaged row is contained, named and restorable, and damaged vectors heal."""

import json

import pytest
from sqlalchemy import text as statement

from mosaic import Store, StoreError
from tests.compiler.chats import prose, reply, text, user
from tests.store.chats import LANGUAGE, PLAN, say, texts
from tests.store.test_databases import engine_for, execute

FIRST_CHAT = "chat = (SELECT min(id) FROM mosaic_directory)"
GARBAGE = "(SELECT name FROM mosaic_names WHERE chat = 1)"


@pytest.mark.parametrize("table", ["commits", "packs", "parts"])
def test_one_damaged_chat_fails_no_other_and_can_be_restored(url, table, caplog):
    with Store(url) as store:
        say(store, "broken", *map(prose, range(20)), user="ana")
        with store.turn("broken") as ctx:
            ctx.set(PLAN, "gold")
        say(store, "healthy", "My kayak is called Puffin.", user="ana")
        backup = store.snapshot("broken")
    execute(url, f"UPDATE mosaic_{table} SET record = {GARBAGE} WHERE {FIRST_CHAT}")
    with Store(url) as store:
        with store.turn("new", user="ana") as ctx:
            assert "Puffin" in text(ctx.compile(limit=900, recall="user", question="What is my kayak called?"))
        assert "'broken' is corrupt" in caplog.text
        with pytest.raises(StoreError, match="'broken' is corrupt"):
            store.load("broken").all_messages()
        store.restore("broken", backup)
        assert "broken" in [hit.chat for hit in store.search(prose(3), user="ana")]
    with Store(url) as store:
        assert store.snapshot("broken") == backup


def test_a_damaged_slot_of_a_user_fails_no_chat_and_can_be_set_again(url, caplog):
    with Store(url) as store:
        with store.turn("a", user="ana") as ctx:
            ctx.set(LANGUAGE, "es")
        execute(url, "UPDATE mosaic_user_slots SET record = digest")
        with store.turn("a") as ctx:
            assert (ctx.get(LANGUAGE), "slot is corrupt" in caplog.text) == (None, True)
            ctx.set(LANGUAGE, "fr")
        assert store.load("a").get(LANGUAGE) == "fr"


class Embedder:
    def __init__(self):
        self.seen = []

    def __call__(self, passages):
        self.seen += passages
        return [[1.0, len(passage)] for passage in passages]


def go_on(store, embed, number):
    with store.turn("a") as ctx:
        ctx.add_message("user", "Go on.")
        ctx.prepare(limit=200, embed=embed)
        ctx.add_messages([reply(prose(number))])


def test_workers_that_embed_the_same_words_lose_no_vector(url):
    embed = Embedder()
    for number in range(30):
        with Store(url) as worker:
            go_on(worker, embed, number)
    passages = [said for said in embed.seen if said != "Go on."]
    assert len(passages) == len(set(passages)) > 25


@pytest.mark.parametrize("damage", [lambda vectors: dict(list(vectors.items())[2:]), lambda _: "garbage"])
def test_a_chat_whose_vectors_are_damaged_heals(url, damage):
    """Release 0.2.0 could write a pack with fewer vectors than it claimed."""
    embed = Embedder()
    with Store(url) as store:
        for number in range(20):
            go_on(store, embed, number)
    with engine_for(url) as engine, engine.begin() as sql:
        record = sql.scalar(statement("SELECT record FROM mosaic_packs WHERE kind = 1 AND first = 0"))
        damaged = json.dumps(damage(json.loads(bytes(record)))).encode()
        sql.execute(statement("UPDATE mosaic_packs SET record = :new WHERE kind = 1 AND first = 0"), {"new": damaged})
    for number in range(20, 40):
        with Store(url) as worker:
            go_on(worker, embed, number)
    embed.seen.clear()
    with Store(url) as store:
        go_on(store, embed, 40)
        assert (len(texts(store.load("a"))), embed.seen) == (82, ["Go on.", prose(39)])


def test_going_back_keeps_the_other_messages_vectors(store, connect):
    embed = Embedder()
    for number in range(20):
        go_on(store, embed, number)
    with store.turn("a") as ctx:
        ctx.add_messages([user("One more."), reply("Yes.")])
    store.rewind("a", 15)
    assert connect().snapshot("a") == store.snapshot("a")
    embed.seen.clear()
    go_on(connect(), embed, 15)
    assert set(embed.seen) <= {"Go on."}
