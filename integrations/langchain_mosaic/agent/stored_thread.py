"""An agent's thread in a store. The store gets each message once, as the model first saw it, and keeps the slots.

Later changes to the thread, such as a summary in the place of old messages, do not reach the store. Only erasures do,
and they go both ways. What the application rewinds in the store leaves the thread too.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from langchain_core.exceptions import ModelError
from langchain_core.messages import BaseMessage, RemoveMessage
from langchain_core.runnables import ensure_config

from langchain_mosaic._compat import running_checkpointer
from langchain_mosaic.agent.erasures import ThreadErasures, after_changes, last_question_id, undone_ids
from langchain_mosaic.agent.ledger import Ledger, reply_id_of, source_of_note
from langchain_mosaic.agent.mirror import read_whole
from langchain_mosaic.agent.nesting import outer_namespace
from langchain_mosaic.agent.placement import FROM_THREAD, Placement, is_from_middleware
from langchain_mosaic.agent.receipts import Receipts
from langchain_mosaic.calls.runs import chat_id_in, current_run, ids_in, user_in
from langchain_mosaic.checkpoint import ledger_in, state_update
from mosaic import ConflictError, ContextManager, InputError, Message, Store
from mosaic.adapters import Io, Session, in_thread
from mosaic.store.erasures import versions_of, watch_of
from mosaic.store.versions import Version
from mosaic.turns.syncing import add_in_turns, rewind
from mosaic.turns.working_copies import resume_changes, state_of

_copying = [threading.Lock() for _ in range(64)]  # agents that run side by side all bring the same question


class RefusedCallError(InputError, ModelError):
    """A call that may not use the chat. As a `ModelError`, LangChain's retrying middleware makes no reply of it."""


class ErasedChatError(ConflictError, ModelError):
    """A run whose chat has been erased. As a `ModelError`, LangChain's retrying middleware makes no reply of it."""


@contextmanager
def _never_retried() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise RefusedCallError(str(error)) from None
    except ConflictError as error:
        raise ErasedChatError(str(error), erased=error.erased) from None


class RunStart(NamedTuple):
    """What a run's start does about its store."""

    delta: dict[str, Any]
    """For the ledger."""
    changes: list[BaseMessage]
    """They take from the thread what the store has erased."""
    is_chat_erased: bool
    is_rewound: bool = False


class StoredStep(NamedTuple):
    """The stored chat at one step of a run."""

    chat: ContextManager
    messages: Sequence[BaseMessage]
    """The step's messages, without what the store has erased, and with what only the store has."""
    has_unstored_results: bool


class StoredThread:
    """The chat that the running call's config names."""

    def __init__(self, store: Store) -> None:
        configurable = ensure_config()["configurable"]
        self._store = store
        with _never_retried():
            chat_id = chat_id_in(ids_in(configurable), current_run())
            self._session = Session(store, chat_id, user=user_in(configurable))

    async def open_for_run(self, io: Io, state: Mapping[str, Any]) -> ContextManager:
        """Return a copy of the chat for a new run, once the store has followed what was done to the thread since."""
        if removed := _removed_between_runs(state):
            await io(self._erase, in_thread(self._erase), removed)
        chat = await self._read(io)
        # A checkpointer already holds the question, so the chat must have its owner even if the run gets no further.
        if running_checkpointer() and not state_of(chat).messages.end:
            await io(self._session.claim, in_thread(self._session.claim))
        return chat

    async def begin_run(self, io: Io, chat: ContextManager, thread: Sequence[BaseMessage], ledger: Ledger) -> RunStart:
        """Return what a new run is to note, and to take from its thread."""
        receipts = Receipts(ledger, self._store)
        erasures = ThreadErasures(chat, ledger, receipts)
        delta = {**erasures.as_delta(), "ended_with": None}
        if not (receipts or erasures):
            return RunStart(delta, [], is_chat_erased=False)
        await self._check_question(io, chat, thread, receipts)
        changes = await self._follow(io, erasures, thread)
        run_input = list(takewhile(lambda message: message.id not in receipts, reversed(thread)))
        first_input = next((message.id for message in reversed(run_input) if message.type == "human"), None)
        delta |= {**receipts.as_delta(), "first_input": first_input}
        return RunStart(delta, changes, erasures.is_whole, erasures.has_undone)

    async def step(self, io: Io, state: Mapping[str, Any], messages: Sequence[BaseMessage]) -> StoredStep:
        """Return the chat for one step of a run. Raises `ConflictError` if it has been erased since the run began."""
        chat = await self._read(io)
        ledger = ledger_in(state)
        receipts = Receipts(ledger, self._store)
        await self._check_question(io, chat, state["messages"], receipts)
        if erasures := _erasures_during_run(chat, ledger, receipts):
            messages = after_changes(messages, await self._follow(io, erasures, state["messages"]))
        placement = Placement(chat, state["messages"], ledger, receipts)
        has_unstored_results = any(message.type == "tool" for message in placement.new)
        return StoredStep(chat, placement.with_stored(messages), has_unstored_results)

    async def refuse_if_erased(self, io: Io, step: StoredStep, state: Mapping[str, Any]) -> None:
        """Raise `ConflictError` if the chat was erased during a step, so that no new checkpoint has its messages."""
        watch = watch_of(step.chat)
        try:
            await io(watch.check, watch.acheck)
        except ConflictError:  # which single messages raise too, though the run goes on without those
            await self.step(io, state, ())

    async def copy(self, io: Io, state: Mapping[str, Any]) -> dict[str, Any]:
        """Store the thread's new messages with the slot writes of their steps. Return the ledger's delta."""
        return await io(self._copy, in_thread(self._copy), state)

    def copy_last_step(self, state: Mapping[str, Any]) -> None:
        """Store the last step of a run that has failed, unless the run got as far as that itself."""
        reply = next(message for message in reversed(state["messages"]) if message.type == "ai")
        if state_of(self._session.read()).messages.position_of(reply.id) is None:
            self._copy(state)

    async def end_run(self, io: Io, state: Mapping[str, Any]) -> dict[str, Any]:
        """Store the rest of a run that has ended. Return the ledger's delta."""
        delta = await self.copy(io, state)
        # Inside another graph, a message may be missing next time only because that graph does not pass it on.
        if running_checkpointer() and not outer_namespace():
            delta["ended_with"] = json.dumps([message.id for message in state["messages"]])
        return delta

    async def _read(self, io: Io) -> ContextManager:
        """Return a copy of the chat, whose changes are not stored."""
        with _never_retried():
            turn = self._session.turn(advance=False)
            return await io(turn.open, turn.aopen)

    async def _follow(self, io: Io, erasures: ThreadErasures, thread: Sequence[BaseMessage]) -> list[BaseMessage]:
        follow = partial(erasures.changes_for, thread, self._versions)
        return await io(follow, in_thread(follow))

    async def _check_question(
        self, io: Io, chat: ContextManager, thread: Sequence[BaseMessage], receipts: Receipts
    ) -> None:
        if lost := _lost_question(chat, thread, receipts):
            await io(self._refuse_if_undone, in_thread(self._refuse_if_undone), lost)

    def _refuse_if_undone(self, question_id: str) -> None:
        if question_id in undone_ids(self._versions()):
            raise ErasedChatError(
                "The chat was rewound to before this run's question, so the run cannot go on. "
                "To ask it again, send it as a new message, with a new id or none."
            )

    def _versions(self) -> list[Version]:
        return versions_of(self._store, self._session.chat_id) if self._session.chat_id else []

    def _erase(self, message_ids: set[str | None]) -> None:
        with self._session.turn(advance=False) as chat:
            for message in reversed(chat.all_messages()):  # newest first, so that few have to move
                if message.id in message_ids:
                    message_ids.remove(message.id)
                    chat.remove_message(str(message.id))

    def _copy(self, state: Mapping[str, Any]) -> dict[str, Any]:
        ledger = ledger_in(state)
        receipts = Receipts(ledger, self._store)
        with _copying[hash(self._session.chat_id) % len(_copying)], self._session.turn(advance=False) as chat:
            if lost := _lost_question(chat, state["messages"], receipts):
                self._refuse_if_undone(lost)
            if erasures := _erasures_during_run(chat, ledger, receipts):
                erasures.changes_for(state["messages"], self._versions)  # for the receipts
            placement = Placement(chat, state["messages"], ledger, receipts)
            # A write is stored with the reply whose step made it, and so only once.
            staged = [*ledger.staged_writes(), *ledger.staged_memories()]
            writes = [write for write in staged if not placement.has(reply_id_of(write))]
            if placement.end < state_of(chat).messages.end:
                rewind(chat, placement.end)
            add_in_turns(chat, [_to_store(message, index) for index, message in enumerate(placement.new)])
            resume_changes(chat, _without_erased_notes(chat, writes))

        thread_ids = {message.id for message in state["messages"]}
        for stored in chat.all_messages():
            if stored.id in thread_ids and stored.id not in receipts:
                receipts.note_stored(stored)
        for message_id in [*(message.id for message in placement.repeated), *map(reply_id_of, writes)]:
            receipts.note_no_copy(message_id)
        return receipts.as_delta()


def _erasures_during_run(chat: ContextManager, ledger: Ledger, receipts: Receipts) -> ThreadErasures:
    """Return the erasures of single messages since the run began. Raises `ConflictError` if the whole chat is gone."""
    erasures = ThreadErasures(chat, ledger, receipts)
    with _never_retried():
        erasures.refuse_if_whole()
    return erasures


def _lost_question(chat: ContextManager, thread: Sequence[BaseMessage], receipts: Receipts) -> str | None:
    """Return the id of the thread's last question, if the store was given it and no longer has it."""
    asked = last_question_id(thread)
    if asked in receipts and state_of(chat).messages.position_of(str(asked)) is None:
        return asked
    return None


def _without_erased_notes(chat: ContextManager, writes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the writes without the memories whose source has been removed or edited, as during a pause."""
    sources = list(filter(None, map(source_of_note, writes)))
    if not sources:
        return writes
    erased = watch_of(chat).erased_among(sources)
    return [write for write in writes if source_of_note(write) not in erased]


def _removed_between_runs(state: Mapping[str, Any]) -> set[str | None]:
    """Return the ids that the application has removed from the thread. What middleware removes is only not sent."""
    ended_with = ledger_in(state).ended_with
    thread = state["messages"]
    if ended_with is None or any(is_from_middleware(m) and m.id not in ended_with for m in thread):
        return set()
    return ended_with - {message.id for message in thread}


def without_input(thread: Sequence[BaseMessage], ledger: Ledger) -> dict[str, Any]:
    """Return the update that takes a refused run's input out of the thread, where the checkpointer has put it."""
    ended_with = ledger.ended_with
    asked = ledger.record.get("question")

    def is_input(message: BaseMessage) -> bool:
        if ended_with is None:
            return message.type in ("human", "system") and message.id != asked
        return message.id not in ended_with

    removals = [RemoveMessage(str(message.id)) for message in takewhile(is_input, reversed(thread))]
    if ended_with is None:
        return {"messages": removals}
    # What the input has removed from the thread cannot be put back, but it must not be erased from the store.
    remaining = [message.id for message in thread if message.id in ended_with]
    return {"messages": removals, **state_update({"ended_with": json.dumps(remaining)})}


def _to_store(message: BaseMessage, index: int) -> Message:
    read = read_whole(message, index)
    if running_checkpointer():
        return read.replace(native={**read.native, FROM_THREAD: {}})
    return read
