"""Making a recording's requests under one setting."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from mosaic.basics.flows import blocking, finish
from mosaic.chat.cache import ChatCache
from mosaic.chat.state import ChatState, Derived, Summary
from mosaic.compiler.prompt import Prompt
from mosaic.compiler.sections.tools import ToolsSection
from mosaic.counting.meter import Meter
from mosaic.display.comparison import as_limit
from mosaic.errors import InputError
from mosaic.lab.recording import Recording
from mosaic.lenses import LensLike
from mosaic.values.knowledge import KnowledgeChunk
from mosaic.values.messages import Message


class Sent(NamedTuple):
    """One request, as a provider sees it.

    Attributes:
        messages: Its messages.
        chunks: The knowledge among them, as it was sent.
        tokens: Its size, as it counts against a limit.
        raw: Its size before the `margin` of an estimate.
        stable_prefix: How many messages at its start the next turn is expected to repeat.
        schemas: The raw tokens that come before its first message.
    """

    messages: Sequence[Message]
    chunks: Sequence[KnowledgeChunk]
    tokens: int
    raw: int
    stable_prefix: int
    schemas: int
    meter: Meter
    margin: float

    @classmethod
    def of(cls, prompt: Prompt) -> Sent:
        return cls(
            messages=prompt.messages,
            chunks=prompt.knowledge,
            tokens=prompt.tokens,
            raw=prompt._layout.raw,
            stable_prefix=prompt.stable_prefix,
            schemas=prompt._plan[ToolsSection].schema_tokens,
            meter=prompt._inputs.meter,
            margin=prompt._inputs.margin,
        )


class Player(ABC):
    """One pass over a recording. The chat itself is never changed."""

    def __init__(self, recording: Recording, lens: LensLike | None, limit: int, keywords: Mapping[str, Any]) -> None:
        if "question" in keywords:
            raise InputError("The questions are the chat's own, so leave out question=. To ask others, use probes.")
        self._recording = recording
        self._declared = recording.blank._copy(ChatState.empty())  # the chat's slots, and now the lens's
        self.request = self._declared._request(lens, as_limit(limit), keywords)

    @abstractmethod
    def send(self, state: ChatState) -> Sent:
        """The request for a state of the chat. Raises `BudgetError` if there can be none."""


class Compiler(Player):
    """Mosaic's requests. A summary belongs to one pass, since it depends on the limit. Vectors serve every pass."""

    def __init__(self, recording: Recording, lens: LensLike | None, limit: int, keywords: Mapping[str, Any]) -> None:
        super().__init__(recording, lens, limit, keywords)
        self._cache = ChatCache()
        self.summaries: Mapping[str, Summary] = Derived().summaries

    def send(self, state: ChatState) -> Sent:
        return Sent.of(self.compile(state))

    def compile(self, state: ChatState) -> Prompt:
        derived = replace(state.derived, summaries=self.summaries) if self.summaries else state.derived
        state = state._replace(cache=self._cache, derived=derived, embeddings=self._recording.embeddings)
        context = self._declared._copy(state)
        finish(context._prepare(blocking, self.request))
        self.summaries = context._state.derived.summaries
        self._recording.embeddings = context._state.embeddings
        return context._compile(self.request)
