"""LlamaIndex's memory blocks: what they hold goes into a request, and what leaves the window goes to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llama_index.core.async_utils import asyncio_run
from llama_index.core.base.llms.types import ChatMessage, TextBlock
from llama_index.core.memory import BaseMemoryBlock

from llama_index_mosaic.content import stored_block
from llama_index_mosaic.messages import to_llama_index
from mosaic import ContextManager, InputError, KnowledgeChunk, Lens, Message, Slot
from mosaic.adapters import Io, ModelCall
from mosaic.calls.retrieval import require_knowledge
from mosaic.values import checks

SOURCE = "memory"
_RECENT = 5
_FLUSHED = Slot("llama_index_flushed", int, persistence="internal")


class Blocks:
    def __init__(self, blocks: Sequence[BaseMemoryBlock[Any]] | None, session_id: str) -> None:
        if not all(isinstance(block, BaseMemoryBlock) for block in blocks or ()):
            raise InputError(f"memory_blocks must be a list of LlamaIndex's memory blocks. Got {checks.brief(blocks)}.")
        self.blocks, self._session_id = sorted(blocks or (), key=lambda block: block.priority), session_id

    async def fill(self, io: Io, context: ContextManager, lens: Lens, question: Message | None) -> list[Message]:
        """Give the blocks of priority 0 as system text, which is required. The others become knowledge."""
        if not self.blocks:
            return []
        recent = [*filter(lens.messages.accepts, context.recent(_RECENT)), *filter(None, [question])]
        required, chunks = [], []
        for block in self.blocks:
            content = await _run(io, block.aget, to_llama_index(recent), session_id=self._session_id)
            text, media = _parts(content)
            if text and not block.priority:
                required.append(Message("system", f"{block.name}:\n{text}"))
            if media or (text and block.priority):
                chunks.append(KnowledgeChunk(text * bool(block.priority), citation=block.name, attachments=media))
        if chunks:
            require_knowledge(lens)
        context.add_knowledge(SOURCE, chunks, replace=True)
        return required

    async def flush(self, io: Io, context: ContextManager, call: ModelCall, lens: Lens) -> None:
        """Hand over, once, the messages that have left the window."""
        if not self.blocks or (end := call.window_start) <= (start := context.get(_FLUSHED) or 0):
            return
        left = [m for m in call.stored_between(start, end) if m.role != "system" and lens.messages.accepts(m)]
        for block in self.blocks if left else ():
            await _run(io, block.aput, to_llama_index(left), from_short_term_memory=True, session_id=self._session_id)
        if left:
            context.set(_FLUSHED, end)


async def _run(io: Io, method: Any, *arguments: Any, **keywords: Any) -> Any:
    return await io(lambda: asyncio_run(method(*arguments, **keywords)), lambda: method(*arguments, **keywords))


def _parts(content: Any) -> tuple[str, tuple[Any, ...]]:
    """A block gives text, content blocks or messages."""
    items = [TextBlock(text=content)] if isinstance(content, str) else content or []
    blocks = [block for item in items for block in (item.blocks if isinstance(item, ChatMessage) else [item])]
    text = "\n".join(block.text for block in blocks if isinstance(block, TextBlock)).strip()
    return text, tuple(stored_block(block) for block in blocks if not isinstance(block, TextBlock))
