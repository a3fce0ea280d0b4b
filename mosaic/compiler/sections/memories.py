"""The memories section: the notes about the chat's user."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from mosaic.chat.state import PastTurnUsage
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.memory_notes import NO_NOTES, MemoryNotes, WrittenNotes
from mosaic.compiler.reporting.report import Fate, Item
from mosaic.compiler.section import CountedText, Section
from mosaic.values.memories import Memory, MemorySource
from mosaic.values.messages import Message
from mosaic.values.times import time_sent

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan

MEMORIES_SHARE = 0.2  # they are sent with every request,
MEMORIES_TOKENS = 2000  # and this holds over a hundred
STABLE_MEMORIES_SHARE = 0.6  # of their room, if they pass it; the rest is for those that bear on the question


class MemoriesSection(Section):
    """The notes stand straight after the system text, where a provider's cache keeps them.

    If they pass their share, a part of it goes to those that bear most on the question, which stand before the
    question. The section takes the same room whatever is asked, so that no question moves the window.
    """

    name = "memories"
    look = ("M", "#f2b5d4")
    share = (MEMORIES_SHARE, 1.0)
    takes_share = True
    rank = -1

    _notes: MemoryNotes | None = None
    _wanted = 0
    _stable: WrittenNotes = NO_NOTES
    _for_question: WrittenNotes = NO_NOTES

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        if inputs.memories.notes and inputs.lens.memories:
            self._notes = MemoryNotes.of(inputs, self._left_out())

    @property
    def has_notes(self) -> bool:
        """Whether there is any note to send."""
        return self._notes is not None and bool(self._notes.all)

    @property
    def may_have_changed_in_loop(self) -> bool:
        """Whether the turn's earlier requests may have had other notes, or other quotes."""
        inputs = self.inputs
        memories = inputs.memories
        if inputs.state.memories is None or inputs.selection.question is None:
            return False
        if inputs.state.memories.has_revised_notes:
            return True
        if memories.changed_at is None:
            return False
        asked = time_sent(inputs.selection.question.message, UTC)
        if asked is None:
            return True
        has_expired = len(memories.current(asked)) != len(memories.current(datetime.now(UTC)))
        return has_expired or memories.changed_at >= asked

    def gather(self, plan: Plan, calls: Sequence[int]) -> None:
        """Work out the section's room, from figures that are the same on every turn."""
        if self._notes is None:
            return
        room = max(self.inputs.budget - sum([section.required for section in plan.sections if section.is_constant]), 0)
        cap = self.inputs.options.cap(self.name, room, min(room * MEMORIES_SHARE, MEMORIES_TOKENS))
        self._wanted = min(self._notes.whole_cost, cap)

    def shares(self) -> tuple[float, float]:
        """`gather` has applied the greatest share already, to a room that does not depend on the question."""
        least, _ = super().shares()
        return (least if self._wanted else 0), 1

    def need(self, enough: int) -> int:
        return self._wanted

    def past_needs(self, turns: Sequence[PastTurnUsage], room: int) -> list[float] | None:
        return [self._wanted] * len(turns) if self._wanted else None

    def fit(self, plan: Plan, offer: int) -> int:
        notes = self._notes
        if notes is None:
            return 0
        room = min(offer, self._wanted)
        self._for_question = NO_NOTES
        if notes.whole_cost <= room:
            self._stable = notes.stable(room)
            return room
        self._stable = notes.stable(int(room * STABLE_MEMORIES_SHARE))
        if self.inputs.query and not plan.is_preparing:
            by_meaning = self.inputs.options.embed is not False
            self._for_question = notes.for_question(self.inputs.query, self._stable, room, by_meaning=by_meaning)
        return room

    def write(self, layout: Layout) -> int:
        return sum(map(layout.add, self._stable.messages))

    def text(self, plan: Plan) -> CountedText:
        return CountedText(self._for_question.text, self._for_question.cost)

    def shows_dates(self, plan: Plan) -> bool:
        return bool(self._stable.notes or self._for_question.notes)

    def explain(self, plan: Plan) -> Iterator[Item]:
        stable = {note.id for note in self._stable.notes}
        for_question = {note.id for note in self._for_question.notes}
        costs = self._notes.costs if self._notes else {}
        now = datetime.now(UTC)
        for note in self.inputs.memories.notes.values():
            fate: Fate
            if note.id in stable:
                fate, reason = "kept", "a memory of this user"
            elif note.id in for_question:
                fate, reason = "recalled", "a memory of this user, among those that bear most on the question"
            elif not self.inputs.lens.memories:
                fate, reason = "cut by the lens", "the lens hides memories"
            elif note.id in costs:
                fate, reason = "cut by the budget", "the memories pass their share, and others rank higher"
            elif note.has_expired(now):
                fate, reason = "left out", "it has expired"
            else:
                fate, reason = "left out", "this turn made it, and it is sent from the next turn on"
            tokens = costs.get(note.id) or self.inputs.meter.text(note.text)
            yield Item(self.name, f"memory {note.id}", fate, reason, self.inputs.scaled(tokens), note.text)

    def _left_out(self) -> frozenset[str]:
        """The ids of the notes that have expired, and of those that the open tool loop has just made.

        The model sees its own call, and sending the new note too would spoil the cache for the rest of the loop.
        """
        inputs = self.inputs
        question = inputs.selection.question
        own_source = None
        if question and inputs.selection.loop and inputs.state.memories:
            own_source = _source_of(question.message, inputs.state.memories.chat)
        now = datetime.now(UTC)

        def is_left_out(note: Memory) -> bool:
            return note.has_expired(now) or (own_source is not None and note.source == own_source)

        return frozenset(note.id for note in inputs.memories.notes.values() if is_left_out(note))


def _source_of(message: Message, chat: str) -> MemorySource:
    return MemorySource(chat, str(message.id))
