"""`with_limit`: a chat model whose every request fits a limit."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar, Unpack, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.runnables import Runnable, RunnableConfig, RunnableParallel, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from langchain_mosaic._compat import asks_for_a_summary, combined_output
from langchain_mosaic.calls.finding import ChainCall, LimitedCall
from langchain_mosaic.calls.list_call import ListCall
from langchain_mosaic.calls.list_stream import ListStream
from langchain_mosaic.calls.models import call_behind, model_of
from langchain_mosaic.calls.tracing import with_figures
from langchain_mosaic.chains.structure import StandIn, Step, chosen_step, is_configurable, leaves
from mosaic import BudgetError, InputError
from mosaic.adapters import Io, LensLike, OptionKeywords, Settings, awaiting, blocking, finish
from mosaic.calls.lists.limited import Limited, limit_settings, limited
from mosaic.calls.lists.long_question import shorter_question
from mosaic.lenses import EVERYTHING
from mosaic.values import checks

R = TypeVar("R", bound=Runnable[Any, Any])


def with_limit(
    llm: R, *, limit: int | None = None, lens: LensLike | None = None, **options: Unpack[OptionKeywords]
) -> R:
    """Give a chat model a limit, so that every list of messages that it is called with is fitted first.

    The list is the whole chat, as for `mosaic.fit`: it is not changed, and nothing is stored. Bound tools and a
    response format are counted. A request that the provider refuses as too long is sent once more, smaller.
    Of tools that would take over half of the limit, the likely ones are sent, and the model can load the others.

    A question is never cut, except the text that summarization middleware sends, which loses its middle if it is over
    the limit. A direct `stream_events(version="v3")` is fitted, but gets no second try, no `find_tools`, and teaches no
    usage.

    Under `with_memory` or `MosaicMiddleware`, the request is fitted once, by them, to the smaller of the two limits.
    Where they leave `model`, `counter` and `select_tools` open, they take them from here. Other options are theirs.

    Args:
        llm: A chat model. It may have tools, structured output, retries, fallbacks or configurable fields already.
        limit: The tokens that a request may use. By default, the model's window, less room for its reply.
        lens: Which messages a request may see. By default, all.
        **options: `reserve`, `model`, `counter`, `recall` and the other options of `ContextManager.compile`.

    Returns:
        A model that stands wherever `llm` does, and is an instance of its class. `llm` itself stays without a limit.
        A call raises `BudgetError` if the system text, the tools and the question alone do not fit.

    Raises:
        InputError: `llm` has no chat model in it, or an option is unknown or not usable.
    """
    settings = limit_settings(limit, lens, options)
    result = _with_settings(llm, settings) if isinstance(llm, Runnable) else llm
    if result is llm:
        raise InputError(
            f"with_limit takes a chat model, such as ChatOpenAI(...) or init_chat_model(name). Got {checks.brief(llm)}."
        )
    return cast(R, result)


def _with_settings(step: Step, settings: Settings) -> Step:
    """A copy of a step with a limit on each chat model in it, or the step itself if it has none."""
    inner = partial(_with_settings, settings=settings)
    if isinstance(step, BaseChatModel):
        return limited(step, LimitedChatModel, settings)
    if isinstance(step, _LimitedChoice):
        return _LimitedChoice(step.original, settings)
    if is_configurable(step):
        return _LimitedChoice(step, settings)
    if not any(isinstance(leaf, BaseChatModel) or is_configurable(leaf) for leaf in leaves(step)):
        return step
    if isinstance(step, RunnableBindingBase):
        return step.model_copy(update={"bound": inner(step.bound)})
    if isinstance(step, RunnableWithFallbacks):
        return step.model_copy(update={"runnable": inner(step.runnable), "fallbacks": list(map(inner, step.fallbacks))})
    if isinstance(step, RunnableSequence):
        return RunnableSequence(*map(inner, step.steps), name=step.name)
    if isinstance(step, RunnableParallel):
        return RunnableParallel({name: inner(branch) for name, branch in step.steps__.items()})
    raise InputError(f"with_limit cannot reach the model inside a {type(step).__name__}. Put it on the model itself.")


class LimitedChatModel(Limited):
    """The methods by which a chat model is sent messages. All its others, such as `bind_tools`, lead to these."""

    __slots__ = ()

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return finish(self._invoke(blocking, self.unlimited.invoke, input, config, kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._invoke(awaiting, self.unlimited.ainvoke, input, config, kwargs)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        call = finish(self._fitted(blocking, input, kwargs))
        stream = ListStream(call)
        while not stream.is_finished:
            for chunk in call.stream(partial(self._send, call, self.unlimited.stream, config, kwargs)):
                yield from stream.take(chunk)
            yield from stream.end()

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        call = await self._fitted(awaiting, input, kwargs)
        stream = ListStream(call)
        while not stream.is_finished:
            async for chunk in call.astream(partial(self._send, call, self.unlimited.astream, config, kwargs)):
                for ready in stream.take(chunk):
                    yield ready
            for ready in stream.end():
                yield ready

    def stream_events(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if kwargs.get("version") != "v3":  # the older versions go through `stream`
            return super().stream_events(input, config, **kwargs)  # type: ignore[misc]
        call = finish(self._fitted(blocking, input, kwargs, searches=False))
        return self._send(call, self.unlimited.stream_events, config, kwargs)

    def astream_events(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if kwargs.get("version") != "v3":
            return super().astream_events(input, config, **kwargs)  # type: ignore[misc]

        async def opened() -> Any:
            call = await self._fitted(awaiting, input, kwargs, searches=False)
            return await self._send(call, self.unlimited.astream_events, config, kwargs)

        return opened()

    def generate(self, messages: list[list[BaseMessage]], *args: Any, **kwargs: Any) -> LLMResult:
        return finish(self._generate_each(blocking, self.unlimited.generate, messages, args, kwargs))

    async def agenerate(self, messages: list[list[BaseMessage]], *args: Any, **kwargs: Any) -> LLMResult:
        return await self._generate_each(awaiting, self.unlimited.agenerate, messages, args, kwargs)

    def configurable_fields(self, **kwargs: Any) -> Step:
        """The stock method makes a new model for each config, which would have no limit."""
        return _with_settings(self.unlimited.configurable_fields(**kwargs), self.mosaic_settings)

    async def _fitted(self, io: Io, input: Any, keywords: Mapping[str, Any], *, searches: bool = True) -> LimitedCall:
        call = call_behind(input)
        if searches and isinstance(call, ChainCall) and self._can_send(call, keywords):
            return call
        return await ListCall.fitted(io, input, self.unlimited, keywords, self.mosaic_settings, searches=searches)

    def _can_send(self, call: ChainCall, keywords: Mapping[str, Any]) -> bool:
        """Whether a chain has fitted its call for this model and these tools, so that it needs no second fit."""
        if call.text_template or self.mosaic_settings.lens is not EVERYTHING:
            return False
        has_all_tools = len(keywords.get("tools") or ()) == len(call.model.tools)
        return has_all_tools and call.model == model_of(cast(BaseChatModel, self), keywords)

    async def _fitted_or_cut(
        self, io: Io, input: Any, config: RunnableConfig | None, keywords: Mapping[str, Any]
    ) -> LimitedCall:
        """A summarizing middleware writes a chat into one text that is sized for the model's window, not for the limit.

        deepagents always has one, and an error there would end every long run. So that text loses its middle.
        """
        while True:
            try:
                return await self._fitted(io, input, keywords)
            except BudgetError as error:
                if not (isinstance(input, str) and asks_for_a_summary(config)):
                    raise
                input = shorter_question(input, error)

    async def _invoke(
        self, io: Io, method: Callable[..., Any], input: Any, config: RunnableConfig | None, keywords: dict[str, Any]
    ) -> Any:
        call = await self._fitted_or_cut(io, input, config, keywords)
        send = partial(self._send, call, method, config, keywords)
        while True:
            reply = await call.send(lambda: io(send, send))
            if not call.goes_on_after(reply):
                return call.with_searches(reply)

    def _send(
        self, call: LimitedCall, method: Callable[..., Any], config: RunnableConfig | None, keywords: dict[str, Any]
    ) -> Any:
        """Send the call's present request by one of the model's methods."""
        keywords = call.keywords_for(keywords)
        messages, extra = call.request_to(self.unlimited, keywords)
        request = ChatPromptValue.model_construct(messages=messages)  # a list would be converted again
        return method(request, with_figures(config, call.prompt), **keywords | extra)

    async def _generate_each(
        self, io: Io, method: Callable[..., Any], lists: list[list[BaseMessage]], args: Any, keywords: dict[str, Any]
    ) -> LLMResult:
        """Each list is a request of its own, which may need its own keywords and its own second try."""

        def send(call: LimitedCall) -> Any:
            own = call.keywords_for(keywords)
            messages, extra = call.request_to(self.unlimited, own)
            return method([messages], *args, **own | extra)

        results: list[LLMResult] = []
        for messages in lists:
            call = await self._fitted(io, messages, keywords)
            while True:
                result = await call.send(partial(io, send, send, call))
                reply = cast(ChatGeneration, result.generations[0][0]).message
                if not call.goes_on_after(reply):
                    break
            call.with_searches(reply)
            results.append(result)
        return LLMResult(
            generations=[generations for result in results for generations in result.generations],
            llm_output=combined_output(self.unlimited, [result.llm_output for result in results]),
            run=[run for result in results for run in result.run or ()] or None,
        )


class _LimitedChoice(StandIn):
    """A model that each call's config chooses, and that gets its limit once it is chosen."""

    def __init__(self, original: Step, settings: Settings) -> None:
        super().__init__(original, self._chosen)
        self._settings = settings

    def bind_tools(self, *args: Any, **kwargs: Any) -> Step:
        return _with_settings(cast(Any, self.original).bind_tools(*args, **kwargs), self._settings)

    def with_structured_output(self, *args: Any, **kwargs: Any) -> Step:
        return _with_settings(cast(Any, self.original).with_structured_output(*args, **kwargs), self._settings)

    def _chosen(self, config: RunnableConfig | None) -> nullcontext[tuple[Step, RunnableConfig | None]]:
        step, config = chosen_step(self.original, config)
        return nullcontext((_with_settings(step, self._settings), config))
