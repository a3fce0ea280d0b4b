"""A chat's messages, as an immutable value that is cheap to extend."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress, islice
from operator import is_
from types import MappingProxyType
from typing import Generic, TypeVar

from mosaic.chat.lazy import copy_of, lazy_list
from mosaic.values.messages import Message, digest_of, given_id, is_blank, leading_system, stamped

T = TypeVar("T")

Placed = tuple[int, Message]
"""A message and its position."""

DIGEST_MODULUS = 2**64

_NONE: Mapping[int, Message] = MappingProxyType({})


@dataclass(frozen=True, eq=False, repr=False)
class Log(Generic[T]):
    """The first `end` items of a list that only ever grows, and that many logs share.

    Extending the longest log appends in place. Extending a shorter one, as after a rollback, copies the list first.
    """

    _items: list[T] = field(default_factory=list)
    end: int = 0

    @classmethod
    def of(cls, items: list[T]) -> Log[T]:
        """A log of all these items, which takes over the list."""
        return cls(items, len(items))

    def __len__(self) -> int:
        return self.end

    def extended(self, new: Sequence[T]) -> Log[T]:
        return Log(_extended(self._items, self.end, new), self.end + len(new))

    def since(self, index: int) -> list[T]:
        return self._items[index : self.end]

    def __getitem__(self, index: int) -> T:
        return self._items[index]

    def __iter__(self) -> Iterator[T]:
        return iter(self.since(0))


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class History:
    """The messages from position `first` up to `end`, after any older ones that retention has `spared`.

    A position counts from the first message that the chat ever had. A message object has one place in one line of
    histories, so two that have the same object at a position agree on all that comes before it. Caches rely on that.
    """

    _items: list[Message] = field(default_factory=list)
    oldest_held: int = 0
    """The position of the list's first item. Messages between it and `first` are dropped, but not yet freed."""
    first: int = 0
    """The position from which on no message is dropped."""
    end: int = 0
    spared: Mapping[int, Message] = field(default_factory=dict)
    """The system text and pinned messages from before `first`, by position."""
    pins: Mapping[int, bool] = field(default_factory=dict)
    """Whether the message at each position that was ever pinned is so now. Its own `pinned` is as it was added."""
    asked: int = -1
    """The position of the newest user message, so that no step of a long tool loop has to look for it."""

    @classmethod
    def of(cls, messages: Sequence[Message], first: int = 0, spared: Mapping[int, Message] = _NONE) -> History:
        """A history whose `messages` begin at position `first`."""
        pins = {position: True for position, message in spared.items() if message.pinned}
        asked = max((position for position, message in spared.items() if message.role == "user"), default=-1)
        empty = cls([], oldest_held=first, first=first, end=first, spared=spared, pins=pins, asked=asked)
        return empty.extended(messages)

    @classmethod
    def on_demand(cls, size: int, load: Callable[[int], Message]) -> History:
        """A history whose messages `load` makes from their positions, on first use. It has no pins yet."""
        # With `asked` past the end, `up_to` looks for the newest question.
        return cls(lazy_list(size, load), end=size, asked=size).up_to(size)

    def extended(self, new: Sequence[Message]) -> History:
        """The history with these messages at its end."""
        items = _extended(self._items, self.end - self.oldest_held, new)
        asked = self.asked
        new_pins = {}
        for position, message in enumerate(new, self.end):
            if message.role == "user":
                asked = position
            if message.pinned:
                new_pins[position] = True
        pins = {**self.pins, **new_pins} if new_pins else self.pins
        return History(items, self.oldest_held, self.first, self.end + len(new), self.spared, pins, asked)

    def up_to(self, end: int) -> History:
        """The history before position `end`."""
        asked = self.asked
        if asked >= end:
            backwards = range(end - 1, self.first - 1, -1)
            asked = next((position for position in backwards if self[position].role == "user"), -1)
        pins = {position: pin for position, pin in self.pins.items() if position < end}
        return replace(self, end=end, pins=pins, asked=asked)

    def with_pins(self, pins: Mapping[int, bool]) -> History:
        """The history with the messages at these positions pinned or unpinned."""
        return replace(self, pins={**self.pins, **pins})

    def for_readers(self) -> History:
        """The history with each message's `pinned` up to date. It is not for extending."""
        stale = [(position, pin) for position, pin in self.pins.items() if self[position].pinned != pin]
        if not stale:
            return self
        items = copy_of(self._items, self.end - self.oldest_held)
        spared = dict(self.spared)
        for position, pin in stale:
            message = self[position].replace(pinned=pin)
            if position in spared:
                spared[position] = message
            if position >= self.oldest_held:
                items[position - self.oldest_held] = message
        return replace(self, _items=items, spared=spared)

    def keeping(self, count: int) -> History:
        """Only the newest `count` messages. The system text, pinned messages and the open turn are never dropped."""
        system = len(self.leading_system())
        first = min(self.end - max(count - system, 1), self.open_question())
        if first <= max(self.first, system):
            return self
        older = sorted({*range(system), *(position for position, _ in self.pinned() if position < first)})
        spared = {position: self[position] for position in older}
        pins = {position: pin for position, pin in self.pins.items() if position >= first or position in spared}
        if first - self.oldest_held > count:  # freeing copies the list, so it waits until half of that is dropped
            return History(self.since(first), first, first, self.end, spared, pins, self.asked)
        return History(self._items, self.oldest_held, first, self.end, spared, pins, self.asked)

    def detached(self) -> History:
        """The same history in a list of its own, which holds no later message."""
        return replace(self, _items=copy_of(self._items, self.end - self.oldest_held))

    def with_message(self, position: int, message: Message | None) -> History:
        """The history with another message at a position, or with that one removed if `message` is `None`.

        Every later message becomes a new object, so that no cache takes this history for the old one.
        """
        pins = dict(self.pins)
        if message is None:
            pins.pop(position, None)
        if position < self.first:
            spared = dict(self.spared)
            if message is None:
                del spared[position]
            else:
                spared[position] = message
            return replace(History.of(list(map(_renewed, self.since(0))), self.first, spared), pins=pins)
        later = self.since(position + 1)
        if message is None:
            pins = {(at - 1 if at > position else at): pin for at, pin in pins.items()}
        else:
            later.insert(0, message)
        return replace(self.up_to(position).detached().extended(list(map(_renewed, later))), pins=pins)

    def shared_with(self, other: History) -> int:
        """The position up to which this history and the other have the same messages."""
        if (self.first, self.spared) != (other.first, other.spared):
            return 0
        positions = range(self.first, min(self.end, other.end))
        return self.first + bisect_left(positions, True, key=lambda at: self[at] is not other[at])

    def start_of_turn(self, turn: int) -> int:
        """The position of the first message of that turn or a later one."""

        def turn_at(position: int) -> int:
            """A message with no turn counts as of the turn before it."""
            known = (self[at].turn for at in range(position, self.first - 1, -1))
            return next((number for number in known if number is not None), -1)

        return self.first + bisect_left(range(self.first, self.end), turn, key=turn_at)

    # Ranges

    def between(self, start: int, stop: int) -> list[Message]:
        """The messages from position `start` up to `stop`, without any that are dropped or spared."""
        start = max(start, self.first)
        stop = max(min(stop, self.end), start)
        return self._items[start - self.oldest_held : stop - self.oldest_held]

    def since(self, position: int) -> list[Message]:
        """The messages from this position on, without any that are dropped or spared."""
        return self.between(position, self.end)

    def at(self, positions: Iterable[int]) -> list[Placed]:
        """Each of these positions with its message. None may be before `oldest_held`."""
        return [(position, self._items[position - self.oldest_held]) for position in positions]

    def positions_backwards(self) -> Iterator[int]:
        """The position of every message, newest first."""
        return chain(range(self.end - 1, self.first - 1, -1), reversed(list(self.spared)))

    def __getitem__(self, position: int) -> Message:
        if position >= self.oldest_held:
            return self._items[position - self.oldest_held]
        return self.spared[position]

    def __len__(self) -> int:
        return len(self.spared) + self.end - self.first

    def __iter__(self) -> Iterator[Message]:
        return chain(self.spared.values(), self.since(0))

    def __reversed__(self) -> Iterator[Message]:
        indexes = range(self.end - self.oldest_held - 1, self.first - self.oldest_held - 1, -1)
        return chain(map(self._items.__getitem__, indexes), reversed(list(self.spared.values())))

    # Finding

    def newest(self, wanted: Callable[[Message], object] | None = None) -> Message | None:
        """The newest message, or the newest that `wanted` accepts."""
        return next(filter(wanted, reversed(self)), None)

    def position_of(self, message_id: str) -> int | None:
        """The position of the newest message with this id, if there is one."""
        matches = (message.id == message_id for message in reversed(self))
        return next(compress(self.positions_backwards(), matches), None)

    def positions_of(self, message_id: str) -> list[int]:
        """The position of every message with this id, newest first. Only an id that a caller gave can repeat."""
        newest = self.position_of(message_id)
        if newest is None:
            return []
        if given_id(self[newest]) is None:
            return [newest]
        matches = (message.id == message_id for message in reversed(self))
        return list(compress(self.positions_backwards(), matches))

    def pinned(self) -> list[Placed]:
        """The pinned messages with their positions, oldest first."""
        return [(position, self[position]) for position in sorted(self.pins) if self.pins[position]]

    def past_question(self) -> int:
        """The position just after the newest user message, or `first`."""
        return self.asked + 1 if self.asked >= 0 else self.first

    def leading_system(self) -> list[Message]:
        """The chat's own system text. Later system messages are notes."""
        if self.first:
            spared = enumerate(self.spared.items())
            return leading_system(message for place, (position, message) in spared if place == position)
        return leading_system(islice(self._items, self.end))

    def open_question(self) -> int:
        """The position of the user message that still waits for its reply, or `end`."""
        for position in range(self.end - 1, max(self.asked, self.first - 1), -1):
            message = self[position]
            if message.role == "tool" or message.tool_calls:
                break
            if message.role == "assistant" and not is_blank(message):
                return self.end
        return self.asked if self.asked >= self.first else self.end

    def digest(self, start: int, stop: int) -> int:
        """A number that changes with the content of these messages. Digests of adjacent ranges add up."""
        return sum(map(digest_of, self.between(start, stop))) % DIGEST_MODULUS


def _renewed(message: Message) -> Message:
    """An equal message as a new object. A result loses what was cached on it, which may quote the question."""
    if message.role == "tool":
        return message.replace()
    return stamped(message, message.turn)


def _extended(items: list[T], stop: int, new: Sequence[T]) -> list[T]:
    """A list that has `new` after the first `stop` items: the same list if that is possible, or else a copy."""
    if len(items) == stop:
        items.extend(new)
    landed = items[stop : stop + len(new)]
    if len(landed) < len(new) or not all(map(is_, landed, new)):  # another that shares the list was extended first
        items = copy_of(items, stop)
        items.extend(new)
    return items
