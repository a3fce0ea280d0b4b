"""The standing rules of a transcript, each with the later messages that change it or take it back."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple, TypeVar

from mosaic import tuning
from mosaic.recall import standing

_RULES_OF_A_TERM, _COMPARED_REVISIONS = 16, 48  # the latest ones, so that a turn's cost stays flat


class Note(NamedTuple):
    """What one message of a user's says about rules. Volumes store these."""

    entry: int
    speaker: str | None
    text: str
    """The sentences that set a rule or revise one."""
    firmness: int
    rule: str
    subject: Sequence[str]
    revises: Sequence[tuple[int, float]]
    """Each rule's number, and how plainly the message is about it."""


Dated = TypeVar("Dated", Note, tuple[int, float, Note])


@dataclass(slots=True)
class _Rule:
    subject: frozenset[str]
    stated: list[Note] = field(default_factory=list)
    revised: list[tuple[int, float, Note]] = field(default_factory=list)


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

    def place_of(self, entry: int) -> int:
        """That of the first note at or after the entry."""
        return bisect_left(self.notes, (entry,))

    def before(self, entry: int) -> Rulebook:
        return self if (place := self.place_of(entry)) == len(self.notes) else Rulebook(self.notes[:place])

    def read(self, entry: int, speaker: str | None, text: str) -> None:
        firmness, rule = standing.rule_in(text)
        parts, revises, own = [rule] if firmness else [], dict[int, float](), self._numbers.get((speaker, rule))
        for sentence in [*parts, *(standing.revisions_in(text) if self._rules else ())]:
            found = {number: share for number, share in self._revised_by(sentence).items() if number != own}
            revises = found | revises
            parts += [sentence] if found and sentence not in rule else []
        if parts:
            subject = sorted(standing.subject_of(rule)) if own is None else []
            quoted = " ... ".join(sorted(parts, key=text.find))
            self._add(Note(entry, speaker, quoted, firmness, rule, subject, list(revises.items())))

    def in_order_of_worth(self, start: int, end: int) -> Iterator[list[Note]]:
        """Short rules before long ones, then the firmest, then the newest, of those between two entries.

        Each is followed by its plainest revision, and then by its latest ones.
        """
        for worth in sorted(self._by_worth):
            rules = self._by_worth[worth]
            for place in reversed(range(bisect_left(rules, end, key=lambda rule: rule.stated[0].entry))):
                for note in reversed(_last(rules[place].stated, tuning.REPEATS_OF_A_RULE, start, end)):
                    later = _last(rules[place].revised, _COMPARED_REVISIONS, note.entry + 1, end)[::-1]
                    chosen = [max(later, key=itemgetter(1)), *later[: tuning.FOLLOWERS]] if later else []
                    yield [note, *map(itemgetter(2), chosen)]

    def _revised_by(self, sentence: str) -> dict[int, float]:
        subject = standing.subject_of(sentence) if len(sentence) <= standing.LONGEST_REVISION else frozenset()
        akin = {number for term in subject for number in self._by_term.get(term, [])[-_RULES_OF_A_TERM:]}
        shares = {number: len(subject & self._rules[number].subject) / len(subject) for number in sorted(akin)}
        found = {number: share for number, share in shares.items() if share >= tuning.REVISING_SHARE}
        return found or dict.fromkeys(self._latest if standing.withdraws_any(sentence) else (), 1.0)

    def _add(self, note: Note) -> None:
        self.notes.append(note)
        for number, share in note.revises:
            self._rules[number].revised.append((note.entry, share, note))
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


def _last(items: list[Dated], most: int, start: int, end: int) -> list[Dated]:
    """The last few of those whose entry is in a range."""
    low, high = (bisect_left(items, entry, key=itemgetter(0)) for entry in (start, end))
    return items[max(low, high - most) : high]
