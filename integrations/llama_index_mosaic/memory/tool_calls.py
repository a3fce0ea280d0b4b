"""Telling a memory's session which call of a tool it is being used in."""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from llama_index_mosaic.callers import is_in_an_engine, tool_call
from mosaic import ContextManager, Message


class StockToolCalls:
    """The tool calls in which a memory that names no chat is used. Its session gives each call a chat of its own.

    Such a chat starts with the history that the memory was made with, and what the tool has put into the memory.
    """

    def __init__(self, own_chat: ContextManager, opening_ids: Sequence[str | None] = ()) -> None:
        self.opening_ids = opening_ids
        """The ids of the history that the memory was made with."""
        self.made_in = tool_call()
        """A memory that is made inside a tool is that call's already."""
        self._own_chat = own_chat
        self._given: WeakKeyDictionary[object, list[Message]] = WeakKeyDictionary()

    def current(self) -> object | None:
        call = tool_call()
        return None if call is self.made_in else call

    def opening(self, call: object) -> list[Message] | None:
        """The messages that a call's chat starts with. It starts only once the tool calls an engine."""
        return self._messages_for(call) if is_in_an_engine() else None

    def note_given(self, messages: Sequence[Message], *, is_all: bool) -> None:
        """Keep what a tool puts into the memory before it calls the engine. With `is_all`, it replaces the rest."""
        call = tool_call()
        if call is None:
            return
        earlier = [] if is_all else self._messages_for(call)
        self._given[call] = [*earlier, *messages]

    def _messages_for(self, call: object) -> list[Message]:
        if call in self._given:
            return self._given[call]
        if not self.opening_ids:
            return []
        first = self._own_chat.all_messages()[: len(self.opening_ids)]
        return [message for message in first if message.id in self.opening_ids]
