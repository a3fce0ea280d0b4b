"""What one request may show of a user's other chats."""

from __future__ import annotations

from collections.abc import Iterator

from mosaic import tuning
from mosaic.chat.extents import ChatExtent
from mosaic.compiler import wording
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.wire.repair import Entry
from mosaic.search.library_view import LibraryView
from mosaic.values.credentials import credentials_in, without_credentials
from mosaic.values.messages import Message, memoized, plain_text

_LONGEST_TURN = 64  # messages, over which a result's call and a reply's question are looked for


class OtherChatEntries:
    """The messages of a user's other chats as one request may show them. Each is known by its document's number."""

    def __init__(self, inputs: Inputs, library: LibraryView) -> None:
        self.library = library
        self._lens = inputs.lens.messages
        self._forgotten = inputs.forgotten
        self._known: dict[int, Entry | None] = {}

    def at(self, document: int) -> Entry | None:
        """The message, without any credential; or `None` if it is hidden, forgotten or a step of Mosaic's own tools."""
        if document not in self._known:
            self._known[document] = self._entry(document)
        return self._known[document]

    def text_of(self, number: int) -> str:
        """What may be shown of a passage: itself, or as much of its message as it is if that had to be changed."""
        index = self.library.index
        entry = self.at(index.document[number])
        passage = index.passage(number)
        if entry is None:
            return ""
        return passage if passage in plain_text(entry.message) else entry.message.content[: 2 * len(passage)]

    def title_of(self, chat: ChatExtent) -> str | None:
        """The chat's title, unless one of the user's first messages is withheld: titles are often made from those."""
        if chat.title is None:
            return None
        secrets: list[str] = []
        for document in self.library.first_documents(chat, tuning.OPENING_MESSAGES):
            message = self.library.message(document)
            if message is not None and message.role == "user":
                if self.at(document) is None:
                    return None
                secrets += _credentials_of(message)
        return without_credentials(chat.title, secrets)

    def _entry(self, document: int) -> Entry | None:
        message = self.library.message(document)
        if message is None or not self._lens.accepts(message) or self._forgotten.has(message):
            return None
        if self._is_own_step(document, message):
            return None
        masked = self._masked(document, message)
        return Entry(self.library.position_of(document), message, self._lens.clip_once(masked))

    def _is_own_step(self, document: int, message: Message) -> bool:
        """Calls and results of Mosaic's own tools are copies, which would outlast a note or message that is erased."""
        if message.role != "tool":
            return any(call.name in wording.OWN_TOOLS for call in message.tool_calls)
        for earlier in self._before(document):
            for call in earlier.tool_calls:
                if call.id == message.tool_call_id:
                    return call.name in wording.OWN_TOOLS
        return False

    def _masked(self, document: int, message: Message) -> Message:
        """The message without its credentials, and without those that it repeats from the user's message before it."""
        secrets = _credentials_of(message)
        if message.role != "user":
            question = next((earlier for earlier in self._before(document) if earlier.role == "user"), None)
            secrets += _credentials_of(question) if question else ()
        if not secrets:
            return message
        text = plain_text(message)
        masked = without_credentials(text, secrets)
        return message if masked == text else message.replace(content=masked, tool_calls=())

    def _before(self, document: int) -> Iterator[Message]:
        """The latest messages before this one in its chat, newest first."""
        count = min(self.library.position_of(document), _LONGEST_TURN, document)
        for earlier in range(document - 1, document - 1 - count, -1):
            if message := self.library.message(earlier):
                yield message


def _credentials_of(message: Message) -> tuple[str, ...]:
    return memoized(message, credentials_in, lambda _: credentials_in(plain_text(message)))
