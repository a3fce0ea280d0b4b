"""`MosaicMiddleware` beside middleware that summarizes, redacts or adds to a request."""

import pytest
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    before_model,
)
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langchain_core.tools import StructuredTool
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from langchain_mosaic import MosaicMiddleware, record_requests
from mosaic import BudgetError, Store
from tests.langchain_adapter.agents import NOTES, ask, history, jot
from tests.langchain_adapter.fakes import THREAD, Model, anthropic, calls, openai, words


def texts(store):
    return [message.content for message in store.load("alice").all_messages()]


def stock_summarizer():
    return SummarizationMiddleware(Model(respond=lambda _: "SUMMARY"), trigger=("messages", 3), keep=("messages", 1))


def own_summarizer():
    @before_model
    def summarize(state, runtime):
        messages = state["messages"]
        kept = messages[-2:] if messages[-1].type == "tool" else messages[-1:]
        if len(messages) < 3:
            return None
        return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("SUMMARY"), *kept]}

    return summarize


@pytest.mark.parametrize("summarizer", [stock_summarizer, own_summarizer])
@pytest.mark.parametrize("saver", [lambda: None, InMemorySaver])
@pytest.mark.parametrize("is_first", [False, True])
def test_the_store_gets_what_was_said_and_no_summary(summarizer, saver, is_first):
    store = Store()
    model = Model(script=[calls("jot"), calls("jot"), "First", calls("jot"), "Second", "Third"])
    middleware = [summarizer(), MosaicMiddleware(limit=2000, store=store)]
    agent = create_agent(model, [jot], middleware=middleware[::-1] if is_first else middleware, checkpointer=saver())
    for question in ("One", "Two", "Three"):
        ask(agent, question)
    assert any("SUMMARY" in str(request) for request in model.requests)
    step = ["", "done"]
    assert texts(store) == ["One", *step, *step, "First", "Two", *step, "Second", "Three", "Third"]
    assert (store.load("alice").get(NOTES), store.versions("alice")) == (["jot"] * 3, [])


def test_an_erasure_takes_the_threads_summary_too():
    store, model = Store(), Model()
    summarizer = SummarizationMiddleware(
        Model(respond=lambda _: "The pin is QX77."), trigger=("messages", 7), keep=("messages", 1)
    )
    middleware = [summarizer, MosaicMiddleware(limit=2000, store=store)]
    agent = create_agent(model, middleware=middleware, checkpointer=InMemorySaver())
    for question in ("My pin is QX77.", "Two", "Three", "Four"):
        ask(agent, question)
    assert "The pin is QX77." in model.text
    with store.turn("alice", advance=False) as chat:
        chat.remove_message(chat.all_messages()[0].id)
    ask(agent, "Five")
    assert ("QX77" in model.text, "Four" in model.text) == (False, True)


@pytest.mark.parametrize("is_first", [False, True])
def test_the_retriever_and_the_store_get_the_redacted_question(is_first):
    store, queries = Store(), []
    mosaic = MosaicMiddleware(limit=2000, store=store, retriever=lambda query: queries.append(query) or ["Found."])
    middleware = [PIIMiddleware("email"), mosaic]
    model = Model(script=[calls("jot")])
    agent = create_agent(model, [jot], middleware=middleware[::-1] if is_first else middleware)
    ask(agent, "Write to ana@example.com")
    assert (queries, texts(store)[0]) == (["Write to [REDACTED_EMAIL]"], "Write to [REDACTED_EMAIL]")
    assert all("Found." in str(request) for request in model.requests)


class Adds(AgentMiddleware):
    """Makes each request larger."""

    def __init__(self, part, size=600):
        self.part, self.text, self.passes = part, words(size // 2), 0

    def enlarged(self, request):
        self.passes += 1
        if self.part == "system":
            return request.override(system_message=SystemMessage(self.text))
        if self.part == "message":
            return request.override(messages=[*request.messages, AIMessage("Ok"), HumanMessage(self.text)])
        tool = StructuredTool.from_function(lambda: "", name="extra", description=self.text)
        return request.override(tools=[*request.tools, tool])

    def wrap_model_call(self, request, handler):
        return handler(self.enlarged(request))

    async def awrap_model_call(self, request, handler):
        return await handler(self.enlarged(request))


@pytest.mark.parametrize("part", ["system", "message", "tool"])
@pytest.mark.parametrize(("client", "is_async"), [(openai, False), (openai, True), (anthropic, False)])
async def test_a_request_that_later_middleware_enlarges_still_fits(provider, caplog, part, client, is_async):
    provider.limit = 4500
    later, tracer = Adds(part, size=1200), RunCollectorCallbackHandler()
    middleware = [MosaicMiddleware(limit=4500, recall=False), ModelRetryMiddleware(), later]
    agent = create_agent(client(provider), [jot], middleware=middleware, checkpointer=InMemorySaver())
    config = {**THREAD, "callbacks": [tracer]}
    with record_requests() as sent:
        for given in ([*history(80), words(400)], ["Two"], ["Three"]):
            await agent.ainvoke({"messages": given}, config) if is_async else agent.invoke({"messages": given}, config)
    assert (provider.refusals, len(provider.requests), len(sent)) == ([], 3, 3)
    assert (later.passes, tracer.run_map, caplog.messages) == (4, {}, [])  # only the first request is passed on twice


def test_an_addition_that_leaves_no_room_is_an_error_and_does_not_spoil_the_next_call():
    later, model = Adds("system", size=5000), Model()
    agent = create_agent(model, middleware=[MosaicMiddleware(limit=1000), later], checkpointer=InMemorySaver())
    with pytest.raises(BudgetError):
        ask(agent)
    later.text = words(350)
    ask(agent)
    later.text = "Be brief."
    ask(agent, words(350))
    assert len(model.requests) == 2


def test_a_deep_agent_with_a_large_memory_file_keeps_to_the_limit(provider, tmp_path):
    provider.limit = 16_000
    (tmp_path / "AGENTS.md").write_text(words(3500))
    agent = create_deep_agent(
        openai(provider),
        middleware=[MosaicMiddleware(limit=16_000)],
        memory=["/AGENTS.md"],
        backend=FilesystemBackend(tmp_path, virtual_mode=True),
        checkpointer=InMemorySaver(),
    )
    for number in range(5):
        ask(agent, words(1000, number))
    assert (provider.refusals, len(provider.requests)) == ([], 5)
    assert all(words(3500) in request.text for request in provider.requests)
