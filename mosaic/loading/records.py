"""Taking values out of JSON records, with an error that names a value of the wrong kind."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, TypeVar

from mosaic.errors import InputError
from mosaic.values import checks

Record = dict[str, Any]
T = TypeVar("T", str, int, list[Any], dict[str, Any])

_KINDS = {str: "text", int: "a whole number", list: "a list", dict: "an object"}


def as_record(value: Any) -> Record:
    if not isinstance(value, dict):
        raise InputError(f"Expected an object. Got {checks.brief(value)}.")
    return value


def has(value: Any, *keys: str) -> bool:
    """Whether this is an object with all of the keys."""
    return isinstance(value, dict) and all(key in value for key in keys)


def first(record: Record, *keys: str) -> Any:
    """The value of the first key that has one."""
    return next((record[key] for key in keys if record.get(key) is not None), None)


def text(record: Record, *keys: str) -> str:
    return _checked(record, keys, str)


def integer(record: Record, *keys: str) -> int:
    return _checked(record, keys, int)


def child(record: Record, *keys: str) -> Record:
    return _checked(record, keys, dict)


def items(record: Record, *keys: str) -> list[Any]:
    return _checked(record, keys, list)


def children(record: Record, *keys: str) -> list[Record]:
    return [as_record(item) for item in items(record, *keys)]


def picked(record: Record, *keys: str) -> Record:
    """The part of the record under these keys, without empty values."""
    return {key: record[key] for key in keys if record.get(key)}


def as_list(value: Any) -> list[Any]:
    """A list as it is, None as an empty one, and any other value as a list of one."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def as_text(value: Any) -> str:
    """Text as it is, and other data as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def branch_to(leaf: str, parents: Mapping[str, str]) -> list[str]:
    """The ids on the way from a tree's root to one of its nodes."""
    branch: dict[str, None] = {}
    while leaf in parents and leaf not in branch:  # real logs have loops
        branch[leaf] = None
        leaf = parents[leaf]
    return list(reversed(branch))


def _checked(record: Record, keys: tuple[str, ...], kind: type[T]) -> T:
    """The first of the keys' values. If all are missing or null, an empty one."""
    for key in keys:
        if isinstance(value := record.get(key), kind):
            return value
        if value is not None:
            raise InputError(f"Its {key!r} must be {_KINDS[kind]}. Got {checks.brief(value)}.")
    return kind()
