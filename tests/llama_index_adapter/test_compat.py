"""The internals that the adapter relies on. If one of these fails, `_compat.py` has to follow the framework."""

import inspect

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.workflow import Context
from llama_index.llms.anthropic import Anthropic

from llama_index_mosaic import _compat
from tests.llama_index_adapter.support import Echo, Model, manual, openai, user


def test_a_model_tells_what_it_adds_and_how_it_asks_for_structure(provider):
    assert "Be brief." in _compat.added_text(Model(system_prompt="Be brief."))
    assert [_compat.uses_response_format(llm) for llm in (openai(provider), Model())] == [True, False]


def test_claudes_client_has_its_default_betas(provider):
    claude = Anthropic(
        "claude-sonnet-4-5", base_url=provider.url, api_key="none", default_headers={"anthropic-beta": "x"}
    )
    assert _compat.default_betas(claude) == "x"


def test_a_retriever_without_an_async_search_is_recognized():
    assert [_compat.blocks_event_loop(each) for each in (Echo(), manual(1).as_retriever())] == [True, False]


async def test_the_stock_agent_makes_a_model_call_and_reads_its_memory_through_the_store(provider):
    agent = FunctionAgent(llm=openai(provider), streaming=False)
    response = await _compat.agent_response(agent, Context(agent), [user("Hi")], [], on_event=[].append)
    assert "all is well" in response.message.content
    for step in (FunctionAgent.parse_agent_output, FunctionAgent.aggregate_tool_results):
        assert 'ctx.store.get("memory")' in inspect.getsource(step)


@pytest.mark.parametrize(
    ("base", "hook", "parameters"),
    [
        (FunctionAgent, "_init_context", "ctx ev"),
        (FunctionAgent, "_get_llm_response", "ctx llm_input llm"),
        (FunctionAgent, "_get_streaming_response", "ctx current_llm_input tools"),
        (BaseSynthesizer, "_get_metadata_for_response", "nodes"),
    ],
)
def test_the_hooks_that_subclasses_use_are_there(base, hook, parameters):
    assert " ".join(inspect.signature(getattr(base, hook)).parameters) == f"self {parameters}"
