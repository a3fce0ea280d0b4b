"""What LangChain's callbacks see of Mosaic: each request's figures, and the calls that it makes on the side."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler, BaseCallbackManager, CallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers import BaseTracer

from mosaic import Prompt
from mosaic.preparation.calls import on_side_call

_IGNORING_TOKENS = (BaseCallbackHandler.on_llm_new_token, AsyncCallbackHandler.on_llm_new_token)


def with_figures(config: RunnableConfig | None, prompt: Prompt) -> RunnableConfig:
    """Return the config for a model's run, with the prompt's figures in its metadata."""
    given = config or var_child_runnable_config.get() or {}
    return {**given, "metadata": {**(given.get("metadata") or {}), "mosaic": prompt.figures}}


@contextmanager
def traced(prompt: Prompt) -> Iterator[None]:
    """Put the prompt's figures into the metadata of the models that are called in the block with no config."""
    token = var_child_runnable_config.set(with_figures(None, prompt))
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


@on_side_call
def _carry_callbacks(fresh: Context) -> None:
    """Make a summarizer's run a child of the running one, for all handlers but those of the reply's stream."""
    running = (var_child_runnable_config.get() or {}).get("callbacks")
    manager: BaseCallbackManager = CallbackManager.configure(running)
    handlers = [handler for handler in manager.inheritable_handlers if not _may_stream(handler)]
    if handlers:
        children = CallbackManager(handlers, list(handlers), manager.parent_run_id)
        fresh.run(var_child_runnable_config.set, {"callbacks": children, "tags": ["mosaic"]})


def _may_stream(handler: BaseCallbackHandler) -> bool:
    """Whether a handler may show tokens to the user. Tracers and token counters hear them, and show none."""
    if hasattr(handler, "tap_output_iter"):  # those of `astream_events` and LangGraph
        return True
    hears_tokens = type(handler).on_llm_new_token not in _IGNORING_TOKENS
    return hears_tokens and not isinstance(handler, BaseTracer) and not hasattr(handler, "total_tokens")
