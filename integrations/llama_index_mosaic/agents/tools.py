"""Mosaic's own tools, as LlamaIndex tools."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from llama_index.core.tools import AsyncBaseTool, ToolMetadata, ToolOutput

from mosaic import HistoryTools, Slot
from mosaic.adapters import SlotTool
from mosaic.values.checks import thaw


@dataclass
class _Described(ToolMetadata):
    """For a tool whose arguments have a JSON schema, and no class."""

    parameters: Mapping[str, Any] = field(default_factory=dict)

    def get_parameters_dict(self) -> dict[str, Any]:
        parameters: dict[str, Any] = thaw(dict(self.parameters))
        return parameters


class _OwnTool(AsyncBaseTool):
    """`run` takes the arguments, and gives the result and whether it is an error."""

    def __init__(self, schema: Mapping[str, Any], run: Callable[[Mapping[str, Any]], tuple[str, bool]]) -> None:
        self._metadata, self._run = _Described(**schema), run

    @property
    def metadata(self) -> ToolMetadata:
        return self._metadata

    def call(self, *args: Any, **kwargs: Any) -> ToolOutput:
        text, failed = self._run(kwargs)
        name = self._metadata.get_name()
        return ToolOutput(content=text, tool_name=name, raw_input=kwargs, raw_output=text, is_error=failed)

    async def acall(self, *args: Any, **kwargs: Any) -> ToolOutput:
        return self.call(**kwargs)


def slot_tool(
    slot: Slot[Any], *, name: str | None = None, description: str | None = None, writer: str = "model"
) -> AsyncBaseTool:
    """A tool by which the model sets the slot, as `writer`. A value that is refused goes back to it as an error."""
    tool = SlotTool(slot, name, description, writer)
    return _OwnTool({"name": tool.name, "description": tool.description, "parameters": tool.parameters}, tool.run)


def history_tools(opened: Callable[[], HistoryTools]) -> list[AsyncBaseTool]:
    def tool(schema: Mapping[str, Any]) -> AsyncBaseTool:
        return _OwnTool(schema, lambda arguments: (opened().run(schema["name"], arguments), False))

    return [tool(schema["function"]) for schema in HistoryTools.schemas]


def is_history_tool(tool: AsyncBaseTool) -> bool:
    return isinstance(tool.metadata, _Described) and tool.metadata.name in HistoryTools.names
