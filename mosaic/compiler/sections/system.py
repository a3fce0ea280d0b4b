"""The system section: one system message, and then a template's examples."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mosaic.compiler.inputs import Inputs, interned, plain_message
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import Section
from mosaic.compiler.wire.repair import merged, units, with_knowledge, without_blank_text
from mosaic.lenses import EVERYTHING
from mosaic.values.messages import is_blank, plain_text

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan


class SystemSection(Section):
    name, look = "system", ("Sy", "#bda6ec")
    is_constant = True

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        before = list(map(interned, inputs.frame.before))
        given = [plain_message("system", inputs.request.system)] if inputs.request.system else []
        given += [message for message in before if message.role == "system"]
        stored = [m for _, m in inputs.selection.system if all(m.content != other.content for other in given)]
        system = [without_blank_text(message) for message in (*given, *stored) if not is_blank(message)]
        examples = units([(-1, m) for m in before if m.role != "system"], EVERYTHING.messages, inputs.call_ids)
        self.has_system_text = bool(system)
        self.messages = [interned(merged(system))] if system else []
        self.messages += [entry.message for unit in examples for entry in unit]
        self.required = sum(map(inputs.cost, self.messages))

    def write(self, layout: Layout) -> int:
        for message in self.messages:
            layout.add(message)
        return self.required

    def explain(self, plan: Plan) -> Iterator[Item]:
        for message in (with_knowledge(message, "") for message in self.messages):
            label = "system text" if message.role == "system" else f"example ({message.role})"
            tokens = self.inputs.scaled(self.inputs.meter.message(message))
            yield Item(self.name, label, "kept", "required", tokens, plain_text(message))


SECTION = SystemSection
