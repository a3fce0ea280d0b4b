"""Looking into a chain, and making a copy whose prompts and models are stand-ins that take part in the budget."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import AIMessage
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import (
    ConfigurableFieldSpec,
    Runnable,
    RunnableAssign,
    RunnableBranch,
    RunnableConfig,
    RunnableLambda,
    RunnableParallel,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import ensure_config, merge_configs
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.runnables.retry import RunnableRetry

from langchain_mosaic._compat import DOCUMENT_STUFFING, chosen_model, is_deferred_model
from langchain_mosaic.calls.models import FittedMessages, LangChainCall, model_of
from langchain_mosaic.calls.runs import current_run, entered
from langchain_mosaic.calls.tracing import with_figures
from langchain_mosaic.chains.exchange import joined
from langchain_mosaic.prompts.formatting import KNOWLEDGE_KEY, has_logic
from mosaic.adapters import Model, blocking, finish
from mosaic.calls.model import UNKNOWN_MODEL
from mosaic.turns.working_copies import parallel_step, undone_on_error

Step = Runnable[Any, Any]

Budget = Callable[[BasePromptTemplate[Any], Sequence[Step]], Step]
"""From a prompt and the steps after it, to the step that takes its place."""


class StandIn(Step):
    """A step that describes itself as `original`. For each call, `running` gives the step and config to run."""

    def __init__(self, original: Step, running: Any = None) -> None:
        self.original, self._running = original, running

    @property
    def InputType(self) -> Any:
        return self.original.InputType

    @property
    def OutputType(self) -> Any:
        return self.original.OutputType

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return self.original.config_specs

    def get_name(self, suffix: str | None = None, *, name: str | None = None) -> str:
        return self.original.get_name(suffix, name=name)

    def get_output_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.original.get_output_schema(config)

    def __repr__(self) -> str:
        return repr(self.original)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with self._running(config) as (step, config):
            return step.invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with self._running(config) as (step, config):
            return await step.ainvoke(input, config, **kwargs)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        with self._running(config) as (step, config):
            yield from step.stream(input, config, **kwargs)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        with self._running(config) as (step, config):
            async for chunk in step.astream(input, config, **kwargs):
                yield chunk


class FittedModel(StandIn):
    """A model, which gets a request that was fitted to it, and one smaller request if that overflows."""

    original: BaseLanguageModel[Any]

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        call, send = self._sending(self.original.invoke, input, config, kwargs)
        return _answered(call, finish(call.send(partial(blocking, send, None))) if call else send())

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        call, send = self._sending(self.original.ainvoke, input, config, kwargs)
        return _answered(call, await (call.send(send) if call else send()))

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        (call, send), chunks = self._sending(self.original.stream, input, config, kwargs), []
        for chunk in call.stream(send) if call else send():
            chunks.append(chunk)
            yield chunk
        _answered(call, joined(chunks))

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        (call, send), chunks = self._sending(self.original.astream, input, config, kwargs), []
        async for chunk in call.astream(send) if call else send():
            chunks.append(chunk)
            yield chunk
        _answered(call, joined(chunks))

    def _sending(
        self, method: Callable[..., Any], given: Any, config: RunnableConfig | None, keywords: dict[str, Any]
    ) -> tuple[LangChainCall | None, Callable[[], Any]]:
        """The fitted call, unless a step after the prompt has made its own request, and a function that sends it."""
        messages = given.messages if isinstance(given, ChatPromptValue) else given
        if not (isinstance(messages, FittedMessages) and messages == messages.original):
            return None, partial(method, given, config, **keywords)
        call = messages.call
        call.refit(model_of(self.original, keywords))

        def send() -> Any:
            traced = with_figures(config, call.prompt)
            if call.text_template:
                is_text = len(call.messages) == 1 and isinstance(call.messages[0].content, str)
                return method(call.messages[0].text if is_text else call.messages, traced, **keywords)
            marked, extra = call.request_to(self.original, keywords)
            # A list would be converted again.
            return method(ChatPromptValue.model_construct(messages=marked), traced, **keywords | extra)

        return call, send


@contextmanager
def _attempt(step: Step, config: RunnableConfig | None) -> Iterator[tuple[Step, RunnableConfig | None]]:
    """One try of a retried chain, or of one with fallbacks. If it fails, its writes are undone."""
    with undone_on_error(run.context) if (run := current_run()) else nullcontext():
        yield step, config


@contextmanager
def _attempt_beside_others(step: Step, config: RunnableConfig | None) -> Iterator[tuple[Step, RunnableConfig | None]]:
    """The same while other branches write too: the try has a copy of the chat, whose changes land if it succeeds."""
    with ExitStack() as stack:
        if run := current_run():
            stack.enter_context(entered(replace(run, context=stack.enter_context(parallel_step(run.context)))))
        yield step, config


def _answered(call: LangChainCall | None, reply: Any) -> Any:
    if call:
        call.learn_from(reply)
    if (run := current_run()) and isinstance(reply, AIMessage):
        run.replies.append(reply)
    return reply


def rewired(step: Step, budget: Budget, following: Sequence[Step] = (), *, alone: bool = True) -> Step:
    """A copy of a step that takes part in the budget. `alone` says that no other branch runs meanwhile."""

    def inner(child: Step, after: Sequence[Step] = following, alone: bool = alone) -> Step:
        return rewired(child, budget, after, alone=alone)

    def attempt(child: Step) -> Step:
        copy = inner(child)
        if alone or isinstance(step, RunnableRetry):
            return StandIn(copy, partial(_attempt if alone else _attempt_beside_others, copy))
        return copy

    def chosen(config: RunnableConfig | None) -> object:  # it can be rewired only once the config has chosen it
        choice, config = _choice(step, config)
        return nullcontext((inner(choice), config))

    step = _unwrapped(step)
    changes: dict[str, Any]
    if isinstance(step, BasePromptTemplate):
        return budget(step, following)
    if isinstance(step, BaseLanguageModel):
        return FittedModel(step)
    if _is_configurable(step):
        return StandIn(step, chosen)
    if (format_documents := _document_formatter(step)) and _takes_documents(following, budget):
        return RunnableLambda(partial(_as_documents, format_documents), name=DOCUMENT_STUFFING)
    if isinstance(step, RunnableSequence):
        steps = step.steps
        first, *middle, last = [inner(child, [*steps[index + 1 :], *following]) for index, child in enumerate(steps)]
        changes = {"first": first, "middle": middle, "last": last}
    elif isinstance(step, RunnableBindingBase):
        changes = {"bound": attempt(step.bound) if isinstance(step, RunnableRetry) else inner(step.bound)}
    elif isinstance(step, RunnableWithFallbacks):
        changes = {"runnable": attempt(step.runnable), "fallbacks": list(map(attempt, step.fallbacks))}
    elif isinstance(step, RunnableParallel):
        changes = {
            "steps__": {
                key: inner(child, (), alone=alone and len(step.steps__) == 1) for key, child in step.steps__.items()
            }
        }
    elif isinstance(step, RunnableAssign):
        changes = {"mapper": inner(step.mapper)}
    elif isinstance(step, RunnableBranch):
        changes = {"branches": [(test, inner(child)) for test, child in step.branches], "default": inner(step.default)}
    else:
        return step
    return step.model_copy(update=changes)


def leaves(step: Step) -> Iterator[Step]:
    """The prompts, models and other steps that a chain is made of, in order."""
    children = _children(step := _unwrapped(step))
    if not children:
        yield step
    for child in children:
        yield from leaves(child)


def has_step_named(step: Step, name: str, kind: type) -> bool:
    step = _unwrapped(step)
    if isinstance(step, RunnableBindingBase) and step.config.get("run_name") == name and isinstance(step.bound, kind):
        return True
    return any(has_step_named(child, name, kind) for child in _children(step))


def _document_formatter(step: Step) -> Step | None:
    """The function by which a stuff-documents chain makes one text of its `context`, if this is that step."""
    is_stuffing = isinstance(step, RunnableBindingBase) and step.config.get("run_name") == DOCUMENT_STUFFING
    assign = getattr(step, "bound", None) if is_stuffing else None
    return assign.mapper.steps__.get(KNOWLEDGE_KEY) if isinstance(assign, RunnableAssign) else None


def _takes_documents(following: Sequence[Step], budget: Budget) -> bool:
    prompt = following[0] if following else None
    return (
        isinstance(prompt, BasePromptTemplate) and not has_logic(prompt) and budget(prompt, following[1:]) is not prompt
    )


def _as_documents(formatter: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Each document as the chain would word it, and still apart, so that they can give way one by one."""
    worded = [(document, formatter.func({KNOWLEDGE_KEY: [document]})) for document in given[KNOWLEDGE_KEY]]
    return {**given, KNOWLEDGE_KEY: [document.model_copy(update={"page_content": text}) for document, text in worded]}


def model_after(steps: Sequence[Step], config: RunnableConfig | None, keywords: Mapping[str, Any]) -> Model:
    """The first model of `steps`, with what is bound to it, unless another prompt comes first.

    Without `config`, the running step's chooses among configurable models.
    """
    if not steps or isinstance(step := _unwrapped(steps[0]), BasePromptTemplate):
        return UNKNOWN_MODEL
    if isinstance(step, BaseLanguageModel):
        return model_of(step, keywords)
    if _is_configurable(step):
        choice, config = _choice(step, config)
        return model_after([choice, *steps[1:]], config, keywords)
    if isinstance(step, RunnableBindingBase):
        config = merge_configs(step.config, ensure_config(config)) if step.config else config
        keywords = {**step.kwargs, **keywords}
    children = _children(step)
    return model_after([*children, *steps[1:]], config, keywords if children else {})


def first_step(step: Step) -> Step:
    """The one that is given the chain's input, and the only one."""
    step = _unwrapped(step)
    children = [] if isinstance(step, RunnableParallel | RunnableAssign | RunnableBranch) else _children(step)
    return first_step(children[0]) if children else step


def is_model(step: Step) -> bool:
    return isinstance(step, BaseLanguageModel) or is_deferred_model(step)


def _children(step: Step) -> list[Step]:
    if isinstance(step, RunnableSequence):
        return step.steps
    if isinstance(step, RunnableBindingBase):
        return [step.bound]
    if isinstance(step, RunnableWithFallbacks):
        return list(step.runnables)
    if isinstance(step, RunnableParallel):
        return list(step.steps__.values())
    if isinstance(step, RunnableAssign):
        return [step.mapper]
    if isinstance(step, RunnableBranch):
        return [*(child for _, child in step.branches), step.default]
    if isinstance(step, DynamicRunnable):
        others = vars(step).get("alternatives", {}).values()
        return [step.default, *(other for other in others if isinstance(other, Runnable))]
    return []


def _unwrapped(step: Step) -> Step:
    while isinstance(step, StandIn):
        step = step.original
    return step


def _is_configurable(step: Step) -> bool:
    return isinstance(step, DynamicRunnable) or is_deferred_model(step)


def _choice(step: Any, config: RunnableConfig | None) -> tuple[Step, RunnableConfig | None]:
    return step.prepare(config) if isinstance(step, DynamicRunnable) else (chosen_model(step, config), config)
