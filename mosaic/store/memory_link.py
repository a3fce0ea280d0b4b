"""A turn's way to its user's stored memories, and finding the messages that tell of a memory."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from typing import TYPE_CHECKING

from mosaic.chat.memories import MessageKey, UserMemories
from mosaic.context.copies import history_results
from mosaic.values.memories import Memory, MemorySource
from mosaic.values.messages import Message

if TYPE_CHECKING:
    from mosaic.store.backend import Backend


class StoredMemories:
    """One user's memories as they were last read. It is a `MemoryLink`."""

    def __init__(self, backend: Backend, user: str, stored: UserMemories) -> None:
        self._backend = backend
        self._user = user
        self.stored = stored

    def read_again(self) -> None:
        self.stored = self._backend.memories(self._user)

    def messages_behind(self, note: Memory) -> list[MessageKey]:
        return messages_behind(self._backend, self._user, note)


def messages_behind(backend: Backend, user: str, note: Memory, new_text: str = "") -> list[MessageKey]:
    """The user's stored messages that would bring a note back: its sources, their replies, and any that repeat it.

    If the note is to have a `new_text`, a message repeats it only with a word that the new text lacks.
    """
    from mosaic.store.repeats import messages_repeating  # on first use, as it needs numpy

    sources = filter(None, [note.source, *note.earlier_sources])
    messages = [message for source in sources for message in _exchange(backend, user, source)]
    said = " ".join(message.content for message in messages if message.role == "user")
    messages += messages_repeating(backend, user, note, said, new_text)
    return list(map(MessageKey.of, messages))


def _exchange(backend: Backend, user: str, source: MemorySource) -> Iterator[Message]:
    """A message, and the tool calls and replies that follow it up to the user's next one, and its later copies."""
    found = backend.peek(source.chat, user)
    if found is None:
        return
    _, state = found
    history = state.messages
    start = history.position_of(source.message_id)
    if start is None:
        return
    yield history[start]
    later = history.since(max(start + 1, history.first))
    yield from takewhile(lambda message: message.role != "user", later)
    yield from history_results(later)
