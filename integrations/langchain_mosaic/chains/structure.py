"""Looking into a chain: the steps that it is made of, and the model that a prompt's request will reach."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import (
    ConfigurableFieldSpec,
    Runnable,
    RunnableAssign,
    RunnableBranch,
    RunnableConfig,
    RunnableParallel,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import ensure_config, merge_configs
from langchain_core.runnables.configurable import DynamicRunnable

from langchain_mosaic._compat import chosen_model, is_deferred_model
from langchain_mosaic.calls.models import model_of
from mosaic.adapters import Model
from mosaic.calls.model import UNKNOWN_MODEL

Step = Runnable[Any, Any]


class StandIn(Step):
    """A step that takes the place of `original` in a chain, and describes itself as that step.

    For each call, `running(config)` is a context manager that gives the step and the config to run.
    """

    def __init__(self, original: Step, running: Any = None) -> None:
        self.original = original
        self._running = running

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


def leaves(step: Step) -> Iterator[Step]:
    """Yield the prompts, models and other steps that a chain is made of, in order."""
    step = unwrapped(step)
    children = _children(step)
    if not children:
        yield step
    for child in children:
        yield from leaves(child)


def has_step_named(step: Step, name: str, kind: type) -> bool:
    """Whether the chain has a step of this kind that was given this run name."""
    step = unwrapped(step)
    if isinstance(step, RunnableBindingBase) and step.config.get("run_name") == name and isinstance(step.bound, kind):
        return True
    return any(has_step_named(child, name, kind) for child in _children(step))


def model_after(steps: Sequence[Step], config: RunnableConfig | None, keywords: Mapping[str, Any]) -> Model:
    """Return the first model of `steps`, with what is bound to it. It is unknown if another prompt comes first.

    `config` chooses among configurable models. Without it, the running step's config does.
    """
    if not steps:
        return UNKNOWN_MODEL
    step = unwrapped(steps[0])
    if isinstance(step, BasePromptTemplate):
        return UNKNOWN_MODEL
    if isinstance(step, BaseLanguageModel):
        return model_of(step, keywords)
    if is_configurable(step):
        choice, config = chosen_step(step, config)
        return model_after([choice, *steps[1:]], config, keywords)
    if isinstance(step, RunnableBindingBase):
        if step.config:
            config = merge_configs(step.config, ensure_config(config))
        keywords = {**step.kwargs, **keywords}
    children = _children(step)
    if not children:  # the keywords were for this step, and do not reach the next
        keywords = {}
    return model_after([*children, *steps[1:]], config, keywords)


def first_step(step: Step) -> Step:
    """Return the innermost step that alone is given the chain's input."""
    step = unwrapped(step)
    if isinstance(step, RunnableParallel | RunnableAssign | RunnableBranch):
        return step
    children = _children(step)
    return first_step(children[0]) if children else step


def is_model(step: Step) -> bool:
    return isinstance(step, BaseLanguageModel) or is_deferred_model(step)


def unwrapped(step: Step) -> Step:
    """Return the step that a stand-in stands for, or any other step as it is."""
    while isinstance(step, StandIn):
        step = step.original
    return step


def is_configurable(step: Step) -> bool:
    """Whether the config of each call chooses the step, or its fields."""
    return isinstance(step, DynamicRunnable) or is_deferred_model(step)


def chosen_step(configurable: Step, config: RunnableConfig | None) -> tuple[Step, RunnableConfig | None]:
    """Return the step that the config chooses, and the config to run it with."""
    if isinstance(configurable, DynamicRunnable):
        return configurable.prepare(config)
    return chosen_model(configurable, config), config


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
