"""What an application sends without Mosaic: the whole chat, or its newest messages. Only the counting is Mosaic's."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, takewhile
from typing import Any

from mosaic.chat.state import ChatState
from mosaic.counting.calibration import StoredCalibration
from mosaic.counting.meter import meter_for
from mosaic.errors import BudgetError
from mosaic.lab.players import Player, Sent
from mosaic.lab.recording import Recording
from mosaic.lab.usage import Observed, observe, usage_of
from mosaic.lenses import LensLike
from mosaic.values.knowledge import KnowledgeChunk
from mosaic.values.messages import Message, is_blank, leading_system

NO_LIMIT = 10**12


class Trimmer(Player):
    """Sends the system text, slots and question, the best chunks that fit whole, and the newest messages that fit.

    The history starts on a user's message, and no call is parted from its results.
    """

    def __init__(self, recording: Recording, lens: LensLike | None, limit: int, keywords: Mapping[str, Any]) -> None:
        super().__init__(recording, lens, limit, keywords)
        request = self.request
        self._meter = meter_for(request.options.model, request.options.counter)
        self._system = [Message("system", request.system)] if request.system else []
        placed = list(_sendable(recording.messages))
        self._positions = [position for position, _ in placed]
        self._messages = [message for _, message in placed]
        self._totals = [0, *accumulate(map(self._meter.message, self._messages))]

    def send(self, state: ChatState) -> Sent:
        meter = self._meter
        history = state.messages
        system = [*self._system, *history.leading_system()]
        schemas = meter.overhead(self.request.tools, self.request.response_format, bool(system))
        learned = StoredCalibration(state.derived.usage_ratios if meter.learns else {}, meter.name, meter.margin).latest
        hidden = learned.correction(schemas)
        fixed = schemas + sum(map(meter.message, system))
        room = int(self.request.options.usable / learned.margin) - hidden - fixed

        # The history ends at `asked`, where the question stands, and the tool loop runs from `loop` to `end`.
        asked = bisect_left(self._positions, history.asked)
        loop = bisect_left(self._positions, history.asked + 1)
        end = bisect_left(self._positions, history.end)
        newest_step = next((at for at in reversed(range(loop, end)) if self._messages[at].role == "assistant"), end)
        question, chunks = self._question(state, room - self._cost(newest_step, end))
        question_cost = sum(map(meter.message, question))
        room -= question_cost
        if self._cost(loop, end) <= room:
            start = self._earliest_start("user", 0, asked, room - self._cost(loop, end))
        else:
            start = asked
            loop = self._earliest_start("assistant", loop, end, room)

        before = [*system, *self._messages[start:asked]]
        raw = fixed + self._cost(start, asked) + question_cost + self._cost(loop, end)
        tokens = math.ceil((raw + hidden) * learned.margin)
        messages = [*before, *question, *self._messages[loop:end]]
        return Sent(messages, chunks, tokens, raw, len(before), schemas, meter, learned.margin)

    def _question(self, state: ChatState, room: int) -> tuple[list[Message], list[KnowledgeChunk]]:
        """The question with the slots and the chunks that fit, and those chunks. A chat may have no question."""
        lens = self.request.lens
        slots = {name: state.slots.get(name) for name in lens.slot_names(state.slots).values()}
        texts = [f"{name}: {entry.text}" for name, entry in slots.items() if entry and entry.visible and entry.text]
        asked = state.messages[state.messages.asked] if state.messages.asked >= 0 else None
        room -= sum(map(self._meter.message, _with_texts(asked, texts)))
        if room < 0:
            raise BudgetError("The question and the newest tool step do not fit.", self.request.options.usable)
        chunks = []
        for chunk in lens.select_knowledge(state):
            cost = self._meter.text(chunk.content + "\n\n")
            if cost <= room:
                room -= cost
                chunks.append(chunk)
        return _with_texts(asked, [*texts, *(chunk.content for chunk in chunks)]), chunks

    def _cost(self, start: int, end: int) -> int:
        return self._totals[end] - self._totals[start]

    def _earliest_start(self, role: str, first: int, end: int, room: int) -> int:
        """The earliest message from which on all up to `end` fit. Where that leaves some out, it has the given role."""
        fitting = bisect_left(self._totals, self._totals[end] - room, first, end)
        if fitting == first:
            return first
        return next((at for at in range(fitting, end) if self._messages[at].role == role), end)


def observed_calls(recording: Recording, lens: LensLike | None, options: Mapping[str, Any]) -> list[Observed | None]:
    """For each call, what the chat's recorded usage says of it. If the chat records none, each is None."""
    usages = [usage_of(call.reply) for call in recording.calls]
    if not any(usages):
        return [None] * len(usages)
    uncut = Trimmer(recording, lens, NO_LIMIT, options)
    sizes = [uncut.send(call.state).raw for call in recording.calls]
    return observe(usages, sizes, uncut.send(recording.calls[0].state).margin)


def _with_texts(question: Message | None, texts: list[str]) -> list[Message]:
    """The question with texts before it, as a plain template puts them."""
    if not texts:
        return [question] if question else []
    question = question or Message("user")
    if question.blocks:
        return [question.replace(content=["\n\n".join(texts), *question.blocks])]
    return [question.replace(content="\n\n".join([*texts, question.content]))]


def _sendable(messages: Sequence[Message]) -> Iterator[tuple[int, Message]]:
    """The messages after the system text, with their positions. Each call has one result, as providers demand."""
    for position in range(len(leading_system(messages)), len(messages)):
        message = messages[position]
        if message.role == "tool" or is_blank(message):
            continue
        yield position, message
        if message.tool_calls:
            following = (messages[later] for later in range(position + 1, len(messages)))
            step = takewhile(lambda other: other.role != "assistant", following)
            results = {other.tool_call_id: other for other in step if other.role == "tool"}
            for call in message.tool_calls:
                yield position, results.get(call.id) or Message("tool", "No result.", tool_call_id=call.id)
