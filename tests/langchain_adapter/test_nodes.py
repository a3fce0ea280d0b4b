"""The slots of agents that are nodes of one checkpointed graph, with no store."""

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from langchain_mosaic import MosaicMiddleware
from mosaic import ConflictError
from tests.langchain_adapter.agents import ask, jot, upgrade
from tests.langchain_adapter.fakes import Model, calls


def node(model, checkpointer=None):
    return create_agent(model, [jot, upgrade], middleware=[MosaicMiddleware(limit=4000)], checkpointer=checkpointer)


def calling(*tools):
    return Model(script=[step for tool in tools for step in (calls(tool), "Done.")])


def side_by_side():
    graph = StateGraph(MessagesState)
    for name in ("left", "right"):
        graph.add_node(name, node(calling("jot"))).add_edge(START, name)
    return graph


@pytest.mark.parametrize("checkpointer", [None, True])
def test_slots_pass_on_in_every_turn(checkpointer):
    last = Model()
    models = {"first": calling("jot", "jot", "upgrade"), "second": calling("jot", "jot", "jot"), "last": last}
    graph = StateGraph(MessagesState).add_sequence([(name, node(each, checkpointer)) for name, each in models.items()])
    graph = graph.add_edge(START, "first").compile(InMemorySaver())
    for jots in (2, 4, 5):
        ask(graph)
        assert last.requests[-1][-1].text.count("jot") == jots
    assert "mood: glad" in last.requests[-1][-1].text
    ask(graph)
    assert "mood: glad" not in last.text


def test_two_writes_of_one_slot_side_by_side_raise_and_the_thread_goes_on():
    last = Model()
    graph = side_by_side().add_node("last", node(last)).add_edge(["left", "right"], "last").compile(InMemorySaver())
    with pytest.raises(ConflictError, match="side by side") as caught:
        ask(graph)
    assert list(caught.value.slots) == ["notes"]
    ask(graph)
    assert "jot" in last.requests[-1][-1].text


def test_with_no_later_agent_the_next_turn_warns(caplog):
    graph = side_by_side().compile(InMemorySaver())
    ask(graph)
    ask(graph)
    assert "both wrote slot 'notes'" in caplog.text
