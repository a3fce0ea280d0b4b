"""The records of a file: JSON, JSON Lines, an export's zip, or the rows of a CSV."""

from __future__ import annotations

import codecs
import gzip
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

from mosaic.errors import InputError
from mosaic.loading.entries import Losses
from mosaic.values import checks

_NOT_BLANK = re.compile(r"\S")
_JSON_START = re.compile(rb'\s*("?[\[{]|\Z)')  # JSON that was encoded twice starts with a quote
_CHATS_IN_ZIP = re.compile(r"(.*/)?conversations(-\d+)?\.json")  # a large export has numbered parts
_ZIP_START = b"PK\x03\x04"
_GZIP_START = b"\x1f\x8b"


def content_of(path: str | os.PathLike[str], losses: Losses) -> list[Any] | str:
    """The items of a JSON list or the lines of JSON Lines. A file that is not JSON gives its text."""
    try:
        data = Path(path).expanduser().read_bytes()
        if data.startswith(_GZIP_START):
            data = gzip.decompress(data)
        data = data.removeprefix(codecs.BOM_UTF8)
        if data.startswith(_ZIP_START):
            return [record for text in _unzipped(data) for record in _records(text, losses)]
        if _JSON_START.match(data):
            # This decoder leaves out half a character at the very end, where a log may have been cut.
            return _records(codecs.getincrementaldecoder("utf-8")().decode(data), losses)
        return data.decode()
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"The gzip file is damaged ({error}). Pack or download it again.") from error
    except OSError as error:
        raise InputError(f"{error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"It is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from error


def _unzipped(data: bytes) -> list[str]:
    try:
        with zipfile.ZipFile(BytesIO(data)) as archive:
            names = sorted(archive.namelist())
            texts = [archive.read(name).decode("utf-8-sig") for name in names if _CHATS_IN_ZIP.fullmatch(name)]
    except Exception as error:  # each kind of damage and of compression has an error of its own
        raise InputError(f"The zip cannot be read ({error}). Download it again.") from error
    if not texts:
        raise InputError(f"The zip has no conversations.json, only {checks.brief(names)}. Unpack it, and load a file.")
    return texts


def _records(text: str, losses: Losses) -> list[Any]:
    values = list(_values(text.rstrip(), losses))
    if len(values) != 1:
        return values
    if isinstance(values[0], str) and values[0].startswith(("{", "[")):  # JSON that was encoded twice
        return _records(values[0], losses)
    return values[0] if isinstance(values[0], list) else values


def _values(text: str, losses: Losses) -> Iterator[Any]:
    decoder = json.JSONDecoder(parse_constant=lambda _: None, strict=False)
    end = 0
    while start := _NOT_BLANK.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            is_in_last_line = "\n" not in text[error.pos :]
            if end and start[0] in "{[" and is_in_last_line:  # its writer was stopped, or is still at work
                losses[f"the last record, which is cut off in line {error.lineno}"] += 1
                return
            found = repr(text[error.pos : error.pos + 20]) if error.pos < len(text) else "the end of the file"
            raise InputError(
                f"It is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg}; found {found}). "
                "Correct that, or save it again as JSON or JSON Lines."
            ) from error
        except ValueError as error:
            raise InputError("It has a number that is too long to read.") from error
        yield value
