"""A stored chat, taken apart into what it held at each model call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from mosaic.chat.changes import AddKnowledge, Append, NextTurn, WriteSlot
from mosaic.chat.state import ChatState, Derived
from mosaic.context.manager import ContextManager
from mosaic.errors import InputError
from mosaic.values import checks
from mosaic.values.knowledge import KnowledgeChunk
from mosaic.values.messages import Message, exchange_numbers

OnQuestion = Callable[[ContextManager], object]


class Call(NamedTuple):
    """The chat just before a model call, and the reply that was recorded."""

    state: ChatState
    reply: Message


class Recording:
    """Each assistant message is one model call. States share their messages, so all of them cost little to hold.

    A chat keeps only its present slots and knowledge. Lasting slots are taken to have been there from the start, and
    the rest comes in where it was added.
    """

    def __init__(self, chat: ContextManager, on_question: OnQuestion | None = None) -> None:
        checks.function("on_question", on_question)
        source = checked_chat(chat)._state
        self._on_question = on_question
        self.blank = chat._copy(ChatState.empty())
        """A context with the chat's declared slots, and no retention."""
        self.blank._max_messages = 0
        self.messages = list(source.messages.for_readers())
        self.calls: list[Call] = []
        self.embeddings = source.embeddings
        """The vectors that any pass over the recording has paid for."""
        self._end = self._record(source)

    def asking(self, question: str) -> ChatState:
        """The whole chat, with one more question."""
        context = self.blank._copy(self._end)
        if self._end.past_reply():
            context._apply(NextTurn(kept_chunks=0 if self._on_question else len(self._end.knowledge)))
        context.add_message("user", question)
        if self._on_question:
            self._on_question(context)
        return context._state

    def _record(self, source: ChatState) -> ChatState:
        context = self.blank._copy(_before_first_message(source))
        late = _late_changes(source)
        positions = sorted(source.messages.positions_backwards())
        turns = [message.turn or 0 for message in self.messages]
        if self._on_question and not source.turn:  # without turns, its knowledge would never expire
            turns = exchange_numbers(self.messages)
        is_asked = False
        for position, turn, message in zip(positions, turns, self.messages, strict=True):
            _go_to_turn(context, turn)
            if position in late:
                context._apply(*late.pop(position))
            if message.role == "assistant":
                if is_asked and self._on_question:
                    self._on_question(context)
                self.calls.append(Call(context._state, message))
                is_asked = False
            elif message.role == "user":
                is_asked = True
            context._apply(Append([message]))  # even one that repeats an earlier message's id
        _go_to_turn(context, source.turn)
        return context._apply(*(change for changes in late.values() for change in changes))


def checked_chat(chat: object) -> ContextManager:
    if not isinstance(chat, ContextManager):
        raise InputError(
            f"A chat must be a ContextManager. Got {checks.brief(chat)}. Read a file with load_transcript, or put "
            "messages in a new context with add_messages."
        )
    return chat


def checked_chats(chats: ContextManager | Iterable[ContextManager]) -> list[ContextManager]:
    """One chat or several, as a list."""
    several = chats if isinstance(chats, Iterable) and not isinstance(chats, str | Mapping) else [chats]
    if not (listed := list(map(checked_chat, several))):
        raise InputError("There is no chat to evaluate. Pass a context, or a list of them.")
    return listed


def _before_first_message(source: ChatState) -> ChatState:
    state = ChatState.empty()._replace(
        derived=Derived(usage_ratios=source.derived.usage_ratios),
        user=source.user,
        other_chats=source.other_chats,
        memories=source.memories,
    )
    for name, entry in source.slots.items():
        if entry.lifecycle == "persistent":
            state = WriteSlot(name, entry).apply(state)
    return state


def _late_changes(source: ChatState) -> dict[int, list[AddKnowledge | WriteSlot]]:
    """This turn's knowledge and short-lived slots, by the position of the message that they came before."""
    chunks: dict[int, list[KnowledgeChunk]] = defaultdict(list)
    for chunk, position in source.knowledge:
        chunks[position].append(chunk)
    changes: dict[int, list[AddKnowledge | WriteSlot]] = {at: [AddKnowledge(added)] for at, added in chunks.items()}
    for name, entry in source.slots.items():
        if entry.lifecycle != "persistent" and entry.present:
            changes.setdefault(entry.position, []).append(WriteSlot(name, entry))
    return changes


def _go_to_turn(context: ContextManager, turn: int) -> None:
    if turn > context.turn_count:
        context._update(lambda state: NextTurn().apply(state)._replace(turn=turn))
