"""Telling a memory's session which call of a tool it is being used in."""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakKeyDictionary, WeakSet

from llama_index_mosaic.callers import is_in_an_engine_or_agent, tool_call, tool_calls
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
        self._started: WeakSet[object] = WeakSet()

    def current(self) -> object | None:
        call = tool_call()
        if not is_in_an_engine_or_agent():  # it may be a tool of an agent that an outer tool has run with this memory
            call = next((outer for outer in tool_calls() if outer in self._started), call)
        return None if call is self.made_in else call

    def opening(self, call: object) -> list[Message] | None:
        """The messages that a call's chat starts with. It starts only once the tool calls an engine or agent."""
        if not is_in_an_engine_or_agent():
            return None
        self._started.add(call)
        return self._messages_for(call)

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
