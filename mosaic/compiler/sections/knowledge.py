"""The knowledge section: this turn's chunks."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import count
from types import MappingProxyType
from typing import TYPE_CHECKING

from mosaic import tuning
from mosaic.chat.state import PastTurnUsage
from mosaic.compiler import wording
from mosaic.compiler.knowledge.passages import Passages
from mosaic.compiler.knowledge.whole_chunks import Passage
from mosaic.compiler.reporting.report import Fate, Item, document_of
from mosaic.compiler.section import NO_TEXT, CountedText, Section, call_before
from mosaic.values.blocks import Block
from mosaic.values.knowledge import KnowledgeChunk

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan

UNSEEN_KNOWLEDGE_SHARE = 0.25  # allowed for an earlier turn's chunks that may have passed the lens's conditions


class KnowledgeSection(Section):
    """Chunks in their order, each under a label: its place among those that are sent, from 1."""

    name = "knowledge"
    look = ("K", "#8bd29b")
    share = (0.6, 1.0)
    takes_share = True
    rank = 1

    _sent: Mapping[int, KnowledgeChunk] = MappingProxyType({})
    """Each chunk that goes with the question, as it is sent, by the id of the whole chunk."""
    _used = 0
    rendered = ""
    overflows = False

    def gather(self, plan: Plan, calls: Sequence[int]) -> None:
        state = self.inputs.state
        self._copies = max(self.inputs.marks, 1)
        self._selected = self.inputs.lens.select_knowledge(state)
        self._chunks = _distinct(self._selected)
        self._late: dict[int, list[KnowledgeChunk]] = {}  # those that came during the tool loop, by the call before
        if calls:
            self._set_late_aside(calls)
        self.passages = Passages(self.inputs, self._chunks) if self._chunks else None
        self.updates = self._stated_late()

    @property
    def sent(self) -> list[KnowledgeChunk]:
        """The chunks that are in the request, as they were sent."""
        return [*self._sent.values(), *(chunk for call in sorted(self._late) for chunk in self._late[call])]

    @property
    def labelled(self) -> dict[int, KnowledgeChunk]:
        """The sent chunks by label. A tool loop's are numbered after all that could have come with the question."""
        late = self.sent[len(self._sent) :]
        return dict(enumerate(self._sent.values(), 1)) | dict(enumerate(late, len(self._chunks) + 1))

    @property
    def left_out(self) -> list[KnowledgeChunk]:
        return [chunk for chunk in self._chunks if id(chunk) not in self._sent]

    def attachments(self) -> list[Block]:
        return [block for chunk in self._sent.values() for block in chunk.attachments]

    def need(self, enough: int) -> int:
        return self._copies * self._cost_up_to(enough)

    def past_needs(self, turns: Sequence[PastTurnUsage], room: int) -> list[float] | None:
        if (choice := self.inputs.lens.knowledge) is None:
            return None
        most = room * self.shares()[0]
        if choice.sources is not None or choice.min_score is not None or choice.where:
            most = min(most, self._cost_up_to(room) + room * UNSEEN_KNOWLEDGE_SHARE)
        needs = []
        for turn in turns:
            tokens = turn.knowledge
            if choice.top is not None:
                tokens = min(tokens, turn.largest_chunk * choice.top)
            needs.append(min(tokens * self.inputs.rough_to_real, most))
        return needs

    def fit(self, plan: Plan, offer: int) -> int:
        if not self.passages:
            return 0
        room = offer // self._copies
        self.overflows = self.passages.cost_up_to(room) > room
        note_tokens = self._room_for_note(room)
        sent = self.passages.within(room - note_tokens)
        self._sent = {}
        for passage in sent:
            self._sent.update(zip(map(id, passage.chunks), passage.as_sent(), strict=True))

        self.rendered = _written(sent)
        tokens = sum(map(self.passages.cost, sent))
        missing = len(self._chunks) - len(self._sent)
        if note_tokens and missing:
            self.rendered += wording.chunks_left_out(missing)
            tokens += note_tokens
        self._used = tokens * self._copies
        return self._used

    def text(self, plan: Plan) -> CountedText:
        return NO_TEXT if self.inputs.marks else CountedText(self.rendered, self._used)

    def write(self, layout: Layout) -> int:
        return self._used if self.inputs.marks else 0

    def explain(self, plan: Plan) -> Iterator[Item]:
        sent = dict(self._sent) | {id(chunk): chunk for chunks in self._late.values() for chunk in chunks}
        distinct = set(map(id, _distinct(self._selected)))
        for chunk in self._selected:
            shown = sent.pop(id(chunk), None)
            if shown is chunk:
                yield self._item(chunk, "kept", "")
            elif shown is not None:
                yield self._item(chunk, "shortened", "only a part of it fits", shown)
            elif id(chunk) in distinct:
                yield self._item(chunk, "cut by the budget", "no room after the chunks that rank higher")
            elif chunk.content.strip():
                yield self._item(chunk, "left out", "a duplicate of another chunk")
            else:
                yield self._item(chunk, "left out", "it is blank")
            distinct.discard(id(chunk))  # the same object may have been added twice
        selected = set(map(id, self._selected))
        for chunk in self.inputs.state.chunks:
            if id(chunk) not in selected:
                yield self._item(chunk, "cut by the lens", self._why_not_selected(chunk))

    def _item(self, chunk: KnowledgeChunk, fate: Fate, reason: str, excerpt: KnowledgeChunk | None = None) -> Item:
        label = document_of(chunk) or chunk.source
        if chunk.score is not None:
            label += f", score {chunk.score:.3g}"
        tokens = self.inputs.scaled(self.inputs.meter.text(wording.chunk(excerpt or chunk)))
        return Item(self.name, label, fate, reason, tokens, chunk.content, excerpt.content if excerpt else None)

    def _why_not_selected(self, chunk: KnowledgeChunk) -> str:
        choice = self.inputs.lens.knowledge
        if not choice:
            return "the lens selects no knowledge"
        return choice.objection(chunk) or f"not in the top {choice.top}"

    def _set_late_aside(self, calls: Sequence[int]) -> None:
        """Move the chunks that were added after the loop's first call to `_late`."""
        added_at = {id(chunk): position for chunk, position in self.inputs.state.knowledge if position > calls[0]}
        for chunk in self._chunks:
            call = call_before(calls, added_at[id(chunk)]) if id(chunk) in added_at else None
            if call is not None:
                self._late.setdefault(call, []).append(chunk)
        self._chunks = [chunk for chunk in self._chunks if id(chunk) not in added_at]

    def _stated_late(self) -> dict[int, str]:
        """The text of the chunks that came during the tool loop, by the call that they follow."""
        labels = count(len(self._chunks) + 1)
        stated = {}
        for call in sorted(self._late):
            stated[call] = "".join([wording.chunk(chunk, next(labels)) for chunk in self._late[call]])
        return stated

    def _room_for_note(self, room: int) -> int:
        """The tokens to spare for saying how many chunks are left out; 0 if that is needless or too dear."""
        if not self.overflows or self.inputs.frame.whole_chunks:
            return 0
        tokens = self.inputs.count(wording.chunks_left_out(len(self._chunks)))
        return tokens if tokens <= room * tuning.UNUSED_KNOWLEDGE_SHARE else 0

    def _cost_up_to(self, enough: int) -> int:
        return self.passages.cost_up_to(enough) if self.passages else 0


def _written(passages: Sequence[Passage]) -> str:
    """The passages in their tags, with a label for each of their chunks."""
    numbers = count(1)
    texts = []
    for passage in passages:
        labels = ", ".join([str(next(numbers)) for _ in passage.chunks])
        texts.append(wording.chunk(passage.chunks[0], labels, passage.text))
    return "".join(texts)


def _distinct(chunks: Sequence[KnowledgeChunk]) -> list[KnowledgeChunk]:
    """The first chunk with each text, and none that is blank."""
    first: dict[Hashable, KnowledgeChunk] = {}
    for chunk in chunks:
        key = (chunk.content, str(chunk.attachments)) if chunk.attachments else chunk.content.strip()
        if key:
            first.setdefault(key, chunk)
    return list(first.values())
