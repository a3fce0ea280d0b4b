"""Messages in compressed packs, from which one is read without the others."""

from __future__ import annotations

import json
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mosaic.chat import snapshot
from mosaic.chat.records import MessageRecord, check
from mosaic.errors import CorruptChatError
from mosaic.values.messages import Message

PACK_MESSAGES = 16  # few, since recall reads single messages from all over a chat

# Escaping to ASCII would join two adjacent lone surrogates into one character.
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def dumped(record: Any) -> bytes:
    """JSON data as compact bytes, from which any string comes back exactly."""
    return _to_json(record).encode(errors="surrogatepass")


def loaded(record: bytes) -> Any:
    """The JSON data in bytes that `dumped` made."""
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
    """Reads single messages from packs, given the number of each pack's first message and each pack's record.

    `subject` says in an error whose messages they are, as for `corrupt`.
    """

    def __init__(self, starts: Sequence[int], records: Sequence[bytes], subject: str) -> None:
        self._subject = subject
        self._starts = starts
        self._records = records
        # The pack that was read last, and its lines. They are one value, so that threads never see half a change.
        self._last: tuple[int, list[bytes]] = (-1, [])
        self._read: dict[int, Message] = {}

    def message(self, number: int) -> Message:
        """The message with this number, as the same object every time. It raises `StoreError` if that is corrupt."""
        known = self._read.get(number)
        if known is not None:
            return known
        pack = bisect_right(self._starts, number) - 1
        try:
            record = loaded(self._lines_of(pack)[number - self._starts[pack]])
            check(MessageRecord, record)
            return self._read.setdefault(number, snapshot.load_message(record))
        except (*snapshot.FAULTS, zlib.error) as error:
            raise corrupt(self._subject, error) from error

    def _lines_of(self, pack: int) -> list[bytes]:
        last_pack, lines = self._last
        if pack != last_pack:
            lines = zlib.decompress(self._records[pack]).split(b"\n")
            self._last = (pack, lines)
        return lines


def corrupt(subject: str, error: Exception) -> CorruptChatError:
    """The error for stored data whose reading raised `error`. `subject` names the data, as in "Chat 'monday'"."""
    cause = snapshot.cause_of(error)
    return CorruptChatError(f"{subject} is corrupt in the database: {cause} Restore it from a snapshot, or delete it.")
