"""How a turn reads and writes its chat, wherever the chat is kept."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

from mosaic.chat.changes import Change, ClearMessages, NextTurn, Restore
from mosaic.chat.memories import MemoryEdit
from mosaic.chat.state import ChatState
from mosaic.context.manager import ContextManager, context_from

T = TypeVar("T")
C = TypeVar("C")


class Commit(NamedTuple):
    """A chat's next state, and the changes that led to it."""

    state: ChatState
    changes: Sequence[Change]
    memory_edits: Sequence[MemoryEdit] = ()
    """What a store is to do to the memories of the chat's user, once it has taken them out of `state`."""
    is_fork: bool = False
    """Whether `state` is a copy of another chat."""
    is_upkeep: bool = False
    """Whether the store itself has made it. The chat then keeps the time at which it was last written."""

    @property
    def replaces_chat(self) -> bool:
        """Whether it deletes all of the chat's messages, or puts another chat's in their place."""
        return any(isinstance(change, Restore | ClearMessages) for change in self.changes)

    def of_kind(self, kind: type[C]) -> list[C]:
        """Return the changes of one class, in order."""
        return [change for change in self.changes if isinstance(change, kind)]


MakeCommit = Callable[[ChatState | None], Commit]
"""From a chat's stored state, if it has one, to its next. It may be called again if the database asks for a retry."""


class Runner:
    """Runs a checkout's reads and writes for async callers."""

    async def run(self, work: Callable[[], T]) -> T:
        """Do `work` without blocking the event loop. This default is for work with no I/O, which needs no thread."""
        return work()

    async def run_slow(self, work: Callable[[], T]) -> T:
        """Do `work` in a thread even if it has no I/O, since it may take long, as indexing does."""
        import asyncio

        return await asyncio.to_thread(work)


class Checkout(ABC):
    """One turn's access to one chat: a `read`, then at most one `write` that succeeds. It locks nothing between."""

    chat: Hashable
    runner = Runner()

    @abstractmethod
    def read(self) -> ChatState | None:
        """Return the chat's state, or None if the chat does not exist yet."""

    @abstractmethod
    def write(self, make_commit: MakeCommit) -> None:
        """Commit with no other write in between. An unchanged chat is passed as the object that was read."""

    def close(self) -> None:
        """Finish, once the turn has been stored or given up. Raises `StoreError` if erased text cannot be wiped."""
        return

    def opening(self, state: ChatState | None) -> list[Change]:
        """Return the changes with which any turn on the chat begins."""
        return []

    def next_turn(self, state: ChatState) -> NextTurn | None:
        """Return the change with which the chat's next turn begins, or None if the current turn is still unused."""
        return NextTurn()

    def working_copy(self, state: ChatState) -> ContextManager:
        """Return the context in which the turn makes its changes."""
        return context_from(state)


class ContextCheckout(Checkout):
    """Access to the one chat of a `ContextManager`.

    The counter advances unless the context's current turn is still unused, as it is after `next_turn()`. Knowledge and
    turn-scoped values that were set since the last reply belong to the new turn; older ones expire.
    """

    def __init__(self, context: ContextManager) -> None:
        self._context = context
        self.chat = context._chat
        self._is_next_turn = False

    def read(self) -> ChatState:
        return self._context._state

    def write(self, make_commit: MakeCommit) -> None:
        def committed(head: ChatState) -> ChatState:
            state = make_commit(head).state
            if self._is_next_turn or state.messages.end > head.messages.end:
                self._context._after_last_turn = state
            return state

        self._context._update(committed)

    def next_turn(self, state: ChatState) -> NextTurn | None:
        self._is_next_turn = True
        after_last_turn = self._state_after_last_turn(state)
        newest = state.messages.newest()
        is_unused = newest is None or newest.turn not in (state.turn, None)
        if after_last_turn is None and is_unused:
            return None
        return NextTurn(_slots_set_ahead(state, after_last_turn), _count_of_chunks_added_ahead(state, after_last_turn))

    def working_copy(self, state: ChatState) -> ContextManager:
        copy = self._context._copy(state)
        copy._parent = self._context
        return copy

    def _state_after_last_turn(self, state: ChatState) -> ChatState | None:
        """Return the chat as its last turn left it, unless the chat has since moved on or been rolled back."""
        earlier = self._context._after_last_turn
        if earlier and earlier.turn == state.turn and earlier.messages.end <= state.messages.end:
            return earlier
        return None


def _slots_set_ahead(state: ChatState, after_last_turn: ChatState | None) -> list[str]:
    """Return the names of the turn-scoped slots that were set for the coming turn."""
    answered = state.past_reply()
    names = []
    for name, entry in state.slots.items():
        if entry.lifecycle != "turn-scoped" or entry.position < answered:
            continue
        if after_last_turn is None or after_last_turn.write_count(name) != entry.write_count:
            names.append(name)
    return names


def _count_of_chunks_added_ahead(state: ChatState, after_last_turn: ChatState | None) -> int:
    """Return how many chunks of knowledge were added for the coming turn."""
    answered = state.past_reply()
    used = {id(chunk) for chunk in after_last_turn.knowledge} if after_last_turn else set()
    return len([chunk for chunk in state.knowledge if chunk.position >= answered and id(chunk) not in used])
