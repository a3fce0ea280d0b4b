"""Prompt templates that compile the chat into their request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn, Unpack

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
from langchain_mosaic.chains.rewiring import rewired
from langchain_mosaic.chains.structure import Step, model_after
from langchain_mosaic.prompts.formatting import TemplateFilling
from langchain_mosaic.prompts.variables import HISTORY_KEYS, input_variable, placeholders_of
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
    """A template that formats its stock form once, and has the compiler put the chat into the result."""

    settings: SkipValidation[Settings] = Field(default=Settings(), exclude=True, repr=False)

    def format_messages(self, **kwargs: Any) -> list[BaseMessage]:
        """Compile the chat into this template.

        Args:
            **kwargs: The values of the variables that the chat does not fill.

        Returns:
            The request, within the limit.

        Raises:
            BudgetError: The template's own text, the question and what else is required do not fit.
            KeyError: A variable has no value.
        """
        return finish(self._messages(blocking, kwargs))

    async def aformat_messages(self, **kwargs: Any) -> list[BaseMessage]:
        """Return what `format_messages` does, without blocking the event loop."""
        return await self._messages(awaiting, kwargs)

    async def _messages(self, io: Io, given: dict[str, Any]) -> list[BaseMessage]:
        filling = TemplateFilling(self.stock(), given, _run_under(self.settings))
        stock = filling.template
        values = filling.values
        formatted = await io(partial(stock.format_prompt, **values), partial(stock.aformat_prompt, **values))
        call = await filling.call(formatted).fit(io, self._model())
        return FittedMessages(call)

    def format_prompt(self, **kwargs: Any) -> ChatPromptValue:
        """Return the messages of `format_messages` as a prompt value, which a model takes."""
        return _prompt_value(self.format_messages(**kwargs))

    async def aformat_prompt(self, **kwargs: Any) -> ChatPromptValue:
        """Return what `format_prompt` does, without blocking the event loop."""
        return _prompt_value(await self.aformat_messages(**kwargs))

    def stock(self) -> BasePromptTemplate[Any]:
        """Return the template alone, with no chat and no budget."""
        raise NotImplementedError

    def _model(self) -> Model:
        return UNKNOWN_MODEL

    def _validate_input(self, inner_input: Any) -> dict[str, Any]:
        """Put a lone value under its variable. Missing variables are found later, once the chat has filled its own."""
        if isinstance(inner_input, dict):
            return inner_input
        run = _run_under(self.settings)
        key = input_variable(self.stock(), run.lens, run.history_key) or run.input_key or INPUT_KEY
        return {key: inner_input}


class BudgetedPrompt(_Compiling):
    """Any template at its place in a chain, where it knows the model that follows."""

    template: SkipValidation[BasePromptTemplate[Any]]
    following: SkipValidation[Sequence[Step]] = Field(exclude=True, repr=False)

    @classmethod
    def of(cls, prompt: BasePromptTemplate[Any], following: Sequence[Step]) -> BudgetedPrompt:
        """Wrap a stock template or one of Mosaic's. `following` are the steps that come after it in its chain."""
        own = _as_mosaic_template(prompt)
        if own:
            prompt = own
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

    History fills its placeholder, knowledge its `{context}`, and the lens's slots the variables of their names. It
    stores no messages. `partial`, `+` and slices keep the lens and the limit.

    Outside `with_memory`, messages that you pass for its history placeholder replace the chat's, and it counts a
    model's tools only if it is piped straight into that model. Nested in an ordinary template, it limits only its own
    part.

    Args:
        messages: The template's messages, as `ChatPromptTemplate` takes them.
        lens: What this prompt sees of the chat. By default it is the chain's lens.
        limit: The most tokens in this prompt's request. By default it is the chain's limit.
        context: The chat to read. By default it is the running turn's.
        template_format: "f-string", "mustache" or "jinja2".
        **keywords: The fields of `ChatPromptTemplate`, such as `partial_variables`; and `model`, `reserve`,
            `summarizer`, `embed` and the other options of `ContextManager.compile`, which override the chain's.

    Raises:
        InputError: An option is unknown or faulty, or a template among `messages` has other settings.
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
        if limit is not None:
            keywords.setdefault("reserve", 0)  # the chain's reserve is a part of the chain's limit, not of this one
        own = Settings.of(context, lens, limit, keywords)
        flat = _flattened(ChatPromptTemplate(messages, template_format=template_format))
        fields["settings"] = _agreed([fields.get("settings", own), *flat.settings])
        fields["partial_variables"] = {**flat.partials, **fields.get("partial_variables", {})}
        ChatPromptTemplate.__init__(self, flat.parts, **fields)
        self.messages = _BudgetedParts(self.messages)
        filled = {*HISTORY_KEYS, *placeholders_of(self)[:1], *(self.lens or EVERYTHING).slots}
        self.input_variables = [name for name in self.input_variables if name not in filled]

    @property
    def lens(self) -> Lens | None:
        """The template's own lens, or None if it takes the chain's."""
        return None if self.settings.lens is EVERYTHING else self.settings.lens

    @property
    def limit(self) -> int | None:
        """The template's own limit, or None if it takes the chain's."""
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
        """Make a template from a list of messages.

        Args:
            messages: The template's messages, as `ChatPromptTemplate` takes them.
            lens: What this prompt sees of the chat. By default it is the chain's lens.
            limit: The most tokens in this prompt's request. By default it is the chain's limit.
            context: The chat to read. By default it is the running turn's.
            template_format: "f-string", "mustache" or "jinja2".
            **options: `model`, `reserve`, `summarizer`, `embed` and the other options of `ContextManager.compile`.

        Returns:
            The template.

        Raises:
            InputError: An option is unknown or faulty, or a template among `messages` has other settings.
        """
        return cls(messages, template_format=template_format, lens=lens, limit=limit, context=context, **options)

    @classmethod
    def from_template(cls, template: str, **keywords: Any) -> MosaicPromptTemplate:
        """Make a template of one user message.

        Args:
            template: The message's text, with its variables.
            **keywords: `lens`, `limit`, `context` and the other arguments of the class.

        Returns:
            The template.
        """
        return cls([("human", template)], **keywords)

    @classmethod
    def is_lc_serializable(cls) -> bool:
        """Return False, since a template that LangChain has saved and loaded would have lost its budget."""
        return False

    def stock(self) -> ChatPromptTemplate:
        """Return a plain `ChatPromptTemplate` of the same messages, with no chat and no budget."""
        return ChatPromptTemplate(list(self.messages), partial_variables=dict(self.partial_variables))

    def partial(self, **kwargs: Any) -> MosaicPromptTemplate:
        """Fill some of the variables ahead of time.

        Args:
            **kwargs: Each variable's value, or a function that returns it.

        Returns:
            A new template with the same lens, limit and options.
        """
        return self._like(self.messages, kwargs)

    def __add__(self, other: Any) -> MosaicPromptTemplate:
        if isinstance(other, str):
            other = [("human", other)]
        return self._like([*self.messages, *_as_list(other)], {})

    def __radd__(self, other: Any) -> MosaicPromptTemplate:
        return self._like([*_as_list(other), *self.messages], {})

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._like(self.messages[index], {})
        return self.messages[index]

    def __or__(self, other: Any) -> Any:
        return self.pipe(other)

    def pipe(self, *others: Any, name: str | None = None) -> Any:
        """Chain the template to later steps, as `|` does.

        The template learns its model here, so that the limit covers bound tools outside `with_memory` too.

        Args:
            *others: The steps that follow, such as a model and a parser.
            name: The name of the chain in traces.

        Returns:
            The chain.
        """
        return rewired(RunnableSequence(self, *others, name=name), _budget_own)

    def _like(self, messages: Sequence[Any], partials: Mapping[str, Any]) -> MosaicPromptTemplate:
        """Return a template of other messages, or with more partial variables, and with this one's settings."""
        kept = {name: getattr(self, name) for name in ("settings", "name", "tags", "metadata")}
        return type(self)(messages, partial_variables={**self.partial_variables, **partials}, **kept)


class _BudgetedParts(list[Any]):
    """A Mosaic template's list of messages, which refuses to become part of a stock template."""

    def __radd__(self, other: object) -> NoReturn:
        """`message + template` makes a stock template of these parts, and never asks the template itself."""
        raise InputError(
            "Adding a MosaicPromptTemplate to a message would lose its lens and limit. "
            "Put the message in a list: [message] + template."
        )


def _as_list(parts: Any) -> Sequence[Any]:
    return parts if isinstance(parts, list | tuple) else [parts]


def settings_of(prompt: BasePromptTemplate[Any]) -> Settings | None:
    """Return the settings of a Mosaic template, or of one inside the prompt. A stock template has None."""
    own = _as_mosaic_template(prompt)
    return own.settings if own else None


def _run_under(own: Settings) -> ActiveRun:
    """Return the running call, or else a new one, with a template's own settings over the chain's."""
    run = run_on(own.context)
    if run is None:
        run = ActiveRun(context_for_query(own.context), lens_in(ensure_config(), EVERYTHING), Options())
    if own.lens is EVERYTHING and not own.given:
        return run
    both = own.over(Settings(None, run.lens, run.options))
    return replace(run, lens=both.lens, options=both.options)


def _budget_own(prompt: BasePromptTemplate[Any], following: Sequence[Step]) -> Step:
    return BudgetedPrompt.of(prompt, following) if settings_of(prompt) else prompt


def _as_mosaic_template(prompt: BasePromptTemplate[Any]) -> _Compiling | None:
    """Return the prompt if it is Mosaic's. A stock one that contains one of Mosaic's comes wholly under its budget."""
    if isinstance(prompt, _Compiling):
        return prompt
    if isinstance(prompt, ChatPromptTemplate) and _flattened(prompt).settings:
        return MosaicPromptTemplate([prompt])
    return None


class _Flattened(NamedTuple):
    """A template with the templates inside it spelled out."""

    parts: list[Any]
    partials: dict[str, Any]
    settings: list[Settings]
    """The settings of each Mosaic template among them."""


def _flattened(template: ChatPromptTemplate) -> _Flattened:
    flat = _Flattened([], {}, [])
    if isinstance(template, MosaicPromptTemplate):
        flat.settings.append(template.settings)
    for part in template.messages:
        if isinstance(part, ChatPromptTemplate):
            inner = _flattened(part)
            flat.parts.extend(inner.parts)
            flat.partials.update(inner.partials)
            flat.settings.extend(inner.settings)
        else:
            flat.parts.append(part)
    flat.partials.update(template.partial_variables)
    return flat


def _agreed(all_settings: Sequence[Settings]) -> Settings:
    """Return the settings that all the templates share, apart from those that set nothing."""
    given = [settings for settings in all_settings if settings != Settings()]
    if any(settings != given[0] for settings in given):
        raise InputError("These templates have different lenses, limits or options. Give them to one template only.")
    return given[0] if given else Settings()


def _prompt_value(messages: list[BaseMessage]) -> ChatPromptValue:
    """Wrap the messages without validation, which would copy the list and so lose its call."""
    if isinstance(messages, FittedMessages) and messages.call.text_template and len(messages) == 1:
        return _TextValue.model_construct(messages=messages)
    return ChatPromptValue.model_construct(messages=messages)


class _TextValue(ChatPromptValue):
    """A text template's result. A completion model gets its text with no speaker's name before it."""

    def to_string(self) -> str:
        return str(self.messages[0].text)
