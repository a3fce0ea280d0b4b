"""Reading content blocks.

A message keeps its blocks as they were given, in the dialect of OpenAI, Anthropic, LangChain or LlamaIndex.
This module is the one place that knows what they mean.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

Block = Mapping[str, Any]
Kind = Literal["text", "reasoning", "call", "image", "audio", "video", "file", "unknown"]

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("text", "input_text", "output_text"), "text"),
    **dict.fromkeys(("reasoning", "thinking", "redacted_thinking", "reasoning_content"), "reasoning"),
    **dict.fromkeys(("tool_use", "tool_call", "function_call", "invalid_tool_call"), "call"),
    **dict.fromkeys(("image", "image_url", "input_image"), "image"),
    **dict.fromkeys(("audio", "input_audio"), "audio"),
    **dict.fromkeys(("video", "video_url"), "video"),
    **dict.fromkeys(("file", "input_file", "document", "text-plain", "media"), "file"),
}
MEDIA_KINDS = frozenset({"image", "audio", "video", "file"})
_PAYLOADS = frozenset(
    {"base64", "data", "url", "text", "value", "source", "source_type", "input_audio", "document", *MEDIA_KINDS}
    | {"file_id", "file_data", "file_url", "file_uri", "image_url", "video_url"}
)
# A search result has these too. They hold a file only as a dict, or beside a key that gives its type.
_DATA_KEYS = {"file": ("data", "text", "value", "source"), "document": ("data", "text", "value", "source", "url")}
_TYPE_KEYS = frozenset({"mime_type", "media_type", "source_type"})


class Media(NamedTuple):
    """An image, sound, video or file, whatever dialect it came in."""

    kind: Kind
    media_type: str | None = None
    base64: str | None = None
    url: str | None = None
    file_id: str | None = None
    filename: str | None = None
    detail: str | None = None
    text: str | None = None

    @property
    def location(self) -> str | None:
        """Its URL, or a data URL for inline content."""
        return f"data:{self.media_type or 'application/octet-stream'};base64,{self.base64}" if self.base64 else self.url


def type_of(block: Block) -> str:
    return str(block.get("type") or block.get("block_type"))


def kind_of(block: Block) -> Kind:
    """A tool may return data that only looks like a block, as a listing's `{"type": "file", "size": 3}` does."""
    kind = _KINDS.get(type_of(block), "unknown")
    if kind == "text":
        return kind if isinstance(block.get("text"), str) else "unknown"
    return "unknown" if kind in MEDIA_KINDS and "block_type" not in block and not _has_payload(block) else kind


def _has_payload(block: Block) -> bool:
    doubtful = _DATA_KEYS.get(type_of(block), ()) if _TYPE_KEYS.isdisjoint(block) else ()
    return any(key not in doubtful or isinstance(block[key], Mapping) for key in _PAYLOADS.intersection(block))


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def reasoning_text(block: Block) -> str:
    """The readable part of a reasoning block."""
    fields = _flattened(block, "reasoning_content")
    summary = block.get("summary")
    parts = (
        [str(part.get("text", "")) for part in summary if isinstance(part, dict)] if isinstance(summary, list) else []
    )
    return _first(fields, "thinking", "reasoning", "content", "text") or "\n".join(parts)


def is_signed(block: Block) -> bool:
    """Whether this is Claude's thinking, which is signed over everything that came before it."""
    if type_of(block) == "non_standard" and isinstance(block.get("value"), dict):
        return is_signed(block["value"])
    if type_of(block) == "redacted_thinking":
        return True
    fields = _flattened(block, "extras", "additional_information", "reasoning_content")
    return kind_of(block) == "reasoning" and bool(fields.get("signature"))


def is_reasoning_item(block: Block) -> bool:
    """Whether this is the reasoning of OpenAI's Responses API, which needs the item that followed it."""
    return kind_of(block) == "reasoning" and str(_flattened(block, "additional_information").get("id"))[:3] == "rs_"


def media_of(block: Block) -> Media:
    kind = kind_of(block)
    fields = _flattened(block, "extras", "image_url", "video_url", "input_audio", "file", "source")
    media_type = _first(fields, "mime_type", "media_type", f"{kind}_mimetype", "document_mimetype")
    if kind == "audio" and not media_type and (encoding := _first(fields, "format")):
        media_type = f"audio/{encoding}"
    data = _first(fields, "base64", "data", "file_data", kind)
    url = _first(fields, "url", "image_url", "file_url")
    text = _first(fields, "text")
    if fields.get("type") == "text":  # Anthropic's plain-text document
        data, text = None, data
    if (inline := data or url or "").startswith("data:") and ";base64," in inline[:200]:
        header, _, data = inline.partition(",")
        media_type, url = header[5:].partition(";")[0], None
    if type_of(block) == "media" and (family := (media_type or "").partition("/")[0]) in MEDIA_KINDS:  # Gemini's
        kind = _KINDS[family]
    file_id, filename = _first(fields, "file_id"), _first(fields, "filename", "title", "name")
    return Media(kind, media_type, data, url, file_id, filename, _first(fields, "detail"), text)


def _flattened(block: Block, *wrappers: str) -> dict[str, Any]:
    fields = dict(block)
    for wrapper in wrappers:
        if isinstance(inner := block.get(wrapper), dict):
            fields.update(inner)
    return fields


def _first(fields: Mapping[str, Any], *keys: str) -> str | None:
    return next((value for key in keys if (value := fields.get(key)) and isinstance(value, str)), None)
