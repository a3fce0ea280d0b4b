"""The chunks of a model with a limit, as one reply even if the model first looked for tools."""

from __future__ import annotations

from typing import Any

from langchain_core.messages import AIMessageChunk
from langchain_core.messages.ai import add_ai_message_chunks

from langchain_mosaic.calls.finding import LimitedCall

_BLOCKS_A_REPLY = 1000


class ListStream:
    """Decides which chunks the caller gets. While the model may search, only text passes before the reply's end.

    Attributes:
        is_finished: Whether the last reply has ended. If not, the call's request must be sent again.
    """

    def __init__(self, call: LimitedCall) -> None:
        self.is_finished = False
        self._call = call
        self._input_tokens = 0
        self._chunks: list[AIMessageChunk] = []
        self._passed = 0
        self._first_index = 0

    def take(self, chunk: Any) -> list[Any]:
        """Take the model's next chunk, and return those that the caller can have now."""
        if not self._call.may_search:
            if getattr(chunk, "usage_metadata", None):
                self._input_tokens += chunk.usage_metadata["input_tokens"]  # LangChain's chunks add up
            return [chunk]
        if not isinstance(chunk, AIMessageChunk):  # a model that cannot stream gives its whole reply
            chunk = AIMessageChunk(**chunk.model_dump(exclude={"type"}))
        self._chunks.append(chunk)
        is_text = chunk.text and chunk.chunk_position != "last" and not chunk.usage_metadata
        if not is_text or any(held.tool_call_chunks for held in self._chunks[self._passed :]):
            return []
        return self._release()

    def end(self) -> list[Any]:
        """Note the end of a reply, and return the chunks that were held, unless it only looked for tools."""
        if not self._chunks:
            self._call.record_usage(self._input_tokens)
        elif self._call.goes_on_after(add_ai_message_chunks(self._chunks[0], *self._chunks[1:])):
            self._chunks = []
            self._passed = 0
            self._first_index += _BLOCKS_A_REPLY
            return []
        self.is_finished = True
        held = self._release()
        if self._first_index:
            held.insert(max(len(held) - 1, 0), self._call.with_searches(AIMessageChunk(content="")))
        return held

    def _release(self) -> list[AIMessageChunk]:
        released = list(map(self._renumbered, self._chunks[self._passed :]))
        self._passed = len(self._chunks)
        return released

    def _renumbered(self, chunk: AIMessageChunk) -> AIMessageChunk:
        """Blocks of the same index are merged, so those of a later reply must not have an earlier reply's."""
        if not self._first_index or isinstance(chunk.content, str):
            return chunk
        content: list[Any] = []
        for block in chunk.content:
            if isinstance(block, dict) and isinstance(block.get("index"), int):
                content.append({**block, "index": block["index"] + self._first_index})
            else:
                content.append(block)
        return chunk.model_copy(update={"content": content})
