"""The cost of what a message holds besides its text. Of media only inline data is read: no URL and no path."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Mapping
from typing import Any

from mosaic.counting.vocabulary import Count
from mosaic.providers.costs import TokenCosts
from mosaic.values.blocks import MEDIA_KINDS, Block, Media, kind_of, media_of, reasoning_text, type_of
from mosaic.values.checks import characters_in
from mosaic.values.messages import Message, ToolCall

_BLOCK_FRAMING = 4
_PUNCTUATION = 2
_CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint", "cachePoint")

_FIT_PIXELS, _SHORT_SIDE_PIXELS = 2048, 768
_CROPS_PER_SHORT_SIDE = 1.5
_ORIGINAL_DETAIL_CELLS = 10_000
_ASSUMED_SIZES = ((2048, 2048), (2048, 768))
_TEXT_TYPES = ("text/", "json", "xml", "yaml", "javascript")
_FILE_FRAMING = 10


def is_guessed(message: Message) -> bool:
    """Whether it holds something that providers do not state the exact cost of."""
    if not (message.blocks or message.fields):
        return False
    return any(kind_of(block) not in ("text", "call") for block in message.blocks) or bool(_sent(message.fields))


class ContentCosts:
    def __init__(self, costs: TokenCosts, count: Count) -> None:
        self._costs = costs
        self._count = count

    def beyond_text(self, message: Message) -> int:
        tokens = self._data(fields) if (fields := _sent(message.fields)) else 0
        if message.name is not None:
            tokens += 1 + self._count(message.name)
        if message.tool_calls:
            tokens += self._calls(message)
        repeated = ("call",) if message.tool_calls else ()
        return tokens + sum(self._block(block) for block in message.blocks if kind_of(block) not in repeated)

    def media(self, message: Message) -> int:
        return sum(self._block(block) for block in message.blocks if kind_of(block) in MEDIA_KINDS)

    def _calls(self, message: Message) -> int:
        calls, costs = message.tool_calls, self._costs
        tokens = sum(map(self._call, calls)) + (len(calls) * costs.per_parallel_call if len(calls) > 1 else 0)
        if costs.unseen_reasoning and not _sealed_characters(
            [message.fields, message.blocks, [call.fields for call in calls]]
        ):
            tokens += costs.unseen_reasoning
        return tokens

    def _call(self, call: ToolCall) -> int:
        """The name counts twice, since the result is headed with it too."""
        framing = self._costs.per_call + self._costs.per_argument * call.arguments.count('":')
        return framing + 2 * self._count(call.name) + self._count(call.arguments) + self._sealed(call.fields)

    def _block(self, block: Block) -> int:
        kind = kind_of(block)
        if kind == "text":
            return self._sealed(block)
        if kind == "reasoning":  # what can be read may be a summary of what is sealed
            return _BLOCK_FRAMING + (max(self._count(reasoning_text(block)), self._sealed(block)) or self._data(block))
        if type_of(block) == "image_generation_call" and isinstance(image := block.get("result"), str):
            return self._data({**block, "result": {"type": "image", "base64": image}})
        return self._data(block) + (0 if kind in MEDIA_KINDS else _BLOCK_FRAMING)

    def _data(self, value: Any) -> int:
        """About the cost of its JSON text, except that media and signatures are not text."""
        if isinstance(value, list):
            return _PUNCTUATION + sum(map(self._data, value))
        if not isinstance(value, Mapping):
            return _PUNCTUATION + self._count(str(value))
        if kind_of(value) in MEDIA_KINDS:
            return self._media(value)
        return _PUNCTUATION + sum(
            self._sealed({key: item}) if _is_sealed(key) else _PUNCTUATION + self._count(key) + self._data(item)
            for key, item in _sent(value).items()
        )

    def _sealed(self, value: Any) -> int:
        """A signature is the model's reasoning, encrypted, and the model reads it again."""
        return math.ceil(_sealed_characters(value) * self._costs.signature_character)

    def _media(self, block: Block) -> int:
        source = block.get("source")
        if isinstance(source, Mapping) and source.get("type") == "content":  # a document that is made of blocks
            return self._data(source)
        return media_tokens(media_of(block), self._costs, self._count)


def _sent(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value not in (None, [], {}) and key not in _CACHE_MARKERS}


def _is_sealed(key: str) -> bool:
    return key.lower().rstrip("s_").endswith(("signature", "encrypted_content"))


def _sealed_characters(value: Any) -> int:
    if isinstance(value, list | tuple):
        return sum(map(_sealed_characters, value))
    if not isinstance(value, Mapping):
        return 0
    redacted = type_of(value) == "redacted_thinking"
    return sum(
        characters_in(item) if redacted or _is_sealed(key) else _sealed_characters(item) for key, item in value.items()
    )


def media_tokens(media: Media, costs: TokenCosts, count: Count) -> int:
    data, media_type = decoded(media.base64), media.media_type or ""
    family = media_type.partition("/")[0]
    kind = family if media.kind == "file" and family in ("image", "audio", "video") else media.kind
    if kind == "image":
        return _image_tokens(data, media.detail, costs)
    if kind == "audio":
        return math.ceil(_seconds(data) * costs.audio_second) or costs.unknown_audio
    if kind == "video":
        return math.ceil(_seconds(data) * costs.video_second) or costs.unknown_video
    label = _FILE_FRAMING + count(media.filename or "")
    if media.text:
        return label + count(media.text)
    if text := text_of_file(media):
        return label + count(text)
    return label + (_pages(data) * costs.file_page or costs.unknown_file)


def text_of_file(media: Media) -> str:
    """The text of an inline file such as a CSV, or nothing if it is of another type."""
    media_type = media.media_type or ""
    is_text = media.kind == "file" and "openxml" not in media_type and any(mark in media_type for mark in _TEXT_TYPES)
    return decoded(media.base64).decode("utf-8-sig", "replace") if is_text else ""


def decoded(encoded: str | None) -> bytes:
    try:
        return base64.b64decode(encoded.replace("-", "+").replace("_", "/") + "==") if encoded else b""
    except ValueError:
        return b""


def image_size(data: bytes) -> tuple[int, int] | None:
    import imagesize  # type: ignore[import-untyped]

    size: tuple[int, int] = imagesize.get(io.BytesIO(data))
    return size if min(size) > 0 else None


def _image_tokens(data: bytes, detail: str | None, costs: TokenCosts) -> int:
    if detail == "low" and costs.image_tiled:
        return costs.image_base
    sizes = (size,) if (size := image_size(data)) else _ASSUMED_SIZES
    cells = max(_cells(width, height, costs) for width, height in sizes)
    original = max(_ORIGINAL_DETAIL_CELLS, costs.image_max_cells)
    by_detail = {"low": costs.image_low_cells, "high": costs.image_high_cells, "original": original}
    most = by_detail.get(detail or "") or costs.image_max_cells
    return costs.image_base + math.ceil(min(cells, most) * costs.image_cell_tokens)


def _cells(width: int, height: int, costs: TokenCosts) -> int:
    long, short, cell = max(width, height), min(width, height), costs.image_cell_pixels
    scale = min(1, (costs.image_fit_pixels or long) / long)
    if costs.image_tiled:
        scale = min(scale, _FIT_PIXELS / long, _SHORT_SIDE_PIXELS / short)
    elif costs.image_cropped and long > cell:
        cell = max(int(short / _CROPS_PER_SHORT_SIDE), 1)
    return math.ceil(max(1, round(long * scale)) / cell) * math.ceil(max(1, round(short * scale)) / cell)


def _seconds(data: bytes) -> float:
    """The duration, or 0 if it is unknown."""
    from tinytag import TinyTag, TinyTagException

    try:
        return max(0, TinyTag.get(file_obj=io.BytesIO(data), tags=False).duration or 0)
    except TinyTagException:
        return 0


def _pages(data: bytes) -> int:
    """A PDF's pages, or 0 if they are unknown."""
    if not data.startswith(b"%PDF") or b"%%EOF" not in data:
        return 0
    from pypdf import PdfReader

    try:
        return len(PdfReader(io.BytesIO(data)).pages)
    except Exception:  # a damaged file can fail in any way, and the provider is the one to refuse it
        return 0
