"""Messages that a caller sends again with the same ids."""

import pytest

from mosaic import ContextManager, Message
from tests.store.chats import texts


def ask(store, question, reply, **keywords):
    """Takes a turn, and gives its request's texts."""
    with store.turn("a", **keywords) as ctx:
        ctx.add_message("user", question, id=question)
        request = [message.content for message in ctx.compile(limit=1000).messages]
        ctx.add_message("assistant", reply)
    return request


def exchanges(count):
    return [Message(role, f"{role} {n}", id=f"{role}-{n}") for n in range(count) for role in ("user", "assistant")]


def test_the_last_question_is_answered_again_in_its_own_turn(store, connect):
    ask(store, "Hi", "Hello")
    ask(store, "Why?", "first")
    assert ask(connect(), "Why?", "second") == ["Hi", "Hello", "Why?"]
    assert [(message.content, message.turn) for message in connect().load("a").all_messages()[2:]] == [
        ("Why?", 1),
        ("second", 1),
    ]
    assert [texts(version)[-1] for version in store.versions("a")] == ["first"]
    ask(store, "Why?", "third", again=True)
    assert texts(store.load("a")) == ["Hi", "Hello", "Why?", "third"]


def test_an_older_question_is_asked_anew_and_the_later_ones_stay(store, connect):
    ask(store, "Why?", "first")
    ask(store, "How?", "so")
    assert ask(connect(), "Why?", "second") == ["Why?", "first", "How?", "so", "Why?"]
    assert [(message.content, message.turn) for message in connect().load("a").all_messages()[3:]] == [
        ("so", 1),
        ("Why?", 2),
        ("second", 2),
    ]


@pytest.mark.parametrize("question", ["Why?", "How?"])
def test_a_repeat_that_gets_no_new_reply_changes_no_message(store, question):
    ask(store, "Why?", "first")
    ask(store, "How?", "so")
    with store.turn("a") as ctx:
        ctx.add_message("user", question, id=question)
        ctx.compile(limit=1000)
    with store.turn("a") as ctx:
        ctx.add_message("assistant", "Still there?")
    assert (texts(store.load("a")), store.versions("a")) == (["Why?", "first", "How?", "so", "Still there?"], [])


def test_a_repeated_question_goes_on_with_its_unfinished_tool_loop():
    ctx = ContextManager()
    call = {"id": "c1", "type": "function", "function": {"name": "tides", "arguments": "{}"}}
    ctx.add_message("user", "When?", id="q")
    ctx.add_messages([{"role": "assistant", "content": "Looking.", "tool_calls": [call]}])
    ctx.add_message("tool", "noon", tool_call_id="c1")
    ctx.add_message("user", "When?", id="q")
    ctx.add_message("assistant", "At noon.")
    assert texts(ctx) == ["When?", "Looking.", "noon", "At noon."]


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
