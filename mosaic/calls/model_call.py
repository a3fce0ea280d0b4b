"""The model call: one request, from the model's limit to its reply's usage. Every adapter calls models through this."""

from __future__ import annotations

import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator
from dataclasses import replace
from itertools import islice, takewhile
from typing import Any, Literal, Self, TypeVar

from mosaic import tuning
from mosaic.basics.flows import Io, finish, in_thread
from mosaic.calls.cache_markers import Forecast, Outline
from mosaic.calls.model import UNKNOWN_MODEL, Model
from mosaic.compiler.prompt import Prompt
from mosaic.compiler.reporting.report import document_of
from mosaic.compiler.request import Options, Request
from mosaic.context.manager import ContextManager
from mosaic.errors import BudgetError
from mosaic.lenses import LensLike
from mosaic.providers import refusals
from mosaic.providers.profiles import UNKNOWN
from mosaic.providers.rules import both
from mosaic.turns.questions import open_question
from mosaic.values.blocks import is_signed, kind_of
from mosaic.values.messages import Message

T = TypeVar("T")


class ModelCall:
    """One call of a model. `fit` it and `send` it, which are flows, and then `record_usage`.

    `parts` are `system`, a template's `frame`, and the `question`, unless that is simply the chat's open one.
    """

    prompt: Prompt

    def __init__(self, context: ContextManager, lens: LensLike | None, options: Options, **parts: Any) -> None:
        if (question := parts.get("question")) and question is open_question(context):
            del parts["question"]
        self.context, self._lens, self._options, self._parts = context, context._declare_lens(lens), options, parts

    async def fit(self, io: Io, model: Model = UNKNOWN_MODEL) -> Self:
        """Prepare and compile the request."""
        name = self._options.model or (None if self._options.counter else model.name)
        await self.context._warm_up(io, name, lambda: self._request_to(model))
        await self.context._prepare(io, request := self._request_to(model))
        if request.options.recall == "user":  # it reads the database
            return await io(self._fit, in_thread(self._fit), request)
        return self._fit(request)

    def refit(self, model: Model) -> None:
        """Compile again if the request goes to another model after all, such as a fallback."""
        if model != self.model:
            self._fit(self._request_to(model))

    def compiled(self, request: Request) -> Prompt:
        """The prompt for a request. A subclass may also convert or record it here."""
        return self.context._compile(request)

    # Each of these takes a function that sends `prompt`, and calls it once more, mended, after an overflow, a
    # refused signature, a dead URL or a broken file.

    async def send(self, send: Callable[[], Awaitable[T]]) -> T:
        try:
            return await send()
        except Exception as error:
            if not self._mend_after(error):
                raise
        return await send()

    def stream(self, send: Callable[[], Iterator[T]]) -> Generator[T, None, None]:
        async def started() -> tuple[list[T], Iterator[T]]:
            chunks = send()
            return list(islice(chunks, 1)), chunks

        first, rest = finish(self.send(started))
        yield from first
        yield from rest

    async def astream(self, send: Callable[[], Any]) -> AsyncGenerator[Any, None]:
        """`send` gives an async iterator, or a coroutine that does."""

        async def started() -> tuple[Any, AsyncIterator[Any]]:
            chunks = await opened if inspect.iscoroutine(opened := send()) else opened
            return await anext(chunks, self), chunks

        first, rest = await self.send(started)
        if first is not self:
            yield first
            async for chunk in rest:
                yield chunk

    @property
    def reply_metadata(self) -> dict[str, Any]:
        """What a stored reply keeps of this call: the record of the request, and the knowledge that it was given."""
        sources = [
            {"label": label, "id": c.id, "source": c.source, "citation": document_of(c)}
            for label, c in self.prompt.sources.items()
        ]
        return {**self.prompt.record, **({"sources": sources} if sources else {})}

    def to_store(self, reply: Message) -> Message:
        return reply.replace(metadata={**self.reply_metadata, **reply.metadata}) if reply.role == "assistant" else reply

    @property
    def window_start(self) -> int:
        """The position of the oldest message of the chat that is sent as a message."""
        return min(self.prompt._plan.shown_whole(), default=self.context._state.messages.end)

    def stored_between(self, start: int, end: int) -> list[Message]:
        return self.context._state.messages.between(start, end)

    def record_usage(self, input_tokens: int | None) -> None:
        """Learn from the input tokens that the provider reported, cached ones included."""
        if input_tokens and self._request.options.model:
            self.context.record_usage(self.prompt, input_tokens)

    # What an adapter needs besides the messages

    def converted(self, convert: Callable[[Message], T]) -> list[T]:
        """The messages in a framework's types. Those of the lens's last prompt are not converted again, but shared."""
        cache = self.context._state.cache
        with cache.lock:
            known = cache.shared((convert, self._lens.name), dict[int, tuple[Message, T]])
            pairs = [known.get(id(message)) or (message, convert(message)) for message in self.prompt.messages]
            known.clear()
            known.update({id(pair[0]): pair for pair in pairs})
        return [pair[1] for pair in pairs]

    @property
    def limit(self) -> int:
        """The tokens that the caller allows, with the reserve. It is the same for a second, smaller try."""
        return self._options.limit or self.prompt.limit

    @property
    def caching(self) -> Literal["claude", "breakpoints"] | None:
        return self.model.caching(self._profile)

    def cache_places(self, takes_marker: Callable[[Message], bool], *, is_long: bool = False) -> list[int]:
        """The indexes of the messages that a cache marker pays on, the most valuable first. See `beside`."""
        marks_end = self.caching == "claude"  # OpenAI marks the last message by itself

        def is_markable(message: Message) -> bool:
            ends_in_a_file = self.model.api == "bedrock" and "file" in map(kind_of, message.blocks[-1:])
            return takes_marker(message) and not ends_in_a_file  # Bedrock refuses a point after most documents

        outline, cache = Outline.of(self.prompt, is_markable, marks_end, is_long), self.context._state.cache
        with cache.lock:
            return cache.shared((Forecast, self._lens.name, self.model.name), Forecast).places(outline)

    @property
    def thinking(self) -> dict[str, Any] | None:
        """The `thinking` to send with `THINKING_BINDING_BETA`, so that Claude refuses no signature in the request."""
        blocks = (block for message in self.prompt.messages for block in message.blocks)
        is_needed = self._request.drops_stale_thinking and any(map(is_signed, blocks))
        return self.model.dropping_stale_thinking() if is_needed else None

    @property
    def awaited_results(self) -> int:
        """How many of the prompt's last messages stand in for results that are still to come."""
        from mosaic.compiler.sections.tool_loop import ToolLoopSection

        return len(list(takewhile(lambda entry: not entry.source, reversed(self.prompt._plan[ToolLoopSection].sent))))

    def _request_to(self, model: Model) -> Request:
        self.model, options = model, model.complete(self._options)
        self._profile = model.profile(options)
        route = model.rules_with(self._profile)
        request = Request.of(
            self._lens, options, tools=model.tools, response_format=model.response_format, **self._parts
        )
        may_think = bool(model.thinking) or self._profile is not UNKNOWN  # asking to drop it would turn it on
        drops = route.binds_thinking and may_think and model.dropping_stale_thinking() is not None
        return request._replace(route=route, drops_stale_thinking=drops)

    def _fit(self, request: Request) -> Self:
        self.prompt, self._request = self.compiled(request), request
        return self

    def _mend_after(self, error: Exception) -> bool:
        """Fit again if another request may be taken where this one was refused, and say whether it has changed."""
        before, request = self.prompt, self._request
        for stricter in refusals.rules_that_avoid(error, before.messages):
            if self._fit(request._replace(route=both(request.rules, stricter))).prompt.messages != before.messages:
                return True
        if not refusals.is_overflow(error):
            return False

        def fit_to(limit: int) -> None:
            self._fit(request._replace(options=replace(request.options, limit=limit, reserve=0)))

        stated = refusals.share_that_fits(error)
        try:
            fit_to(int(before.tokens * (stated * tuning.OVERFLOW_SHRINK if stated else tuning.BLIND_OVERFLOW_SHRINK)))
        except BudgetError as required:
            fit_to(min(sum(required.required.values()), before.limit))
        return self.prompt.tokens < before.tokens
