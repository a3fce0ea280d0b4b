"""A chat's embeddings, and comparing a question with them."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mosaic.basics.caching import BoundedCache
from mosaic.chat.history import Log
from mosaic.chat.state import Embedding
from mosaic.search.index import Index, Scores

_STORED_TYPE = "<f2"
_MAX_QUESTIONS = 8


def packed(vectors: Any, count: int) -> list[bytes]:
    """What an embedder returned for `count` texts, as unit vectors in their stored form."""
    matrix = np.asarray(vectors, np.float32)
    if matrix.ndim != 2 or len(matrix) != count or not matrix.size or not np.isfinite(matrix).all():
        raise ValueError(f"embed must take a list of texts and return one finite vector each; got shape {matrix.shape}")
    matrix = matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)
    return [row.tobytes() for row in matrix.astype(_STORED_TYPE)]


def key_for(embedder: str, text: str) -> str:
    return hashlib.blake2b(f"{embedder}\n{text}".encode(errors="surrogatepass"), digest_size=12).hexdigest()


class _Rows:
    """One embedder's vectors, in the order of an index's passages."""

    def __init__(self, embedder: str, size: int) -> None:
        self.embedder = embedder
        self.size = size
        self.keys: list[str] = []
        self.missing: list[int] = []
        self.matrix = np.zeros((0, size // 2), np.float32)
        self._texts: list[str] = []
        self._generation = 0

    def follow(self, index: Index, known: dict[str, bytes]) -> None:
        if self._generation != index.generation:
            same = next(
                (n for n, text in enumerate(self._texts) if n >= len(index) or text != index.passage(n)), len(self.keys)
            )
            del self.keys[same:], self._texts[same:]
            self.missing = [number for number in self.missing if number < same]
            self.matrix[same:] = 0
            self._generation = index.generation
        if len(self.matrix) < len(index):
            self.matrix = np.pad(self.matrix, ((0, len(index) * 5 // 4 - len(self.matrix)), (0, 0)))
        for number in range(len(self.keys), len(index)):
            self._texts.append(text := index.passage(number))
            self.keys.append(key_for(self.embedder, text))
            self.missing += [number] if text.strip() else []
        waiting, self.missing = self.missing, []
        for number in waiting:
            if len(vector := known.get(self.keys[number], b"")) == self.size:
                self.matrix[number] = np.frombuffer(vector, _STORED_TYPE)
            else:
                self.missing.append(number)


class Vectors:
    """Everything embedded for a chat in this process, which may be more than it has stored, after a rollback."""

    def __init__(self) -> None:
        self.known: dict[str, bytes] = {}
        self.questions: BoundedCache[str, tuple[str, bytes]] = BoundedCache(_MAX_QUESTIONS)
        """The embedder's name and the vector, for each of the latest questions."""
        self.failures: Counter[str] = Counter()
        self._unstored: set[str] = set()
        self._seen: list[Embedding] = []
        self._rows: WeakKeyDictionary[Index, _Rows] = WeakKeyDictionary()

    def follow(self, stored: Log[Embedding]) -> None:
        common = min(len(self._seen), stored.end)
        while common and self._seen[common - 1] is not stored[common - 1]:
            common -= 1
        new = stored.since(common)
        self._unstored.update(embedding.key for embedding in self._seen[common:])
        self._unstored.difference_update(embedding.key for embedding in new)
        self._seen[common:] = new
        self.known.update((embedding.key, embedding.vector) for embedding in new)

    def learn(self, keys: Sequence[str], vectors: Sequence[bytes]) -> None:
        self.known.update(zip(keys, vectors, strict=True))
        self._unstored.update(keys)

    def unstored(self, index: Index, asked: tuple[str, bytes], question: str) -> dict[str, int]:
        """The keys of the vectors that the chat lacks, each with its passage's document, or -1 for the question.

        Others are of messages that were rolled back or dropped, and are forgotten.
        """
        if not self._unstored:
            return {}
        rows = self._rows_for(index, asked)
        documents = dict(zip(rows.keys, index.document, strict=True)) | {key_for(rows.embedder, question): -1}
        for key in self._unstored.difference(documents):
            self._unstored.remove(key)
            del self.known[key]
        return {key: documents[key] for key in sorted(self._unstored)}

    def missing(self, index: Index, asked: tuple[str, bytes], first: int) -> dict[str, str]:
        """The passages from `first` on that are still to be embedded, by key."""
        rows = self._rows_for(index, asked)
        return {rows.keys[number]: index.passage(number) for number in rows.missing if number >= first}

    def similarity(self, index: Index, question: str) -> Scores | None:
        """Each passage's cosine with the question, if the question was prepared."""
        if (asked := self.questions.get(question)) is None:
            return None
        matrix = self._rows_for(index, asked).matrix[: len(index)]
        cosines: Scores = matrix @ np.frombuffer(asked[1], _STORED_TYPE).astype(np.float32)
        return cosines

    def _rows_for(self, index: Index, asked: tuple[str, bytes]) -> _Rows:
        embedder, vector = asked
        rows = self._rows.get(index)
        if rows is None or (rows.embedder, rows.size) != (embedder, len(vector)):
            rows = self._rows[index] = _Rows(embedder, len(vector))
        rows.follow(index, self.known)
        return rows
