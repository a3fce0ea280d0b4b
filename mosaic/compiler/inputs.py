"""What every section of one request starts from: the lens's selection, and the means to count it."""

from __future__ import annotations

from datetime import UTC
from functools import cached_property, lru_cache
from typing import Any

from mosaic.basics.caching import BoundedCache
from mosaic.chat.memories import NO_MEMORIES
from mosaic.chat.state import ChatState
from mosaic.compiler import wording
from mosaic.compiler.history.transcript import loop_for, transcript_for
from mosaic.compiler.request import KNOWLEDGE_MARK, Request
from mosaic.compiler.selection import select
from mosaic.compiler.tools.choice import Chooser, ToolChoice, selects_tools
from mosaic.compiler.wire.repair import CallIds, with_knowledge
from mosaic.counting.calibration import StoredCalibration
from mosaic.counting.meter import Meter, meter_for
from mosaic.counting.schemas import read_tools
from mosaic.values.messages import Message
from mosaic.values.slots import Slot
from mosaic.values.text import rough_tokens
from mosaic.values.times import Zone, zone_named

# What past turns used is stored as rough counts, so it is taken to be a little more.
PAST_USAGE_MARGIN = 1.15

# The cache of counts holds so many characters for each token of the limit: a few requests' slots and chunks.
_COUNTED_CHARACTERS_PER_TOKEN = 16
_SAMPLE_CHARACTERS = 200
_PLAIN_ENGLISH = "The pump on unit 4 stopped at noon, so please check the fuse and then restart the controller."


class Inputs:
    """One request's chat, selection and meter. Hold the chat's cache lock while using it.

    Costs are raw counts, before the meter's margin. A `meter` that is given replaces that of the request's options.
    """

    def __init__(self, state: ChatState, request: Request, meter: Meter | None = None) -> None:
        self.state = state
        self.request = request
        self.lens = request.lens
        self.options = request.options
        self.frame = request.frame
        self.rules = request.rules
        self.memories = state.memories.current if state.memories else NO_MEMORIES
        self.forgotten = self.memories.forgotten_messages
        """The messages, of any of the user's chats, that must not be quoted: ask `forgotten.has(message)`."""
        self.meter = meter = meter or meter_for(self.options.model, self.options.counter)
        self.selection = select(state, self.lens.messages, request.question)
        self.asked = self.selection.question.position if self.selection.question else state.messages.end
        """The position of the question."""
        self.zone = _zone_of(state, self.options.timezone)
        self.transcript, self.first = transcript_for(
            state, self.selection.history, self.lens.messages, meter, self.zone
        )
        self.loop = loop_for(state, self.selection.loop, self.lens.messages, self.transcript, self.frame.after)
        self.given_tools = request.tools
        self.tool_choice: ToolChoice | None = None
        """Which of the `given_tools` are sent, if not simply all. `request.tools` has their schemas."""
        if selects_tools(request, meter):
            self.tool_choice = Chooser(self).choose()
            self.request = request = request._replace(tools=self.tool_choice.sent)
        self.fixed = meter.overhead(request.tools, request.response_format, True)
        """The raw tokens of all but the messages."""
        learned = self.learned(state)
        is_in_tool_loop = self.selection.loop or self.frame.after
        calibration = learned.in_turn(self.asked) if is_in_tool_loop else learned.latest
        self.margin = calibration.margin
        self.correction = calibration.correction(self.fixed)
        self.budget = int((self.options.usable - self.frame.held_back) / self.margin + 1e-9) - self.correction
        """The raw tokens that the request may use."""
        self.call_ids = CallIds(self.transcript.ids, self.loop.ids)
        framed = [*self.frame.before, *self.frame.after, *filter(None, [self.frame.question])]
        self.marks = sum([message.content.count(KNOWLEDGE_MARK) for message in framed])
        """How many times a template prints the knowledge."""

    @property
    def query(self) -> str:
        """The user's own words, which recall searches by."""
        asked = self.selection.question.message if self.selection.question else self.frame.question
        return self.lens.messages.clip_once(asked).content if asked else ""

    @cached_property
    def shows_refs(self) -> bool:
        """Whether the model has the tool that looks up a marker's ref. If not, a ref would point to nothing."""
        return any(function.name == wording.READ_TOOL for function in read_tools(self.request.tools).functions)

    @property
    def risks_stale_thinking(self) -> bool:
        """Whether signed thinking gets the request refused if anything before it has changed."""
        return self.rules.binds_thinking and not self.request.drops_stale_thinking

    def is_forgotten(self, entry: int) -> bool:
        """Whether an entry of the transcript must not be quoted. If nothing is forgotten, its message is not parsed."""
        return bool(self.forgotten) and self.forgotten.has(self.transcript.entries[entry].source)

    def learned(self, state: ChatState) -> StoredCalibration:
        """What reported usage has taught a chat about requests like this one."""
        figures = state.derived.usage_ratios if self.meter.learns else {}
        return StoredCalibration(figures, self.meter.name, self.meter.margin)

    def count(self, text: str) -> int:
        """The tokens of a text that is not a message, such as a slot or a chunk."""
        tokens = self._counts.get(text)
        if tokens is None:
            tokens = self._counts.put(text, self.meter.text(text), len(text))
        return tokens

    def cost(self, message: Message) -> int:
        """The tokens of a message, without any knowledge that a template prints in it."""
        if self.marks:
            message = interned(with_knowledge(message, ""))
        return self.meter.message(message)

    def scaled(self, raw: int) -> int:
        """A raw count with the meter's margin, as users see it."""
        return int(raw * self.margin)

    @cached_property
    def rough_to_real(self) -> float:
        """What a rough token costs this counter at most, judged by plain English and by the chat's own opening."""
        opening = " ".join([message.content[:_SAMPLE_CHARACTERS] for message in self.transcript.shown[:4]])
        samples = [_PLAIN_ENGLISH]
        if len(opening) >= len(_PLAIN_ENGLISH):
            samples.append(opening)
        return PAST_USAGE_MARGIN * max([self.count(sample) / rough_tokens(sample) for sample in samples])

    @cached_property
    def _counts(self) -> BoundedCache[str, int]:
        # A power of two, so that requests with similar limits share one cache.
        size = 1 << (max(self.options.usable, 1024) * _COUNTED_CHARACTERS_PER_TOKEN).bit_length()
        return self.state.cache.shared((Inputs, self.meter, size), lambda: BoundedCache(size))


def _zone_of(state: ChatState, given: str | Zone | Slot[Any] | None) -> Zone:
    """The user's time zone: the one that was given, or that the given slot names, or else UTC."""
    if not isinstance(given, Slot):
        return UTC if given is None else zone_named("timezone", given)
    entry = state.slots.get(given.name)
    if entry is None or not entry.present or entry.data is None:
        return UTC
    return zone_named(f"The slot {given.name!r}, which is given as timezone,", entry.data)


def interned(message: Message) -> Message:
    """One object for each text, so that a template's messages, which are made anew for each call, are counted once."""
    extras = (message.blocks, message.tool_calls, message.tool_call_id, message.name, message.id, message.timestamp)
    if any(extras) or message.fields or message.native:
        return message
    return plain_message(message.role, message.content)


@lru_cache(maxsize=64)
def plain_message(role: Any, text: str) -> Message:
    return Message(role, text)
