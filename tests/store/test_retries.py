"""Messages that a caller sends again with the same ids."""

import pytest

from mosaic import ContextManager, Message
from tests.store.chats import texts


def ask(store, question, reply, **keywords):
    """Takes a turn, and gives its request's texts."""
    with store.turn("a", **keywords) as ctx:
        ctx.add_message("user", question, id=question)
        request = request_of(ctx)
        ctx.add_message("assistant", reply)
    return request


def exchanges(count):
    return [Message(role, f"{role} {n}", id=f"{role}-{n}") for n in range(count) for role in ("user", "assistant")]


def request_of(ctx, **options):
    return [message.content for message in ctx.compile(limit=1000, **options).messages]


def answered():
    ctx = ContextManager()
    ctx.add_message("user", "Why?", id="q")
    ctx.add_message("assistant", "first")
    return ctx


@pytest.mark.parametrize("question", ["Why?", "How?"])
def test_an_answered_question_is_asked_again_and_stored_once(store, connect, question):
    ask(store, "Why?", "first")
    ask(store, "How?", "so")
    assert ask(connect(), question, "second") == ["Why?", "first", "How?", "so", question]
    assert texts(store.load("a")) == ["Why?", "first", "How?", "so", "second"]


def test_again_replaces_the_first_reply(store):
    ask(store, "Why?", "first")
    assert ask(store, "Why?", "second", again="Why?") == ["Why?"]
    assert texts(store.load("a")) == ["Why?", "second"]


def test_an_unanswered_question_is_sent_once():
    ctx = ContextManager()
    for _ in range(2):
        ctx.add_message("user", "Why?", id="q")
    assert request_of(ctx) == ["Why?"]


def test_a_repeat_gives_way_to_another_question_and_to_an_erasure():
    ctx = answered()
    ctx.add_message("user", "Why?", id="q")
    assert request_of(ctx, question="Next") == ["Why?", "first", "Next"]
    ctx.edit_message("q", "How?")
    assert request_of(ctx) == ["How?", "first", "How?"]
    ctx.remove_message("q")
    assert "How?" not in request_of(ctx)


def test_a_repeat_that_was_rolled_back_is_not_asked():
    ctx = answered()
    before = request_of(ctx)
    transaction = ctx.begin_turn()
    ctx.add_message("user", "Why?", id="q")
    transaction.rollback()
    assert request_of(ctx) == before


def test_a_repeated_question_goes_on_with_its_unfinished_tool_loop():
    ctx = ContextManager()
    call = {"id": "c1", "type": "function", "function": {"name": "tides", "arguments": "{}"}}
    ctx.add_message("user", "When?", id="q")
    ctx.add_messages([{"role": "assistant", "content": "Looking.", "tool_calls": [call]}])
    ctx.add_message("tool", "noon", tool_call_id="c1")
    ctx.add_message("user", "When?", id="q")
    assert request_of(ctx) == ["When?", "Looking.", "noon"]


def test_the_embedder_gets_the_repeated_question():
    batches = []

    def embed(passages):
        batches.append(passages)
        return [[1.0, len(passage)] for passage in passages]

    ctx = ContextManager()
    ctx.add_messages(exchanges(100))
    ctx.add_message("user", "What did I say about the kayak?", id="q")
    ctx.add_message("assistant", "Nothing.")
    ctx.add_message("user", "What did I say about the kayak?", id="q")
    ctx.prepare(limit=300, embed=embed)
    assert ctx.compile(limit=300, embed=embed).messages[-1].content.endswith("What did I say about the kayak?")
    assert any("kayak" in passage for batch in batches for passage in batch)


@pytest.mark.parametrize("count", [1, 3, 40, 200])
@pytest.mark.parametrize("advance", [True, False])
def test_a_list_that_is_sent_again_is_stored_once(store, count, advance):
    for given in (exchanges(count), exchanges(count), exchanges(count + 1)):
        with store.turn("a", advance=advance) as ctx:
            ctx.add_messages(given)
    assert texts(store.load("a")) == [message.content for message in exchanges(count + 1)]
