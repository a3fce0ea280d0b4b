"""Every use of LangChain's and LangGraph's internals. Each has a test in `test_compat.py`."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import Runnable, RunnableConfig, RunnableSequence, ensure_config
from langchain_core.runnables.retry import RunnableRetry
from langchain_core.vectorstores import VectorStore

from mosaic.adapters import Api

# The run names by which langchain-classic's retrieval chains are known.
HISTORY_AWARE_RETRIEVER = "chat_retriever_chain"
RETRIEVAL = "retrieve_documents"
DOCUMENT_STUFFING = "format_inputs"

_CHECKPOINTER = "__pregel_checkpointer"
_READ = "__pregel_read"
_RUNTIME = "__pregel_runtime"
_APIS: dict[str, Api] = {
    "anthropic-": "anthropic",
    "amazon_bedrock_converse": "bedrock",
    "chat-google-generative-ai": "gemini",
    "mistralai-chat": "mistral",
    "chat-ollama": "ollama",
}


def running_checkpointer() -> Any:
    """Return the checkpointer of the running graph, or None if it has none."""
    return ensure_config()["configurable"].get(_CHECKPOINTER)


def has_hooks_before_model() -> bool:
    """Whether any middleware of the running agent has a `before_model` hook. Each is a node, with a channel."""
    _, channels, *_ = ensure_config()["configurable"][_READ].args
    return any(name.endswith(".before_model") for name in channels)


def graph_context(configurable: Mapping[str, Any]) -> Any:
    """Return what the running graph was given as `context=`, or None outside a graph."""
    return getattr(configurable.get(_RUNTIME), "context", None)


def graph_thread_id(configurable: Mapping[str, Any]) -> Any:
    """Return the `thread_id` that the running graph was given, or None outside a graph."""
    return getattr(getattr(configurable.get(_RUNTIME), "execution_info", None), "thread_id", None)


def callers_frame() -> FrameType:
    """Return the frame of whatever called the function that calls this."""
    return sys._getframe(2)


def retried_sequence_runs(caller: FrameType, step: object) -> list[Any]:
    """Return the run managers of a sequence inside `with_retry`, if `caller` is one and `step` is not its last."""
    if not _is_method_of(RunnableSequence, caller):
        return []
    if not any(_is_method_of(RunnableRetry, frame) for frame, _ in traceback.walk_stack(caller)):
        return []
    variables = caller.f_locals
    if variables["self"].last is step:
        return []
    if "run_managers" in variables:  # one for each input of a batch
        return list(variables["run_managers"])
    return [variables["run_manager"]]


def _is_method_of(kind: type, frame: FrameType) -> bool:
    return frame.f_code.co_qualname.rpartition(".")[0] == kind.__name__


def api_of(model: Any, keywords: Mapping[str, Any]) -> Api | None:
    """Return the provider API that a chat model speaks when called with these keywords, or None if it is unknown."""
    if hasattr(model, "_use_responses_api"):  # OpenAI's client, or one that is built on it
        return "responses" if model._use_responses_api({**model.model_kwargs, **keywords}) else "openai"
    kind = str(getattr(model, "_llm_type", ""))
    return next((api for name, api in _APIS.items() if kind.startswith(name)), None)


def is_in_a_cloud(claude: Any) -> bool:
    """Whether an Anthropic client reaches Claude through a cloud, such as Bedrock or Vertex."""
    return bool(claude._llm_type != "anthropic-chat")


def ollama_options(model: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that an Ollama client would send. Options given in a call replace them all."""
    return dict(model._chat_params([], **keywords)["options"])


def is_deferred_model(step: object) -> bool:
    """Whether the step is what `init_chat_model` returns when the config is to name the model."""
    return type(step).__name__ == "_ConfigurableModel"


def chosen_model(deferred: Any, config: RunnableConfig | None) -> Runnable[Any, Any]:
    """Return the model that the config names for a deferred model."""
    model: Runnable[Any, Any] = deferred._model(ensure_config(config))
    return model


def relevance_function(store: VectorStore) -> Callable[[float], float]:
    """Return the store's function from its own figures to relevance, where higher is better."""
    return store._select_relevance_score_fn()


def check_variables(template: BasePromptTemplate[Any], values: dict[str, Any]) -> None:
    """Raise LangChain's own error for a missing variable."""
    template._validate_input(values)


def traced_form(template: BasePromptTemplate[Any]) -> dict[str, Any]:
    """Return the template as LangChain describes it to callbacks."""
    return template._serialized


def combined_output(model: Any, outputs: list[dict[str, Any] | None]) -> dict[str, Any]:
    """Return the `llm_output` of several requests as one, as the model's own `generate` does."""
    combined: dict[str, Any] = model._combine_llm_outputs(outputs)
    return combined


def asks_for_a_summary(config: RunnableConfig | None) -> bool:
    """Whether a model is being called by LangChain's or deepagents' summarization middleware."""
    return ensure_config(config)["metadata"].get("lc_source") == "summarization"
