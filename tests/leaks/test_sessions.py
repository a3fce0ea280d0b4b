"""A component that names no chat either serves running turns or keeps a chat of its own."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from llama_index.core.workflow import Context

from langchain_mosaic import with_memory
from llama_index_mosaic import MosaicAgent, MosaicChatEngine, MosaicMemory, MosaicSynthesizer
from mosaic import ContextManager, InputError, Store, TransactionError, current_context
from mosaic.adapters import Session
from mosaic.turns.syncing import clear_messages
from mosaic.turns.working_copies import resume_changes, saved_changes
from tests.compiler.chats import call, small_talk, user
from tests.llama_index_adapter.support import Model, openai, stored
from tests.support.provider import Provider


def test_one_chat_in_a_notebook_is_one_line_and_never_serves_a_turn():
    engine, store = MosaicChatEngine(llm=(llm := Model())), Store()
    engine.chat("Mine")
    engine.chat("Still mine")
    assert "Mine" in llm.sent
    with store.turn("bob"), pytest.raises(TransactionError, match="chat of its own"):
        engine.chat("Bob's")


def test_one_that_has_served_a_turn_never_falls_back():
    engine, store = MosaicChatEngine(llm=Model()), Store()
    with store.turn("alice"):
        engine.chat("Hers")
    with pytest.raises(TransactionError, match="No turn is visible"):
        engine.chat("Whose?")


def test_a_query_with_no_chat_works_before_and_after_turns():
    synthesizer, store = MosaicSynthesizer(llm=(llm := Model())), Store()
    with store.turn("alice") as context:
        context.add_message("user", "Hers")
        synthesizer.synthesize("One", [])
    synthesizer.synthesize("Two", [])
    assert ("Two" in llm.sent, "Hers" in llm.sent) == (True, False)


async def test_an_engine_that_a_tool_shares_between_chats_carries_nothing_over():
    inner, store = MosaicChatEngine(llm=(llm := Model())), Store()

    def consult() -> str:
        """Ask the expert."""
        return str(inner.chat(current_context().all_messages()[0].content))

    with Provider() as provider:
        agent = MosaicAgent(tools=[consult], llm=openai(provider))
        for name in ("alice", "bob"):
            await agent.run(f"I am {name}: use consult", memory=MosaicMemory(store=store, session_id=name))
    assert ("bob" in llm.sent, "alice" in llm.sent) == (True, False)
    assert len(stored(store.load("bob"))) == 4


def test_turns_that_end_out_of_order_leave_nothing_behind():
    def holding(chat):
        with store.turn(chat) as context:
            yield context

    store = Store()
    first, second = holding("a"), holding("b")
    _, context = next(first), next(second)
    with pytest.raises(TransactionError):
        current_context()
    assert context.run(current_context) is context
    first.close()
    assert current_context() is context
    second.close()
    with pytest.raises(TransactionError, match="No turn is running"):
        current_context()


async def test_run_covers_coroutines_and_each_step_of_a_generator():
    async def awaited():
        return current_context()

    def steps():
        yield current_context()
        yield current_context()

    context, seen = ContextManager(), []
    for inside in context.run(steps):
        seen.append(inside)
        with pytest.raises(TransactionError):
            current_context()
    assert [*seen, await context.run(awaited)] == [context] * 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_compiles():
    store, counting, forked = Store(), threading.Event(), threading.Event()
    with store.turn("a") as context:
        context.add_message("user", "Hello")

    def slow(text):
        counting.set()
        forked.wait()
        return len(text)

    thread = threading.Thread(target=lambda: store.load("a").compile(limit=100, counter=slow))
    thread.start()
    counting.wait()
    if (child := os.fork()) == 0:
        threading.Timer(20, os._exit, [2]).start()
        os._exit(store.load("a").compile(limit=100, counter=len).messages[0].content != "Hello")
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_an_engine_that_is_called_just_after_each_turn_does_not_keep_a_chat_for_all():
    engine, store = MosaicChatEngine(llm=Model()), Store()
    with store.turn("alice"):
        pass
    with pytest.raises(TransactionError, match="No turn is visible"):
        engine.chat("Hers")


def test_nor_does_one_in_a_thread_of_a_chains_step():
    engine = MosaicChatEngine(llm=Model())
    with ThreadPoolExecutor(1) as thread:
        chain = with_memory(lambda messages: thread.submit(engine.chat, "Hers").result(), limit=100)
        with pytest.raises(TransactionError, match="No turn is visible"):
            chain.invoke("Hi", {"configurable": {"session_id": "alice"}})


def chatting(engine, store, chat):
    with store.turn(chat):
        yield
        yield engine.chat(f"I am {chat}")


def test_a_generator_that_moves_to_another_ones_thread():
    engine, store = MosaicChatEngine(llm=Model()), Store()
    alice, bob = (chatting(engine, store, chat) for chat in ("alice", "bob"))
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(next, alice).result()
        second.submit(next, bob).result()
        with pytest.raises(TransactionError, match="Name the chat"):
            first.submit(next, bob).result()
        first.submit(list, alice).result()
    assert stored(store.load("alice")) == ["I am alice", "All is well."]


def test_two_generators_of_one_chat_each_have_their_own_turn():
    engine, store = MosaicChatEngine(llm=Model()), Store()
    finishing, abandoned = (chatting(engine, store, "alice") for _ in range(2))
    next(finishing), next(abandoned), list(finishing), abandoned.close()
    assert stored(store.load("alice")) == ["I am alice", "All is well."]


def test_a_turn_that_is_opened_inside_run_stays_the_inner_one():
    engine, store, outer = MosaicChatEngine(llm=Model()), Store(), ContextManager()
    list(outer.run(chatting, engine, store, "bob"))
    assert (stored(outer), len(stored(store.load("bob")))) == ([], 2)


def test_a_chat_that_ends_in_an_unanswered_call_goes_on():
    engine, store = MosaicChatEngine(llm=Model()), Store()
    with store.turn("a") as context:
        context.add_messages([user("Find it"), call()])
    list(chatting(engine, store, "a"))
    assert stored(store.load("a"))[2:] == ["I am a", "All is well."]


async def test_a_reused_workflow_context_refuses_another_chats_memory():
    with Provider() as provider:
        ctx = Context(agent := MosaicAgent(llm=openai(provider)))
        await agent.run("Hers", ctx=ctx, memory=MosaicMemory(session_id="alice"))
        with pytest.raises(InputError, match="another chat"):
            await agent.run("His", ctx=ctx, memory=MosaicMemory(session_id="bob"))


@pytest.mark.parametrize("max_messages", [0, 3])
def test_saved_changes_are_made_again_in_a_new_turn(max_messages):
    first, second = (Session(ContextManager(max_messages=max_messages)).turn().open() for _ in range(2))
    first.add_messages(small_talk(1))
    clear_messages(first)
    first.add_messages(small_talk(2))
    first.edit_message(first.all_messages()[-1].id, "Edited")
    resume_changes(second, json.loads(json.dumps(saved_changes(first))))
    assert second.all_messages() == first.all_messages()
