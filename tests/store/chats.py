"""Chats for the store's tests. `python -m tests.store.chats` writes the current format's fixtures."""

import json
from datetime import UTC, datetime
from pathlib import Path

from mosaic import Message, Slot, ToolCall
from mosaic.chat.changes import StoreEmbeddings, StoreSummary, StoreUsageRatio
from mosaic.chat.snapshot import FORMAT_VERSION
from mosaic.chat.state import Embedding, Summary
from mosaic.store.store import Store

FIXTURES = Path(__file__).parent.parent / "fixtures"
AWKWARD = "'\"; DROP TABLE x; -- %s :a {b} \\u0000 \0 \ud800 \ud83d\ude00 😀 日本語 עברית"
NOON = datetime(2025, 1, 1, 12, tzinfo=UTC)

PLAN = Slot("plan", str, owner="router")
COUNT = Slot("count", int, persistence="internal")
HINT = Slot("hint", str, lifecycle="turn-scoped")
LANGUAGE = Slot("language", str, scope="user")
COUPON = Slot("coupon", str, lifecycle="consume-once")


def say(store, chat, *texts, **options):
    with store.turn(chat, **options) as ctx:
        for text in texts:
            ctx.add_message("user", text)


def texts(ctx):
    return [message.content for message in ctx.all_messages()]


def turns(ctx):
    return [message.turn for message in ctx.all_messages()]


def without_ids(snapshot):
    """Mosaic's own ids are random."""
    return {**snapshot, "messages": [{**message, "id": None} for message in snapshot["messages"]]}


def derive(ctx, key, end=1):
    """Store a summary, a usage ratio and an embedding, as preparing a prompt would."""
    state = ctx._state
    summary = Summary(0, end, "print", state.messages.digest(0, end), f"about {key}")
    embeddings = StoreEmbeddings([Embedding(key, b"\0<\0\0")])
    ctx._apply(StoreSummary(key, summary), StoreUsageRatio(key, 1.25), embeddings)


def fill(store, chat, text):
    """Two turns that use every part of the format, with `text` in every kind of string."""
    with store.turn(chat) as ctx:
        image = {"type": "image_url", "image_url": {"url": "https://example.com/kettle.png"}}
        ctx.add_message("user", [text, image], tags={text: text}, metadata={"n": [1.5, None]}, timestamp=NOON)
        ctx.as_("router").set(PLAN, "first")
        ctx.as_(text).set(Slot(text, str), text)
        ctx.set(COUPON, "spent")
        ctx.set(HINT, "expired")
        ctx.add_knowledge("manual", ["expired"])
        extras = {"name": text, "id": text, "fields": {text: text}, "native": {"langchain": {text: text}}}
        ctx.add_messages([Message("assistant", text, timestamp=NOON, **extras)])
    with store.turn(chat) as ctx:
        ctx.add_message("user", "And now?", timestamp=NOON)
        ctx.get(COUPON)
        ctx.add_message("assistant", tool_calls=[ToolCall(text, text, text, {text: text})], timestamp=NOON)
        ctx.as_("router").set(PLAN, "second")
        ctx.add_message("tool", text, tool_call_id=text, timestamp=NOON)
        ctx.set(COUNT, 2)
        ctx.add_knowledge(text, [{"content": text, "score": 0.5, "id": text, "meta": {"source": text, text: [1]}}])
        derive(ctx, text)


def use_format_2(store):
    """A user with a slot, and a chat of theirs with packs, a pin and a version."""
    for turn in range(20):
        with store.turn("long", user="ana") as ctx:
            ctx.add_message("user", f"Question {turn}", pinned=not turn)
            ctx.add_message("assistant", f"Answer {turn}")
            ctx.set(LANGUAGE, "es")
            ctx.set(PLAN, "step " * (60 + turn))
    store.rewind("long", 19)


def use_format_3(store):
    """A title, a message that was erased, a chat and a user that were deleted, and memories."""
    for chat, user in [("boat", "ana"), ("deleted", "ana"), ("his", "bob")]:
        say(store, chat, "My kayak is called Puffin.", "Erase this.", user=user)
    store.set_title("boat", "Boat repair")
    with store.turn("boat", advance=False) as ctx:
        ctx.remove_message(ctx.all_messages()[-1].id)
    store.delete("deleted")
    store.delete_user("bob")
    memories = store.memories("ana")
    kayak = store.load("boat").all_messages()[0]
    memories.add("Has a kayak.", source=("boat", kayak.id), expires=datetime(2999, 1, 1, tzinfo=UTC))
    question = store.load("long").all_messages()[2]
    memories.forget(memories.add("Forgotten.", source=("long", question.id)).id)
    memories.learn(lambda request: "[]")


def write_fixtures():
    database = FIXTURES / f"chats-v{FORMAT_VERSION}.sqlite"
    database.unlink(missing_ok=True)
    with Store(f"sqlite:///{database}") as store:
        fill(store, "alice", "Çaydanlık \0 \ud800 😀")
        use_format_2(store)
        use_format_3(store)
        snapshot = json.dumps(store.snapshot("alice"), indent=1)
    (FIXTURES / f"snapshot-v{FORMAT_VERSION}.json").write_text(snapshot + "\n")


if __name__ == "__main__":
    write_fixtures()
