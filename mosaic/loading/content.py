"""A message's content and calls, in the dialect of OpenAI, Anthropic, LangChain or LlamaIndex."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from mosaic.errors import InputError
from mosaic.loading.entries import Loss, Piece, absent, call, result
from mosaic.loading.records import Record, as_list, as_record, as_text, first, has, text
from mosaic.values import checks
from mosaic.values.blocks import MEDIA_KINDS, detected_type, kind_of, media_of, type_of
from mosaic.values.messages import ToolCall
from mosaic.values.openai_format import read_message

_TEXT_KEYS = ("text", "value", "content", "refusal")
_TEXT_TYPES = ("text", "input_text", "output_text", "refusal")


def pieces_of(content: Any, *, has_calls: bool = False) -> list[Piece]:
    """The pieces of a message's content.

    With `has_calls`, the message lists its calls beside its content, so blocks that repeat them stay blocks.
    """
    if not isinstance(content, str | list | dict | None):
        raise InputError(f"A message's content must be a string or a list of blocks. Got {checks.brief(content)}.")
    return [piece for block in as_list(content) for piece in _read_block(block, has_calls)]


def output_of(content: Any) -> list[Piece]:
    """What a tool returned: blocks, or else any data, as text."""
    is_blocks = isinstance(content, list) and all(
        isinstance(item, str) or has(item, "type") or has(item, "block_type") for item in content
    )
    return pieces_of(content) if is_blocks or content is None else [as_text(content)]


def read_call(entry: Any) -> ToolCall:
    record = as_record(entry)
    if "function" in record or "custom" in record or not record.keys() & {"name", "tool_name"}:
        return read_message({"role": "assistant", "tool_calls": [record]}).tool_calls[0]
    arguments = first(record, "arguments", "args", "input", "tool_kwargs", "parameters")
    return call(text(record, "call_id", "tool_call_id", "tool_id", "id"), text(record, "name", "tool_name"), arguments)


def attachment(kind: str, source: Any, name: str = "") -> list[Piece]:
    """Media that is given as a URL or as data. A path is never opened, since a file could name any of the user's."""
    source = source if isinstance(source, str) else ""
    if kind != "audio" and (media_type := detected_type(source)):  # WAV opens as WebP does
        source = f"data:{media_type};base64,{source}"
    if not source.startswith(("http://", "https://", "data:")):
        return absent(name or source[:200])
    if kind == "image":
        return [{"type": "image_url", "image_url": {"url": source}}]
    return [{"type": kind if kind in MEDIA_KINDS else "file", "url": source} | ({"filename": name} if name else {})]


def _read_block(block: Any, has_calls: bool) -> Iterator[Piece]:
    if isinstance(block, str):
        yield block
        return
    kind = kind_of(as_record(block))
    name = type_of(block)
    is_untyped = not block.get("type") and not block.get("block_type")
    if name == "tool_result":
        output = output_of(block.get("content"))
        yield result(text(block, "tool_use_id"), text(block, "name"), output, is_error=block.get("is_error"))
    elif kind == "call" and not has_calls:
        yield read_call(block)
    elif kind in MEDIA_KINDS and not _has_source(block):
        yield from attachment(kind, block.get("value"))
    elif kind == "text" and name != "text" and not block.get("annotations"):  # only Responses takes its own types
        yield block["text"]
    elif kind != "unknown" or "cachePoint" in block:
        yield block
    elif is_untyped or name in _TEXT_TYPES:
        yield _text_of(block)
    else:
        yield block
        yield Loss(f"any text in blocks of type {name[:60]!r}, which are stored and sent as they are")


def _has_source(block: Record) -> bool:
    media = media_of(block)
    return bool(media.location or media.file_id or media.text or first(block, "path", "source", "id"))


def _text_of(block: Record) -> str:
    value = first(block, *_TEXT_KEYS)
    if has(value, "value"):  # OpenAI's Assistants
        value = value["value"]
    if not isinstance(value, str):
        raise InputError(f"It has a block that cannot be read, {checks.brief(block)}. Give it a 'type' and a 'text'.")
    return value
