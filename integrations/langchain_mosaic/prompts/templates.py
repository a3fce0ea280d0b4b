"""Prompt templates that compile the chat into their request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NoReturn, Unpack

from langchain_core.messages import BaseMessage
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.prompts import BaseChatPromptTemplate, BasePromptTemplate, ChatPromptTemplate
from langchain_core.prompts.chat import MessageLikeRepresentation
from langchain_core.prompts.string import PromptTemplateFormat
from langchain_core.runnables import RunnableSequence, ensure_config
from pydantic import Field, SkipValidation

from langchain_mosaic._compat import traced_form
from langchain_mosaic.calls.models import FittedMessages
from langchain_mosaic.calls.runs import INPUT_KEY, ActiveRun, lens_in, run_on
from langchain_mosaic.chains.rewiring import Step, model_after, rewired
from langchain_mosaic.prompts.formatting import HISTORY_KEYS, TemplateFilling, input_variable, placeholders_of
from mosaic import ContextManager, InputError, Lens
from mosaic.adapters import (
    Io,
    LensLike,
    Model,
    OptionKeywords,
    Options,
    Settings,
    awaiting,
    blocking,
    context_for_query,
    finish,
)
from mosaic.calls.model import UNKNOWN_MODEL
from mosaic.lenses import EVERYTHING


class _Compiling(BaseChatPromptTemplate):
    settings: SkipValidation[Settings] = Field(default=Settings(), exclude=True, repr=False)

    def format_messages(self, **kwargs: Any) -> list[BaseMessage]:
        return finish(self._messages(blocking, kwargs))

    async def aformat_messages(self, **kwargs: Any) -> list[BaseMessage]:
        return await self._messages(awaiting, kwargs)

    async def _messages(self, io: Io, given: dict[str, Any]) -> list[BaseMessage]:
        filling = TemplateFilling(self.stock(), given, _run_under(self.settings))
        stock, values = filling.template, filling.values
        formatted = await io(partial(stock.format_prompt, **values), partial(stock.aformat_prompt, **values))
        return FittedMessages(await filling.call(formatted).fit(io, self._model()))

    def format_prompt(self, **kwargs: Any) -> ChatPromptValue:
        return _prompt_value(self.format_messages(**kwargs))

    async def aformat_prompt(self, **kwargs: Any) -> ChatPromptValue:
        return _prompt_value(await self.aformat_messages(**kwargs))

    def stock(self) -> BasePromptTemplate[Any]:
        """The template alone, with no chat and no budget."""
        raise NotImplementedError

    def _model(self) -> Model:
        return UNKNOWN_MODEL

    def _validate_input(self, inner_input: Any) -> dict[str, Any]:
        """Missing variables are found later, once the chat has filled in its own."""
        if isinstance(inner_input, dict):
            return inner_input
        run = _run_under(self.settings)
        return {input_variable(self.stock(), run.lens, run.history_key) or run.input_key or INPUT_KEY: inner_input}


class BudgetedPrompt(_Compiling):
    """Any template at its place in a chain, where it knows the model that follows."""

    template: SkipValidation[BasePromptTemplate[Any]]
    following: SkipValidation[Sequence[Step]] = Field(exclude=True, repr=False)

    @classmethod
    def of(cls, prompt: BasePromptTemplate[Any], following: Sequence[Step]) -> BudgetedPrompt:
        prompt = prompt if isinstance(prompt, _Compiling) else _lifted(prompt) or prompt
        own = prompt if isinstance(prompt, _Compiling) else None
        return cls(
            template=own.stock() if own else prompt,
            settings=own.settings if own else Settings(),
            following=following,
            name=prompt.get_name(),
            input_variables=prompt.input_variables,
            tags=prompt.tags,
            metadata=prompt.metadata,
        )

    @cached_property
    def _serialized(self) -> dict[str, Any]:
        return traced_form(self.template)

    def stock(self) -> BasePromptTemplate[Any]:
        return self.template

    def pretty_repr(self, html: bool = False) -> str:
        return self.template.pretty_repr(html) if hasattr(self.template, "pretty_repr") else repr(self.template)

    def _model(self) -> Model:
        return model_after(self.following, None, {})


class MosaicPromptTemplate(_Compiling, ChatPromptTemplate):
    """A chat prompt that compiles the running turn's chat through its own lens, within its own limit.

    History fills its placeholder, knowledge its `{context}`, and the lens's slots the variables of their names.
    """

    def __init__(
        self,
        messages: Sequence[MessageLikeRepresentation],
        *,
        lens: LensLike | None = None,
        limit: int | None = None,
        context: ContextManager | None = None,
        template_format: PromptTemplateFormat = "f-string",
        **keywords: Any,
    ) -> None:
        fields = {name: keywords.pop(name) for name in type(self).model_fields if name in keywords}
        own = Settings.of(context, lens, limit, keywords if limit is None else {"reserve": 0, **keywords})
        stock = ChatPromptTemplate(messages, template_format=template_format)
        parts, partials, all_settings = _flattened(stock)
        fields["settings"] = _agreed([fields.get("settings", own), *all_settings])
        fields["partial_variables"] = {**partials, **fields.get("partial_variables", {})}
        ChatPromptTemplate.__init__(self, parts, **fields)
        self.messages = _BudgetedParts(self.messages)
        filled = {*HISTORY_KEYS, *placeholders_of(self)[:1], *(self.lens or EVERYTHING).slots}
        self.input_variables = [name for name in self.input_variables if name not in filled]

    @property
    def lens(self) -> Lens | None:
        """None if it takes the chain's."""
        return None if self.settings.lens is EVERYTHING else self.settings.lens

    @property
    def limit(self) -> int | None:
        """None if it takes the chain's."""
        return self.settings.options.limit

    @classmethod
    def from_messages(
        cls,
        messages: Sequence[MessageLikeRepresentation],
        template_format: PromptTemplateFormat = "f-string",
        *,
        lens: LensLike | None = None,
        limit: int | None = None,
        context: ContextManager | None = None,
        **options: Unpack[OptionKeywords],
    ) -> MosaicPromptTemplate:
        """Without `context` it reads the running turn. Without `lens` or `limit` it takes the chain's."""
        return cls(messages, template_format=template_format, lens=lens, limit=limit, context=context, **options)

    @classmethod
    def from_template(cls, template: str, **keywords: Any) -> MosaicPromptTemplate:
        return cls([("human", template)], **keywords)

    @classmethod
    def is_lc_serializable(cls) -> bool:
        """Loading it back would lose the budget."""
        return False

    def stock(self) -> ChatPromptTemplate:
        return ChatPromptTemplate(list(self.messages), partial_variables=dict(self.partial_variables))

    def partial(self, **kwargs: Any) -> MosaicPromptTemplate:
        return self._like(self.messages, kwargs)

    def __add__(self, other: Any) -> MosaicPromptTemplate:
        more = [("human", other)] if isinstance(other, str) else other if isinstance(other, list | tuple) else [other]
        return self._like([*self.messages, *more], {})

    def __radd__(self, other: Any) -> MosaicPromptTemplate:
        return self._like([*(other if isinstance(other, list | tuple) else [other]), *self.messages], {})

    def __getitem__(self, index: Any) -> Any:
        return self._like(self.messages[index], {}) if isinstance(index, slice) else self.messages[index]

    def __or__(self, other: Any) -> Any:
        return self.pipe(other)

    def pipe(self, *others: Any, name: str | None = None) -> Any:
        """The template learns its model here, so that the limit covers bound tools outside `with_memory` too."""
        return rewired(RunnableSequence(self, *others, name=name), _budget_own)

    def _like(self, messages: Sequence[Any], partials: Mapping[str, Any]) -> MosaicPromptTemplate:
        kept = {name: getattr(self, name) for name in ("settings", "name", "tags", "metadata")}
        return type(self)(messages, partial_variables={**self.partial_variables, **partials}, **kept)


class _BudgetedParts(list[Any]):
    def __radd__(self, other: object) -> NoReturn:
        """`message + template` makes a stock template of these parts, and never asks the template itself."""
        raise InputError(
            "Adding a MosaicPromptTemplate to a message would lose its lens and limit. "
            "Put the message in a list: [message] + template."
        )


def settings_of(prompt: BasePromptTemplate[Any]) -> Settings | None:
    """None for a stock template."""
    own = prompt if isinstance(prompt, _Compiling) else _lifted(prompt)
    return own.settings if own else None


def _run_under(own: Settings) -> ActiveRun:
    """The running call, with a template's own settings over the chain's."""
    run = run_on(own.context) or ActiveRun(
        context_for_query(own.context), lens_in(ensure_config(), EVERYTHING), Options()
    )
    if own.lens is EVERYTHING and not own.given:
        return run
    both = own.over(Settings(None, run.lens, run.options))
    return replace(run, lens=both.lens, options=both.options)


def _budget_own(prompt: BasePromptTemplate[Any], following: Sequence[Step]) -> Step:
    return BudgetedPrompt.of(prompt, following) if settings_of(prompt) else prompt


def _lifted(prompt: BasePromptTemplate[Any]) -> MosaicPromptTemplate | None:
    """A stock template with one of Mosaic's inside it, as one whose budget covers it all."""
    nests = isinstance(prompt, ChatPromptTemplate) and _flattened(prompt)[2]
    return MosaicPromptTemplate([prompt]) if nests else None  # type: ignore[list-item]


def _flattened(template: ChatPromptTemplate) -> tuple[list[Any], dict[str, Any], list[Settings]]:
    """The parts and partial variables of the templates inside it too, and the settings of those that are Mosaic's."""
    parts: list[Any] = []
    partials: dict[str, Any] = {}
    all_settings = [template.settings] if isinstance(template, MosaicPromptTemplate) else []
    for part in template.messages:
        inner = _flattened(part) if isinstance(part, ChatPromptTemplate) else ([part], {}, [])
        parts, partials, all_settings = parts + inner[0], partials | inner[1], all_settings + inner[2]
    return parts, partials | dict(template.partial_variables), all_settings


def _agreed(all_settings: Sequence[Settings]) -> Settings:
    given = [settings for settings in all_settings if settings != Settings()]
    if any(settings != given[0] for settings in given):
        raise InputError("These templates have different lenses, limits or options. Give them to one template only.")
    return given[0] if given else Settings()


def _prompt_value(messages: list[BaseMessage]) -> ChatPromptValue:
    """Validation would copy the list, and lose its call."""
    is_text = isinstance(messages, FittedMessages) and messages.call.text_template and len(messages) == 1
    return (_TextValue if is_text else ChatPromptValue).model_construct(messages=messages)


class _TextValue(ChatPromptValue):
    def to_string(self) -> str:
        return str(self.messages[0].text)
