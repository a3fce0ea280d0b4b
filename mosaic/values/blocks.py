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

# How each type's data opens in base64.
_OPENINGS = {
    "/9j/": "image/jpeg",
    "iVBORw0KGg": "image/png",
    "R0lGOD": "image/gif",
    "UklGR": "image/webp",
    "JVBER": "application/pdf",
}
DETECTED_TYPES = tuple(_OPENINGS.values())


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
        if not self.base64:
            return self.url
        return f"data:{self.media_type or 'application/octet-stream'};base64,{self.base64}"


def type_of(block: Block) -> str:
    """The block's type as its dialect names it. LlamaIndex calls the key `block_type`."""
    return str(block.get("type") or block.get("block_type"))


def kind_of(block: Block) -> Kind:
    """What a block is, whatever its dialect.

    Data that only looks like a block, such as `{"type": "file", "size": 3}` in a tool's listing, is "unknown".
    """
    kind = _KINDS.get(type_of(block), "unknown")
    if kind == "text" and not isinstance(block.get("text"), str):
        return "unknown"
    if kind in MEDIA_KINDS and "block_type" not in block and not _has_payload(block):
        return "unknown"
    return kind


def _has_payload(block: Block) -> bool:
    """Whether a block of a media type has a key that holds the media, or points to it."""
    doubtful: tuple[str, ...] = ()
    if _TYPE_KEYS.isdisjoint(block):
        doubtful = _DATA_KEYS.get(type_of(block), ())
    return any(key not in doubtful or isinstance(block[key], Mapping) for key in _PAYLOADS.intersection(block))


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def reasoning_text(block: Block) -> str:
    """The readable part of a reasoning block."""
    fields = _flattened(block, "reasoning_content")
    if text := _first_string(fields, "thinking", "reasoning", "content", "text"):
        return text
    summary = block.get("summary")
    if not isinstance(summary, list):
        return ""
    return "\n".join(str(part.get("text", "")) for part in summary if isinstance(part, dict))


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
    if kind_of(block) != "reasoning":
        return False
    item_id = _flattened(block, "additional_information").get("id")
    return str(item_id).startswith("rs_")


def media_of(block: Block) -> Media:
    """The content and details of a media block, whatever its dialect."""
    kind = kind_of(block)
    fields = _flattened(block, "extras", "image_url", "video_url", "input_audio", "file", "source")
    media_type = _first_string(fields, "mime_type", "media_type", f"{kind}_mimetype", "document_mimetype")
    if kind == "audio" and not media_type:
        encoding = _first_string(fields, "format")
        media_type = f"audio/{encoding}" if encoding else None
    data = _first_string(fields, "base64", "data", "file_data", kind)
    url = _first_string(fields, "url", "image_url", "file_url")
    text = _first_string(fields, "text")
    if fields.get("type") == "text":  # Anthropic's plain-text document
        text = data
        data = None
    inline = data or url or ""
    if inline.startswith("data:") and ";base64," in inline[:200]:
        header, _, data = inline.partition(",")
        media_type = header.removeprefix("data:").partition(";")[0]
        url = None
    if type_of(block) == "media":  # Gemini's one type for all media
        family = (media_type or "").partition("/")[0]
        if family in MEDIA_KINDS:
            kind = _KINDS[family]
    file_id = _first_string(fields, "file_id")
    filename = _first_string(fields, "filename", "title", "name")
    return Media(kind, media_type, data, url, file_id, filename, _first_string(fields, "detail"), text)


def detected_type(base64: str) -> str | None:
    """The media type that the start of base64 data shows, if it is one of the `DETECTED_TYPES`."""
    return next((media_type for opening, media_type in _OPENINGS.items() if base64.startswith(opening)), None)


def _flattened(block: Block, *wrappers: str) -> dict[str, Any]:
    """The block's fields, together with those of the dicts that it holds under the keys in `wrappers`."""
    fields = dict(block)
    for wrapper in wrappers:
        if isinstance(inner := block.get(wrapper), dict):
            fields.update(inner)
    return fields


def _first_string(fields: Mapping[str, Any], *keys: str) -> str | None:
    """The value of the first key that holds a string which is not empty."""
    for key in keys:
        value = fields.get(key)
        if value and isinstance(value, str):
            return value
    return None
