"""Everything that a chat holds at one moment: its content, and what it stores so that all processes compile alike."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from mosaic.chat.cache import ChatCache
from mosaic.chat.history import DIGEST_MODULUS, History, Log
from mosaic.values.knowledge import KnowledgeChunk
from mosaic.values.messages import digest_of
from mosaic.values.slots import Scope, SlotEntry
from mosaic.values.text import rough_tokens

_MAX_PAST_TURNS = 12

if TYPE_CHECKING:
    from mosaic.chat.changes import Change

_SLOT_FRAMING = 12
_CHUNK_FRAMING = 20
_SAMPLED_CHUNKS = 32


class PastTurnUsage(NamedTuple):
    """Roughly how many tokens a past turn's state and knowledge took, with `position` just past its question.

    A window that gave way to them must not come back when a later turn needs less.
    """

    position: int
    slots: int
    knowledge: int
    largest_chunk: int


class Summary(NamedTuple):
    """A summary of the messages that one lens selects from position `first` up to `end`."""

    first: int
    end: int
    selection: str
    """Which of those positions the lens rejected; empty if none."""
    digest: int
    """Of those messages, as far as retention has left them."""
    text: str

    def holds_for(self, history: History) -> bool:
        return self.end <= history.end and self.digest == history.digest(self.first, self.end)

    def after_dropping(self, history: History, first: int) -> Summary:
        """The same summary, once retention has dropped the messages before `first`."""
        dropped = history.digest(self.first, min(self.end, first))
        return self._replace(digest=(self.digest - dropped) % DIGEST_MODULUS)


class Embedding(NamedTuple):
    """A unit vector, as little-endian 16-bit floats."""

    key: str
    """A digest of the embedder's name and the passage."""
    vector: bytes
    source: int | None = None
    """The digest of the passage's message. Release 0.1.0 did not record it."""


@dataclass(frozen=True, slots=True)
class Derived:
    past_turns: tuple[PastTurnUsage, ...] = ()
    summaries: Mapping[str, Summary] = field(default_factory=dict)
    usage_ratios: Mapping[str, float] = field(default_factory=dict)

    def with_past_turn(self, usage: PastTurnUsage) -> Derived:
        """Only the turns that no later, greater one makes irrelevant are kept, and only a few of them."""
        kept: list[PastTurnUsage] = []
        for turn in sorted([*self.past_turns, usage]):
            kept = [*(old for old in kept if any(was > now for was, now in zip(old, turn, strict=True))), turn]
        while len(kept) > _MAX_PAST_TURNS:
            kept[:2] = [PastTurnUsage(*map(max, kept[0], kept[1]))]
        return replace(self, past_turns=tuple(kept))

    def valid_for(self, history: History) -> Derived:
        """Without what was made from other messages than these."""
        return Derived(
            tuple(turn for turn in self.past_turns if turn.position <= history.end),
            {key: summary for key, summary in self.summaries.items() if summary.holds_for(history)},
            self.usage_ratios,
        )


def valid_embeddings(embeddings: Log[Embedding], history: History, *, trusting: bool = True) -> Log[Embedding]:
    """Without the vectors of messages that the history does not have. `trusting` keeps those of unknown source."""
    sources = {*[None] * trusting, *map(digest_of, history)} if embeddings.end else ()
    kept = [embedding for embedding in embeddings if embedding.source in sources]
    return embeddings if len(kept) == embeddings.end else Log.of(kept)


class Retrieved(NamedTuple):
    """A chunk, and how many messages the chat had when it was added."""

    chunk: KnowledgeChunk
    position: int


class ChatState(NamedTuple):
    """A chat as an immutable value, so that a transaction or a working copy is just a reference to an older one."""

    messages: History
    slots: Mapping[str, SlotEntry]
    knowledge: Log[Retrieved]
    turn: int
    derived: Derived
    embeddings: Log[Embedding]
    cache: ChatCache
    changes: Log[Change] | None = None
    """In a working copy, what has been applied since it was opened."""
    user: str | None = None
    """Whose chat it is: empty if nobody's, and `None` until a turn has said."""
    other_chats: Any = None
    """In a store's turn or copy, the way to search the user's other chats."""
    is_unstarted: bool = False
    """Whether it has been rewound to before its first turn."""

    @classmethod
    def empty(cls) -> ChatState:
        return cls(History(), {}, Log(), 0, Derived(), Log(), ChatCache())

    @property
    def chunks(self) -> list[KnowledgeChunk]:
        return list(map(itemgetter(0), self.knowledge))

    @property
    def progress(self) -> tuple[int, int, int]:
        """Counters of which every turn, message and slot write moves one."""
        return self.turn, self.messages.end, sum(entry.write_count for entry in self.slots_of("chat").values())

    def slots_of(self, scope: Scope) -> dict[str, SlotEntry]:
        return {name: entry for name, entry in self.slots.items() if entry.scope == scope}

    def continues(self, earlier: ChatState) -> bool:
        """Whether this grew out of `earlier`. Whatever replaces a chat's messages starts a new cache."""
        return self.cache is earlier.cache

    def write_count(self, slot: str) -> int:
        """Expiry and declarations leave this alone, so they conflict with nothing."""
        entry = self.slots.get(slot)
        return entry.write_count if entry else 0

    def past_reply(self) -> int:
        """The position just after the current turn's last reply, or 0 if it has none."""
        for age, message in enumerate(reversed(self.messages)):
            if message.turn not in (self.turn, None):
                break
            if message.role == "assistant" and not message.tool_calls:
                return self.messages.end - age
        return 0

    def keeping(self, count: int) -> ChatState:
        """The chat under `max_messages=count`. A summary stays, since it is all that is left of what is dropped."""
        old = self.messages
        if not count or (new := old.keeping(count)) is old:
            return self
        summaries = {key: summary.after_dropping(old, new.first) for key, summary in self.derived.summaries.items()}
        derived = replace(self.derived, summaries=summaries)
        return self._replace(messages=new, derived=derived, embeddings=valid_embeddings(self.embeddings, new))

    def with_usage_noted(self) -> ChatState:
        """Record how much room the present slots and knowledge take, before they go."""
        stated = {name: entry for name, entry in self.slots.items() if entry.visible and entry.data is not None}
        if not stated and not self.knowledge:
            return self
        slots = sum(
            rough_tokens(f"{name}: {entry.text}") + _SLOT_FRAMING
            for name, entry in stated.items()
            if entry.persistence == "static"
        )
        usage = PastTurnUsage(self.messages.past_question(), slots, *_rough_sizes(self.chunks))
        return self._replace(derived=self.derived.with_past_turn(usage))


def _rough_sizes(chunks: list[KnowledgeChunk]) -> tuple[int, int]:
    """Of all the chunks and of the longest, at the rate of a sample."""
    texts = [chunk.content + chunk.citation if chunk.citation else chunk.content for chunk in chunks]
    sample = "".join(texts[:: len(texts) // _SAMPLED_CHUNKS + 1])
    rate, lengths = rough_tokens(sample) / max(len(sample), 1), list(map(len, texts))
    largest = round(max(lengths) * rate) + _CHUNK_FRAMING if chunks else 0
    return round(sum(lengths) * rate) + _CHUNK_FRAMING * len(chunks), largest
