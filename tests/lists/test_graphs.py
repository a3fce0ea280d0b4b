"""Graphs as LangGraph's templates write them. Only the line that makes the model knows of Mosaic."""

import itertools
import json

import pytest
from deepagents import create_deep_agent
from deepagents.backends.utils import create_file_data
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from langchain_mosaic import with_limit
from tests.contract.chats import talk
from tests.llama_index_adapter.support import prose
from tests.providers.clients import LANGCHAIN
from tests.support.provider import Reply

LIMIT = 1200
THREAD = {"configurable": {"thread_id": "a"}}


@pytest.fixture
def model(provider):
    provider.limit = LIMIT
    yield with_limit(LANGCHAIN["openai"](provider), limit=LIMIT)
    assert provider.refusals == []


def system_texts(provider):
    return [[turn.text for turn in request.turns if turn.role == "system"] for request in provider.requests]


def search(query: str) -> str:
    """Search the web."""
    return f"Results for {query}: {prose(2000)}"


async def test_a_react_graph_with_the_time_in_its_system_prompt(model, provider):
    clock = itertools.count()

    async def call_model(state):
        system = {"role": "system", "content": f"You are helpful. System time: {next(clock)}"}
        return {"messages": [await model.bind_tools([search]).ainvoke([system, *state["messages"]])]}

    builder = StateGraph(MessagesState).add_node(call_model).add_node("tools", ToolNode([search]))
    builder.add_edge(START, "call_model").add_conditional_edges("call_model", tools_condition)
    graph = builder.add_edge("tools", "call_model").compile(InMemorySaver())
    graph.update_state(THREAD, {"messages": [("user", "My locker code is zebra-4711."), ("ai", "Ok."), *talk(30)]})
    for turn in range(3):
        await graph.ainvoke({"messages": [("user", f"use search {turn}")]}, THREAD)
    question = {"messages": [("user", "What is my locker code?")]}
    streamed = [chunk.text async for chunk, _ in graph.astream(question, THREAD, stream_mode="messages")]

    assert system_texts(provider) == [[f"You are helpful. System time: {call}"] for call in range(7)]
    assert "zebra-4711" in provider.requests[-1].text
    messages = graph.get_state(THREAD).values["messages"]
    assert "".join(streamed) == messages[-1].text
    assert len(messages) == 62 + 3 * 4 + 2
    assert messages[64].text == search("pump")


class Route(BaseModel):
    topic: str


def test_a_router_and_an_expert(model, provider):
    class State(MessagesState):
        topic: str

    def router(state):
        route = model.with_structured_output(Route).invoke([SystemMessage("Choose a topic."), *state["messages"]])
        return {"topic": route.topic}

    def expert(state):
        return {"messages": [model.invoke([SystemMessage(f"You know {state['topic']}s."), *state["messages"]])]}

    graph = StateGraph(State).add_sequence([router, expert]).add_edge(START, "router").compile(InMemorySaver())
    graph.invoke({"messages": [*talk(30), ("user", "First?")]}, THREAD)
    graph.invoke({"messages": [("user", "Second?")]}, THREAD)

    assert system_texts(provider) == [["Choose a topic."], ["You know pumps."]] * 2
    assert [request.question for request in provider.requests] == ["First?", "First?", "Second?", "Second?"]
    assert not any('"topic"' in request.text for request in provider.requests)


class SearchQuery(BaseModel):
    query: str


def test_a_retrieval_graph_with_a_query_writer(model, provider):
    class State(MessagesState):
        query: str
        documents: str

    pages = itertools.count()

    def write_query(state):
        prompt = ChatPromptTemplate(
            [("system", "You write queries."), ("placeholder", "{messages}"), ("user", "Query?")]
        )
        return {"query": (prompt | model.with_structured_output(SearchQuery)).invoke(state).query}

    def retrieve(state):
        return {"documents": f"Page {next(pages)} on {state['query']}: {prose(400)}"}

    def respond(state):
        prompt = ChatPromptTemplate([("system", "Answer from: {documents}"), ("placeholder", "{messages}")])
        return {"messages": [model.invoke(prompt.invoke(state))]}

    builder = StateGraph(State).add_sequence([write_query, retrieve, respond]).add_edge(START, "write_query")
    graph = builder.compile(InMemorySaver())
    graph.invoke({"messages": [*talk(30), ("user", "First?")]}, THREAD)
    graph.invoke({"messages": [("user", "Second?")]}, THREAD)

    answering = [[f"Answer from: Page {page} on pump: {prose(400)}"] for page in range(2)]
    assert system_texts(provider) == [["You write queries."], answering[0], ["You write queries."], answering[1]]
    assert [request.question for request in provider.requests] == ["Query?", "First?", "Query?", "Second?"]
    assert "Query?" not in provider.requests[-1].text


def test_approval_an_edited_call_and_time_travel(model, provider):
    def refund(amount: int) -> str:
        """Pay money back."""
        return f"Refunded {amount} euros."

    def call_model(state):
        return {"messages": [model.bind_tools([refund]).invoke([SystemMessage("Be fair."), *state["messages"]])]}

    def review(state):
        reply = state["messages"][-1]
        (call,) = reply.tool_calls
        return {"messages": [AIMessage("", id=reply.id, tool_calls=[{**call, "args": interrupt(call)}])]}

    builder = StateGraph(MessagesState).add_node(call_model).add_node(review).add_node("tools", ToolNode([refund]))
    builder.add_edge(START, "call_model").add_edge("review", "tools").add_edge("tools", "call_model")
    builder.add_conditional_edges("call_model", tools_condition, {"tools": "review", END: END})
    graph = builder.compile(InMemorySaver())

    graph.invoke({"messages": [*talk(30), ("user", "My pump broke.")]}, THREAD)
    before_refund = graph.get_state(THREAD).config
    provider.script = [Reply(calls=[("refund", {"amount": 9000.25})])]
    graph.invoke({"messages": [("user", "I want my money.")]}, THREAD)
    graph.invoke(Command(resume={"amount": 90}), THREAD)
    edited = provider.requests[-1]
    assert [json.dumps(arguments).count("90") for turn in edited.turns for _, _, arguments in turn.calls] == [1]
    assert "9000.25" not in json.dumps(edited.body["messages"])
    assert "Refunded 90 euros." in edited.text
    after_refund = graph.get_state(THREAD).config

    graph.invoke({"messages": [("user", "Can it be repaired?")]}, before_refund)
    assert "My pump broke." in provider.requests[-1].text
    assert not any(word in provider.requests[-1].text for word in ("money", "Refunded"))
    graph.invoke({"messages": [("user", "Thanks.")]}, after_refund)
    assert "Refunded 90 euros." in provider.requests[-1].text
    assert "repaired" not in provider.requests[-1].text
    assert system_texts(provider) == [["Be fair."]] * 5


def test_the_functional_api(model, provider):
    @task
    def call_model(messages):
        return model.invoke(messages)

    @entrypoint(checkpointer=InMemorySaver())
    def chat(messages, *, previous):
        messages = [*(previous or []), *messages]
        reply = call_model(messages).result()
        return entrypoint.final(value=reply, save=[*messages, reply])

    chat.invoke([*talk(30), HumanMessage("First?")], THREAD)
    assert "Second?" in chat.invoke([HumanMessage("Second?")], THREAD).text
    assert "First?" in provider.requests[-1].text


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_a_deep_agent_with_a_large_agents_file(provider, api):
    def read(page: int) -> str:
        """Read a page."""
        return prose(2500, page)

    provider.limit = 32_000
    provider.script = [Reply(calls=[("read", {"page": page})]) for page in range(11)]
    rules = prose(9000, "rules")
    agent = create_deep_agent(with_limit(LANGCHAIN[api](provider), limit=32_000), [read], memory=["/AGENTS.md"])
    agent.invoke({"messages": ["Read it all."], "files": {"/AGENTS.md": create_file_data(rules)}})
    assert (len(provider.requests), provider.refusals) == (12, [])
    assert all(rules in request.turns[0].text and "Read it all." in request.text for request in provider.requests)
    assert prose(2500, 0) not in provider.requests[-1].text


def test_a_deep_agents_own_summarizer_fits_too(provider):
    def read(page: int) -> str:
        """Read a page."""
        return prose(5000, page)

    pages = iter(range(9))

    def respond(request):
        page = next(pages, None) if request.tools else None
        return "Done." if page is None else Reply(calls=[("read", {"page": page})])

    provider.limit = 10_000
    provider.respond = respond
    llm = LANGCHAIN["openai"](provider, profile={"max_input_tokens": 50_000, "tool_calling": True})
    create_deep_agent(with_limit(llm, limit=10_000), [read]).invoke({"messages": ["Read it all."]})
    (summarizing,) = [request for request in provider.requests if not request.tools]
    assert "omitted" in summarizing.text
    assert (len(provider.requests), provider.refusals) == (11, [])
