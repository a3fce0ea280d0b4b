"""What every back end promises, one turn at a time."""

import asyncio
import copy
import gc
import pickle
import time
import weakref
from datetime import timedelta

import numpy as np
import pytest

from mosaic import (
    ContextManager,
    InputError,
    Message,
    Slot,
    SnapshotError,
    StoreError,
    TransactionError,
    current_context,
)
from mosaic.store.store import Store
from mosaic.turns.syncing import clear_messages
from tests.store.chats import AWKWARD, COUNT, COUPON, HINT, PLAN, derive, fill, say, texts, turns


def test_turns_are_numbered_from_zero(store, connect):
    say(store, "a", "one", "two")
    say(store, "a")
    say(connect(), "a", "three")
    assert turns(store.load("a")) == [0, 0, 2]
    assert store.load("a").turn_count == 2


def test_knowledge_and_turn_scoped_values_expire_when_the_next_turn_opens(store, connect):
    with store.turn("a") as ctx:
        ctx.set(HINT, "now")
        ctx.add_knowledge("docs", ["old"])
    assert connect().load("a").get(HINT) == "now"
    with connect().turn("a") as ctx:
        assert (ctx.get_knowledge(), ctx.snapshot()["slots"]) == ([], {})
        ctx.add_knowledge("docs", ["new"])
    assert [chunk.content for chunk in store.load("a").get_knowledge()] == ["new"]
    assert not store.load("a").has(HINT)


def test_a_turn_can_be_continued(store, connect):
    with store.turn("a") as ctx:
        ctx.set(HINT, "now")
        ctx.add_message("user", "question")
    say(connect(), "a", "reply", advance=False)
    assert (turns(store.load("a")), store.load("a").get(HINT)) == ([0, 0], "now")


def test_a_continued_turn_without_changes_writes_nothing(store):
    say(store, "a", advance=False)
    assert store.chats() == []


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt, GeneratorExit])
def test_an_exception_leaves_nothing(store, error):
    def fail(chat):
        with store.turn(chat) as ctx:
            ctx.add_message("user", "lost")
            ctx.set(COUNT, 1)
            raise error

    say(store, "old", "kept")
    before = store.snapshot("old")
    for chat in ("old", "new"):
        with pytest.raises(error):
            fail(chat)
    assert (store.chats(), store.snapshot("old"), store.slot_history("old", COUNT)) == (["old"], before, [])


async def test_a_cancelled_turn_leaves_nothing(store):
    thinking = asyncio.Event()

    async def run():
        async with store.turn("a") as ctx:
            ctx.add_message("user", "lost")
            thinking.set()
            await asyncio.sleep(60)

    task = asyncio.create_task(run())
    await thinking.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await store.achats() == []


async def test_the_async_forms(store):
    async with store.turn("a") as ctx:
        assert current_context() is ctx
        ctx.add_message("user", "one")
    turn = store.turn("a")
    (await turn.aopen()).add_message("user", "two")
    await turn.acommit()
    assert texts(await store.aload("a")) == ["one", "two"]
    assert [await store.adelete("a"), await store.adelete("a")] == [True, False]


def test_only_a_block_sets_the_current_context(store):
    with store.turn("a") as outer:
        with store.turn("a") as inner:
            assert current_context() is inner
        store.turn("a").open()
        assert current_context() is outer
    with pytest.raises(TransactionError):
        current_context()


def test_a_dropped_turn_leaves_and_holds_nothing(store):
    ctx = store.turn("a").open()
    ctx.add_message("user", "lost")
    dropped = weakref.ref(ctx)
    del ctx
    gc.collect()
    say(store, "a", "kept")
    assert (dropped(), texts(store.load("a"))) == (None, ["kept"])


@pytest.mark.parametrize("end", ["commit", "abandon"])
def test_an_ended_turn_refuses_further_use(store, end):
    turn = store.turn("a")
    ctx = turn.open()
    getattr(turn, end)()
    turn.abandon()
    assert turn.committed == (end == "commit") == bool(store.chats())
    for use in (turn.open, turn.commit, lambda: ctx.add_message("user", "late")):
        with pytest.raises(TransactionError):
            use()


def test_a_transaction_left_open_stores_nothing(store):
    with pytest.raises(TransactionError, match="begin_turn"), store.turn("a") as ctx:
        ctx.begin_turn().set(COUNT, 1)
    assert store.chats() == []


def test_slot_history_has_only_committed_writes(store, connect):
    with store.turn("a") as ctx:
        ctx.as_("router").set(PLAN, "one")
        ctx.set(COUPON, "gift")
        with ctx.begin_turn() as retried:
            retried.set(PLAN, "undone")
            retried.rollback()
        ctx.set(PLAN, "two")
    with store.turn("a") as ctx:
        ctx.as_("till").get(COUPON)
    other = connect()
    assert other.slot_history("a", PLAN) == [("plan", "one", True, "router", 0), ("plan", "two", True, None, 0)]
    assert other.slot_history("a", "coupon")[-1] == ("coupon", None, False, "till", 1)


def test_next_turn_inside_a_turn(store, connect):
    with store.turn("a") as ctx:
        ctx.add_message("user", "one")
        ctx.set(HINT, "gone")
        ctx.next_turn()
        ctx.add_message("user", "two")
    say(store, "a", "three")
    assert turns(connect().load("a")) == [0, 1, 2]


def test_restore_inside_a_turn_replaces_the_chat(store, connect):
    fill(store, "source", "text")
    with store.turn("a") as ctx:
        ctx.set(Slot("old", int), 1)
        ctx.add_message("user", "old")
    with store.turn("a") as ctx:
        ctx.restore(store.snapshot("source"))
        ctx.add_message("user", "new")
    assert connect().snapshot("a") == ctx.snapshot()
    assert store.slot_history("a", "old") == []


def test_replacing_messages_keeps_slots_and_their_history(store, connect):
    fill(store, "a", "text")
    with store.turn("a", advance=False) as ctx:
        clear_messages(ctx)
        ctx.add_messages([Message(role, role) for role in ("system", "user", "assistant", "user")])
    loaded = connect().load("a")
    assert loaded.snapshot() == store.snapshot("a")
    assert (turns(loaded), loaded.get(PLAN), len(store.slot_history("a", PLAN))) == ([1, 1, 1, 2], "second", 2)
    assert not loaded._state.derived.summaries
    with store.turn("a", advance=False) as ctx:
        clear_messages(ctx)
    assert (texts(connect().load("a")), connect().snapshot("a")["embeddings"]) == ([], {})


def test_every_string_comes_back_as_it_went_in(store, connect):
    fill(store, AWKWARD, AWKWARD)
    other = connect()
    assert other.chats() == [AWKWARD]
    assert other.snapshot(AWKWARD) == store.snapshot(AWKWARD)
    assert other.load(AWKWARD).all_messages() == store.load(AWKWARD).all_messages()
    assert other.slot_history(AWKWARD, AWKWARD) == [(AWKWARD, AWKWARD, True, AWKWARD, 0)]


def test_similar_and_long_ids_are_different_chats(store, connect):
    long = np.random.default_rng(0).bytes(50_000).hex()
    ids = ["a", "A", "a ", "a\0", "é", "e\u0301", "😀", "\ud83d\ude00", long, long + "0"]
    for chat in ids:
        say(store, chat, chat)
    other = connect()
    assert other.chats() == sorted(ids)
    assert [texts(other.load(chat)) for chat in ids] == [[chat] for chat in ids]


@pytest.mark.parametrize("chat", ["", " ", None, 7, b"a"])
def test_a_missing_id_is_refused(store, chat):
    for use in (store.turn, store.load, store.delete, store.snapshot):
        with pytest.raises(InputError, match="chat's id"):
            use(chat)


def test_slots_keep_their_order_and_stay_hidden_where_undeclared(store, connect):
    names = [f"slot {number}" for number in range(12)]
    for order in (names, names[::-1]):
        with store.turn("a") as ctx:
            for name in order:
                ctx.set(Slot(name, int, persistence="internal"), 1)
    slots = connect().load("a")._state.slots
    assert list(slots) == names
    assert not any(entry.visible for entry in slots.values())


def test_a_retrievers_objects_do_not_fail_the_turn(store, connect):
    with store.turn("a") as ctx:
        ctx.add_knowledge("docs", [{"content": "x", "meta": {"v": np.ones(2), 1: {"\ud800"}, "n": float("nan")}}])
    assert connect().load("a").get_knowledge()[0].content == "x"
    assert connect().snapshot("a")["knowledge"][0]["meta"] == {"v": [1, 1], "1": ["\ud800"], "n": None}


def test_derived_data_is_kept_and_caches_are_shared_between_turns(store, connect):
    say(store, "a", "one")
    cache = store.load("a")._state.cache
    for key in ("first", "second"):
        with connect().turn("a", advance=False) as ctx:
            derive(ctx, key)
    state = store.load("a")._state
    assert [embedding.key for embedding in state.embeddings] == list(state.derived.summaries) == ["first", "second"]
    assert state.cache is cache


def test_a_loaded_chat_is_detached(store):
    say(store, "a", "one")
    for chat in ("a", "unknown"):
        store.load(chat).add_message("user", "private")
    say(store, "a", "two")
    assert (store.chats(), texts(store.load("a")), texts(store.load("unknown"))) == (["a"], ["one", "two"], [])


def test_export_and_import(store, connect):
    fill(store, "a", "text")
    shortened = ContextManager(max_messages=1)
    shortened.restore(store.snapshot("a"))
    exported = shortened.snapshot()
    assert exported["droppedMessages"] == 2
    say(store, "b", "old")
    connect().restore("b", exported)
    assert store.snapshot("b") == exported
    with pytest.raises(SnapshotError):
        store.restore("b", {**exported, "turnCount": "two"})
    say(store, "b", "more")
    assert connect().snapshot("b") == store.snapshot("b")
    assert [write.value for write in store.slot_history("b", PLAN)] == ["second"]


def test_a_cached_chat_that_was_deleted_and_begun_again(store, connect):
    fill(store, "a", "old")
    other = connect()
    assert other.delete("a")
    for text in ("one", "two"):
        say(other, "a", text)
    assert (texts(store.load("a")), store.slot_history("a", PLAN)) == (["one", "two"], [])


def test_idle_chats_expire(store, monkeypatch):
    with monkeypatch.context() as past:
        past.setattr(time, "time", lambda: 1000.0)
        say(store, "idle", "one")
        say(store, "resumed", "one")
    say(store, "resumed", "two")
    assert store.expire(timedelta(days=1)) == ["idle"]
    assert (store.chats(), texts(store.load("idle"))) == (["resumed"], [])
    with pytest.raises(InputError, match="negative"):
        store.expire(-1)


def test_a_store_is_found_again_and_never_copied(store):
    assert copy.deepcopy({"store": store})["store"] is copy.copy(store) is Store.find(store.key) is store
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(store)


async def test_a_closed_store_says_so(store):
    turn = store.turn("a")
    turn.open()
    store.close()
    store.close()
    for use in (turn.commit, store.chats, lambda: store.load("a"), lambda: Store.find(store.key)):
        with pytest.raises(StoreError):
            use()
    with pytest.raises(StoreError, match="closed"):
        await store.aload("a")
