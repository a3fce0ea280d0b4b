"""A turn: a private working copy of a chat, committed whole or not at all."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from mosaic.chat.changes import (
    Change,
    DerivedChange,
    NextTurn,
    OnConflict,
    WriteSlot,
    added_messages,
    apply_changes,
)
from mosaic.chat.history import Log
from mosaic.chat.state import ChatState
from mosaic.context.current import Scope, enter, leave
from mosaic.context.manager import ContextManager, context_from
from mosaic.errors import ConflictError, TransactionError
from mosaic.values.messages import Message

T = TypeVar("T")
C = TypeVar("C")


class Commit(NamedTuple):
    """A chat's next state, and the changes that led to it."""

    state: ChatState
    changes: Sequence[Change]

    def of_kind(self, kind: type[C]) -> list[C]:
        return [change for change in self.changes if isinstance(change, kind)]


MakeCommit = Callable[[ChatState | None], Commit]
"""From a chat's stored state, if it has one, to its next. It may be called again if the database asks for a retry."""


class Runner:
    async def run(self, work: Callable[[], T]) -> T:
        """Do `work` without blocking the event loop. What does no I/O needs no thread for that."""
        return work()


class Checkout(ABC):
    """One turn's access to one chat: a `read`, then at most one `write` that succeeds. It locks nothing between."""

    chat: Hashable
    runner = Runner()

    @abstractmethod
    def read(self) -> ChatState | None: ...

    @abstractmethod
    def write(self, make_commit: MakeCommit) -> None:
        """Commit with no other write in between. An unchanged chat is passed as the object that was read."""

    def opening(self, state: ChatState | None) -> list[Change]:
        """The changes with which any turn on the chat begins."""
        return []

    def next_turn(self, state: ChatState) -> NextTurn | None:
        """The change with which the chat's next turn begins."""
        return NextTurn()

    def working_copy(self, state: ChatState) -> ContextManager:
        return context_from(state)


class _OpenTurn(NamedTuple):
    checkout: Checkout
    base: ChatState | None
    opening: Sequence[Change]
    context: ContextManager


class Turn:
    """One turn of a chat. Use it once, in one of two ways.

    As a `with` or `async with` block, it is `current_context()` inside, commits at the end, and stores nothing on any
    exception. For streams, `open` it and then `commit` or `abandon` it; that does not make it current. An open turn
    holds no lock or connection, so dropping it is the same as abandoning it.
    """

    def __init__(
        self, checkout: Checkout, *, advance: bool = True, on_conflict: OnConflict = "fail", by_user: bool = False
    ) -> None:
        self._unopened: Checkout | None = checkout
        self._advance, self._on_conflict, self._by_user = advance, on_conflict, by_user
        self._open: _OpenTurn | None = None
        self._scope: Scope | None = None
        self.committed = False

    def open(self) -> ContextManager:
        """Read the chat, and give the turn's working copy."""
        checkout = self._claim()
        return self._start(checkout, checkout.read())

    async def aopen(self) -> ContextManager:
        checkout = self._claim()
        return self._start(checkout, await checkout.runner.run(checkout.read))

    def commit(self) -> None:
        """Store what changed. After a `StoreError` it may be called again, and never stores the turn twice."""
        self._store(self._ended())

    async def acommit(self) -> None:
        """A cancellation stores nothing, unless the database is already committing. `committed` tells which."""
        turn = self._ended()
        await turn.checkout.runner.run(lambda: self._store(turn))

    def abandon(self) -> None:
        """End the turn and store nothing. It does nothing to a turn that has already ended."""
        turn, self._open = self._open, None
        if turn:
            turn.context._end()

    def __enter__(self) -> ContextManager:
        return self._make_current(self.open(), sys._getframe(1))

    async def __aenter__(self) -> ContextManager:
        return self._make_current(await self.aopen(), sys._getframe(1))

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        if self._leave(failed=kind is not None):
            self.commit()

    async def __aexit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        if self._leave(failed=kind is not None):
            await self.acommit()

    def _claim(self) -> Checkout:
        checkout, self._unopened = self._unopened, None
        if checkout is None:
            raise TransactionError("A turn can be opened only once. Ask the store for another.")
        return checkout

    def _start(self, checkout: Checkout, base: ChatState | None) -> ContextManager:
        opening = self._opening(checkout, base)
        context = checkout.working_copy(apply_changes(base or ChatState.empty(), opening)._replace(changes=Log()))
        context._chat = checkout.chat
        self._open = _OpenTurn(checkout, base, opening, context)
        if self._by_user:
            self._scope = enter(context, by_user=True, is_current=False)
        return context

    def _opening(self, checkout: Checkout, head: ChatState | None) -> list[Change]:
        change = checkout.next_turn(head) if head and self._advance else None
        return [*checkout.opening(head), *([change] if change else [])]

    def _ended(self) -> _OpenTurn:
        if self._open is None:
            raise TransactionError("This turn is not open, so there is nothing to commit. Open a new turn.")
        turn = self._open
        turn.context._end()
        if turn.context.transaction:
            self.abandon()
            raise TransactionError(
                "The turn ended while a transaction from begin_turn() was open, so nothing was stored. "
                "Commit or roll back the transaction first."
            )
        return turn

    def _store(self, turn: _OpenTurn) -> None:
        try:
            if self._advance or changes_of(turn.context):
                turn.checkout.write(partial(self._commit_onto, turn))
        except ConflictError:
            self._open = None
            raise
        self._open, self.committed = None, True

    def _commit_onto(self, turn: _OpenTurn, head: ChatState | None) -> Commit:
        state, changes = turn.context._state, [*turn.opening, *changes_of(turn.context)]
        is_shared = any(isinstance(change, WriteSlot) and change.entry.scope == "user" for change in changes)
        if head is not turn.base or is_shared:  # another of the user's chats may have written that slot
            is_gone = turn.base is not None and (head is None or not head.continues(turn.base))
            changes = [*self._opening(turn.checkout, head), *changes_of(turn.context)]
            recording = (head or ChatState.empty())._replace(changes=Log())
            state = apply_changes(recording, changes, self._on_conflict, is_gone=is_gone)
            changes = list(state.changes or ())
        # The chat may itself be the working copy of a turn, which has to learn of these changes.
        recorded = None if head is None or head.changes is None else head.changes.extended(changes)
        return Commit(state._replace(changes=recorded), changes)

    def _make_current(self, context: ContextManager, holder: FrameType) -> ContextManager:
        if self._scope:
            leave(self._scope)
        self._scope = enter(context, by_user=self._by_user, holder=holder)
        return context

    def _leave(self, *, failed: bool) -> bool:
        """End the block, and say whether there is something to commit."""
        if self._scope:
            leave(self._scope)
        if failed:
            self.abandon()
        return self._open is not None


class ContextCheckout(Checkout):
    """The one chat of a `ContextManager`.

    The counter advances unless the context's current turn is still unused, as it is after `next_turn()`. Knowledge and
    turn-scoped values that were set since the last reply belong to the new turn; older ones expire.
    """

    def __init__(self, context: ContextManager) -> None:
        self._context, self.chat = context, context._chat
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
        self._is_next_turn, last = True, self._context._after_last_turn
        if last and (last.turn != state.turn or last.messages.end > state.messages.end):  # moved on, or rolled back
            last = None
        newest = state.messages.newest()
        if last is None and (newest is None or newest.turn not in (state.turn, None)):
            return None
        answered, used = state.past_reply(), set(map(id, last.knowledge if last else ()))
        slots = [
            name
            for name, entry in state.slots.items()
            if entry.lifecycle == "turn-scoped" and entry.position >= answered
            if not (last and last.write_count(name) == entry.write_count)
        ]
        return NextTurn(slots, sum(chunk.position >= answered and id(chunk) not in used for chunk in state.knowledge))

    def working_copy(self, state: ChatState) -> ContextManager:
        copy = self._context._copy(state)
        copy._parent = self._context
        return copy


def changes_of(context: ContextManager) -> list[Change]:
    """What a working copy has changed so far."""
    return list(context._state.changes or ())


def parallel_step(context: ContextManager) -> Turn:
    """A step that runs beside others of its turn, as an agent's tools do. Its changes land together, or not at all.

    Unlike overlapping turns, steps do not conflict: the later one's writes go on top of the earlier one's.
    """
    return Turn(ContextCheckout(context), advance=False, on_conflict="merge")


@contextmanager
def undone_on_error(context: ContextManager) -> Iterator[None]:
    before = context._state
    try:
        yield
    except Exception:
        context._roll_back(before)
        raise


@contextmanager
def draft_of(context: ContextManager, *, next_turn: bool = False) -> Iterator[ContextManager]:
    """A private copy to compile. Of its changes only the derived data, which was paid for, reaches the chat."""
    draft = Turn(ContextCheckout(context), advance=next_turn).open()
    yield draft
    if derived := [change for change in changes_of(draft) if isinstance(change, DerivedChange)]:
        context._apply(*derived)


def saved_changes(context: ContextManager) -> list[dict[str, Any]]:
    """What a working copy has changed so far, as JSON data."""
    from mosaic.chat.snapshot import dump_change

    return list(filter(None, map(dump_change, changes_of(context))))


def resume_changes(context: ContextManager, saved: Iterable[Mapping[str, Any]]) -> None:
    """Make saved changes again in a new turn, with `ConflictError` if another turn has overtaken them."""
    from mosaic.chat.snapshot import load_change

    context._apply(*map(load_change, saved))


def messages_added(context: ContextManager) -> list[Message]:
    return added_messages(changes_of(context))
