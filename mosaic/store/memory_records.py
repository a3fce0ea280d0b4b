"""What a backend keeps for a user's memories, and the rules for changing that which are the same in every store."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from mosaic.chat.changes import Erase
from mosaic.chat.extents import ChatExtent
from mosaic.chat.memories import (
    AddNote,
    DisplaceSources,
    EraseSources,
    ForgetNote,
    MemoryEdit,
    MessageKey,
    QuotingChat,
    UserMemories,
)
from mosaic.chat.merging import added_messages
from mosaic.context.copies import sources_of
from mosaic.store.erasures import ErasureCounts
from mosaic.turns.checkout import Commit
from mosaic.values.memories import MemorySource

_FIRST_REVISION = 1
ALL_CHATS = 0
"""In the place of a chat's ordinal, the key of the `Bookmark` for the user's chats as a whole."""


class Bookmark(NamedTuple):
    """How far `learn` has read a chat: at which revision, up to which position, and the id of the last message.

    For `ALL_CHATS`, `revision` is the last of the user's changes up to which all has been read.
    """

    revision: int = 0
    end: int = 0
    message_id: str = ""
    bad_replies: int = 0
    """For `ALL_CHATS`, how many replies in a row were of no use."""
    edited: tuple[str, ...] = ()
    """The ids of the messages that have been edited since, and so are to be read again."""

    def after_reading(self, position: int, message_id: str) -> Bookmark:
        """The bookmark once the next unread message has been read, which may be an edited one."""
        if position < self.end:
            return self._replace(edited=tuple(other for other in self.edited if other != message_id))
        return Bookmark(self.revision, position + 1, message_id)


class MemoryRecords(ABC):
    """One user's records, inside one transaction. In a write, nothing else of that user's changes meanwhile."""

    has_changed = False
    """Whether this transaction has changed the memories."""

    @abstractmethod
    def read(self) -> UserMemories:
        """The memories. While they do not change, this is the same object, as far as a cache allows."""

    @abstractmethod
    def _write(self, old: UserMemories, new: UserMemories) -> None:
        """Store `new` in the place of `old`, which `read` gave."""

    @abstractmethod
    def bookmarks(self, ordinals: Collection[int]) -> dict[int, Bookmark]:
        """The bookmarks of those of these chats that have one."""

    @abstractmethod
    def set_bookmarks(self, bookmarks: Mapping[int, Bookmark | None]) -> None:
        """Store bookmarks by their chats' ordinals. `None` deletes one."""

    @abstractmethod
    def erasure_counts(self, chat_id: str) -> ErasureCounts:
        """How often a chat, its messages and the user have been erased."""

    @abstractmethod
    def extent(self, chat_id: str) -> ChatExtent | None:
        """How far a chat has got, or `None` unless it is the user's."""

    def replace(self, old: UserMemories, new: UserMemories) -> None:
        """Store a change to the memories that `read` gave. Notes that have expired are deleted with it."""
        if new is old:
            return
        self.has_changed = True
        if new.notes is not old.notes or new.forgotten is not old.forgotten:
            now = datetime.now(UTC)
            new = replace(new, notes={note.id: note for note in new.current(now)}, changed_at=now)
        self._write(old, new)

    def apply(self, edits: Iterable[MemoryEdit]) -> None:
        """Make these edits, in order."""
        old = self.read()
        new = old
        for edit in edits:
            new = edit.applied_to(new)
        self.replace(old, new)

    def erase_chat(self, chat_id: str, ordinal: int) -> None:
        """Delete the notes that came from a chat, and its bookmark. Mark the chats that quote it."""
        old = self.read()
        new = EraseSources(chat_id).applied_to(old)
        self.replace(old, new.with_quoting({chat_id: None}).with_quotes_marked(ordinal))
        self.set_bookmarks({ordinal: None})

    def store_commit(self, chat_id: str, ordinal: int, commit: Commit) -> None:
        """Make a commit's changes to the memories. Call it, if `touches_memories`, in the commit's transaction."""
        if commit.replaces_chat:
            self.erase_chat(chat_id, ordinal)
        if commit.is_fork:  # `learn` reads these messages in the chat that they were copied from
            history = commit.state.messages
            newest = history.newest()
            self.set_bookmarks({ordinal: Bookmark(_FIRST_REVISION, history.end, str(newest and newest.id))})
        self._note_edited(ordinal, commit)
        edits = [_as_stored(edit, commit) for edit in commit.memory_edits]
        self.apply(filter(None, edits))
        old = self.read()
        new = old.with_quotes_marked(ordinal) if commit.of_kind(Erase) else old
        if quoted := _quoted_chats(commit):  # it is marked, since a source may have gone while the turn was open
            new = new.with_quoting({chat_id: new.quoting.get(chat_id, QuotingChat()).marked(quoted)})
        self.replace(old, new)

    def _note_edited(self, ordinal: int, commit: Commit) -> None:
        """An edit erases the notes that came from a message, so `learn` has to read its new text."""
        edited = [erasure.message_id for erasure in commit.of_kind(Erase) if erasure.content is not None]
        if edited and (bookmark := self.bookmarks([ordinal]).get(ordinal)):
            self.set_bookmarks({ordinal: bookmark._replace(edited=tuple(dict.fromkeys([*bookmark.edited, *edited])))})


class ChatReading(NamedTuple):
    """A chat as it was when its messages were read. `erasures` were counted before that."""

    extent: ChatExtent
    erasures: ErasureCounts

    def still_holds(self, records: MemoryRecords, end: int) -> bool:
        """Whether nothing of the chat has been erased since, and its messages before `end` are still the same."""
        chat_id = self.extent.chat
        now = records.extent(chat_id)
        if now is None or records.erasure_counts(chat_id) != self.erasures:
            return False
        return now.unchanged_since(self.extent.revision) >= end


def touches_memories(commit: Commit) -> bool:
    """Whether a commit may change its user's memories. An ordinary turn does not, and so reads none of them again."""
    return bool(commit.memory_edits) or commit.is_fork or commit.replaces_chat or bool(_quoted_chats(commit))


def _quoted_chats(commit: Commit) -> set[int]:
    """The ordinals of the other chats that a commit's new messages quote."""
    messages = commit.state.messages if commit.is_fork else added_messages(commit.changes)
    return {source.ordinal for message in messages for source in sources_of(message)}


def _as_stored(edit: MemoryEdit, commit: Commit) -> MemoryEdit | None:
    """A turn's edit in the light of how the turn ended, or `None` if it is void."""
    if isinstance(edit, DisplaceSources):  # a caller's list may bring displaced messages back
        back = {(message.id, message.content) for message in added_messages(commit.changes)}
        return edit._replace(messages=[old for old in edit.messages if (old.id, old.content) not in back])
    if isinstance(edit, ForgetNote):  # the reply that confirms it may repeat it
        this_turn = [message for message in added_messages(commit.changes) if message.turn == commit.state.turn]
        return edit._replace(messages=(*edit.messages, *map(MessageKey.of, this_turn)))
    if not isinstance(edit, AddNote) or edit.note.source is None:
        return edit
    source = edit.note.source
    history = commit.state.messages
    if source.message_id:
        return None if history.position_of(source.message_id) is None else edit
    question = history.newest(lambda message: message.role == "user")
    if question is None:
        return None
    return edit._replace(note=replace(edit.note, source=MemorySource(source.chat, str(question.id))))
