"""A turn: a private working copy of a chat, committed whole or not at all."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from types import FrameType
from typing import NamedTuple

from mosaic.chat.changes import Change, WriteSlot
from mosaic.chat.history import Log
from mosaic.chat.merging import OnConflict, added_messages, apply_changes, conflict_rule_for
from mosaic.chat.state import ChatState
from mosaic.context.current import Scope, enter, leave
from mosaic.context.manager import ContextManager
from mosaic.errors import ConflictError, TransactionError
from mosaic.turns.checkout import Checkout, Commit


class _OpenTurn(NamedTuple):
    checkout: Checkout
    base: ChatState | None
    """The chat as it was read, or None if it is new."""
    opening: Sequence[Change]
    """The changes with which the turn began, such as advancing the counter."""
    context: ContextManager


class Turn:
    """One turn of a chat. Get it from `Store.turn` or `Session.turn`, and use it once, in one of two ways.

    As a `with` or `async with` block, it is `current_context()` inside, commits at the end, and stores nothing on any
    exception. For streams, `open` it and then `commit` or `abandon` it; that does not make it current. An open turn
    holds no lock or connection, so dropping it is the same as abandoning it.

    Args:
        checkout: Reads and writes the chat.
        advance: Whether to begin the chat's next turn, which clears knowledge and turn-scoped slots. If False, the
            changes join the chat's current turn.
        on_conflict: What to do if another turn has written the same slot meanwhile: "fail" raises `ConflictError`,
            and "merge" applies this turn's writes on top.
        by_user: Whether the application opened the turn, and not an adapter. Calls that name no chat then raise
            where they could belong to this turn or to another.

    Attributes:
        committed: Whether the turn has been stored.
    """

    def __init__(
        self, checkout: Checkout, *, advance: bool = True, on_conflict: OnConflict = "fail", by_user: bool = False
    ) -> None:
        self._unopened: Checkout | None = checkout
        self._advance = advance
        self._on_conflict = on_conflict
        self._by_user = by_user
        self._open: _OpenTurn | None = None
        self._scope: Scope | None = None
        self.committed = False

    def open(self) -> ContextManager:
        """Read the chat.

        Returns:
            The turn's working copy. Nobody else sees its changes until `commit`.

        Raises:
            TransactionError: The turn has been opened before.
            InputError: The chat belongs to another user.
            StoreError: The database failed.
        """
        checkout = self._claim()
        return self._start(checkout, checkout.read())

    async def aopen(self) -> ContextManager:
        """Read the chat without blocking the event loop. It returns and raises what `open` does."""
        checkout = self._claim()
        return self._start(checkout, await checkout.runner.run(checkout.read))

    def commit(self) -> None:
        """Store what the working copy has changed, and end the turn.

        Raises:
            ConflictError: An overlapping turn made a change that this one cannot go on top of, or the chat or its user
                was erased. Nothing is stored.
            StoreError: The database failed. `commit` may be called again, and never stores the turn twice.
            TransactionError: The turn is not open, or a transaction from `begin_turn` still is.
        """
        self._store(self._ended())

    async def acommit(self) -> None:
        """Store the turn without blocking the event loop. It raises what `commit` does.

        A cancellation stores nothing, unless the database is already committing. `committed` tells which.
        """
        turn = self._ended()
        await turn.checkout.runner.run(lambda: self._store(turn))

    def abandon(self) -> None:
        """End the turn and store nothing. It does nothing to a turn that has already ended."""
        turn = self._open
        self._open = None
        if turn:
            turn.context._end()
            turn.checkout.close()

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
        checkout = self._unopened
        self._unopened = None
        if checkout is None:
            raise TransactionError("A turn can be opened only once. Ask the store for another.")
        return checkout

    def _start(self, checkout: Checkout, base: ChatState | None) -> ContextManager:
        opening = self._opening(checkout, base)
        opened = apply_changes(base or ChatState.empty(), opening)
        context = checkout.working_copy(opened._replace(changes=Log()))
        context._chat = checkout.chat
        self._open = _OpenTurn(checkout, base, opening, context)
        if self._by_user:
            self._scope = enter(context, by_user=True, is_current=False)
        return context

    def _opening(self, checkout: Checkout, head: ChatState | None) -> list[Change]:
        """Return the changes with which this turn begins, on the chat as `head` has it."""
        next_turn = checkout.next_turn(head) if head and self._advance else None
        changes = list(checkout.opening(head))
        if next_turn:
            changes.append(next_turn)
        return changes

    def _ended(self) -> _OpenTurn:
        """Close the working copy to further writes, and return the turn that is to be stored."""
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
            if self._advance or changes_of(turn.context) or (self._by_user and _names_first_user(turn)):
                turn.checkout.write(partial(self._commit_onto, turn))
        except ConflictError as conflict:
            if conflict.erased == "chat":
                conflict.messages = added_messages(changes_of(turn.context))
            self.abandon()
            raise
        self._open = None
        self.committed = True
        turn.checkout.close()

    def _commit_onto(self, turn: _OpenTurn, head: ChatState | None) -> Commit:
        """Return the chat's next state. `head` is its stored state now, which other turns may have changed."""
        state = turn.context._state
        changes = [*turn.opening, *changes_of(turn.context)]
        # Another of the user's chats may have written such a slot, though this chat is unchanged.
        writes_user_slot = any(isinstance(change, WriteSlot) and change.entry.scope == "user" for change in changes)
        if head is not turn.base or writes_user_slot:
            state = self._replayed_onto(turn, head)
            changes = list(state.changes or ())

        # The chat may itself be the working copy of a turn, which has to learn of these changes.
        recorded = None
        if head is not None and head.changes is not None:
            recorded = head.changes.extended(changes)
        return Commit(state._replace(changes=recorded), changes)

    def _replayed_onto(self, turn: _OpenTurn, head: ChatState | None) -> ChatState:
        """Apply the turn's changes again, to a newer state than the one that it read."""
        is_gone = turn.base is not None and (head is None or not head.continues(turn.base))
        changes = [*self._opening(turn.checkout, head), *changes_of(turn.context)]
        recording = (head or ChatState.empty())._replace(changes=Log())
        on_conflict = conflict_rule_for(changes) if self._on_conflict == "fail" else self._on_conflict
        return apply_changes(recording, changes, on_conflict, is_gone=is_gone)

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


def _names_first_user(turn: _OpenTurn) -> bool:
    """Whether the turn gives a user to a stored chat that has none yet, such as one of format 1."""
    return turn.base is not None and turn.base.user is None and bool(turn.context.user)


def changes_of(context: ContextManager) -> list[Change]:
    """Return what a working copy has changed so far."""
    return list(context._state.changes or ())
