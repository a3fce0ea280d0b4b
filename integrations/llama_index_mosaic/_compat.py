"""Every use of LlamaIndex's internals. Each has a test in `test_compat.py`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, ChatResponse
from llama_index.core.llms import LLM
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.workflow import Context

from mosaic.adapters import Api

_APIS: dict[str, Api] = {
    "openai_llm": "openai",
    "openai_responses_llm": "responses",
    "Anthropic_LLM": "anthropic",
    "Bedrock_Converse_LLM": "bedrock",
    "GenAI": "gemini",
    "MistralAI_LLM": "mistral",
    "Ollama_llm": "ollama",
}


def added_text(llm: LLM) -> str:
    """What `llm.predict` adds to a prompt: a system prompt, a wrapper, an output parser's instructions."""
    instructions = llm.output_parser.format("") if llm.output_parser else ""
    return llm._extend_prompt(instructions)


def uses_response_format(llm: LLM) -> bool:
    """Whether `structured_predict` sends a schema as a response format, and not as a tool."""
    return bool(getattr(llm, "_should_use_structure_outputs", bool)())


def api_of(llm: LLM) -> Api | None:
    """The API that a model is reached through, judged by its class or one that it is built on."""
    names = (kind.class_name() for kind in type(llm).__mro__ if issubclass(kind, LLM))
    return next(filter(None, map(_APIS.get, names)), None)


def is_in_a_cloud(llm: Any) -> bool:
    """Whether Claude or Gemini is reached through Vertex or Bedrock."""
    client = getattr(llm, "_client", None)
    return bool(getattr(client, "vertexai", False)) or type(client).__name__.endswith(("Vertex", "Bedrock"))


def default_betas(claude: Any) -> str | None:
    """The `anthropic-beta` header that Claude's client sends by itself."""
    betas: str | None = claude._aclient.default_headers.get("anthropic-beta")
    return betas


def blocks_event_loop(retriever: BaseRetriever) -> bool:
    """Whether a retriever's `aretrieve` only calls the synchronous search."""
    return type(retriever)._aretrieve is BaseRetriever._aretrieve


async def agent_response(
    agent: FunctionAgent, ctx: Any, messages: list[ChatMessage], tools: Any, on_event: Callable[[Any], None]
) -> ChatResponse:
    """One model call as the stock agent makes it. `on_event` is shown each event that it writes to the stream."""

    def write(event: Any) -> None:
        on_event(event)
        ctx.write_event_to_stream(event)

    if agent.streaming:
        watched: Any = _Overlay(ctx, write_event_to_stream=write)
        return await agent._get_streaming_response(watched, messages, tools)
    return await agent._get_response(messages, tools)


def with_memory_replaced(ctx: Context, history: Callable[..., Awaitable[list[ChatMessage]]]) -> Any:
    """The context with a memory that gives `history` and ignores what is put, which the run has stored itself."""

    async def ignore(message: ChatMessage) -> None:
        pass

    async def get(path: str, *args: Any, **kwargs: Any) -> Any:
        value = await ctx.store.get(path, *args, **kwargs)
        return _Overlay(value, aget=history, aput=ignore) if path == "memory" else value

    return _Overlay(ctx, store=_Overlay(ctx.store, get=get))


class _Overlay:
    """A stand-in for an object, with some of its attributes replaced."""

    def __init__(self, base: object, **replaced: object) -> None:
        vars(self).update(replaced, _base=base)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._base, name)
