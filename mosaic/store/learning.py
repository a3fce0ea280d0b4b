"""`learn`: a model reads a user's new messages in batches, and each batch's notes are stored with its bookmarks.

No lock is held while the model works. So a batch is stored only if all that the model read is still there, and no other
worker has moved the bookmarks.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import Enum, auto
from functools import partial
from typing import Any, TypeVar

from mosaic.basics.flows import Io
from mosaic.chat.memories import AddNote, ForgetNote, UserMemories
from mosaic.lenses import MessageFilter
from mosaic.preparation.calls import ask_for_text
from mosaic.preparation.note_taking import Decision, NoteTaking, UnreadMessage
from mosaic.store.backend import Backend
from mosaic.store.memory_link import messages_behind
from mosaic.store.memory_records import ALL_CHATS, Bookmark, MemoryRecords
from mosaic.store.unread import Unread, find_unread, time_of
from mosaic.values.memories import Memory, MemorySource, new_memory
from mosaic.values.times import Zone

# The characters of messages in one request of `learn`. They are few enough for a small model.
LEARNING_BATCH_CHARACTERS = 16_000

T = TypeVar("T")

_MOST_FRESH_STARTS = 3
_LABEL_CHARACTERS = 10  # about what a message's number takes
_BAD_REPLIES_TO_SKIP = 12  # by then the batch has long been halved to one message

_logger = logging.getLogger("mosaic.learn")


@dataclass
class Learned:
    """What one call of `Memories.learn` did.

    Attributes:
        added: The new notes.
        replaced: The notes that got another text, as they are now.
        removed: The notes that were retired or forgotten.
        messages: How many messages were read.
        is_complete: False if messages are left for another call: after a reply that was of no use, or because another
            worker is reading them.
    """

    added: list[Memory] = field(default_factory=list)
    replaced: list[Memory] = field(default_factory=list)
    removed: list[Memory] = field(default_factory=list)
    messages: int = 0
    is_complete: bool = False


class _Outcome(Enum):
    STORED = auto()
    OUTDATED = auto()
    """A message or a note that was read has been erased or changed."""
    OVERTAKEN = auto()
    """Another worker has read the same messages."""
    BAD_REPLY = auto()


class _Batch:
    """The next unread messages, and the bookmarks before and after them."""

    def __init__(self, unread: Unread, characters: int) -> None:
        self._unread = unread
        self.messages = _taken(unread.messages, characters)
        self.bookmarks: dict[int, Bookmark] = {}
        for said in self.messages:
            ordinal = unread.readings[said.chat].extent.ordinal
            place = self.bookmarks.get(ordinal, unread.places[ordinal])
            self.bookmarks[ordinal] = place.after_reading(said.position, str(said.message.id))

    def obstacle(self, records: MemoryRecords) -> _Outcome | None:
        """Why the batch may no longer be sent or stored, or `None` if it may."""
        for chat in {said.chat for said in self.messages}:
            reading = self._unread.readings[chat]
            if not reading.still_holds(records, self.bookmarks[reading.extent.ordinal].end):
                return _Outcome.OUTDATED
        stored = records.bookmarks(self.bookmarks)
        if any(stored.get(ordinal) != self._unread.bookmarks.get(ordinal) for ordinal in self.bookmarks):
            return _Outcome.OVERTAKEN
        return None

    def readable(self, memories: UserMemories) -> list[UnreadMessage]:
        """The messages without those that forgotten memories came from."""
        is_forgotten = memories.forgotten_messages.has
        return [
            said._replace(context=[earlier for earlier in said.context if not is_forgotten(earlier)])
            for said in self.messages
            if not is_forgotten(said.message)
        ]


class Learner:
    """One call of `Memories.learn`."""

    def __init__(self, backend: Backend, user: str, llm: Any, lens: MessageFilter, zone: Zone) -> None:
        self._backend = backend
        self._user = user
        self._llm = llm
        self._lens = lens
        self._zone = zone
        self._learned = Learned()

    async def run(self, io: Io) -> Learned:
        """Read until nothing is unread, which includes what the user writes meanwhile."""
        fresh_starts = 0
        while fresh_starts <= _MOST_FRESH_STARTS:
            unread = await self._in_store(io, partial(find_unread, self._backend, self._user, self._lens))
            had_messages = bool(unread.messages)
            outcome = await self._read_all(io, unread)
            if outcome is _Outcome.OUTDATED:
                fresh_starts += 1
            elif outcome is not _Outcome.STORED:
                break
            elif not had_messages:
                self._learned.is_complete = True
                break
        return self._learned

    async def _read_all(self, io: Io, unread: Unread) -> _Outcome:
        bad_replies = unread.progress.bad_replies
        while unread.messages:
            # Smaller batches close in on a message that a model refuses, so that it cannot hold up the rest for good.
            batch = _Batch(unread, LEARNING_BATCH_CHARACTERS >> bad_replies)
            outcome = await self._read_batch(io, batch, may_skip=bad_replies >= _BAD_REPLIES_TO_SKIP)
            if outcome is _Outcome.BAD_REPLY:
                await self._note_progress(io, unread, unread.progress._replace(bad_replies=bad_replies + 1))
            if outcome is not _Outcome.STORED:
                return outcome
            unread.bookmarks.update(batch.bookmarks)
            unread.places.update(batch.bookmarks)
            bad_replies = 0
        if unread.progress != Bookmark(unread.latest_change):
            await self._note_progress(io, unread, Bookmark(unread.latest_change))
        return _Outcome.STORED

    async def _read_batch(self, io: Io, batch: _Batch, *, may_skip: bool) -> _Outcome:
        def read(records: MemoryRecords) -> tuple[_Outcome | None, UserMemories]:
            return batch.obstacle(records), records.read()

        obstacle, memories = await self._in_store(io, partial(self._backend.read_memories, self._user, read))
        if obstacle:
            return obstacle
        messages = batch.readable(memories)
        if not messages:
            return await self._in_store(io, partial(self._store, batch, memories, [], []))

        notes = memories.current(datetime.now(UTC))
        taking = await self._in_store(io, partial(NoteTaking, messages, notes, self._zone))
        reply = await ask_for_text(io, self._llm, taking.request())
        try:
            decisions = taking.decisions(reply)
        except ValueError as error:
            if not may_skip:
                _logger.warning("The model's reply changed no memory: %s. The next call tries again.", error)
                return _Outcome.BAD_REPLY
            _logger.warning("The model has often failed on one message, which is now skipped: %s.", error)
            decisions = []
        outcome = await self._in_store(io, partial(self._store, batch, memories, taking.notes, decisions))
        if outcome is _Outcome.STORED:
            self._learned.messages += len(messages)
        return outcome

    def _store(
        self, batch: _Batch, seen: UserMemories, shown: Sequence[Memory], decisions: Sequence[Decision]
    ) -> _Outcome:
        """Store a batch's notes and bookmarks. The model was `shown` these notes, when the memories were as `seen`."""
        edits = [self._edit_for(decision) for decision in decisions if not _is_out_of_date(decision)]
        before = after = seen
        is_written = False

        def write(records: MemoryRecords) -> _Outcome:
            nonlocal before, after, is_written
            obstacle = batch.obstacle(records)
            if obstacle is _Outcome.OVERTAKEN and is_written:  # by this write, whose acknowledgement was lost
                return _Outcome.STORED
            if obstacle:
                return obstacle
            before = records.read()
            if before.forgotten != seen.forgotten or any(before.notes.get(note.id) != note for note in shown):
                return _Outcome.OUTDATED
            after = before
            for edit in edits:
                after = edit(after)
            records.replace(before, after)
            records.set_bookmarks(batch.bookmarks)
            is_written = True
            return _Outcome.STORED

        if any(decision.action == "forget" for decision in decisions):
            outcome = self._backend.erase_in_memories(self._user, write)
        else:
            outcome = self._backend.write_memories(self._user, write)
        if outcome is _Outcome.STORED:
            self._count(before, after)
        return outcome

    def _edit_for(self, decision: Decision) -> Callable[[UserMemories], UserMemories]:
        message = decision.said.message
        source = MemorySource(decision.said.chat, str(message.id))
        old = decision.old
        if old is None or decision.action == "replace":
            note = new_memory(decision.text, source, stated_at=time_of(message), expires=decision.expires)
            return AddNote(note, old.id if old else None).applied_to
        if decision.action == "retire":
            return lambda memories: memories.without([old.id])
        with_request = replace(old, earlier_sources=(*old.earlier_sources, source))
        return ForgetNote(old.id, tuple(messages_behind(self._backend, self._user, with_request))).applied_to

    def _count(self, before: UserMemories, after: UserMemories) -> None:
        for note in after.current(datetime.now(UTC)):
            if note.id not in before.notes:
                self._learned.added.append(note)
            elif note.text != before.notes[note.id].text:
                self._learned.replaced.append(note)
        self._learned.removed += [note for note in before.notes.values() if note.id not in after.notes]

    async def _note_progress(self, io: Io, unread: Unread, progress: Bookmark) -> None:
        def write(records: MemoryRecords) -> None:
            if records.erasure_counts("").user == unread.user_erasures:  # an erased user's changes count from 0 again
                records.set_bookmarks({ALL_CHATS: progress})

        await self._in_store(io, partial(self._backend.write_memories, self._user, write))

    async def _in_store(self, io: Io, work: Callable[[], T]) -> T:
        """Do work that reads or writes the store, or that takes long, off the event loop."""
        return await io(work, lambda: self._backend.runner.run_slow(work))


def _taken(messages: deque[UnreadMessage], characters: int) -> list[UnreadMessage]:
    """Take messages from the front, up to so many characters, and at least one."""
    batch: list[UnreadMessage] = []
    while messages:
        characters -= len(messages[0].text) + _LABEL_CHARACTERS
        if batch and characters < 0:
            break
        batch.append(messages.popleft())
    return batch


def _is_out_of_date(decision: Decision) -> bool:
    """Whether the decision would undo a note by a message that is older than the note, as after the user's own edit."""
    return decision.old is not None and time_of(decision.said.message) < decision.old.stated_at
