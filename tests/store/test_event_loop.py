"""An async call reads the table of the built-in vectors in a thread, and only if it may need it."""

import threading
from functools import cache

import pytest
from langchain.agents import create_agent
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.llms.mock import MockFunctionCallingLLM

from langchain_mosaic import MosaicMiddleware
from llama_index_mosaic import MosaicAgent
from mosaic import Store
from mosaic.search import static_vectors
from tests.langchain_adapter.agents import jot
from tests.langchain_adapter.fakes import Model, calls
from tests.memories.chats import pad, talk

TOOLS = [{"type": "function", "function": {"name": f"read_{n}", "description": "Read a gauge."}} for n in range(40)]


@pytest.fixture
def readers(monkeypatch):
    """The threads that read the table, as in a process that has not done so yet."""
    table, threads = static_vectors._table(), []
    Store().load("any").compile(limit=100, question="Load the vocabulary.")
    monkeypatch.setattr(static_vectors, "_table", cache(lambda: threads.append(threading.current_thread()) or table))
    return threads


def long_chat(store):
    pad(store, "chat", turns=20)
    return {}


def many_notes(store):
    for number in range(60):
        store.memories("ana").add(f"Has visited harbour {number} by boat.")
    return {}


def other_chats(store):
    talk(store, "other", "I like boats.")
    return {"recall": "user"}


def many_tools(store):
    return {"tools": TOOLS, "select_tools": True}


async def ask(store, **options):
    async with store.turn("chat", user="ana") as ctx:
        ctx.add_message("user", "Which harbour did I like best?")
        await ctx.aprepare(limit=1000, **options)
        ctx.compile(limit=1000, **options)


@pytest.mark.parametrize("fill", [long_chat, many_notes, other_chats, many_tools])
@pytest.mark.parametrize("embed", [None, False])
async def test_compiling_reads_it_in_a_thread_or_not_at_all(readers, fill, embed):
    store = Store()
    await ask(store, **fill(store), embed=embed)
    assert threading.current_thread() not in readers
    assert len(readers) == (embed is None)


async def test_a_short_chat_does_not_read_it(readers):
    await ask(Store())
    assert readers == []


async def test_a_langchain_agent_searches_in_a_thread(readers):
    model = Model(script=[calls("search_history", query="the harbour")])
    agent = create_agent(model, [jot], middleware=[MosaicMiddleware(limit=8000)])
    await agent.ainvoke({"messages": ["I like boats.", ("ai", "Good."), "What do I like?"]})
    assert len(readers) == 1
    assert threading.current_thread() not in readers


async def test_a_llama_index_agent_searches_in_a_thread(readers):
    def jot() -> str:
        """Take a note."""

    call = ToolCallBlock(tool_call_id="1", tool_name="search_history", tool_kwargs={"query": "the harbour"})
    replies = iter([ChatMessage(role="assistant", blocks=[call]), ChatMessage("Boats.", role="assistant")])
    llm = MockFunctionCallingLLM(response_generator=lambda messages, **_: next(replies))
    history = [ChatMessage("I like boats."), ChatMessage("Good.", role="assistant")]
    await MosaicAgent(tools=[jot], llm=llm, limit=8000).run("What do I like?", chat_history=history)
    assert len(readers) == 1
    assert threading.current_thread() not in readers
