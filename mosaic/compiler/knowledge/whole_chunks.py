"""Chunks that are sent whole. One that overlaps others of its document joins them, and costs only its new text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from mosaic.cutting.overlaps import opening_of, united
from mosaic.values.knowledge import KnowledgeChunk


class Passage(NamedTuple):
    """Whole chunks of one document as one text, or an excerpt of one chunk."""

    chunks: tuple[KnowledgeChunk, ...]
    text: str
    is_whole: bool = True

    @classmethod
    def of(cls, chunk: KnowledgeChunk, excerpt: str | None = None) -> Passage:
        """The passage of one chunk, or of an excerpt of it."""
        if excerpt is None or excerpt == chunk.content.rstrip():
            return cls((chunk,), chunk.content)
        return cls((chunk,), excerpt, is_whole=False)

    def as_sent(self) -> Sequence[KnowledgeChunk]:
        """The passage's chunks, each with the text that is sent of it."""
        return self.chunks if self.is_whole else [replace(self.chunks[0], content=self.text)]


class WholeChunks:
    """The chunks that have been chosen so far, as passages. Chunks are told apart by `id`."""

    def __init__(self, cost_of: Callable[[Passage], int], overlapping: set[int]) -> None:
        self._cost_of = cost_of
        self._overlapping = overlapping
        self.passages: list[Passage] = []
        self.ids: set[int] = set()
        self.cost = 0

    def add(self, chunk: KnowledgeChunk, room: float) -> bool:
        """Add the chunk if all then fit in `room`, and say whether they do."""
        new = Passage.of(chunk)
        absorbed: Sequence[Passage] = ()
        cost = self.cost
        if id(chunk) in self._overlapping:
            new, absorbed = self._joined(new)
            cost -= sum(map(self._cost_of, absorbed))
        cost += self._cost_of(new)
        if cost > room:
            return False
        for old in absorbed:
            self.passages.remove(old)
        self.passages.append(new)
        self.ids.add(id(chunk))
        self.cost = cost
        return True

    def _joined(self, new: Passage) -> tuple[Passage, Sequence[Passage]]:
        """A new passage joined with the chosen ones that it overlaps, and those chosen ones."""
        document = new.chunks[0].document
        absorbed: list[Passage] = []
        for old in reversed(self.passages):
            may_overlap = id(old.chunks[0]) in self._overlapping and old.chunks[0].document == document
            if may_overlap and (text := united(old.text, new.text)):
                new = Passage(old.chunks + new.chunks, text)
                absorbed.insert(0, old)
        return new, absorbed


def overlapping(chunks: Sequence[KnowledgeChunk]) -> set[int]:
    """The ids of the chunks that may be joined: none, unless one starts inside another."""
    everything = "\0".join([chunk.content for chunk in chunks])
    openings = (opening_of(chunk.content) for chunk in chunks)
    if not any(opening and everything.count(opening) > 1 for opening in openings):
        return set()
    return {id(chunk) for chunk in chunks if not chunk.attachments}
