"""One turn's access to a stored chat: the rules on users, rewinds and erasures that are the same in every store."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from mosaic.chat.changes import Change, DeclareSlot, Erase, Join, Restore, Rewind, WriteSlot
from mosaic.chat.memories import NO_MEMORIES, TurnMemories, UserMemories
from mosaic.chat.merging import apply_changes
from mosaic.chat.state import ChatState
from mosaic.context.copies import erasures_of_copies
from mosaic.context.manager import ContextManager, context_from
from mosaic.errors import InputError
from mosaic.store.copies import erase_outdated_copies
from mosaic.store.erasures import ErasureCounts, ErasureWatch, Freshness, Subjects
from mosaic.store.memory_link import StoredMemories
from mosaic.store.other_chats import OtherChats
from mosaic.turns.checkout import Checkout, Commit
from mosaic.values.slots import SlotEntry

if TYPE_CHECKING:
    from mosaic.store.backend import Backend

Slots = Mapping[str, SlotEntry]


class StoredChat(NamedTuple):
    """A chat, if it exists, with the counts of its erasures and its user's memories at the same moment."""

    state: ChatState | None
    subjects: Subjects
    erasures: ErasureCounts
    memories: UserMemories


class StoreCheckout(Checkout):
    """One turn's access to a stored chat.

    A stored chat holds only its own slots. A turn begins by adding the user's slots, and its commit takes them out.
    """

    user: str | None = None
    """The user that the caller named."""
    before_turn: int | None = None
    """If set, the turn begins by going back to before this turn. -1 is the chat's last turn."""
    before_message: str | None = None
    """If set, the turn begins by going back to before the turn of the message with this id."""
    watch: ErasureWatch | None = None
    """The erasure counts of the chat that was read, which `write` checks. A fork's are those of its source."""
    ignores_content = False
    """Whether `write` replaces the chat whole, and so need not be able to read it."""
    is_upkeep = False
    """Whether the store itself has opened the turn, to erase outdated copies."""
    _user_to_check: str | None = None  # whose chats the commit may have marked
    _rewind: Sequence[Rewind] = ()
    _memories: StoredMemories | None = None

    def __init__(self, backend: Backend, chat_id: str) -> None:
        self._backend = backend
        self.chat_id = chat_id
        self.chat = (backend.key, chat_id)
        self.runner = backend.runner

    def read(self) -> ChatState | None:
        freshness = Freshness()
        state, subjects, erasures, memories = self._read()
        if user := self._user_of(state):
            self._memories = StoredMemories(self._backend, user, memories)
        self.watch = ErasureWatch(self._backend, subjects, erasures, freshness, self._memories)
        if self.before_turn is not None or self.before_message is not None:
            self._rewind = [self._rewind_in(state)]
        return state

    def _rewind_in(self, state: ChatState | None) -> Rewind:
        from mosaic.store.slot_history import rewind_to  # on first use, as it needs pydantic

        if state is None:
            raise InputError(f"There is no chat {self.chat_id!r} to go back in. Check its id.")
        turn = self.before_turn
        if turn is None:
            turn = self._turn_of_message(state)
        elif turn < 0:
            turn = state.turn
        elif turn > state.turn + 1:
            raise InputError(f"This chat's last turn is {state.turn}, so it cannot go back to before turn {turn}.")
        with self._backend.decoding(self.chat_id):
            return rewind_to(turn, state, partial(self._backend.slot_rows, self.chat_id))

    def _turn_of_message(self, state: ChatState) -> int:
        position = state.messages.position_of(self.before_message or "")
        turn = None if position is None else state.messages[position].turn
        if turn is None:
            raise InputError(
                f"No turn of chat {self.chat_id!r} has a message with the id {self.before_message!r}. "
                "Use the `id` of a stored message."
            )
        return turn

    @abstractmethod
    def _read(self) -> StoredChat:
        """The chat as it is stored."""

    @abstractmethod
    def _user_slots(self, user: str) -> Slots:
        """The user's slots as they were read with the chat or, during a write, as they stay until the write ends."""

    def opening(self, state: ChatState | None) -> list[Change]:
        changes: list[Change] = list(self._rewind)
        if user := self._user_of(state):
            other_chats = OtherChats(self._backend, user, self.chat_id)
            changes.append(Join(user, self._user_slots(user), other_chats, self._opening_memories(user, state)))
        return changes

    def _opening_memories(self, user: str, state: ChatState | None) -> TurnMemories:
        # There are none to read if the chat has got its user from an overlapping turn.
        memories = TurnMemories(self._memories or StoredMemories(self._backend, user, NO_MEMORIES), self.chat_id)
        for rewind in self._rewind:
            memories = rewind.applied_to_memories(memories, state or ChatState.empty())
        return memories

    def working_copy(self, state: ChatState) -> ContextManager:
        context = context_from(state)
        context._store_link = self.watch
        return context

    def close(self) -> None:
        if self.watch:
            self.watch.is_open = False
        user = self._user_to_check
        self._user_to_check = None
        if user and not self.is_upkeep:
            erase_outdated_copies(self._backend, user)

    def _user_of(self, state: ChatState | None) -> str | None:
        """The user that the caller named, who must be the chat's, or else the chat's user."""
        owner = state.user if state else None
        check_user(self.chat_id, owner, self.user)
        return self.user or owner

    def _split_commit(self, head: ChatState | None, commit: Commit) -> tuple[Commit, Slots]:
        """The commit as the chat stores it, and the slots that are to be stored with its user."""
        if head is not None:
            commit = _with_copies_erased(head, commit)
        state = commit.state
        user = self._owner_after(head, commit)
        if not user:
            if user != state.user:
                commit = commit._replace(state=state._replace(user=user))
            return commit, {}
        user_slots = self._hidden_user_slots(user, commit) | self._written_user_slots(user, commit)
        own_state = state._replace(user=user, slots=_own_slots(head, commit), other_chats=None, memories=None)
        if state.memories and not commit.is_fork:
            commit = commit._replace(memory_edits=state.memories.edits)
        return commit._replace(state=own_state, is_upkeep=self.is_upkeep), user_slots

    def _written_user_slots(self, user: str, commit: Commit) -> dict[str, SlotEntry]:
        """The user's slots that the commit writes, as the user keeps them."""
        written = {change.name for change in commit.of_kind(WriteSlot)}
        if commit.of_kind(Restore):  # a snapshot only fills gaps, since the user's present values are newer
            written |= set(commit.state.slots).difference(self._user_slots(user))
        return {
            name: replace(entry, position=0, previous=None, turn=None)  # these mean nothing in another chat
            for name, entry in commit.state.slots_of("user").items()
            if name in written
        }

    def _hidden_user_slots(self, user: str, commit: Commit) -> dict[str, SlotEntry]:
        """The user's slots that the commit declares internal. Each keeps its stored value, which may be the newer."""
        names = {change.name for change in commit.of_kind(DeclareSlot) if change.persistence == "internal"}
        if not names:
            return {}
        stored = self._user_slots(user)
        return {name: replace(stored[name], persistence="internal") for name in names if name in stored}

    def _owner_after(self, head: ChatState | None, commit: Commit) -> str | None:
        """Whose chat it is after the commit: empty if nobody's, and `None` if a later turn may still name a user."""
        owner = self._user_of(head)
        check_user(self.chat_id, owner, commit.state.user)
        if user := commit.state.user or owner:
            return user
        if head is not None:
            return head.user
        return None if commit.of_kind(Restore) else ""


def _own_slots(head: ChatState | None, commit: Commit) -> Slots:
    """The chat's own slots after a commit. One that the user's slot of the same name has covered stays as it was."""
    before = head.slots if head else {}
    for change in commit.changes:
        if isinstance(change, Restore):
            before = change.chat.slots_of("chat")
        elif isinstance(change, Rewind) and change.slots is not None:
            before = change.slots
    slots = {**before, **commit.state.slots_of("chat")}
    # Prompts state slots in this order, so it must be the same for every worker.
    return {name: slots[name] for name in commit.state.slots if name in slots}


def _with_copies_erased(head: ChatState, commit: Commit) -> Commit:
    """The commit, made to erase also the quotes of its erased messages that other turns stored while it was open."""
    erasures = commit.of_kind(Erase)
    if not erasures:
        return commit
    further = erasures_of_copies(erasures, head.messages)
    return commit._replace(state=apply_changes(commit.state, further), changes=[*commit.changes, *further])


def check_user(chat_id: str, owner: str | None, user: str | None) -> None:
    """Raise `InputError` if `user` is named and is not the chat's owner. Users may see it, so it names no owner."""
    if user and owner is not None and owner != user:
        whose = "another user" if owner else "no user, since its first turn named none"
        raise InputError(f"Chat {chat_id!r} belongs to {whose}. Give {user!r} a chat with an id of its own.")
