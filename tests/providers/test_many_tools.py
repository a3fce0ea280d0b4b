"""Agents with more tools than fit, through the real clients."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.agents.structured_output import ToolStrategy
from langchain_core.tools import StructuredTool
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.tools import FunctionTool
from pydantic import BaseModel

import langchain_mosaic
import llama_index_mosaic
from mosaic import BudgetError, ContextManager, InputError, MosaicError
from tests.compiler.test_tool_choice import RAIN, many_tools
from tests.providers.clients import LANGCHAIN, LLAMA_INDEX
from tests.support.provider import Reply

LIMIT = 8000
OPTIONS = {"limit": LIMIT, "embed": False}


def functions():
    def named(name):
        def run(text: str = "") -> str:
            return f"{name} ran"

        return run

    described = [tool["function"] for tool in many_tools(60, 100)]
    return [(named(tool["name"]), tool["name"], tool["description"]) for tool in described]


LANGCHAIN_TOOLS = [StructuredTool.from_function(run, name=name, description=text) for run, name, text in functions()]
LLAMA_TOOLS = [FunctionTool.from_defaults(run, name=name, description=text) for run, name, text in functions()]


def script(provider):
    """The model loads one tool and calls it, and then calls one that it was never offered."""
    provider.limit = LIMIT
    provider.script = [
        Reply("Let me look.", calls=[("find_tools", {"query": "tool_7, tool_8"})]),
        Reply(calls=[("tool_7", {"text": "a"})]),
        Reply(calls=[("tool_9", {"text": "b"})]),
        Reply("Wet."),
    ]


def check(provider, last=("tool_7", "tool_8", "tool_9")):
    offered = [{tool["name"] for tool in request.tools} for request in provider.requests]
    assert (provider.refusals, len(offered)) == ([], 4)
    assert {"get_weather", "find_tools"} <= offered[0]
    assert "tool_7" in offered[1] - offered[0]
    assert "tool_9" not in offered[2]
    assert set(last) <= offered[3]
    assert all(ran in provider.requests[-1].text for ran in ("tool_7 ran", "tool_9 ran"))


@pytest.mark.parametrize("api", LANGCHAIN)
@pytest.mark.parametrize("way", ["middleware", "with_limit"])
def test_a_langchain_agent(provider, api, way):
    script(provider)
    llm = LANGCHAIN[api](provider)
    if way == "middleware":
        agent = create_agent(llm, LANGCHAIN_TOOLS, middleware=[langchain_mosaic.MosaicMiddleware(**OPTIONS)])
    else:
        agent = create_agent(langchain_mosaic.with_limit(llm, **OPTIONS), LANGCHAIN_TOOLS)
    assert agent.invoke({"messages": RAIN})["messages"][-1].text == "Wet."
    check(provider)


@pytest.mark.parametrize("api", ["openai", "responses", "anthropic"])
async def test_a_stream_with_a_limit_hides_the_search(provider, api):
    model = langchain_mosaic.with_limit(LANGCHAIN[api](provider), **OPTIONS).bind_tools(LANGCHAIN_TOOLS)
    script(provider)
    chunks = list(model.stream(RAIN))
    script(provider)
    for first, *rest in (chunks, [chunk async for chunk in model.astream(RAIN)]):
        reply = sum(rest, first)
        assert [(call["name"], call["args"]) for call in reply.tool_calls] == [("tool_7", {"text": "a"})]
        assert reply.usage_metadata["input_tokens"] == sum(request.tokens for request in provider.requests[:2])
    model.invoke([RAIN, reply, LANGCHAIN_TOOLS[7].invoke(reply.tool_calls[0])])
    assert provider.refusals == []


def test_a_model_that_only_searches_is_stopped(provider):
    def respond(request):
        can_search = any(tool["name"] == "find_tools" for tool in request.tools)
        return Reply(calls=[("find_tools", {"query": "zebra"})]) if can_search else Reply("None suits.")

    provider.respond = respond
    model = langchain_mosaic.with_limit(LANGCHAIN["openai"](provider), **OPTIONS).bind_tools(LANGCHAIN_TOOLS)
    assert (model.invoke(RAIN).text, len(provider.requests)) == ("None suits.", 4)


@pytest.mark.parametrize("way", ["invoke", "stream", "llama_index"])
async def test_a_search_that_is_no_longer_offered_does_not_reach_the_agent(provider, way):
    async def run(searches):
        provider.script = [Reply(calls=[("find_tools", {"query": f"tool_{n}"})]) for n in range(searches)]
        provider.script.append(Reply("Wet."))
        if way == "llama_index":
            llm = llama_index_mosaic.with_limit(LLAMA_INDEX["openai"](provider), **OPTIONS)
            result = await FunctionAgent(tools=LLAMA_TOOLS, llm=llm).run(RAIN)
            return [*result.tool_calls, str(result)]
        agent = create_agent(langchain_mosaic.with_limit(LANGCHAIN["openai"](provider), **OPTIONS), LANGCHAIN_TOOLS)
        modes = ["values", "messages"] if way == "stream" else ["values"]
        *_, (_, state) = agent.stream({"messages": RAIN}, stream_mode=modes)
        return [message.text for message in state["messages"][1:]]

    assert await run(4) == ["Wet."]
    assert "tool_3" in {tool["name"] for tool in provider.requests[-1].tools}
    assert "Do not call find_tools again" in provider.requests[-1].text
    with pytest.raises(MosaicError, match="7 times in a row"):
        await run(7)


@pytest.mark.parametrize("api", ["openai", "responses", "anthropic", "bedrock"])
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("way", ["agent", "with_limit"])
async def test_a_llama_index_agent(provider, api, streaming, way):
    script(provider)
    llm = LLAMA_INDEX[api](provider)
    if way == "agent":
        agent = llama_index_mosaic.MosaicAgent(tools=LLAMA_TOOLS, llm=llm, streaming=streaming, **OPTIONS)
    else:
        agent = FunctionAgent(tools=LLAMA_TOOLS, llm=llama_index_mosaic.with_limit(llm, **OPTIONS), streaming=streaming)
    assert str(await agent.run(RAIN)) == "Wet."
    check(provider, ("tool_7", "tool_9"))


def test_few_tools_are_all_sent_and_choosing_can_be_turned_off(provider):
    llm = LANGCHAIN["openai"](provider)
    langchain_mosaic.with_limit(llm, limit=100_000).bind_tools(LANGCHAIN_TOOLS).invoke(RAIN)
    assert len(provider.requests[0].tools) == len(LANGCHAIN_TOOLS)
    with pytest.raises(BudgetError):
        langchain_mosaic.with_limit(llm, limit=LIMIT, select_tools=False).bind_tools(LANGCHAIN_TOOLS).invoke(RAIN)


def test_a_chain_whose_tools_cannot_change_says_so(provider):
    llm = LANGCHAIN["openai"](provider).bind_tools(LANGCHAIN_TOOLS)
    with pytest.raises(InputError, match="with_limit"):
        langchain_mosaic.with_memory(llm, ContextManager(), limit=LIMIT, select_tools=True).invoke(RAIN)


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_a_forced_tool_is_offered(provider, api):
    llm = LANGCHAIN[api](provider, **({"model": "claude-haiku-4-5", "thinking": None} if api == "anthropic" else {}))
    langchain_mosaic.with_limit(llm, **OPTIONS).bind_tools(LANGCHAIN_TOOLS, tool_choice="tool_3").invoke(RAIN)
    assert "tool_3" in [tool["name"] for tool in provider.requests[0].tools]


class Verdict(BaseModel):
    text: str


@pytest.mark.parametrize("way", ["middleware", "with_limit"])
def test_the_tool_for_structured_output_is_offered(provider, way):
    llm = LANGCHAIN["openai"](provider)
    middleware = [langchain_mosaic.MosaicMiddleware(**OPTIONS)] if way == "middleware" else []
    model = llm if middleware else langchain_mosaic.with_limit(llm, **OPTIONS)
    provider.script = [Reply(calls=[("Verdict", {"text": "Wet."})])]
    create_agent(model, LANGCHAIN_TOOLS, middleware=middleware, response_format=ToolStrategy(Verdict)).invoke(
        {"messages": RAIN}
    )
    assert "Verdict" in [tool["name"] for tool in provider.requests[0].tools]


def test_a_tool_that_earlier_middleware_hides_is_neither_listed_nor_found(provider):
    @wrap_model_call
    def hide(request, handler):
        return handler(request.override(tools=[tool for tool in request.tools if tool.name != "createInvoice"]))

    provider.script = [Reply(calls=[("find_tools", {"query": "send the bill to a customer"})])]
    middleware = [hide, langchain_mosaic.MosaicMiddleware(**OPTIONS)]
    create_agent(LANGCHAIN["openai"](provider), LANGCHAIN_TOOLS, middleware=middleware).invoke({"messages": RAIN})
    assert len(provider.requests) == 2
    assert not any("createInvoice" in str(request.body) for request in provider.requests)
