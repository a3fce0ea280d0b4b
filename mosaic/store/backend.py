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
    id: str
    user: str | None
    created_at: datetime
    updated_at: datetime
    messages: int
    turns: int


class Listed(NamedTuple):
    """A chat, and its place in the order of a listing."""

    written_at: float
    tiebreak: str
    chat: ChatInfo


class Backend(ABC):
    runner = Runner()
    caches_indexes = False
    key: str
    """Names the place, without credentials."""

    @abstractmethod
    def checkout(self, chat_id: str) -> StoreCheckout: ...

    @abstractmethod
    def chats(self, user: str | None) -> list[str]: ...

    @abstractmethod
    def listing(self, user: str | None, count: int, before: tuple[float, str]) -> list[Listed]:
        """The newest chats that come before this place."""

    @abstractmethod
    def delete(self, chat_id: str) -> bool: ...

    @abstractmethod
    def expire(self, before: float) -> list[str]:
        """Delete the chats that were last written before this Unix time."""

    @abstractmethod
    def delete_user(self, user: str) -> list[str]: ...

    @abstractmethod
    def history(self, chat_id: str, slot: str) -> list[SlotWrite]: ...

    @abstractmethod
    def versions(self, chat_id: str) -> list[ChatState]: ...

    @abstractmethod
    def close(self) -> None: ...

    # For recall across a user's chats

    @abstractmethod
    def extents(self, user: str) -> dict[str, ChatExtent]:
        """The user's chats, oldest first."""

    @abstractmethod
    def peek(self, chat_id: str, user: str) -> tuple[int, ChatState] | None:
        """A chat of the user's, and its generation. It takes no place in a cache."""

    def user_segments(self, user: str) -> list[Segment]:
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
        from mosaic.store.libraries import Libraries  # on first use, as it needs numpy

        return Libraries(self)

    def _forget_library(self, user: str | None) -> None:
        if user and "libraries" in vars(self):
            self.libraries.forget(user)


class StoreCheckout(Checkout):
    """A stored chat has only its own slots. Each turn begins by joining it to its user's."""

    user: str | None = None
    """The user that the caller named."""
    before_turn: int | None = None
    """The turn to go back to before, counted from the end if it is negative."""
    _rewind: Sequence[Change] = ()

    def __init__(self, backend: Backend, chat_id: str) -> None:
        self._backend, self.chat_id = backend, chat_id
        self.chat, self.runner = (backend.key, chat_id), backend.runner

    def read(self) -> ChatState | None:
        state = self._read()
        if self.before_turn is not None:
            from mosaic.store.past import rewind_to

            if state is None:
                raise InputError(f"There is no chat {self.chat_id!r} to go back in. Check its id.")
            turn = self.before_turn if self.before_turn >= 0 else max(state.turn + 1 + self.before_turn, 0)
            self._rewind = [rewind_to(turn, state, partial(self._backend.history, self.chat_id))]
        return state

    @abstractmethod
    def _read(self) -> ChatState | None: ...

    @abstractmethod
    def _user_slots(self, user: str) -> Slots:
        """As they were read with the chat or, during a write, as they are and will stay until it ends."""

    def opening(self, state: ChatState | None) -> list[Change]:
        if not (user := self._user_of(state)):
            return list(self._rewind)
        others = partial(_open_library, self._backend, user, self.chat_id)
        return [*self._rewind, Join(user, self._user_slots(user), others)]

    def _user_of(self, state: ChatState | None) -> str | None:
        check_user(self.chat_id, state.user if state else None, self.user)
        return self.user or (state.user if state else None)

    def _parted(self, head: ChatState | None, commit: Commit) -> tuple[Commit, Slots]:
        """The commit as the chat stores it, and the slots that go to its user."""
        state, is_restored = commit.state, bool(commit.of_kind(Restore))
        check_user(self.chat_id, owner := self._user_of(head), state.user)
        user = state.user or owner or (None if is_restored and head is None else head.user if head else "")
        if not user:
            return commit._replace(state=state if user == state.user else state._replace(user=user)), {}
        written = {change.name for change in commit.of_kind(WriteSlot)}
        if is_restored:  # the user's present values are newer than a snapshot's
            written |= set(state.slots).difference(self._user_slots(user))
        shared = state.slots_of("user").items()
        unplaced = {name: replace(e, position=0, previous=None, turn=None) for name, e in shared if name in written}
        return commit._replace(
            state=state._replace(user=user, slots=state.slots_of("chat"), other_chats=None)
        ), unplaced


def check_user(chat_id: str, owner: str | None, user: str | None) -> None:
    """The error does not name the owner, since a user may get to see it."""
    if user and owner is not None and owner != user:
        whose = "another user" if owner else "no user, since its first turn named none"
        raise InputError(f"Chat {chat_id!r} belongs to {whose}. Give {user!r} a chat with an id of its own.")


def _open_library(backend: Backend, user: str, chat_id: str) -> Any:
    return backend.libraries.opened(user, chat_id)
