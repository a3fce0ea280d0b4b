"""What a user's messages say about rules, in a form that a new process opens without reading each note."""

from __future__ import annotations

import json
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mosaic.chat.lazy import copy_of, lazy_list
from mosaic.chat.segments import Dump, joined_array


class Note(NamedTuple):
    """What one message of a user's says about rules."""

    entry: int
    speaker: str | None
    text: str
    """What to quote of the message."""
    rule: str
    """The sentences that last. There are none if the message only revises."""
    has_a_fact: bool
    subject: Sequence[str]


class Notes:
    """The notes in the chat's order, and which rules each may revise. A rulebook is rebuilt from these alone."""

    def __init__(self) -> None:
        self._notes: list[Note] = []
        self._entries = array("I")  # of each note
        self._stating = array("I")  # the entries of the notes that state a rule
        # A table of revisions, with a row for each rule that a note may revise
        self._revising = array("I")  # the note's entry
        self._revised = array("I")  # the rule's number
        self._plainness = array("d")
        self._rows_of_rule: defaultdict[int, array[int]] = defaultdict(lambda: array("I"))

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, note: Note, revises: Mapping[int, float]) -> None:
        """Add the newest note. `revises` has each rule's number, and how plainly the message is about it."""
        self._notes.append(note)
        self._entries.append(note.entry)
        if note.rule:
            self._stating.append(note.entry)
        for rule, plainness in revises.items():
            self._rows_of_rule[rule].append(len(self._revised))
            self._revising.append(note.entry)
            self._revised.append(rule)
            self._plainness.append(plainness)

    def place_of(self, entry: int) -> int:
        """The number of the first note at or after the entry."""
        return bisect_left(self._entries, entry)

    def on(self, entry: int) -> Note:
        """The note on an entry that has one."""
        return self._notes[self.place_of(entry)]

    def stating_a_rule(self) -> list[Note]:
        return list(map(self.on, self._stating))

    def revisions(self, rule: int, most: int, start: int, end: int) -> dict[int, float]:
        """The last few entries from `start` up to `end` that may revise a rule, newest first, with their plainness."""
        rows = self._rows_of_rule[rule]
        low = bisect_left(rows, bisect_left(self._revising, start))
        high = bisect_left(rows, bisect_left(self._revising, end))
        return {self._revising[row]: self._plainness[row] for row in reversed(rows[max(low, high - most) : high])}

    def before(self, entry: int) -> Notes:
        """A copy with only the notes on the entries before this one."""
        return Notes._of(copy_of(self._notes, self.place_of(entry)), [self._arrays(0, entry)])

    def dump(self, first: int, stop: int) -> Dump:
        """The notes on the entries from `first` up to `stop`."""
        records = [json.dumps(note).encode() for note in self._notes[self.place_of(first) : self.place_of(stop)]]
        arrays = {"note_records": array("B", b"".join(records)), "note_sizes": array("I", map(len, records))}
        return Dump(arrays, {}) | self._arrays(first, stop)

    @classmethod
    def load(cls, dumps: Sequence[Dump]) -> Notes:
        """The notes of adjacent dumps. Each is decoded when it is first read, and most never are."""
        records = b"".join([dump.arrays["note_records"] for dump in dumps])
        sizes = joined_array(dumps, "note_sizes")
        stops = np.cumsum(sizes, dtype=np.intp)

        def note_at(place: int) -> Note:
            stop = int(stops[place])
            return Note(*json.loads(records[stop - sizes[place] : stop].decode()))

        return cls._of(lazy_list(len(sizes), note_at), dumps)

    def _arrays(self, first: int, stop: int) -> Dump:
        def between(entries: array[int]) -> slice:
            return slice(bisect_left(entries, first), bisect_left(entries, stop))

        rows = between(self._revising)
        arrays = {
            "note_entries": self._entries[between(self._entries)],
            "stating_entries": self._stating[between(self._stating)],
            "revising_entries": self._revising[rows],
            "revised_rules": self._revised[rows],
            "revision_plainness": self._plainness[rows],
        }
        return Dump(arrays, {})

    @classmethod
    def _of(cls, notes: list[Note], dumps: Sequence[Dump]) -> Notes:
        """These notes, with the `_arrays` that the dumps have for them."""
        made = cls()
        made._notes = notes
        made._entries = joined_array(dumps, "note_entries")
        made._stating = joined_array(dumps, "stating_entries")
        made._revising = joined_array(dumps, "revising_entries")
        made._revised = joined_array(dumps, "revised_rules")
        made._plainness = joined_array(dumps, "revision_plainness", "d")
        made._rows_of_rule.update(_places_by_value(made._revised))
        return made


def _places_by_value(values: array[int]) -> dict[int, array[int]]:
    """Where each number from 0 up to the greatest occurs among the values."""
    counts = np.bincount(np.array(values, np.intp))
    narrow = np.array(values).astype(np.min_scalar_type(len(counts)))  # small integers are sorted in linear time
    places = array("I", narrow.argsort(kind="stable").astype(np.uint32).tobytes())
    stops = counts.cumsum().tolist()
    return {value: places[stops[value] - count : stops[value]] for value, count in enumerate(counts.tolist())}
