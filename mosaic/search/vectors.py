"""A chat's embeddings, and comparing a question with them."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from mosaic.basics.caching import BoundedCache
from mosaic.chat.history import Log
from mosaic.chat.state import Embedding
from mosaic.search.columns import Scores
from mosaic.search.index import Index

_STORED_TYPE = "<f2"
_MAX_QUESTIONS = 8

OF_THE_QUESTION = -1
"""Stands in place of a document's number for the question's own vector."""


class QuestionVector(NamedTuple):
    """A question's vector in its stored form, and the name of the embedder that made it."""

    embedder: str
    vector: bytes


def packed(vectors: Any, count: int) -> list[bytes]:
    """What an embedder returned for `count` texts, as unit vectors in their stored form."""
    matrix = np.asarray(vectors, np.float32)
    if matrix.ndim != 2 or len(matrix) != count or not matrix.size or not np.isfinite(matrix).all():
        raise ValueError(f"embed must take a list of texts and return one finite vector each; got shape {matrix.shape}")
    matrix = matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)
    return [row.tobytes() for row in matrix.astype(_STORED_TYPE)]


def cosines_with(question: QuestionVector, matrix: Scores) -> Scores:
    """The cosine of each row of unit vectors with the question."""
    cosines: Scores = matrix @ np.frombuffer(question.vector, _STORED_TYPE).astype(np.float32)
    return cosines


def unpacked(vectors: Sequence[bytes]) -> Scores:
    """Vectors in their stored form, as the rows of a matrix."""
    return np.frombuffer(b"".join(vectors), _STORED_TYPE).reshape(len(vectors), -1).astype(np.float32)


def key_for(embedder: str, text: str) -> str:
    """The key under which one embedder's vector of a text is stored."""
    return hashlib.blake2b(f"{embedder}\n{text}".encode(errors="surrogatepass"), digest_size=12).hexdigest()


class _Rows:
    """One embedder's vectors, in the order of an index's passages.

    `size` is a vector's bytes, two to a number. `missing` has the numbers of the passages that have no vector yet.
    """

    def __init__(self, embedder: str, size: int) -> None:
        self.embedder = embedder
        self.size = size
        self.keys: list[str] = []
        self.missing: list[int] = []
        self.matrix = np.zeros((0, size // 2), np.float32)
        self._texts: list[str] = []
        self._generation = 0

    def follow(self, index: Index, known: dict[str, bytes]) -> None:
        """Catch up with the index's passages, and fill in the missing vectors that are `known` by now."""
        if self._generation != index.generation:
            self._drop_changed(index)
        if len(self.matrix) < len(index):
            capacity = len(index) * 5 // 4  # with room to spare, so that it is seldom copied
            self.matrix = np.pad(self.matrix, ((0, capacity - len(self.matrix)), (0, 0)))
        for number in range(len(self.keys), len(index)):
            text = index.passage(number)
            self._texts.append(text)
            self.keys.append(key_for(self.embedder, text))
            if text.strip():
                self.missing.append(number)

        still_missing = []
        for number in self.missing:
            vector = known.get(self.keys[number], b"")
            if len(vector) == self.size:
                self.matrix[number] = np.frombuffer(vector, _STORED_TYPE)
            else:
                still_missing.append(number)
        self.missing = still_missing

    def _drop_changed(self, index: Index) -> None:
        """Forget the rows from the first passage on that the index has changed or lost."""
        changed = (n for n, text in enumerate(self._texts) if n >= len(index) or text != index.passage(n))
        first_changed = next(changed, len(self.keys))
        del self.keys[first_changed:]
        del self._texts[first_changed:]
        self.missing = [number for number in self.missing if number < first_changed]
        self.matrix[first_changed:] = 0
        self._generation = index.generation


class Vectors:
    """Everything embedded for a chat in this process, which may be more than it has stored, after a rollback."""

    def __init__(self) -> None:
        self.known: dict[str, bytes] = {}
        self.questions: BoundedCache[str, QuestionVector] = BoundedCache(_MAX_QUESTIONS)
        """The vectors of the latest questions, by their text."""
        self.failures: Counter[str] = Counter()
        """By a passage's key, how often a batch with it has failed."""
        self._unstored: set[str] = set()
        self._seen: list[Embedding] = []
        self._rows: WeakKeyDictionary[Index, _Rows] = WeakKeyDictionary()

    def follow(self, stored: Log[Embedding]) -> None:
        """Catch up with the chat's stored embeddings. Those that were rolled back count as unstored again."""
        common = min(len(self._seen), stored.end)
        while common and self._seen[common - 1] is not stored[common - 1]:
            common -= 1
        new = stored.since(common)
        self._unstored.update(embedding.key for embedding in self._seen[common:])
        self._unstored.difference_update(embedding.key for embedding in new)
        self._seen[common:] = new
        self.known.update((embedding.key, embedding.vector) for embedding in new)

    def learn(self, keys: Sequence[str], vectors: Sequence[bytes]) -> None:
        """Keep vectors that were just made, and are not stored yet."""
        self.known.update(zip(keys, vectors, strict=True))
        self._unstored.update(keys)

    def unstored(self, index: Index, asked: QuestionVector, question: str) -> dict[str, int]:
        """The keys of the vectors that the chat lacks, each with its passage's document, or `OF_THE_QUESTION`.

        Unstored vectors of messages that were rolled back or dropped are forgotten.
        """
        if not self._unstored:
            return {}
        rows = self._rows_for(index, asked)
        documents = dict(zip(rows.keys, index.document, strict=True))
        documents[key_for(rows.embedder, question)] = OF_THE_QUESTION
        for key in self._unstored.difference(documents):
            self._unstored.remove(key)
            del self.known[key]
        return {key: documents[key] for key in sorted(self._unstored)}

    def missing(self, index: Index, asked: QuestionVector, first: int) -> dict[str, str]:
        """The passages from `first` on that are still to be embedded, by key."""
        rows = self._rows_for(index, asked)
        return {rows.keys[number]: index.passage(number) for number in rows.missing if number >= first}

    def similarity(self, index: Index, question: str) -> Scores | None:
        """Each passage's cosine with the question, if the question was prepared."""
        asked = self.questions.get(question)
        if asked is None:
            return None
        matrix = self._rows_for(index, asked).matrix[: len(index)]
        return cosines_with(asked, matrix)

    def _rows_for(self, index: Index, asked: QuestionVector) -> _Rows:
        embedder, vector = asked
        rows = self._rows.get(index)
        if rows is None or (rows.embedder, rows.size) != (embedder, len(vector)):
            rows = self._rows[index] = _Rows(embedder, len(vector))
        rows.follow(index, self.known)
        return rows
