"""The JSON records of a file, or of an export's zip."""

from __future__ import annotations

import json
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from mosaic.errors import InputError
from mosaic.values import checks

_NOT_BLANK = re.compile(r"\S")
_CHATS_IN_ZIP = re.compile(r"(.*/)?conversations(-\d+)?\.json")  # a large export has numbered parts


def records_in(path: str | os.PathLike[str]) -> list[Any]:
    """The items of a JSON list, or the lines of JSON Lines."""
    try:
        with Path(path).expanduser().open("rb") as file:
            texts = _unzipped(file) if file.peek().startswith(b"PK") else [file.read().decode("utf-8-sig")]
    except OSError as error:
        raise InputError(f"{error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"It is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from error
    return [record for text in texts for record in _records(text)]


def _unzipped(file: IO[bytes]) -> list[str]:
    try:
        with zipfile.ZipFile(file) as archive:
            names = sorted(archive.namelist())
            texts = [archive.read(name).decode("utf-8-sig") for name in names if _CHATS_IN_ZIP.fullmatch(name)]
    except Exception as error:  # each kind of damage and of compression has an error of its own
        raise InputError(f"The zip cannot be read ({error}). Download it again.") from error
    if not texts:
        raise InputError(f"The zip has no conversations.json, only {checks.brief(names)}. Unpack it, and load a file.")
    return texts


def _records(text: str) -> list[Any]:
    values = list(_values(text))
    if len(values) != 1:
        return values
    if isinstance(values[0], str) and values[0].startswith(("{", "[")):  # JSON that was encoded twice
        return _records(values[0])
    return values[0] if isinstance(values[0], list) else values


def _values(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder(parse_constant=lambda _: None, strict=False)
    end = 0
    while start := _NOT_BLANK.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            found = repr(text[error.pos : error.pos + 20]) if error.pos < len(text) else "the end of the file"
            raise InputError(
                f"It is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg}; found {found}). "
                "Correct that, or save it again as JSON or JSON Lines."
            ) from error
        except ValueError as error:
            raise InputError("It has a number that is too long to read.") from error
        yield value
