"""What `search_history` and `read_history` have copied goes when its source does."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.llms.mock import MockFunctionCallingLLM

from langchain_mosaic import MosaicMiddleware
from llama_index_mosaic import MosaicAgent, MosaicMemory
from mosaic import ConflictError, ContextManager, HistoryTools, Store, StoreError, ToolCall
from mosaic.store import copies
from tests.langchain_adapter.agents import confirm, crash
from tests.langchain_adapter.fakes import Model, calls
from tests.memories.chats import pad, request, talk, text_of

KAYAK = "My kayak is called Puffin."


def look_up(ctx, name="search_history", **arguments):
    call_id = f"call{len(ctx.all_messages())}"
    ctx.add_message("assistant", "", tool_calls=[ToolCall(call_id, name, json.dumps(arguments))])
    result = HistoryTools(ctx, recall="user", embed=False).run(name, arguments)
    ctx.add_message("tool", result, tool_call_id=call_id)
    return result


def search(store, chat="asking", query="kayak", expected="Puffin"):
    with store.turn(chat, user="ana") as ctx:
        ctx.add_message("user", "Look it up.")
        assert expected in look_up(ctx, query=query)
        ctx.add_message("assistant", "Found it.")


def exported(store):
    return json.dumps(store.export_user("ana"))


def remove(store, message):
    with store.turn("source", advance=False) as ctx:
        ctx.remove_message(message.id)


def edit(store, message):
    with store.turn("source", advance=False) as ctx:
        ctx.edit_message(message.id, "My kayak has no name.")


def delete(store, message):
    store.delete("source")


def restore(store, message):
    store.restore("source", ContextManager().snapshot())


@pytest.mark.parametrize("erase", [remove, edit, delete, restore])
def test_a_quote_of_another_chat_goes_with_its_source(connect, erase):
    store = connect()
    message = talk(store, "source", KAYAK)
    talk(store, "pets", "My cat is called Miso.")
    search(store, query="cat", expected="Miso")
    search(store)
    store.fork("asking", "fork")
    search(store, "regenerated")
    store.rewind("regenerated", 0)
    listed = [chat for chat in store.list_chats(user="ana").chats if chat.id != "source"]

    erase(connect(), message)

    assert "Puffin" not in exported(store) + request(store, "asking", recall="user")
    assert "Miso" in request(store, "asking")
    assert [chat for chat in store.list_chats(user="ana").chats if chat.id != "source"] == listed


def test_expiry_wipes_the_quote_from_the_file(sqlite_url):
    with Store(sqlite_url) as store:
        talk(store, "source", KAYAK)
        search(store)
        asking, source = store.list_chats(user="ana").chats
        between = (asking.updated_at.timestamp() + source.updated_at.timestamp()) / 2
        assert store._backend.expire(between) == ["source"]
        path = Path(sqlite_url.removeprefix("sqlite:///"))
        assert not any(b"Puffin" in file.read_bytes() for file in path.parent.glob(f"{path.name}*"))


def test_other_erasures_leave_the_quote_and_its_open_turn_alone(store):
    earlier = talk(store, "source", "Good morning.")
    talk(store, "source", KAYAK)
    talk(store, "pets", "My cat is called Miso.")
    search(store)
    with store.turn("asking") as ctx:
        store.delete("pets")
        remove(store, earlier)
        ctx.add_message("user", "Thanks.")
    assert "Puffin" in request(store, "asking")


def test_an_open_turn_neither_sends_nor_keeps_the_quote(store):
    talk(store, "source", KAYAK)
    with store.turn("asking", user="ana") as ctx:
        ctx.add_message("user", "Look it up.")
        look_up(ctx, query="kayak")
        assert "Puffin" in ctx.compile(limit=2000, recall="user").messages[-1].content
        store.delete("source")
        assert "Puffin" not in text_of(ctx.compile(limit=2000, recall="user"))
    assert "Puffin" not in exported(store)


def test_a_check_that_was_cut_short_is_taken_up_again(connect, monkeypatch):
    def fail(*arguments):
        raise StoreError("The connection was lost.")

    store = connect()
    talk(store, "source", KAYAK)
    talk(store, "pets", "My cat is called Miso.")
    search(store)
    with monkeypatch.context() as patch:
        patch.setattr(copies, "_erase_in", fail)
        with pytest.raises(StoreError):
            store.delete("source")
    connect().delete("pets")
    assert "Puffin" not in exported(store)


def test_forgetting_a_note_reaches_the_quotes_of_its_source(store):
    message = talk(store, "source", KAYAK)
    note = store.memories("ana").add("Has a kayak, Puffin.", source=("source", message.id))
    search(store)
    store.memories("ana").forget(note.id)
    assert "Puffin" not in request(store, "asking", recall="user")


@pytest.mark.parametrize("erase", [remove, edit])
def test_copies_in_the_same_chat_and_its_versions_go_too(store, erase):
    message = talk(store, "source", KAYAK)
    with store.turn("source") as ctx:
        ctx.add_message("user", "Read it again.")
        assert "Puffin" in look_up(ctx, "read_history", ref=0)
    search(store, "source")
    store.rewind("source", 2)
    erase(store, message)
    assert "Puffin" not in exported(store)


@pytest.mark.parametrize("saver", [None, InMemorySaver])
def test_a_langchain_thread_loses_the_quote(store, saver):
    talk(store, "source", KAYAK)
    model = Model(script=[calls("search_history", query="kayak"), "Found it."])
    middleware = [MosaicMiddleware(limit=8000, store=store, recall="user")]
    agent = create_agent(model, [crash], middleware=middleware, checkpointer=saver and saver())
    config = {"configurable": {"thread_id": "asking", "user_id": "ana"}}
    agent.invoke({"messages": ["Look it up."]}, config)
    assert "Puffin" in model.requests[-1][-1].text

    store.delete("source")
    state = agent.invoke({"messages": ["And again?"]}, config)
    assert "Puffin" not in model.text + str(state["messages"]) + exported(store)


def test_another_worker_finds_the_source_in_a_stored_index(connect):
    store = connect()
    pad(store, "source", turns=150)
    talk(store, "source", KAYAK)
    pad(store, "source", turns=150)
    earlier = talk(store, "source", "Good night.")
    search(store)
    remove(connect(), earlier)
    assert "Puffin" in request(connect(), "asking")


@pytest.mark.parametrize("chat", ["asking", "source"])
def test_a_paused_langchain_run_goes_on_without_the_quote(store, chat):
    message = talk(store, "source", KAYAK)
    model = Model(script=[calls("search_history", query="kayak"), calls("confirm")])
    middleware = [MosaicMiddleware(limit=8000, store=store, recall="user")]
    agent = create_agent(model, [confirm], middleware=middleware, checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": chat, "user_id": "ana"}}
    agent.invoke({"messages": ["Look it up."]}, config)
    assert "Puffin" in model.requests[-1][-1].text

    remove(store, message)
    agent.invoke(Command(resume="yes"), config)
    assert "Puffin" not in model.text + exported(store)


async def test_a_llama_index_agent_loses_the_quote(store):
    talk(store, "source", KAYAK)
    call = ToolCallBlock(tool_call_id="1", tool_name="search_history", tool_kwargs={"query": "kayak"})
    replies = iter([ChatMessage(role="assistant", blocks=[call]), ChatMessage("Found it.", role="assistant")])
    llm = MockFunctionCallingLLM(response_generator=lambda messages, **_: next(replies))
    agent = MosaicAgent(tools=[crash.func], llm=llm, limit=8000, recall="user")
    await agent.run("Look it up.", memory=MosaicMemory(store=store, session_id="asking", user_id="ana"))
    assert "Puffin" in request(store, "asking")
    await store.adelete("source")
    assert "Puffin" not in exported(store)


def test_searches_and_deletions_at_once_leave_no_quote(store):
    def search_or_give_up(chat):
        with suppress(ConflictError):
            search(store, chat, expected="")

    for number in range(4):
        talk(store, f"source{number}", KAYAK)
    with ThreadPoolExecutor(8) as pool:
        work = [pool.submit(search_or_give_up, f"asking{number % 3}") for number in range(9)]
        work += [pool.submit(store.delete, f"source{number}") for number in range(4)]
    for each in work:
        each.result()
    assert "Puffin" not in exported(store)


def test_a_note_that_learn_forgets_is_no_longer_quoted_in_another_chat(store):
    message = talk(store, "source", KAYAK)
    memories = store.memories("ana")
    memories.add("Has a kayak, Puffin.", source=("source", message.id))
    search(store)
    memories.learn(lambda request: "[]")
    talk(store, "later", "Forget my boat.")
    assert memories.learn(lambda request: '[{"forget": 1, "message": 1}]').removed
    assert "Puffin" not in request(store, "asking")
