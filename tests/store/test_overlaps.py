"""Turns that overlap, on every back end."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from mosaic import ConflictError, ContextManager, Slot, ToolCall
from mosaic.store.store import Store
from mosaic.turns.syncing import clear_messages
from tests.store.chats import COUNT, COUPON, HINT, NOON, PLAN, derive, fill, say, texts, turns, without_ids


def opened(store, text, **options):
    turn = store.turn("a", **options)
    ctx = turn.open()
    ctx.add_message("user", text)
    return turn, ctx


def test_both_land_whole_in_commit_order(store, connect):
    (first, one), (second, two) = opened(store, "q1"), opened(connect(), "q2")
    one.set(PLAN, "one")
    two.set(COUNT, 2)
    one.add_message("assistant", "a1")
    two.add_message("assistant", "a2")
    second.commit()
    first.commit()
    chat = connect().load("a")
    assert (texts(chat), turns(chat)) == (["q2", "a2", "q1", "a1"], [0, 0, 1, 1])
    assert (chat.get(PLAN), chat.get(COUNT), store.slot_history("a", PLAN)[0].turn) == ("one", 2, 1)


def test_a_late_turn_lands_as_if_it_had_run_afterwards(store, connect):
    def tool_loop(ctx):
        ctx.add_message("user", "question", timestamp=NOON)
        ctx.add_knowledge("docs", ["chunk"])
        for step in ("1", "2"):
            ctx.add_message("assistant", tool_calls=[ToolCall(step, "plan")], timestamp=NOON)
            ctx.set(PLAN, step)
            ctx.add_message("tool", "done", tool_call_id=step, timestamp=NOON)

    def early(ctx):
        ctx.add_message("user", "early", timestamp=NOON)
        ctx.set(HINT, "expires")
        ctx.add_knowledge("docs", ["expires"])
        derive(ctx, "early")

    for chat in ("overlapped", "serial"):
        fill(store, chat, "text")
    with store.turn("overlapped") as late:
        tool_loop(late)
        with connect().turn("overlapped") as ctx:
            early(ctx)
    for step in (early, tool_loop):
        with store.turn("serial") as ctx:
            step(ctx)
    assert connect().snapshot("overlapped") == store.snapshot("overlapped")
    assert without_ids(store.snapshot("overlapped")) == without_ids(store.snapshot("serial"))


def test_writing_the_same_slot_conflicts_and_keeps_the_reply(store, connect):
    (first, one), (second, two) = opened(store, "q1"), opened(connect(), "q2")
    one.set(COUNT, 1)
    two.set(COUNT, 1)
    two.set(PLAN, "lost")
    first.commit()
    with pytest.raises(ConflictError, match="'count'") as caught:
        second.commit()
    assert ([message.content for message in caught.value.messages], caught.value.slots) == (["q2"], ["count"])
    assert (texts(store.load("a")), store.load("a").has(PLAN)) == (["q1"], False)


def test_a_consume_once_value_reaches_one_committed_turn(store, connect):
    with store.turn("a") as ctx:
        ctx.set(COUPON, "gift")
    (first, one), (second, two) = opened(store, "q1"), opened(connect(), "q2")
    assert one.get(COUPON) == two.get(COUPON) == "gift"
    first.commit()
    with pytest.raises(ConflictError):
        second.commit()
    assert connect().load("a").get(COUPON) is None


def test_expiry_is_not_a_conflicting_write(store, connect):
    with store.turn("a") as ctx:
        ctx.set(HINT, "old")
    with store.turn("a") as ctx:
        ctx.set(HINT, "new")
        say(connect(), "a", "meanwhile")
    assert store.load("a").get(HINT) == "new"


@pytest.mark.parametrize(
    ("interrupt", "left"),
    [
        (lambda store: store.delete("a"), []),
        (lambda store: (store.delete("a"), say(store, "a", "fresh")), ["fresh"]),
        (lambda store: store.restore("a", ContextManager().snapshot()), []),
    ],
)
def test_a_chat_deleted_or_replaced_during_a_turn_does_not_come_back(store, connect, interrupt, left):
    say(store, "a", "secret")
    turn, _ = opened(store, "late")
    interrupt(connect())
    with pytest.raises(ConflictError, match="deleted or replaced") as caught:
        turn.commit()
    assert [message.content for message in caught.value.messages] == ["late"]
    assert texts(store.load("a")) == left


def test_replacing_messages_never_drops_an_overlapping_turn(store, connect):
    say(store, "a", "one")
    turn, ctx = opened(store, "mine")
    clear_messages(ctx)
    say(connect(), "a", "two")
    with pytest.raises(ConflictError):
        turn.commit()
    assert texts(store.load("a")) == ["one", "two"]


def test_derived_data_is_merged(store, connect):
    say(store, "a", "one")
    (first, one), (second, two) = opened(store, "q1"), opened(connect(), "q2")
    for ctx, key, end in [(one, "both", 1), (two, "both", 1), (one, "one", 2), (two, "two", 1), (two, "moved", 2)]:
        derive(ctx, key, end)
    first.commit()
    second.commit()
    state = connect().load("a")._state
    assert set(state.derived.summaries) == {"both", "one", "two"}  # the last covered a message that has moved
    assert [embedding.key for embedding in state.embeddings] == ["both", "one", "two", "moved"]


def test_threads_lose_no_increment(store):
    def increment(_):
        while True:
            try:
                with store.turn("a") as ctx:
                    ctx.add_message("user", str(ctx.update(COUNT, lambda count: (count or 0) + 1)))
            except ConflictError:
                continue
            return

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(increment, range(40)))
    assert texts(store.load("a")) == [str(number) for number in range(1, 41)]


async def test_many_tasks_on_one_chat(store, connect):
    async def run(label):
        async with store.turn("a") as ctx:
            ctx.add_message("user", label)
            await asyncio.sleep(0)
            ctx.add_message("assistant", label)

    labels = list(map(str, range(50)))
    await asyncio.gather(*map(run, labels))
    chat = connect().load("a")
    assert texts(chat)[::2] == texts(chat)[1::2]
    assert (sorted(texts(chat)[::2]), turns(chat)[::2]) == (sorted(labels), list(range(50)))


def random_history(seed, workers):
    """Interleave turns at random, and give what every commit's reader saw."""
    chance, running, seen = random.Random(seed), [], []
    slots = [PLAN, HINT, COUPON, Slot("note", str)]
    edits = [
        lambda ctx, text: ctx.add_message("user", text, timestamp=NOON),
        lambda ctx, text: ctx.add_message("assistant", tool_calls=[ToolCall(text, "f")], timestamp=NOON),
        lambda ctx, text: ctx.set(chance.choice(slots), text),
        lambda ctx, text: ctx.get(COUPON),
        lambda ctx, text: ctx.add_knowledge("docs", [text], replace=chance.random() < 0.5),
        lambda ctx, text: derive(ctx, text[-1], end=0),
        lambda ctx, text: ctx.next_turn() if chance.random() < 0.9 else clear_messages(ctx),
    ]
    for step in range(120):
        turn = chance.choice(workers).turn("a", advance=chance.random() < 0.7)
        ctx = turn.open()
        for edit in chance.choices(edits, k=chance.randrange(4)):
            edit(ctx, str(step))
        running.append(turn)
        while len(running) > chance.randrange(4):
            try:
                running.pop(chance.randrange(len(running))).commit()
                seen.append(without_ids(chance.choice(workers).snapshot("a")))
            except ConflictError as conflict:
                seen.append(conflict.slots)
        if chance.random() < 0.02:
            workers[0].delete("a")
    return [*seen, *(workers[0].slot_history("a", slot) for slot in slots)]


@pytest.mark.parametrize("seed", range(3))
def test_workers_on_a_database_agree_with_one_store_in_memory(url, seed):
    with Store(url) as one, Store(url) as two, Store(url, cache_bytes=0) as forgetful:
        assert random_history(seed, [one, two, forgetful]) == random_history(seed, [Store()] * 3)
