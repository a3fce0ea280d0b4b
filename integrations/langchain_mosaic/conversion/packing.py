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
Classes = Mapping[str, type]

NO_CLASSES: Classes = {}

_TYPE = "$mosaic"
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}
_READERS: dict[str, Callable[[Any], Any]] = {**_COLLECTIONS, "float": float, "bytes": base64.b64decode}
_STANDARD = (date, datetime, time, timedelta, Decimal, UUID, type(PurePath()), type(Path()), Document)


def class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


_STANDARD_BY_NAME = {class_name(kind): kind for kind in _STANDARD}


def pack(value: Any, otherwise: Otherwise, depth: int = 0) -> Any:
    """JSON data stays as it is. `otherwise` is given each part that would not come back equal."""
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
    if name := next((name for name, kind in _COLLECTIONS.items() if isinstance(value, kind)), None):
        items = [list(pair) for pair in value.items()] if name == "dict" else list(value)
        return {_TYPE: name, "data": pack(items, otherwise, depth + 1)}
    return _pack_object(value, otherwise, depth) or otherwise(value)


def unpack(data: Any, classes: Classes = NO_CLASSES) -> Any:
    """A new copy. An object whose class is neither standard nor among `classes` comes back as its fields."""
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
