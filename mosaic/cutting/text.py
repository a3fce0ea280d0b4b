"""One text, shortened to a size or reduced to one line."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, takewhile

from mosaic import tuning
from mosaic.cutting import identifiers, salience
from mosaic.cutting.excerpt import Candidate, Excerpt, choose
from mosaic.cutting.outline import Outline
from mosaic.cutting.relevance import Focus, best_matches
from mosaic.cutting.sentences import paragraphs, spans
from mosaic.values.text import character_boundary, one_line

DOCUMENT_SHARE = 0.5  # of prose, that makes a tool's result a document and not a log
SALIENCE_IN_DOCUMENTS = 0.3  # the weight of a document's ends and errors, beside the words of the task

GapWording = Callable[[int, str], str]
"""Words the first gap of a text, given the number of characters and the identifiers that are left out."""

_LONGEST_FIRST_SENTENCE = 2  # times the size of an opening
_SENTENCE_LOOKAHEAD = 300  # characters, to tell where a sentence ends


class Cutter:
    """A text whose parts are ranked once, to be cut to any size. Make one with `of_output` or `of_message`."""

    def __init__(self, outline: Outline, scores: list[float], matches: dict[int, float], *, is_output: bool) -> None:
        self._outline = outline
        self._scores = scores
        self._matches = matches
        self._is_output = is_output
        self._best_first = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)

    @classmethod
    def of_output(cls, text: str, focus: Focus | None, *, is_quick: bool = False) -> Cutter:
        """For a tool's result. A document keeps what bears on the task, and a log or code what stands out.

        `is_quick` treats a document as a log, whose words need no analysis.
        """
        outline = Outline(text)
        scores = salience.by_form(outline)
        prose = sum([part.end - part.start for part in outline.parts if part.is_prose])
        is_document = len(text) * DOCUMENT_SHARE <= prose
        if focus and is_document and not is_quick:
            found = best_matches({0: outline}, focus, {})
            relevance = {match.number: match.score for match in found}
            matches = {match.number: match.strength for match in found if match.strength > 0}
            errors = salience.by_words(outline, ())
            for number, score in enumerate(scores):
                if score > tuning.FILLER_WEIGHT:
                    standing_out = score + errors.get(number, 0)
                    scores[number] = relevance.get(number, 0) + SALIENCE_IN_DOCUMENTS * standing_out
        else:
            gains = salience.by_words(outline, salience.words_of(focus))
            for number, gain in gains.items():
                scores[number] += gain
            best = max(gains.values(), default=1)
            matches = {n: gain / best for n, gain in gains.items() if gain >= 1 and outline.parts[n].is_prose}
        return cls(outline, scores, matches, is_output=True)

    @classmethod
    def of_message(cls, text: str, keeping: Sequence[str] = (), *, keeps_code_whole: bool = False) -> Cutter:
        """For a message or a summary, which keeps the sentences in `keeping`, and then its start and its end."""
        outline = Outline(text)
        if keeps_code_whole:
            outline.keep_code_whole()
        scores = salience.by_position(outline)
        for rank, sentence in enumerate(keeping):
            for number in _parts_of(outline, sentence):
                scores[number] = max(scores[number], 1 - (rank + 1) / 1000)
        return cls(outline, scores, {}, is_output=False)

    def within(self, size: int, gap: GapWording) -> str:
        """The best parts in about `size` characters, in their order, with a mark for each gap."""
        text = self._outline.text
        found = identifiers.in_text(text) if self._is_output else []
        spared = min(int(size * tuning.IDENTIFIERS_SHARE), sum([len(identifier.value) + 2 for identifier in found]))
        if self._is_one_plain_line():
            head, tail = ends(text, size - spared)
            unseen = identifiers.listed(found, spared, head + tail)
            return f"{head}\n{gap(len(text) - len(head) - len(tail), unseen)}\n{tail}"
        excerpt = self._excerpt(self._best_first, size - spared)
        kept = "".join([text[start:end] for start, end in excerpt.runs()])
        return excerpt.written(gap(len(text) - len(kept), identifiers.listed(found, spared, kept)))

    def excerpt(self, size: int) -> str:
        """The best parts in about `size` characters, with only short marks for the gaps. It is empty if none fits."""
        excerpt = self._excerpt(self._best_first, size)
        return excerpt.written() if excerpt.chosen else ""

    def gist(self, size: int) -> str:
        """The very best parts, as one line of at most about `size` characters. It is empty if no sentence fits."""
        outline = self._outline
        worthwhile = takewhile(lambda number: self._scores[number] > tuning.FILLER_WEIGHT, self._best_first)
        pieces = [outline.text[start:end] for start, end in self._excerpt(worthwhile, size).runs()]
        if not pieces and self._best_first and not outline.parts[self._best_first[0]].is_prose:
            pieces = [f"{ends(outline.content(self._best_first[0]), size)[0]}..."]
        return " ... ".join(dict.fromkeys(filter(None, map(_as_one_line, pieces))))

    def _excerpt(self, numbers: Iterable[int], size: int) -> Excerpt:
        excerpt = Excerpt(self._outline)
        choose((Candidate(excerpt, number, self._matches.get(number)) for number in numbers), size)
        return excerpt

    def _is_one_plain_line(self) -> bool:
        """Whether the text has no lines, no sentences and nothing that stands out, so that any place will do."""
        if "\n" in self._outline.text or max(self._scores, default=0) > 1:
            return False
        return not any(part.is_prose for part in self._outline.parts)


def opening(text: str, size: int) -> str:
    """The start of a text as one line of about `size` characters: whole sentences, or a piece of what is no prose.

    The first sentence may be somewhat longer than `size`. If it is far longer, the line is empty.
    """
    most = int(size * _LONGEST_FIRST_SENTENCE)
    if len(text) <= size:
        return one_line(text, size + 3)
    sample = text[: most + _SENTENCE_LOOKAHEAD]
    found = list(spans(sample, *next(paragraphs(sample, 0, len(sample)))))
    if not found[0].is_prose:
        return one_line(text, size)
    end = max([span.end for span in found if span.end <= size], default=found[0].end)
    if end > most:
        return ""
    line = one_line(text[:end], most + 3)
    return f"{line} ..." if text[end:].strip() else line


def ends(text: str, size: int) -> tuple[str, str]:
    """The first and the last characters of a text that is no prose, at most `size` together."""
    head = character_boundary(text, round(size * tuning.SHORTENED_HEAD_SHARE))
    tail = character_boundary(text, len(text) - int(size * (1 - tuning.SHORTENED_HEAD_SHARE)))
    return text[:head], text[tail:]


def _parts_of(outline: Outline, sentence: str) -> Iterator[int]:
    """The numbers of the parts that a sentence of the text lies in."""
    start = outline.text.find(sentence)
    for number, part in enumerate(outline.parts if start >= 0 else ()):
        if part.start < start + len(sentence) and start < part.end:
            yield number


def _as_one_line(text: str) -> str:
    """A word that comes several times in a row, as in a progress bar, is given once."""
    lines = (" ".join(word for word, _ in groupby(line.split())) for line in text.splitlines())
    return " ".join(filter(None, lines))
