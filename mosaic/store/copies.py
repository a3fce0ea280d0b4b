"""Erasing the results of `search_history` that quote a message of another chat, once that message is gone.

An erasure's own transaction marks the chats that may hold such a result. Each is then checked in a turn of its own,
so a check that is cut short is taken up after the user's next erasure or change of memories.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from mosaic.chat.memories import QuotingChat
from mosaic.context.copies import ERASED_COPY, outdated_copies
from mosaic.errors import ConflictError, CorruptChatError
from mosaic.store.memory_records import MemoryRecords
from mosaic.turns.turn import Turn

if TYPE_CHECKING:
    from mosaic.store.backend import Backend


def erase_outdated_copies(backend: Backend, user: str) -> None:
    """Check each of the user's chats that is marked. Call it after the commit that marked them, with no lock held."""
    while marked := [item for item in backend.memories(user).quoting.items() if item[1].marks]:
        for chat_id, quoting in marked:
            with suppress(ConflictError):  # it stays marked, and is checked again
                _erase_in(backend, user, chat_id)
                backend.write_memories(user, partial(_unmark, chat_id, quoting))


def _erase_in(backend: Backend, user: str, chat_id: str) -> None:
    checkout = backend.checkout(chat_id)
    checkout.is_upkeep = True
    turn = Turn(checkout, advance=False)
    try:
        context = turn.open()
    except CorruptChatError:  # nothing of it can be sent, and it must not stop the erasure of another chat
        return
    state = context._state
    if state.user == user and state.memories:
        for copy in outdated_copies(state, state.messages, state.memories.current.forgotten_messages):
            context.edit_message(str(copy.id), ERASED_COPY)
    turn.commit()


def _unmark(chat_id: str, checked: QuotingChat, records: MemoryRecords) -> None:
    old = records.read()
    if old.quoting.get(chat_id) == checked:  # or else it was marked again meanwhile
        records.replace(old, old.with_quoting({chat_id: checked._replace(marks=0)}))
