"""How an agent's slots are committed, kept aside and undone."""

import json
import threading
from contextlib import suppress

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, after_agent, before_agent, dynamic_prompt
from langchain.tools import ToolRuntime
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt

from langchain_mosaic import MosaicMiddleware, record_requests, with_memory
from mosaic import ConflictError, Slot, Store, current_context
from tests.langchain_adapter.agents import (
    MOOD,
    NOTES,
    PLAN,
    agent_of,
    append,
    ask,
    chat_of,
    crash,
    jot,
    upgrade,
)
from tests.langchain_adapter.fakes import THREAD, Model, calls


def test_slots_survive_a_restart_as_plain_json_and_turn_scoped_ones_expire(tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "agent.db")) as saver:
        model = Model(script=[calls("upgrade")])
        agent = agent_of(model, saver=saver)
        ask(agent)
        assert "platinum" in model.sent[-1][1]
        assert model.requests[1][0] == model.requests[0][0]
        ledger = agent.get_state(THREAD).values["mosaic"]
        assert (json.loads(json.dumps(ledger)), chat_of(agent).get(MOOD)) == (ledger, "glad")
    with SqliteSaver.from_conn_string(str(tmp_path / "agent.db")) as saver:
        ask(agent_of(model := Model(), saver=saver))
    assert ("plan: platinum" in model.sent[-1][1], "glad" in model.text) == (True, False)


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
async def test_parallel_tools_all_land_even_on_one_slot(way):
    together = threading.Barrier(3, timeout=10)

    @tool
    def race():
        """Take a note while the others do."""
        with current_context().begin_turn():
            append("race")
        together.wait()
        return "done"

    agent = agent_of(Model(script=[calls("race", "upgrade", "race", "race")]), [race, upgrade])
    result = getattr(agent, way)({"messages": [("user", "hi")]}, THREAD)
    assert len((await result if way == "ainvoke" else result)["messages"]) == 7
    assert (chat_of(agent).get(NOTES), chat_of(agent).get(PLAN)) == (["race"] * 3, "platinum")


def test_a_failed_runs_writes_stay_with_its_results_and_the_next_request_is_whole():
    model = Model(script=[calls("upgrade"), calls("crash")])
    agent = agent_of(model)
    with pytest.raises(RuntimeError):
        ask(agent)
    assert chat_of(agent).get(PLAN) is None
    ask(agent, "again")
    assert (chat_of(agent).get(PLAN), "platinum" in model.text, "glad" in model.text) == ("platinum", True, False)
    assert [kind for kind, _ in model.sent] == ["human", "ai", "tool", "ai", "tool", "ai", "human"]


def test_a_failed_run_can_be_resumed():
    agent = agent_of(Model(script=[calls("jot"), RuntimeError()]))
    with pytest.raises(RuntimeError):
        ask(agent)
    agent.invoke(None, THREAD)
    assert chat_of(agent).get(NOTES) == ["jot"]


def test_a_jump_to_the_end_does_not_commit_a_failed_runs_writes():
    guard = before_agent(can_jump_to=["end"])(
        lambda state, runtime: {"jump_to": "end"} if state["messages"][-1].text == "no" else None
    )
    agent = agent_of(Model(script=[calls("upgrade"), RuntimeError()]), before=[guard])
    with pytest.raises(RuntimeError):
        ask(agent)
    ask(agent, "no")
    assert chat_of(agent).get(PLAN) is None


def test_staged_writes_survive_an_interrupt_and_a_restart():
    saver = InMemorySaver()
    agent = agent_of(Model(script=[calls("jot"), calls("confirm")]), saver=saver)
    ask(agent)
    staged = MosaicMiddleware.context_of(agent.get_state(THREAD).values, staged=True)
    assert (chat_of(agent).get(NOTES), staged.get(NOTES)) == (None, ["jot"])
    agent_of(Model(), saver=saver).invoke(Command(resume="yes"), THREAD)
    assert chat_of(agent).get(NOTES) == ["jot", "confirm"]


def test_an_update_beside_an_interrupted_one_lands_or_is_a_conflict():
    saver = InMemorySaver()
    agent, other = (
        agent_of(Model(script=[calls("jot", "confirm")] * 2), saver=saver),
        {"configurable": {"thread_id": "b"}},
    )
    ask(agent)
    ask(agent, config=other)
    agent.invoke(Command(resume="yes"), THREAD)
    assert chat_of(agent).get(NOTES) == ["jot", "confirm"]
    with pytest.raises(ConflictError, match="notes"):
        agent_of(Model(), saver=saver).invoke(Command(resume="yes"), other)
    ask(agent, config=other)
    assert chat_of(agent, other).get(NOTES) == ["jot"]


def test_replaying_a_step_does_not_write_twice():
    agent = agent_of(Model(script=[calls("jot")]))
    ask(agent)
    before_tools = next(state for state in agent.get_state_history(THREAD) if state.next == ("tools",))
    agent.invoke(None, before_tools.config)
    assert chat_of(agent).get(NOTES) == ["jot"]


def test_a_tool_that_reports_an_error_writes_nothing_and_one_that_returns_a_command_does():
    @tool
    def refuse():
        """Fail politely."""
        append("refuse")
        raise ToolException("no")

    @tool
    def command(runtime: ToolRuntime):
        """Update the graph."""
        append("command")
        return Command(update={"messages": [ToolMessage("done", tool_call_id=runtime.tool_call_id)]})

    refuse.handle_tool_error = True
    agent = agent_of(Model(script=[calls("refuse", "command")]), [refuse, command])
    ask(agent)
    assert chat_of(agent).get(NOTES) == ["command"]


def test_a_run_that_other_middleware_fails_at_its_end_keeps_its_writes_for_the_next():
    @after_agent
    def guard(state, runtime):
        if state["messages"][-1].text == "rude":
            raise ValueError("refused")

    agent = agent_of(Model(script=[calls("upgrade"), "rude", calls("jot")]), before=[guard])
    with pytest.raises(ValueError, match="refused"):
        ask(agent)
    assert chat_of(agent).get(PLAN) is None
    ask(agent, "again")
    assert (chat_of(agent).get(PLAN), chat_of(agent).get(NOTES)) == ("platinum", ["jot"])


def test_a_run_that_is_interrupted_at_its_end_commits_when_it_is_resumed():
    review = after_agent(lambda state, runtime: interrupt("Send?") and None)
    agent = agent_of(Model(script=[calls("jot")]), before=[review])
    ask(agent)
    assert chat_of(agent).get(NOTES) is None
    agent.invoke(Command(resume="yes"), THREAD)
    assert chat_of(agent).get(NOTES) == ["jot"]


@pytest.mark.parametrize(("tool_name", "notes"), [("jot", ["jot", "jot"]), ("crash", None)])
def test_a_run_that_is_sent_back_from_its_end_is_still_one_run(tool_name, notes):
    again = after_agent(can_jump_to=["model"])(
        lambda state, runtime: {"jump_to": "model"} if state["messages"][-1].text == "draft" else None
    )
    agent = agent_of(Model(script=[calls("jot"), "draft", calls(tool_name)]), before=[again])
    with suppress(RuntimeError):
        ask(agent)
    assert chat_of(agent).get(NOTES) == notes


def test_earlier_middleware_reads_slots_from_its_state():
    rules = dynamic_prompt(lambda request: str(MosaicMiddleware.context_of(request.state, staged=True).get(PLAN)))
    model = Model(script=[calls("upgrade")])
    ask(agent_of(model, before=[rules]))
    assert [request[0].text for request in model.requests] == ["None", "platinum"]


def test_a_jump_to_the_end_does_not_finish_the_commit_of_a_run_that_failed_at_its_end():
    def ends_with(state, text):
        return state["messages"][-1].text == text

    skip = before_agent(can_jump_to=["end"], name="skip")(
        lambda state, runtime: {"jump_to": "end"} if ends_with(state, "no") else None
    )
    guard = after_agent(name="guard")(lambda state, runtime: crash.invoke({}) if ends_with(state, "rude") else None)
    agent = agent_of(Model(script=[calls("upgrade"), "rude"]), before=[skip, guard])
    with pytest.raises(RuntimeError):
        ask(agent)
    ask(agent, "no")
    assert chat_of(agent).get(PLAN) is None


def test_a_checkpoint_takes_any_json_in_slots_and_metadata():
    serial = Slot("serial", int)
    number = tool("number", description="Number.")(lambda: current_context().set(serial, 2**80))
    agent = agent_of(
        Model(script=[calls("number")]), [number], retriever=lambda _: [Document("d", metadata={"n": 2**80})]
    )
    with record_requests() as sent:
        ask(agent)
    assert (chat_of(agent).get(serial), sent[-1].documents[0].metadata) == (2**80, {"n": 2**80})


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
async def test_with_no_checkpointer_the_slots_are_those_of_the_running_turn(way):
    model = Model(script=[calls("jot", "upgrade"), "one", calls("jot"), "two"])
    chain = with_memory(create_agent(model, [jot, upgrade], middleware=[MosaicMiddleware(limit=900)]), limit=900)
    for _ in range(2):
        result = getattr(chain, way)({"messages": [("user", "hi")]}, THREAD)
        assert (await result if way == "ainvoke" else result)["messages"]
    chat = chain.store.load("alice")
    assert (chat.get(NOTES), chat.get(PLAN), chat.get(MOOD)) == (["jot", "jot"], "platinum", None)


def test_a_turn_gets_no_writes_from_an_agent_that_fails_or_has_a_checkpointer():
    failing = create_agent(
        Model(script=[calls("jot"), calls("crash")]), [jot, crash], middleware=[MosaicMiddleware(limit=900)]
    )
    own = agent_of(Model(script=[calls("jot")]))
    with Store().turn("alice") as context:
        append("turn")
        with pytest.raises(RuntimeError):
            ask(failing)
        ask(own)
        assert (context.get(NOTES), chat_of(own).get(NOTES)) == (["turn"], ["jot"])


def test_a_borrowed_slot_that_the_turn_wrote_meanwhile_is_a_conflict():
    with Store().turn("alice") as context:
        model = Model(script=[calls("jot")], respond=lambda _: context.set(NOTES, ["beside"]) or "ok")
        with pytest.raises(ConflictError, match="notes"):
            ask(create_agent(model, [jot], middleware=[MosaicMiddleware(limit=900)]))
        assert context.get(NOTES) == ["beside"]


def test_an_agent_that_is_sent_back_from_its_end_gives_the_turn_each_write_once():
    again = after_agent(can_jump_to=["model"])(
        lambda state, runtime: {"jump_to": "model"} if state["messages"][-1].text == "draft" else None
    )
    model = Model(script=[calls("jot"), "draft", calls("jot")])
    with Store().turn("alice") as context:
        ask(create_agent(model, [jot], middleware=[again, MosaicMiddleware(limit=900)]))
        assert context.get(NOTES) == ["jot", "jot"]


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_tool_that_later_middleware_retries_writes_once(is_async):
    failures = [ValueError("down")]

    @tool
    def flaky():
        """Fail once."""
        append("flaky")
        if failures:
            raise failures.pop()
        return "done"

    middleware = [MosaicMiddleware(limit=900), ToolRetryMiddleware(initial_delay=0)]
    model = Model(script=[calls("flaky", "jot")])
    agent = create_agent(model, [flaky, jot], middleware=middleware, checkpointer=InMemorySaver())
    await agent.ainvoke({"messages": ["hi"]}, THREAD) if is_async else ask(agent)
    assert sorted(chat_of(agent).get(NOTES)) == ["flaky", "jot"]
