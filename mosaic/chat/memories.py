"""A user's memories as an immutable value, the edits to them, and how a turn sees them."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from mosaic.basics.caching import BoundedCache
from mosaic.values.memories import Memory, MemorySource, comparable
from mosaic.values.messages import Message
from mosaic.values.times import time_sent

_KEPT_EARLIER_SOURCES = 8
_CACHED_VALUES = 16


class MessageKey(NamedTuple):
    """Names a message, and its copies in forks, without any of its text.

    The time tells apart the messages of different chats that a caller gave the same id. It is `None` if unknown.
    """

    id: str
    sent: datetime | None

    @classmethod
    def of(cls, message: Message) -> MessageKey:
        return cls(str(message.id), time_sent(message, UTC))


class ForgottenMessages:
    """The messages that forgotten memories came from. No request quotes them, and no history tool reads them."""

    def __init__(self, keys: Iterable[MessageKey] = ()) -> None:
        self._times: dict[str | None, set[datetime | None]] = {}
        for key in keys:
            self._times.setdefault(key.id, set()).add(key.sent)

    def has(self, message: Message | None) -> bool:
        """Whether this is one of the messages, in whichever of the user's chats."""
        if message is None or message.id not in self._times:
            return False
        times = self._times[message.id]
        sent = time_sent(message, UTC)
        return sent is None or None in times or sent in times

    def __bool__(self) -> bool:
        return bool(self._times)


_NOTHING_FORGOTTEN = ForgottenMessages()


class QuotingChat(NamedTuple):
    """What is known of a chat in which `search_history` has quoted the user's other chats."""

    sources: frozenset[int] = frozenset()
    """The ordinals of those chats."""
    marks: int = 0
    """How often, since the chat was last checked, something that it quotes may have been erased."""

    def marked(self, new_sources: Iterable[int] = ()) -> QuotingChat:
        return QuotingChat(self.sources.union(new_sources), self.marks + 1)


@dataclass(frozen=True, eq=False)
class UserMemories:
    """All that a store keeps of one user's memories."""

    notes: Mapping[str, Memory] = field(default_factory=dict)
    """By id, oldest first. Some may have expired."""
    forgotten: Mapping[str, tuple[MessageKey, ...]] = field(default_factory=dict)
    """By the id of each memory that was forgotten, or its `edited_id`, the messages that are kept out of recall."""
    changed_at: datetime | None = None
    """When the notes or `forgotten` last changed, or `None` if they never did."""
    quoting: Mapping[str, QuotingChat] = field(default_factory=dict)
    """By id, the chats that hold quotes of others. An erasure has to reach those, as it does the notes."""

    @cached_property
    def forgotten_messages(self) -> ForgottenMessages:
        if not self.forgotten:
            return _NOTHING_FORGOTTEN
        return ForgottenMessages(key for keys in self.forgotten.values() for key in keys)

    @cached_property
    def cache(self) -> BoundedCache[Hashable, Any]:
        """What requests work out from the notes. It is kept here so that it goes when they change."""
        return BoundedCache(_CACHED_VALUES)

    def current(self, now: datetime) -> list[Memory]:
        """The notes that have not expired, oldest first."""
        return [note for note in self.notes.values() if not note.has_expired(now)]

    def with_text(self, text: str) -> Memory | None:
        """The unexpired note that says the same as this text, if there is one."""
        wanted = comparable(text)
        return next((note for note in self.current(datetime.now(UTC)) if comparable(note.text) == wanted), None)

    def with_note(self, note: Memory) -> UserMemories:
        """The memories with a new note, or with this one in the place of the note that has its id."""
        notes = sorted({**self.notes, note.id: note}.values(), key=attrgetter("created_at", "id"))
        return replace(self, notes={each.id: each for each in notes})

    def without(self, ids: Collection[str]) -> UserMemories:
        """The memories without the notes that have these ids."""
        if self.notes.keys().isdisjoint(ids):
            return self
        return replace(self, notes={note.id: note for note in self.notes.values() if note.id not in ids})

    def with_quoting(self, chats: Mapping[str, QuotingChat | None]) -> UserMemories:
        """The memories with this known of these chats. `None` takes a chat out."""
        quoting = {chat_id: chat for chat_id, chat in {**self.quoting, **chats}.items() if chat is not None}
        return self if quoting == self.quoting else replace(self, quoting=quoting)

    def with_quotes_marked(self, ordinal: int | None = None) -> UserMemories:
        """The memories with a mark on each chat that quotes the one with this ordinal or, with `None`, any."""
        chats = self.quoting.items()
        return self.with_quoting({key: chat.marked() for key, chat in chats if ordinal in (None, *chat.sources)})


NO_MEMORIES = UserMemories()


def edited_id(memory_id: str) -> str:
    """The id under which a note's earlier texts are forgotten, while the note itself stays."""
    return f"{memory_id}-edited"


# No edit can conflict with another: each is made on the memories as they are when it is stored.


class AddNote(NamedTuple):
    """Add a note, or put it in the place of the one with the id `replaces`, if that is still there."""

    note: Memory
    replaces: str | None = None

    def applied_to(self, memories: UserMemories) -> UserMemories:
        note = self.note
        if note.id in memories.notes or note.id in memories.forgotten:  # a resumed run may make an edit again
            return memories
        old = memories.notes.get(self.replaces or "") or memories.with_text(note.text)
        if old is None:
            return memories.with_note(note)
        if note.source and comparable(old.text) == comparable(note.text):
            # It was only said again, so it still stands or falls with its first source.
            repeated = replace(old, stated_at=max(old.stated_at, note.stated_at), expires=note.expires or old.expires)
            return memories.with_note(_also_from(repeated, note.source))
        new = replace(note, id=old.id, created_at=old.created_at, earlier_sources=old.earlier_sources)
        return memories.with_note(_also_from(new, old.source))


class ForgetNote(NamedTuple):
    """Delete a note, and keep these messages out of recall."""

    id: str
    messages: tuple[MessageKey, ...]

    def applied_to(self, memories: UserMemories) -> UserMemories:
        messages = tuple(dict.fromkeys([*memories.forgotten.get(self.id, ()), *self.messages]))
        memories = memories.without([self.id]).with_quotes_marked()
        return replace(memories, forgotten={**memories.forgotten, self.id: messages})


class EraseSources(NamedTuple):
    """Delete the notes that came from these messages of a chat or, with `None`, from any of its messages."""

    chat: str
    message_ids: Collection[str | None] | None = None

    def applied_to(self, memories: UserMemories) -> UserMemories:
        return memories.without({note.id for note in memories.notes.values() if self._erases(note.source)})

    def _erases(self, source: MemorySource | None) -> bool:
        if source is None or source.chat != self.chat:
            return False
        return self.message_ids is None or source.message_id in self.message_ids


class DisplaceSources(NamedTuple):
    """Delete the notes that came from the messages which a rewind has taken out of a chat."""

    chat: str
    messages: Sequence[Message]

    def applied_to(self, memories: UserMemories) -> UserMemories:
        return EraseSources(self.chat, {message.id for message in self.messages}).applied_to(memories)


MemoryEdit = AddNote | ForgetNote | EraseSources | DisplaceSources


def _also_from(note: Memory, source: MemorySource | None) -> Memory:
    if source is None or source == note.source or source in note.earlier_sources:
        return note
    return replace(note, earlier_sources=(*note.earlier_sources, source)[-_KEPT_EARLIER_SOURCES:])


class MemoryLink(Protocol):
    """A turn's way to its user's stored memories. The store's layer implements it."""

    stored: UserMemories
    """The memories as they were last read. An open turn reads them again before it builds a request."""

    def messages_behind(self, note: Memory) -> list[MessageKey]:
        """The stored messages to keep out of recall when this note is forgotten. It reads the store."""


class TurnMemories:
    """A user's memories as one turn sees them: what is stored, with the turn's own `edits` on top."""

    def __init__(
        self, link: MemoryLink, chat: str, edits: tuple[MemoryEdit, ...] = (), *, is_read_only: bool = False
    ) -> None:
        self.link = link
        self.chat = chat
        self.edits = edits
        self.is_read_only = is_read_only
        """Whether nothing would store an edit, as in a sub-agent, whose messages are in no chat."""
        self._edited: tuple[UserMemories, UserMemories] | None = None  # what was stored, and that with the edits

    @property
    def current(self) -> UserMemories:
        stored = self.link.stored
        if not self.edits:
            return stored
        if self._edited is None or self._edited[0] is not stored:
            edited = stored
            for edit in self.edits:
                edited = edit.applied_to(edited)
            self._edited = (stored, edited)
        return self._edited[1]

    @property
    def has_revised_notes(self) -> bool:
        """Whether the turn has forgotten or replaced a note."""
        return any(isinstance(edit, ForgetNote) or (isinstance(edit, AddNote) and edit.replaces) for edit in self.edits)

    def after(self, edit: MemoryEdit) -> TurnMemories:
        return TurnMemories(self.link, self.chat, (*self.edits, edit), is_read_only=self.is_read_only)

    def read_only(self) -> TurnMemories:
        return TurnMemories(self.link, self.chat, self.edits, is_read_only=True)
