"""What all the copies of one memory share: its chat, its settings and its latest calls."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary, WeakValueDictionary

from llama_index_mosaic.memory.blocks import Blocks
from llama_index_mosaic.memory.recent import RecentCalls
from llama_index_mosaic.memory.tool_calls import StockToolCalls
from mosaic import ContextManager, InputError, Message, Store, View
from mosaic.adapters import Session, Settings

_logger = logging.getLogger("mosaic.llama_index")

# The bindings of this process, which a memory that is rebuilt from JSON looks for.
live_by_key: WeakValueDictionary[str, Binding] = WeakValueDictionary()
live_by_chat: WeakValueDictionary[tuple[str | None, str], Binding] = WeakValueDictionary()


class SavedChat(NamedTuple):
    """The chat that a memory's newest JSON holds."""

    id: str
    view: View
    """A view that stays the same object until the chat changes."""


@dataclass(eq=False, repr=False)
class Binding:
    """A chat and the settings to compile it with: all that the copies of a memory share."""

    session: Session
    session_id: str
    owns_chat: bool
    """Whether the chat is in neither a store nor a context of the caller's."""
    settings: Settings
    missing: frozenset[str] = frozenset()
    """The names of the settings that a trip through JSON has left behind."""
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    saved: SavedChat | None = None
    blocks: Blocks = field(default_factory=lambda: Blocks((), ""))
    own_calls: RecentCalls = field(default_factory=RecentCalls)
    served_calls: WeakKeyDictionary[ContextManager, RecentCalls] = field(default_factory=WeakKeyDictionary)
    tool_calls: StockToolCalls | None = None

    @property
    def is_unnamed(self) -> bool:
        """Whether nobody named the chat, so that its callers may be different users."""
        return self.own_calls.is_unnamed

    def mark_unnamed(self, opening_ids: Sequence[str | None]) -> None:
        """Note that nobody named the chat. `opening_ids` are those of the history that the memory was made with."""
        self.own_calls.is_unnamed = True
        self.tool_calls = StockToolCalls(cast(ContextManager, self.session.home), opening_ids)
        self.session.tool_calls = self.tool_calls

    def note_given(self, messages: Sequence[Message], *, is_all: bool = False) -> None:
        """Note messages that are put into the memory, in case a tool is preparing its call of an engine."""
        if self.tool_calls and self.session.chat_of_tool_call() is None:
            self.tool_calls.note_given(messages, is_all=is_all)

    @property
    def recent(self) -> RecentCalls:
        """The latest calls on the chat that calls now go to."""
        served = self.session.chat_of_tool_call()
        if served is None and not self.session.has_home:
            running = self.session.running()
            if self.session.serves_turns:
                served = running
        if served is None:
            return self.own_calls
        return self.served_calls.setdefault(served, RecentCalls())

    def __post_init__(self) -> None:
        live_by_key[self.key] = self
        if not self.missing:
            home = self.session.home
            store_key = home.key if isinstance(home, Store) else None
            live_by_chat[store_key, self.session_id] = self

    def complete_settings(self) -> Settings:
        """The settings. Recall and summaries may be done without, but a lens's filter may be hiding something."""
        if "lens" in self.missing:
            raise InputError(
                "This memory was rebuilt from JSON, which cannot hold the functions of its lens. "
                "Give it the lens again: (await ctx.store.get('memory')).configure(lens=lens)."
            )
        if self.missing:
            names = ", ".join(sorted(self.missing))
            self.missing = frozenset()
            _logger.warning("A memory rebuilt from JSON goes on without its %s. Pass it to memory.configure().", names)
        return self.settings
