"""Derived data as a database keeps it: arrays and lists about one stretch of a chat, which join end to end."""

from __future__ import annotations

import json
import zlib
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

VOLUME_MESSAGES = 48  # a new process works out at most so many again

Arrays = Mapping[str, Any]
"""Anything that gives its bytes, by name."""


class Volume(NamedTuple):
    """`key` names all that it depends on beside the messages, so that an outdated one is never used."""

    key: str
    start: int
    end: int
    record: bytes

    @classmethod
    def of(cls, key: str, start: int, end: int, contents: Contents) -> Volume:
        parts = {name: bytes(data) for name, data in contents.arrays.items()}
        head = json.dumps([{name: len(data) for name, data in parts.items()}, contents.lists]).encode()
        body = b"".join([head, b"\n", *parts.values()])
        return cls(key, start, end, body + zlib.adler32(body).to_bytes(4))

    @property
    def seal(self) -> bytes:
        return self.record[-4:]

    def opened(self) -> Contents | None:
        """`None` if it is damaged."""
        body = memoryview(self.record)[:-4]
        if zlib.adler32(body).to_bytes(4) != self.seal:
            return None
        place = self.record.index(b"\n")
        (sizes, lists), arrays, place = json.loads(self.record[:place]), {}, place + 1
        for name, size in sizes.items():
            arrays[name], place = body[place : place + size], place + size
        return Contents(arrays, lists)


class Contents(NamedTuple):
    arrays: Arrays
    lists: Mapping[str, list[Any]]

    def __or__(self, other: Contents) -> Contents:
        return Contents({**self.arrays, **other.arrays}, {**self.lists, **other.lists})


def unbroken(volumes: Iterable[Volume], key: str) -> tuple[list[Contents], int]:
    """The contents of those under a key, from the first on and for as long as each is sound; and where they end."""
    found, end = [], 0
    for volume in sorted(volume for volume in volumes if volume.key == key):
        if volume.start != end or (contents := volume.opened()) is None:
            break
        found.append(contents)
        end = volume.end
    return found, end


def array_in(parts: Sequence[Contents], name: str, code: str = "I") -> array[Any]:
    joined = array(code)
    for part in parts:
        joined.frombytes(part.arrays[name])
    return joined


def list_in(parts: Sequence[Contents], name: str) -> list[Any]:
    return [item for part in parts for item in part.lists[name]]


def joined(parts: Sequence[Contents]) -> Contents:
    arrays = {name: b"".join([part.arrays[name] for part in parts]) for name in parts[0].arrays}
    return Contents(arrays, {name: list_in(parts, name) for name in parts[0].lists})
