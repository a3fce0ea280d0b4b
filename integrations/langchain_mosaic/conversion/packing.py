"""Artifacts and metadata as JSON data, and back.

Stored data never chooses code. A class's name in it is only a key into the classes that the program has given us.
"""

from __future__ import annotations

import base64
import dataclasses
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from langchain_core.documents import Document
from pydantic import BaseModel, TypeAdapter

from mosaic import InputError
from mosaic.values import checks

Otherwise = Callable[[Any], Any]
"""What to do with a value that would not come back equal: return a stand-in for it, or raise."""
Classes = Mapping[str, type]

NO_CLASSES: Classes = {}

_TYPE = "$mosaic"
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_READERS: dict[str, Callable[[Any], Any]] = {**_COLLECTIONS, "dict": dict, "float": float, "bytes": base64.b64decode}
_STANDARD = (date, datetime, time, timedelta, Decimal, UUID, type(PurePath()), type(Path()), Document)


def class_name(kind: type) -> str:
    """Return the name under which objects of a class are stored."""
    return f"{kind.__module__}:{kind.__qualname__}"


_STANDARD_BY_NAME = {class_name(kind): kind for kind in _STANDARD}


def pack(value: Any, otherwise: Otherwise, depth: int = 0) -> Any:
    """Return the value as JSON data. `otherwise` is given each part that would not come back equal."""
    if value is None or (isinstance(value, str | int) and not isinstance(value, Enum)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {_TYPE: "float", "data": str(value)}
    if isinstance(value, bytes):
        return {_TYPE: "bytes", "data": base64.b64encode(value).decode()}
    if depth >= checks.MAX_NESTING:
        raise InputError(f"A message's data is nested more than {checks.MAX_NESTING} levels deep, or contains itself.")
    if isinstance(value, dict) and _TYPE not in value and all(isinstance(key, str) for key in value):
        return {key: pack(item, otherwise, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [pack(item, otherwise, depth + 1) for item in value]
    if isinstance(value, dict):  # its keys are not all strings, so it is stored as pairs
        pairs = [list(pair) for pair in value.items()]
        return {_TYPE: "dict", "data": pack(pairs, otherwise, depth + 1)}
    for name, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return {_TYPE: name, "data": pack(list(value), otherwise, depth + 1)}
    return _pack_object(value, otherwise, depth) or otherwise(value)


def unpack(data: Any, classes: Classes = NO_CLASSES) -> Any:
    """Rebuild a packed value. An object whose class is neither standard nor in `classes` comes back as its fields."""
    if isinstance(data, list):
        return [unpack(item, classes) for item in data]
    if not isinstance(data, dict):
        return data
    name = data.get(_TYPE)
    if not isinstance(name, str) or data.keys() != {_TYPE, "data"}:
        return {key: unpack(item, classes) for key, item in data.items()}
    value = unpack(data["data"], classes)
    with suppress(TypeError, ValueError):  # the class may have changed since
        if name in _READERS:
            return _READERS[name](value)
        if kind := classes.get(name) or _STANDARD_BY_NAME.get(name):
            return _adapter(kind).validate_python(value)
    return value


def _pack_object(value: Any, otherwise: Otherwise, depth: int) -> dict[str, Any] | None:
    """Return a model, dataclass, enum or standard object as JSON data, or None if it would not come back equal."""
    kind: Any = type(value)
    name = class_name(kind)
    has_fields = isinstance(value, BaseModel) or dataclasses.is_dataclass(value)
    if not (has_fields or isinstance(value, (Enum, *_STANDARD))):
        return None
    with suppress(TypeError, ValueError):
        fields = _adapter(kind).dump_python(value, mode="python" if has_fields else "json", by_alias=True)
        packed = {_TYPE: name, "data": pack(fields, otherwise, depth + 1)}
        if unpack(packed, {name: kind}) == value:
            return packed
    return None


@lru_cache(maxsize=256)
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
