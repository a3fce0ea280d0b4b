"""Mosaic's own tools as LlamaIndex tools, and the schema of any tool."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from llama_index.core.tools import AsyncBaseTool, ToolMetadata, ToolOutput
from pydantic import BaseModel

from mosaic import HistoryTools, MemoryTools, Slot, current_context
from mosaic.adapters import SlotTool
from mosaic.compiler.tools.finder import FIND_TOOLS
from mosaic.values.checks import thaw


@dataclass
class _Described(ToolMetadata):
    """The metadata of a tool whose arguments have a JSON schema, and no class."""

    parameters: Mapping[str, Any] = field(default_factory=dict)

    def get_parameters_dict(self) -> dict[str, Any]:
        parameters: dict[str, Any] = thaw(dict(self.parameters))
        return parameters


class _OwnTool(AsyncBaseTool):
    """A tool made of a schema and `run`, which takes the arguments and gives the result and whether it is an error."""

    def __init__(self, schema: Mapping[str, Any], run: Callable[[Mapping[str, Any]], tuple[str, bool]]) -> None:
        self._metadata = _Described(**schema)
        self._run = run

    @property
    def metadata(self) -> ToolMetadata:
        return self._metadata

    def call(self, *args: Any, **kwargs: Any) -> ToolOutput:
        text, failed = self._run(kwargs)
        name = self._metadata.get_name()
        return ToolOutput(content=text, tool_name=name, raw_input=kwargs, raw_output=text, is_error=failed)

    async def acall(self, *args: Any, **kwargs: Any) -> ToolOutput:
        return self.call(**kwargs)


class _ToolInThread(_OwnTool):
    """A tool that may search or read a database, and so must not run on the event loop."""

    async def acall(self, *args: Any, **kwargs: Any) -> ToolOutput:
        return await asyncio.to_thread(current_context().run, self.call, **kwargs)


def memory_tools() -> list[AsyncBaseTool]:
    """Make the tools `remember` and `forget`, by which a `MosaicAgent`'s model changes the memories of the chat's user.

    They work in a run whose `MosaicMemory` has a store and a user, and fail with `InputError` in any other. What they
    change is stored together with their results, or not at all.

    Returns:
        The two tools. A call with faulty arguments gets a result that says so.
    """

    def tool(schema: Mapping[str, Any]) -> AsyncBaseTool:
        def run(arguments: Mapping[str, Any]) -> tuple[str, bool]:
            return MemoryTools(current_context()).run(schema["name"], arguments), False

        return _ToolInThread(schema, run)

    return [tool(schema["function"]) for schema in MemoryTools.schemas]


def slot_tool(
    slot: Slot[Any], *, name: str | None = None, description: str | None = None, writer: str = "model"
) -> AsyncBaseTool:
    """Make a tool by which a `MosaicAgent`'s model sets a slot. A value that is refused goes back to it as an error.

    Args:
        slot: The slot to set.
        name: The tool's name. By default, `set_` and the slot's name.
        description: What the model is told of the tool.
        writer: The name under which the tool writes, which the slot's owners are checked against.

    Returns:
        The tool.

    Raises:
        InputError: If the slot is internal.
    """
    tool = SlotTool(slot, name, description, writer)
    return _OwnTool({"name": tool.name, "description": tool.description, "parameters": tool.parameters}, tool.run)


def history_tools(opened: Callable[[], HistoryTools]) -> list[AsyncBaseTool]:
    """`search_history` and `read_history`. Each call of one asks `opened` for the chat to work on."""

    def tool(schema: Mapping[str, Any]) -> AsyncBaseTool:
        return _ToolInThread(schema, lambda arguments: (opened().run(schema["name"], arguments), False))

    return [tool(schema["function"]) for schema in HistoryTools.schemas]


def finder_tool(schema: Mapping[str, Any], run: Callable[[Mapping[str, Any]], str]) -> AsyncBaseTool:
    """`find_tools`, with its schema in OpenAI's format. `run` gives the result for a call's arguments."""
    return _OwnTool(schema["function"], lambda arguments: (run(arguments), False))


def is_finder(tool: AsyncBaseTool) -> bool:
    """Whether a tool is one that `finder_tool` makes."""
    return isinstance(tool.metadata, _Described) and tool.metadata.name == FIND_TOOLS


def is_history_tool(tool: AsyncBaseTool) -> bool:
    """Whether a tool is one of those that `history_tools` makes."""
    return isinstance(tool.metadata, _Described) and tool.metadata.name in HistoryTools.names


def schema_of(tool: ToolMetadata) -> dict[str, Any]:
    """A tool's schema in OpenAI's format."""
    if type(tool) is not ToolMetadata:  # a subclass may make its schema another way
        return tool.to_openai_tool(skip_length_check=True)
    return _cached_schema(tool.name, tool.description, tool.fn_schema)


@lru_cache(maxsize=4096)
def _cached_schema(name: str | None, description: str, arguments: type[BaseModel] | None) -> dict[str, Any]:
    return ToolMetadata(description, name, arguments).to_openai_tool(skip_length_check=True)
