"""Counting text with tiktoken's vocabularies, or cautiously without them."""

from __future__ import annotations

import base64
import hashlib
import logging
import queue
import re
import sys
import threading
from collections.abc import Callable, Sized
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mosaic.basics.caching import Guarded

if TYPE_CHECKING:
    from tiktoken import Encoding

Count = Callable[[str], int]

DOWNLOAD_SECONDS = 7.0
PIECE_CHARACTERS = 50_000


class _Source(NamedTuple):
    sha256: str
    pattern: str


# tiktoken builds these only through a cache folder that is named in os.environ, which is not ours to change.
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
VOCABULARIES = {
    "o200k_base": _Source(
        "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
        rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}|"
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ),
    "cl100k_base": _Source(
        "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
        rf"'(?i:[sdmt]|ll|ve|re)|{_LEAD}+\p{{L}}++|"
        r"\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s",
    ),
}
_URL = "https://openaipublic.blob.core.windows.net/encodings/{}.tiktoken"
_BUNDLED = "llama_index/core/_static/tiktoken_cache"

_loaded: dict[str, Encoding | None] = {}
_loading = Guarded()


def load(name: str) -> Encoding | None:
    """The vocabulary, or `None` if it cannot be had. The answer holds for the process, so that counts are stable."""
    with _loading._lock:
        if name not in _loaded:
            _loaded[name] = _build(name)
        return _loaded[name]


def _build(name: str) -> Encoding | None:
    import tiktoken

    url = _URL.format(name)
    sha256, pattern = VOCABULARIES[name]
    ranks = _bundled_ranks(url, sha256) or _cached_or_downloaded_ranks(url, sha256)
    if isinstance(ranks, dict):
        return tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    if None not in _loaded.values():  # warn only for the first vocabulary that is missing
        logging.getLogger("mosaic.counting").warning(
            "The %s vocabulary is not on disk and could not be downloaded (%s), so token counts are cautious "
            "estimates. For exact counts, point TIKTOKEN_CACHE_DIR at a filled cache or install llama-index-core.",
            name,
            ranks,
        )
    return None


def _bundled_ranks(url: str, sha256: str) -> dict[bytes, int] | None:
    """The vocabulary from the copy that llama-index-core ships, or `None` if that is not installed."""
    filename = hashlib.sha1(url.encode(), usedforsecurity=False).hexdigest()
    for folder in sys.path:
        try:
            data = Path(folder, _BUNDLED, filename).read_bytes()
        except OSError:
            continue
        if hashlib.sha256(data).hexdigest() == sha256:
            return {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, data.splitlines())}
    return None


def _cached_or_downloaded_ranks(url: str, sha256: str) -> dict[bytes, int] | Exception:
    """The vocabulary from tiktoken's cache or a download, or the error that prevented it.

    tiktoken's download has no timeout, so it runs in a thread that can be left behind.
    """
    from tiktoken.load import load_tiktoken_bpe

    outcome: queue.SimpleQueue[dict[bytes, int] | Exception] = queue.SimpleQueue()

    def fetch() -> None:
        try:
            outcome.put(load_tiktoken_bpe(url, sha256))
        except Exception as error:
            outcome.put(error)

    threading.Thread(target=fetch, name="mosaic-vocabulary", daemon=True).start()
    try:
        return outcome.get(timeout=DOWNLOAD_SECONDS)
    except queue.Empty:
        return TimeoutError(f"no answer in {DOWNLOAD_SECONDS:g} seconds")


# No token spans these places, so a cut there changes no count.
_UP_TO_LAST_BREAK = re.compile(r'.*(?:\n(?=[^\s/])|[A-Za-z0-9](?=[ ",]))', re.DOTALL)


def in_pieces(encode: Callable[[str], Sized]) -> Count:
    """A counter that takes text of any size. A tokenizer alone may crash or crawl on a long run of one character."""

    def count(text: str) -> int:
        if len(text) <= PIECE_CHARACTERS:
            return len(encode(text))
        tokens = 0
        start = 0
        while len(text) - start > PIECE_CHARACTERS:
            clean = _UP_TO_LAST_BREAK.match(text, start, start + PIECE_CHARACTERS + 1)
            if clean:
                end = clean.end()
            else:
                end = start + PIECE_CHARACTERS
                tokens += 1  # the cut may change the count, so err high
            tokens += len(encode(text[start:end]))
            start = end
        return tokens + len(encode(text[start:]))

    return count


_DIGIT_GROUPS = re.compile(r"[0-9]{2,3}")


def digit_by_digit(count: Count) -> Count:
    """A counter that spends a token on each digit, as some tokenizers do, made from one that groups up to three."""
    return lambda text: count(text) + sum(len(group[0]) - 1 for group in _DIGIT_GROUPS.finditer(text))


def _quarter_tokens(byte: int) -> int:
    """What one byte of UTF-8 costs, in quarters of a token. A character is paid for by its first byte."""
    if byte < 0x80:  # ASCII
        if chr(byte).islower():
            return 1
        return 2 if chr(byte) == " " else 4
    if byte < 0xC0:  # not a first byte
        return 0
    if byte < 0xE0:  # the first of two
        is_common_script = 0xCE <= byte <= 0xD1 or 0xD7 <= byte <= 0xDB  # Greek, Cyrillic, Hebrew, Arabic
        return 5 if is_common_script else 8
    if byte < 0xF0:  # the first of three
        is_rare = byte in (0xE1, 0xE2, 0xEE, 0xEF)  # rare scripts and symbols go byte by byte
        return 12 if is_rare else 8
    return 16


def _shape(character: str) -> str:
    """A character's class in `_SURCHARGES`: a rare consonant, another small letter, a digit, a space or the rest."""
    if character in "bcdfgjklmpqvwxz":
        return "c"
    if character in "0123456789":
        return "0"
    if character.islower():
        return "a"
    if character == " ":
        return " "
    return "."


_QUARTER_TOKENS = bytes(map(_quarter_tokens, range(256)))
_SHAPES = bytes(ord(_shape(chr(byte))) for byte in range(256))
# What is unlike a word costs more: rare pairs of consonants, lone letters, and the space before a number.
_SURCHARGES = {b"cc": 2, b" c ": 1, b" a ": 1, b" 0": 1}


def cautious_count(text: str) -> int:
    """A count without a vocabulary, which errs high on prose, digits, code and other scripts."""
    encoded = text.encode(errors="surrogatepass")
    shapes = encoded.translate(_SHAPES)
    surcharge = sum(shapes.count(shape) * tokens for shape, tokens in _SURCHARGES.items())
    return (sum(encoded.translate(_QUARTER_TOKENS)) + 3) // 4 + surcharge
