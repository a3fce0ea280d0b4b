"""Making a copy of a chain whose prompts and models are stand-ins that take part in the budget."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import AIMessage
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import (
    RunnableAssign,
    RunnableBranch,
    RunnableConfig,
    RunnableLambda,
    RunnableParallel,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.retry import RunnableRetry

from langchain_mosaic._compat import DOCUMENT_STUFFING
from langchain_mosaic.calls.finding import ChainCall
from langchain_mosaic.calls.models import LangChainCall, call_behind, model_of
from langchain_mosaic.calls.runs import current_run, entered
from langchain_mosaic.calls.tracing import with_figures
from langchain_mosaic.chains.structure import StandIn, Step, chosen_step, is_configurable, unwrapped
from langchain_mosaic.conversion.chunks import joined
from langchain_mosaic.prompts.variables import KNOWLEDGE_KEY, has_logic
from mosaic.adapters import blocking, finish
from mosaic.calls.lists.limited import fitting_once
from mosaic.turns.working_copies import parallel_step, undone_on_error

Budget = Callable[[BasePromptTemplate[Any], Sequence[Step]], Step]
"""From a prompt and the steps after it, to the step that takes its place."""

_END = object()


class FittedModel(StandIn):
    """A model, which gets a request that was fitted to it, and one smaller request if that overflows."""

    original: BaseLanguageModel[Any]

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        call, send = self._sending("invoke", input, config, kwargs)
        if call is None:
            return _answered(None, send())
        return _answered(call, finish(call.send(partial(blocking, send, None))))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        call, send = self._sending("ainvoke", input, config, kwargs)
        if call is None:
            return _answered(None, await send())
        return _answered(call, await call.send(send))

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        call, send = self._sending("stream", input, config, kwargs)
        stream = call.stream(send) if call else send()
        chunks = []
        for chunk in stream:
            chunks.append(chunk)
            yield chunk
        _answered(call, joined(chunks))

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        call, send = self._sending("astream", input, config, kwargs)
        stream = call.astream(send) if call else send()
        chunks = []
        async for chunk in stream:
            chunks.append(chunk)
            yield chunk
        _answered(call, joined(chunks))

    def _sending(
        self, name: str, given: Any, config: RunnableConfig | None, keywords: dict[str, Any]
    ) -> tuple[LangChainCall | None, Callable[[], Any]]:
        """Return the fitted call, and a function that sends its present request through the method `name`.

        The call is None where the input is passed on as it is: if a step after the prompt has made a request of its
        own, or if the request leaves out tools. Then the model has a limit, and answers `find_tools` itself.
        """
        call = call_behind(given)
        if call:
            call.refit(model_of(self.original, keywords))
        if call is None or (isinstance(call, ChainCall) and call.leaves_out_tools):
            return None, partial(getattr(self.original, name), given, config, **keywords)
        method = getattr(fitting_once(self.original), name)

        def send() -> Any:
            traced = with_figures(config, call.prompt)
            if call.text_template:
                if len(call.messages) == 1 and isinstance(call.messages[0].content, str):
                    return method(call.messages[0].text, traced, **keywords)
                return method(call.messages, traced, **keywords)
            marked, extra = call.request_to(self.original, keywords)
            # A list would be converted again.
            return method(ChatPromptValue.model_construct(messages=marked), traced, **keywords | extra)

        return call, send


@contextmanager
def _attempt(step: Step, config: RunnableConfig | None) -> Iterator[tuple[Step, RunnableConfig | None]]:
    """Run one try of a retried chain, or of one with fallbacks. If it fails, its writes are undone."""
    with ExitStack() as stack:
        if run := current_run():
            stack.enter_context(undone_on_error(run.context))
        yield step, config


@contextmanager
def _attempt_beside_others(step: Step, config: RunnableConfig | None) -> Iterator[tuple[Step, RunnableConfig | None]]:
    """Run one try while other branches write too. It has a copy of the chat, whose changes land if it succeeds."""
    with ExitStack() as stack:
        if run := current_run():
            own_copy = stack.enter_context(parallel_step(run.context))
            stack.enter_context(entered(replace(run, context=own_copy)))
        yield step, config


class _BesideOthers(StandIn):
    """One try in a parallel branch. Its stream keeps to one `contextvars.Context`, since its copy of the chat is there.

    `with_fallbacks` would read the first chunk in one context, and the rest in another.
    """

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        context = copy_context()
        chunks: Any = super().stream(input, config, **kwargs)
        try:
            while (chunk := context.run(next, chunks, _END)) is not _END:
                yield chunk
        finally:
            context.run(chunks.close)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        context = copy_context()
        chunks: Any = super().astream(input, config, **kwargs)
        try:
            while (chunk := await asyncio.create_task(anext(chunks, _END), context=context)) is not _END:
                yield chunk
        finally:
            await asyncio.create_task(chunks.aclose(), context=context)


def _answered(call: LangChainCall | None, reply: Any) -> Any:
    """Learn from a model's reply, note it in the running call, and return it."""
    if call:
        call.learn_from(reply)
    run = current_run()
    if run and isinstance(reply, AIMessage):
        run.replies.append(reply)
    return reply


def rewired(step: Step, budget: Budget, following: Sequence[Step] = (), *, alone: bool = True) -> Step:
    """Return a copy of a step that takes part in the budget.

    `budget` replaces each prompt. `following` are the steps after this one, and `alone` says that no other branch runs
    meanwhile.
    """

    def inner(child: Step, after: Sequence[Step] = following, alone: bool = alone) -> Step:
        return rewired(child, budget, after, alone=alone)

    def attempt(child: Step) -> Step:
        copy = inner(child)
        if alone:
            return StandIn(copy, partial(_attempt, copy))
        return _BesideOthers(copy, partial(_attempt_beside_others, copy))

    def chosen(config: RunnableConfig | None) -> object:  # it can be rewired only once the config has chosen it
        choice, config = chosen_step(step, config)
        return nullcontext((inner(choice), config))

    step = unwrapped(step)
    changes: dict[str, Any]
    if isinstance(step, BasePromptTemplate):
        return budget(step, following)
    if isinstance(step, BaseLanguageModel):
        return FittedModel(step)
    if is_configurable(step):
        return StandIn(step, chosen)
    format_documents = _document_formatter(step)
    if format_documents and _takes_documents(following, budget):
        return RunnableLambda(partial(_as_documents, format_documents), name=DOCUMENT_STUFFING)
    if isinstance(step, RunnableSequence):
        steps = step.steps
        first, *middle, last = [inner(child, [*steps[index + 1 :], *following]) for index, child in enumerate(steps)]
        changes = {"first": first, "middle": middle, "last": last}
    elif isinstance(step, RunnableRetry):
        changes = {"bound": attempt(step.bound)}
    elif isinstance(step, RunnableBindingBase):
        changes = {"bound": inner(step.bound)}
    elif isinstance(step, RunnableWithFallbacks):
        changes = {"runnable": attempt(step.runnable), "fallbacks": list(map(attempt, step.fallbacks))}
    elif isinstance(step, RunnableParallel):
        is_only_branch = alone and len(step.steps__) == 1
        changes = {"steps__": {key: inner(child, (), alone=is_only_branch) for key, child in step.steps__.items()}}
    elif isinstance(step, RunnableAssign):
        changes = {"mapper": inner(step.mapper)}
    elif isinstance(step, RunnableBranch):
        changes = {"branches": [(test, inner(child)) for test, child in step.branches], "default": inner(step.default)}
    else:
        return step
    return step.model_copy(update=changes)


def _document_formatter(step: Step) -> Step | None:
    """Return the function by which a stuff-documents chain makes one text of its `context`, if this is that step."""
    if not isinstance(step, RunnableBindingBase) or step.config.get("run_name") != DOCUMENT_STUFFING:
        return None
    if not isinstance(step.bound, RunnableAssign):
        return None
    return step.bound.mapper.steps__.get(KNOWLEDGE_KEY)


def _takes_documents(following: Sequence[Step], budget: Budget) -> bool:
    """Whether the next step is a prompt that gets a budget, and so can take Documents in the place of one text."""
    if not following or not isinstance(following[0], BasePromptTemplate):
        return False
    prompt = following[0]
    return not has_logic(prompt) and budget(prompt, following[1:]) is not prompt


def _as_documents(formatter: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Word each document as the chain would, and keep them apart, so that they can give way one by one."""
    worded = [(document, formatter.func({KNOWLEDGE_KEY: [document]})) for document in given[KNOWLEDGE_KEY]]
    return {**given, KNOWLEDGE_KEY: [document.model_copy(update={"page_content": text}) for document, text in worded]}
