"""An agent's thread in a store. The store gets each message once, as the model first saw it, and keeps the slots.

Later changes to the thread, such as a summary in the place of old messages, do not reach the store. The only thing
that goes the other way is an erasure.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage
from langchain_core.runnables import ensure_config

from langchain_mosaic._compat import running_checkpointer
from langchain_mosaic.agent.ledger import Ledger
from langchain_mosaic.agent.mirror import read_whole
from langchain_mosaic.agent.placement import FROM_THREAD, Placement, as_thread_message
from langchain_mosaic.agent.receipts import Receipts
from langchain_mosaic.calls.runs import current_run, ids_in, only_id_in, user_in
from langchain_mosaic.checkpoint import ledger_in
from mosaic import ContextManager, Message, Store
from mosaic.adapters import Io, Session, in_thread
from mosaic.turns.syncing import add_in_turns, rewind
from mosaic.turns.working_copies import resume_changes, state_of

_copying = [threading.Lock() for _ in range(64)]  # agents that run side by side all bring the same question


class StoredThread:
    """The chat that the running call's config names."""

    def __init__(self, store: Store) -> None:
        configurable = ensure_config()["configurable"]
        chat_id = only_id_in(ids_in(configurable), current_run())
        self._store = store
        self._session = Session(store, chat_id, user=user_in(configurable))

    async def read(self, io: Io) -> ContextManager:
        """Return a copy of the chat, whose changes are not stored."""
        turn = self._session.turn(advance=False)
        return await io(turn.open, turn.aopen)

    def place(self, chat: ContextManager, state: Mapping[str, Any]) -> Placement:
        """Return where the thread in an agent's state stands in the chat."""
        ledger = ledger_in(state)
        return Placement(chat, state["messages"], ledger, Receipts(ledger, self._store))

    async def copy(self, io: Io, state: Mapping[str, Any]) -> dict[str, Any]:
        """Store the thread's new messages with the slot writes of their steps. Return the ledger's delta."""
        return await io(self._copy, in_thread(self._copy), state)

    async def begin_run(
        self, io: Io, chat: ContextManager, thread: Sequence[BaseMessage], ledger: Ledger
    ) -> tuple[dict[str, Any], list[BaseMessage]]:
        """Return the ledger's delta for a new run, and the changes that take from the thread what the store erased."""
        receipts = Receipts(ledger, self._store)
        if not receipts:
            return {}, []
        run_input = list(takewhile(lambda message: message.id not in receipts, reversed(thread)))
        earlier = thread[: len(thread) - len(run_input)]
        first_input = next((message.id for message in reversed(run_input) if message.type == "human"), None)

        stored = {message.id: message for message in chat.all_messages()}
        erased = await self._note_erased(io, receipts, stored)
        edited = {key for key in receipts.stored_ids() if not receipts.is_unchanged(stored[key])}
        for message_id in edited:
            receipts.note_stored(stored[message_id])

        changes: list[BaseMessage] = []
        for message in earlier:
            # Middleware has put it there, and as a summary it may repeat any text.
            is_derived = message.id not in receipts and message.id not in stored and message.type == "human"
            if receipts.is_erased(message.id) or (is_derived and (erased or edited)):
                changes.append(RemoveMessage(str(message.id)))
            elif message.id in edited and read_whole(message, 0).content != stored[message.id].content:
                changes.append(as_thread_message(stored[message.id]))
        return {**receipts.as_delta(), "first_input": first_input}, changes

    async def _note_erased(self, io: Io, receipts: Receipts, stored: Mapping[str | None, Message]) -> bool:
        """Account for the messages that the store was given and no longer has. Return whether any were erased."""
        missing = receipts.stored_ids() - stored.keys()
        displaced = set()
        if missing and self._session.chat_id:  # a rewind only displaces messages, and a thread may go back to them
            versions = await io(self._store.versions, in_thread(self._store.versions), self._session.chat_id)
            displaced = {message.id for version in versions for message in version.all_messages()}
        for message_id in missing:
            if message_id in displaced:
                receipts.forget(message_id)
            else:
                receipts.note_erased(message_id)
        return not missing <= displaced

    def _copy(self, state: Mapping[str, Any]) -> dict[str, Any]:
        ledger = ledger_in(state)
        receipts = Receipts(ledger, self._store)
        with _copying[hash(self._session.chat_id) % len(_copying)], self._session.turn(advance=False) as chat:
            placement = Placement(chat, state["messages"], ledger, receipts)
            # A write is stored with the reply whose step made it, and so only once.
            writes = [write for write in ledger.staged_writes() if not placement.has(_reply_id(write))]
            if placement.end < state_of(chat).messages.end:
                rewind(chat, placement.end)
            add_in_turns(chat, [_to_store(message, index) for index, message in enumerate(placement.new)])
            resume_changes(chat, writes)

        thread_ids = {message.id for message in state["messages"]}
        for stored in chat.all_messages():
            if stored.id in thread_ids and stored.id not in receipts:
                receipts.note_stored(stored)
        for message_id in [*(message.id for message in placement.repeated), *map(_reply_id, writes)]:
            receipts.note_no_copy(message_id)
        return receipts.as_delta()


def without_input(thread: Sequence[BaseMessage], ledger: Ledger) -> dict[str, Any]:
    """Return the update that takes a refused run's input out of the thread, where the checkpointer has put it."""
    asked = ledger.record.get("question")
    given = takewhile(lambda message: message.type in ("human", "system") and message.id != asked, reversed(thread))
    return {"messages": [RemoveMessage(str(message.id)) for message in given]}


def _to_store(message: BaseMessage, index: int) -> Message:
    read = read_whole(message, index)
    if running_checkpointer():
        return read.replace(native={**read.native, FROM_THREAD: {}})
    return read


def _reply_id(write: Mapping[str, Any]) -> str | None:
    """Return the id of the reply that a staged write belongs to. A tool's write comes straight after that reply."""
    reply_id: str | None = write.get("reply") or write["after"]
    return reply_id
