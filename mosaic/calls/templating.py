"""Requests that a framework's template words, or that reach a model as one text."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from mosaic.compiler.prompt import Prompt
from mosaic.compiler.request import KNOWLEDGE_MARK, Options, Request
from mosaic.context.manager import ContextManager
from mosaic.counting.meter import Meter, meter_for
from mosaic.errors import InputError
from mosaic.lenses import Lens
from mosaic.values.messages import Message, plain_text, with_substitution
from mosaic.values.openai_format import from_openai
from mosaic.values.text import transcript_line

HISTORY_MARK = KNOWLEDGE_MARK.replace("knowledge", "history")
"""Give this to a template as its text variable for history."""

_SPEAKERS = {"user": "Human", "assistant": "AI", "system": "System", "tool": "Tool"}


class TextTemplate(NamedTuple):
    """Messages that take the history as a transcript, in the place of `HISTORY_MARK`."""

    worded: Sequence[Message]
    speakers: Mapping[str, str] = _SPEAKERS

    def fit(self, context: ContextManager, request: Request) -> tuple[Prompt, list[Message]]:
        """Compile a request. Return its prompt, and the template's messages with history and knowledge filled in."""
        from mosaic.compiler.sections.knowledge import KnowledgeSection
        from mosaic.compiler.wire.repair import with_knowledge

        speakers = {**_SPEAKERS, **self.speakers}
        while True:
            prompt = context._compile(request)
            meter = prompt._inputs.meter
            schemas = (prompt._inputs.request.tools, request.response_format)  # only the tools that are sent
            knowledge = prompt._plan[KnowledgeSection].rendered
            text = "\n".join(transcript_line(speakers[m.role], plain_text(m)) for m in prompt.messages)
            filled = [with_substitution(with_knowledge(m, knowledge), HISTORY_MARK, text) for m in self.worded]
            overhead = meter.overhead(*schemas, filled[0].role == "system")
            raw = meter.request(filled, *schemas) or overhead + sum(map(meter.message, filled))
            # Quoting can cost more than the framing that the compiler allowed for.
            excess = math.ceil(raw * prompt._inputs.margin) - prompt.limit
            if excess <= 0:
                return prompt, filled
            held_back = request.frame.held_back + excess + prompt.limit - prompt.tokens
            request = request._replace(frame=replace(request.frame, held_back=held_back))


def slot_variables(context: ContextManager, lens: Lens, wanted: list[str]) -> dict[str, tuple[str, str]]:
    """For each template variable that is one of the lens's slots: the slot's name, and its text (empty if unset).

    A variable that names an internal slot, or a slot that the lens does not select, is an error.
    """
    context._declare_lens(lens)
    entries = context._state.slots
    selected = lens.slot_names(entries)
    found = {}
    for variable in wanted:
        name = selected.get(variable, variable)
        entry = entries.get(name)
        slot = context._declared.get(name)
        if (entry and not entry.visible) or (slot and slot.persistence == "internal"):
            raise InputError(
                f"The template uses {{{variable}}}, but slot {name!r} is internal and never reaches a prompt."
            )
        if variable in selected or (lens.all_slots and (entry or slot)):
            text = entry.text if entry else None
            found[variable] = (name, text or "")
        elif entry or slot:
            raise InputError(
                f"The template uses {{{variable}}}, but lens {lens.name!r} does not select that slot. Add it."
            )
    return found


def tokens_of(text: str, options: Options) -> int:
    """The tokens to hold back for a text that a framework adds to a request."""
    if not text:
        return 0
    meter = meter_for(options.model, options.counter)
    return math.ceil(meter.message(Message("system", text)) * meter.margin)


def counted_as_text(options: Options, write: Callable[[Sequence[Message]], str]) -> Options:
    """The options, with a counter that sees a request as the one text that `write` makes of it."""
    return replace(options, counter=_counter(write, meter_for(options.model, options.counter)))


class _TextCounter:
    """A counter for a model that is sent a whole chat as one text."""

    def __init__(self, write: Callable[[Sequence[Message]], str], meter: Meter) -> None:
        self.__qualname__ = f"{meter.name}, as one text"  # the report names a counter by this
        self._write = write
        self._meter = meter

    def count_text(self, text: str) -> int:
        return math.ceil(self._meter.text(text) * self._meter.margin)

    def count_messages(self, messages: list[dict[str, Any]], tools: list[dict[str, Any]] | None) -> int:
        schemas = math.ceil(self._meter.overhead(tools, None, False) * self._meter.margin) if tools else 0
        return schemas + self.count_text(self._write(from_openai(messages)))


@lru_cache(maxsize=32)
def _counter(write: Callable[[Sequence[Message]], str], meter: Meter) -> _TextCounter:
    """The same counter for the same arguments, since a chat's cached counts belong to their counter."""
    return _TextCounter(write, meter)
