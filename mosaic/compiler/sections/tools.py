"""The tools section: schemas and the response format, which are counted but which the caller sends."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import Section
from mosaic.compiler.sections.system import SystemSection
from mosaic.errors import TOOLS_PART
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
        if request.tools or request.response_format:
            schemas = json.dumps([*request.tools, *filter(None, [request.response_format])], default=str)
            label = counted(len(request.tools), "tool schema") if request.tools else "response format"
            yield Item(self.name, label, "kept", "required", self.inputs.scaled(self.schema_tokens), schemas)
