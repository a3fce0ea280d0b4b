"""Turns on a plain context."""

import pytest

from mosaic import ConflictError, ContextManager, Slot
from mosaic.store.store import Store
from mosaic.turns.checkout import ContextCheckout
from mosaic.turns.turn import Turn
from tests.store.chats import COUNT, HINT, texts, turns


def turn_on(context, **options):
    return Turn(ContextCheckout(context), **options)


def call(context, text="question"):
    """One call of a chain, and what it saw."""
    with turn_on(context) as ctx:
        seen = ctx.get(HINT), [chunk.content for chunk in ctx.get_knowledge()]
        ctx.add_knowledge("retriever", ["retrieved"])
        ctx.add_message("user", text)
        ctx.add_message("assistant", "reply")
        ctx.set(HINT, "set after the reply")
    return seen


def test_calls_get_consecutive_turns_with_or_without_next_turn():
    context = ContextManager()
    call(context)
    call(context)
    context.next_turn()
    call(context)
    assert turns(context) == [0, 0, 1, 1, 2, 2]


def test_what_was_set_before_a_call_is_seen_by_that_call_alone():
    context = ContextManager()
    for text in ("first", "second"):
        context.set(HINT, text)
        context.add_knowledge("docs", [text])
        assert call(context) == (text, [text])
    assert call(context) == (None, [])


def test_a_restored_chat_does_not_reuse_its_last_turns_knowledge():
    context, restored = ContextManager(), ContextManager()
    call(context)
    restored.restore(context.snapshot())
    restored.add_knowledge("docs", ["new"])
    assert call(restored)[1] == ["new"]
    assert restored.turn_count == 1


def test_a_call_that_was_rolled_back_is_retried_alike():
    context = ContextManager()
    call(context)
    context.add_knowledge("docs", ["new"])
    with context.begin_turn() as transaction:
        call(context)
        transaction.rollback()
    assert call(context)[1] == ["new"]
    assert turns(context) == [0, 0, 1, 1]


def test_the_copy_is_private_and_merges_with_direct_changes():
    context = ContextManager(max_messages=3)
    with turn_on(context) as ctx:
        ctx.add_message("user", "mine")
        assert texts(context) == []
        call(context, "overlapping")
        context.add_message("user", "direct")
    assert texts(context) == ["reply", "direct", "mine"]


def test_a_direct_write_to_the_same_slot_conflicts():
    context = ContextManager()
    turn = turn_on(context)
    turn.open().set(COUNT, 1)
    context.set(COUNT, 2)
    with pytest.raises(ConflictError):
        turn.commit()
    assert context.get(COUNT) == 2


def test_the_copy_knows_the_contexts_slots():
    context = ContextManager()
    context.set(Slot("sizes", set[int]), {1})
    with turn_on(context) as ctx:
        assert ctx.through({"name": "all", "slots": "*"}).slots["sizes"] == {1}


def test_turns_on_a_stores_working_copy_reach_the_store():
    store = Store()
    with store.turn("a") as ctx:
        call(ctx)
        call(ctx)
    assert turns(store.load("a")) == [0, 0, 1, 1]
    assert [write.turn for write in store.slot_history("a", HINT)] == [0, 1]
