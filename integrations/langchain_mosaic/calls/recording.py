"""`record_requests`: seeing what was sent to a model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage

from langchain_mosaic.conversion.documents import document_of
from mosaic import Prompt, Report

_recorders: ContextVar[tuple[list[SentRequest], ...]] = ContextVar("mosaic_recorders", default=())


@dataclass(repr=False)
class SentRequest:
    """One request that Mosaic compiled for a model. After a retry, it is the request that was sent last.

    Attributes:
        prompt: The compiled request, with its tokens and its limit.
        messages: The request as LangChain's messages, before any cache markers are added.
    """

    prompt: Prompt
    messages: list[BaseMessage]

    @property
    def report(self) -> Report:
        """Tokens by section, and what became of every message, slot and chunk."""
        return self.prompt.report

    @property
    def documents(self) -> list[Document]:
        """The knowledge in the request, as it was sent."""
        return [document_of(chunk) for chunk in self.prompt.knowledge]

    def __repr__(self) -> str:
        return f"<SentRequest {self.prompt.tokens}/{self.prompt.limit} tokens: {len(self.messages)} messages>"


@contextmanager
def record_requests() -> Iterator[list[SentRequest]]:
    """Collect the requests of the chains, templates and agents that are called inside a `with` block.

    Yields:
        A list that gains a `SentRequest` for each request. Those of other threads and tasks are not among them.
    """
    requests: list[SentRequest] = []
    token = _recorders.set((*_recorders.get(), requests))
    try:
        yield requests
    finally:
        _recorders.reset(token)


def record(request: SentRequest) -> None:
    """Add a request to the list of every `record_requests` block that the caller is inside."""
    for requests in _recorders.get():
        requests.append(request)
