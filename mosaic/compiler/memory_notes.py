"""A user's memories as lines of a request: what each costs, and which of them fit."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import date
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from mosaic import tuning
from mosaic.basics.caching import BoundedCache
from mosaic.compiler import wording
from mosaic.compiler.history.quotes import label_cost
from mosaic.compiler.inputs import Inputs
from mosaic.counting.meter import Meter
from mosaic.counting.schemas import read_tools
from mosaic.values.memories import Memory
from mosaic.values.messages import Message
from mosaic.values.times import Zone, in_zone

if TYPE_CHECKING:
    from mosaic.search.notes import NoteSearch

_BLANK = Message("user", "")
_CACHED_ROOMS = 4


class WrittenNotes(NamedTuple):
    """Some notes as a request has them: as `messages` of their own, or as `text` that goes before the question."""

    notes: Sequence[Memory] = ()
    cost: int = 0
    messages: Sequence[Message] = ()
    text: str = ""


NO_NOTES = WrittenNotes()


class MemoryNotes:
    """The notes that a request may send. They are counted once, for all requests until the memories change."""

    def __init__(self, notes: Sequence[Memory], meter: Meter, zone: Zone, *, shows_ids: bool) -> None:
        self.all = notes
        self._meter = meter
        self._days = {note.id: in_zone(note.stated_at, zone).date() for note in notes}
        self._lines = {note.id: wording.memory(note, zone, shows_id=shows_ids) for note in notes}
        self.costs = {note_id: meter.text(line) for note_id, line in self._lines.items()}
        """The tokens of each note's line, by its id."""
        self._day_cost = label_cost(meter, wording.day(date.max))
        self._whole = self._as_messages(notes)
        self.whole_cost = self._whole.cost
        self._stable: BoundedCache[int, WrittenNotes] = BoundedCache(_CACHED_ROOMS)

    @classmethod
    def of(cls, inputs: Inputs, left_out: frozenset[str]) -> MemoryNotes:
        """The user's notes, but for those with these ids. Only a model that can forget one is told their ids."""
        shows_ids = any(function.name == wording.FORGET_TOOL for function in read_tools(inputs.request.tools).functions)

        def counted() -> MemoryNotes:
            notes = [note for note in inputs.memories.notes.values() if note.id not in left_out]
            return cls(notes, inputs.meter, inputs.zone, shows_ids=shows_ids)

        notes: MemoryNotes = inputs.memories.cache.setdefault((inputs.meter, inputs.zone, shows_ids, left_out), counted)
        return notes

    def stable(self, room: int) -> WrittenNotes:
        """The notes to send whatever is asked: all, or else the application's own and then the newest."""
        if self.whole_cost <= room:
            return self._whole

        def chosen() -> WrittenNotes:
            ranked = sorted(self.all, key=lambda note: (note.source is None, note.stated_at), reverse=True)
            framing = self._meter.message(_BLANK) + self._tags_cost(wording.MEMORIES)
            if room >= tuning.WORTH_A_FILLER:
                framing += self._meter.message(wording.CONTINUED)
            return self._as_messages(self._fitting(ranked, room - framing))

        return self._stable.setdefault(room, chosen)

    def for_question(self, question: str, stable: WrittenNotes, room: int, *, by_meaning: bool) -> WrittenNotes:
        """The other notes that bear most on the question, as far as they fit in `room` beside the `stable` ones."""
        tags = wording.MORE_MEMORIES if stable.notes else wording.MEMORIES
        sent = {note.id for note in stable.notes}
        ranked = (self.all[number] for number in self._search.best_first(question, by_meaning=by_meaning))
        unsent = (note for note in ranked if note.id not in sent)
        chosen = self._fitting(unsent, room - stable.cost - self._tags_cost(tags))
        if not chosen:
            return NO_NOTES
        cost = self._tags_cost(tags) + sum([self.costs[note.id] for note in chosen])
        cost += sum([label_cost(self._meter, wording.day(day)) for day in {self._days[note.id] for note in chosen}])
        return WrittenNotes(chosen, cost, text=self._section(tags, chosen))

    @cached_property
    def _search(self) -> NoteSearch:
        from mosaic.search.notes import NoteSearch  # on first use, as it needs numpy

        return NoteSearch([note.text for note in self.all])

    def _fitting(self, ranked: Iterable[Memory], room: int) -> list[Memory]:
        """The first of the notes that fit with their dates. A note is sent whole or not at all."""
        chosen = []
        days = set()
        misses = 0
        for note in ranked:
            day = self._days[note.id]
            cost = self.costs[note.id]
            if day not in days:
                cost += self._day_cost
            if cost <= room:
                chosen.append(note)
                days.add(day)
                room -= cost
                continue
            misses += 1
            if misses > tuning.RECALL_MISSES:
                break
        return chosen

    def _as_messages(self, notes: Sequence[Memory]) -> WrittenNotes:
        """The notes as one message, which is joined to the next unless the cache gains much."""
        if not notes:
            return NO_NOTES
        messages = [Message("user", self._section(wording.MEMORIES, notes))]
        if self._meter.message(messages[0]) >= tuning.WORTH_A_FILLER:
            messages.append(wording.CONTINUED)
        return WrittenNotes(notes, sum(map(self._meter.message, messages)), messages)

    def _section(self, tags: tuple[str, str], notes: Sequence[Memory]) -> str:
        """The notes, oldest first, with a label wherever the date changes."""
        lines = []
        day = None
        for note in sorted(notes, key=attrgetter("stated_at")):
            if self._days[note.id] != day:
                day = self._days[note.id]
                lines.append(wording.day(day))
            lines.append(self._lines[note.id])
        return wording.section(tags, lines)

    def _tags_cost(self, tags: tuple[str, str]) -> int:
        return sum([label_cost(self._meter, tag) for tag in tags])
