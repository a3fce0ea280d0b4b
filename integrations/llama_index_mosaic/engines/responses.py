"""LlamaIndex's responses, each with a report on its request."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing
from typing import Self

from llama_index.core.base.response import schema
from llama_index.core.chat_engine import types
from llama_index.core.schema import NodeWithScore

from llama_index_mosaic.knowledge import node_of
from mosaic import Report
from mosaic.adapters import ModelCall


class Reported:
    """A response with a report, which is kept out of `metadata`: a recursive retriever shows that to the next model."""

    _call: ModelCall

    @property
    def report(self) -> Report:
        """What went into the request, what did not, and why."""
        return self._call.prompt.report

    @property
    def nodes_left_out(self) -> list[NodeWithScore]:
        """The retrieved nodes that there was no room for."""
        return list(map(node_of, self._call.prompt.knowledge_left_out))

    def _answering(self, call: ModelCall) -> Self:
        self._call = call
        return self


class Response(Reported, schema.Response):
    """LlamaIndex's `Response`, with a report."""


class PydanticResponse(Reported, schema.PydanticResponse):
    """LlamaIndex's `PydanticResponse`, with a report."""


class StreamingResponse(Reported, schema.StreamingResponse):
    def get_response(self) -> Response:
        return Response(**vars(super().get_response()))._answering(self._call)


class AsyncStreamingResponse(Reported, schema.AsyncStreamingResponse):
    async def get_response(self) -> Response:
        return Response(**vars(await super().get_response()))._answering(self._call)


class AgentChatResponse(Reported, types.AgentChatResponse):
    """LlamaIndex's `AgentChatResponse`, with a report."""


class StreamingAgentChatResponse(Reported, types.StreamingAgentChatResponse):
    """Nothing runs in the background: the reader of the stream drives it, and the turn is stored at its end."""

    _stops_with_reader = False
    """Whether a reader that leaves early stops the stream, which stores the turn as far as it has come."""

    @property
    def response_gen(self) -> Generator[str, None, None]:
        """The reply's text, piece by piece."""
        try:
            yield from super().response_gen
        except GeneratorExit:
            if self._stops_with_reader and self.chat_stream is not None:
                self.chat_stream.close()
            raise

    async def async_response_gen(self) -> AsyncGenerator[str, None]:
        """The reply's text, piece by piece."""
        try:
            async with aclosing(super().async_response_gen()) as pieces:
                async for piece in pieces:
                    yield piece
        except GeneratorExit:
            if self._stops_with_reader and self.achat_stream is not None:
                await self.achat_stream.aclose()
            raise

    def __str__(self) -> str:
        if self.chat_stream is not None:
            for _ in self.response_gen:
                pass
        return self.response
