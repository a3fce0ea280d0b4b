"""Mosaic's built-in vectors, which need no model call and no download: a text's vector is the sum of its tokens' rows.

The table is WordLlama's (MIT), and knows English. Its two files are read without importing that package, which would
configure the root logger.
"""

from __future__ import annotations

import json
from array import array
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from tiktoken import Encoding

Vector = NDArray[np.float32]

DIMENSIONS = 128
"""The table was trained so that its first columns can stand alone."""

_WEIGHTS = "wordllama/weights/l2_supercat_256.safetensors"
_VOCABULARY = "wordllama/tokenizers/l2_supercat_tokenizer_config.json"
_WORDS = r" ?\p{Latin}{1,40}"  # figures, punctuation and other scripts mean nothing to the table
_LONGEST_TEXT = 4000  # characters; the sum of a longer text's rows says little
# English has about five characters to a token. Words that the table does not know fall into far shorter pieces.
_LEAST_CHARACTERS_PER_TOKEN = 2.8
_CACHED_WORDS = 50_000
_LONGEST_CACHED_WORD = 32


class _Table:
    """The rows of a text's tokens. Each row has one more item than a vector: the length of its token's text."""

    def __init__(self, encoding: Encoding, rows: NDArray[np.float32]) -> None:
        self._rows = rows
        self._tokens = _TokensOfWords(encoding)

    def sum_of(self, text: str) -> tuple[Vector, float, int]:
        """The sum of the text's rows, how many of its characters they stand for, and how many rows they are."""
        tokens = np.frombuffer(b"".join(map(self._tokens.__getitem__, text.split())), np.uint16)
        total = np.add.reduce(self._rows.take(tokens, axis=0))
        return total[:DIMENSIONS], float(total[DIMENSIONS]), len(tokens)


class _TokensOfWords(dict[str, bytes]):
    """The packed tokens of the words that were seen lately, which are several times quicker to look up than to make."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding

    def __missing__(self, word: str) -> bytes:
        if word.lower() == word.upper():  # it has no Latin letter, and numbers would crowd out the words
            return b""
        tokens = array("H", self._encoding.encode_ordinary(" " + word)).tobytes()
        if len(self) >= _CACHED_WORDS:
            self.clear()
        if len(word) <= _LONGEST_CACHED_WORD:
            self[word] = tokens
        return tokens


def embed(texts: Sequence[str]) -> NDArray[np.float32]:
    """A unit vector for each text, as the rows of one array. A text that the table does not know gets zeros."""
    vectors = np.zeros((len(texts), DIMENSIONS), np.float32)
    for number, text in enumerate(texts):
        vectors[number] = vector_of(text)
    return vectors


def vector_of(text: str) -> Vector:
    """The text's unit vector, or zeros if the table does not know its language."""
    total, known, tokens = _table().sum_of(text[:_LONGEST_TEXT])
    is_mostly_other_script = not text.isascii() and 2 * known < min(len(text), _LONGEST_TEXT)
    if not tokens or known < tokens * _LEAST_CHARACTERS_PER_TOKEN or is_mostly_other_script:
        return np.zeros(DIMENSIONS, np.float32)
    return unit(total)


def is_loaded() -> bool:
    """Whether the table has been read, which takes about a tenth of a second."""
    return _table.cache_info().currsize > 0


def load() -> None:
    """Read the table now, unless it has been read."""
    _table()


def unit(vector: Vector) -> Vector:
    """The vector at length 1. Zeros stay zeros."""
    length = float(vector @ vector) ** 0.5
    return vector / length if length else vector


@cache
def _table() -> _Table:
    import tiktoken
    from safetensors.numpy import load_file

    package = distribution("wordllama")
    vocabulary = json.loads(Path(str(package.locate_file(_VOCABULARY))).read_bytes())["model"]["vocab"]
    # The vocabulary is SentencePiece's, whose ids are in the order of its merges, as tiktoken's are.
    ranks = {bytes([byte]): vocabulary[f"<0x{byte:02X}>"] for byte in range(256)}
    ranks |= {piece.replace("▁", " ").encode(): rank for piece, rank in vocabulary.items() if piece[0] != "<"}
    encoding = tiktoken.Encoding("wordllama", pat_str=_WORDS, mergeable_ranks=ranks, special_tokens={})
    weights = load_file(str(package.locate_file(_WEIGHTS)))["embedding.weight"]
    rows = weights[:, : DIMENSIONS + 1].astype(np.float32)
    rows[list(ranks.values()), DIMENSIONS] = list(map(len, ranks))
    return _Table(encoding, rows)
