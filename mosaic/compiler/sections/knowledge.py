"""The knowledge section: this turn's chunks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from types import MappingProxyType
from typing import TYPE_CHECKING

from mosaic import tuning
from mosaic.chat.state import PastTurnUsage
from mosaic.compiler import wording
from mosaic.compiler.knowledge.passages import Passages
from mosaic.compiler.reporting.report import Fate, Item, document_of
from mosaic.compiler.section import NO_TEXT, CountedText, Section, call_before
from mosaic.values.blocks import Block
from mosaic.values.knowledge import KnowledgeChunk

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan


class KnowledgeSection(Section):
    """Chunks in their order, each under a label: its place among those that are sent, from 1."""

    name = "knowledge"
    look = ("K", "#8bd29b")
    share = (0.6, 1.0)
    takes_share = True
    rank = 1

    _sent: Mapping[int, KnowledgeChunk] = MappingProxyType({})
    _used, rendered, overflows = 0, "", False

    def gather(self, plan: Plan, calls: Sequence[int]) -> None:
        state = self.inputs.state
        self._copies = max(self.inputs.marks, 1)
        self._selected = self.inputs.lens.select_knowledge(state)
        self._chunks = _distinct(self._selected)
        self._late: dict[int, list[KnowledgeChunk]] = {}
        if calls and (late := {id(chunk): position for chunk, position in state.knowledge if position > calls[0]}):
            for chunk in self._chunks:
                if (call := call_before(calls, late.get(id(chunk), 0))) is not None:
                    self._late.setdefault(call, []).append(chunk)
            self._chunks = [chunk for chunk in self._chunks if id(chunk) not in late]
        self.passages = Passages(self.inputs, self._chunks) if self._chunks else None
        self.updates = self._stated_late()

    @property
    def sent(self) -> list[KnowledgeChunk]:
        """The chunks that are in the request, as they were sent."""
        return [*self._sent.values(), *(chunk for call in sorted(self._late) for chunk in self._late[call])]

    @property
    def labelled(self) -> dict[int, KnowledgeChunk]:
        """Those that came during the tool loop are numbered after all that could have come with the question."""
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
            most = min(most, self._cost_up_to(room) + room * tuning.UNSEEN_KNOWLEDGE_SHARE)
        wanted = (t.knowledge if choice.top is None else min(t.knowledge, t.largest_chunk * choice.top) for t in turns)
        return [min(tokens * self.inputs.rough_to_real, most) for tokens in wanted]

    def fit(self, plan: Plan, offer: int) -> int:
        if not (passages := self.passages):
            return 0
        room, note = offer // self._copies, ""
        self.overflows = passages.cost_up_to(room) > room
        told = self.inputs.count(wording.chunks_left_out(len(self._chunks))) * self.overflows
        told *= told <= room * tuning.UNUSED_KNOWLEDGE_SHARE and not self.inputs.frame.whole_chunks
        sent, labels = passages.within(room - told), count(1)
        self._sent = {id(old): new for part in sent for old, new in zip(part.chunks, part.as_sent(), strict=True)}
        if told and (missing := len(self._chunks) - len(self._sent)):
            note = wording.chunks_left_out(missing)
        texts = (wording.chunk(p.chunks[0], ", ".join([str(next(labels)) for _ in p.chunks]), p.text) for p in sent)
        self.rendered = "".join(texts) + note
        self._used = (sum(map(passages.cost, sent)) + told * bool(note)) * self._copies
        return self._used

    def text(self, plan: Plan) -> CountedText:
        return NO_TEXT if self.inputs.marks else CountedText(self.rendered, self._used)

    def write(self, layout: Layout) -> int:
        return self._used if self.inputs.marks else 0

    def explain(self, plan: Plan) -> Iterator[Item]:
        inputs, choice = self.inputs, self.inputs.lens.knowledge
        sent = dict(self._sent) | {id(chunk): chunk for chunks in self._late.values() for chunk in chunks}
        chosen, unique = set(map(id, self._selected)), set(map(id, _distinct(self._selected)))
        for chunk in [*self._selected, *(chunk for chunk in inputs.state.chunks if id(chunk) not in chosen)]:
            fate: Fate
            if shown := sent.pop(id(chunk), None):
                fate, reason = ("kept", "") if shown is chunk else ("shortened", "only a part of it fits")
            elif id(chunk) in unique:
                fate, reason = "cut by the budget", "no room after the chunks that rank higher"
            elif id(chunk) in chosen:
                fate, reason = "left out", "a duplicate of another chunk" if chunk.content.strip() else "it is blank"
            else:
                objection = (choice.objection(chunk) or f"not in the top {choice.top}") if choice else None
                fate, reason = "cut by the lens", objection or "the lens selects no knowledge"
            unique.discard(id(chunk))
            label = (document_of(chunk) or chunk.source) + ("" if chunk.score is None else f", score {chunk.score:.3g}")
            tokens = inputs.scaled(inputs.meter.text(wording.chunk(shown or chunk)))
            cut = shown.content if shown and shown is not chunk else None
            yield Item(self.name, label, fate, reason, tokens, chunk.content, cut)

    def _stated_late(self) -> dict[int, str]:
        labels = count(len(self._chunks) + 1)
        return {
            call: "".join([wording.chunk(c, next(labels)) for c in self._late[call]]) for call in sorted(self._late)
        }

    def _cost_up_to(self, enough: int) -> int:
        return self.passages.cost_up_to(enough) if self.passages else 0


def _distinct(chunks: Sequence[KnowledgeChunk]) -> list[KnowledgeChunk]:
    """The first of each text; none that is blank."""
    keys = [(chunk.content, str(chunk.attachments)) if chunk.attachments else chunk.content.strip() for chunk in chunks]
    first = dict(zip(reversed(keys), reversed(chunks), strict=True))
    return [first[key] for key in dict.fromkeys(keys) if key]
