"""The two ways to make a recording's requests under one setting: Mosaic's compiler, and plain trimming."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from mosaic.basics.flows import blocking, finish
from mosaic.chat.cache import ChatCache
from mosaic.chat.history import History
from mosaic.chat.state import ChatState, Derived, Summary
from mosaic.compiler.history.transcript import Transcript
from mosaic.compiler.prompt import Prompt
from mosaic.compiler.sections.tools import ToolsSection
from mosaic.counting.meter import Meter
from mosaic.display.comparison import as_limit
from mosaic.errors import BudgetError, InputError
from mosaic.lab.recording import Recording
from mosaic.lenses import EVERYTHING, LensLike
from mosaic.values.messages import Message


class Sent(NamedTuple):
    """One request, as a provider sees it. `schemas` are the raw tokens that come before its first message."""

    messages: Sequence[Message]
    tokens: int
    stable_prefix: int
    schemas: int
    meter: Meter
    margin: float

    @classmethod
    def of(cls, prompt: Prompt) -> Sent:
        inputs, schemas = prompt._inputs, prompt._plan[ToolsSection].schema_tokens
        return cls(prompt.messages, prompt.tokens, prompt.stable_prefix, schemas, inputs.meter, inputs.margin)


class Player:
    """One pass over a recording. The chat itself is never changed."""

    def __init__(self, recording: Recording, lens: LensLike | None, limit: int, keywords: Mapping[str, Any]) -> None:
        if "question" in keywords:
            raise InputError("The questions are the chat's own, so leave out question=. To ask others, use probes.")
        self._recording, self._cache = recording, ChatCache()
        self._declared = recording.blank._copy(ChatState.empty())  # the chat's slots, and now the lens's
        self.request = self._declared._request(lens, as_limit(limit), keywords)

    def send(self, state: ChatState) -> Sent:
        """Raises `BudgetError` if there can be no request."""
        raise NotImplementedError


class Compiler(Player):
    summaries: Mapping[str, Summary] = Derived().summaries

    def send(self, state: ChatState) -> Sent:
        return Sent.of(self.compile(state))

    def compile(self, state: ChatState) -> Prompt:
        """A summary belongs to this pass, since it depends on the limit. Vectors serve every pass."""
        derived = replace(state.derived, summaries=self.summaries) if self.summaries else state.derived
        state = state._replace(cache=self._cache, derived=derived, embeddings=self._recording.embeddings)
        context = self._declared._copy(state)
        finish(context._prepare(blocking, self.request))
        self.summaries, self._recording.embeddings = context._state.derived.summaries, context._state.embeddings
        return context._compile(self.request)


class Trimmer(Player):
    """The system text, the question and the newest messages that fit, with no call parted from its results.

    To be a fair peer, it sends the same tools, slots and knowledge, and counts in the same way.
    """

    def __init__(self, recording: Recording, lens: LensLike | None, limit: int, keywords: Mapping[str, Any]) -> None:
        super().__init__(recording, lens, limit, keywords)
        options = replace(self.request.options, recall=False, embed=None, summarizer=None)
        self.request = self.request._replace(
            lens=replace(self.request.lens, messages=EVERYTHING.messages), options=options
        )
        self._transcript: Transcript | None = None

    def send(self, state: ChatState) -> Sent:
        history, system = state.messages, state.messages.leading_system()
        asked = history.asked if history.asked >= 0 else history.end
        bare = self._without_history(state, system, history[asked] if asked < history.end else None)
        whole = self._transcript = self._transcript or self._repaired(bare.meter, len(system))
        question, first_step, end = map(whole.index_of, (asked, min(asked + 1, history.end), history.end))
        room = int((self.request.options.usable - bare.tokens) / bare.margin)
        steps = first_step
        if whole.totals[end] - whole.totals[steps] > room:
            steps = _earliest_start(whole, "assistant", first_step, end, room)
            if steps == end:
                raise BudgetError("The newest tool step does not fit.", self.request.options.usable)
        cost = whole.totals[end] - whole.totals[steps]
        start = _earliest_start(whole, "user", 0, question, room - cost) if steps == first_step else question
        cost += whole.totals[question] - whole.totals[start]
        before = [*bare.messages[: bare.stable_prefix], *whole.shown[start:question]]
        messages = [*before, *bare.messages[bare.stable_prefix :], *whole.shown[steps:end]]
        return bare._replace(messages=messages, tokens=bare.tokens + int(cost * bare.margin), stable_prefix=len(before))

    def _repaired(self, meter: Meter, first: int) -> Transcript:
        """The whole chat with a result for each call, so that a provider takes any part of it."""
        transcript = Transcript(meter, is_open=True)
        transcript.extend(list(enumerate(self._recording.messages))[first:], EVERYTHING.messages)
        return transcript

    def _without_history(self, state: ChatState, system: list[Message], question: Message | None) -> Sent:
        derived = Derived(usage_ratios=state.derived.usage_ratios)
        alone = state._replace(messages=History.of(system), derived=derived, cache=self._cache)
        return Sent.of(self._declared._copy(alone)._compile(self.request._replace(question=question)))


def _earliest_start(transcript: Transcript, role: str, first: int, end: int, room: int) -> int:
    """The first entry of that role from which on all up to `end` fit, or `end`."""
    fitting = bisect_left(transcript.totals, transcript.totals[end] - room, first, end)
    return next((entry for entry in range(fitting, end) if transcript.shown[entry].role == role), end)
