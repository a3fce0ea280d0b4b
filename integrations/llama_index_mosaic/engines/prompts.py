"""Templates as the frame of a request, and a template that brings in the chat within a budget."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, Unpack

from llama_index.core.base.llms.base import BaseLLM
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.llms import LLM
from llama_index.core.prompts import BasePromptTemplate, PromptTemplate, SelectorPromptTemplate
from llama_index.core.types import BaseOutputParser
from pydantic import PrivateAttr

from llama_index_mosaic._compat import added_text
from llama_index_mosaic.conversion.messages import all_to_send, from_llama_index
from llama_index_mosaic.engines.queries import lens_for_query
from llama_index_mosaic.knowledge import DEFAULT_SOURCE, is_node
from llama_index_mosaic.models import Rendering, model_of, with_default_limit
from mosaic import ContextManager, InputError, KnowledgeChunk, Lens, Message, Prompt
from mosaic.adapters import (
    KNOWLEDGE_MARK,
    Frame,
    LensLike,
    ModelCall,
    OptionKeywords,
    Settings,
    blocking,
    context_for_query,
    finish,
)
from mosaic.calls.retrieval import swap_knowledge
from mosaic.calls.templating import counted_as_text, slot_variables, tokens_of
from mosaic.lenses import EVERYTHING
from mosaic.turns.questions import open_question, question_in
from mosaic.turns.working_copies import draft_of
from mosaic.values import checks
from mosaic.values.messages import with_text

_NOT_GIVEN: Any = object()

QUESTION_VARIABLE = "query_str"
KNOWLEDGE_VARIABLES = ("context_str", "context_msg")  # refine templates use the second


class MosaicPromptTemplate(BasePromptTemplate):
    """A template that brings in the chat, within a limit: history before its question, knowledge in `{context_str}`.

    A variable that is named after one of the lens's slots gets that slot's value. It adds no messages to the chat.

    To use it in a query engine, call `update_prompts({"response_synthesizer:text_qa_template": template})`.
    LlamaIndex's own synthesizers still split nodes that pass the model's window over several calls, and their
    `source_nodes` list every node. A template formats synchronously, so its `embed` and `summarizer` block an event
    loop.

    Args:
        template: The text or the LlamaIndex template to wrap. Its question is `{query_str}`.
        context: The chat to read. By default, the running turn's, or else an empty one.
        lens: What a request may hold. By default, everything.
        limit: The tokens that a request may use. By default, the window of the model that formats it, or 30,000.
        output_parser: A parser to use in place of the wrapped template's.
        **options: `reserve`, `model`, `counter`, `recall` and the other options of `ContextManager.compile`.

    Raises:
        InputError: If an argument is not valid.
    """

    _inner: BasePromptTemplate = PrivateAttr()
    _settings: Settings = PrivateAttr()

    def __init__(
        self,
        template: str | BasePromptTemplate,
        context: ContextManager | None = None,
        lens: LensLike | None = None,
        *,
        limit: int | None = None,
        output_parser: BaseOutputParser | None = None,
        **options: Unpack[OptionKeywords],
    ) -> None:
        inner = as_template(template)
        super().__init__(
            metadata=dict(inner.metadata),
            template_vars=inner.template_vars,
            kwargs={},
            output_parser=output_parser or inner.output_parser,
            template_var_mappings=inner.template_var_mappings,
            function_mappings=inner.function_mappings,
        )
        self.kwargs = dict(inner.kwargs)
        self._inner = inner
        self._settings = Settings.of(context, lens, limit, options)

    @property
    def template(self) -> str:
        """The text of the wrapped template."""
        return self.get_template()

    def get_template(self, llm: BaseLLM | None = None) -> str:
        """Return the text of the wrapped template, as it would be chosen for `llm`."""
        return self._inner.get_template(llm)

    def partial_format(self, **kwargs: Any) -> Self:
        """Return a copy in which the variables in `kwargs` are filled in."""
        return self.model_copy(update={"kwargs": {**self.kwargs, **kwargs}})

    def format(
        self,
        llm: BaseLLM | None = _NOT_GIVEN,
        messages_to_prompt: Callable[[Sequence[ChatMessage]], str] | None = None,
        completion_to_prompt: Callable[[str], str] | None = None,
        **kwargs: Any,
    ) -> str:
        """Compile the request as one text.

        Args:
            llm: The model that it is for, which gives the counter and the default limit.
            messages_to_prompt: How the model wants a chat written.
            completion_to_prompt: How the model wants a lone question written.
            **kwargs: The template's variables.

        Returns:
            The text, within the limit.

        Raises:
            BudgetError: If what is required does not fit.
            InputError: If a variable names an internal slot, or one that the lens does not select.
        """
        if self._is_being_measured(llm, kwargs):
            return self._plain().format(**kwargs)
        rendering = Rendering(messages_to_prompt, completion_to_prompt or str)
        return rendering(self._compile(llm, kwargs, rendering).messages)

    def format_messages(self, llm: BaseLLM | None = _NOT_GIVEN, **kwargs: Any) -> list[ChatMessage]:
        """Compile the request as a list of messages. `format` explains the arguments and the errors."""
        if self._is_being_measured(llm, kwargs):
            return self._plain().format_messages(**kwargs)
        return all_to_send(self._compile(llm, kwargs, None).messages)

    def _plain(self) -> BasePromptTemplate:
        """The wrapped template, with this one's variables and output parser."""
        return self._inner.model_copy(update={"kwargs": self.kwargs, "output_parser": self.output_parser})

    def _is_being_measured(self, llm: object, variables: dict[str, Any]) -> bool:
        """A stock synthesizer sizes a template with `llm=None` and blank variables, and splits its nodes to suit.

        History gives way to nodes, so it must not count there. A faulty template is reported at this point, since
        later the synthesizer would turn the error into "Empty Response".
        """
        if llm is not None or not any(variables.get(name) == "" for name in self._knowledge_variables()):
            return False
        frame_of(self._plain(), None, context_for_query(self._settings.context), self._settings.lens, None, {})
        return True

    def _knowledge_variables(self) -> list[str]:
        aliases = self.template_var_mappings or {}
        return [*KNOWLEDGE_VARIABLES, *(aliases[name] for name in KNOWLEDGE_VARIABLES if name in aliases)]

    def _compile(self, llm: object, kwargs: dict[str, Any], rendering: Rendering | None) -> Prompt:
        model = llm if isinstance(llm, LLM) else None
        given = self._settings.options
        if model:
            options = model_of(model).complete(given)
            held_back = tokens_of(added_text(model), options)
        else:
            options = with_default_limit(given, given.limit)
            held_back = 0
        variables = {**self.kwargs, **kwargs}
        context = context_for_query(self._settings.context)
        lens = self._settings.lens
        if QUESTION_VARIABLE in variables:
            lens = lens_for_query(lens, context)
        with draft_of(context) as draft:
            passages = [variables[name] for name in KNOWLEDGE_VARIABLES if variables.get(name)]
            if passages:
                lens = _take_text(draft, passages[0], lens)
            question = self._question(draft, variables)
            frame = frame_of(self._plain(), model, draft, lens, question, variables)
            if question is None and frame.question:
                question = Message("user", frame.question.content.replace(KNOWLEDGE_MARK, ""))
            if rendering:
                options = counted_as_text(options, rendering)
            frame = replace(frame, held_back=held_back)
            call = ModelCall(draft, lens, options, question=question, frame=frame)
            return finish(call.fit(blocking)).prompt

    def _question(self, context: ContextManager, variables: dict[str, Any]) -> Message | None:
        if QUESTION_VARIABLE in variables:
            return question_in(context, Message("user", str(variables[QUESTION_VARIABLE])))
        return open_question(context) if QUESTION_VARIABLE in self.template_vars else None


def _take_text(draft: ContextManager, passages: Any, lens: Lens) -> Lens:
    """Make knowledge of the text that an engine joined its nodes into, and give the lens to compile with.

    Chunks that the context already has are recognized in it, and keep their scores. The rest has no score or source
    for a lens to judge, so it is always selected.
    """
    text = "\n\n".join(map(str, passages)) if isinstance(passages, list | tuple) else str(passages)
    rest = f"\n\n{text}\n\n"
    found = set()
    for chunk in draft.get_knowledge():
        passage = f"\n\n{chunk.content.strip()}\n\n"
        if passage in rest:
            rest = rest.replace(passage, "\n\n")
            found.add(id(chunk))
    swap_knowledge(draft, lambda chunk: is_node(chunk) and id(chunk) not in found)
    if not rest.strip():
        return lens
    selected = set(map(id, draft.through(lens).knowledge))
    swap_knowledge(
        draft, lambda chunk: id(chunk) not in selected, [KnowledgeChunk(rest.strip(), source=DEFAULT_SOURCE)]
    )
    return replace(lens, knowledge=EVERYTHING.knowledge)


def as_template(template: str | BasePromptTemplate) -> BasePromptTemplate:
    """A text or a template, as a template."""
    if not isinstance(template, str | BasePromptTemplate):
        raise InputError(f"A template must be a string or a LlamaIndex prompt template. Got {checks.brief(template)}.")
    return PromptTemplate(template) if isinstance(template, str) else template


def frame_of(
    template: BasePromptTemplate,
    llm: LLM | None,
    context: ContextManager,
    lens: Lens,
    question: Message | None,
    variables: Mapping[str, Any],
) -> Frame:
    """A template's messages as a frame. Its last user message is the question, so history goes before that."""
    if isinstance(template, SelectorPromptTemplate):
        template = template.select(llm)
    given = {**variables, **dict.fromkeys(KNOWLEDGE_VARIABLES, KNOWLEDGE_MARK)}
    asked = lens.messages.clip(question) if question else None
    if asked:
        given[QUESTION_VARIABLE] = asked.content
    slots = slot_variables(context, lens, _unfilled(template, given))
    texts = {variable: text for variable, (_, text) in slots.items()}
    messages = from_llama_index(template.format_messages(llm=llm, **texts, **given))
    shown = [name for name, _ in slots.values()]
    place = max((index for index, message in enumerate(messages) if message.role == "user"), default=None)
    if place is None:
        return Frame(messages, slots_shown=shown)
    worded = messages[place]
    is_unchanged = asked is not None and worded.content == asked.content and not worded.blocks
    if asked and asked.blocks and not worded.blocks:  # a stored question keeps its attachments
        worded = with_text(asked, worded.content)
    return Frame(messages[:place], None if is_unchanged else worded, messages[place + 1 :], shown)


def _unfilled(template: BasePromptTemplate, given: Mapping[str, Any]) -> list[str]:
    """The template's variables that nothing has given a value."""
    aliases = template.template_var_mappings or {}
    filled = {aliases.get(name, name) for name in (*given, *template.kwargs, *(template.function_mappings or ()))}
    return [name for name in template.template_vars if name not in filled]
