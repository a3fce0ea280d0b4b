"""The model call: one request, from the model's limit to its reply's usage. Every adapter calls models through this."""

from __future__ import annotations

import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from typing import Any, Literal, Self, TypeVar

from mosaic.basics.flows import Io, finish, in_thread
from mosaic.calls.cache_markers import Forecast, Marker, RequestOutline, beside
from mosaic.calls.lists.own_requests import note_written
from mosaic.calls.model import UNKNOWN_MODEL, Model
from mosaic.compiler.prompt import Prompt
from mosaic.compiler.reporting.report import document_of
from mosaic.compiler.request import Options, Request
from mosaic.compiler.wire.stand_ins import PAUSE
from mosaic.context.manager import ContextManager
from mosaic.errors import BudgetError, InputError
from mosaic.lenses import LensLike
from mosaic.providers import refusals
from mosaic.providers.profiles import UNKNOWN
from mosaic.providers.rules import both
from mosaic.turns.questions import open_question
from mosaic.values.blocks import is_signed, kind_of
from mosaic.values.messages import Message

# After an overflow there is one more try, so it aims below the size that the error's figures suggest.
OVERFLOW_SHRINK = 0.92
# The share of the refused request that is tried if the error has no figures.
BLIND_OVERFLOW_SHRINK = 0.5

T = TypeVar("T")


class ModelCall:
    """One call of a model: `fit` the request, `send` it, and then `record_usage`.

    Args:
        context: The chat that the request is made from.
        lens: What the request may hold, or `None` for everything.
        options: The limit and the other options.
        **parts: Any of `system` (this call's system text), `frame` (a template's `Frame`) and `question` (a text
            or a message, if the chat does not end in it).

    Attributes:
        context: The chat.
        model: After `fit`, the model that the request is for.
        prompt: After `fit`, the request. It is replaced if a refused request is sent again.
        can_select_tools: Whether the adapter sends only the `chosen_tools` and the `finder`. Set it before `fit`.
    """

    prompt: Prompt
    can_select_tools = False

    def __init__(self, context: ContextManager, lens: LensLike | None, options: Options, **parts: Any) -> None:
        question = parts.get("question")
        if question and question is open_question(context):
            del parts["question"]
        self.context = context
        self._lens = context._declare_lens(lens)
        self._options = options
        self._parts = parts

    async def fit(self, io: Io, model: Model = UNKNOWN_MODEL) -> Self:
        """Make any summaries and embeddings that are due, and compile the request into `prompt`.

        Args:
            io: `blocking` or `awaiting`.
            model: The model that the request is for.

        Returns:
            This call.

        Raises:
            BudgetError: If what is required does not fit.
            InputError: If there is no limit, and the model's window is not known.
        """
        counted_as = self._options.model
        if not counted_as and not self._options.counter:
            counted_as = model.name
        is_slow = await self.context._warm_up(io, counted_as, lambda: self._request_to(model))
        request = self._request_to(model)
        await self.context._prepare(io, request)
        if is_slow or request.options.recall == "user":  # that may wait for a thread which is indexing for the user
            return await io(self._fit, in_thread(self._fit), request)
        return self._fit(request)

    def compiled(self, request: Request) -> Prompt:
        """Compile `request` into a prompt. A subclass may also convert or record the prompt here."""
        return self.context._compile(request)

    async def send(self, send: Callable[[], Awaitable[T]]) -> T:
        """Send the request, and once more, mended, after an overflow, a refused signature, a dead URL or a bad file.

        Args:
            send: A function that sends `prompt`. It must read `prompt` each time that it is called.

        Returns:
            What `send` gives. An error that cannot be mended, or a second error, is raised as it is.
        """
        try:
            return await send()
        except Exception as error:
            if not self._mend_after(error):
                raise
        return await send()

    def stream(self, send: Callable[[], Iterator[T]]) -> Generator[T, None, None]:
        """Stream a reply. A request that is refused before the first chunk is sent once more, as by `send`.

        Args:
            send: A function that sends `prompt` and returns an iterator of chunks.

        Yields:
            The chunks.
        """

        async def started() -> tuple[list[T], Iterator[T]]:
            chunks = send()
            return list(islice(chunks, 1)), chunks

        first, rest = finish(self.send(started))
        yield from first
        yield from rest

    async def astream(self, send: Callable[[], Any]) -> AsyncGenerator[Any, None]:
        """The async form of `stream`.

        Args:
            send: A function that sends `prompt` and returns an async iterator, or a coroutine that gives one.

        Yields:
            The chunks.
        """
        nothing = object()

        async def started() -> tuple[Any, AsyncIterator[Any]]:
            chunks = send()
            if inspect.iscoroutine(chunks):
                chunks = await chunks
            return await anext(chunks, nothing), chunks

        first, rest = await self.send(started)
        if first is not nothing:
            yield first
            async for chunk in rest:
                yield chunk

    @property
    def reply_metadata(self) -> dict[str, Any]:
        """What a stored reply keeps of this call: the record of the request, and the knowledge that it was given."""
        metadata: dict[str, Any] = dict(self.prompt.record)
        sources = [
            {"label": label, "id": chunk.id, "source": chunk.source, "citation": document_of(chunk)}
            for label, chunk in self.prompt.sources.items()
        ]
        if sources:
            metadata["sources"] = sources
        return metadata

    def to_store(self, reply: Message) -> Message:
        """Return `reply` with `reply_metadata` added, ready to be stored. Other roles' messages stay as they are."""
        if reply.role != "assistant":
            return reply
        return reply.replace(metadata={**self.reply_metadata, **reply.metadata})

    @property
    def window_start(self) -> int:
        """The position of the oldest message of the chat that is sent as a message."""
        return min(self.prompt._plan.shown_whole(), default=self.context._state.messages.end)

    def stored_between(self, start: int, end: int) -> list[Message]:
        """The chat's messages from the position `start` up to `end`, which is left out."""
        return self.context._state.messages.between(start, end)

    def record_usage(self, input_tokens: int | None) -> None:
        """Learn from `input_tokens`, as the provider reported them, cached ones included. `None` is ignored."""
        if input_tokens and self._request.options.model:
            self.context.record_usage(self.prompt, input_tokens)

    # What an adapter needs besides the messages

    def converted(self, convert: Callable[[Message], T]) -> list[T]:
        """The prompt's messages in a framework's types.

        Args:
            convert: A function that converts one message.

        Returns:
            One object for each message. Those that the last prompt had too are shared with it, so copy before changing.
        """
        cache = self.context._state.cache
        with cache.lock:
            known = cache.shared((convert, self._lens.name), dict[int, tuple[Message, T]])
            pairs = [known.get(id(message)) or (message, convert(message)) for message in self.prompt.messages]
            known.clear()
            known.update({id(message): (message, converted) for message, converted in pairs})
        return [converted for _, converted in pairs]

    def chosen_tools(self, tools: Sequence[T]) -> list[T]:
        """Those of a framework's `tools` to send. They must be in the order of the model's schemas."""
        choice = self.prompt._inputs.tool_choice
        return [tool for place, tool in enumerate(tools) if not choice or place not in choice.left_out]

    @property
    def finder(self) -> Mapping[str, Any] | None:
        """The schema of `find_tools`, to send after the other tools, or `None` if the request does not offer it."""
        choice = self.prompt._inputs.tool_choice
        return choice.finder if choice else None

    @property
    def limit(self) -> int:
        """The tokens that the caller allows, with the reserve. It is the same for a second, smaller try."""
        return self.model.complete(self._options).limit or self.prompt.limit

    @property
    def needs_object_arguments(self) -> bool:
        """Whether the provider takes a call's arguments only as an object, and not as JSON text."""
        return self._request.rules.needs_object_arguments

    @property
    def caching(self) -> Literal["claude", "breakpoints"] | None:
        """The kind of cache marker that the model needs, or `None` if it needs none."""
        return self.model.caching(self._profile)

    def cache_markers(self, takes_marker: Callable[[Message], bool], others: Sequence[Marker] = ()) -> list[Marker]:
        """Choose where to put cache markers, for a model whose `caching` is not `None`. Call it once a request.

        Args:
            takes_marker: Whether the client can put a marker on a message.
            others: The markers that the application has put in the request itself.

        Returns:
            The markers to add, the most valuable first.
        """
        marks_end = self.caching == "claude"  # OpenAI marks the last message by itself

        def is_markable(message: Message) -> bool:
            ends_in_a_file = self.model.api == "bedrock" and "file" in map(kind_of, message.blocks[-1:])
            return takes_marker(message) and not ends_in_a_file  # Bedrock refuses a point after most documents

        outline = RequestOutline.of(self.prompt, is_markable, marks_end, is_long=any(other.is_long for other in others))
        cache = self.context._state.cache
        with cache.lock:
            places = cache.shared((Forecast, self._lens.name, self.model.name), Forecast).places(outline)
        return beside(places, others)

    @property
    def thinking(self) -> dict[str, Any] | None:
        """The `thinking` to send with `THINKING_BINDING_BETA`, so that Claude refuses no signature in the request."""
        blocks = (block for message in self.prompt.messages for block in message.blocks)
        if self._request.drops_stale_thinking and any(map(is_signed, blocks)):
            return self.model.dropping_stale_thinking()
        return None

    @property
    def awaited_results(self) -> int:
        """How many of the prompt's last messages stand in for results that are still to come."""
        from mosaic.compiler.sections.tool_loop import ToolLoopSection

        sent = self.prompt._plan[ToolLoopSection].sent
        stand_ins = takewhile(lambda entry: not entry.source and entry.message is not PAUSE, reversed(sent))
        return len(list(stand_ins))

    def _request_to(self, model: Model) -> Request:
        self.model = model
        options = model.complete(self._options)
        self._profile = model.profile(options)
        route = model.rules_with(self._profile)
        if options.select_tools and model.tools and not self.can_select_tools:
            raise InputError(
                "select_tools=True cannot change the tools of this call. Use with_limit(llm).bind_tools(...), "
                "MosaicMiddleware, MosaicAgent, or with_limit and chat_with_tools."
            )
        tools = {"tools": model.tools, "tool_choice": model.tool_choice, "response_format": model.response_format}
        request = Request.of(self._lens, options, **tools, **self._parts)
        may_think = bool(model.thinking) or self._profile is not UNKNOWN  # asking to drop it would turn it on
        drops = route.binds_thinking and may_think and model.dropping_stale_thinking() is not None
        return request._replace(route=route, drops_stale_thinking=drops, selects_tools_if_large=self.can_select_tools)

    def _fit(self, request: Request) -> Self:
        self.prompt = self.compiled(request)
        self._request = request
        note_written(self.prompt.messages)
        return self

    def _mend_after(self, error: Exception) -> bool:
        """Fit again if another request may be taken where this one was refused, and say whether it has changed."""
        before = self.prompt
        request = self._request
        for stricter in refusals.rules_that_avoid(error, before.messages):
            self._fit(request._replace(route=both(request.rules, stricter)))
            if self.prompt.messages != before.messages:
                return True
        if not refusals.is_overflow(error):
            return False

        def fit_to(limit: int) -> None:
            self._fit(request._replace(options=replace(request.options, limit=limit, reserve=0)))

        stated = refusals.share_that_fits(error, before.tokens)
        share = stated * OVERFLOW_SHRINK if stated else BLIND_OVERFLOW_SHRINK
        try:
            fit_to(int(before.tokens * share))
        except BudgetError as too_small:  # the least that can be sent may still be taken
            fit_to(min(sum(too_small.required.values()), before.limit))
        return self.prompt.tokens < before.tokens
