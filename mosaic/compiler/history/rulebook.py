"""The rules of a transcript: messages that say that they last, each with the later ones that may take it back."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mosaic import tuning
from mosaic.chat.segments import Dump, joined_list
from mosaic.search import lasting, lasting_cues

# Only the latest ones are looked at, so that a turn's cost stays flat.
_RULES_OF_A_TERM = 16
_COMPARED_REVISIONS = 48

_SURE = 1.0  # added to a revision's plainness if it has a word of change, so that it outranks any that has none


class Note(NamedTuple):
    """What one message of a user's says about rules. A rulebook is rebuilt from its notes alone."""

    entry: int
    speaker: str | None
    text: str
    """What to quote of the message."""
    rule: str
    """The sentences that last. There are none if the message only revises."""
    has_a_fact: bool
    subject: Sequence[str]
    revises: Sequence[tuple[int, float]]
    """Each rule's number, and how plainly the message is about it."""


class Statement(NamedTuple):
    """A rule as it was stated once. It is sent with all of its `needed` revisions, or not at all."""

    note: Note
    needed: list[Note]
    further: list[Note]
    """The next plainest messages that may revise it, which are sent if there is room."""


@dataclass(slots=True)
class _Rule:
    subject: frozenset[str]
    stated: list[Note] = field(default_factory=list)
    revised: list[Note] = field(default_factory=list)
    plainness: dict[int, float] = field(default_factory=dict)
    """Of each revision, by its entry."""
    _touched: dict[int, frozenset[str]] = field(default_factory=dict)

    def statement(self, note: Note, end: int) -> Statement:
        """It needs its plainest revision before entry `end`, and the latest on each other part, as it may be a list."""
        later = _last(self.revised, _COMPARED_REVISIONS, note.entry + 1, end)[::-1]
        if not later:
            return Statement(note, [], [])
        by_plainness = sorted(later, key=lambda revision: -self.plainness[revision.entry])
        plainest = by_plainness[0]
        needed = [plainest]
        untouched = self.subject - self._touched_by(plainest)
        for revision in later:
            if not untouched or len(needed) == tuning.MOST_REVISIONS:
                break
            if self.plainness[revision.entry] >= _SURE and (touched := untouched & self._touched_by(revision)):
                needed.append(revision)
                untouched -= touched
        return Statement(note, needed, by_plainness[1 : 1 + tuning.FOLLOWERS])

    def _touched_by(self, revision: Note) -> frozenset[str]:
        """The terms of this rule's subject that a revision has too."""
        if revision.entry not in self._touched:
            self._touched[revision.entry] = self.subject & lasting.subject_of(revision.text)
        return self._touched[revision.entry]


class Rulebook:
    """A rule that its speaker repeats, as a template does with every question, is still one rule."""

    def __init__(self, notes: Iterable[Note] = ()) -> None:
        self.notes: list[Note] = []
        self._rules: list[_Rule] = []
        self._numbers: dict[tuple[str | None, str], int] = {}
        self._by_term: defaultdict[str, list[int]] = defaultdict(list)
        self._by_worth: defaultdict[tuple[bool, bool], list[_Rule]] = defaultdict(list)
        self._latest = 0
        for note in notes:
            self._add(note)

    def dump(self, first: int, stop: int) -> Dump:
        """The notes on the entries from `first` up to `stop`."""
        return Dump({}, {"rule_notes": self.notes[self.place_of(first) : self.place_of(stop)]})

    @classmethod
    def load(cls, dumps: Sequence[Dump]) -> Rulebook:
        """The rulebook of adjacent dumps."""
        return cls(Note(*note) for note in joined_list(dumps, "rule_notes"))

    def place_of(self, entry: int) -> int:
        """The number of the first note at or after the entry."""
        return _place_of(self.notes, entry)

    def before(self, entry: int) -> Rulebook:
        """The rulebook of the entries before this one."""
        place = self.place_of(entry)
        if place == len(self.notes):
            return self
        return Rulebook(self.notes[:place])

    def read(self, entry: int, speaker: str | None, text: str) -> None:
        """Take note of the user's next message, if it sets a rule or may revise one."""
        reading = lasting.Reading(text)
        rule = reading.wording_of_rules()
        repeated = self._numbers.get((speaker, rule))
        quoted = list(reading.rules)
        revises: dict[int, float] = {}
        sentences = [*reading.rules, *reading.statements] if self._rules else []
        for sentence in sentences:
            is_sure = sentence in reading.rules or lasting_cues.tells_of_a_change(sentence.text)
            found = self._revised_by(sentence.text, is_sure=is_sure)
            if repeated is not None:
                found.pop(repeated, None)
            if found:
                quoted.append(sentence)
            for number, plainness in found.items():
                revises[number] = max(plainness, revises.get(number, 0))
        if quoted:
            subject = sorted(lasting.subject_of(rule)) if repeated is None else []
            note = Note(entry, speaker, reading.quote(quoted), rule, reading.has_a_fact, subject, list(revises.items()))
            self._add(note)

    def in_order_of_worth(self, start: int, end: int) -> Iterator[Statement]:
        """The rules between two entries: short ones first, among those the facts, and among those the newest."""
        for worth in sorted(self._by_worth):
            rules = self._by_worth[worth]
            for place in reversed(range(bisect_left(rules, end, key=lambda rule: rule.stated[0].entry))):
                rule = rules[place]
                for note in reversed(_last(rule.stated, tuning.REPEATS_OF_A_RULE, start, end)):
                    yield rule.statement(note, end)

    def _revised_by(self, sentence: str, *, is_sure: bool) -> dict[int, float]:
        """The rules that the sentence may revise, each with how plainly it does.

        In a sentence that `is_sure` to change something, one shared term is enough. A sentence that names no rule, but
        may lift one, is taken to be about the latest.
        """
        subject = lasting.subject_of(sentence)
        numbers = {number for term in subject for number in self._by_term.get(term, [])[-_RULES_OF_A_TERM:]}
        found = {}
        for number in sorted(numbers):
            share = len(subject & self._rules[number].subject) / len(subject)
            if is_sure:
                found[number] = _SURE + share
            elif share >= tuning.REVISING_SHARE:
                found[number] = share
        if found:
            return found
        if lasting_cues.takes_back_any_rule(sentence):
            return {self._latest: 2 * _SURE}
        return {self._latest: _SURE} if lasting_cues.lifts_something(sentence) else {}

    def _add(self, note: Note) -> None:
        self.notes.append(note)
        for number, plainness in note.revises:
            self._rules[number].revised.append(note)
            self._rules[number].plainness[note.entry] = plainness
        if not note.rule:
            return
        number = self._numbers.setdefault((note.speaker, note.rule), len(self._rules))
        if number == len(self._rules):
            rule = _Rule(frozenset(note.subject))
            self._rules.append(rule)
            self._by_worth[len(note.rule) > tuning.LONG_RULE_CHARACTERS, not note.has_a_fact].append(rule)
            for term in note.subject:
                self._by_term[term].append(number)
        self._rules[number].stated.append(note)
        self._latest = number


def _last(notes: list[Note], most: int, start: int, end: int) -> list[Note]:
    """The last few of the notes whose entry is from `start` up to `end`."""
    low = _place_of(notes, start)
    high = _place_of(notes, end)
    return notes[max(low, high - most) : high]


def _place_of(notes: list[Note], entry: int) -> int:
    return bisect_left(notes, (entry,))
