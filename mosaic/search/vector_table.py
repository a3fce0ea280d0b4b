"""The built-in vectors of an index's passages, kept as one byte an item."""

from __future__ import annotations

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mosaic.search.columns import Numbers, Scores
from mosaic.search.static_vectors import DIMENSIONS, Vector

_SCALE = np.float32(254)  # a unit vector's items are nearly always within a half
_ROWS_IN_CACHE = 256  # as floats, so many vectors stay in the processor's cache


class VectorTable:
    """Numbered rows. Row 0 is all zeros, and stands for every passage that has no vector."""

    def __init__(self) -> None:
        self._items = array("b", bytes(DIMENSIONS))

    def __len__(self) -> int:
        return len(self._items) // DIMENSIONS

    def extend(self, vectors: Sequence[Vector]) -> None:
        """Add a row for each of these unit vectors."""
        scaled = np.rint(np.array(vectors) * _SCALE)
        self.load(np.maximum(np.minimum(scaled, 127), -127).astype(np.int8).tobytes())

    def dump(self, first: int, stop: int) -> array[int]:
        """The rows from `first` up to `stop`, for `load`."""
        return self._items[first * DIMENSIONS : stop * DIMENSIONS]

    def load(self, rows: bytes) -> None:
        """Add the rows of a dump."""
        self._items.frombytes(rows)

    def truncate(self, rows: int) -> None:
        del self._items[rows * DIMENSIONS :]

    def vectors(self, rows: Numbers) -> NDArray[np.float32]:
        """These rows, as unit vectors."""
        vectors: NDArray[np.float32] = self._matrix().take(rows, axis=0).astype(np.float32)
        vectors *= 1 / _SCALE
        return vectors

    def cosines(self, rows: Numbers, vector: Vector) -> Scores:
        """The cosine of each of these rows with a unit vector."""
        whole_numbers = np.rint(vector * _SCALE)  # their sums are exact, so no order of the rows can break a tie
        if 2 * len(rows) < len(self):
            products = _products(self._matrix().take(rows, axis=0), whole_numbers)
        else:  # this is quicker than gathering most of the rows
            products = _products(self._matrix(), whole_numbers).take(rows)
        products *= 1 / _SCALE**2
        return products

    def _matrix(self) -> NDArray[np.int8]:
        return np.frombuffer(self._items, np.int8).reshape(-1, DIMENSIONS)


def _products(matrix: NDArray[np.int8], vector: Vector) -> Scores:
    products = np.empty(len(matrix), np.float32)
    for first in range(0, len(matrix), _ROWS_IN_CACHE):
        some = slice(first, first + _ROWS_IN_CACHE)
        np.dot(matrix[some].astype(np.float32), vector, out=products[some])
    return products
