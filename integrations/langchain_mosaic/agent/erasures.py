"""What a store has erased or undone of an agent's thread, which a checkpointer may hold for any length of time.

The ledger notes the store's erasure counts when a run begins. While they are the same, nothing has been erased.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage

from langchain_mosaic._compat import running_checkpointer
from langchain_mosaic.agent.ledger import Ledger
from langchain_mosaic.agent.mirror import read_whole
from langchain_mosaic.agent.nesting import outer_namespace
from langchain_mosaic.agent.placement import as_thread_message, is_from_middleware
from langchain_mosaic.agent.receipts import Receipts
from mosaic import ContextManager, Message
from mosaic.store.erasures import ErasureCounts, watch_of
from mosaic.store.versions import Version


class ThreadErasures:
    """The erasures of a chat since its thread's last run began. Following them brings `receipts` up to date."""

    def __init__(self, chat: ContextManager, ledger: Ledger, receipts: Receipts) -> None:
        self._chat = chat
        self._ledger = ledger
        self._receipts = receipts
        self._watch = watch_of(chat)
        self._now = self._watch.counts
        self._then = self._noted_counts()
        self.has_undone = False
        """Whether `changes_for` has found messages that the application took back with a rewind."""

    def _noted_counts(self) -> ErasureCounts:
        record = self._ledger.record
        if "erasures" in record:
            store_checksum, *counts = record["erasures"]
            return ErasureCounts(*counts) if store_checksum == self._receipts.store_checksum else self._now
        if record:  # of a release that counted none
            return ErasureCounts()
        if running_checkpointer() and outer_namespace():  # the outer graph keeps the question of an unfinished visit
            return self._now._replace(chat=0)
        return self._now

    @property
    def is_whole(self) -> bool:
        """Whether the chat or its user has been erased, and not only single messages."""
        return self._now.has_erased_all_since(self._then)

    def __bool__(self) -> bool:
        return self.is_whole or self._now.messages != self._then.messages

    def refuse_if_whole(self) -> None:
        """Raise `ConflictError` if nothing is left of the chat in which the run began."""
        if self._ledger.record:
            self._now.refuse_if_all_erased_since(self._then)

    def as_delta(self) -> dict[str, Any]:
        """Return the ledger's delta that notes the present counts, once the thread has followed them."""
        delta: dict[str, Any] = {"erasures": [self._receipts.store_checksum, *self._now]}
        if self:
            delta["summaries"] = {}
        return delta

    def changes_for(self, thread: Sequence[BaseMessage], versions: Callable[[], list[Version]]) -> list[BaseMessage]:
        """Return the changes that take from the thread what has been erased or undone. It may read the store."""
        receipts = self._receipts
        stored = {message.id: message for message in self._chat.all_messages()}
        has_lost_any = self._note_missing(thread, stored, versions)
        edited = {key for key in receipts.stored_ids() if not receipts.is_unchanged(stored[key])}
        if self:  # the store knows of messages whose receipts a failed run has lost
            for message in self._erased_of(thread):
                if message.id in stored:
                    edited.add(message.id)
                else:
                    receipts.note_erased(message.id)
        if self or has_lost_any or edited:
            for message in self._made_from_others(thread, stored):
                receipts.note_erased(message.id)

        changes: list[BaseMessage] = []
        for message in thread:
            if receipts.is_erased(message.id) and message.id not in stored:
                changes.append(RemoveMessage(str(message.id)))
            elif message.id in edited and read_whole(message, 0).content != stored[message.id].content:
                changes.append(as_thread_message(stored[message.id]))
        for message_id in edited:
            receipts.note_stored(stored[message_id])
        return changes

    def _note_missing(
        self, thread: Sequence[BaseMessage], stored: dict[str | None, Message], versions: Callable[[], list[Version]]
    ) -> bool:
        """Account for the messages that the store was given and no longer has. Return whether any must stay gone."""
        missing = self._receipts.stored_ids() - stored.keys()
        # A failed run may have stored steps and lost their receipts.
        asked = last_question_id(thread)
        unknown = {m.id for m in thread if m.id not in stored and m.id not in self._receipts} - {asked}
        if not (missing or unknown):
            return False
        earlier = versions()
        undone = undone_ids(earlier) & (missing | unknown)
        undone |= _replies_to(undone, thread) & unknown  # the store never got a paused run's last step
        self.has_undone = bool(undone)
        missing |= undone
        # What a thread has displaced by going to another branch, it may go back to.
        displaced = {message.id for version in earlier for message in version.state.messages} - undone
        for message_id in missing:
            if message_id in displaced:
                self._receipts.forget(message_id)
            else:
                self._receipts.note_erased(message_id)
        return not missing <= displaced

    def _erased_of(self, thread: Sequence[BaseMessage]) -> list[BaseMessage]:
        """Return the thread's messages that the store has removed or edited, or that are of a chat that is gone."""
        if not self.is_whole:
            erased_ids = self._watch.erased_among([str(message.id) for message in thread])
            return [message for message in thread if message.id in erased_ids]
        system_text = list(takewhile(lambda message: message.type == "system", thread))
        return list(thread[len(system_text) : len(thread) - self._count_new_input(thread)])

    def _count_new_input(self, thread: Sequence[BaseMessage]) -> int:
        """Return how many messages at the thread's end the run that is beginning has brought."""
        if not self._ledger.record:
            return len(list(takewhile(lambda message: message.type != "human", reversed(thread)))) + 1
        last_question = self._ledger.record.get("question")

        def is_new(message: BaseMessage) -> bool:
            is_known = message.id == last_question or message.id in self._receipts
            return message.type in ("human", "system") and not is_known

        return len(list(takewhile(is_new, reversed(thread))))

    def _made_from_others(self, thread: Sequence[BaseMessage], stored: dict[str | None, Message]) -> list[BaseMessage]:
        """Return what middleware has put in the thread in the user's name. As a summary, it may repeat any text."""
        receipts = self._receipts
        unstored_end = list(takewhile(lambda message: message.id not in receipts, reversed(thread)))
        earlier = thread[: len(thread) - len(unstored_end)]
        added = [m for m in earlier if m.type == "human" and m.id not in receipts and m.id not in stored]
        return added + list(filter(is_from_middleware, unstored_end))


def last_question_id(thread: Sequence[BaseMessage]) -> str | None:
    return next((message.id for message in reversed(thread) if message.type == "human"), None)


def _replies_to(question_ids: set[str | None], thread: Sequence[BaseMessage]) -> set[str | None]:
    """Return the ids of the replies and tool results that follow these questions."""
    replies = set()
    asked = None
    for message in thread:
        if message.type == "human":
            asked = message.id
        elif message.type != "system" and asked in question_ids:
            replies.add(message.id)
    return replies


def undone_ids(versions: Sequence[Version]) -> set[str | None]:
    """Return the ids of the messages that the application has taken back with a rewind."""
    return {message.id for version in versions for message in version.undone}


def after_changes(messages: Sequence[BaseMessage], changes: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return a request's messages with those removed or replaced that the changes name."""
    by_id = {change.id: change for change in changes}
    changed = [by_id.get(message.id, message) for message in messages]
    return [message for message in changed if not isinstance(message, RemoveMessage)]
