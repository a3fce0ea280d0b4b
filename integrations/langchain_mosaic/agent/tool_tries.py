"""Undoing the writes of a tool's failed try. Later middleware that retries a tool does so inside Mosaic's own hook."""

from __future__ import annotations

from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import ToolMessage
from langgraph.prebuilt.tool_node import ToolCallRequest

from mosaic import ContextManager
from mosaic.chat.state import ChatState
from mosaic.turns.working_copies import roll_back, state_of


class _Tries(BaseCallbackHandler):
    """Follows the tries of one tool call."""

    run_inline = True
    raise_error = True

    def __init__(self, context: ContextManager, call_id: str | None) -> None:
        self._context = context
        self._call_id = call_id
        self._before: dict[UUID, ChatState] = {}

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **details: Any) -> None:
        if details.get("tool_call_id") == self._call_id:
            self._before[run_id] = state_of(self._context)

    def on_tool_end(self, output: Any, *, run_id: UUID, **details: Any) -> None:
        if isinstance(output, ToolMessage) and output.status == "error":
            self._undo(run_id)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        self._undo(run_id)

    def _undo(self, run_id: UUID) -> None:
        if run_id in self._before:
            roll_back(self._context, self._before[run_id])


def undo_failed_tries(request: ToolCallRequest, context: ContextManager) -> None:
    """Have the callbacks of this one tool call take back what a failed try has written to the context."""
    config = request.runtime.config
    callbacks = config.get("callbacks")
    if isinstance(callbacks, BaseCallbackManager):
        callbacks = callbacks.copy()  # the step's other calls may share it
        callbacks.add_handler(_Tries(context, request.tool_call["id"]), inherit=False)
        config["callbacks"] = callbacks
