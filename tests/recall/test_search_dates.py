"""`search_history` dates a message as the request does."""

from datetime import UTC, datetime

from langchain.agents import create_agent
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.llms.mock import MockFunctionCallingLLM

from langchain_mosaic import MosaicMiddleware
from llama_index_mosaic import MosaicAgent, MosaicMemory
from mosaic import Store
from tests.langchain_adapter.agents import crash
from tests.langchain_adapter.fakes import Model, calls

OPTIONS = {"limit": 8000, "recall": "user", "timezone": "Asia/Tokyo"}
DAY_IN_TOKYO = "2025-03-05"


def store_with_an_evening_chat():
    store = Store()
    with store.turn("old", user="ana") as ctx:
        ctx.add_message("user", "My kayak arrives today.", timestamp=datetime(2025, 3, 4, 20, tzinfo=UTC))
    return store


def test_a_langchain_agent_finds_the_day_in_the_users_time_zone():
    model = Model(script=[calls("search_history", query="kayak"), "Found it."])
    agent = create_agent(model, [crash], middleware=[MosaicMiddleware(store=store_with_an_evening_chat(), **OPTIONS)])
    agent.invoke({"messages": ["Look it up."]}, {"configurable": {"thread_id": "new", "user_id": "ana"}})
    assert DAY_IN_TOKYO in model.requests[-1][-1].text


async def test_a_llama_index_agent_finds_the_day_in_the_users_time_zone():
    call = ToolCallBlock(tool_call_id="1", tool_name="search_history", tool_kwargs={"query": "kayak"})
    replies = iter([ChatMessage(role="assistant", blocks=[call]), ChatMessage("Found it.", role="assistant")])
    llm = MockFunctionCallingLLM(response_generator=lambda messages, **_: next(replies))
    memory = MosaicMemory(store=store_with_an_evening_chat(), session_id="old", user_id="ana")
    await MosaicAgent(tools=[crash.func], llm=llm, **OPTIONS).run("Look it up.", memory=memory)
    assert DAY_IN_TOKYO in memory.context.last_by_role("tool").content
