"""Where an agent's thread stands in its stored chat: what the store lacks, and what only the store has."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import dropwhile

from langchain_core.messages import BaseMessage

from langchain_mosaic._compat import running_checkpointer
from langchain_mosaic.agent.ledger import Ledger
from langchain_mosaic.agent.mirror import read_whole
from langchain_mosaic.agent.nesting import outer_namespace
from langchain_mosaic.agent.receipts import Receipts
from langchain_mosaic.agent.system_text import split_system_text
from langchain_mosaic.conversion.messages import write_message
from mosaic import ContextManager, Message
from mosaic.basics.caching import BoundedCache
from mosaic.turns.matching import find_match
from mosaic.turns.working_copies import state_of
from mosaic.values.messages import given_id

FROM_THREAD = "langgraph"
"""The key in `Message.native` that shows that a stored message came from a checkpointed thread."""

_converted: BoundedCache[object, tuple[list[Message], list[BaseMessage]]] = BoundedCache(200_000)


class Placement:
    """A thread beside its stored chat, at one step of a run.

    Attributes:
        new: The thread's messages that the store is still to get.
        repeated: The thread's messages that the store has under other ids, as when a client sends its history again.
        end: The position in the chat at which `new` belong. It is before the chat's end if the thread has gone back.
    """

    def __init__(self, chat: ContextManager, thread: Sequence[BaseMessage], ledger: Ledger, receipts: Receipts) -> None:
        self._history = state_of(chat).messages
        self._stored = list(self._history)
        self._stored_ids = {message.id for message in self._stored}
        self._thread_ids = {message.id for message in thread}
        self._receipts = receipts
        self._ledger = ledger
        self.repeated: list[BaseMessage] = []

        said = _said_in(thread, ledger)
        is_known = receipts.is_known_thread or not self._stored_ids.isdisjoint(self._thread_ids)
        if receipts or (running_checkpointer() and is_known):
            self.new = self._after_last_copy(said)
            self.end = self._end_of_own_branch()
        else:
            self._place_first_copy(said)

        # Agents that run side by side each add their own replies to one question.
        if outer_namespace() and all(message.role != "user" for message in self._history.since(self.end)):
            self.end = self._history.end

    def has(self, message_id: str | None) -> bool:
        """Whether the store has been given this message, even by a step whose receipt was lost in a failure."""
        return message_id in self._receipts or message_id in self._stored_ids

    def with_stored(self, messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
        """Return a request's messages with the stored ones that the thread never had, each in its place."""
        repeated = {message.id for message in self.repeated}
        own = [m for m in messages if m.id not in repeated and not self._receipts.needs_no_copy(m.id)]
        others, next_own = self._only_in_store(has_system_text=bool(own) and own[0].type == "system")
        if not others:
            return own

        # Each goes before the message of the thread that follows it in the store. If that is gone, it goes first.
        indexes = {message.id: index for index, message in enumerate(own)}
        indexes[None] = indexes.get(self.new[0].id, len(own)) if self.new else len(own)
        first = next((index for index, message in enumerate(own) if message.type != "system"), len(own))
        before: dict[int, list[BaseMessage]] = {}
        for message, following in zip(_as_thread_messages(others), next_own, strict=True):
            before.setdefault(indexes.get(following, first), []).append(message)
        whole: list[BaseMessage] = []
        for index, message in enumerate(own):
            whole += [*before.get(index, ()), message]
        return whole + before.get(len(own), [])

    def _place_first_copy(self, said: list[BaseMessage]) -> None:
        """Place the input of a thread that the store has had nothing of. It may repeat the stored history."""
        stored_or_asked = [i for i, m in enumerate(said) if m.type == "human" or m.id in self._stored_ids]
        given = said[: stored_or_asked[-1] + 1] if stored_or_asked else []
        read = [read_whole(message, index) for index, message in enumerate(given)]
        match = find_match(self._history, read, is_input=True)
        self.repeated = [message for message in given[: match.known] if message.id not in self._stored_ids]
        self.new = said[match.known :]
        self.end = match.end

    def _after_last_copy(self, said: list[BaseMessage]) -> list[BaseMessage]:
        """Return the messages after the last one that the store has. Any others before it are middleware's."""
        for index in reversed(range(len(said))):
            if self.has(said[index].id):
                return said[index + 1 :]
        # Middleware has replaced all that the store has. Its own text comes first, in the user's name.
        inputs = (self._ledger.record.get("first_input"), self._ledger.record.get("question"))
        return list(dropwhile(lambda message: message.type == "human" and message.id not in inputs, said))

    def _end_of_own_branch(self) -> int:
        """Return the position of the first message of a branch that the thread has left, or else the chat's end."""
        end = self._history.end
        if not running_checkpointer():
            return end
        for position in reversed(range(self._history.first, self._history.end)):
            message = self._history[position]
            if self._is_own(message):
                break
            if self._came_from_a_thread(message):
                end = position
        return end

    def _came_from_a_thread(self, message: Message) -> bool:
        is_unmarked_thread = "lent" in self._ledger.record  # release 0.2.0 wrote that key, and marked no message
        return FROM_THREAD in message.native or (is_unmarked_thread and given_id(message) is not None)

    def _is_own(self, stored: Message) -> bool:
        return stored.id in self._thread_ids or stored.id in self._receipts

    def _only_in_store(self, *, has_system_text: bool) -> tuple[list[Message], list[str | None]]:
        """Return the stored messages that the thread never had, and for each the id of its own next one, or None.

        What others have stored since the run's question is not among them, since it would break into the run's steps.
        """
        stored = self._stored[: max(len(self._stored) - (self._history.end - self.end), 0)]
        if has_system_text:
            stored = list(dropwhile(lambda message: message.role == "system", stored))
        own = [index for index, message in enumerate(stored) if self._is_own(message)]
        if own and not any(message.type == "human" for message in self.new):
            questions = [index for index in own if stored[index].role == "user"]
            stored = stored[: (questions[-1] if questions else own[0]) + 1]

        others: list[Message] = []
        next_own: list[str | None] = []
        following = None
        for message in reversed(stored):
            if self._is_own(message):
                following = message.id
            else:
                others.append(message)
                next_own.append(following)
        return others[::-1], next_own[::-1]


def as_thread_message(stored: Message) -> BaseMessage:
    """Return a stored message as LangChain's, with its id even if Mosaic made that up."""
    return write_message(stored).model_copy(update={"id": stored.id})


def _as_thread_messages(stored: list[Message]) -> list[BaseMessage]:
    """Convert stored messages. Those of the last step are not converted again."""
    known, converted = _converted.get(stored[0].id) or ([], [])
    if known[: len(stored)] != stored[: len(known)]:
        converted = []
    converted = [*converted[: len(stored)], *map(as_thread_message, stored[len(converted) :])]
    _converted.put(stored[0].id, (stored, converted), len(stored))
    return converted


def _said_in(thread: Sequence[BaseMessage], ledger: Ledger) -> list[BaseMessage]:
    """Return a thread without its calls' system text, and without what LangChain's middleware marks as its own."""
    _, messages = split_system_text(thread, ledger)
    from_first_said = dropwhile(lambda message: message.type == "system", messages)
    return [message for message in from_first_said if not is_from_middleware(message)]


def is_from_middleware(message: BaseMessage) -> bool:
    """Whether LangChain's middleware has marked a message as its own, as it does a summary."""
    return "lc_source" in message.additional_kwargs
