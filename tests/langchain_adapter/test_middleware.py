"""What the middleware sends to the model."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import before_model, dynamic_prompt
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from langchain_mosaic import MosaicMiddleware, record_requests, to_langchain, with_memory
from langchain_mosaic.agent import mirror
from mosaic import InputError, current_context
from tests.langchain_adapter.agents import PLAN, agent_of, append, ask, chat_of, history
from tests.langchain_adapter.fakes import THREAD, Model, calls, openai, tokens, words
from tests.langchain_adapter.test_shapes import TOOL, Verdict


def test_the_next_call_fits_and_the_checkpoint_keeps_the_whole_result():
    artifact = object()
    dump = tool("dump", description="Dump.", response_format="content_and_artifact")(lambda: (words(10_000), artifact))
    model = Model(script=[calls("dump")])
    agent = create_agent(model, [dump], system_prompt="Rules", middleware=[MosaicMiddleware(limit=500)])
    result = ask(agent)
    assert [kind for kind, _ in model.sent] == ["system", "human", "ai", "tool"]
    assert (tokens(model.requests[-1]) <= 500, model.requests[-1][-1].artifact) == (True, artifact)
    assert (result["messages"][2].content, list(result)) == (words(10_000), ["messages"])


def test_unchanged_messages_reach_the_model_as_they_are():
    model, given = Model(), [*history(2), HumanMessage("hi", id="q", response_metadata={"a": 1})]
    agent_of(model).invoke({"messages": given}, THREAD)
    assert [(message.id, message) for message in model.requests[0]] == [(message.id, message) for message in given]


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("response_format", [None, Verdict, ToolStrategy(Verdict), ProviderStrategy(Verdict)])
def test_the_limit_covers_tools_the_response_format_and_earlier_middleware(provider, response_format):
    provider.limit = 1600
    rules = dynamic_prompt(lambda request: words(100))
    middleware = [rules, MosaicMiddleware(limit=1600)]
    agent = create_agent(openai(provider), [TOOL], response_format=response_format, middleware=middleware)
    result = agent.invoke({"messages": [*history(60), ("user", "hi")]})
    assert (provider.refusals, words(100) in provider.requests[0].text) == ([], True)
    assert ("structured_response" in result) == (response_format is not None)


def test_a_message_that_a_tool_adds_to_the_context_is_an_error_not_a_loss():
    chatter = tool("chatter", description="Talk.")(lambda: current_context().add_message("user", "psst"))
    with pytest.raises(InputError, match="Command"):
        ask(agent_of(Model(script=[calls("chatter")]), [chatter]))


def test_knowledge_from_a_retriever_and_a_tool_lasts_one_run():
    find = tool("find", description="Find.")(lambda: current_context().add_knowledge("web", ["found later"]))
    model = Model(script=[calls("find")])
    agent = agent_of(model, [find], retriever=lambda query: [f"about {query}"])
    with record_requests() as sent:
        ask(agent, "pumps")
        ask(agent, "valves")
    documents = [[document.page_content for document in request.documents] for request in sent]
    assert documents == [["about pumps"], ["about pumps", "found later"], ["about valves"]]


def test_a_lens_selects_by_turn_and_may_come_in_the_config_without_reaching_a_nested_chain():
    model, helper = Model(script=["one", calls("delegate")]), Model()
    nested = with_memory(helper, limit=500)
    delegate = tool("delegate", description="Ask.")(lambda: [nested.invoke("x").text for _ in range(2)][-1])
    agent = agent_of(model, [delegate])
    ask(agent)
    ask(agent, "now", {"configurable": {"thread_id": "alice", "lens": {"messages": {"turns": "current"}}}})
    assert ([kind for kind, _ in model.sent], len(helper.sent)) == (["human", "ai", "tool"], 3)
    assert "lens" not in repr(agent.get_state(THREAD).metadata)


def test_a_history_that_other_middleware_replaces_is_followed():
    @before_model
    def rewrite(state, runtime):
        if len(state["messages"]) > 5:
            return {
                "messages": [
                    RemoveMessage("HumanMessage1"),
                    RemoveMessage("AIMessage1"),
                    AIMessage("edited", id="AIMessage0"),
                ]
            }
        return None

    model = Model(script=[calls("upgrade")])
    agent = agent_of(model, before=[rewrite])
    agent.invoke({"messages": [*history(2), ("user", "hi")]}, THREAD)
    assert [text for _, text in model.sent[:3]] == [words(20), "edited", "hi"]
    assert ("platinum" in model.sent[-1][1], chat_of(agent).get(PLAN)) == (True, "platinum")


def test_the_history_is_not_counted_again():
    counted = []
    agent = agent_of(Model(script=[calls("jot")]), counter=lambda text: counted.append(text) or len(text) // 4)
    agent.invoke({"messages": [*history(30), ("user", "hi")]}, THREAD)
    counted.clear()
    ask(agent, "unrelated")
    assert sum(text.startswith("w") for text in counted) <= 1  # the compiler takes one sample of the chat's text


@pytest.mark.parametrize("with_threads", [True, False])
def test_fifty_chats_with_equal_message_ids_never_see_each_other(with_threads, monkeypatch):
    monkeypatch.setattr(mirror, "_MIRRORED_MESSAGES", 1600)
    middleware = MosaicMiddleware(limit=500)
    sign = tool("sign", description="Sign.")(lambda: append(current_context().all_messages()[0].content))
    model = Model(respond=lambda sent: calls("sign") if len(sent) == 1 else sent[0].text + sent[-1].text)
    agent = create_agent(model, [sign], middleware=[middleware], checkpointer=InMemorySaver() if with_threads else None)

    def chat(name):
        config = {"configurable": {"thread_id": name}} if with_threads else None
        return agent.invoke({"messages": [HumanMessage(name, id="1")]}, config)["messages"][-1].text

    names = [f"user{n:02}" for n in range(50)]
    with ThreadPoolExecutor(10) as threads:
        replies = list(threads.map(chat, names))
    assert [(reply.count(name), reply.count("user")) for name, reply in zip(names, replies, strict=True)] == [
        (2, 2)
    ] * 50
    assert middleware._mirrors._mirrors.size <= 8


def test_the_chat_of_a_state_has_whole_messages_and_a_result_is_no_state():
    find = tool("find", description="Find.", response_format="content_and_artifact")(lambda: ("one", {"rows": [1]}))
    agent = agent_of(Model(script=[calls("find")]), [find])
    result = ask(agent)
    assert to_langchain(MosaicMiddleware.context_of(agent.get_state(THREAD)).all_messages()) == result["messages"]
    with pytest.raises(InputError, match="checkpointer"):
        MosaicMiddleware.context_of(result)
