"""What a store needs from the place where chats are kept, and the rules that are the same in every such place."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from mosaic.chat.changes import Change, Join, Restore, WriteSlot
from mosaic.chat.segments import Segment
from mosaic.chat.state import ChatState
from mosaic.errors import InputError
from mosaic.turns.checkout import Checkout, Commit, Runner
from mosaic.values.slots import SlotEntry

if TYPE_CHECKING:
    from mosaic.search.library import ChatExtent
    from mosaic.store.libraries import Libraries
    from mosaic.store.past import SlotWrite

Slots = Mapping[str, SlotEntry]


class ChatInfo(NamedTuple):
    """A chat as `Store.list_chats` lists it.

    Attributes:
        id: The chat's id.
        user: Whose chat it is, or `None` if nobody's.
        created_at: When the chat was first stored, in UTC.
        updated_at: When the chat was last written, in UTC.
        messages: How many messages it holds.
        turns: How many turns it has had.
    """

    id: str
    user: str | None
    created_at: datetime
    updated_at: datetime
    messages: int
    turns: int


class ListPlace(NamedTuple):
    """A chat's place in a listing, which runs from the greatest place to the least."""

    written_at: float
    tiebreak: str
    """Hex digits that differ for every chat."""


class Listed(NamedTuple):
    """A chat, and its place in a listing."""

    place: ListPlace
    chat: ChatInfo


class Backend(ABC):
    """The place where a store's chats are kept. `Store` has checked every argument."""

    runner = Runner()
    caches_indexes = False
    """Whether it can keep the segments of a user's library."""
    key: str
    """Names the place, without credentials."""

    @abstractmethod
    def checkout(self, chat_id: str) -> StoreCheckout:
        """Access to a chat for one turn. Nothing is read yet."""

    @abstractmethod
    def chats(self, user: str | None) -> list[str]:
        """The ids of a user's chats, or of all chats, in any order."""

    @abstractmethod
    def listing(self, user: str | None, count: int, before: ListPlace | None) -> list[Listed]:
        """Up to `count` chats, newest first, and only those with a place less than `before` if that is given."""

    @abstractmethod
    def delete(self, chat_id: str) -> bool:
        """Delete a chat, and say whether it existed."""

    @abstractmethod
    def expire(self, before: float) -> list[str]:
        """Delete the chats that were last written before this Unix time, and give their ids."""

    @abstractmethod
    def delete_user(self, user: str) -> list[str]:
        """Delete a user's chats and slots, and give the chats' ids."""

    @abstractmethod
    def history(self, chat_id: str, slot: str) -> list[SlotWrite]:
        """A chat's writes to a slot, oldest first."""

    @abstractmethod
    def versions(self, chat_id: str) -> list[ChatState]:
        """The chat as it was before each rewind, newest first."""

    @abstractmethod
    def close(self) -> None:
        """Release memory and connections. Later calls raise `StoreError`."""

    # For recall across a user's chats

    @abstractmethod
    def extents(self, user: str) -> dict[str, ChatExtent]:
        """How far each of the user's chats has got, by its id, oldest chat first."""

    @abstractmethod
    def peek(self, chat_id: str, user: str) -> tuple[int, ChatState] | None:
        """A chat's generation and state, or `None` unless the chat is the user's. It takes no place in a cache."""

    def user_segments(self, user: str) -> list[Segment]:
        """The stored segments of the user's library, of any version."""
        return []

    def add_user_segment(
        self, user: str, segment: Segment, after: bytes, outdated: Callable[[dict[str, ChatExtent]], int]
    ) -> bytes | None:
        """Store a segment of the user's library, and give the checksum of the library's last segment.

        It stores nothing and gives `None` unless the segment before has the checksum `after`, and `outdated` counts
        no span of the segment for the user's chats as they are now.
        """
        return None

    @cached_property
    def libraries(self) -> Libraries:
        """The users' libraries that this process holds."""
        from mosaic.store.libraries import Libraries  # on first use, as it needs numpy

        return Libraries(self)

    def _forget_library(self, user: str | None) -> None:
        if user and "libraries" in vars(self):  # reading the property would create it
            self.libraries.forget(user)

    def _forget_all_libraries(self) -> None:
        vars(self).pop("libraries", None)


class StoreCheckout(Checkout):
    """One turn's access to a stored chat.

    A stored chat holds only its own slots. A turn begins by adding the user's slots, and its commit takes them out.
    """

    user: str | None = None
    """The user that the caller named."""
    before_turn: int | None = None
    """If set, the turn begins by going back to before this turn. -1 is the chat's last turn."""
    _rewind: Sequence[Change] = ()

    def __init__(self, backend: Backend, chat_id: str) -> None:
        self._backend = backend
        self.chat_id = chat_id
        self.chat = (backend.key, chat_id)
        self.runner = backend.runner

    def read(self) -> ChatState | None:
        state = self._read()
        if self.before_turn is not None:
            self._rewind = [self._rewind_to(self.before_turn, state)]
        return state

    def _rewind_to(self, turn: int, state: ChatState | None) -> Change:
        from mosaic.store.past import rewind_to  # on first use, as it needs pydantic

        if state is None:
            raise InputError(f"There is no chat {self.chat_id!r} to go back in. Check its id.")
        if turn < 0:
            turn = max(state.turn + 1 + turn, 0)
        return rewind_to(turn, state, partial(self._backend.history, self.chat_id))

    @abstractmethod
    def _read(self) -> ChatState | None:
        """The chat as it is stored, or `None` if there is none."""

    @abstractmethod
    def _user_slots(self, user: str) -> Slots:
        """The user's slots as they were read with the chat or, during a write, as they stay until the write ends."""

    def opening(self, state: ChatState | None) -> list[Change]:
        changes = list(self._rewind)
        if user := self._user_of(state):
            other_chats = partial(_open_library, self._backend, user, self.chat_id)
            changes.append(Join(user, self._user_slots(user), other_chats))
        return changes

    def _user_of(self, state: ChatState | None) -> str | None:
        """The user that the caller named, who must be the chat's, or else the chat's user."""
        owner = state.user if state else None
        check_user(self.chat_id, owner, self.user)
        return self.user or owner

    def _split_commit(self, head: ChatState | None, commit: Commit) -> tuple[Commit, Slots]:
        """The commit as the chat stores it, and the slots that are to be stored with its user."""
        state = commit.state
        user = self._owner_after(head, commit)
        if not user:
            if user != state.user:
                commit = commit._replace(state=state._replace(user=user))
            return commit, {}
        written = {change.name for change in commit.of_kind(WriteSlot)}
        if commit.of_kind(Restore):  # a snapshot only fills gaps, since the user's present values are newer
            written |= set(state.slots).difference(self._user_slots(user))
        user_slots = {
            name: replace(entry, position=0, previous=None, turn=None)  # these mean nothing in another chat
            for name, entry in state.slots_of("user").items()
            if name in written
        }
        own_state = state._replace(user=user, slots=state.slots_of("chat"), other_chats=None)
        return commit._replace(state=own_state), user_slots

    def _owner_after(self, head: ChatState | None, commit: Commit) -> str | None:
        """Whose chat it is after the commit: empty if nobody's, and `None` if a later turn may still name a user."""
        owner = self._user_of(head)
        check_user(self.chat_id, owner, commit.state.user)
        if user := commit.state.user or owner:
            return user
        if head is not None:
            return head.user
        return None if commit.of_kind(Restore) else ""


def check_user(chat_id: str, owner: str | None, user: str | None) -> None:
    """Raise `InputError` if `user` is named and is not the chat's owner. Users may see it, so it names no owner."""
    if user and owner is not None and owner != user:
        whose = "another user" if owner else "no user, since its first turn named none"
        raise InputError(f"Chat {chat_id!r} belongs to {whose}. Give {user!r} a chat with an id of its own.")


def _open_library(backend: Backend, user: str, chat_id: str) -> Any:
    return backend.libraries.opened(user, chat_id)
