"""Content blocks, to and from LlamaIndex's classes."""

from __future__ import annotations

from io import IOBase
from pathlib import Path
from typing import Any

from llama_index.core.base.llms.types import (
    AudioBlock,
    CitableBlock,
    CitationBlock,
    ContentBlock,
    DocumentBlock,
    ImageBlock,
    TextBlock,
    ThinkingBlock,
    VideoBlock,
)
from llama_index.core.utils import resolve_binary
from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError, to_jsonable_python

from mosaic import InputError
from mosaic.compiler.wording import MEDIA_OMITTED
from mosaic.values import blocks
from mosaic.values.checks import thaw

_BLOCK: TypeAdapter[ContentBlock] = TypeAdapter(ContentBlock)
_PAYLOADS = ("image", "audio", "video", "data")


def as_json(value: Any) -> Any:
    """A value as JSON data, with bytes in base64."""
    try:
        return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="null")
    except PydanticSerializationError as error:
        raise InputError(f"The message holds something that cannot be stored: {error}. Use JSON data.") from error


def stored_block(block: ContentBlock) -> blocks.Block:
    """A LlamaIndex block as JSON data. One that names a file or a URL is stored as that name, unopened."""
    if isinstance(block, TextBlock):
        return {"block_type": "text", "text": block.text}
    stored = {name: _stored_value(value) for name, value in block if value is not None}
    if isinstance(getattr(block, "path", None), str):
        stored["path_is_text"] = True
    return stored


def llama_block(block: blocks.Block) -> ContentBlock | None:
    """A stored block as one of LlamaIndex's.

    It is `None` for what a model does not miss: reasoning that only its own provider can read, and a repeated call.
    """
    kind = blocks.kind_of(block)
    if kind == "text":
        return TextBlock(text=block["text"])
    if "block_type" in block:
        return _as_given(thaw(block))
    if kind == "call":
        return None
    if kind == "reasoning":
        return _thinking(block)
    media = _media(blocks.media_of(block)) if kind in blocks.MEDIA_KINDS else None
    return media or TextBlock(text=MEDIA_OMITTED)


def sendable(block: Any) -> Any:
    """The block, with a marker in place of any file that is gone, on which a client would fail in every turn."""
    if isinstance(block, CitableBlock):
        block.content = [sendable(nested) for nested in block.content]
    elif isinstance(block, CitationBlock):
        block.cited_content = sendable(block.cited_content)
    elif (path := getattr(block, "path", None)) and not Path(path).is_file():
        block.path = None
        if not any(getattr(block, name, None) for name in ("url", *_PAYLOADS)):
            return TextBlock(text=MEDIA_OMITTED)
    return block


def _stored_value(value: Any) -> Any:
    if isinstance(value, IOBase):
        value.seek(0)
        value = value.read()
    if isinstance(value, bytes):
        return resolve_binary(value, as_base64=True).read().decode()
    if isinstance(value, list):
        return [_stored_value(item) for item in value]
    if hasattr(value, "block_type"):
        return stored_block(value)
    return as_json(value)


def _as_given(fields: dict[str, Any]) -> ContentBlock:
    """Rebuild a block that came from LlamaIndex."""
    path = fields.pop("path", None)  # validation would insist that the file is still there
    if path is not None and not fields.pop("path_is_text", False):
        path = Path(path)
    if fields["block_type"] == "citable":
        fields["content"] = [_as_given(nested) for nested in fields["content"]]
    elif fields["block_type"] == "citation":
        fields["cited_content"] = _as_given(fields["cited_content"])
    block = _BLOCK.validate_python(fields)
    if path is None:
        return block
    return block.model_copy(update={"path": path})


def _thinking(block: blocks.Block) -> ThinkingBlock | None:
    text = blocks.reasoning_text(block)
    if not text:
        return None
    signature = block.get("signature") or block.get("extras", {}).get("signature")
    if signature and blocks.is_signed(block):
        return ThinkingBlock(content=text, additional_information={"signature": signature})
    return ThinkingBlock(content=text, additional_information={})


def _media(media: blocks.Media) -> ContentBlock | None:
    if media.text:
        return TextBlock(text=media.text)
    if not media.location:  # a file that only its provider holds
        return None
    data = media.base64.encode() if media.base64 else None
    if media.kind == "image":
        return ImageBlock(image=data, url=media.url, image_mimetype=media.media_type, detail=media.detail)
    if media.kind == "audio":
        encoding = media.media_type and media.media_type.partition("/")[2].replace("mpeg", "mp3")
        return AudioBlock(audio=data, url=media.url, format=encoding)
    if media.kind == "video":
        return VideoBlock(video=data, url=media.url, video_mimetype=media.media_type)
    return DocumentBlock(data=data, url=media.url, title=media.filename, document_mimetype=media.media_type)
