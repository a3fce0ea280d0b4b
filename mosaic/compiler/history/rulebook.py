"""The rules of a transcript: messages that say that they last, each with the later ones that may take it back."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mosaic import tuning
from mosaic.chat.segments import Dump
from mosaic.compiler.history.rule_notes import Note, Notes
from mosaic.search import lasting, lasting_cues

REPEATS_OF_A_RULE = 2  # "He is allergic to nuts" may be said of two people; more is a template's wording
REVISING_SHARE = 0.3  # of a sentence's terms or of a rule's, that both must have for one to revise the other
MOST_REVISIONS = 8  # that are sent with one message of rules

# Only the latest ones are looked at, so that a turn's cost stays flat.
_RULES_OF_A_TERM = 16
_COMPARED_REVISIONS = 48

_SURE = 1.0  # added to a revision's plainness if it has a word of change, so that it outranks any that has none


class Statement(NamedTuple):
    """A rule as it was stated once. It is sent with all of its `needed` revisions, or not at all."""

    note: Note
    needed: list[Note]
    further: list[Note]
    """The next plainest messages that may revise it, which are sent if there is room."""


@dataclass(slots=True)
class _Rule:
    number: int
    subject: frozenset[str]
    stated: list[Note] = field(default_factory=list)
    _touched: dict[int, frozenset[str]] = field(default_factory=dict)

    def statement(self, note: Note, end: int, notes: Notes) -> Statement:
        """It needs its plainest revision before entry `end`, and the latest on each other part, as it may be a list."""
        later = notes.revisions(self.number, _COMPARED_REVISIONS, note.entry + 1, end)
        if not later:
            return Statement(note, [], [])
        plainest, *others = sorted(later, key=later.__getitem__, reverse=True)
        needed = [plainest]
        untouched = self.subject - self._touched_by(plainest, notes)
        for entry, plainness in later.items():
            if not untouched or len(needed) == MOST_REVISIONS:
                break
            if plainness >= _SURE and (touched := untouched & self._touched_by(entry, notes)):
                needed.append(entry)
                untouched -= touched
        return Statement(note, list(map(notes.on, needed)), list(map(notes.on, others[: tuning.FOLLOWERS])))

    def _touched_by(self, entry: int, notes: Notes) -> frozenset[str]:
        """The terms of this rule's subject that the revision at an entry has too."""
        if entry not in self._touched:
            self._touched[entry] = self.subject & lasting.subject_of(notes.on(entry).text)
        return self._touched[entry]


class Rulebook:
    """A rule that its speaker repeats, as a template does with every question, is still one rule."""

    def __init__(self, notes: Notes | None = None) -> None:
        self._notes = notes or Notes()
        self._rules: list[_Rule] = []
        self._numbers: dict[tuple[str | None, str], int] = {}
        self._by_term: defaultdict[str, list[int]] = defaultdict(list)
        self._by_has_a_fact: defaultdict[bool, list[_Rule]] = defaultdict(list)
        self._latest = 0
        for note in self._notes.stating_a_rule():
            self._add_rule(note)

    def dump(self, first: int, stop: int) -> Dump:
        """The notes on the entries from `first` up to `stop`."""
        return self._notes.dump(first, stop)

    @classmethod
    def load(cls, dumps: Sequence[Dump]) -> Rulebook:
        """The rulebook of adjacent dumps."""
        return cls(Notes.load(dumps))

    def place_of(self, entry: int) -> int:
        """The number of the first note at or after the entry."""
        return self._notes.place_of(entry)

    def before(self, entry: int) -> Rulebook:
        """The rulebook of the entries before this one."""
        if self.place_of(entry) == len(self._notes):
            return self
        return Rulebook(self._notes.before(entry))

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
            note = Note(entry, speaker, reading.quote(quoted), rule, reading.has_a_fact, subject)
            self._notes.add(note, revises)
            if rule:
                self._add_rule(note)

    def in_order_of_worth(self, start: int, end: int) -> Iterator[Statement]:
        """The rules between two entries: the facts first, and of each kind the newest first."""
        for rules in (self._by_has_a_fact[True], self._by_has_a_fact[False]):
            for place in reversed(range(bisect_left(rules, end, key=lambda rule: rule.stated[0].entry))):
                rule = rules[place]
                for note in reversed(_last(rule.stated, REPEATS_OF_A_RULE, start, end)):
                    yield rule.statement(note, end, self._notes)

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
            elif share >= REVISING_SHARE:
                found[number] = share
        if found:
            return found
        if lasting_cues.takes_back_any_rule(sentence):
            return {self._latest: 2 * _SURE}
        return {self._latest: _SURE} if lasting_cues.lifts_something(sentence) else {}

    def _add_rule(self, note: Note) -> None:
        number = self._numbers.setdefault((note.speaker, note.rule), len(self._rules))
        if number == len(self._rules):
            rule = _Rule(number, frozenset(note.subject))
            self._rules.append(rule)
            self._by_has_a_fact[note.has_a_fact].append(rule)
            for term in note.subject:
                self._by_term[term].append(number)
        self._rules[number].stated.append(note)
        self._latest = number


def _last(notes: list[Note], most: int, start: int, end: int) -> list[Note]:
    """The last few of the notes whose entry is from `start` up to `end`."""
    low = bisect_left(notes, (start,))
    high = bisect_left(notes, (end,))
    return notes[max(low, high - most) : high]
