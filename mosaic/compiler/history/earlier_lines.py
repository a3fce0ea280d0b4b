"""What each message of a transcript shrinks to once it has left the window."""

from __future__ import annotations

import re
from array import array
from bisect import bisect_right
from collections.abc import Hashable, Sequence
from datetime import date
from typing import NamedTuple

from mosaic import tuning
from mosaic.basics.caching import BoundedCache
from mosaic.chat.segments import Dump, joined_array
from mosaic.compiler import wording
from mosaic.compiler.history.quotes import Quote, label_cost
from mosaic.compiler.history.rule_notes import Note
from mosaic.compiler.history.rulebook import Rulebook
from mosaic.compiler.history.transcript import Transcript
from mosaic.compiler.shorten import head_and_tail, rules_of
from mosaic.search import cues
from mosaic.values.messages import Message, memoized
from mosaic.values.times import day_sent

SHORT_REPLY_TOKENS = 64  # a reply this short costs no more than the question, and gives it its sense

_CACHED_PAGES = 12
_COMPARED_MESSAGES = 8
_SHORTEST_REPEAT = 8
_TIMES = re.compile(r"\d+(?:[-:/.T]\d+)+Z?|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|[AP]M)\b")
_CHARACTERS_OF_TIMES = b"0123456789-:/.TZMonTueWedThuFriSatSunAPM"  # all that `_TIMES` matches in ASCII
_FIGURES = re.compile(r"\d+")
_CHARACTERS_PER_TOKEN = 4


class Page(NamedTuple):
    """Quotes as one message, and which entries they show whole."""

    message: Message
    quotes: list[Quote]
    whole: list[int]
    has_dates: bool


class EarlierLines:
    """For each entry up to some point, the cost of its line. The user's words have one, and so has a short reply.

    `totals[i]` is the cost of the lines before entry `i`, with their dates.
    """

    def __init__(self) -> None:
        self.totals = array("I", [0])
        self.rules = Rulebook()
        self.pages: BoundedCache[Hashable, Page] = BoundedCache(_CACHED_PAGES)
        self.lasting: BoundedCache[Hashable, list[Quote]] = BoundedCache(_CACHED_PAGES)

    @classmethod
    def of(cls, transcript: Transcript, end: int) -> EarlierLines:
        """The transcript's lines, known up to entry `end`."""
        if transcript.earlier is None:
            transcript.earlier = cls()
        lines = transcript.earlier
        if end >= len(lines.totals):
            lines._extend(transcript, end)
        return lines

    def dump(self, first: int, stop: int) -> Dump:
        """The costs of the lines, and the rules, of the entries from `first` up to `stop`."""
        return Dump({"line_totals": self.totals[first + 1 : stop + 1]}, {}) | self.rules.dump(first, stop)

    @classmethod
    def load(cls, dumps: Sequence[Dump]) -> EarlierLines:
        """The lines of adjacent dumps."""
        lines = cls()
        lines.totals += joined_array(dumps, "line_totals")
        lines.rules = Rulebook.load(dumps)
        return lines

    def _extend(self, transcript: Transcript, end: int) -> None:
        for number in range(len(self.totals) - 1, end):
            quote = line_of(transcript, number)
            if quote is None:
                self.totals.append(self.totals[-1])
                continue
            cost = quote.cost
            if quote.day != _day_before(transcript, number):
                cost += label_cost(transcript.meter, wording.day(quote.day))
            self.totals.append(self.totals[-1] + cost)
            source = transcript.entries[number].source
            if source and source.role == "user":
                self.rules.read(number, source.name, transcript.shown[number].content)

    def truncate(self, entries: int) -> None:
        """Keep only the lines of the first so many entries."""
        if entries < len(self.totals) - 1:
            self.pages.clear()
            self.lasting.clear()
        del self.totals[entries + 1 :]
        self.rules = self.rules.before(entries)


def line_of(transcript: Transcript, number: int) -> Quote | None:
    """The line that an entry shrinks to, or `None` for a tool step, a long reply or a message that says nothing."""
    entry = transcript.entries[number]
    meter = transcript.meter
    if entry.source is None or entry.source.role == "tool" or entry.message.tool_calls:
        return None
    text = wording.quotable(entry.source, entry.message)
    if not text.strip() and entry.source.role == "user":  # the quote's label says what was attached
        return Quote.of(number, entry, 0, wording.NO_TEXT, transcript, whole=True)
    cost = meter.message(entry.message)
    is_reply = entry.source.role == "assistant"
    if not text.strip() or (is_reply and cost > SHORT_REPLY_TOKENS) or _is_filler(transcript, number):
        return None
    if is_reply:
        return Quote.of(number, entry, 0, text, transcript, whole=True)
    own = _without_wrapper(transcript, number, text)
    if own != text and len(own) <= tuning.EARLIER_MESSAGE_TOKENS * _CHARACTERS_PER_TOKEN:
        return Quote.of(number, entry, 1, own, transcript, whole=False)
    characters = len(text) * tuning.EARLIER_MESSAGE_TOKENS // cost
    if entry.message.blocks:  # the cost includes attachments, so it says little about the text
        characters = max(characters, tuning.EARLIER_MESSAGE_TOKENS * _CHARACTERS_PER_TOKEN)
    if characters >= len(text):
        return Quote.of(number, entry, 0, text, transcript, whole=True)
    shortened = head_and_tail(text, characters, keeping=rules_of(entry.message))
    return Quote.of(number, entry, 1, shortened, transcript, whole=False)


def lasting_quote(transcript: Transcript, note: Note) -> Quote:
    """The quote of a message that sets or revises a rule."""
    entry = transcript.entries[note.entry]
    if note.text == entry.message.content:
        return Quote.of(note.entry, entry, 0, note.text, transcript, whole=True)
    return Quote.of(note.entry, entry, 1, note.text, transcript, whole=False)


def _is_filler(transcript: Transcript, number: int) -> bool:
    """Whether an exchange only goes on with, or repeats, the one before it, as in a run of "continue"."""
    openings = transcript.openings
    shown = transcript.shown
    place = bisect_right(openings, number) - 1
    if place < 1:
        return False
    asked = shown[openings[place]].content
    before = shown[openings[place - 1]].content
    if asked == before or _is_scheduled(transcript, place):
        return True
    follows_a_line = transcript.meter.message(shown[openings[place] - 1]) <= SHORT_REPLY_TOKENS
    return cues.only_goes_on(asked) and (cues.only_goes_on(before) or not follows_a_line)


def _is_scheduled(transcript: Transcript, place: int) -> bool:
    """Whether the user's message at this place among the openings came twice just before, but for its date and time."""
    recent = transcript.openings[max(place - _COMPARED_MESSAGES, 0) : place + 1]
    *before, own = [transcript.shown[entry] for entry in recent]
    rough_shape = _rough_shape_of(own)
    alike = [message for message in before if _rough_shape_of(message) == rough_shape]
    if len(alike) < 2:
        return False
    shape = _shape_of(own)
    return shape is not None and list(map(_shape_of, alike)).count(shape) >= 2


def _rough_shape_of(message: Message) -> bytes:
    """It is the same for messages of one shape, and far quicker to find than that."""
    return message.content.encode("ascii", "ignore").translate(None, _CHARACTERS_OF_TIMES)


def _shape_of(message: Message) -> int | None:
    """A hash of a message's text without dates and times. A very short one, such as "yes", has none."""
    if len(message.content) < _SHORTEST_REPEAT:
        return None
    return memoized(message, _shape_of, lambda _: hash(_TIMES.sub("", message.content)))


def _without_wrapper(transcript: Transcript, number: int, text: str) -> str:
    """The text without the lines that a gateway puts around each message: those that the two before it have too."""
    place = bisect_right(transcript.openings, number) - 1
    if place < 2 or "\n" not in text:
        return text
    first, second = (
        set(_line_shapes(transcript.shown[entry].content)) for entry in transcript.openings[place - 2 : place]
    )
    is_wrapper = [shape in first and shape in second for shape in _line_shapes(text)]
    if all(is_wrapper):
        return text
    # Only from the two ends, so that the user's own words stay in one piece.
    lines = text.split("\n")
    own = "\n".join(lines[is_wrapper.index(False) : len(lines) - is_wrapper[::-1].index(False)])
    return own if len(own) < len(text) / 2 else text


def _line_shapes(text: str) -> list[str]:
    return _FIGURES.sub("", text).split("\n")


def _day_before(transcript: Transcript, number: int) -> date | None:
    """The day of the entry before this one, if that is known."""
    if number == 0:
        return None
    source = transcript.entries[number - 1].source
    return day_sent(source, transcript.zone) if source else None
