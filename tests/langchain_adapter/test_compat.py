"""The internals that the adapter relies on. If one of these fails, `_compat.py` has to follow the framework."""

import inspect
import traceback

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, before_agent, before_model
from langchain.chat_models import init_chat_model
from langchain_anthropic import ChatAnthropic
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.language_models import FakeListChatModel
from langchain_core.prompts import BasePromptTemplate, PromptTemplate
from langchain_core.runnables import Runnable, RunnableLambda, ensure_config
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI
from langgraph.channels import BaseChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from langchain_mosaic import _compat
from tests.langchain_adapter.fakes import THREAD

NOWHERE = {"base_url": "http://127.0.0.1:9", "api_key": "none"}


@pytest.mark.parametrize("saver", [None, InMemorySaver()])
def test_a_node_can_tell_whether_its_graph_has_a_checkpointer(saver):
    seen = []
    graph = StateGraph(MessagesState).add_node("look", lambda _: seen.append(_compat.running_checkpointer()))
    graph.add_edge(START, "look").compile(saver).invoke({"messages": []}, THREAD)
    assert seen == [saver]


@pytest.mark.parametrize("hooks", [[], [before_model(lambda state, runtime: None)]])
def test_a_node_can_tell_its_graphs_thread_and_hooks(hooks):
    seen = []

    @before_agent
    def look(state, runtime):
        seen.extend([_compat.graph_thread_id(ensure_config()["configurable"]), _compat.has_hooks_before_model()])

    create_agent(FakeListChatModel(responses=["Ok"]), middleware=[look, *hooks]).invoke({"messages": ["Hi"]}, THREAD)
    assert seen == ["alice", bool(hooks)]


def test_a_retried_sequence_shows_its_runs():
    counts = []

    def look(value):
        for frame, _ in traceback.walk_stack(inspect.currentframe()):
            counts.append(len(_compat.retried_sequence_runs(frame, look)))

    (RunnableLambda(look) | str).invoke("Hi")
    assert sum(counts) == 0
    (RunnableLambda(look) | str).with_retry().invoke("Hi")
    assert sum(counts) == 1


def test_clients_name_their_api():
    claude, gpt = ChatAnthropic(model="claude-sonnet-4-5", **NOWHERE), ChatOpenAI(**NOWHERE)
    assert (_compat.api_of(claude, {}), _compat.is_in_a_cloud(claude)) == ("anthropic", False)
    assert [_compat.api_of(gpt, keywords) for keywords in ({}, {"reasoning": {}})] == ["openai", "responses"]


def test_a_deferred_model_is_recognized_and_resolved():
    deferred = init_chat_model(**NOWHERE)
    assert _compat.is_deferred_model(deferred)
    assert _compat.chosen_model(deferred, {"configurable": {"model": "openai:gpt-4o"}}).model_name == "gpt-4o"


def test_a_store_says_when_it_has_no_relevance_function():
    with pytest.raises(NotImplementedError):
        _compat.relevance_function(InMemoryVectorStore(DeterministicFakeEmbedding(size=2)))


def test_a_template_checks_its_variables_and_has_a_traced_form():
    template = PromptTemplate.from_template("{name}")
    with pytest.raises(KeyError, match="name"):
        _compat.check_variables(template, {})
    assert _compat.traced_form(template)["kwargs"]["template"] == "{name}"


@pytest.mark.parametrize(
    ("base", "hook", "parameters"),
    [
        (Runnable, "_call_with_config", "func input_ config"),
        (Runnable, "_acall_with_config", "func input_ config"),
        (Runnable, "_transform_stream_with_config", "inputs transformer config"),
        (Runnable, "_atransform_stream_with_config", "inputs transformer config"),
        (BasePromptTemplate, "_validate_input", "inner_input"),
        (BaseChannel, "finish", ""),
        (BaseChannel, "from_checkpoint", "checkpoint"),
    ],
)
def test_the_hooks_that_subclasses_use_are_there(base, hook, parameters):
    assert " ".join(inspect.signature(getattr(base, hook)).parameters).startswith(f"self {parameters}".strip())


def test_the_outputs_of_several_requests_are_combined():
    outputs = [{"token_usage": {"prompt_tokens": tokens}} for tokens in (3, 4)]
    model = ChatOpenAI(model="gpt-4o", base_url="http://127.0.0.1:1", api_key="none")
    assert _compat.combined_output(model, outputs)["token_usage"] == {"prompt_tokens": 7}


def test_a_summarizing_middlewares_call_is_told_from_the_agents():
    verdicts = []

    class Model(FakeListChatModel):
        def invoke(self, input, config=None, **keywords):
            verdicts.append(_compat.asks_for_a_summary(config))
            return super().invoke(input, config, **keywords)

    model = Model(responses=["Ok"])
    summarizing = SummarizationMiddleware(model, trigger=("messages", 2), keep=("messages", 1))
    create_agent(model, middleware=[summarizing]).invoke({"messages": ["Hi", ("ai", "Hello"), "Why?"]})
    assert verdicts == [True, False]


def test_a_running_graphs_context_is_in_its_config():
    seen = []
    model = FakeListChatModel(responses=["Ok"])
    noting = before_model(lambda *_: seen.append(_compat.graph_context(ensure_config()["configurable"])), name="Noting")
    create_agent(model, middleware=[noting]).invoke({"messages": ["Hi"]}, context={"user_id": "ana"})
    assert (seen, _compat.graph_context({})) == ([{"user_id": "ana"}], None)
