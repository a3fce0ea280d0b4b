"""The methods of `ContextManager` that build a request, and that look back on one.

The compiler and preparation are imported on first use, to keep `import mosaic` quick.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple, Unpack

from mosaic.basics.flows import Io, awaiting, blocking, finish, in_thread
from mosaic.chat.state import ChatState
from mosaic.compiler.prompt import Prompt
from mosaic.compiler.reporting.report import Report
from mosaic.compiler.request import OptionKeywords, Options, Request
from mosaic.context.copies import without_outdated_copies
from mosaic.context.state_holder import StateHolder
from mosaic.errors import MosaicError
from mosaic.lenses import LensLike
from mosaic.values import checks
from mosaic.values.messages import Content, Message

_REQUEST_PARTS = ("system", "question", "tools", "tool_choice", "response_format")


class CompileKeywords(OptionKeywords, total=False):
    """Every keyword of `ContextManager.compile` but `limit`: the options, and the parts of one request."""

    system: str | None
    question: Message | Content | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: Any
    response_format: Any


class _Prepared(NamedTuple):
    """A prompt that was compiled ahead, and what it was compiled from."""

    state: ChatState
    request: Request
    prompt: Prompt
    other_chats: object
    """The version of the user's other chats, if it quotes them."""
    memories: object
    """The user's stored memories, which are another object after each change."""


class RequestMethods(StateHolder):
    """Compiling and preparing a context's requests."""

    _prepared: _Prepared | None = None

    def compile(
        self, lens: LensLike | None = None, *, limit: int | None = None, **keywords: Unpack[CompileKeywords]
    ) -> Prompt:
        """Build the request for one model call: what the lens selects, cut to fit the limit.

        This calls no model and changes nothing in the chat. The system text, tool schemas, static slots, pinned
        messages, the question and the newest tool call are required, and are never dropped. The rest gives way as the
        limit shrinks: transient slots, then old tool results, then the oldest exchanges and the lowest-ranked chunks.

        Of the `keywords`, `system`, `question`, `tools` and `response_format` describe this one request. Those from
        `reserve` on are the options, which every adapter takes too.

        Args:
            lens: What the request may see: a `Lens`, or a dict with the keys of `define_lens`. The default is
                everything but internal slots.
            limit: The tokens that the request may use, tool schemas and framing included. It is required. 8,000 is a
                good start for a chat, and 32,000 for an agent.
            system: System text. The chat's own leading system messages follow it.
            question: A question that is not stored yet, as text, content blocks or a user `Message`. It is sent last,
                and is not added to the chat.
            tools: Tool schemas, such as OpenAI's. They are counted; send them as the prompt's `tools`.
            tool_choice: The `tool_choice` that you will send. With `select_tools`, a tool that it names is offered.
            response_format: The reply's schema, as a dict or a pydantic class. It is counted; sending it is up to you.
            reserve: The tokens of `limit` to leave free for the reply. The default is 0.
            model: The model's name, such as "claude-sonnet-4-5". It decides how tokens are counted, and which
                provider's rules the request follows. By default tokens are counted as for gpt-4o.
            counter: Your own way to count, in place of the model's: a function from text to a number of tokens, a
                tiktoken encoding, a Hugging Face tokenizer or a `MessageCounter`. Make it once and reuse it, since
                counts are cached for each counter.
            shares: A section's least and greatest share of the room that the required parts leave, such as
                `{"knowledge": (0.2, 0.4)}`. The sections are "history", "knowledge", "state" (transient slots) and
                "other chats". For "earlier", "recall", "summary" and "steps", which come out of history's share, only
                the greatest counts. The user's "memories" have up to a fifth by default. A section takes no more than
                it needs.
            recall: Whether to quote old messages that no longer fit but bear on the question. The default is `True`.
                "user" also searches the other chats of this chat's user, in a store.
            embed: How to search by meaning. By default, built-in vectors are used beside words, and `False` turns them
                off. An embedding model replaces them: one of LangChain, LlamaIndex or sentence-transformers, or a
                function from a list of texts to their vectors. With a model, call `prepare` first.
            summarizer: A model that keeps a running summary of what no longer fits: a chat model of either framework,
                or a function from a request's text to the summary. Call `prepare` first.
            keep_results: The names of tools whose results must stay. The latest result of each distinct call is then
                required, so name only tools with small results.
            excerpts: Whether a chunk of knowledge that does not fit may give its best paragraphs. The default is
                `True`. With `False`, each chunk is sent whole or not at all.
            select_tools: Whether to offer only the tools that the chat is likely to need, and `find_tools`, which
                loads the others. By default `compile` does not, and an adapter does if the schemas would take over
                half of the limit.
            timezone: The user's time zone, for the dates that the request shows: a name such as "Europe/Oslo", a
                `ZoneInfo`, or a `Slot` that holds a name, so that each chat or user can have its own. The default
                is UTC.

        Returns:
            A `Prompt`. Send its `to_openai()` or its `messages`. Its `report` says what was cut, and why.

        Raises:
            BudgetError: The required parts alone do not fit.
            ConflictError: This is a store's open turn, and its chat or user has been erased since it began.
            InputError: `limit` is missing, or an argument is unknown or not usable.
        """
        request = self._request(lens, limit, keywords)
        return self._take_prepared(request) or self._compile(request)

    def prepare(
        self, lens: LensLike | None = None, *, limit: int | None = None, **keywords: Unpack[CompileKeywords]
    ) -> None:
        """Call `embed` and `summarizer` as far as the same `compile` call needs them, and store what they give.

        With neither option there is nothing to do. If one of the models fails, the `mosaic.prepare` logger warns, and
        `compile` goes on with search by words or with the old summary.

        Args:
            lens: The lens that `compile` will get.
            limit: The limit that `compile` will get.
            **keywords: The rest of what `compile` will get, which explains them: `system`, `question`, `tools`,
                `response_format` and the options.

        Raises:
            BudgetError: A model was given, and the required parts alone do not fit.
            InputError: An argument is unknown or not usable.
        """
        finish(self._prepare(blocking, self._request(lens, limit, keywords)))

    async def aprepare(
        self, lens: LensLike | None = None, *, limit: int | None = None, **keywords: Unpack[CompileKeywords]
    ) -> None:
        """The async form of `prepare`: call `embed` and `summarizer` as far as the same `compile` call needs them.

        It also does in threads whatever would stall the event loop in `compile`: reading a store, and counting,
        indexing and cutting much text. Call it straight before each `compile` in async code.

        Args:
            lens: The lens that `compile` will get.
            limit: The limit that `compile` will get.
            **keywords: The rest of what `compile` will get, which explains them: `system`, `question`, `tools`,
                `response_format` and the options.

        Raises:
            BudgetError: A model was given, and the required parts alone do not fit.
            InputError: An argument is unknown or not usable.
        """
        request = self._request(lens, limit, keywords)
        is_slow = await self._warm_up(awaiting, request.options.model, lambda: request, request.question)
        await self._prepare(awaiting, request)
        if is_slow:
            await in_thread(self._compile_ahead)(request)
            await self._read_ahead(request)  # compiling may have taken longer than the last read is trusted

    def record_usage(self, prompt: Prompt, input_tokens: int) -> None:
        """Correct this chat's token estimates for a model, from what its provider reported. Adapters do this for you.

        Nothing is learned from a prompt that was compiled with a `counter` or with no `model`, from one with media or
        the provider's own tools, or from an implausible figure.

        Args:
            prompt: The prompt that was sent.
            input_tokens: The input tokens that the provider reported for it, cached ones included.
        """
        checks.whole_number("input_tokens", input_tokens)
        for change in prompt._learned_from(self._state, input_tokens):
            self._apply(change)

    def past_report(self, turn: int | None = None) -> Report:
        """The report of an earlier request, rebuilt from the record that was stored with its reply.

        Adapters store that record. With `compile` alone, add the reply with `metadata=prompt.record`.

        Args:
            turn: The turn whose last request to report on. By default, the latest reply that has a record.

        Raises:
            InputError: No such reply has a record.
        """
        from mosaic.compiler.reporting.record import past_report

        if turn is not None:
            checks.whole_number("turn", turn)
        return past_report(self._state.messages, turn)

    def _request(self, lens: LensLike | None, limit: int | None, keywords: Mapping[str, Any]) -> Request:
        """Check the arguments of `compile`, and sort them into options and the parts of this one request."""
        options = dict(checks.known_keys("options", keywords, CompileKeywords.__annotations__))
        parts = {name: options.pop(name) for name in _REQUEST_PARTS if name in options}
        if self._repeated_question and parts.get("question") is None:
            parts["question"] = self._repeated_question.to_ask_again(self._state)
        return Request.of(self._declare_lens(lens), Options(limit, **options), **parts)

    def _compile(self, request: Request) -> Prompt:
        from mosaic.compiler.layout import compile_prompt

        if self._store_link:
            self._store_link.check()
        state = self._state
        if request.options.recall == "user":
            state = without_outdated_copies(state)
        return compile_prompt(state, request)

    def _compile_ahead(self, request: Request) -> None:
        """Compile for the `compile` call that is about to follow, which raises any error itself."""
        state = self._state
        version = self._version_of_other_chats(request)
        memories = self._stored_memories()
        with suppress(MosaicError):
            prompt = self._compile(request)
            self._prepared = _Prepared(
                state, request._replace(tools=deepcopy(request.tools)), prompt, version, memories
            )

    def _take_prepared(self, request: Request) -> Prompt | None:
        """The prompt that `aprepare` has compiled, if nothing that it depends on has changed since."""
        prepared = self._prepared
        self._prepared = None
        if prepared is None or prepared.state is not self._state or prepared.request != request:
            return None
        if prepared.other_chats != self._version_of_other_chats(request):
            return None
        if self._store_link:
            self._store_link.check()
        if prepared.memories is not self._stored_memories():
            return None
        return prepared.prompt

    def _stored_memories(self) -> object:
        memories = self._state.memories
        return memories.link.stored if memories else None

    def _version_of_other_chats(self, request: Request) -> object:
        other_chats = self._state.other_chats
        return other_chats.version() if other_chats and request.options.recall == "user" else None

    async def _warm_up(
        self, io: Io, model: str | None, request: Callable[[], Request], question: Message | None = None
    ) -> bool:
        """For an async caller, count and index much new text in a thread. Return whether to compile in one too.

        `request` is a function, since making the request may load the model's vocabulary, which is slow too.
        """
        if io is not awaiting:
            return False
        from mosaic.compiler.warming import fill_caches, has_vectors, is_quick, may_need_vectors

        state = self._state
        if is_quick(state, model, question) and (has_vectors() or not may_need_vectors(state, request())):
            return False
        await in_thread(lambda: fill_caches(self._state, request()))()
        return True

    async def _prepare(self, io: Io, request: Request) -> None:
        """Call the models that the request needs. An async caller also reads ahead what compiling needs of a store."""
        link = self._store_link
        if request.options.calls_models:
            from mosaic.preparation.prepare import prepare

            if link:
                await io(link.check, link.acheck)
            await prepare(io, self._state, request, self._apply)
        if io is awaiting:
            await self._read_ahead(request)

    async def _read_ahead(self, request: Request) -> None:
        other_chats = self._state.other_chats
        if other_chats and request.options.recall == "user":
            await other_chats.read_ahead()
        if self._store_link:
            await self._store_link.acheck()
