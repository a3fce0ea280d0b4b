"""A message's content blocks, whichever framework wrote them, in a form that LangChain's clients take."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mosaic import Message
from mosaic.compiler.wording import MEDIA_OMITTED
from mosaic.values import blocks
from mosaic.values.checks import thaw
from mosaic.values.openai_format import media_block


def langchain_blocks(message: Message) -> list[Any]:
    """Return the message's blocks for LangChain, without those that none of its models takes."""
    converted = [_langchain_block(block) for block in message.blocks]
    return [block for block in converted if block is not None]


def _langchain_block(block: blocks.Block) -> Any:
    is_from_llama_index = "block_type" in block and "type" not in block
    if not is_from_llama_index:  # LangChain reads OpenAI's and Anthropic's blocks itself
        return thaw(block)
    kind = blocks.kind_of(block)
    if kind == "text":
        return {"type": "text", "text": block["text"]}
    if kind in blocks.MEDIA_KINDS:
        media = _with_file_content(blocks.media_of(block), block.get("path"))
        return _media_block(media) or blocks.text_block(MEDIA_OMITTED)
    if blocks.is_signed(block):
        signature = block["additional_information"]["signature"]
        return {"type": "thinking", "thinking": blocks.reasoning_text(block), "signature": signature}
    citable_texts = [
        part["text"] for part in block.get("content") or () if isinstance(part, Mapping) and "text" in part
    ]
    if citable_texts:
        return blocks.text_block("\n".join(citable_texts))
    return None  # a call is in `tool_calls` too, and no model of LangChain's takes the rest


def _with_file_content(media: blocks.Media, path: object) -> blocks.Media:
    """Read a block's local file. LlamaIndex's clients do that as they send it, and LangChain's do not."""
    if media.location or not isinstance(path, str) or not Path(path).is_file():
        return media
    return media._replace(base64=base64.b64encode(Path(path).read_bytes()).decode())


def _media_block(media: blocks.Media) -> blocks.Block | None:
    """Return LangChain's block for an attachment, or None if its content is nowhere to be had."""
    if media.text or (media.kind == "image" and media.location):
        return media_block(media)
    source = {"base64": media.base64, "url": media.url, "file_id": media.file_id}
    if not any(source.values()):
        return None
    parts = source | {"mime_type": media.media_type, "filename": media.filename}
    return {"type": media.kind} | {key: part for key, part in parts.items() if part}
