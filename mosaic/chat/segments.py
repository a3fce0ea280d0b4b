"""The form in which a database caches token counts and search indexes.

Each structure dumps what it knows about one stretch of a chat as named arrays and lists. The dumps of adjacent
stretches join end to end, so a growing chat stores only what is new.
"""

from __future__ import annotations

import json
import zlib
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

SEGMENT_MESSAGES = 48  # a first segment is stored once this many messages lack one
FURTHER_SEGMENT_MESSAGES = 16  # and a further one of a chat after so many, so that a new process indexes few again

_CHECKSUM_BYTES = 4


class Dump(NamedTuple):
    """What one or more structures know about a stretch of a chat."""

    arrays: Mapping[str, Any]
    """Objects that `bytes()` accepts, such as an `array`. They come back from a database as plain bytes."""
    lists: Mapping[str, list[Any]]
    """JSON data."""

    def __or__(self, other: Dump) -> Dump:
        return Dump({**self.arrays, **other.arrays}, {**self.lists, **other.lists})


class Segment(NamedTuple):
    """An encoded dump of the messages from `start` up to `end`.

    `key` names all that the dump depends on beside the messages, so that an outdated segment is never used.
    `record` is a line of JSON with the arrays' sizes and the lists, then the arrays' bytes, then a checksum.
    """

    key: str
    start: int
    end: int
    record: bytes

    @classmethod
    def encode(cls, key: str, start: int, end: int, dump: Dump) -> Segment:
        arrays = {name: bytes(data) for name, data in dump.arrays.items()}
        sizes = {name: len(data) for name, data in arrays.items()}
        header = json.dumps([sizes, dump.lists]).encode()
        body = b"".join([header, b"\n", *arrays.values()])
        return cls(key, start, end, body + _checksum(key, start, end, body))

    @property
    def checksum(self) -> bytes:
        return self.record[-_CHECKSUM_BYTES:]

    def decode(self) -> Dump | None:
        """The segment's dump, or `None` if the segment is damaged. The arrays are views, and are not copied."""
        body = memoryview(self.record)[:-_CHECKSUM_BYTES]
        if _checksum(self.key, self.start, self.end, body) != self.checksum:
            return None
        header_end = self.record.index(b"\n")
        sizes, lists = json.loads(self.record[:header_end])
        arrays = {}
        offset = header_end + 1
        for name, size in sizes.items():
            arrays[name] = body[offset : offset + size]
            offset += size
        return Dump(arrays, lists)


def _checksum(key: str, start: int, end: int, body: bytes | memoryview) -> bytes:
    """It covers the key and the range too, since a sound dump of other messages would give wrong requests."""
    of_label = zlib.adler32(f"{key} {start} {end}".encode())
    return zlib.adler32(body, of_label).to_bytes(_CHECKSUM_BYTES)


def usable_dumps(segments: Iterable[Segment], key: str) -> tuple[list[Dump], int]:
    """The dumps under a key from position 0 up to the first gap or damaged segment, and the position they end at."""
    dumps = []
    end = 0
    for segment in sorted(segment for segment in segments if segment.key == key):
        if segment.start != end:
            break
        dump = segment.decode()
        if dump is None:
            break
        dumps.append(dump)
        end = segment.end
    return dumps, end


def joined_array(dumps: Sequence[Dump], name: str, typecode: str = "I") -> array[Any]:
    """The array of this name from each dump, end to end."""
    joined = array(typecode)
    for dump in dumps:
        joined.frombytes(memoryview(dump.arrays[name]).cast("B"))
    return joined


def joined_list(dumps: Sequence[Dump], name: str) -> list[Any]:
    """The list of this name from each dump, end to end."""
    return [item for dump in dumps for item in dump.lists[name]]


def joined_dump(dumps: Sequence[Dump]) -> Dump:
    """One dump with every array and every list of these dumps, end to end."""
    arrays = {name: b"".join([dump.arrays[name] for dump in dumps]) for name in dumps[0].arrays}
    lists = {name: joined_list(dumps, name) for name in dumps[0].lists}
    return Dump(arrays, lists)
