"""One index over all of a user's chats, with a copy of their text, so that searching it loads no chat."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from mosaic.chat.extents import ChatExtent
from mosaic.chat.history import History
from mosaic.chat.lazy import lazy_list
from mosaic.chat.packs import Packs, packed
from mosaic.chat.segments import Dump, joined_array, joined_list
from mosaic.search import lasting
from mosaic.search.index import Index
from mosaic.search.postings import COUNT_BITS, merge_postings
from mosaic.search.terms import ENGLISH
from mosaic.values.blocks import MEDIA_KINDS, kind_of
from mosaic.values.messages import Message, plain_text

PADDING = 2
"""How many blanks stand before each chat, so that a match lifts no neighbour that is of another chat."""

# Further marks, under which only a library lists passages. A chat has a rulebook instead.
SETS_A_RULE = "#rule"
MAY_REVISE_A_RULE = "#revision"

# Stands for a system message, which is never recalled, and for padding. It has no day for a question to match.
_BLANK = Message("system", "", id="blank", timestamp=datetime(1970, 1, 1, tzinfo=UTC), undated=True)
_FEW_DUMPS = 8  # with more, merging their postings costs less than looking each term up in all of them
_MEMORY_PER_DOCUMENT = 300
_MEMORY_PER_CHARACTER = 3


class Span(NamedTuple):
    """So many adjacent documents, from number `first` on, that were a chat's messages at one of its revisions."""

    first: int
    size: int
    ordinal: int
    revision: int
    position: int
    """The position in the chat of the first of them."""
    opens_chat: bool
    """Whether it starts the chat afresh, with the padding."""


@dataclass(slots=True)
class _Chat:
    """What a library has of one chat: its messages up to position `end`, as they were at `revision`."""

    revision: int = 0
    end: int = 0
    spans: list[int] = field(default_factory=list)


class _LibraryIndex(Index):
    """An index in which nothing about a passage depends on the other chats, which workers meet in any order.

    So a term is new if its own chat has not had it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.continue_chat([])

    def _marks(self, passage: str, grade: int) -> list[str]:
        marks = super()._marks(passage, grade)
        if lasting.outlasts_its_chat(passage):
            marks.append(SETS_A_RULE)
        elif lasting.may_revise_a_rule(passage):
            marks.append(MAY_REVISE_A_RULE)
        return marks

    def continue_chat(self, earlier: Sequence[range]) -> None:
        """Say that the next documents follow these runs of documents, which are in order, in their chat."""
        self._chat_firsts = [self.first_passage[run.start] << COUNT_BITS for run in earlier]
        self._chat_stops = [self.first_passage[run.stop] << COUNT_BITS for run in earlier]
        self._chat_terms: set[str] = set()

    def _count_new(self, found: list[str], new_here: list[str]) -> int:
        new = set(found) - self._chat_terms
        self._chat_terms |= new
        if not self._chat_firsts:
            return len(new)
        return len([term for term in new if not any(map(self._reaches_chat, self.posting_lists(term)))])

    def _reaches_chat(self, postings: Sequence[int]) -> bool:
        """Whether any of the postings is in one of the chat's earlier runs."""
        run = 0
        while run < len(self._chat_firsts):
            place = bisect_left(postings, self._chat_firsts[run])
            if place == len(postings):
                return False
            if postings[place] < self._chat_stops[run]:
                return True
            run = bisect_right(self._chat_stops, postings[place])
        return False


class Library:
    """The messages of a user's chats, in the order in which this process met them, and their index.

    It only grows: what is erased or rewound is blanked, and keeps its number. Search it through a `LibraryView`. A chat
    is known by its ordinal.
    """

    def __init__(self) -> None:
        self.index = _LibraryIndex()
        self.messages: list[Message] = []
        self.spans: list[Span] = []
        # One item for each span, for numpy
        self.span_firsts = array("q")
        self.span_ordinals = array("q")
        self.span_sizes = array("q")  # without the documents that are gone
        self.gone = 0
        """How many documents are no longer in any chat."""
        self.memory = 0
        """Roughly how many bytes it takes."""
        self._chats: dict[int, _Chat] = {}

    def __len__(self) -> int:
        return len(self.messages)

    def count_lacking(self, extent: ChatExtent) -> int:
        """How many documents adding the chat would add. Call `drop_changed` first."""
        chat = self._chats.get(extent.ordinal)
        if chat is None:
            return PADDING + extent.end
        return extent.end - chat.end

    def is_outdated_by(self, extent: ChatExtent) -> bool:
        """Whether the library has messages that the chat no longer has."""
        chat = self._chats.get(extent.ordinal)
        return chat is not None and extent.revision > chat.revision and extent.unchanged_since(chat.revision) < chat.end

    def drop_changed(self, extent: ChatExtent) -> None:
        """Drop the messages that the chat no longer has."""
        if self.is_outdated_by(extent):
            self._cut(extent.ordinal, extent.unchanged_since(self._chats[extent.ordinal].revision))

    def remove(self, ordinal: int) -> None:
        """Drop a chat, if the library has it."""
        if ordinal in self._chats:
            self._cut(ordinal, 0)

    def add(self, extent: ChatExtent, history: History) -> None:
        """Bring one chat up to date. If one of its messages cannot be read, none is added."""
        self.drop_changed(extent)
        chat = self._chats.get(extent.ordinal)
        if chat is None:
            new = [*[_BLANK] * PADDING, *history]  # with any messages that retention spared
            earlier = []
        else:
            new = history.since(chat.end)
            earlier = list(map(self._documents_of, chat.spans))
        if not new:
            return
        language = self.index.language_of(earlier[-1][-1]) if earlier else ENGLISH
        self.index.continue_chat(earlier)
        span = Span(len(self), len(new), extent.ordinal, extent.revision, history.end - len(new), chat is None)
        for message in map(_as_kept, new):
            text = plain_text(message)
            self.messages.append(message)
            self.index.add_message(text, message, after_language=language)
            language = self.index.language
            self.memory += _MEMORY_PER_DOCUMENT + len(text) * _MEMORY_PER_CHARACTER
        self._add_span(span)

    def _documents_of(self, span: int) -> range:
        return range(self.span_firsts[span], self.span_firsts[span] + self.span_sizes[span])

    def _add_span(self, span: Span) -> None:
        chat = self._chats.get(span.ordinal)
        if chat and (span.opens_chat or span.position < chat.end):  # as stored spans are loaded
            self._cut(span.ordinal, 0 if span.opens_chat else span.position)
        chat = self._chats.setdefault(span.ordinal, _Chat())
        chat.revision = span.revision
        chat.end = span.position + span.size
        chat.spans.append(len(self.spans))
        self.spans.append(span)
        self.span_firsts.append(span.first)
        self.span_ordinals.append(span.ordinal)
        self.span_sizes.append(span.size)

    def _cut(self, ordinal: int, position: int) -> None:
        """Drop a chat's messages from a position on. At position 0, its padding goes too."""
        chat = self._chats[ordinal]
        while chat.spans:
            number = chat.spans[-1]
            span = self.spans[number]
            size = self.span_sizes[number]
            kept = min(max(position - span.position, 0), size) if position else 0
            for document in range(span.first + kept, span.first + size):
                self.messages[document] = _BLANK
                self.index.texts[document] = ""
            self.span_sizes[number] = kept
            self.gone += size - kept
            if kept:
                break
            chat.spans.pop()
        chat.end = position
        if not chat.spans:
            del self._chats[ordinal]

    # Dumping and loading

    def dump(self, first: int) -> Dump:
        """The documents from number `first` on, none of which may have been loaded or dropped."""
        packs = list(packed(self.messages[first:], first))
        arrays = {
            "pack_starts": array("I", [pack.start for pack in packs]),
            "pack_sizes": array("I", [len(pack.record) for pack in packs]),
            "packs": b"".join([pack.record for pack in packs]),
        }
        spans = [span for span in self.spans if span.first >= first]
        return Dump(arrays, {"spans": spans}) | self.index.dump(first, len(self))

    @classmethod
    def load(cls, parts: Sequence[Sequence[Dump]]) -> Library:
        """One library of several, each given as its adjacent dumps. A message is unpacked when it is first needed."""
        dumps = _end_to_end(parts)
        data = memoryview(b"".join([dump.arrays["packs"] for dump in dumps]))
        sizes = joined_array(dumps, "pack_sizes")
        offsets = [0, *accumulate(sizes)]
        records = lazy_list(len(sizes), lambda pack: bytes(data[offsets[pack] : offsets[pack + 1]]))
        packs = Packs(joined_array(dumps, "pack_starts"), records, "A user's index")
        postings = [merge_postings(dumps)] if len(dumps) > _FEW_DUMPS else dumps

        library = cls()
        library.index = _LibraryIndex.load(dumps, lambda document: plain_text(packs.message(document)), postings)
        library.messages = lazy_list(len(library.index.texts), packs.message)
        library.memory = sum([memoryview(values).nbytes for dump in dumps for values in dump.arrays.values()])
        for span in joined_list(dumps, "spans"):
            library._add_span(Span(*span))
        return library


def _as_kept(message: Message) -> Message:
    """A message as a library keeps it: of an attachment only its kind, and nothing that only a provider reads."""
    if message.role == "system":
        return _BLANK
    if not (message.blocks or message.fields or message.native):
        return message
    attachments = [{"type": kind, "url": ""} for kind in map(kind_of, message.blocks) if kind in MEDIA_KINDS]
    if not attachments:
        return message.replace(content=message.content, fields=None, native=None)
    blocks = [{"type": "text", "text": message.content}, *attachments]
    return message.replace(content=blocks, fields=None, native=None)


def _end_to_end(parts: Sequence[Sequence[Dump]]) -> list[Dump]:
    """The dumps of several libraries, each of which numbers from 0, as adjacent dumps of one."""
    dumps: list[Dump] = []
    documents = 0
    passages = 0
    for part in parts:
        moved = [_moved(dump, documents, passages) for dump in part]
        documents += len(joined_array(part, "language_codes", "B"))
        passages += len(joined_array(part, "document"))
        dumps += moved
    return dumps


def _moved(dump: Dump, documents: int, passages: int) -> Dump:
    """A dump with so many more documents and passages before it."""
    shifts = {
        "document": documents,
        "pack_starts": documents,
        "first_passage": passages,
        "postings": passages << COUNT_BITS,
    }
    arrays = {name: (np.frombuffer(dump.arrays[name], np.uint32) + shift).tobytes() for name, shift in shifts.items()}
    lists = {name: [[first + documents, *rest] for first, *rest in dump.lists[name]] for name in ("spans", "speakers")}
    return dump | Dump(arrays, lists)
