"""Choosing parts of texts, the best first, and writing them verbatim and in order, with a mark for each gap."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from mosaic import tuning
from mosaic.cutting.outline import Outline

MOST_MISSES = 12  # parts or chunks that do not fit, before the search for smaller ones ends
REACH = 1200  # characters; a match brings a paragraph or list of up to this size, and as much again of what follows
STRONG_MATCH = 0.5  # of the best match; a weaker one goes with its whole paragraph or not at all
RIVAL_STRENGTH = 0.9  # matches this good are all sent before any is widened
MOST_RIVALS = 12  # where more match so well, the match says little

GAP = "[...]"

_LEADING_CANDIDATES = 200  # among which rivals are looked for
_SHORTEST_REPEAT = 60  # a shorter sentence may be in two places for a reason


class Shown:
    """What a request has of one document, so that chunks that overlap do not give a sentence twice."""

    def __init__(self) -> None:
        self.whole_texts: list[str] = []
        self._excerpted: dict[tuple[str, ...], Outline] = {}

    def has(self, outline: Outline, number: int) -> bool:
        """Whether another text has shown the part, under the same heading."""
        words = _in_context(outline, number)
        if len(words[0]) < _SHORTEST_REPEAT:
            return False
        if self._excerpted.get(words, outline) is not outline:
            return True
        return any(all(piece in text for piece in words) for text in self.whole_texts)

    def add(self, outline: Outline, number: int) -> None:
        self._excerpted.setdefault(_in_context(outline, number), outline)


class Excerpt:
    """The parts that have been chosen of one text.

    Args:
        outline: The text's outline.
        cost: What a piece of text costs, in characters or in tokens.
        opening_cost: What it costs to send anything of the text, such as its tags.
        shown: What else is sent of the text's document.
    """

    def __init__(
        self, outline: Outline, cost: Callable[[str], int] = len, opening_cost: int = 0, shown: Shown | None = None
    ) -> None:
        self.outline = outline
        self.chosen: set[int] = set()
        self._cost = cost
        self._gap_cost = cost(f" {GAP} ")
        self._opening_cost = opening_cost
        self._shown = shown

    def add(self, numbers: Iterable[int], room: int) -> int | None:
        """Choose these parts with all that they need, and give their cost; or `None` if that is above `room`."""
        wanted = [number for number in numbers if not self.repeats(number)]
        new: set[int] = set()
        cost = 0 if self.chosen else self._opening_cost
        for number in self.outline.with_needs(wanted, self.chosen):
            new.add(number)
            cost += self._cost(self.outline.content(number))
            if cost > room:
                return None
        if not new:
            return 0
        for number in new:  # a new run of parts opens a gap, and one that joins two others closes one
            if number and number - 1 not in new and number - 1 not in self.chosen:
                cost += self._gap_cost
            if number + 1 in self.chosen:
                cost -= self._gap_cost
        if cost > room:
            return None
        self.chosen |= new
        if self._shown:
            for number in new:
                self._shown.add(self.outline, number)
        return cost

    def repeats(self, number: int) -> bool:
        return self._shown is not None and self._shown.has(self.outline, number)

    def runs(self) -> list[tuple[int, int]]:
        """The start and end of each stretch of the text that is sent. White space alone makes no gap."""
        parts, text = self.outline.parts, self.outline.text
        runs: list[tuple[int, int]] = []
        for number in sorted(self.chosen):
            part = parts[number]
            if runs and (part.start == runs[-1][1] or text[runs[-1][1] : part.start].isspace()):
                runs[-1] = (runs[-1][0], part.end)
            else:
                runs.append((part.start, part.end))
        return runs

    def written(self, first_gap: str = GAP) -> str:
        """The chosen parts, with `first_gap` for the first stretch that is left out and a short mark for the others."""
        text = self.outline.text
        pieces: list[str] = []
        mark = first_gap
        written_to = 0
        for start, end in [*self.runs(), (len(text), len(text))]:
            if start > written_to and not text[written_to:start].isspace():
                if mark != GAP and pieces and not pieces[-1].endswith("\n"):
                    pieces.append("\n")
                is_own_line = mark != GAP or not pieces or "\n" in (pieces[-1][-1], text[start - 1])
                pieces.append(f"{mark}\n" if is_own_line else f"{mark} ")
                mark = GAP
            pieces.append(text[start:end])
            written_to = end
        return "".join(pieces).rstrip()


class Candidate(NamedTuple):
    """A part that is worth sending."""

    excerpt: Excerpt
    number: int
    strength: float | None
    """How well it matches the question, up to 1 for the best match. `None` is for a part that only fills the room."""

    @property
    def is_rival(self) -> bool:
        return self.strength is not None and self.strength >= RIVAL_STRENGTH


def choose(candidates: Iterable[Candidate], room: int) -> None:
    """Add the candidates to their excerpts, in order, while they fit in `room`. A match brings its surroundings."""
    # Where several parts answer equally well, as for several products, none may take the room of the others.
    candidates = iter(candidates)
    leading = list(islice(candidates, _LEADING_CANDIDATES))
    rivals = [candidate for candidate in leading if candidate.is_rival]
    for excerpt, number, _ in rivals[:MOST_RIVALS]:
        room -= excerpt.add([number], room) or 0

    misses = 0
    for candidate in chain(leading, candidates):
        excerpt, number, strength = candidate
        is_done = number in excerpt.chosen and not candidate.is_rival
        if is_done or excerpt.repeats(number):
            continue
        choices: Iterable[Sequence[int]] = [[number]]
        if strength is not None:
            choices = _surroundings(excerpt.outline, number, strength)
        for parts in choices:
            cost = excerpt.add(parts, room)
            if cost is not None:
                room -= cost
                break
        else:
            misses += 1
            if misses > MOST_MISSES:
                return


def _surroundings(outline: Outline, number: int, strength: float) -> Iterator[range]:
    """Runs of parts around one, the widest first: its paragraph with what follows in its section, and then less."""
    is_strong = strength >= STRONG_MATCH
    part = outline.parts[number]
    paragraph = outline.paragraphs[part.paragraph]
    if outline.size(paragraph.parts) <= REACH:
        group = _group(outline, part.paragraph)
        first = outline.paragraphs[group[0]].parts.start
        for last in reversed(_following(outline, group[-1], strength)):
            yield range(first, outline.paragraphs[last].parts.stop)
        yield paragraph.parts
    elif part.is_prose:
        yield _nearby(outline, number, paragraph.parts)
    if is_strong and part.is_prose:
        yield range(number, min(number + 2, paragraph.parts.stop))
    if is_strong or not part.is_prose:
        yield range(number, number + 1)


def _group(outline: Outline, paragraph: int) -> range:
    """The paragraphs of a lead-in with its list, if they are short together; or else the paragraph alone."""
    paragraphs = outline.paragraphs
    group = paragraphs[paragraph].group
    first = last = paragraph
    while True:
        if outline.size(range(paragraphs[first].parts.start, paragraphs[last].parts.stop)) > REACH:
            return range(paragraph, paragraph + 1)
        if first and paragraphs[first - 1].group == group:
            first -= 1
        elif last + 1 < len(paragraphs) and paragraphs[last + 1].group == group:
            last += 1
        else:
            return range(first, last + 1)


def _following(outline: Outline, paragraph: int, strength: float) -> range:
    """A paragraph and those that closely follow it under the same heading, where its exceptions usually are."""
    paragraphs = outline.paragraphs
    last = paragraph
    if not outline.has_headings:  # nothing says how far the subject goes on
        takes_next = strength >= RIVAL_STRENGTH and last + 1 < len(paragraphs)
        return range(paragraph, last + 2 if takes_next else last + 1)
    while last + 1 < len(paragraphs) and paragraphs[last + 1].section == paragraphs[paragraph].section:
        following = range(paragraphs[paragraph].parts.stop, paragraphs[last + 1].parts.stop)
        if outline.size(following) > REACH:
            break
        last += 1
    return range(paragraph, last + 1)


def _nearby(outline: Outline, number: int, paragraph: range) -> range:
    """A sentence of a very long paragraph, with the one before it and those that closely follow it."""
    end = min(number + 2, paragraph.stop)
    while end < paragraph.stop and outline.size(range(number + 1, end + 1)) <= tuning.PARAGRAPH_REACH:
        end += 1
    return range(max(number - 1, paragraph.start), end)


def _in_context(outline: Outline, number: int) -> tuple[str, ...]:
    """A part's words, and those of the parts before it that it needs."""
    earlier = [need for need in outline.parts[number].needs if need < number]
    return tuple(outline.content(part).strip() for part in (number, *earlier))
