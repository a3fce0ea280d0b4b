"""The real clients against the strict loopback provider."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from langchain_mosaic import MosaicMiddleware, record_requests, to_langchain, with_memory
from mosaic import BudgetError, InputError
from tests.langchain_adapter.fakes import ALICE, PROMPT, THREAD, Model, anthropic, long_chat, openai, words
from tests.support.provider import Reply

THINKING = {"thinking": {"type": "adaptive"}}
CLIENTS = {"openai": openai, "anthropic": lambda provider: anthropic(provider, **THINKING)}


@tool
def look(query: str):
    """Look something up."""
    return words(60)


@tool
def dump(query: str):
    """Give far more than fits."""
    return words(3000)


def question(turn):
    tools = ["", "use look", "use look and use dump"][turn % 7 % 3]
    return f"Turn {turn}: {words(25, turn)} {tools}"


def chain_turns(llm, limit, streamed):
    chain = with_memory(PROMPT | llm.bind_tools([look, dump]), limit=limit)

    def send(given):
        chunks = list(chain.stream(given, ALICE)) if streamed else [chain.invoke(given, ALICE)]
        return sum(chunks[1:], chunks[0])

    for turn in range(100):
        reply = send(question(turn))
        while reply.tool_calls:
            reply = send([{"look": look, "dump": dump}[call["name"]].invoke(call) for call in reply.tool_calls])
    return to_langchain(chain.store.load("alice").all_messages())


def agent_turns(llm, limit, streamed):
    agent = create_agent(llm, [look, dump], system_prompt="Be brief.", middleware=[MosaicMiddleware(limit=limit)])
    messages = []
    for turn in range(100):
        modes = ["messages", "values"] if streamed else ["values"]
        *_, (_, state) = agent.stream({"messages": [*messages, ("user", question(turn))]}, stream_mode=modes)
        messages = state["messages"]
    return messages


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("turns", [chain_turns, agent_turns])
def test_a_hundred_turns_with_tools_are_never_refused(provider, turns, client, streamed):
    provider.limit = 3000
    messages = turns(CLIENTS[client](provider), 3000, streamed)
    assert provider.refusals == []
    assert {bool(request.body.get("stream")) for request in provider.requests} == {streamed}
    assert [message.text for message in messages if message.type == "human"] == list(map(question, range(100)))
    assert sum(message.text == words(3000) for message in messages) == 28
    assert len(provider.requests) == 157


def test_a_streamed_reply_with_thinking_is_stored_as_an_unstreamed_one(provider):
    provider.respond = lambda request: Reply("One moment.", [("look", {"query": "pump"})], "Hm.")
    chain = with_memory(anthropic(provider, **THINKING).bind_tools([look]), limit=3000)
    chain.invoke("hi", ALICE)
    list(chain.stream("hi", {"configurable": {"session_id": "bob"}}))
    whole, streamed = (chain.store.load(name).all_messages()[1] for name in ("alice", "bob"))
    assert json.dumps(streamed.blocks, sort_keys=True).replace("toolu_2", "toolu_1") == json.dumps(
        whole.blocks, sort_keys=True
    )


def test_a_later_system_message_reaches_claude_as_a_note(provider):
    chain = with_memory(PROMPT | anthropic(provider), limit=3000)
    chain.invoke("hi", ALICE)
    with chain.store.turn("alice") as context:
        context.add_message("system", "The user is a child.")
        chain.invoke("why?", ALICE)
    assert (provider.refusals, "The user is a child." in provider.requests[-1].turns[-1].text) == ([], True)


def limit_of(model, **keywords):
    with record_requests() as sent:
        with_memory(PROMPT | model, **keywords).invoke("hi", ALICE)
    return sent[0].report.limit, sent[0].report.counter.partition(" ")[0]


def test_the_limit_and_counter_come_from_the_model(provider):
    assert limit_of(openai(provider).with_retry()) == (128_000 - 16_384, "gpt-4o")
    assert limit_of(openai(provider).bind(max_tokens=1000)) == (127_000, "gpt-4o")
    assert limit_of(anthropic(provider), limit=900, reserve=100) == (800, "claude-opus-4-7")


def test_an_unknown_window_asks_for_a_limit(provider):
    with pytest.raises(InputError, match=r"window of my-llama is not known\. Pass limit="):
        limit_of(openai(provider, "my-llama"))
    with pytest.raises(InputError, match="Pass limit="):
        create_agent(Model(), middleware=[MosaicMiddleware()]).invoke({"messages": ["hi"]})


def test_a_reply_as_large_as_the_window_names_both_numbers():
    with pytest.raises(BudgetError, match=r"4096 tokens .* 4000"):
        limit_of(Model(profile={"max_input_tokens": 4000}).bind(max_tokens=4096))


def by_chain(llm, limit=3000, streamed=False):
    chain = with_memory(PROMPT | llm, long_chat(), limit=limit, recall=False)
    return list(chain.stream("hi", ALICE)) if streamed else chain.invoke("hi", ALICE)


async def by_async_chain(llm, streamed):
    chain = with_memory(PROMPT | llm, long_chat(), limit=3000)
    return [chunk async for chunk in chain.astream("hi", ALICE)] if streamed else await chain.ainvoke("hi", ALICE)


def agent_and_input(llm, limit=3000):
    agent = create_agent(llm, middleware=[MosaicMiddleware(limit=limit)], checkpointer=InMemorySaver())
    return agent, {"messages": [*to_langchain(long_chat().load("alice").all_messages()), "hi"]}


def by_agent(llm):
    agent, given = agent_and_input(llm)
    agent.invoke(given, THREAD)
    assert not any(isinstance(message.content, list) for message in agent.get_state(THREAD).values["messages"])


def markers(request):
    messages = request.body["messages"]
    blocks = [
        (n - len(messages), b) for n, m in enumerate(messages) if isinstance(m["content"], list) for b in m["content"]
    ]
    return [(place, key) for place, block in blocks for key in block if "cache" in key]


@pytest.mark.parametrize("by", [by_chain, by_agent])
@pytest.mark.parametrize(
    ("client", "expected"),
    [
        (anthropic, [(-4, "cache_control"), (-2, "cache_control")]),
        (openai, []),
        (
            lambda provider: openai(provider, "gpt-5.6", use_responses_api=False),
            [(n, "prompt_cache_breakpoint") for n in (-5, -3)],
        ),
    ],
)
def test_cache_markers_go_only_to_models_that_need_them(provider, by, client, expected):
    by(client(provider))
    assert markers(provider.requests[0])[-2:] == expected


def test_a_fallback_gets_a_request_fitted_to_itself(provider):
    provider.limit = 1000
    down = Model(respond=lambda _: OSError(), profile={"max_input_tokens": 100_000})
    small = openai(provider, profile={"max_input_tokens": 1200, "max_output_tokens": 200})
    by_chain(down.with_fallbacks([small]), limit=None)
    assert (len(down.sent), provider.refusals, len(provider.requests)) == (82, [], 1)


def test_a_users_own_markers_are_not_pushed_past_four(provider):
    marked = [{"type": "text", "text": f"Rule {n}", "cache_control": {"type": "ephemeral"}} for n in range(4)]
    prompt = ChatPromptTemplate([SystemMessage(marked), ("human", "{input}")])
    with_memory(prompt | anthropic(provider), long_chat(), limit=3000).invoke("hi", ALICE)
    assert (markers(provider.requests[0]), provider.requests[0].body["system"]) == ([], marked)


def test_reported_usage_corrects_later_requests(provider):
    provider.ratio = 1.4
    chain = with_memory(PROMPT | openai(provider), long_chat(), limit=1500, recall=False)
    for turn in range(20):
        list(chain.stream(words(30, turn), ALICE))
    assert 1200 < max(request.tokens for request in provider.requests[1:]) <= 1500


@pytest.mark.parametrize("client", [openai, anthropic])
@pytest.mark.parametrize("way", ["invoke", "stream", "ainvoke", "astream", "agent", "async agent"])
async def test_an_overflow_is_retried_smaller(provider, client, way):
    provider.limit, llm = 400, client(provider)
    with record_requests() as sent:
        if "agent" in way:
            agent, given = agent_and_input(llm)
            await agent.ainvoke(given, THREAD) if "async" in way else agent.invoke(given, THREAD)
        elif way.startswith("a"):
            await by_async_chain(llm, "stream" in way)
        else:
            by_chain(llm, streamed="stream" in way)
    assert (len(provider.refusals), len(provider.requests), len(sent)) == (1, 1, 1)
    assert len(sent[0].messages) == len(provider.requests[0].turns)


def test_an_overflow_is_retried_once_and_earlier_steps_do_not_run_again():
    model, runs = Model(respond=lambda _: ContextOverflowError("too long")), []
    chain = with_memory(RunnablePassthrough(runs.append) | PROMPT | model, long_chat(), limit=2000)
    with pytest.raises(ContextOverflowError):
        chain.invoke("hi", ALICE)
    first, second = model.requests
    assert (len(second) < len(first), runs, len(chain.store.load("alice").all_messages())) == (True, ["hi"], 80)


def test_a_request_that_cannot_shrink_is_not_sent_again():
    model = Model(respond=lambda _: ContextOverflowError("too long"))
    with pytest.raises(ContextOverflowError):
        with_memory(model, limit=2000).invoke(words(100), ALICE)
    assert len(model.requests) == 1
