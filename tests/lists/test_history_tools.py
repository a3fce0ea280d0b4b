"""A ref names the same message, whatever happens to the list between the state and the model."""

import json
import re
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import HumanMessage
from langgraph.graph import START, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition

from langchain_mosaic import MosaicMiddleware, history_tools, with_limit
from mosaic import HistoryTools, InputError, fit
from tests.contract.chats import say, talk, tool_exchange
from tests.llama_index_adapter.support import prose
from tests.providers.clients import LANGCHAIN
from tests.support.provider import Reply

LIMIT = 6000


def log(name: str) -> str:
    """Read a log."""
    return f"Log {name}. {prose(20_000, name)}"


def read_back_the_second_log(provider):
    """Have the model fetch three logs, and then read the ref of the second. Give the list of what it read."""
    pages = []

    def respond(request):
        results = [text for turn in request.turns for _, text in turn.results]
        if len(provider.requests) <= 3:
            return Reply(calls=[("log", {"name": "abc"[len(provider.requests) - 1]})])
        if len(provider.requests) == 4:
            (second,) = [text for text in results if "Log b." in text]
            return Reply(calls=[("read_history", {"ref": int(re.search(r"ref (\d+)", second)[1])})])
        pages.append(results[-1])
        return "Done."

    provider.respond = respond
    return pages


@pytest.mark.parametrize("api", LANGCHAIN)
def test_they_work_in_a_tool_node_through_every_client(provider, api):
    @dataclass
    class State:
        messages: Annotated[list, add_messages]

    pages = read_back_the_second_log(provider)
    tools = [log, *history_tools(limit=LIMIT)]
    model = with_limit(LANGCHAIN[api](provider), limit=LIMIT).bind_tools(tools)

    def call_model(state):
        return {"messages": [model.invoke([("system", "Be exact."), *state.messages])]}

    builder = StateGraph(State).add_node(call_model).add_node("tools", ToolNode(tools)).add_edge(START, "call_model")
    builder.add_conditional_edges("call_model", tools_condition).add_edge("tools", "call_model")
    builder.compile().invoke({"messages": ["Check the logs."]})
    assert "Log b." in pages[0]
    assert provider.refusals == []
    assert "runtime" not in json.dumps(provider.requests[0].tools)


def marked_results(messages):
    return [m.model_copy(update={"content": f"{m.content} (checked)"}) if m.type == "tool" else m for m in messages]


CHANGES = {
    "drops": lambda messages: [HumanMessage("A summary."), *messages[7:]],
    "adds": lambda messages: [HumanMessage("An example."), *messages],
    "rewrites": marked_results,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("way", ["with_limit", "middleware"])
def test_a_ref_survives_middleware_that_changes_the_request(provider, way, change):
    @wrap_model_call
    def changing(request, handler):
        return handler(request.override(messages=CHANGES[change](request.messages)))

    pages = read_back_the_second_log(provider)
    llm = LANGCHAIN["openai"](provider)
    if way == "with_limit":
        agent = create_agent(with_limit(llm, limit=LIMIT), [log, *history_tools(limit=LIMIT)], middleware=[changing])
    else:
        agent = create_agent(llm, [log], middleware=[changing, MosaicMiddleware(limit=LIMIT)])
    agent.invoke({"messages": [*talk(5), "Check the logs."]})
    assert "Log b." in pages[0]


def test_a_plain_list_is_searched_and_read_by_the_refs_that_fit_shows():
    first = tool_exchange(f"First. {prose(3000, 1)}", "same")
    second = tool_exchange(f"Second. {prose(1500, 2)} needle {prose(1500, 3)}", "same")
    messages = [say("system", "Be exact."), *first, *second[:3]]
    sent = fit(messages, limit=1000, tools=HistoryTools.schemas).messages[-1].content
    ref = int(re.search(r"ref (\d+)", sent)[1])
    assert "Second." in HistoryTools(messages[5:]).read(ref)
    assert HistoryTools(messages).search("needle").startswith(f"ref {ref},")
    assert HistoryTools(messages).read(2).startswith("Error")


def test_a_page_leads_to_the_next_message():
    tools = HistoryTools(talk(2, words=3))
    page = tools.read(int(re.search(r"ref (\d+)", tools.search("U0"))[1]))
    assert "A0" in tools.read(int(re.search(r"next message is ref (\d+)", page)[1]))


def test_a_lens_hides_and_a_state_without_messages_is_an_error():
    def search(tools, state):
        call = {"id": "1", "type": "function", "function": {"name": "search_history", "arguments": '{"query": "A0"}'}}
        builder = StateGraph(dict).add_node("tools", ToolNode(tools, messages_key="chat")).add_edge(START, "tools")
        (asking,) = add_messages([], [say("assistant", "", tool_calls=[call])])
        return builder.compile().invoke({"chat": [*add_messages([], state), asking]})["chat"][0].text

    assert "A0 " in search(history_tools(messages_key="chat"), talk(2))
    assert "A0 " not in search(history_tools(messages_key="chat", lens={"messages": {"roles": "user"}}), talk(2))
    with pytest.raises(InputError, match="messages_key"):
        search(history_tools(), talk(2))
    with pytest.raises(InputError, match="ToolNode"):
        history_tools()[0].invoke({"query": "A0"})
