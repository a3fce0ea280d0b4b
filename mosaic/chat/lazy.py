"""A list whose first items are made when they are first read, so that a long stored chat opens at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

T = TypeVar("T")


class _LazyList:
    """The part of a list's interface that histories and transcripts use. An item that is not made yet is `None`."""

    def __init__(self, items: list[Any], load: Callable[[int], Any]) -> None:
        self._items = items
        self._load = load
        self.append = items.append
        self.extend = items.extend

    def __getitem__(self, index: int | slice) -> Any:
        found = self._items[index]
        if isinstance(index, slice):
            places = range(len(self._items))[index]
            return [self[place] if item is None else item for place, item in zip(places, found, strict=True)]
        if found is None:
            found = self._load(index % len(self._items))  # the index may be negative
            self._items[index] = found
        return found

    def __setitem__(self, index: int, item: Any) -> None:
        self._items[index] = item

    def __delitem__(self, tail: slice) -> None:
        del self._items[tail]

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self._items)))

    def __iadd__(self, new: Iterable[Any]) -> _LazyList:
        self._items += new
        return self


def lazy_list(size: int, load: Callable[[int], T]) -> list[T]:
    """A list of `size` items, each of which `load` makes from its index when the item is first read.

    A copy of the list calls `load` again. If copies must hold the same objects, `load` has to remember them.
    """
    return cast(list[T], _LazyList([None] * size, load))


def copy_of(items: list[T], stop: int) -> list[T]:
    """A copy of the items before index `stop`. Copying a lazy list makes none of its items."""
    lazy: object = items
    if isinstance(lazy, _LazyList):
        return cast(list[T], _LazyList(lazy._items[:stop], lazy._load))
    return items[:stop]
