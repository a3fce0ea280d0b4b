"""`slot_tool` and `memory_tools`, as LangChain tools."""

from __future__ import annotations

from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from mosaic import MemoryTools, Slot, current_context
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


def memory_tools() -> list[BaseTool]:
    """Make the tools `remember` and `forget`, by which the model changes the memories of the chat's user.

    They work in a turn of a stored chat that has a user, as under `MosaicMiddleware(store=...)`, and raise `InputError`
    in any other chat. What they change is stored together with their results, or not at all.

    Returns:
        The two tools. A call with faulty arguments gets a result that says so, and does not fail the run.
    """

    def tool(name: str, description: str, parameters: dict[str, Any]) -> BaseTool:
        def run(**arguments: Any) -> str:
            return MemoryTools(current_context()).run(name, arguments)

        return StructuredTool(name=name, description=description, args_schema=parameters, func=run)

    return [tool(**schema["function"]) for schema in MemoryTools.schemas]
