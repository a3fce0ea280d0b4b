"""Reading an index's arrays with numpy. What is read is a copy, since an array cannot grow while numpy views it."""

from __future__ import annotations

from array import array
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float32]
Numbers = NDArray[np.intp]


class Column(Protocol):
    """What stands in for one of the arrays in a view of an index."""

    def take(self, numbers: Numbers) -> NDArray[Any]: ...

    def __array__(self) -> NDArray[Any]: ...


class Selection:
    """Some of an index's passages, by their `numbers` in order. Selecting all of them is far quicker to read."""

    def __init__(self, numbers: Numbers, *, is_all: bool = False) -> None:
        self.numbers = numbers
        self.is_all = is_all

    @classmethod
    def of_all(cls, count: int) -> Selection:
        return cls(np.arange(count), is_all=True)

    def __len__(self) -> int:
        return len(self.numbers)

    def places_of(self, numbers: Numbers) -> Numbers:
        """Where these passages stand in the selection. Those that it lacks are left out."""
        if self.is_all:
            return numbers
        places = self.numbers.searchsorted(numbers)
        found: Numbers = places[np.append(self.numbers, -1)[places] == numbers]
        return found

    def pick(self, values: array[Any] | Column) -> NDArray[Any]:
        """The selected passages' items of one of the index's arrays."""
        if self.is_all:
            return np.array(values)[: len(self.numbers)]
        return picked(values, self.numbers)


def picked(values: array[Any] | Column, numbers: Numbers) -> NDArray[Any]:
    """The items at these places."""
    if isinstance(values, array):
        return np.frombuffer(values, values.typecode).take(numbers)
    return values.take(numbers)


def ranges(firsts: Numbers, sizes: Numbers) -> Numbers:
    """So many numbers from each of `firsts` on, end to end, with no loop in Python."""
    starts_in_result = sizes.cumsum() - sizes
    numbers: Numbers = np.arange(sizes.sum()) + (firsts - starts_in_result).repeat(sizes)
    return numbers
