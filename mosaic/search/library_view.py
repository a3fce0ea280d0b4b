"""A library as one search sees it: as if only the wanted chats had been indexed, whole and oldest first.

Each worker adds a user's messages to its library in an order of its own, and keeps places for those that are gone. A
view renumbers them without copying any, so that a search gives the same result in every worker.
"""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mosaic.chat.extents import ChatExtent
from mosaic.search.columns import Numbers, picked, ranges
from mosaic.search.dates import Period
from mosaic.search.index import Index
from mosaic.search.library import PADDING, Library
from mosaic.search.postings import COUNT_BITS
from mosaic.search.terms import LANGUAGES
from mosaic.values.messages import Message
from mosaic.values.times import Zone, day_sent, in_zone

_COMPARED_CHATS = 32  # of one day, whose last messages are read to find the latest


class _Order:
    """Runs of a library's numbers, each from one of `firsts` up to one of `stops`, which a view numbers end to end."""

    def __init__(self, firsts: Numbers, stops: Numbers) -> None:
        self.firsts = firsts
        self.stops = stops
        sizes = stops - firsts
        self.size = int(sizes.sum())
        self.starts = sizes.cumsum() - sizes
        """The view's number for the first item of each run."""
        self.shifts = firsts - self.starts
        """For each run, by how much the library's numbers are greater than the view's."""
        self._starts: list[int] = self.starts.tolist()  # lists are quicker for one number at a time
        self._shifts: list[int] = self.shifts.tolist()

    @cached_property
    def sources(self) -> Numbers:
        """The library's number for each of the view's."""
        return ranges(self.firsts, self.stops - self.firsts)

    def run_of(self, number: int) -> int:
        return bisect_right(self._starts, number) - 1

    def shift_of(self, run: int) -> int:
        return self._shifts[run]

    def source(self, number: int) -> int:
        """The library's number for one of the view's."""
        return number + self._shifts[self.run_of(number)]

    def gaps(self, end: int) -> tuple[Numbers, Numbers]:
        """The firsts and the stops of the stretches, up to number `end`, that are in no run."""
        firsts = np.concatenate([[0], np.sort(self.stops)])
        stops = np.concatenate([np.sort(self.firsts), [end]])
        is_gap = firsts < stops
        return firsts[is_gap], stops[is_gap]


class _Column:
    """One of an index's arrays in a view's order. If its values are numbers too, `renumbered` is their order."""

    def __init__(self, values: Any, order: _Order, renumbered: _Order | None = None) -> None:
        self._values = values
        self._order = order
        self._renumbered = renumbered

    def __len__(self) -> int:
        return self._order.size

    def __getitem__(self, number: int) -> Any:
        if number < 0:
            number += self._order.size
        run = self._order.run_of(number)
        value = self._values[number + self._order.shift_of(run)]
        if self._renumbered:
            return value - self._renumbered.shift_of(run)
        return value

    def take(self, numbers: Numbers) -> NDArray[Any]:
        runs = self._order.starts.searchsorted(numbers, "right") - 1
        values = picked(self._values, numbers + self._order.shifts.take(runs))
        if self._renumbered:
            values = values - self._renumbered.shifts.take(runs)
        return values

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray[Any]:
        values = picked(self._values, self._order.sources)
        if self._renumbered:
            values = values - self._renumbered.shifts.repeat(self._order.stops - self._order.firsts)
        return values


class _ViewedIndex(Index):
    """An index of some runs of another index's documents. It can only be searched."""

    def __init__(self, whole: Index, documents: _Order) -> None:
        self._whole = whole
        first_passages = picked(whole.first_passage, documents.firsts).astype(np.intp)
        passages = _Order(first_passages, picked(whole.first_passage, documents.stops).astype(np.intp))
        self._passages = passages

        def column(values: object, order: _Order = passages, renumbered: _Order | None = None) -> Any:
            return _Column(values, order, renumbered)

        self.texts = column(whole.texts, documents)
        self.first_passage = column(whole.first_passage, documents, passages)
        self._language_codes = column(whole._language_codes, documents)
        self.document = column(whole.document, passages, documents)
        self.worth = column(whole.worth)
        self.sizes = column(whole.sizes)
        self.from_user = column(whole.from_user)
        self.in_long_reply = column(whole.in_long_reply)
        self.personal = column(whole.personal)
        self.head_starts = column(whole.head_starts)
        self.days = column(whole.days)
        self._starts = column(whole._starts)
        self._stops = column(whole._stops)
        self._lengths = column(whole._lengths)
        self._vector_rows = column(whole._vector_rows)
        self._vectors = whole._vectors
        self.has_long_replies = whole.has_long_replies

        # What is left out must not count in the statistics either.
        gap_firsts, gap_stops = passages.gaps(len(whole))
        lengths_left_out = picked(whole._lengths, ranges(gap_firsts, gap_stops - gap_firsts))
        self._total_length = whole._total_length - int(lengths_left_out.sum(dtype=np.float64))
        firsts, stops = documents.gaps(len(whole.texts))
        counts = np.bincount(picked(whole._language_codes, ranges(firsts, stops - firsts))).tolist()
        self.languages = whole.languages - Counter(dict(zip(LANGUAGES, counts, strict=False)))

        # Postings hold a passage's number in their high bits, so they are compared and shifted as they are.
        self._gap_firsts = _as_postings(gap_firsts)
        self._gap_stops = _as_postings(gap_stops)
        by_source = passages.firsts.argsort()
        self._run_firsts = _as_postings(passages.firsts[by_source])
        self._run_stops = _as_postings(passages.stops[by_source])
        self._run_shifts = _as_postings(passages.shifts[by_source])
        self._is_in_order = bool((np.diff(by_source) > 0).all())
        self._frequencies: dict[str, int] = {}
        self._renumbered_postings: dict[str, array[int]] = {}

    def make_vectors(self) -> None:
        self._whole.make_vectors()

    def terms_of(self, number: int) -> list[str]:
        return self._whole.terms_of(self._passages.source(number))

    def frequency(self, term: str) -> int:
        frequency = self._frequencies.get(term)
        if frequency is None:
            frequency = sum(map(self._count_outside_gaps, self._whole.posting_lists(term)))
            self._frequencies[term] = frequency
        return frequency

    def _count_outside_gaps(self, postings: array[int]) -> int:
        if not postings or not len(self._gap_firsts):
            return len(postings)
        packed = np.frombuffer(postings, np.uint32)
        return len(packed) - int((packed.searchsorted(self._gap_stops) - packed.searchsorted(self._gap_firsts)).sum())

    def posting_lists(self, term: str) -> list[array[int]]:
        return self._postings_of([term])

    def _postings_of(self, wanted: Collection[str]) -> list[array[int]]:
        known = self._renumbered_postings
        new = [term for term in wanted if term not in known]
        known.update(zip(new, map(self._renumbered, self._whole._postings_of(new)), strict=True))
        return [known[term] for term in wanted]

    def _renumbered(self, postings: array[int]) -> array[int]:
        """The postings of the view's passages, with the view's numbers."""
        if not postings or not len(self):
            return array("I")
        packed = np.frombuffer(postings, np.uint32)
        if len(packed) > len(self._run_firsts):  # each way searches once for each item of the shorter list
            firsts = packed.searchsorted(self._run_firsts)
            sizes = packed.searchsorted(self._run_stops) - firsts
            shown = packed if sizes.sum() == len(packed) else packed.take(ranges(firsts, sizes))
            moved = shown - self._run_shifts.repeat(sizes)
        else:
            runs = self._run_firsts.searchsorted(packed, "right") - 1
            is_shown = (runs >= 0) & (packed < self._run_stops.take(runs))
            moved = (packed - self._run_shifts.take(runs))[is_shown]
        if not self._is_in_order:
            moved.sort(kind="stable")  # which is quick for a few sorted stretches
        return array("I", moved.tobytes())


def _as_postings(passages: Numbers) -> NDArray[np.uint32]:
    """Numbers of passages in the high bits. A negative one wraps round, so subtracting it still adds."""
    return (passages << COUNT_BITS).astype(np.uint32)


class LibraryView:
    """The chats of a library but one, and their `index`. It is valid until the library next changes.

    Args:
        library: The library.
        extents: The extent of each chat in it, by ordinal.
        without: The ordinal of a chat to leave out, or 0.
    """

    def __init__(self, library: Library, extents: Mapping[int, ChatExtent], without: int = 0) -> None:
        self._library = library
        self._extents = extents
        ordinals = np.array(library.span_ordinals, np.intp)
        sizes = np.array(library.span_sizes, np.intp)
        shown = np.flatnonzero((sizes > 0) & (ordinals != without))
        self._spans = shown[ordinals[shown].argsort(kind="stable")]
        self._span_ordinals = ordinals[self._spans]
        sizes = sizes[self._spans]
        self._span_starts = sizes.cumsum() - sizes
        firsts = picked(library.span_firsts, self._spans)
        self._documents = _joined_runs(firsts, firsts + sizes)
        self.index: Index = _ViewedIndex(library.index, self._documents)

    def message(self, document: int) -> Message | None:
        """The message with this number, or `None` for a blank."""
        message = self._library.messages[self._documents.source(document)]
        return None if message.role == "system" else message

    def chat_of(self, document: int) -> ChatExtent:
        """The chat that a document comes from."""
        return self._extents[int(self._span_ordinals[self._place_of(document)])]

    def position_of(self, document: int) -> int:
        """A document's position in its own chat."""
        place = self._place_of(document)
        span = self._library.spans[self._spans[place]]
        return max(span.position + document - int(self._span_starts[place]), 0)

    def first_documents(self, chat: ChatExtent, count: int) -> range:
        """The first so many documents of a chat, after its padding."""
        return self.documents_of(chat.ordinal)[:count]

    def documents_of(self, ordinal: int) -> range:
        """The documents of the chat with this ordinal, after its padding. There are none if it is not in the view."""
        first, after = self._span_ordinals.searchsorted([ordinal, ordinal + 1])
        if first == after:
            return range(0)
        stop = self._span_starts[after] if after < len(self._spans) else self._documents.size
        return range(self._span_starts[first] + PADDING, stop)

    def days_in(self, zone: Zone, periods: Sequence[Period]) -> NDArray[np.int32]:
        """Each passage's day. The index has it in UTC, so it is read anew where a zone may move it across a bound."""
        days = np.array(self.index.days)
        bounds = [day for first, last in periods for day in (first - 1, first, last, last + 1)]
        for number in np.flatnonzero(np.isin(days, bounds)).tolist():
            message = self.message(self.index.document[number])
            if message and (day := day_sent(message, zone)):
                days[number] = day.toordinal()
        return days

    def end_of_latest_chat(self, count: int) -> range:
        """The last so many documents of the chat whose last message is the newest."""
        chat_starts = self._span_starts[np.flatnonzero(np.diff(self._span_ordinals, prepend=-1))]
        chat_stops = np.append(chat_starts[1:], self._documents.size)
        lasts = chat_stops - 1
        for _ in range(count):  # back over any system notes, which are blanks with no time
            passages = picked(self.index.first_passage, lasts).astype(np.intp)
            goes_back = self.index.are_blank(passages) & (lasts > chat_starts + PADDING)
            if not goes_back.any():
                break
            lasts -= goes_back
        days = picked(self.index.days, passages)
        of_latest_day = np.flatnonzero(days == days.max())[-_COMPARED_CHATS:].tolist()

        def written_at(chat: int) -> tuple[float, int]:
            message = self.message(int(lasts[chat]))
            return in_zone(message.timestamp, UTC).timestamp() if message and message.timestamp else 0, chat

        latest = max(of_latest_day, key=written_at)
        return range(chat_starts[latest] + PADDING, chat_stops[latest])[-count:]

    def _place_of(self, document: int) -> int:
        """The place of a document's span among those of the view."""
        return int(self._span_starts.searchsorted(document, "right")) - 1


def _joined_runs(firsts: Numbers, stops: Numbers) -> _Order:
    """The order of these spans, in which those that follow one another in the library too are one run."""
    if not len(firsts):
        return _Order(firsts, stops)
    breaks = np.flatnonzero(firsts[1:] != stops[:-1])
    return _Order(firsts[np.append(0, breaks + 1)], stops[np.append(breaks, len(stops) - 1)])
