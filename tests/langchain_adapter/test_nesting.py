"""A chain with a memory inside a binding, a retry, a graph or a tool."""

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from langchain_mosaic import with_memory
from mosaic import InputError, Store
from tests.langchain_adapter.fakes import ALICE, THREAD, Model, calls, stored

EXCHANGE = [("user", "hi"), ("assistant", "All is well.")]
STEP = RunnableLambda(lambda value: value)


@pytest.mark.parametrize("wrap", [lambda chain: chain, lambda chain: STEP | chain | STEP])
@pytest.mark.parametrize(("bound", "given"), [("session_id", "thread_id"), ("thread_id", "session_id")])
def test_a_bound_id_and_a_calls_id_under_the_other_key_are_refused(wrap, bound, given):
    chain = with_memory(Model(), limit=500)
    configured = wrap(chain).with_config(configurable={bound: "default"})
    with pytest.raises(InputError, match="names two chats"):
        configured.invoke("hi", {"configurable": {given: "alice"}})
    configured.invoke("hi", {"configurable": {bound: "alice"}})
    assert chain.store.chats() == ["alice"]


def test_a_session_id_names_the_chat_where_the_thread_id_is_a_graphs():
    chain = with_memory(Model(), limit=500)

    def node(state):
        chain.with_config(configurable={"session_id": "bob"}).invoke("hi")

    StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile().invoke({"messages": []}, THREAD)
    assert chain.store.chats() == ["bob"]


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_helper_in_a_tool_of_any_graph_reads_the_callers_chat_and_stores_nothing(is_async):
    store, helping = Store(), Model(respond=lambda _: "Seen")
    chain = with_memory(Model(script=[calls("look", "look"), "Done", "Bye"]), store, limit=500)
    helper = STEP | with_memory(helping, store, limit=500)

    async def alook():
        return (await helper.ainvoke("Well?")).text

    def answer(state):
        messages = state["messages"]
        return {"messages": [chain.invoke(messages[-2:] if messages[-1].type == "tool" else messages[-1:])]}

    look = StructuredTool.from_function(lambda: helper.invoke("Well?").text, alook, "look", "Look.")
    graph = StateGraph(MessagesState).add_node(answer).add_node(ToolNode([look])).add_edge(START, "answer")
    graph = graph.add_conditional_edges("answer", tools_condition).add_edge("tools", "answer").compile()
    for question in ("One", "Two"):
        given = {"messages": [question]}
        await graph.ainvoke(given, THREAD) if is_async else graph.invoke(given, THREAD)
    said = [(message.content, message.turn) for message in store.load("alice").all_messages()]
    assert said == [("One", 0), ("", 0), ("Seen", 0), ("Seen", 0), ("Done", 0), ("Two", 1), ("Bye", 1)]
    assert "One" in helping.text


def test_a_chain_in_a_tool_keeps_a_chat_that_did_not_call_the_tool():
    chain = with_memory(Model(script=[calls("extract"), "Done"]), limit=500)
    look = StructuredTool.from_function(lambda: chain.invoke("hi").text, name="look", description="Look.")
    for _ in range(2):
        look.invoke({}, ALICE)
    assert [text for _, text in stored(chain)] == ["hi", "", "hi", "Done"]


def failing(times):
    failures = [OSError("down")] * times

    def step(value):
        if failures:
            raise failures.pop()
        return value

    return step


async def retried(way, sequence):
    retry = sequence.with_retry(wait_exponential_jitter=False)
    result = getattr(retry, way)(["hi"] if way.endswith("batch") else "hi", ALICE)
    return await result if way.startswith("a") else result


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "batch", "abatch"])
@pytest.mark.parametrize(
    "start",
    [lambda chain: STEP | chain, lambda chain: chain.with_config(tags=["x"]), lambda chain: STEP | (chain | STEP)],
    ids=["a step", "a config", "a sequence"],
)
async def test_a_retried_sequence_stores_its_turn_once_or_not_at_all(way, start):
    chain = with_memory(model := Model(), limit=500)
    with pytest.raises(OSError, match="down"):
        await retried(way, start(chain) | failing(3))
    assert stored(chain) == []
    await retried(way, start(chain) | failing(1))
    assert (stored(chain), model.sent) == (EXCHANGE, [("human", "hi")])


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
async def test_a_later_call_in_a_retried_sequence_sees_the_earlier_one(way):
    chain = with_memory(model := Model(), limit=500)
    await retried(way, STEP | chain | (lambda _: chain.invoke("hi")))
    assert (stored(chain), len(model.sent)) == (EXCHANGE * 2, 3)


def test_with_no_retry_a_later_step_finds_the_turn_in_the_store():
    chain = with_memory(Model(), limit=500)
    assert (STEP | chain | (lambda _: stored(chain))).invoke("hi", ALICE) == EXCHANGE
