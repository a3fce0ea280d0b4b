"""The pinned section: pinned messages, and kept results, that history does not show whole."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from mosaic import tuning
from mosaic.basics.caching import BoundedCache
from mosaic.compiler import wording
from mosaic.compiler.history.quotes import Quote, has_dates, quoted_lines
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
        if inputs.state.messages.pins or inputs.options.keep_results:
            self._quotes = self._all_quotes()
            self.required = sum(map(inputs.meter.message, self._messages(self._quotes)))

    @property
    def positions(self) -> set[int]:
        return {quote.position for quote in self._quotes}

    @property
    def has_unselected(self) -> bool:
        """Whether any is older than what the lens selects, and so is quoted however much room there is."""
        selection = self.inputs.selection
        return any(q.position not in selection.history and q.position not in selection.loop for q in self._quotes)

    def write(self, layout: Layout) -> int:
        return sum(map(layout.add, self._messages(self._sent(layout.plan))))

    def excerpted(self, plan: Plan) -> Iterable[int]:
        return [quote.position for quote in self._sent(plan)]

    def shows_dates(self, plan: Plan) -> bool:
        return has_dates(self._sent(plan))

    def explain(self, plan: Plan) -> Iterator[Item]:
        return quote_items(self, self._sent(plan), lambda _: "pinned")

    def _sent(self, plan: Plan) -> list[Quote]:
        if not self._quotes:
            return []
        whole = plan.shown_whole()
        return [quote for quote in self._quotes if quote.position not in whole]

    def _all_quotes(self) -> list[Quote]:
        inputs = self.inputs
        lens = inputs.lens.messages
        always_sent = {position for position, _ in (*inputs.selection.system, *inputs.selection.notes)} | {inputs.asked}
        quotes = []
        for position, message in sorted((dict(inputs.state.messages.pinned()) | self._kept_results()).items()):
            if position in always_sent or not lens.accepts(message) or is_blank(message):
                continue
            shown = presentable(lens.clip_once(message))
            text = wording.quotable(message, shown) or wording.ATTACHED
            quotes.append(Quote.of(0, Entry(position, message, shown), 0, text, inputs.transcript, whole=True))
        return quotes

    def _kept_results(self) -> dict[int, Message]:
        """The latest result of each distinct call of the tools in `keep_results`, under its tool's name."""
        inputs = self.inputs
        latest = {}
        for transcript, first in ((inputs.transcript, inputs.first), (inputs.loop, 0)):
            results = [entry for name in inputs.options.keep_results for entry in transcript.by_tool.get(name, ())]
            for entry in results:
                position, source, shown, _ = transcript.entries[entry]
                if source and entry >= first:
                    call = transcript.call_of(entry, shown)
                    named = memoized(source, PinnedSection, partial(Message.replace, name=call.name))
                    latest[call.name, call.arguments] = position, named
        return dict(latest.values())

    def _messages(self, quotes: list[Quote]) -> list[Message]:
        """The quotes and their attachments as one message, which is joined to the next unless the cache gains much."""
        if not quotes:
            return []
        pins = self.inputs.state.messages.pins
        pinned = [quote for quote in quotes if pins.get(quote.position)]
        kept = [quote for quote in quotes if not pins.get(quote.position)]
        text = wording.section(wording.PINNED, quoted_lines(pinned).lines)
        text += wording.section(wording.KEPT_RESULTS, quoted_lines(kept).lines)
        blocks = [block for quote in (*pinned, *kept) for block in quote.source.blocks]
        media = [block for block in blocks if kind_of(block) in MEDIA_KINDS]
        known = self.inputs.state.cache.shared(PinnedSection, lambda: BoundedCache[Hashable, Message](4))
        key = (text, *(quote.source.id for quote in quotes))
        message = known.setdefault(key, lambda: Message("user", [text, *media] if media else text))
        if self.inputs.meter.message(message) < tuning.WORTH_A_FILLER:
            return [message]
        return [message, wording.CONTINUED]
