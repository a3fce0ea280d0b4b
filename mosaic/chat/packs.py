"""Messages in compressed packs, from which one is read without the others."""

from __future__ import annotations

import json
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mosaic.chat import snapshot
from mosaic.chat.records import MessageRecord, check
from mosaic.errors import StoreError
from mosaic.values.messages import Message

PACK_MESSAGES = 16  # few, since recall reads single messages from all over a chat

# Escaping to ASCII would join two adjacent lone surrogates into one character.
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def dumped(record: Any) -> bytes:
    return _to_json(record).encode(errors="surrogatepass")


def loaded(record: bytes) -> Any:
    return json.loads(record.decode(errors="surrogatepass"))


class Pack(NamedTuple):
    """The messages from number `start` up to `end`, as compressed lines of JSON."""

    start: int
    end: int
    record: bytes


def packed(messages: Sequence[Message], first: int) -> Iterator[Pack]:
    """The messages in packs, where the first message has the number `first`."""
    for offset in range(0, len(messages), PACK_MESSAGES):
        lines = [dumped(snapshot.dump_message(message)) for message in messages[offset : offset + PACK_MESSAGES]]
        start = first + offset
        yield Pack(start, start + len(lines), zlib.compress(b"\n".join(lines), 1))


class Packs:
    """Packs in their order, and the number of each one's first message. A message is always the same object."""

    def __init__(self, starts: Sequence[int], records: Sequence[bytes]) -> None:
        self._starts, self._records = starts, records
        self._open: tuple[int, list[bytes]] = (-1, [])
        self._read: dict[int, Message] = {}

    def message(self, number: int) -> Message:
        if (known := self._read.get(number)) is not None:
            return known
        place, (was, lines) = bisect_right(self._starts, number) - 1, self._open
        try:
            if place != was:
                self._open = (place, lines := zlib.decompress(self._records[place]).split(b"\n"))
            check(MessageRecord, record := loaded(lines[number - self._starts[place]]))
            return self._read.setdefault(number, snapshot.load_message(record))
        except (*snapshot.FAULTS, zlib.error) as error:
            raise corrupt(error) from error


def corrupt(error: Exception) -> StoreError:
    cause = snapshot.cause_of(error)
    return StoreError(f"This chat is corrupt in the database: {cause} Restore it from a backup, or delete it.")
