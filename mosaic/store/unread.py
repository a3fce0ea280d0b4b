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
    """The bookmarks of those chats, by ordinal."""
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
    by_chat = []
    for reading in sorted(listed, key=lambda reading: reading.extent.ordinal):
        if found := backend.peek(reading.extent.chat, user):
            extent, state = found
            readings[extent.chat] = reading._replace(extent=extent)
            start = _first_unread(extent, state.messages, bookmarks.get(extent.ordinal))
            by_chat.append(list(_said_from(start, extent.chat, state.messages, lens)))
    messages = deque(heapq.merge(*by_chat, key=lambda said: time_of(said.message)))
    return Unread(messages, readings, bookmarks, progress, changes.latest, changes.erasures)


def time_of(message: Message) -> datetime:
    """When a stored message was sent or, if that is unknown, imported."""
    assert message.timestamp is not None
    return in_zone(message.timestamp, UTC)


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


def _said_from(start: int, chat: str, history: History, lens: MessageFilter) -> Iterator[UnreadMessage]:
    """The user's messages from position `start` on, each with the chat's opening and the messages just before it."""

    def own_messages(positions: Sequence[int]) -> Iterator[tuple[int, Message]]:
        for position in positions:
            message = history[position]
            if message.role == "user" and message.content.strip() and lens.accepts(message):
                yield position, message

    read_before = range(history.first, start)
    earlier = dict(
        chain(islice(own_messages(read_before[:_NEARBY_MESSAGES]), 1), own_messages(read_before[-_NEARBY_MESSAGES:]))
    )
    context = list(earlier.values())
    for position, message in own_messages(range(start, history.end)):
        context = context[:1] + context[1:][-_PREVIOUS_MESSAGES:]
        yield UnreadMessage(chat, position, message, context)
        context = [*context, message]
