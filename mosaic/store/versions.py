"""The versions of a chat that rewinds displaced.

A version's record says how many messages it `keeps` of the next newer version, and which messages follow them. The
newest version keeps messages of the chat itself. A record is `undone` if the application asked for its rewind.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from mosaic.chat import snapshot
from mosaic.chat.changes import Erase, Rewind
from mosaic.chat.history import History
from mosaic.chat.packs import dumped, loaded
from mosaic.chat.state import ChatState
from mosaic.compiler.wording import READ_TOOL, SEARCH_TOOL
from mosaic.context.copies import ERASED_COPY, history_results, sources_of
from mosaic.turns.checkout import Commit
from mosaic.values.checks import thaw
from mosaic.values.messages import Message

_ERASED = "[Erased.]"


class Version(NamedTuple):
    """A chat as it was before a rewind."""

    state: ChatState
    undone: Sequence[Message]
    """What `store.rewind` or `again=` took back. It is empty if the chat only followed a history to another branch."""


class VersionChanges(NamedTuple):
    """What a commit does to a chat's stored versions."""

    deletes_all: bool = False
    added: bytes | None = None
    """The record of a new version, which is the newest."""
    replaced: Mapping[int, bytes] = {}
    """New records for stored versions, by their numbers."""


def earlier_versions(head: ChatState, records: Iterable[bytes]) -> list[Version]:
    """The versions that these records describe, newest first."""
    versions = []
    history = head.messages
    for record in map(loaded, records):
        kept = history.up_to(record["keeps"]).detached() if record["keeps"] else History()
        displaced = list(map(snapshot.load_message, record["messages"]))
        history = kept.extended(displaced)
        slots = {name: snapshot.load_entry(entry) for name, entry in record["slots"].items()}
        state = ChatState.empty()._replace(messages=history, slots=slots, turn=record["turn"], user=head.user)
        versions.append(Version(state, displaced if record.get("undone") else ()))
    return versions


def version_changes(head: ChatState, commit: Commit, read: Callable[[], Iterable[tuple[int, bytes]]]) -> VersionChanges:
    """What a commit that rewrites the chat's messages does to its versions.

    `read` gives the number and the record of each stored version, newest first. Only an erasure calls it.
    """
    if commit.replaces_chat:
        return VersionChanges(deletes_all=True)
    added = None
    if rewinds := commit.of_kind(Rewind):
        is_undone = any(rewind.slots is not None for rewind in rewinds)  # following a history leaves the slots
        added = _record_of(head, commit.state.messages, is_undone=is_undone)
    erasures = commit.of_kind(Erase)
    if not erasures:
        return VersionChanges(added=added)

    eraser = _Eraser(erasures, head.messages, commit.state.messages)
    if added is None:
        eraser.removed = _removed_positions(erasures, head.messages)
    else:
        added = eraser.next_record(added)
    replaced = {}
    for number, record in read():
        erased = eraser.next_record(record)
        if erased != record:
            replaced[number] = erased
    return VersionChanges(added=added, replaced=replaced)


def _record_of(version: ChatState, newer: History, *, is_undone: bool) -> bytes:
    history = version.messages
    keeps = 0 if history.first else history.shared_with(newer)
    with_pins = history.for_readers()
    tail = with_pins.since(keeps) if keeps else list(with_pins)
    slots = {
        name: snapshot.dump_entry(replace(entry, position=0, previous=None)) for name, entry in version.slots.items()
    }
    # Erasing another chat does not reach this one's versions, so they keep no quote of it.
    messages = [snapshot.dump_message(_erased_copy(message) if sources_of(message) else message) for message in tail]
    return dumped({"keeps": keeps, "messages": messages, "turn": version.turn, "slots": slots, "undone": is_undone})


def _erased_copy(result: Message) -> Message:
    return result.replace(content=ERASED_COPY, fields=None, native=None)


def _removed_positions(erasures: Sequence[Erase], history: History) -> list[int]:
    removed_ids = {erasure.message_id for erasure in erasures if erasure.content is None}
    return [position for message_id in removed_ids for position in history.positions_of(message_id)]


def _said_in(message: Message) -> tuple[str, bytes]:
    """A message's role, and its text as a record has it. Without text, as for a picture, its blocks take that place."""
    return message.role, dumped(message.content or thaw(list(message.blocks)))


class _Eraser:
    """Takes erased messages out of a chat's version records, which it must be given newest first.

    A question that was asked again has another id in each version, so a message with the same role and content is
    erased too, unless the chat itself still has that message. If it is of another turn, an edit's new text is not its
    own, so it gets a marker.
    """

    def __init__(self, erasures: Sequence[Erase], before: History, after: History) -> None:
        self._erasures = erasures
        self._after = after
        self._said: dict[str, set[tuple[str, bytes]]] = {}
        self._turns: dict[str, set[int | None]] = {}
        self._clues = [dumped(SEARCH_TOOL), dumped(READ_TOOL)]  # a record has one, if it has a message to erase
        for erasure in erasures:
            messages = [before[position] for position in before.positions_of(erasure.message_id)]
            said = {_said_in(message) for message in messages if message.content or message.blocks}
            self._said[erasure.message_id] = said
            self._turns[erasure.message_id] = {message.turn for message in messages}
            self._clues += [dumped(erasure.message_id), *(content for _, content in said)]
        self.removed: list[int] = []
        """The positions of the messages that the version before has lost, which the next one may have kept."""

    def next_record(self, stored: bytes) -> bytes:
        """The next older version's record, without the erased text."""
        has_clue = any(clue in stored for clue in self._clues)
        if not has_clue and not self.removed:
            return stored
        record = loaded(stored)
        kept = record["keeps"]
        self.removed = [position for position in self.removed if position < kept]
        record["keeps"] = kept - len(self.removed)
        if has_clue:
            tail = []
            messages = list(map(snapshot.load_message, record["messages"]))
            copies = {copy.id for copy in history_results(messages)}
            for position, message in enumerate(messages, kept):
                left = self._left_of(_erased_copy(message) if message.id in copies else message, record["keeps"])
                if left is None:
                    self.removed.append(position)
                else:
                    tail.append(snapshot.dump_message(left))
            record["messages"] = tail
        return dumped(record)

    def _left_of(self, message: Message, start: int) -> Message | None:
        """What the erasures leave of a message that a version has after position `start`."""
        left = message
        for erasure in self._erasures:
            is_copy = _said_in(message) in self._said[erasure.message_id]
            if message.id == erasure.message_id or (is_copy and not self._is_in_chat(message, start)):
                edited = erasure.of(left)
                if edited is None:
                    return None
                is_same = message.id == erasure.message_id or message.turn in self._turns[erasure.message_id]
                left = edited if is_same else edited.replace(content=_ERASED)
        return left

    def _is_in_chat(self, message: Message, start: int) -> bool:
        return any(current.id == message.id for current in self._after.since(start))
