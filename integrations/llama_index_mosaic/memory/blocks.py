"""LlamaIndex's memory blocks: what they hold goes into a request, and what leaves the window goes to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llama_index.core.async_utils import asyncio_run
from llama_index.core.base.llms.types import ChatMessage, TextBlock
from llama_index.core.memory import BaseMemoryBlock

from llama_index_mosaic.conversion.content import stored_block
from llama_index_mosaic.conversion.messages import to_llama_index
from mosaic import ContextManager, InputError, KnowledgeChunk, Lens, Message, Slot
from mosaic.adapters import Io, ModelCall
from mosaic.calls.retrieval import require_knowledge
from mosaic.turns.working_copies import state_of
from mosaic.values import checks

SOURCE = "memory"
_RECENT = 5  # messages that a block is shown, to choose what it gives
_FLUSHED = Slot("llama_index_flushed", int, persistence="internal")


class Blocks:
    """The memory blocks of one chat, in the order of their priority."""

    def __init__(self, blocks: Sequence[BaseMemoryBlock[Any]] | None, session_id: str) -> None:
        if not all(isinstance(block, BaseMemoryBlock) for block in blocks or ()):
            raise InputError(f"memory_blocks must be a list of LlamaIndex's memory blocks. Got {checks.brief(blocks)}.")
        self.blocks = sorted(blocks or (), key=lambda block: block.priority)
        self._session_id = session_id

    async def fill(self, io: Io, context: ContextManager, lens: Lens, question: Message | None) -> list[Message]:
        """Return the text of the blocks of priority 0, which is required. Add the others to the chat as knowledge."""
        if not self.blocks:
            return []
        recent = [*filter(lens.messages.accepts, context.recent(_RECENT)), *filter(None, [question])]
        required = []
        chunks = []
        for block in self.blocks:
            content = await _run(io, block.aget, to_llama_index(recent), session_id=self._session_id)
            text, media = _parts(content)
            if text and not block.priority:
                required.append(Message("system", f"{block.name}:\n{text}"))
                text = ""  # system text cannot hold media, which still become knowledge
            if text or media:
                chunks.append(KnowledgeChunk(text, citation=block.name, attachments=media))
        if chunks:
            require_knowledge(lens)
        context.add_knowledge(SOURCE, chunks, replace=True)
        return required

    async def flush(self, io: Io, context: ContextManager, call: ModelCall, lens: Lens) -> None:
        """Hand over, once, the messages that have left the window."""
        if not self.blocks:
            return
        start = context.get(_FLUSHED) or 0
        end = call.window_start
        if end <= start:
            return
        left = [m for m in call.stored_between(start, end) if m.role != "system" and lens.messages.accepts(m)]
        if not left:
            return
        for block in self.blocks:
            await _run(io, block.aput, to_llama_index(left), from_short_term_memory=True, session_id=self._session_id)
        context.set(_FLUSHED, end)


def flush_again_from(context: ContextManager, position: int) -> None:
    """Note that the chat has gone back to a position, so that the blocks also get the messages that follow it next."""
    flushed = state_of(context).slots.get(_FLUSHED.name)
    if flushed and flushed.data > position:
        context.set(_FLUSHED, position)


async def _run(io: Io, method: Any, *arguments: Any, **keywords: Any) -> Any:
    """Call a block's async method, from a sync or an async flow."""
    return await io(lambda: asyncio_run(method(*arguments, **keywords)), lambda: method(*arguments, **keywords))


def _parts(content: Any) -> tuple[str, tuple[Any, ...]]:
    """The text and the media of what a memory block gave: a text, content blocks or messages."""
    items = [TextBlock(text=content)] if isinstance(content, str) else content or []
    blocks = [block for item in items for block in (item.blocks if isinstance(item, ChatMessage) else [item])]
    text = "\n".join(block.text for block in blocks if isinstance(block, TextBlock)).strip()
    return text, tuple(stored_block(block) for block in blocks if not isinstance(block, TextBlock))
