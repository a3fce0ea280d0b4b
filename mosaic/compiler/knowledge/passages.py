"""Retrieved chunks as the passages of a request: each text once, and excerpts where the whole does not fit."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from mosaic import tuning
from mosaic.basics.allocator import pack
from mosaic.basics.caching import BoundedCache
from mosaic.compiler import wording
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.shorten import cut_to_fit
from mosaic.cutting.excerpts import Costs, Excerpts
from mosaic.cutting.overlaps import opening_of, united
from mosaic.values.knowledge import KnowledgeChunk, best_first
from mosaic.values.messages import Message


class Passage(NamedTuple):
    """Whole chunks of one document as one text, or an excerpt of one chunk."""

    chunks: tuple[KnowledgeChunk, ...]
    text: str
    is_whole: bool = True

    def as_sent(self) -> Sequence[KnowledgeChunk]:
        return self.chunks if self.is_whole else [replace(self.chunks[0], content=self.text)]


class Passages:
    """Those of some chunks. Chunks are chosen one by one, best first, and join the chosen ones that they overlap."""

    def __init__(self, inputs: Inputs, chunks: Sequence[KnowledgeChunk]) -> None:
        self._inputs, self._chunks, self._best = inputs, chunks, best_first(chunks)
        self._overlapping = _overlapping(self._best[: tuning.JOINED_CHUNKS])
        self._costs: dict[int, int] = {}

    def cost(self, passage: Passage) -> int:
        chunk, is_plain = passage.chunks[0], passage.is_whole and len(passage.chunks) == 1
        if is_plain and (known := self._costs.get(id(chunk))):
            return known
        labels = ", ".join([str(len(self._chunks))] * len(passage.chunks))  # no shorter than the real ones
        tokens = self._inputs.count(wording.chunk(chunk, labels, passage.text))
        tokens += self._inputs.meter.message(Message("user", chunk.attachments)) if chunk.attachments else 0
        if is_plain:
            self._costs[id(chunk)] = tokens
        return tokens

    def cost_up_to(self, enough: int) -> int:
        """What all the chunks take, or some figure above `enough`."""
        whole = _Whole(self.cost, self._overlapping)
        for chunk in self._best:
            if whole.add(chunk, math.inf) and whole.cost > enough:
                break
        return whole.cost

    def within(self, room: int) -> list[Passage]:
        """What fits, in the chunks' own order."""
        is_strict = self._inputs.frame.whole_chunks
        whole = self._packed(room, skips=0 if is_strict else tuning.SKIPPED_CHUNKS)
        sent = whole.passages
        if len(whole.ids) < len(self._best) and not is_strict:
            is_plenty = len(whole.passages) >= tuning.PLENTY_OF_CHUNKS
            sent = (not is_plenty and self._excerpted(whole.ids, room)) or self._filled(whole, [], room)
        places = dict(zip(map(id, self._chunks), range(len(self._chunks)), strict=True))
        return sorted(sent, key=lambda passage: places[id(passage.chunks[0])])

    @cached_property
    def candidates(self) -> list[KnowledgeChunk]:
        """Those that excerpts are taken from."""
        best = self._best[: tuning.EXCERPTED_CHUNKS]
        return pack(best, lambda chunk: len(chunk.content), tuning.EXCERPTED_CHARACTERS, skips=len(best))[0]

    @cached_property
    def _excerpts(self) -> Excerpts:
        query, texts = self._inputs.query, [chunk.content for chunk in self.candidates]
        return Excerpts(texts, query, similarities(self._inputs).get(query) or {})

    def _packed(self, room: int, skips: int = tuning.SKIPPED_CHUNKS) -> _Whole:
        whole = _Whole(self.cost, self._overlapping)
        for chunk in self._best:
            if not whole.add(chunk, room) and (skips := skips - 1) < 0:
                break
        return whole

    def _kept_whole(self, fitting: set[int], room: int) -> _Whole:
        """The best chunks, up to a share of the room, and beyond it those that fit and that words cannot judge."""
        matching = {id(self.candidates[n]) for n in self._excerpts.matching if not self.candidates[n].attachments}
        whole, share = _Whole(self.cost, self._overlapping), room * tuning.WHOLE_CHUNKS_SHARE
        whole.add(self._best[0], share if self._excerpts.matching - {0} else room)  # unless no other has a match
        # Tags take a little, so a chunk that only just fails to fit counts as fitting.
        unjudged = self._packed(int(room * tuning.NEARLY_FITTING)).ids - matching - whole.ids
        for chunk in (chunk for chunk in self._best if id(chunk) in unjudged):
            if id(chunk) in fitting or self.cost(_alone(chunk)) <= room / 2:
                whole.add(chunk, room)
        for chunk in (chunk for chunk in self._best if id(chunk) in fitting and id(chunk) not in whole.ids):
            if not whole.add(chunk, share):
                break
        return whole

    def _excerpted(self, fitting: set[int], room: int) -> list[Passage]:
        """Some chunks whole, and sentences of the others."""
        candidates, excerpts = self.candidates, self._excerpts
        if not excerpts.have_a_lead:
            return []
        whole = self._kept_whole(fitting, room)
        others = {n: c.document for n, c in enumerate(candidates) if id(c) not in whole.ids and not c.attachments}
        shown: dict[Hashable, list[str]] = defaultdict(list)
        for passage in whole.passages:
            shown[passage.chunks[0].document].append(passage.text)
        costs, aim = Costs(self._inputs.count, lambda n: self.cost(_part(candidates[n], "."))), room - whole.cost
        while aim > 0:
            chosen = excerpts.choose(others, aim, costs, shown)
            parts = [_part(candidates[number], text) for number, text in chosen.items()]
            if (over := whole.cost + sum(map(self.cost, parts)) - room) <= 0:
                return self._filled(whole, parts, room) if parts else []
            aim -= over + 2
        return []

    def _filled(self, whole: _Whole, excerpts: list[Passage], room: int) -> list[Passage]:
        """Where much room is left, excerpts become whole, and then the best other chunk gives its start and end."""
        parts = {id(part.chunks[0]): part for part in excerpts}
        for chunk in self.candidates if len(whole.passages) + len(parts) < tuning.PLENTY_OF_CHUNKS else ():
            others = sum([self.cost(part) for key, part in parts.items() if key != id(chunk)])
            if id(chunk) not in whole.ids and whole.add(chunk, room - others):
                parts.pop(id(chunk), None)
        unused = room - whole.cost - sum(map(self.cost, parts.values()))
        if unused >= max(tuning.SHORTEST_CHUNK, room * tuning.UNUSED_KNOWLEDGE_SHARE):
            best = next((chunk for chunk in self._best if id(chunk) not in whole.ids and id(chunk) not in parts), None)
            if best and (text := cut_to_fit(best.content, lambda text: self.cost(_part(best, text)), unused)):
                parts[id(best)] = _part(best, text)
        return [*whole.passages, *parts.values()]


class _Whole:
    """Chunks that are sent whole. One that overlaps others of its document joins them, and costs only its new text."""

    def __init__(self, cost_of: Callable[[Passage], int], overlapping: set[int]) -> None:
        self._cost_of, self._overlapping = cost_of, overlapping
        self.passages: list[Passage] = []
        self.ids: set[int] = set()
        self.cost = 0

    def add(self, chunk: KnowledgeChunk, room: float) -> bool:
        """Add the chunk, if all then fit in `room`."""
        new = _alone(chunk)
        new, absorbed = self._joined(new) if id(chunk) in self._overlapping else (new, ())
        cost = self.cost + self._cost_of(new) - (sum(map(self._cost_of, absorbed)) if absorbed else 0)
        if cost > room:
            return False
        for old in absorbed:
            self.passages.remove(old)
        self.passages.append(new)
        self.ids.add(id(chunk))
        self.cost = cost
        return True

    def _joined(self, new: Passage) -> tuple[Passage, Sequence[Passage]]:
        """The passage with those that it overlaps, and these."""
        document, absorbed = new.chunks[0].document, list[Passage]()
        for old in reversed(self.passages):
            is_akin = id(old.chunks[0]) in self._overlapping and old.chunks[0].document == document
            if is_akin and (text := united(old.text, new.text)):
                new, absorbed = Passage(old.chunks + new.chunks, text), [old, *absorbed]
        return new, absorbed


def similarities(inputs: Inputs) -> BoundedCache[str, Mapping[str, float]]:
    """For the latest questions, each sentence's cosine with it, as `prepare` found them."""
    return inputs.state.cache.shared(similarities, lambda: BoundedCache(4))


def _alone(chunk: KnowledgeChunk) -> Passage:
    return Passage((chunk,), chunk.content)


def _part(chunk: KnowledgeChunk, text: str) -> Passage:
    return _alone(chunk) if text == chunk.content.rstrip() else Passage((chunk,), text, is_whole=False)


def _overlapping(chunks: Sequence[KnowledgeChunk]) -> set[int]:
    """The ids of those that may be joined: none, unless one starts inside another."""
    everything = "\0".join([chunk.content for chunk in chunks])
    is_any = any(everything.count(opening) > 1 for chunk in chunks if (opening := opening_of(chunk.content)))
    return {id(chunk) for chunk in chunks if is_any and not chunk.attachments}
