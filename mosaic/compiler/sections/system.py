"""The system section: one system message, and then a template's examples."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mosaic.compiler.inputs import Inputs, interned, plain_message
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import Section
from mosaic.compiler.wire.repair import merged, units, with_knowledge, without_blank_text
from mosaic.lenses import EVERYTHING
from mosaic.values.messages import Message, is_blank, plain_text

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan

_NOT_IN_THE_CHAT = -1  # the position of a template's message


class SystemSection(Section):
    name = "system"
    look = ("Sy", "#bda6ec")
    is_constant = True

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        before = list(map(interned, inputs.frame.before))
        system = _system_messages(inputs, before)
        self.has_system_text = bool(system)
        self.messages = [interned(merged(system))] if system else []
        examples = [(_NOT_IN_THE_CHAT, message) for message in before if message.role != "system"]
        for unit in units(examples, EVERYTHING.messages, inputs.call_ids):
            self.messages += [entry.message for entry in unit]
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


def _system_messages(inputs: Inputs, framed: list[Message]) -> list[Message]:
    """The call's system text, the template's, and then the chat's own unless it repeats or is replaced by these."""
    given = [plain_message("system", inputs.request.system)] if inputs.request.system else []
    given += [message for message in framed if message.role == "system"]
    texts = {message.content for message in given}
    stored = [message for _, message in inputs.selection.system if message.content not in texts]
    if inputs.frame.replaces_system:
        stored = []
    return [without_blank_text(message) for message in (*given, *stored) if not is_blank(message)]
