"""The tools section: schemas and the response format, which are counted but which the caller sends."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import Section
from mosaic.compiler.sections.system import SystemSection
from mosaic.compiler.tools.choice import ToolChoice
from mosaic.counting.schemas import read_tools
from mosaic.errors import TOOLS_PART
from mosaic.values.checks import thaw
from mosaic.values.text import counted

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan


class ToolsSection(Section):
    name = "tools"
    look = ("T", "#aab6c6")
    is_constant = True
    required_as = TOOLS_PART

    def gather(self, plan: Plan, calls: Sequence[int]) -> None:
        request = self.inputs.request
        has_system = plan[SystemSection].has_system_text
        self.required = self.inputs.meter.overhead(request.tools, request.response_format, has_system)

    def write(self, layout: Layout) -> int:
        layout.raw += self.required
        return self.required

    @property
    def schema_tokens(self) -> int:
        """The tokens of the schemas and the response format, without the framing that every request has."""
        return max(self.required - self.inputs.meter.overhead((), None, True), 0)

    def explain(self, plan: Plan) -> Iterator[Item]:
        request = self.inputs.request
        if self.inputs.tool_choice:
            yield from self._explain_choice(self.inputs.tool_choice)
        elif request.tools or request.response_format:
            schemas = json.dumps([*request.tools, *filter(None, [request.response_format])], default=str)
            label = counted(len(request.tools), "tool schema") if request.tools else "response format"
            yield Item(self.name, label, "kept", "required", self.inputs.scaled(self.schema_tokens), schemas)

    def _explain_choice(self, choice: ToolChoice) -> Iterator[Item]:
        """An item for each tool, whether it is offered or not."""
        inputs = self.inputs
        tools = [*inputs.given_tools, *filter(None, [choice.finder])]
        for place, (tool, tokens) in enumerate(zip(tools, inputs.meter.each_tool(tools), strict=True)):
            names = [function.name for function in read_tools([tool]).functions] or [str(tool.get("type", ""))]
            label = f"tool {', '.join(names)}"
            if place in choice.left_out:
                reason = "not among the best matches for the question; the model can load it with find_tools"
                yield Item(self.name, label, "cut by the budget", reason, inputs.scaled(tokens), json.dumps(thaw(tool)))
            elif tool is choice.finder:  # its text names the other tools, which are not in the request for that
                reason = f"it lists and loads the {counted(len(choice.left_out), 'other tool')}"
                yield Item(self.name, label, "added", reason, inputs.scaled(tokens), label)
            else:
                reason = choice.reasons.get(place, "required")
                yield Item(self.name, label, "kept", reason, inputs.scaled(tokens), json.dumps(thaw(tool)))
        if inputs.request.response_format:
            schema = json.dumps(inputs.request.response_format, default=str)
            tokens = inputs.meter.overhead((), inputs.request.response_format, True)
            tokens -= inputs.meter.overhead((), None, True)
            yield Item(self.name, "response format", "kept", "required", inputs.scaled(tokens), schema)
