"""The parts of a user's message that say that they last, or that may take such a part back, each with its scope."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from mosaic.cutting.sentences import sentences
from mosaic.search import cues, lasting_cues
from mosaic.search.terms import terms

Span = tuple[int, int]

_WHOLE_CHARACTERS = 400  # a message or a paragraph this short is quoted whole, since any of it may limit a rule
_REACH = 1200  # characters to each side of a rule, in which its neighbours and its list are looked for
_LONGEST_REVISION = 160
_GAP = " ... "

_QUOTATION = re.compile(r'"[^"\n]{12,}+"|“[^“”\n]{12,}+”')
_PARAGRAPH_BREAK = re.compile(r"\n[ \t\r]*\n")
_LEADS_A_LIST = re.compile(r":\s*$|\W(?:these|following|some things|a few things)\b", re.IGNORECASE)
_LANGUAGES = """english spanish french german italian portuguese dutch russian polish turkish arabic hindi chinese
    japanese korean swedish ukrainian vietnamese indonesian español inglés francés português inglês français
    anglais deutsch englisch französisch italiano inglese nederlands engels русском английском"""
# The words of each kind count as one subject, since a rule about one is taken back by naming another.
_KINDS = (_LANGUAGES, "vegan vegetarian pescatarian meat", "short long longer brief concise")


class Sentence(NamedTuple):
    """One of the user's own sentences, and where it stands in the message."""

    text: str
    span: Span


class Reading:
    """What one message of a user's says that lasts. Code, quotations and pasted text are not the user's own words."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._own = cues.own_words(text)
        unquoted = _QUOTATION.sub(lambda quoted: "_" * len(quoted[0]), self._own)
        self.rules: list[Sentence] = []
        """The sentences that say that they last, or that state a lasting fact."""
        self.has_a_fact = False
        self.statements: list[Sentence] = []
        """The other short sentences that ask no question. Any of them may take a rule back."""
        for start, end in cues.sentence_spans(unquoted):
            sentence = Sentence(text[start:end], (start, end))
            is_fact = lasting_cues.states_a_lasting_fact(unquoted[start:end])
            if is_fact or lasting_cues.says_that_it_lasts(unquoted[start:end]):
                self.rules.append(sentence)
                self.has_a_fact = self.has_a_fact or is_fact
            elif end - start <= _LONGEST_REVISION and not lasting_cues.is_plain_question(sentence.text):
                self.statements.append(sentence)

    def wording_of_rules(self) -> str:
        """The rules alone, each with any list that it leads into. A rule that is repeated has the same wording."""
        return _GAP.join([self._text[start:end] for start, end in _merged(map(self._with_its_list, self.rules))])

    def quote(self, chosen: Iterable[Sentence]) -> str:
        """The chosen sentences with whatever may limit them: a short message whole, and else the passage of each."""
        if len(self._text) <= _WHOLE_CHARACTERS:
            return self._text
        return _GAP.join(self.passages(chosen))

    def passages(self, chosen: Iterable[Sentence]) -> list[str]:
        """The passages around the chosen sentences, in order. Those that touch are one."""
        return [self._text[start:end].strip() for start, end in _merged(map(self._passage, chosen))]

    def _passage(self, sentence: Sentence) -> Span:
        """The sentence's paragraph if that is short, or else the sentence between its neighbours."""
        start, end = self._with_its_list(sentence)
        first, last = self._paragraph(start, end)
        if last - first > _WHOLE_CHARACTERS:
            first, last = self._with_neighbours(start, end, first, last)
        before = self._own[max(first - _WHOLE_CHARACTERS, 0) : first].rstrip()
        if before.endswith(":"):  # a line such as "For the next three questions:"
            first = max(first - _WHOLE_CHARACTERS, 0) + before.rfind("\n") + 1
        return first, last

    def _paragraph(self, start: int, end: int) -> Span:
        """The paragraph around a span, as far as it lies within reach."""
        first = max(start - _REACH, 0)
        for found in _PARAGRAPH_BREAK.finditer(self._own, first, start):
            first = found.end()
        following = _PARAGRAPH_BREAK.search(self._own, end, end + _REACH)
        return first, following.start() if following else min(end + _REACH, len(self._own))

    def _with_neighbours(self, start: int, end: int, first: int, last: int) -> Span:
        """A span with each short sentence next to it, in the paragraph from `first` up to `last`."""
        spans = [(first + low, first + high) for low, high in sentences(self._own[first:last])]
        own = [number for number, (low, high) in enumerate(spans) if low < end and high > start]
        nearby = spans[max(own[0] - 1, 0) : own[-1] + 2]
        kept = [span for span in nearby if span[1] - span[0] <= _WHOLE_CHARACTERS]
        return min([start, *(low for low, _ in kept)]), max([end, *(high for _, high in kept)])

    def _with_its_list(self, sentence: Sentence) -> Span:
        """A sentence such as "Always follow these rules:" reaches over the lines that follow."""
        start, end = sentence.span
        if not _LEADS_A_LIST.search(sentence.text):
            return start, end
        if len(self._text) <= start + _REACH:
            return start, len(self._text)
        return start, max(self._text.rfind("\n", end, start + _REACH), end)


def passages_to_keep(text: str) -> list[str]:
    """What should outlast the rest of a user's long text: its rules, and then what may take one back."""
    reading = Reading(text)
    changes = [sentence.text for sentence in reading.statements if lasting_cues.tells_of_a_change(sentence.text)]
    return [*reading.passages(reading.rules), *changes]


def outlasts_its_chat(text: str) -> bool:
    """Whether a short message has a rule or a fact that lasts, and says nothing that ties it to its own chat."""
    return len(text) <= _WHOLE_CHARACTERS and bool(Reading(text).rules) and not lasting_cues.names_its_end(text)


def may_revise_a_rule(text: str) -> bool:
    """Whether a short message has a word by which people take a rule back."""
    if len(text) > _WHOLE_CHARACTERS:
        return False
    cued = (lasting_cues.tells_of_a_change, lasting_cues.lifts_something, lasting_cues.takes_back_any_rule)
    return any(has_cue(text) for has_cue in cued)


def subject_of(text: str) -> frozenset[str]:
    """The terms that a rule and its revision are likely to share."""
    subjects = _subjects()
    return frozenset([subjects.get(term, term) for term in terms(text)])


@cache
def _subjects() -> dict[str, str]:
    """For a term, the name of its kind."""
    return {term: kind.split()[0] for kind in _KINDS for term in terms(kind)}


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1] + 2:  # only a space or a paragraph break is between them
            start, earlier_end = merged.pop()
            end = max(end, earlier_end)
        merged.append((start, end))
    return merged
