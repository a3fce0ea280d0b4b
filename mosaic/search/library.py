"""One index over all of a user's chats, with a copy of their messages, so that searching it loads no chat."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import accumulate, chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mosaic.chat.history import History
from mosaic.chat.lazy import lazy_list
from mosaic.chat.packs import Packs, packed
from mosaic.chat.segments import Dump, joined_array, joined_list
from mosaic.search.index import Index
from mosaic.values.messages import Message, plain_text

# Stands for a system message, which is never recalled, and for padding. It has no day for a question to match.
_BLANK = Message("system", "", id="blank", timestamp=datetime(1970, 1, 1, tzinfo=UTC), undated=True)
_PADDING = 2  # blanks after each span, so that a match lifts no neighbour that is of another chat


class ChatExtent(NamedTuple):
    """How far a chat has got. Whatever changes its earlier messages starts another generation."""

    generation: int
    end: int


class ChatSpan(NamedTuple):
    """Adjacent documents, from number `first` on, that are one chat's messages up to position `end`."""

    first: int
    chat: str
    generation: int
    end: int

    def is_outdated(self, extents: Mapping[str, ChatExtent]) -> bool:
        """Whether the span's chat is missing from `extents`, or has another generation there."""
        extent = extents.get(self.chat)
        return extent is None or extent.generation != self.generation


class Library:
    """The messages of a user's chats, and their index. It only grows: an outdated span stays in it, hidden."""

    def __init__(self) -> None:
        self.index = Index()
        self._messages: list[Message] = []
        self._spans: list[ChatSpan] = []
        self._extents: dict[str, ChatExtent] = {}
        self._spans_of: dict[str, list[int]] = {}  # the numbers of the spans of each chat's latest generation

    def dump(self, first: int) -> Dump:
        """The documents from number `first` on, none of which may have been loaded."""
        packs = list(packed(self._messages[first:], first))
        arrays = {
            "pack_starts": array("I", [pack.start for pack in packs]),
            "pack_sizes": array("I", [len(pack.record) for pack in packs]),
            "packs": b"".join([pack.record for pack in packs]),
        }
        spans = [span for span in self._spans if span.first >= first]
        return Dump(arrays, {"spans": spans}) | self.index.dump(first, len(self))

    @classmethod
    def load(cls, dumps: Sequence[Dump]) -> Library:
        """The library of adjacent dumps. Each message is unpacked when it is first needed."""
        data = memoryview(b"".join([dump.arrays["packs"] for dump in dumps]))
        sizes = joined_array(dumps, "pack_sizes")
        offsets = [0, *accumulate(sizes)]
        records = lazy_list(len(sizes), lambda pack: bytes(data[offsets[pack] : offsets[pack + 1]]))
        packs = Packs(joined_array(dumps, "pack_starts"), records)

        library = cls()
        library.index = Index.load(dumps, lambda document: plain_text(packs.message(document)))
        library._messages = lazy_list(len(library.index.texts), packs.message)
        for span in joined_list(dumps, "spans"):
            library._add_span(ChatSpan(*span))
        return library

    def __len__(self) -> int:
        return len(self._messages)

    def message(self, document: int) -> Message | None:
        """The message with this number, or `None` for a blank."""
        message = self._messages[document]
        return None if message.role == "system" else message

    def chat_of(self, document: int) -> str:
        """The id of the chat that a document comes from."""
        return self._spans[self._span_number(document)].chat

    def position_of(self, document: int) -> int:
        """A document's position in its own chat."""
        number = self._span_number(document)
        return max(self._spans[number].end - (self._stop_of(number) - document), 0)

    def first_documents(self, chat: str, count: int) -> list[int]:
        """The first so many documents of a chat, in the generation that was added last."""
        spans = self._spans_of[chat]
        documents = (range(self._spans[number].first, self._stop_of(number)) for number in spans)
        return list(islice(chain.from_iterable(documents), count))

    def _span_number(self, document: int) -> int:
        return bisect_right(self._spans, document, key=lambda span: span.first) - 1

    def _stop_of(self, number: int) -> int:
        """The document after a span's last message."""
        following = self._spans[number + 1].first if number + 1 < len(self._spans) else len(self)
        return following - _PADDING

    def _add_span(self, span: ChatSpan) -> None:
        known = self._extents.get(span.chat)
        if not known or known.generation != span.generation:
            self._spans_of[span.chat] = []
        self._spans_of[span.chat].append(len(self._spans))
        self._spans.append(span)
        self._extents[span.chat] = ChatExtent(span.generation, span.end)

    def lacks(self, chat: str, extent: ChatExtent) -> bool:
        """Whether the chat has changed since it was last added."""
        return self._extents.get(chat) != extent

    def count_outdated(self, extents: Mapping[str, ChatExtent], since: int = 0) -> int:
        """How many spans, from document `since` on, are not of their chat's present generation."""
        return len([span for span in self._spans if span.first >= since and span.is_outdated(extents)])

    def add(self, chat: str, generation: int, history: History) -> None:
        """Add the messages of a chat that the library does not have yet."""
        known = self._extents.get(chat)
        start = known.end if known and known.generation == generation else 0
        new = history.since(start) if start else list(history)  # the whole has the messages that retention spared
        self._add_span(ChatSpan(len(self), chat, generation, history.end))
        documents = [_BLANK if message.role == "system" else message for message in new]
        for message in documents + [_BLANK] * _PADDING:
            self._messages.append(message)
            self.index.add_message(plain_text(message), message)

    def hidden(self, extents: Mapping[str, ChatExtent]) -> NDArray[np.bool_]:
        """For each passage, whether its span is outdated."""
        is_outdated = np.array([span.is_outdated(extents) for span in self._spans], bool)
        starts = [self.index.first_passage[span.first] for span in self._spans]
        return np.repeat(is_outdated, np.diff([*starts, len(self.index)]))
