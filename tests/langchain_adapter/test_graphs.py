"""Mosaic's tools in an agent, and agents in larger graphs."""

import json
import uuid

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import LLMToolSelectorMiddleware, TodoListMiddleware
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import StructuredTool, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm
from pydantic import BaseModel

from langchain_mosaic import MosaicMiddleware, record_requests, slot_tool
from mosaic import BudgetError, InputError, Slot
from tests.langchain_adapter.agents import agent_of, ask, chat_of, history, upgrade
from tests.langchain_adapter.fakes import THREAD, Model, anthropic, openai, tokens, words

REPORT = "\n".join(f"Line {n}: {words(12, n)}" for n in range(900))


class Profile(BaseModel):
    city: str
    age: int


@tool
def report():
    """Fetch the report."""
    return REPORT


def calling(name, **arguments):
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": uuid.uuid4().hex}])


def offered(request):
    return [tool.get("function", tool)["name"] for tool in request.body.get("tools", ())]


@pytest.mark.parametrize("client", [openai, anthropic])
@pytest.mark.parametrize(
    ("tools", "options", "names"),
    [
        ([report], {}, ["report", "search_history", "read_history"]),
        ([report], {"history_tools": False}, ["report"]),
        ([report], {"limit": 1200}, ["report"]),
        ([], {}, []),
    ],
)
def test_the_history_tools_are_offered_where_they_are_of_use(provider, client, tools, options, names):
    ask(agent_of(client(provider), tools, **{"limit": 8000, **options}))
    assert offered(provider.requests[0]) == names


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_agent_fetches_what_was_cut(is_async):
    script = [calling("report"), calling("search_history", query="Line 450:"), calling("read_history", ref=2, page=2)]
    agent = agent_of(model := Model(script=script), [report], limit=4000)
    await agent.ainvoke({"messages": ["hi"]}, THREAD) if is_async else ask(agent)
    assert "Line 450:" not in model.requests[1][-1].text
    assert "Line 450:" in model.requests[2][-1].text
    assert model.requests[3][-1].text.partition("\n")[2] in REPORT


def test_the_history_tools_keep_to_the_lens_of_the_call():
    agent = agent_of(model := Model(script=["Ok", calling("read_history", ref=0)]), [report], limit=4000)
    ask(agent, "The pin is QX77.")
    ask(agent, "Again?", {"configurable": {**THREAD["configurable"], "lens": {"messages": {"turns": {"last": 1}}}}})
    assert "QX77" not in model.text


def test_the_model_writes_a_slot_and_learns_of_a_bad_value(provider):
    profile, owned = Slot("profile", Profile), Slot("tier", str, owner="billing")
    script = [calling("set_profile", value={"city": "Oslo"}), calling("set_tier", value="gold")]
    model = Model(script=[*script, calling("set_profile", value={"city": "Oslo", "age": 41})])
    messages = ask(agent := agent_of(model, [slot_tool(profile), slot_tool(owned)]))["messages"]
    assert [message.status for message in messages if message.type == "tool"] == ["error", "error", "success"]
    assert (chat_of(agent).get(profile), chat_of(agent).get(owned)) == (Profile(city="Oslo", age=41), None)
    ask(agent_of(openai(provider), [slot_tool(profile)]))
    assert '"city"' in json.dumps(provider.requests[0].body["tools"])
    with pytest.raises(InputError, match="internal"):
        slot_tool(Slot("token", str, persistence="internal"))


@pytest.mark.parametrize("resumes", [False, True])
def test_what_the_model_was_told_is_saved_outlasts_a_failed_run(resumes):
    city, tier = Slot("city", str), Slot("tier", str)
    script = [calling("set_tier", value="gold"), "Done.", calling("set_city", value="Oslo"), RuntimeError("down")]
    agent = agent_of(model := Model(script=script), [slot_tool(city), slot_tool(tier)])
    ask(agent)
    with pytest.raises(RuntimeError):
        ask(agent)
    agent.invoke(None, THREAD) if resumes else ask(agent)
    results = [content.split()[0] for kind, content in model.sent if kind == "tool"]
    assert (results, chat_of(agent).get(city)) == (["Saved."] * 2, "Oslo")


def test_the_to_do_list_stays():
    todos = [{"content": "Send the invoice to Oslo", "status": "pending"}]
    script = [calling("report"), calling("write_todos", todos=todos), *(calling("report") for _ in range(40))]
    agent = agent_of(model := Model(script=script), [report], before=[TodoListMiddleware()], limit=6000)
    ask(agent, config={**THREAD, "recursion_limit": 500})
    assert all("invoice to Oslo" in str(request) for request in model.requests[2:])


def test_a_tool_selector_composes():
    tools = [StructuredTool.from_function(lambda: "", name=f"t{n}", description=words(60, n)) for n in range(40)]
    with pytest.raises(BudgetError, match="select_tools=True"):
        ask(agent_of(Model(), tools, limit=3000, select_tools=False))

    class Chooser(Model):
        def with_structured_output(self, *_, **__):
            return RunnableLambda(lambda _: {"tools": ["t3"]})

    with record_requests() as requests:
        ask(agent_of(Model(), tools, before=[LLMToolSelectorMiddleware(model=Chooser())], limit=3000))
    assert requests[0].prompt.tokens < 500


def member(model, name, tools=(), **options):
    return create_agent(model, tools, name=name, middleware=[MosaicMiddleware(limit=900, **options)])


def test_a_second_agents_request_ends_on_the_user():
    graph = StateGraph(MessagesState).add_node("writer", member(Model(), "writer"))
    graph.add_node("critic", member(critic := Model(), "critic")).add_edge(START, "writer").add_edge("writer", "critic")
    graph.compile().invoke({"messages": ["Write a poem."]})
    assert [kind for kind, _ in critic.sent] == ["human", "ai", "human"]


def swarm(second, **options):
    first = Model(script=[calling("upgrade"), calling("transfer_to_second")])
    tools = [upgrade, create_handoff_tool(agent_name="second")]
    agents = [member(first, "first", tools, **options), member(second, "second", **options)]
    return create_swarm(agents, default_active_agent="first")


class Boss(Model):
    def bind_tools(self, tools, **keywords):
        return self.bind(tools=list(map(convert_to_openai_tool, tools)))


def supervised(worker, **options):
    worker.script = [calling("upgrade")]
    boss = Boss(respond=lambda messages: calling("transfer_to_worker") if messages[-1].type == "human" else "Done.")
    return create_supervisor([member(worker, "worker", [upgrade], **options)], model=boss)


@pytest.mark.filterwarnings("ignore:create_react_agent")
@pytest.mark.parametrize("graph_of", [swarm, supervised])
def test_slots_and_summaries_last_in_a_larger_graph(graph_of, tmp_path):
    summarizer = Model(respond=lambda _: "They talked at length.")
    graph = graph_of(model := Model(), summarizer=summarizer)
    for said in ([*history(40), ("user", "Upgrade me.")], ["Thanks."], ["Bye."]):
        summarizer.requests.clear()
        with SqliteSaver.from_conn_string(str(tmp_path / "graph.db")) as saver:
            graph.compile(checkpointer=saver).invoke({"messages": said}, THREAD)
    assert ("plan: platinum" in model.text, "mood" in model.text, "They talked" in model.text) == (True, False, True)
    assert (len(summarizer.requests) <= 1, tokens(model.requests[-1]) <= 900) == (True, True)
    with SqliteSaver.from_conn_string(str(tmp_path / "graph.db")) as saver:
        copied = graph.compile(checkpointer=saver).get_state(THREAD).values["messages"][-2:]
        other = {"messages": [*copied, "Hi"], "active_agent": "second"}
        graph.compile(checkpointer=saver).invoke(other, {"configurable": {"thread_id": "bob"}})
    assert "platinum" not in model.text


def test_a_deep_agents_subagent_keeps_to_the_limit():
    script = [calling("task", description="Read it.", subagent_type="general-purpose"), calling("report"), "Read."]
    mosaic = MosaicMiddleware(limit=8000)
    helper = {"name": "general-purpose", "description": "Any task.", "system_prompt": "Help.", "middleware": [mosaic]}
    model = Model(script=script)
    agent = create_deep_agent(model, [report], middleware=[mosaic], subagents=[helper], checkpointer=InMemorySaver())
    with record_requests() as requests:
        ask(agent)
    assert len(requests) == len(model.requests) == 4
    assert max(map(tokens, model.requests)) <= 8000
