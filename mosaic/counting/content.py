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
from mosaic.values.provider_blocks import calls_made_by_code, is_provider_block, own_ids

_BLOCK_FRAMING = 4
_PUNCTUATION = 2
_CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint", "cachePoint")

_FIT_PIXELS, _SHORT_SIDE_PIXELS = 2048, 768
_CROPS_PER_SHORT_SIDE = 1.5
_GREATEST_CROP_PIXELS = 768
_ORIGINAL_DETAIL_CELLS = 10_000
_ASSUMED_SIZES = ((2048, 2048), (2048, 768))
_TEXT_TYPES = ("text/", "json", "xml", "yaml", "javascript")
_FILE_FRAMING = 10


def is_guessed(message: Message) -> bool:
    """Whether a message holds something, such as media or reasoning, whose exact cost providers do not state."""
    if not (message.blocks or message.fields):
        return False
    if any(kind_of(block) not in ("text", "call") for block in message.blocks):
        return True
    return bool(_counted_fields(message.fields))


class ContentCosts:
    """Counts the calls, blocks and provider fields of messages, with one model's costs and one counter of text."""

    def __init__(self, costs: TokenCosts, count: Count) -> None:
        self._costs = costs
        self._count = count

    def beyond_text(self, message: Message) -> int:
        """The tokens of all that a message holds, apart from its `content` and its framing."""
        tokens = 0
        if fields := _counted_fields(message.fields):
            tokens += self._data(fields)
        if message.name is not None:
            tokens += 1 + self._count(message.name)
        if message.tool_calls:
            tokens += self._calls(message)
        for block in message.blocks:
            repeats_a_call = message.tool_calls and kind_of(block) == "call"
            if not repeats_a_call:
                tokens += self._block(block)
        return tokens

    def media(self, message: Message) -> int:
        return sum(self._block(block) for block in message.blocks if kind_of(block) in MEDIA_KINDS)

    def _calls(self, message: Message) -> int:
        calls = message.tool_calls
        if message.blocks:
            # A provider's own call is counted as its block, and one that the model's code made is not in the context.
            uncounted = calls_made_by_code(message).union(*map(own_ids, filter(is_provider_block, message.blocks)))
            calls = tuple(call for call in calls if call.id not in uncounted)
        tokens = sum(map(self._call, calls))
        if len(calls) > 1:
            tokens += len(calls) * self._costs.per_parallel_call
        if self._costs.unseen_reasoning:
            places_for_a_signature = [message.fields, message.blocks, [call.fields for call in calls]]
            if not _encrypted_characters(places_for_a_signature):
                tokens += self._costs.unseen_reasoning
        return tokens

    def _call(self, call: ToolCall) -> int:
        """The tokens of one call. Its name counts twice, since the result is headed with it too."""
        framing = self._costs.per_call + self._costs.per_argument * call.arguments.count('":')
        return framing + 2 * self._count(call.name) + self._count(call.arguments) + self._encrypted_tokens(call.fields)

    def _block(self, block: Block) -> int:
        kind = kind_of(block)
        if kind == "text":
            return self._encrypted_tokens(block)
        if kind == "reasoning":  # what can be read may be a summary of what is encrypted
            tokens = max(self._count(reasoning_text(block)), self._encrypted_tokens(block))
            return _BLOCK_FRAMING + (tokens or self._data(block))
        if type_of(block) == "image_generation_call" and isinstance(block.get("result"), str):
            return self._data({**block, "result": {"type": "image", "base64": block["result"]}})
        if kind in MEDIA_KINDS:
            return self._data(block)
        return _BLOCK_FRAMING + self._data(block)

    def _data(self, value: Any) -> int:
        """About the tokens of a value's JSON text, with media and signatures in it at their own costs."""
        if isinstance(value, list):
            return _PUNCTUATION + sum(map(self._data, value))
        if not isinstance(value, Mapping):
            return _PUNCTUATION + self._count(str(value))
        if kind_of(value) in MEDIA_KINDS:
            return self._media(value)
        tokens = _PUNCTUATION
        for key, item in _counted_fields(value).items():
            if _is_encrypted(key):
                tokens += self._encrypted_tokens({key: item})
            else:
                tokens += _PUNCTUATION + self._count(key) + self._data(item)
        return tokens

    def _encrypted_tokens(self, value: Any) -> int:
        """The tokens of the signatures in a value. Each is the model's reasoning, encrypted, which it reads again."""
        return math.ceil(_encrypted_characters(value) * self._costs.signature_character)

    def _media(self, block: Block) -> int:
        source = block.get("source")
        if isinstance(source, Mapping) and source.get("type") == "content":  # a document that is made of blocks
            return self._data(source)
        return media_tokens(media_of(block), self._costs, self._count)


def _counted_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that cost tokens: all but the empty ones and cache markers."""
    return {key: value for key, value in fields.items() if value not in (None, [], {}) and key not in _CACHE_MARKERS}


def _is_encrypted(key: str) -> bool:
    return key.lower().rstrip("s_").endswith(("signature", "encrypted_content"))


def _encrypted_characters(value: Any) -> int:
    if isinstance(value, list | tuple):
        return sum(map(_encrypted_characters, value))
    if not isinstance(value, Mapping):
        return 0
    is_redacted = type_of(value) == "redacted_thinking"
    characters = 0
    for key, item in value.items():
        if is_redacted or _is_encrypted(key):
            characters += characters_in(item)
        else:
            characters += _encrypted_characters(item)
    return characters


def media_tokens(media: Media, costs: TokenCosts, count: Count) -> int:
    """The tokens of an image, sound, video or file. One whose size cannot be read gets the model's allowance."""
    data = decoded(media.base64)
    family = (media.media_type or "").partition("/")[0]
    kind: str = media.kind
    if kind == "file" and family in ("image", "audio", "video"):
        kind = family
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
    if media.kind != "file" or "openxml" in media_type:  # Office's types have "xml" in their names, but are archives
        return ""
    if not any(text_type in media_type for text_type in _TEXT_TYPES):
        return ""
    return decoded(media.base64).decode("utf-8-sig", "replace")


def decoded(encoded: str | None) -> bytes:
    """The bytes of base64 text, plain or URL-safe, padded or not. They are empty if it is missing or faulty."""
    if not encoded:
        return b""
    try:
        return base64.b64decode(encoded.replace("-", "+").replace("_", "/") + "==")
    except ValueError:
        return b""


def image_size(data: bytes) -> tuple[int, int] | None:
    """An image's width and height in pixels, or `None` if they cannot be read."""
    import imagesize  # type: ignore[import-untyped]

    size: tuple[int, int] = imagesize.get(io.BytesIO(data))
    return size if min(size) > 0 else None


def _image_tokens(data: bytes, detail: str | None, costs: TokenCosts) -> int:
    if detail == "low" and costs.image_tiled:
        return costs.image_base
    size = image_size(data)
    sizes = (size,) if size else _ASSUMED_SIZES
    cells = max(_cells(width, height, costs) for width, height in sizes)
    original = max(_ORIGINAL_DETAIL_CELLS, costs.image_max_cells)
    by_detail = {"low": costs.image_low_cells, "high": costs.image_high_cells, "original": original}
    most = by_detail.get(detail or "") or costs.image_max_cells
    return costs.image_base + math.ceil(min(cells, most) * costs.image_cell_tokens)


def _cells(width: int, height: int, costs: TokenCosts) -> int:
    """How many square cells cover an image, once the provider has scaled it."""
    long = max(width, height)
    short = min(width, height)
    cell = costs.image_cell_pixels
    scale = min(1, (costs.image_fit_pixels or long) / long)
    if costs.image_tiled:
        scale = min(scale, _FIT_PIXELS / long, _SHORT_SIDE_PIXELS / short)
    elif costs.image_cropped and long > cell:
        crop = min(max(int(short / _CROPS_PER_SHORT_SIDE), 1), _GREATEST_CROP_PIXELS)
        return 1 + math.ceil(long / crop) * math.ceil(short / crop)  # the whole image, and then its crops
    scaled_long = max(1, round(long * scale))
    scaled_short = max(1, round(short * scale))
    return math.ceil(scaled_long / cell) * math.ceil(scaled_short / cell)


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
