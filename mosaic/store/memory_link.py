"""A turn's way to its user's stored memories, and finding the messages that tell of a memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mosaic.chat.memories import MessageKey, UserMemories
from mosaic.values.memories import Memory, MemorySource
from mosaic.values.messages import Message

if TYPE_CHECKING:
    from mosaic.store.backend import Backend

_SEARCHED_MESSAGES = 100
_SHARE_IN_A_REPLY = 0.75  # of a note's words; a reply that tells of a note seldom has every one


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


def messages_behind(backend: Backend, user: str, note: Memory) -> list[MessageKey]:
    """The user's stored messages that would bring a note back: its sources, their replies, and any that repeat it."""
    sources = filter(None, [note.source, *note.earlier_sources])
    messages = [message for source in sources for message in _exchange(backend, user, source)]
    messages += _repeating(backend, user, note.text)
    return list(map(MessageKey.of, messages))


def _exchange(backend: Backend, user: str, source: MemorySource) -> Iterator[Message]:
    """A message, and the tool calls and replies that follow it up to the user's next one."""
    found = backend.peek(source.chat, user)
    if found is None:
        return
    _, state = found
    history = state.messages
    start = history.position_of(source.message_id)
    if start is None:
        return
    yield history[start]
    for position in range(max(start + 1, history.first), history.end):
        if history[position].role == "user":
            return
        yield history[position]


def _repeating(backend: Backend, user: str, text: str) -> Iterator[Message]:
    """The messages with a passage that has the text's words, such as an answer to "What do you know about me?"."""
    from mosaic.search.terms import terms
    from mosaic.store.searching import search_chats  # on first use, as it needs numpy

    words = set(terms(text)) - set(terms("user"))  # a model often writes a note of "the user", and says "you"
    if not words:
        return
    for hit in search_chats(backend, user, text, _SEARCHED_MESSAGES, embed=False):
        share = len(words.intersection(terms(hit.text))) / len(words)
        if share == 1 or (hit.message.role == "assistant" and share >= _SHARE_IN_A_REPLY):
            yield hit.message
