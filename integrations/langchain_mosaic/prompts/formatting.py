"""Formatting a user's template once, with marks for what the compiler fills in."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, ChatMessage, HumanMessage
from langchain_core.prompt_values import PromptValue
from langchain_core.prompts import (
    BasePromptTemplate,
    ChatPromptTemplate,
    HumanMessagePromptTemplate,
    MessagesPlaceholder,
)

from langchain_mosaic._compat import check_variables
from langchain_mosaic.calls.finding import ChainCall
from langchain_mosaic.calls.runs import INPUT_KEY, ActiveRun
from langchain_mosaic.conversion.documents import add_documents
from langchain_mosaic.conversion.messages import as_messages, from_langchain, read_message, read_wording
from langchain_mosaic.prompts.variables import (
    KNOWLEDGE_KEY,
    SCRATCHPAD,
    has_logic,
    history_variable,
    input_variable,
    placeholders_of,
)
from mosaic import InputError, Message
from mosaic.adapters import KNOWLEDGE_MARK, Frame
from mosaic.calls.retrieval import require_knowledge
from mosaic.calls.templating import HISTORY_MARK, TextTemplate, slot_variables
from mosaic.compiler.wire.repair import merged
from mosaic.turns.questions import open_question, question_in
from mosaic.turns.syncing import clear_messages
from mosaic.values import blocks
from mosaic.values.messages import with_text

_DIVIDER = ChatMessage(role="divider", content="")
"""Put into a template where history goes, to tell its formatted messages before that place from those after."""


class TemplateFilling:
    """One use of a template: format `template` with `values`, and give the result to `call`."""

    def __init__(self, template: BasePromptTemplate[Any], given: Mapping[str, Any], run: ActiveRun) -> None:
        self._run = run
        self._history = history_variable(template, run.history_key, given)
        # Outside `with_memory` a caller may bring the history itself, as a graph's node does.
        placeholder = self._history or "messages"
        if run.question is None and placeholder in placeholders_of(template) and given.get(placeholder):
            self._run = _with_messages(run, given[placeholder])
            self._history = placeholder

        self._slots_shown: list[str] = []
        self.values = dict(given)
        self._fill_knowledge(template)
        self._fill_slots(template)
        self._input = self._input_variable(template)
        self._question = self._find_question()
        self._clipped_question = run.lens.messages.clip(self._question) if self._question else None
        self._fill_chat(template)
        check_variables(template, self.values)
        self.template = self._with_divider(template) if isinstance(template, ChatPromptTemplate) else template

    def call(self, formatted: PromptValue) -> ChainCall:
        """Return the model call that puts the chat into the formatted template."""
        messages = formatted.to_messages()
        divide = next((index for index, message in enumerate(messages) if message is _DIVIDER), 0)
        worded = [read_wording(message) for message in messages if message is not _DIVIDER]
        while divide < len(worded) and worded[divide].role == "system":
            divide += 1
        frame = self._run.framed(self._frame(worded[:divide], worded[divide:]))
        if any(HISTORY_MARK in message.content for message in worded):
            return self._call_with_transcript(frame)
        return self._call_with(frame)

    def _call_with(self, frame: Frame) -> ChainCall:
        run = self._run
        return ChainCall(run.context, run.lens, run.options, frame=frame, question=self._question)

    def _call_with_transcript(self, frame: Frame) -> ChainCall:
        """Return the call for a template that takes history as text. All its wording is counted as one message."""
        whole = list(frame.before)
        if question := frame.question or self._clipped_question:
            whole.append(question)
        whole.extend(frame.after)
        as_one = merged([Message("user", message.blocks or message.content) for message in whole])
        call = self._call_with(replace(frame, before=(), question=as_one, after=(), question_follows=True))
        call.text_template = TextTemplate(whole)
        return call

    def _fill_knowledge(self, template: BasePromptTemplate[Any]) -> None:
        """Mark where knowledge goes. Given Documents become knowledge, so that each can give way. Given text stays."""
        given = self.values.get(KNOWLEDGE_KEY)
        if KNOWLEDGE_KEY not in template.input_variables or KNOWLEDGE_KEY in (self._history, *self._run.lens.slots):
            return
        if isinstance(given, list) and all(isinstance(item, Document) for item in given) and not has_logic(template):
            require_knowledge(self._run.lens)
            add_documents(self._run.context, KNOWLEDGE_KEY, given)
        elif given is not None:
            return
        self.values[KNOWLEDGE_KEY] = KNOWLEDGE_MARK

    def _fill_slots(self, template: BasePromptTemplate[Any]) -> None:
        """Fill the variables that nothing else does from the slots of their names."""
        taken = (*self.values, self._history, self._run.input_key, *placeholders_of(template))
        wanted = [name for name in template.input_variables if name not in taken]
        if not wanted:
            return
        for variable, (slot, text) in slot_variables(self._run.context, self._run.lens, wanted).items():
            self.values[variable] = text
            self._slots_shown.append(slot)

    def _input_variable(self, template: BasePromptTemplate[Any]) -> str | None:
        """Return the variable that holds the question: the input key, or one that a step has copied the question to."""
        run = self._run
        variables = [*template.input_variables, *template.optional_variables]
        if run.question is None:
            return self._input_variable_outside_a_chain(variables)
        copies = [name for name in variables if _is_text(self.values.get(name), run.question.content)]
        for name in (run.input_key, *copies, INPUT_KEY):
            if name in variables:
                return name
        # An input that is a list of messages, and no dict, has been put under the template's only free variable.
        only = input_variable(template, run.lens, run.history_key)
        if run.input_key is None and only in placeholders_of(template) and self.values.get(only or ""):
            return only
        return None

    def _input_variable_outside_a_chain(self, variables: list[str]) -> str | None:
        """Return the variable with a usual name, or else the only one given, unless the chat has an open question."""
        for name in (INPUT_KEY, "question"):
            if name in variables:
                return name
        given = [name for name in variables if name in self.values and self.values[name] is not KNOWLEDGE_MARK]
        candidates = [name for name in given if name not in (self._history, SCRATCHPAD)]
        if len(candidates) == 1 and not open_question(self._run.context):
            return candidates[0]
        return None

    def _find_question(self) -> Message | None:
        run = self._run
        if run.question is not None:
            return run.question
        given = self.values.get(self._input or "")
        if given is None:
            return open_question(run.context)
        if isinstance(given, BaseMessage):
            given = [given]
        elif not isinstance(given, list):
            given = [str(given)]
        if len(given) != 1:
            raise InputError(f"{{{self._input}}} must be one message. Add the others to the chat, or use with_memory.")
        return question_in(run.context, read_message(as_messages(given)[0]))

    def _fill_chat(self, template: BasePromptTemplate[Any]) -> None:
        """Give the question's and the history's variables their values. Placeholders stay empty, for the compiler."""
        placeholders = placeholders_of(template)
        values = self.values
        question = self._question
        clipped = self._clipped_question
        if question and clipped and clipped is not question:
            values |= {name: clipped.content for name in values if _is_text(values[name], question.content)}
        if self._input in placeholders:
            values[self._input] = []
        elif self._input and clipped and not isinstance(values.get(self._input), str):
            values[self._input] = clipped.content
        if self._history:
            values[self._history] = [] if self._history in placeholders else HISTORY_MARK

    def _with_divider(self, template: ChatPromptTemplate) -> ChatPromptTemplate:
        """Return the template with the divider before its question: the user messages that the input stands among."""
        parts = template.messages
        from_user = [index for index, part in enumerate(parts) if _is_from_user(part)]
        with_input = [index for index in from_user if self._input in getattr(parts[index], "input_variables", ())]
        for_chat = [index for index, part in enumerate(parts) if _is_placeholder(part, self._history, self._input)]
        after_chat = [index for index in from_user if not for_chat or index > for_chat[-1]]
        scratchpads = [index for index, part in enumerate(parts) if _is_placeholder(part, SCRATCHPAD)]
        best_places = with_input or after_chat or for_chat or scratchpads or [len(parts)]
        place = best_places[-1]
        while place in from_user and place - 1 in from_user:
            place -= 1
        return template.model_copy(update={"messages": [*parts[:place], _DIVIDER, *parts[place:]]})

    def _frame(self, before: list[Message], rest: list[Message]) -> Frame:
        """Sort the template's messages into those before history, its wording of the question, and those after."""
        asked = self._clipped_question
        from_user = list(takewhile(lambda message: message.role == "user", rest))
        question = merged(from_user) if from_user else None
        following = rest[len(from_user) :]
        if question and asked:
            if asked.content in question.content or self._has_input(question):
                question = _as_question(question, asked)
            else:  # an instruction, which follows the question
                question = None
                following = rest
        system = [message for message in following if message.role == "system"]
        after = [message for message in following if message.role != "system"]
        return Frame([*before, *system], question, after, self._slots_shown)

    def _has_input(self, worded: Message) -> bool:
        """Whether a message has the input variable's text, which a step may have rewritten from the question."""
        given = self.values.get(self._input or "")
        return isinstance(given, str) and given in worded.content


def _with_messages(run: ActiveRun, messages: Any) -> ActiveRun:
    """Return the run on a copy of its chat, whose messages are replaced by the given ones."""
    context = copy.deepcopy(run.context)
    clear_messages(context)
    context.add_messages(from_langchain(messages))
    return replace(run, context=context)


def _as_question(worded: Message, asked: Message) -> Message | None:
    """Return the template's wording with the user's attachments, or None if the template adds nothing."""
    if not worded.blocks:
        if worded.content == asked.content:
            return None
        return with_text(asked, worded.content)
    attachments = [block for block in asked.blocks if blocks.kind_of(block) != "text"]
    return asked.replace(content=[*worded.blocks, *attachments])


def _is_text(value: object, text: str) -> bool:
    return isinstance(value, str) and value == text


def _is_placeholder(part: object, *names: str | None) -> bool:
    return isinstance(part, MessagesPlaceholder) and part.variable_name in names


def _is_from_user(part: object) -> bool:
    return isinstance(part, HumanMessage | HumanMessagePromptTemplate) or getattr(part, "role", "") in ("human", "user")
