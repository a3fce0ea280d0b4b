"""The pinned section: pinned messages that history does not show whole."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from mosaic.basics.caching import BoundedCache
from mosaic.compiler import wording
from mosaic.compiler.history.quotes import Quote, quoted_lines
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import Section, quote_items
from mosaic.compiler.wire.repair import Entry, presentable
from mosaic.values.blocks import MEDIA_KINDS, kind_of
from mosaic.values.messages import Message, is_blank, memoized

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan


class PinnedSection(Section):
    """Room is required for all of them, so that none depends on where the window is."""

    name = "pinned"
    look = ("P", "#e8a6a0")
    required_as = "pinned messages"

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self._quotes: list[Quote] = []
        self._sent: list[Quote] = []
        history, lens, selection = inputs.state.messages, inputs.lens.messages, inputs.selection
        if not (history.pins or inputs.options.keep_results):
            return
        others = {
            position for position, _ in (*selection.system, *selection.notes, *filter(None, [selection.question]))
        }
        for position, message in sorted((dict(history.pinned()) | self._kept_results()).items()):
            if position not in others and lens.accepts(message) and not is_blank(message):
                shown = presentable(lens.clip_once(message))
                text = wording.quotable(message, shown) or wording.ATTACHED
                self._quotes.append(Quote.of(0, Entry(position, message, shown), 0, text, inputs.meter, whole=True))
        self.required = sum(map(inputs.meter.message, self._messages(self._quotes)))

    @property
    def positions(self) -> set[int]:
        return {quote.position for quote in self._quotes}

    def write(self, layout: Layout) -> int:
        whole = layout.plan.shown_whole() if self._quotes else ()
        self._sent = [quote for quote in self._quotes if quote.position not in whole]
        return sum(map(layout.add, self._messages(self._sent)))

    def excerpted(self, plan: Plan) -> Iterable[int]:
        return [quote.position for quote in self._sent]

    def explain(self, plan: Plan) -> Iterator[Item]:
        return quote_items(self, self._sent, lambda _: "pinned")

    def _kept_results(self) -> dict[int, Message]:
        """The latest result of each distinct call of the tools in `keep_results`, under its tool's name."""
        inputs, latest = self.inputs, {}
        for transcript, first in ((inputs.transcript, inputs.first), (inputs.loop, 0)):
            for entry in (entry for name in inputs.options.keep_results for entry in transcript.by_tool.get(name, ())):
                position, source, shown, _ = transcript.entries[entry]
                if source and entry >= first:
                    call = transcript.call_of(entry, shown)
                    named = memoized(source, PinnedSection, partial(Message.replace, name=call.name))
                    latest[call.name, call.arguments] = position, named
        return dict(latest.values())

    def _messages(self, quotes: list[Quote]) -> list[Message]:
        if not quotes:
            return []
        text = wording.section(wording.PINNED, quoted_lines(quotes)[0])
        media = [block for quote in quotes for block in quote.source.blocks if kind_of(block) in MEDIA_KINDS]
        known = self.inputs.state.cache.shared(PinnedSection, lambda: BoundedCache[Hashable, Message](4))
        key = (text, *(quote.source.id for quote in quotes))
        return [
            known.setdefault(key, lambda: Message("user", [text, *media] if media else text)),
            wording.ACKNOWLEDGEMENT,
        ]
