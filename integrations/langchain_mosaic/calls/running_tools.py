"""Which of LangChain's tools a call is made from. In a graph of the caller's own, only callbacks show that."""

from __future__ import annotations

from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from mosaic import ContextManager, ToolCall
from mosaic.turns.working_copies import state_of


class _ToolRun(NamedTuple):
    name: str
    call_id: str | None
    """The id of the model's call, or None if the tool was given only the arguments."""

    def answers(self, call: ToolCall) -> bool:
        if self.call_id is None:
            return call.name == self.name
        return call.id == self.call_id


# A tool's end is reported in another task than its start, so it cannot reset the variable.
_entered: ContextVar[tuple[UUID, ...]] = ContextVar("mosaic_tools", default=())
_unfinished: dict[UUID, _ToolRun] = {}


class _ToolTracker(BaseCallbackHandler):
    run_inline = True
    ignore_chain = ignore_llm = ignore_chat_model = ignore_retriever = ignore_retry = ignore_custom_event = True

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **details: Any) -> None:
        _unfinished[run_id] = _ToolRun((serialized or {}).get("name", ""), details.get("tool_call_id"))
        _entered.set((*(outer for outer in _entered.get() if outer in _unfinished), run_id))

    def on_tool_end(self, output: Any, *, run_id: UUID, **details: Any) -> None:
        _unfinished.pop(run_id, None)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        _unfinished.pop(run_id, None)


@cache
def watch_tools() -> None:
    """Start following LangChain's tools, once for the process."""
    register_configure_hook(ContextVar("mosaic_tool_tracker", default=_ToolTracker()), inheritable=False)  # noqa: B039


def is_in_a_tool_of(chat: ContextManager) -> bool:
    """Whether the caller is inside a tool that the chat's last reply has called."""
    tools = list(filter(None, map(_unfinished.get, _entered.get())))
    if not tools:
        return False
    reply = state_of(chat).messages.newest(lambda message: message.role not in ("system", "tool"))
    calls = reply.tool_calls if reply else ()
    return any(tool.answers(call) for tool in tools for call in calls)
