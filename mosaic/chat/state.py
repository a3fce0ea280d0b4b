"""Everything that a chat holds at one moment: its content, and what it stores so that all processes compile alike."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

from mosaic.chat.cache import ChatCache
from mosaic.chat.history import DIGEST_MODULUS, History, Log
from mosaic.chat.memories import TurnMemories
from mosaic.values.knowledge import KnowledgeChunk
from mosaic.values.messages import Message, digest_of
from mosaic.values.slots import Scope, SlotEntry
from mosaic.values.text import rough_tokens

if TYPE_CHECKING:
    from mosaic.chat.changes import Change

_MAX_PAST_TURNS = 12
_SLOT_FRAMING = 12  # tokens around a slot's value in a prompt
_CHUNK_FRAMING = 20  # tokens around a chunk's text
_SAMPLED_CHUNKS = 32


class PastTurnUsage(NamedTuple):
    """Roughly how many tokens a past turn's state and knowledge took, with `position` just past its question.

    A window that gave way to them must not come back when a later turn needs less.
    """

    position: int
    slots: int
    knowledge: int
    largest_chunk: int

    def exceeds(self, other: PastTurnUsage) -> bool:
        """Whether any of its figures is greater than the other turn's."""
        return any(own > theirs for own, theirs in zip(self, other, strict=True))


class Summary(NamedTuple):
    """A summary of the messages that one lens selects from position `first` up to `end`."""

    first: int
    end: int
    selection: str
    """Which positions in the summary's range the lens rejected; empty if none."""
    digest: int
    """The digest of the messages in the summary's range, as far as retention has left them."""
    text: str

    def holds_for(self, history: History) -> bool:
        """Whether the history still has the messages that were summarized."""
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
    """What a chat stores beside its content, so that every process compiles it alike."""

    past_turns: tuple[PastTurnUsage, ...] = ()
    summaries: Mapping[str, Summary] = field(default_factory=dict)
    usage_ratios: Mapping[str, float] = field(default_factory=dict)
    """By counter, the ratio of the tokens that a provider reported to those that were counted."""

    def with_past_turn(self, usage: PastTurnUsage) -> Derived:
        """Add a turn's usage. A turn is kept only while it exceeds every later one, and the oldest are merged."""
        kept: list[PastTurnUsage] = []
        for turn in sorted([*self.past_turns, usage]):
            kept = [old for old in kept if old.exceeds(turn)]
            kept.append(turn)
        while len(kept) > _MAX_PAST_TURNS:
            kept[:2] = [PastTurnUsage(*map(max, kept[0], kept[1]))]
        return replace(self, past_turns=tuple(kept))

    def valid_for(self, history: History) -> Derived:
        """The part of the derived data that was made from this history's messages."""
        return Derived(
            tuple(turn for turn in self.past_turns if turn.position <= history.end),
            {key: summary for key, summary in self.summaries.items() if summary.holds_for(history)},
            self.usage_ratios,
        )


def valid_embeddings(embeddings: Log[Embedding], history: History) -> Log[Embedding]:
    """The vectors of the history's messages, and those whose source is unknown."""
    if not embeddings:
        return embeddings
    sources = {None, *map(digest_of, history)}
    kept = [embedding for embedding in embeddings if embedding.source in sources]
    return embeddings if len(kept) == embeddings.end else Log.of(kept)


def embeddings_without(embeddings: Log[Embedding], gone: Iterable[Message]) -> Log[Embedding]:
    """The vectors that are known not to be of these messages."""
    if not embeddings:
        return embeddings
    sources = {None, *map(digest_of, gone)}
    kept = [embedding for embedding in embeddings if embedding.source not in sources]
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
    memories: TurnMemories | None = None
    """In a store's turn or copy of a chat that has a user, that user's memories."""
    user: str | None = None
    """Whose chat it is: empty if nobody's, and `None` until a turn has said."""
    other_chats: Any = None
    """In a store's turn or copy, the way to search the user's other chats."""
    is_unstarted: bool = False
    """Whether it has been rewound to before its first turn."""
    last_rewrite: object = None
    """An object that is new whenever messages are edited, removed or rewound."""

    @classmethod
    def empty(cls) -> ChatState:
        return cls(History(), {}, Log(), 0, Derived(), Log(), ChatCache())

    @property
    def chunks(self) -> list[KnowledgeChunk]:
        """The knowledge, without its positions."""
        return [retrieved.chunk for retrieved in self.knowledge]

    @property
    def progress(self) -> tuple[int, int, int]:
        """The counts of turns, messages and slot writes. If two states differ in these, the chat has moved on."""
        writes = sum(entry.write_count for entry in self.slots_of("chat").values())
        return self.turn, self.messages.end, writes

    def slots_of(self, scope: Scope) -> dict[str, SlotEntry]:
        """The slots of the chat itself, or those of its user."""
        return {name: entry for name, entry in self.slots.items() if entry.scope == scope}

    def continues(self, earlier: ChatState) -> bool:
        """Whether this grew out of `earlier`. Each chat that is read or restored has its own cache."""
        return self.cache is earlier.cache and self.last_rewrite is earlier.last_rewrite

    def write_count(self, slot: str) -> int:
        """How often a slot was written. Expiry and declarations do not count, so they conflict with nothing."""
        entry = self.slots.get(slot)
        return entry.write_count if entry else 0

    def this_turn(self) -> Iterator[Message]:
        """The messages of the current turn, newest first."""
        return takewhile(lambda message: message.turn == self.turn, reversed(self.messages))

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
        new = old.keeping(count) if count else old
        if new is old:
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
        knowledge, largest_chunk = _rough_sizes(self.chunks)
        usage = PastTurnUsage(self.messages.past_question(), slots, knowledge, largest_chunk)
        return self._replace(derived=self.derived.with_past_turn(usage))


def _rough_sizes(chunks: list[KnowledgeChunk]) -> tuple[int, int]:
    """Roughly the tokens of all the chunks, and of the longest one, at the rate of a sample of them."""
    if not chunks:
        return 0, 0
    texts = [chunk.content + (chunk.citation or "") for chunk in chunks]
    sample = "".join(texts[:: len(texts) // _SAMPLED_CHUNKS + 1])
    tokens_per_character = rough_tokens(sample) / max(len(sample), 1)
    lengths = list(map(len, texts))
    total = round(sum(lengths) * tokens_per_character) + _CHUNK_FRAMING * len(chunks)
    largest = round(max(lengths) * tokens_per_character) + _CHUNK_FRAMING
    return total, largest
