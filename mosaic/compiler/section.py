"""`Section`: one part of a request, which claims room, fits itself, renders and explains."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from types import MappingProxyType
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from mosaic.chat.state import PastTurnUsage
from mosaic.compiler.history.quotes import Quote
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.reporting.report import Fate, Item
from mosaic.compiler.request import Share
from mosaic.compiler.wire.repair import Entry, with_knowledge, without_inline_reasoning
from mosaic.compiler.wire.stand_ins import as_given, is_whole
from mosaic.values.blocks import is_signed
from mosaic.values.messages import Message, plain_text

if TYPE_CHECKING:
    from mosaic.compiler.layout import Layout
    from mosaic.compiler.plan import Plan


class CountedText(NamedTuple):
    """A text and its tokens."""

    text: str
    tokens: int


NO_TEXT = CountedText("", 0)


class Section:
    """The base of every section. Each method does nothing by default, and an object serves one compile.

    A section either `write`s messages of its own, or has a `text` that goes with the question.
    """

    name: ClassVar[str]
    look: ClassVar[tuple[str, str]]
    """Its code and its colour in a notebook."""
    share: ClassVar[Share | None] = None
    """Its least and greatest share of the free room by default, if it claims any."""
    takes_share: ClassVar[bool] = False
    """Whether `shares=` may name it."""
    rank: ClassVar[int] = 0
    """Claims are served from the lowest rank up."""
    is_expendable: ClassVar[bool] = False
    """Whether it gives way before anything else does."""
    is_constant: ClassVar[bool] = False
    """Whether it is the same on every turn."""
    required_as: ClassVar[str | None] = None
    """What a `BudgetError` calls its required part, if not by its name."""

    required = 0
    """The tokens that it cannot give up."""
    updates: Mapping[int, str] = MappingProxyType({})
    """What came during the tool loop, by the position of the call after whose results it is stated."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs

    def gather(self, plan: Plan, calls: Sequence[int]) -> None:
        """Collect what it has to say. What came after one of the `calls` belongs in `updates`."""

    def need(self, enough: int) -> int:
        """The tokens that it wants beyond the required ones. It may stop counting once they pass `enough`."""
        return 0

    def past_needs(self, turns: Sequence[PastTurnUsage], room: int) -> list[float] | None:
        """What it took in each of these earlier turns, if it changes from turn to turn."""
        return None

    def fit(self, plan: Plan, offer: int) -> int:
        """Choose what goes into `offer` tokens, and say how many that uses. It may be asked again, with another."""
        return 0

    def text(self, plan: Plan) -> CountedText:
        """What the section puts before the question, in the same message."""
        return NO_TEXT

    def write(self, layout: Layout) -> int:
        """Add its messages, and give their tokens."""
        return 0

    def entries(self) -> Sequence[Entry]:
        """The chat's messages that it sends as messages, once it is fitted."""
        return ()

    def excerpted(self, plan: Plan) -> Iterable[int]:
        """The positions of the messages that it quotes or gives a line to, once it is fitted."""
        return ()

    def shows_dates(self, plan: Plan) -> bool:
        """Whether it gives the date of any message, so that the model must be told today's."""
        return False

    def quotes_before_question(self, plan: Plan) -> bool:
        """Whether its `text` has old messages, so that the model must be told where the new one starts."""
        return False

    def explain(self, plan: Plan) -> Iterable[Item]:
        """Its items for the report. This runs later, without the lock, so it reads only what `fit` and `write` kept."""
        return ()

    def shares(self) -> Share:
        """The section's least and greatest share of the free room, under the caller's options."""
        return self.inputs.options.share(self.name, self.share or (0.0, 1.0))

    def item_for(self, entry: Entry, reason: str = "") -> Item:
        """The report's item for a message that this section sends."""
        inputs = self.inputs
        sent = with_knowledge(as_given(entry.message) if is_whole(entry.message) else entry.message, "")
        tokens = inputs.scaled(inputs.meter.message(sent))
        if entry.source is None:
            reason = "stands in for a result that is missing or not selected"
            return Item(self.name, "filler result", "added", reason, tokens, sent.content, None, entry.position)
        source = with_knowledge(entry.source, "")
        cut = self._cut_of(entry)
        if source.role == "system" and sent.role != "system":
            reason = "a later system message, sent as a note"
        fate: Fate = "shortened" if cut else "kept"
        return message_item(self.name, entry.position, source, fate, cut or reason, tokens, plain_text(sent))

    def _cut_of(self, entry: Entry) -> str | None:
        """How the entry differs from the stored message, for the report; `None` if it does not."""
        lens = self.inputs.lens.messages
        source = entry.source
        if entry.cut == "masked":
            return "an older tool result, masked to make room"
        if entry.cut or source is None:
            return "too long for the room: its start and end are kept"
        if lens.clip_once(source) is not source:
            return f"the lens's max_chars is {lens.max_chars}"
        is_changed_reply = source.role == "assistant" and entry.message.content != source.content
        if is_changed_reply and entry.message.content == without_inline_reasoning(source).content:
            return "its inline reasoning is omitted, since its turn is over"
        if any(map(is_signed, source.blocks)) and not any(map(is_signed, entry.message.blocks)):
            return "its signed thinking is omitted, since what came before it has changed"
        return None


def quote_items(section: Section, quotes: Iterable[Quote], why: Callable[[list[Quote]], str]) -> Iterator[Item]:
    """One item for each message that is quoted."""
    for position, group in groupby(sorted(quotes, key=attrgetter("position", "passage")), attrgetter("position")):
        parts = list(group)
        text = " ... ".join(part.text for part in parts)
        tokens = section.inputs.scaled(sum(part.cost for part in parts))
        yield message_item(section.name, position, parts[0].source, "recalled", why(parts), tokens, text)


def message_item(
    section: str, position: int, message: Message, fate: Fate, reason: str, tokens: int, sent: str | None = None
) -> Item:
    """The report's item for a message of the chat. `sent` is what the request has of it."""
    text = plain_text(message)
    label = f"message {position} ({message.role})"
    return Item(section, label, fate, reason, tokens, text, None if sent == text else sent, position)


def call_before(calls: Sequence[int], position: int) -> int | None:
    """The call of the tool loop after which something came, or `None` if it came with the question."""
    found = bisect_left(calls, position)
    return calls[found - 1] if found else None
