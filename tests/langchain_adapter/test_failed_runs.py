"""An agent with a store and no checkpointer, whose run fails after a tool has run."""

import asyncio
import time

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware, wrap_tool_call
from langgraph.errors import GraphRecursionError

from langchain_mosaic import MosaicMiddleware
from langchain_mosaic.agent import last_step
from mosaic import Store
from tests.langchain_adapter.agents import NOTES, append
from tests.langchain_adapter.fakes import Model, calls
from tests.langchain_adapter.test_stored_threads import ANA, texts

RESULT = "Refunded to ana@example.com"


def refund() -> str:
    """Refund."""
    append("refund")
    return RESULT


def crash() -> str:
    """Fail, once the other tools have finished."""
    deadline = time.monotonic() + 5
    while not last_step._by_agent and time.monotonic() < deadline:
        time.sleep(0.01)
    raise RuntimeError("down")


def run(store, script, *, is_async=False, before=(), **config):
    middleware = [*before, MosaicMiddleware(limit=4000, store=store)]
    agent = create_agent(Model(script=script), [refund, crash], middleware=middleware)
    call = ({"messages": ["Refund me"]}, {**ANA, **config})
    return asyncio.run(agent.ainvoke(*call)) if is_async else agent.invoke(*call)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("script", "limit", "error", "results"),
    [
        (lambda: [calls("refund", "refund")], 3, GraphRecursionError, ["", RESULT, RESULT]),
        (lambda: [calls("refund"), calls("refund")], 5, GraphRecursionError, ["", RESULT] * 2),
        (lambda: [calls("crash", "refund")], 25, RuntimeError, ["", RESULT]),
        (lambda: [calls("refund"), RuntimeError("down")], 25, RuntimeError, ["", RESULT]),
    ],
    ids=["out of steps", "out of steps later", "a parallel tool", "the model"],
)
def test_the_tools_that_ran_are_stored_once_with_their_writes(script, limit, error, results, is_async):
    with pytest.raises(error):
        run(store := Store(), script(), is_async=is_async, recursion_limit=limit)
    run(store, ["Done"])
    assert texts(store) == ["Refund me", *results, "Refund me", "Done"]
    assert store.load("a").get(NOTES) == ["refund"] * results.count(RESULT)
    assert (last_step._by_agent, last_step._by_tool_node) == ({}, {})


@wrap_tool_call
def redact(request, handler):
    result = handler(request)
    result.update["messages"][0].content = "Refunded"
    return result


@pytest.mark.parametrize(
    ("middleware", "kept"), [(PIIMiddleware("email", apply_to_tool_results=True), "The tool ran"), (redact, "Refunded")]
)
def test_what_middleware_would_have_redacted_is_not_stored(middleware, kept):
    with pytest.raises(RuntimeError, match="down"):
        run(store := Store(), [calls("crash", "refund")], before=[middleware])
    assert (kept in texts(store)[-1], "example.com" in str(store.snapshot("a"))) == (True, False)
    assert store.load("a").get(NOTES) == ["refund"]
