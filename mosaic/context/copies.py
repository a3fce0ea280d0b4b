"""Results of the history tools. They are copies of other messages, so they must not outlast those.

Within a chat, erasing a message erases the results that follow it. A result that quotes the user's other chats ends
in a line that names its sources, and is erased once one of them is gone.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from mosaic.chat.changes import Erase
from mosaic.chat.history import History
from mosaic.chat.memories import ForgottenMessages
from mosaic.chat.state import ChatState
from mosaic.compiler import wording
from mosaic.values.messages import Message, plain_text

if TYPE_CHECKING:
    from mosaic.search.library_view import LibraryView

ERASED_COPY = "[This result was removed, since it may have quoted a message that is gone. Look it up again if needed.]"

_SOURCES_OPENING = "[Other chats' ids, which are no refs:"
_SOURCES = re.compile(re.escape(_SOURCES_OPENING) + r"((?: \d{1,9}-\d{1,9}-[0-9a-f]{8})+)\]")


class Source(NamedTuple):
    """A quoted message of another chat: that chat's ordinal, and the message's position and checksum at the time."""

    ordinal: int
    position: int
    checksum: int

    @classmethod
    def of(cls, library: LibraryView, document: int, message: Message) -> Source:
        return cls(library.chat_of(document).ordinal, library.position_of(document), _checksum(message))

    def find(self, library: LibraryView) -> Message | None:
        """The message, or `None` if it is gone or has been edited. Removing an earlier one moves it forward."""
        for document in reversed(library.documents_of(self.ordinal)[: self.position + 1]):
            message = library.message(document)
            if message and _checksum(message) == self.checksum:
                return message
        return None


def sources_line(sources: Iterable[Source]) -> str:
    """The last line of a result that quotes these messages. There is none if it quotes no other chat."""
    names = dict.fromkeys(f"{ordinal}-{position}-{checksum:08x}" for ordinal, position, checksum in sources)
    return f"{_SOURCES_OPENING} {' '.join(names)}]\n" if names else ""


def sources_of(message: Message) -> list[Source]:
    """The messages of other chats that a tool's result quotes."""
    if message.role != "tool":
        return []
    sources = []
    for name in "".join(_SOURCES.findall(message.content)).split():
        ordinal, position, checksum = name.split("-")
        sources.append(Source(int(ordinal), int(position), int(checksum, 16)))
    return sources


def history_results(messages: Iterable[Message]) -> Iterator[Message]:
    """The results of the history tools among these messages, but for those that are erased already."""
    call_ids: set[str] = set()
    for message in messages:
        if message.tool_calls:
            call_ids = {call.id for call in message.tool_calls if call.name in (wording.SEARCH_TOOL, wording.READ_TOOL)}
        elif message.tool_call_id in call_ids and message.content != ERASED_COPY:
            yield message


def with_later_copies(erasure: Erase, history: History) -> list[Erase]:
    """An erasure, after those of the results that may quote its message."""
    return [*erasures_of_copies([erasure], history), erasure]


def erasures_of_copies(erasures: Iterable[Erase], history: History) -> list[Erase]:
    """The further erasures that these call for, newest first: of the results that may quote their messages."""
    erased_ids = {erasure.message_id for erasure in erasures}
    positions = [position for message_id in erased_ids for position in history.positions_of(message_id)]
    later = history.since(min(positions, default=history.end) + 1)
    copies = [copy for copy in history_results(later) if copy.id not in erased_ids]
    return [Erase(str(copy.id), ERASED_COPY) for copy in reversed(copies)]


def outdated_copies(state: ChatState, messages: Iterable[Message], forgotten: ForgottenMessages) -> Sequence[Message]:
    """Those of a chat's messages that quote something of the user's other chats which is gone or forgotten."""
    copies = [message for message in messages if sources_of(message)]
    if not copies or state.other_chats is None:
        return []

    def is_gone(source: Source) -> bool:
        message = source.find(library)
        return message is None or forgotten.has(message)

    with state.other_chats.opened() as library:
        return [copy for copy in copies if any(map(is_gone, sources_of(copy)))]


def without_outdated_copies(state: ChatState) -> ChatState:
    """The chat as a request may show it. The store erases what it holds, but the current turn may not be there yet."""
    if state.memories is None:
        return state
    this_turn = takewhile(lambda message: message.role != "user", reversed(state.messages))
    for copy in outdated_copies(state, this_turn, state.memories.current.forgotten_messages):
        state = Erase(str(copy.id), ERASED_COPY).apply(state)
    return state


def _checksum(message: Message) -> int:
    return zlib.crc32(f"{message.id} {plain_text(message)}".encode(errors="surrogatepass"))
