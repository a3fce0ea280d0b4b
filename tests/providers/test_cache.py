"""Cache markers, against a simulation of Claude's cache."""

import json

import pytest
from deepagents import create_deep_agent
from deepagents.backends.utils import create_file_data
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

from langchain_mosaic import MosaicMiddleware, with_memory
from llama_index_mosaic import MosaicChatEngine
from mosaic import from_openai
from mosaic.calls import cache_markers
from tests.contract.chats import talk, tool_exchange
from tests.langchain_adapter.fakes import ALICE
from tests.llama_index_adapter.support import prose
from tests.providers.chats import CLAUDES, SYSTEM, Chat, calling
from tests.providers.clients import LANGCHAIN, LLAMA_INDEX


async def played(provider, client, calls, turns=8, words=60, **options):
    provider.respond, chat, llm = calling(calls, words), Chat(**options), CLAUDES[client](provider)
    for _ in range(turns):
        await chat.ask(llm)
    assert provider.refusals == []


@pytest.mark.parametrize("client", CLAUDES)
async def test_with_a_retriever_and_ten_calls_a_turn_most_input_is_read(provider, client):
    await played(provider, client, 10, limit=16_000, retrieves=True, result=300)
    assert provider.read_share >= 0.8


@pytest.mark.parametrize(("limit", "result"), [(8000, 350), (32_000, 1500)])
async def test_most_input_is_read_even_if_a_turns_results_take_half_the_limit(provider, limit, result):
    await played(provider, "langchain-anthropic", 10, limit=limit, retrieves=True, result=result)
    assert provider.read_share >= 0.8


@pytest.mark.parametrize("client", ["langchain-anthropic", "llama_index-anthropic"])
@pytest.mark.parametrize(
    ("calls", "options"),
    [
        (0, {"lens": {"messages": {"last": 6}}, "words": 600}),
        (0, {"lens": {"messages": {"turns": {"last": 2}}, "knowledge": {}}, "words": 600, "retrieves": True}),
        (0, {"words": 2500}),
        (1, {"result": 4000}),
        (3, {"result": 5000}),
        (lambda turn: turn % 2 * 2, {"result": 1500, "retrieves": True}),
    ],
)
@pytest.mark.parametrize("system", [SYSTEM, "Be brief."], ids=["long", "short"])
async def test_markers_cost_no_more_than_none(provider, client, calls, options, system):
    await played(provider, client, calls, turns=12, limit=8000, system=system, **options)
    assert provider.bill <= 1.005  # one write that could not be foreseen to fail


async def test_a_system_text_that_keeps_changing_is_soon_left_unmarked(provider):
    await played(provider, "langchain-anthropic", 0, limit=8000, system=lambda turn: f"At {turn}: {SYSTEM}")
    assert not any(request.written for request in provider.requests[1:])


async def test_a_system_text_with_a_clock_is_never_written(provider):
    await played(provider, "langchain-anthropic", 0, limit=8000, system=lambda turn: f"It is 09:30:{turn:02}. {SYSTEM}")
    assert provider.bill == 1


async def test_a_fixed_system_text_that_has_a_time_is_read_by_later_chats(provider):
    for _ in range(3):
        await played(provider, "langchain-anthropic", 0, turns=1, limit=8000, system=f"We open at 09:00:00. {SYSTEM}")
    assert provider.requests[-1].read > 1200


async def test_nothing_is_written_for_a_user_who_comes_back_after_it_has_expired(provider, monkeypatch):
    monkeypatch.setattr(cache_markers, "monotonic", lambda: 400.0 * len(provider.requests))
    await played(provider, "langchain-anthropic", 0, limit=8000, system=f"Slowly. {SYSTEM}")
    assert not any(part.marker for request in provider.requests[1:] for part in request.parts)


@pytest.mark.parametrize("client", CLAUDES)
async def test_the_system_text_is_read_from_the_second_turn_under_any_lens(provider, client):
    await played(provider, client, 0, turns=5, limit=8000, lens={"messages": {"last": 3}})
    assert all(request.read > 1200 for request in provider.requests[1:])


def test_a_long_turn_does_not_hide_the_previous_boundary_from_a_new_process(provider, store):
    llm = LANGCHAIN["anthropic"](provider)
    with store.turn("alice") as context:
        context.add_messages(talk(20))
    with_memory(llm, store, limit=30_000).invoke("Hi", ALICE)
    with store.turn("alice") as context:
        context.add_messages([m for n in range(15) for m in tool_exchange("Found", f"c{n}")[1:3]] + talk(1)[1:])
    store.restore("bob", store.load("alice").snapshot())
    with_memory(llm, store, limit=30_000).invoke("And?", {"configurable": {"session_id": "bob"}})
    assert provider.requests[1].read >= provider.requests[0].written > 1500


def test_a_history_that_ends_in_a_result_is_marked_outside_it(provider, store):
    engine = MosaicChatEngine(llm=LLAMA_INDEX["anthropic"](provider), limit=8000)
    with store.turn("a") as context:
        context.add_messages(from_openai([*talk(20), *tool_exchange(prose(50))[:3], {"role": "user", "content": "No"}]))
        engine.chat("No")
    assert (provider.refusals, provider.requests[0].written > 1500) == ([], True)


@pytest.mark.parametrize("ttl", ["5m", "1h"])
async def test_markers_make_room_for_those_of_later_middleware(provider, ttl):
    await played(
        provider, "langchain-anthropic", 2, 3, limit=8000, middleware=[AnthropicPromptCachingMiddleware(ttl=ttl)]
    )
    assert [part.marker for part in provider.requests[-1].parts if part.marker] == [ttl] * 3


async def test_a_deep_agent_with_memory_stays_within_four_markers(provider):
    middleware = [MosaicMiddleware(limit=30_000)]
    agent = create_deep_agent(LANGCHAIN["anthropic"](provider), memory=["/notes.md"], middleware=middleware)
    given = {"messages": [*talk(3), "use ls"], "files": {"/notes.md": create_file_data("The pump is an MX-500.")}}
    agent.invoke(given)
    await agent.ainvoke(given)
    assert provider.refusals == []
    assert [json.dumps(request.body).count("cache_control") for request in provider.requests] == [4] * 4
