"""The change set: every way in which a chat can change.

Each change is a value that can `apply` itself to a chat. `merging` applies several, and finds their conflicts.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any, NamedTuple

from mosaic.chat.history import History, Log
from mosaic.chat.memories import AddNote, DisplaceSources, EraseSources, ForgetNote, TurnMemories
from mosaic.chat.retries import retried_positions
from mosaic.chat.state import ChatState, Embedding, Retrieved, Summary, embeddings_without
from mosaic.values.knowledge import KnowledgeChunk
from mosaic.values.messages import Content, Message, exchange_numbers, stamped
from mosaic.values.slots import Lifecycle, Persistence, SlotEntry

_MAX_SUMMARIES = 16


class Append(NamedTuple):
    """Add messages to the current turn, and keep the newest `keep` if that is not 0."""

    messages: Sequence[Message]
    keep: int = 0
    skips_retries: bool = False
    """Whether to leave out messages that the chat has just been given under the same ids."""

    def apply(self, state: ChatState) -> ChatState:
        new = self.stamped_for(state)
        if not new:
            return state
        turn = new[-1].turn or state.turn
        return state._replace(messages=state.messages.extended(new), turn=turn).keeping(self.keep)

    def stamped_for(self, state: ChatState) -> list[Message]:
        """The messages with their turns, ids and times.

        Several exchanges at once are an import: each is a turn, and only the last is known to be of today.
        """
        messages = self.messages
        if self.skips_retries:
            messages = messages[len(retried_positions(messages, state)) :]
        if len(messages) < 3:  # too few for two exchanges
            return [stamped(message, state.turn) for message in messages]
        exchanges = exchange_numbers(messages)
        last = exchanges[-1]
        turns = list(range(state.turn, state.turn + last + 1))  # so that a turn's messages share one integer object
        numbered = zip(messages, exchanges, strict=True)
        return [stamped(message, turns[exchange], is_old=exchange < last) for message, exchange in numbered]


class ClearMessages(NamedTuple):
    """Delete every message. Slots stay, and the counter does not go back."""

    seen: tuple[int, ...]
    """The chat's `progress` when the change was decided. The change conflicts if the chat has moved on."""

    def apply(self, state: ChatState) -> ChatState:
        return _with_history(_without_memories_of(state, None), History(), 0, Log())


class Rewind(NamedTuple):
    """Go back to the messages before position `end`, and to `turn`. A store keeps what this displaces."""

    end: int
    turn: int
    """The last turn that stays, or -1 if none does."""
    seen: tuple[int, ...]
    slots: Mapping[str, SlotEntry] | None = None
    """The chat's own slots as they were at that turn, or `None` if slots and knowledge stay as they are."""

    def apply(self, state: ChatState) -> ChatState:
        history = History()
        embeddings: Log[Embedding] = Log()
        if self.end >= state.messages.first:
            history = state.messages.up_to(self.end).detached()
            embeddings = embeddings_without(state.embeddings, state.messages.since(self.end))
        earlier = _with_history(state, history, self.end, embeddings)
        if state.memories:
            earlier = earlier._replace(memories=self.applied_to_memories(state.memories, state))
        earlier = earlier._replace(turn=max(self.turn, 0), is_unstarted=self.turn < 0)
        if self.slots is None:
            return earlier
        return earlier._replace(slots={**self.slots, **state.slots_of("user")}, knowledge=Log())

    def applied_to_memories(self, memories: TurnMemories, state: ChatState) -> TurnMemories:
        """The user's memories without those that came from the messages which this takes out of `state`."""
        return memories.after(DisplaceSources(memories.chat, state.messages.since(self.end)))


class Erase(NamedTuple):
    """Remove each message with this id, or give it other content, and forget all that was made from it."""

    message_id: str
    content: Content | None = None
    seen: tuple[int, ...] = ()

    def apply(self, state: ChatState) -> ChatState:
        for position in state.messages.positions_of(self.message_id):  # newest first, so the others stay in place
            if position < state.messages.first:  # no digest says whether a summary has it
                state = state._replace(derived=replace(state.derived, summaries={}))
            state = _without_memories_of(state, [self.message_id])
            old = state.messages[position]
            history = state.messages.with_message(position, self.of(old))
            state = _with_history(state, history, position, embeddings_without(state.embeddings, [old]))
        return state

    def of(self, message: Message) -> Message | None:
        """What is left of a message after the erasure, or `None` if it is removed."""
        if self.content is None:
            return None
        # A provider's and a framework's own parts go, since they may repeat the text.
        return message.replace(content=self.content, fields=None, native=None)


class Join(NamedTuple):
    """Make the chat its user's, with that user's slots, other chats and memories."""

    user: str
    slots: Mapping[str, SlotEntry]
    other_chats: Any
    memories: TurnMemories | None

    def apply(self, state: ChatState) -> ChatState:
        slots = {**state.slots, **self.slots}
        return state._replace(user=self.user, slots=slots, other_chats=self.other_chats, memories=self.memories)


class EditMemories(NamedTuple):
    """Add or forget a note about the chat's user. It conflicts with nothing."""

    edit: AddNote | ForgetNote

    def apply(self, state: ChatState) -> ChatState:
        if state.memories is None:
            return state
        return state._replace(memories=state.memories.after(self.edit))


class Restore(NamedTuple):
    """Put another chat in this one's place."""

    chat: ChatState
    seen: tuple[int, ...] = ()

    def apply(self, state: ChatState) -> ChatState:
        """The user stays, with their slots, unless the other chat names its own."""
        if not state.user or self.chat.user not in (None, state.user):
            return self.chat
        memories = _without_memories_of(state, None).memories
        return Join(state.user, state.slots_of("user"), state.other_chats, memories).apply(self.chat)


class Pin(NamedTuple):
    """Pin or unpin a message, if the chat still has it."""

    message_id: str
    pinned: bool

    def apply(self, state: ChatState) -> ChatState:
        position = state.messages.position_of(self.message_id)
        if position is None or state.messages.pins.get(position, False) == self.pinned:
            return state
        return state._replace(messages=state.messages.with_pins({position: self.pinned}))


class WriteSlot(NamedTuple):
    """Set or clear a slot. The entry's `write_count` tells which earlier write the writer had seen."""

    name: str
    entry: SlotEntry
    is_update: bool = False
    """Whether the value was worked out from the one before."""
    update: Callable[[SlotEntry], Any] | None = None
    """Works the data out again from a newer entry. Once saved, it lasts only in this process."""

    def apply(self, state: ChatState) -> ChatState:
        history = state.messages
        old = state.slots.get(self.name)
        previous = None
        if old and self.entry.visible and _is_in_tool_loop(history):
            previous = _stated_in_loop(old, history)
        entry = replace(self.entry, turn=state.turn, position=history.end, previous=previous)
        return state._replace(slots={**state.slots, self.name: entry})

    def on_top_of(self, newer: SlotEntry) -> WriteSlot | None:
        """The same write after another one, or `None` if that would lose an update."""
        if self.is_update and self.update is None:
            return None
        data = self.update(newer) if self.update else self.entry.data
        return self._replace(entry=replace(self.entry, data=data, write_count=newer.write_count + 1))


class DeclareSlot(NamedTuple):
    """Let a stored value learn from its slot what it did not carry. This can hide a value, but never expose one."""

    name: str
    lifecycle: Lifecycle
    persistence: Persistence

    def apply(self, state: ChatState) -> ChatState:
        entry = state.slots.get(self.name)
        if entry is None:
            return state
        persistence = "internal" if entry.persistence == "internal" else self.persistence
        if (entry.lifecycle, entry.persistence) == (self.lifecycle, persistence):
            return state
        entry = replace(entry, lifecycle=self.lifecycle, persistence=persistence, previous=None)
        return state._replace(slots={**state.slots, self.name: entry})


class AddKnowledge(NamedTuple):
    """Add retrieved chunks to the current turn."""

    chunks: Sequence[KnowledgeChunk]

    def apply(self, state: ChatState) -> ChatState:
        if not self.chunks:
            return state
        pairs = zip(self.chunks, repeat(state.messages.end))
        # The same as `Retrieved(chunk, position)` for each, in half the time, which counts with thousands of chunks.
        new = list(map(tuple.__new__, repeat(Retrieved), pairs))
        return state._replace(knowledge=state.knowledge.extended(new))


class DropKnowledge(NamedTuple):
    """Remove a source's chunks: all of them, or those with these ids and texts."""

    source: str
    only: frozenset[tuple[str | None, str]] | None = None

    def apply(self, state: ChatState) -> ChatState:
        kept = Log.of([retrieved for retrieved in state.knowledge if not self._drops(retrieved.chunk)])
        if len(kept) == len(state.knowledge):
            return state
        if self.only is None:
            state = state.with_usage_noted()
        return state._replace(knowledge=kept)

    def _drops(self, chunk: KnowledgeChunk) -> bool:
        return chunk.source == self.source and (self.only is None or (chunk.id, chunk.content) in self.only)


class NextTurn(NamedTuple):
    """Advance the counter. Knowledge and turn-scoped values expire, but for those that were set ahead of this turn."""

    kept_slots: Collection[str] = ()
    kept_chunks: int = 0
    """How many of the newest chunks stay."""

    def apply(self, state: ChatState) -> ChatState:
        if state.is_unstarted and not state.messages.end:
            return state._replace(is_unstarted=False)
        split = max(len(state.knowledge) - self.kept_chunks, 0)
        ending_turn = state._replace(knowledge=replace(state.knowledge, end=split))
        derived = ending_turn.with_usage_noted().derived
        slots = dict(state.slots)
        for name, entry in state.slots.items():
            if name in self.kept_slots:
                slots[name] = replace(entry, turn=state.turn + 1)
            elif entry.lifecycle == "turn-scoped" and entry.present:
                slots[name] = replace(entry, data=None, present=False, position=0, previous=None)
        kept = Log.of(state.knowledge.since(split)) if split else state.knowledge
        return state._replace(slots=slots, knowledge=kept, turn=state.turn + 1, derived=derived)


class StoreSummary(NamedTuple):
    """Keep a summary, unless its messages were rolled back, replaced or moved while it was being written."""

    key: str
    summary: Summary

    def apply(self, state: ChatState) -> ChatState:
        if not self.summary.holds_for(state.messages):
            return state
        others = [(key, old) for key, old in state.derived.summaries.items() if key != self.key]
        summaries = dict(others[-(_MAX_SUMMARIES - 1) :])  # the newest, with room for one more
        summaries[self.key] = self.summary
        return state._replace(derived=replace(state.derived, summaries=summaries))


class StoreEmbeddings(NamedTuple):
    """Keep the vectors whose keys the chat does not have yet. Stored records hold each key once."""

    embeddings: Sequence[Embedding]

    def apply(self, state: ChatState) -> ChatState:
        known = {embedding.key for embedding in state.embeddings}
        by_key = {embedding.key: embedding for embedding in self.embeddings}
        new = [embedding for key, embedding in by_key.items() if key not in known]
        if not new:
            return state
        return state._replace(embeddings=state.embeddings.extended(new))


class StoreUsageRatio(NamedTuple):
    """Keep the ratio of the tokens that a provider reported to those that a counter counted."""

    counter: str
    ratio: float

    def apply(self, state: ChatState) -> ChatState:
        ratios = {**state.derived.usage_ratios, self.counter: self.ratio}
        return state._replace(derived=replace(state.derived, usage_ratios=ratios))


DerivedChange = StoreSummary | StoreEmbeddings | StoreUsageRatio
Rewrite = ClearMessages | Rewind | Erase | Restore
SlotChange = WriteSlot | DeclareSlot | Join
Change = Append | Pin | Rewrite | SlotChange | AddKnowledge | DropKnowledge | NextTurn | EditMemories | DerivedChange


def _without_memories_of(state: ChatState, message_ids: Collection[str] | None) -> ChatState:
    """The chat without the user's memories that came from these of its messages or, with `None`, from any."""
    if state.memories is None:
        return state
    return state._replace(memories=state.memories.after(EraseSources(state.memories.chat, message_ids)))


def _with_history(state: ChatState, history: History, shared: int, embeddings: Log[Embedding]) -> ChatState:
    """The chat with other messages from position `shared` on, and without what was made from the old ones."""
    # What was set after the last reply is for the next request, so it moves to the new end.
    answered = state.past_reply()
    slots = {
        name: replace(entry, position=history.end if entry.position >= answered else 0, previous=None)
        for name, entry in state.slots.items()
    }
    knowledge = Log.of([old._replace(position=history.end) for old in state.knowledge if old.position >= answered])
    past_turns = tuple(turn for turn in state.derived.past_turns if turn.position <= shared)
    summaries = {key: summary for key, summary in state.derived.summaries.items() if summary.end <= shared}
    return state._replace(
        messages=history,
        slots=slots,
        knowledge=knowledge,
        derived=replace(state.derived, past_turns=past_turns, summaries=summaries),
        embeddings=embeddings,
        cache=state.cache.before(0 if state.messages.first else shared),
        last_rewrite=object(),
    )


def _is_in_tool_loop(history: History) -> bool:
    last = history.newest(lambda message: message.role != "system")
    return last is not None and (last.role == "tool" or bool(last.tool_calls))


def _stated_in_loop(newest: SlotEntry, history: History) -> SlotEntry | None:
    """The chain of a slot's values that prompts of this tool loop have stated, from `newest` back."""
    if newest.position == history.end:  # no prompt has been sent since it was written
        return newest.previous
    if newest.position <= history.past_question():  # it is from before the loop, so nothing older was stated
        return replace(newest, previous=None)
    return newest
