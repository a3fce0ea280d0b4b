"""`slot_tool` as a LangChain tool."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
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


def corrected_results(thread: Sequence[BaseMessage], undone: Collection[str]) -> Iterator[ToolMessage]:
    """New results for the slot tools that the `undone` messages called, so that the model knows to call them again."""
    calls: dict[str | None, dict[str, Any]] = {}
    for message in thread if undone else ():
        if isinstance(message, AIMessage):
            calls = {call["id"]: call["args"] for call in message.tool_calls if message.id in undone}
        elif isinstance(message, ToolMessage) and (
            text := SlotTool.once_undone(calls.get(message.tool_call_id, {}), message.content)
        ):
            yield message.model_copy(update={"content": text, "status": "error"})
