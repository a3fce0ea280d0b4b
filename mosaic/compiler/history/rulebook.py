"""The standing rules of a transcript, each with the later messages that change it or take it back."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mosaic import tuning
from mosaic.chat.segments import Dump, joined_list
from mosaic.search import cues, standing

_RULES_OF_A_TERM, _COMPARED_REVISIONS = 16, 48  # the latest ones, so that a turn's cost stays flat


class Note(NamedTuple):
    """What one message of a user's says about rules. A rulebook is rebuilt from its notes alone."""

    entry: int
    speaker: str | None
    text: str
    """The sentences that set a rule or revise one."""
    firmness: int
    rule: str
    subject: Sequence[str]
    revises: Sequence[tuple[int, float]]
    """Each rule's number, and how plainly the message is about it."""


@dataclass(slots=True)
class _Rule:
    subject: frozenset[str]
    stated: list[Note] = field(default_factory=list)
    revised: list[Note] = field(default_factory=list)
    plainness: dict[int, float] = field(default_factory=dict)
    """Of each revision, by its entry."""

    def revisions(self, start: int, end: int) -> list[Note]:
        """The plainest, the latest ones, and then the latest on each other part of the rule, which may be a list."""
        later = _last(self.revised, _COMPARED_REVISIONS, start, end)[::-1]
        if not later:
            return []
        chosen, untouched = [max(later, key=lambda note: self.plainness[note.entry])], self.subject
        for place, note in enumerate(later):
            touched = untouched and untouched & standing.subject_of(note.text)
            if place < tuning.FOLLOWERS or (touched and len(chosen) < tuning.MOST_REVISIONS):
                chosen.append(note)
                untouched -= touched
        return chosen


class Rulebook:
    """A rule that its speaker repeats, as a template does with every question, is still one rule."""

    def __init__(self, notes: Iterable[Note] = ()) -> None:
        self.notes: list[Note] = []
        self._rules: list[_Rule] = []
        self._numbers: dict[tuple[str | None, str], int] = {}
        self._by_term: defaultdict[str, list[int]] = defaultdict(list)
        self._by_worth: defaultdict[tuple[bool, int], list[_Rule]] = defaultdict(list)
        self._latest: list[int] = []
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
        firmness, rule = standing.rule_in(text)
        parts, revises, own = [rule] if firmness else [], dict[int, float](), self._numbers.get((speaker, rule))
        for sentence in [*cues.sentences(rule), *(standing.revisions_in(text) if self._rules else ())]:
            found = {number: share for number, share in self._revised_by(sentence).items() if number != own}
            revises = found | revises
            parts += [sentence] if found and sentence not in rule else []
        if parts:
            subject = sorted(standing.subject_of(rule)) if own is None else []
            quoted = " ... ".join(sorted(parts, key=text.find))
            self._add(Note(entry, speaker, quoted, firmness, rule, subject, list(revises.items())))

    def in_order_of_worth(self, start: int, end: int) -> Iterator[list[Note]]:
        """Short rules before long ones, then the firmest, then the newest, of those between two entries.

        Each is followed by its revisions.
        """
        for worth in sorted(self._by_worth):
            rules = self._by_worth[worth]
            for place in reversed(range(bisect_left(rules, end, key=lambda rule: rule.stated[0].entry))):
                for note in reversed(_last(rules[place].stated, tuning.REPEATS_OF_A_RULE, start, end)):
                    yield [note, *rules[place].revisions(note.entry + 1, end)]

    def _revised_by(self, sentence: str) -> dict[int, float]:
        """The rules of whose terms, or of the sentence's, a good part is shared."""
        subject, found = standing.subject_of(sentence), {}
        for number in sorted({n for term in subject for n in self._by_term.get(term, [])[-_RULES_OF_A_TERM:]}):
            own = self._rules[number].subject
            if (shared := len(subject & own)) >= tuning.REVISING_SHARE * min(len(subject), len(own)):
                found[number] = shared / len(subject)
        return found or dict.fromkeys(self._latest if standing.withdraws_any(sentence) else (), 1.0)

    def _add(self, note: Note) -> None:
        self.notes.append(note)
        for number, share in note.revises:
            self._rules[number].revised.append(note)
            self._rules[number].plainness[note.entry] = share
        if not note.firmness:
            return
        number = self._numbers.setdefault((note.speaker, note.rule), len(self._rules))
        if number == len(self._rules):
            self._rules.append(_Rule(frozenset(note.subject)))
            self._by_worth[len(note.rule) > tuning.LONG_RULE_CHARACTERS, -note.firmness].append(self._rules[-1])
            for term in note.subject:
                self._by_term[term].append(number)
        self._rules[number].stated.append(note)
        self._latest = [number]


def _last(notes: list[Note], most: int, start: int, end: int) -> list[Note]:
    """The last few of those whose entry is in a range."""
    low, high = _place_of(notes, start), _place_of(notes, end)
    return notes[max(low, high - most) : high]


def _place_of(notes: list[Note], entry: int) -> int:
    return bisect_left(notes, (entry,))
