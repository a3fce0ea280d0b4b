"""Finding the messages of a user that `learn` has not read yet, at a cost in proportion to what is new."""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain, islice
from typing import NamedTuple

from mosaic.chat.extents import ChatExtent
from mosaic.chat.history import History
from mosaic.lenses import MessageFilter
from mosaic.preparation.note_taking import UnreadMessage
from mosaic.store.backend import Backend
from mosaic.store.memory_records import ALL_CHATS, Bookmark, ChatReading, MemoryRecords
from mosaic.values.messages import Message
from mosaic.values.times import in_zone

_NEARBY_MESSAGES = 40  # among which a chat's opening, or the user's previous messages, are looked for
_PREVIOUS_MESSAGES = 2


class Unread(NamedTuple):
    """All that was unread at one moment."""

    messages: deque[UnreadMessage]
    """Oldest first."""
    readings: dict[str, ChatReading]
    """The chats that the messages are from, by id."""
    bookmarks: dict[int, Bookmark]
    """The bookmarks of those chats as they are stored, by ordinal."""
    places: dict[int, Bookmark]
    """Where reading goes on in each, now that its messages may have moved."""
    progress: Bookmark
    """The bookmark for all of the user's chats."""
    latest_change: int
    user_erasures: int


def find_unread(backend: Backend, user: str, lens: MessageFilter) -> Unread:
    """The user's own messages after each chat's bookmark, as far as the lens accepts them."""
    progress = backend.read_memories(user, lambda records: records.bookmarks([ALL_CHATS])).get(ALL_CHATS, Bookmark())
    changes = backend.changes(user, progress.revision)

    def read(records: MemoryRecords) -> tuple[dict[int, Bookmark], list[ChatReading]]:
        bookmarks = records.bookmarks([extent.ordinal for extent in changes.changed])
        return bookmarks, [ChatReading(extent, records.erasure_counts(extent.chat)) for extent in changes.changed]

    bookmarks, listed = backend.read_memories(user, read)
    readings = {}
    places = {}
    by_chat = []
    for reading in sorted(listed, key=lambda reading: reading.extent.ordinal):
        if found := backend.peek(reading.extent.chat, user):
            extent, state = found
            readings[extent.chat] = reading._replace(extent=extent)
            place = places[extent.ordinal] = _place_in(extent, state.messages, bookmarks.get(extent.ordinal))
            by_chat.append(_unread_in(extent.chat, state.messages, place, lens))
    messages = deque(heapq.merge(*by_chat, key=lambda said: time_of(said.message)))
    return Unread(messages, readings, bookmarks, places, progress, changes.latest, changes.erasures)


def time_of(message: Message) -> datetime:
    """When a stored message was sent or, if that is unknown, imported."""
    assert message.timestamp is not None
    return in_zone(message.timestamp, UTC)


def _place_in(extent: ChatExtent, history: History, bookmark: Bookmark | None) -> Bookmark:
    """A chat's bookmark, brought up to the chat's present revision."""
    start = _first_unread(extent, history, bookmark)
    last_read = str(history[start - 1].id) if start > history.first else ""
    return Bookmark(extent.revision, start, last_read, edited=bookmark.edited if bookmark else ())


def _unread_in(chat: str, history: History, place: Bookmark, lens: MessageFilter) -> list[UnreadMessage]:
    """The edited messages before the place, and then those after it."""
    unread: list[UnreadMessage] = []
    positions = [position for message_id in place.edited for position in history.positions_of(message_id)]
    for position in sorted(positions):
        if history.first <= position < place.end:
            unread += _said_in(range(position, position + 1), chat, history, lens)
    return [*unread, *_said_in(range(place.end, history.end), chat, history, lens)]


def _first_unread(extent: ChatExtent, history: History, bookmark: Bookmark | None) -> int:
    if bookmark is None:
        return history.first
    unchanged = extent.unchanged_since(bookmark.revision)
    if unchanged >= bookmark.end:
        return max(bookmark.end, history.first)
    # Messages were removed or rewound, so the last one that was read has moved, changed or gone.
    position = history.position_of(bookmark.message_id)
    if position is None or position == unchanged:
        return max(unchanged, history.first)
    return max(position + 1, history.first)


def _said_in(unread: range, chat: str, history: History, lens: MessageFilter) -> Iterator[UnreadMessage]:
    """The user's messages at these positions, each with the chat's opening and the messages just before it."""

    def own_messages(positions: Sequence[int]) -> Iterator[tuple[int, Message]]:
        for position in positions:
            message = history[position]
            if message.role == "user" and message.content.strip() and lens.accepts(message):
                yield position, message

    read_before = range(history.first, unread.start)
    earlier = dict(
        chain(islice(own_messages(read_before[:_NEARBY_MESSAGES]), 1), own_messages(read_before[-_NEARBY_MESSAGES:]))
    )
    context = list(earlier.values())
    for position, message in own_messages(unread):
        context = context[:1] + context[1:][-_PREVIOUS_MESSAGES:]
        yield UnreadMessage(chat, position, message, context)
        context = [*context, message]
