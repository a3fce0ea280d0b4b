"""Retrieved chunks as the passages of a request: each text once, and excerpts where the whole does not fit."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from itertools import chain

from mosaic import tuning
from mosaic.basics.allocator import pack
from mosaic.basics.caching import BoundedCache
from mosaic.compiler import wording
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.knowledge.whole_chunks import Passage, WholeChunks, overlapping
from mosaic.compiler.shorten import cut_to_fit
from mosaic.cutting.excerpt import GAP, MOST_MISSES, Candidate, Excerpt, Shown, choose
from mosaic.cutting.outline import Outline
from mosaic.cutting.relevance import Focus, Match, best_matches
from mosaic.search.focus import focus_on
from mosaic.values.knowledge import KnowledgeChunk, best_first
from mosaic.values.messages import Message

SHORTEST_CHUNK = 80  # tokens; less unused room than this is not filled with a chunk's start and end
LEADING_CHUNKS = 24  # the best ones, which are checked for overlaps, and which sentences are taken from
WHOLE_CHUNKS_SHARE = 0.6  # for the best chunks, whole; a question of two steps needs more than matching sentences
NEARLY_FITTING = 1.1  # of the room, since tags take about a tenth

# Each step of a tool loop, and often the next question, cuts the same chunks again.
_outlines: BoundedCache[str, Outline] = BoundedCache(tuning.EXCERPTED_CHARACTERS)


class Passages:
    """The passages that some chunks can give. Chunks are chosen one by one, the best first."""

    def __init__(self, inputs: Inputs, chunks: Sequence[KnowledgeChunk]) -> None:
        self._inputs = inputs
        self._chunks = chunks
        self._best = best_first(chunks)
        self._overlapping = overlapping(self._best[:LEADING_CHUNKS])
        self._whole_costs: dict[int, int] = {}  # by the id of a chunk

    def cost(self, passage: Passage) -> int:
        """The tokens of a passage with its tags and attachments."""
        chunk = passage.chunks[0]
        is_one_whole_chunk = passage.is_whole and len(passage.chunks) == 1
        if is_one_whole_chunk and id(chunk) in self._whole_costs:
            return self._whole_costs[id(chunk)]
        labels = ", ".join([str(len(self._chunks))] * len(passage.chunks))  # no shorter than the real ones
        tokens = self._inputs.count(wording.chunk(chunk, labels, passage.text))
        if chunk.attachments:
            tokens += self._inputs.meter.message(Message("user", chunk.attachments))
        if is_one_whole_chunk:
            self._whole_costs[id(chunk)] = tokens
        return tokens

    def cost_up_to(self, enough: int) -> int:
        """What all the chunks take, or some figure above `enough`."""
        whole = self._none_yet()
        for chunk in self._best:
            whole.add(chunk, math.inf)
            if whole.cost > enough:
                break
        return whole.cost

    def within(self, room: int) -> list[Passage]:
        """What fits in `room`, in the chunks' own order."""
        is_in_order = self._inputs.frame.whole_chunks
        fitting = self._packed(room, skips=0 if is_in_order else MOST_MISSES)
        sent = fitting.passages
        if len(fitting.ids) < len(self._best) and self._inputs.options.excerpts and not is_in_order:
            sent = self._with_excerpts(fitting, room) or self._filled(fitting, [], room)
        places = {id(chunk): place for place, chunk in enumerate(self._chunks)}
        return sorted(sent, key=lambda passage: places[id(passage.chunks[0])])

    @cached_property
    def candidates(self) -> list[KnowledgeChunk]:
        """The chunks that excerpts are taken from: the best one however long it is, and those after it that fit."""
        best, *others = self._best[:LEADING_CHUNKS]
        fitting, _ = pack(others, lambda chunk: len(chunk.content), tuning.EXCERPTED_CHARACTERS, skips=len(others))
        return [best, *fitting]

    @cached_property
    def _focus(self) -> Focus:
        return focus_on(self._inputs.query, self._best[0].content)

    @cached_property
    def _asked(self) -> set[str]:
        return set(self._focus.terms_of(self._focus.question))

    @cached_property
    def _similarity(self) -> Mapping[str, float]:
        return similarities(self._inputs).get(self._inputs.query) or {}

    def _none_yet(self) -> WholeChunks:
        return WholeChunks(self.cost, self._overlapping)

    def _packed(self, room: int, skips: int = MOST_MISSES) -> WholeChunks:
        """The best chunks that fit whole, passing over up to `skips` that do not."""
        whole = self._none_yet()
        for chunk in self._best:
            if not whole.add(chunk, room):
                skips -= 1
                if skips < 0:
                    break
        return whole

    def _with_excerpts(self, fitting: WholeChunks, room: int) -> list[Passage]:
        """Some chunks whole and excerpts of the others; or nothing, if excerpts would not help."""
        if len(fitting.passages) >= LEADING_CHUNKS:
            return []
        if not (self._similarity or any(map(self._can_be_judged, self.candidates))):
            return []
        whole = self._kept_whole(fitting.ids, room)
        outlines = {
            rank: _outline_of(chunk.content)
            for rank, chunk in enumerate(self.candidates)
            if id(chunk) not in whole.ids and not chunk.attachments
        }
        matches = best_matches(outlines, self._focus, self._similarity)
        aim = room - whole.cost
        while aim > 0:  # the parts' counts only nearly add up to their excerpt's
            excerpts = self._excerpts(whole, outlines, matches, aim)
            excess = whole.cost + sum(map(self.cost, excerpts)) - room
            if excess <= 0:
                return self._filled(whole, excerpts, room) if excerpts else []
            aim -= excess + 2
        return []

    def _kept_whole(self, fitting: set[int], room: int) -> WholeChunks:
        """The best chunks, up to a share of the room, and beyond it those that fit and that words cannot judge."""
        share = room * WHOLE_CHUNKS_SHARE
        whole = self._none_yet()
        has_rivals = any(map(self._can_be_judged, self.candidates[1:]))
        whole.add(self._best[0], share if has_rivals else room)

        # Tags take a little, so a chunk that only just fails to fit counts as fitting.
        nearly_fitting = self._packed(int(room * NEARLY_FITTING)).ids - whole.ids
        for chunk in self._best:
            if id(chunk) in nearly_fitting and not self._can_be_judged(chunk):
                whole.add(chunk, room)
        for chunk in self._best:
            if id(chunk) in fitting and id(chunk) not in whole.ids and not whole.add(chunk, share):
                break
        return whole

    def _can_be_judged(self, chunk: KnowledgeChunk) -> bool:
        """Whether words can tell which part of a chunk matters: it is only text, and has a term of the question."""
        terms = chain.from_iterable(map(self._focus.terms_of, chunk.content.splitlines()))  # read up to the first match
        return not chunk.attachments and not self._asked.isdisjoint(terms)

    def _excerpts(
        self, whole: WholeChunks, outlines: Mapping[int, Outline], matches: Sequence[Match], room: int
    ) -> list[Passage]:
        """Excerpts with the best of the matches, in about `room` tokens. They repeat nothing that is sent `whole`."""
        shown: dict[Hashable, Shown] = defaultdict(Shown)
        for passage in whole.passages:
            shown[passage.chunks[0].document].whole_texts.append(passage.text)
        excerpts: dict[int, Excerpt] = {}

        def candidate(match: Match) -> Candidate:
            if match.document not in excerpts:
                chunk = self.candidates[match.document]
                tags = self.cost(Passage.of(chunk, GAP))
                outline = outlines[match.document]
                excerpts[match.document] = Excerpt(outline, self._inputs.count, tags, shown[chunk.document])
            return Candidate(excerpts[match.document], match.number, match.strength)

        choose(map(candidate, matches), room)
        return [
            Passage.of(self.candidates[rank], excerpt.written())
            for rank, excerpt in sorted(excerpts.items())
            if excerpt.chosen
        ]

    def _filled(self, whole: WholeChunks, excerpts: list[Passage], room: int) -> list[Passage]:
        """Where much room is left, excerpts become whole, and then the best other chunk gives its start and end."""
        partial = {id(excerpt.chunks[0]): excerpt for excerpt in excerpts}
        if len(whole.passages) + len(partial) < LEADING_CHUNKS:
            for chunk in self.candidates:
                others = sum([self.cost(excerpt) for key, excerpt in partial.items() if key != id(chunk)])
                if id(chunk) not in whole.ids and whole.add(chunk, room - others):
                    partial.pop(id(chunk), None)
        sent = [*whole.passages, *partial.values()]

        unused = room - whole.cost - sum(map(self.cost, partial.values()))
        if unused < max(SHORTEST_CHUNK, room * tuning.UNUSED_KNOWLEDGE_SHARE):
            return sent
        best = next((chunk for chunk in self._best if id(chunk) not in whole.ids and id(chunk) not in partial), None)
        if best and (text := cut_to_fit(best.content, lambda text: self.cost(Passage.of(best, text)), unused)):
            sent.append(Passage.of(best, text))
        return sent


def _outline_of(text: str) -> Outline:
    return _outlines.get(text) or _outlines.put(text, Outline(text), len(text))


def similarities(inputs: Inputs) -> BoundedCache[str, Mapping[str, float]]:
    """For each of the latest questions, its cosine with each sentence, as `prepare` found them."""
    return inputs.state.cache.shared(similarities, lambda: BoundedCache(4))
