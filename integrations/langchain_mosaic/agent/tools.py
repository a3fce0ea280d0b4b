"""`slot_tool` as a LangChain tool."""

from __future__ import annotations

from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from mosaic import Slot
from mosaic.adapters import SlotTool


def slot_tool(
    slot: Slot[Any], *, name: str | None = None, description: str | None = None, writer: str = "model"
) -> BaseTool:
    """Make a tool by which the model sets a slot of the running turn.

    Args:
        slot: The slot. The tool's one argument, `value`, has its schema.
        name: The tool's name. The default is `set_` and the slot's name.
        description: What the model is told about the tool. The default says that it saves the slot.
        writer: The name that the tool writes as, for a slot that has an owner.

    Returns:
        The tool. A value that the slot refuses goes back to the model as an error, and does not fail the run.

    Raises:
        InputError: The slot is internal, so that a call would show its value.
    """
    tool = SlotTool(slot, name, description, writer)

    def run(**arguments: Any) -> str:
        text, failed = tool.run(arguments)
        if failed:
            raise ToolException(text)
        return text

    return StructuredTool(
        name=tool.name, description=tool.description, args_schema=tool.parameters, func=run, handle_tool_error=True
    )
