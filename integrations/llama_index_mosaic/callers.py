"""Whether a call comes from a tool, an agent, a chat engine or a `SubQuestionQueryEngine`. Only spans show that."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent
from llama_index.core.agent.workflow.workflow_events import AgentWorkflowStartEvent
from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.query_engine import SubQuestionQueryEngine
from llama_index.core.tools import BaseTool
from llama_index_instrumentation import get_dispatcher
from llama_index_instrumentation.span_handlers import NullSpanHandler


@dataclass(frozen=True, eq=False)
class Caller:
    """One running call of a tool, an agent or an engine: the id of its span, and the class of what was called."""

    span: str
    kind: type


_Chatting = BaseChatEngine | BaseWorkflowAgent | AgentWorkflow

_calls: ContextVar[tuple[Caller, ...]] = ContextVar("mosaic_callers", default=())
_starting: ContextVar[tuple[str, object]] = ContextVar("mosaic_starting", default=("", None))
"""In the first step of an agent's run: that step's span, and the `memory=` that the run was given."""


class _CallerTracker(NullSpanHandler):
    def span_enter(self, id_: str, bound_args: Any, instance: Any = None, *args: Any, **kwargs: Any) -> None:
        if isinstance(instance, SubQuestionQueryEngine | BaseTool | _Chatting):
            _calls.set((*_calls.get(), Caller(id_, type(instance))))
        elif isinstance(event := bound_args.arguments.get("ev"), AgentWorkflowStartEvent):
            _starting.set((id_, event.get("memory")))

    def span_exit(self, id_: str, *args: Any, **kwargs: Any) -> None:
        if any(call.span == id_ for call in _calls.get()):
            _calls.set(_calls.get()[:-1])
        elif _starting.get()[0] == id_:
            _starting.set(("", None))

    span_drop = span_exit


@cache
def watch_callers() -> None:
    """Start following LlamaIndex's spans, once for the process."""
    get_dispatcher().add_span_handler(_CallerTracker())


def memory_of_starting_run() -> object:
    """The `memory=` of the agent's run whose first step the code is in, or `None`."""
    return _starting.get()[1]


def is_inside(kind: type) -> bool:
    """Whether the code is running inside a call of an object of this class."""
    return any(issubclass(call.kind, kind) for call in _calls.get())


def tool_call() -> Caller | None:
    """The innermost running call of a tool. The object lives as long as anything that the call started."""
    return next(iter(tool_calls()), None)


def tool_calls() -> list[Caller]:
    """The running calls of tools, the innermost first."""
    return [call for call in reversed(_calls.get()) if issubclass(call.kind, BaseTool)]


def is_in_an_engine_or_agent() -> bool:
    """Whether the innermost caller is a chat engine or an agent."""
    return any(issubclass(call.kind, _Chatting) for call in _calls.get()[-1:])
