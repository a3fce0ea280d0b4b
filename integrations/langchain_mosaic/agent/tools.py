"""`slot_tool` as a LangChain tool."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException

from mosaic import Slot
from mosaic.adapters import SlotTool


def slot_tool(
    slot: Slot[Any], *, name: str | None = None, description: str | None = None, writer: str = "model"
) -> BaseTool:
    """A tool by which the model sets the slot, as `writer`. A value that is refused goes back to it as an error."""
    tool = SlotTool(slot, name, description, writer)

    def run(**arguments: Any) -> str:
        text, failed = tool.run(arguments)
        if failed:
            raise ToolException(text)
        return text

    return StructuredTool(
        name=tool.name, description=tool.description, args_schema=tool.parameters, func=run, handle_tool_error=True
    )


def corrected_results(thread: Sequence[BaseMessage], undone: Collection[object]) -> Iterator[ToolMessage]:
    """New results for the slot tools whose writes are `undone`, so that the model knows to call them again."""
    caller = None
    for message in thread if undone else ():
        if not isinstance(message, ToolMessage):
            caller = message.id
        elif (caller, message.tool_call_id) in undone and message.content == SlotTool.SAVED:
            yield message.model_copy(update={"content": SlotTool.NOT_SAVED, "status": "error"})
