"""An agent's messages as a Mosaic chat, kept between steps so that each is converted and counted once."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress, count, islice
from operator import ne
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from langchain_mosaic.agent.working_copy import ToolStep, WorkingCopy
from langchain_mosaic.checkpoint import EMBEDDINGS, ledger_in
from langchain_mosaic.conversion.messages import read_message
from mosaic import ContextManager, InputError, Message
from mosaic.basics.caching import BoundedCache, Guarded
from mosaic.calls.lists.chats import with_listed
from mosaic.chat.changes import Pin
from mosaic.chat.history import Log
from mosaic.chat.merging import apply_changes
from mosaic.chat.snapshot import Record, load_derived, load_embeddings
from mosaic.chat.state import ChatState, Derived, Summary
from mosaic.turns.working_copies import state_of, stop_when_erased
from mosaic.values.checks import thaw

_MIRRORED_MESSAGES = 200_000
_LEAST_MIRROR_WEIGHT = 200


class ToolCallIds(NamedTuple):
    """The ids of a graph's step, which the tools of one reply share, and of one tool's call."""

    step: object = None
    call: object = None


_NO_TOOL_CALL = ToolCallIds()


class Mirror(Guarded):
    """One thread's messages, converted by `read`, which is also given each message's index.

    It is only a cache: every use compares it with the list that it is given, so it can never show another thread's.
    """

    def __init__(self, read: Callable[[BaseMessage, int], Message] = read_message) -> None:
        super().__init__()
        self._read = read
        self._forget()

    def open(
        self,
        messages: Sequence[BaseMessage],
        state: Mapping[str, Any],
        *,
        staged: bool = True,
        tool_call: ToolCallIds = _NO_TOOL_CALL,
        stored: ContextManager | None = None,
    ) -> WorkingCopy:
        """Return a working copy of the chat that has these messages, and the rest from the agent's `state`.

        With `staged`, it has the unfinished run's changes. `stored` is the same chat in a store, which knows its user.
        """
        ledger = ledger_in(state)
        with self._lock:
            step = self._step_of(tool_call)
            self._follow_messages(messages)
            self._follow_embeddings(state.get(EMBEDDINGS) or {})
            chat = self._chat._replace(slots=ledger.slots, derived=self._derived(ledger.record))
            chat = apply_changes(chat, ledger.pins)
        if stored:
            chat = _with_pins_and_user(chat, state_of(stored))
        if staged:
            chat = ledger.with_staged(chat)
        if not stored:
            return WorkingCopy(chat, ledger, step, tool_call.call)
        copy = WorkingCopy(_with_newer_user_slots(chat, state_of(stored)), ledger, step, tool_call.call)
        stop_when_erased(copy.context, stored)
        return copy

    def _forget(self) -> None:
        self._chat = ChatState.empty()
        self._step = ToolStep()
        self._seen: list[list[Any]] = []
        self._verified_summaries: Mapping[str, Summary] = {}

    def _step_of(self, tool_call: ToolCallIds) -> ToolStep:
        if not tool_call.step:
            return ToolStep()
        is_replay = tool_call.call in self._step.finished_calls
        if self._step.id != tool_call.step or is_replay:
            self._step = ToolStep(tool_call.step)
        return self._step

    def _follow_messages(self, messages: Sequence[BaseMessage]) -> None:
        """Convert the messages from the first one that differs."""
        # Compared one at a time, since a list of them all would make the garbage collector run.
        differs = map(ne, map(_sent_fields, messages), self._seen)
        unchanged = next(compress(count(), differs), min(len(messages), len(self._seen)))
        new = [self._read(messages[index], index) for index in range(unchanged, len(messages))]

        if unchanged < len(self._seen):
            self._verified_summaries = {}
        # Copies, so that a change in place shows.
        self._seen[unchanged:] = thaw([_sent_fields(message) for message in messages[unchanged:]])
        self._chat = with_listed(self._chat._replace(messages=self._chat.messages.up_to(unchanged)), new)

    def _follow_embeddings(self, stored: Mapping[str, str]) -> None:
        """Load the checkpoint's vectors that are new, or all of them if the earlier ones are not the same."""
        known = self._chat.embeddings
        stored_keys = [key.partition(":")[0] for key in islice(stored, known.end)]
        if [embedding.key for embedding in known] != stored_keys:
            known = Log()
        new = load_embeddings(dict(islice(stored.items(), known.end, None)))
        self._chat = self._chat._replace(embeddings=known.extended(new))

    def _derived(self, record: Record) -> Derived:
        """Return what still holds of the ledger's derived data, since other hooks may have edited the messages."""
        history = self._chat.messages
        derived = load_derived(record, history)
        if record.get("summarized"):
            end, checksum = record["summarized"]
            if checksum != _checksum(history.between(0, end)):
                derived = replace(derived, summaries={})
        # Checking a summary reads all the messages that it covers, so the result is kept.
        if derived.summaries != self._verified_summaries:
            self._verified_summaries = derived.valid_for(history).summaries
        without_summaries = replace(derived, summaries={}).valid_for(history)
        return replace(without_summaries, summaries=self._verified_summaries)


class Mirrors:
    """The mirrors of the threads that were used last."""

    def __init__(self) -> None:
        self._mirrors: BoundedCache[object, Mirror] = BoundedCache(_MIRRORED_MESSAGES)

    def of(self, thread_id: object, messages: Sequence[BaseMessage]) -> Mirror:
        """Return a thread's mirror. Sub-agents share a thread's id, so the first message's id is part of the key."""
        key = (thread_id, messages[0].id if messages else None)
        mirror = self._mirrors.setdefault(key, Mirror)
        return self._mirrors.put(key, mirror, max(len(messages), _LEAST_MIRROR_WEIGHT))


def read_whole(message: BaseMessage, index: int) -> Message:
    """Convert a message with its artifact and metadata, which a mirror otherwise leaves with the original."""
    with suppress(InputError):  # a checkpoint can hold artifacts that a chat cannot
        return read_message(message)
    return read_message(message, index)


def _with_pins_and_user(chat: ChatState, stored: ChatState) -> ChatState:
    history = stored.messages
    pins = [Pin(str(history[position].id), True) for position, pinned in history.pins.items() if pinned]
    return apply_changes(chat, pins)._replace(
        user=stored.user, other_chats=stored.other_chats, memories=stored.memories
    )


def _with_newer_user_slots(chat: ChatState, stored: ChatState) -> ChatState:
    """Return the chat with what the user's other chats have written since its run began, as during a pause."""
    newer = {}
    for name, entry in stored.slots_of("user").items():
        own = chat.slots.get(name)
        if own is not None and entry.write_count < own.write_count:
            continue
        if own is None or (entry.write_count, entry.data) != (own.write_count, own.data):
            newer[name] = entry
    return chat._replace(slots={**chat.slots, **newer}) if newer else chat


def _sent_fields(message: BaseMessage) -> list[Any]:
    """Return all of a message that a prompt depends on. It runs for every message at every step."""
    fields = message.__dict__
    get = fields.get
    return [
        fields["id"],
        fields["type"],
        fields["content"],
        fields["name"],
        fields["additional_kwargs"],
        get("tool_calls"),
        get("invalid_tool_calls"),
        get("tool_call_id"),
    ]


def _checksum(messages: Iterable[Message]) -> int:
    """Return the figure by which release 0.1.0 tied a checkpoint's summaries to its messages."""
    text = "".join(f"{message.role} {message.content}" for message in messages)
    return zlib.crc32(text.encode(errors="surrogatepass"))
