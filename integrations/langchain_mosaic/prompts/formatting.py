"""Formatting a user's template once, with marks for what the compiler fills in."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace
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
from langchain_mosaic.calls.models import LangChainCall
from langchain_mosaic.calls.runs import INPUT_KEY, ActiveRun
from langchain_mosaic.conversion.messages import as_messages, from_langchain, read_message, read_wording
from langchain_mosaic.retrieval.feed import add_documents
from mosaic import InputError, Lens, Message
from mosaic.adapters import KNOWLEDGE_MARK, Frame
from mosaic.calls.retrieval import require_knowledge
from mosaic.calls.templating import HISTORY_MARK, TextTemplate, slot_variables
from mosaic.compiler.wire.repair import merged
from mosaic.turns.questions import open_question, question_in
from mosaic.turns.syncing import clear_messages
from mosaic.values import blocks
from mosaic.values.messages import with_text

_SEAM = ChatMessage(role="seam", content="")

KNOWLEDGE_KEY = "context"
HISTORY_KEYS = ("history", "chat_history")
SCRATCHPAD = "agent_scratchpad"


class TemplateFilling:
    """A template and the values to format it with. Give the result to `call`."""

    def __init__(self, template: BasePromptTemplate[Any], given: Mapping[str, Any], run: ActiveRun) -> None:
        self._history = history_variable(template, run.history_key, given)
        if run.question is None and (name := _given_chat(template, self._history, given)):
            run, self._history = _with_messages(run, given[name]), name
        self._run = run
        self._slots_shown: list[str] = []
        self.values = dict(given)
        self._fill_knowledge(template)
        self._fill_slots(template)
        self._input = self._input_variable(template)
        self._question = self._find_question()
        self._asked = self._question and run.lens.messages.clip(self._question)
        self._fill_chat(template)
        check_variables(template, self.values)
        self.template = self._with_seam(template) if isinstance(template, ChatPromptTemplate) else template

    def call(self, formatted: PromptValue) -> LangChainCall:
        run, messages = self._run, formatted.to_messages()
        seam = next((index for index, message in enumerate(messages) if message is _SEAM), 0)
        worded = [read_wording(message) for message in messages if message is not _SEAM]
        while seam < len(worded) and worded[seam].role == "system":
            seam += 1
        frame = self._frame(worded[:seam], worded[seam:])
        if not any(HISTORY_MARK in message.content for message in worded):
            return LangChainCall(run.context, run.lens, run.options, frame=frame, question=self._question)
        question = frame.question or self._asked
        whole = [*frame.before, *([question] if question else []), *frame.after]
        as_one = merged([Message("user", message.blocks or message.content) for message in whole])
        frame = Frame(question=as_one, slots_shown=self._slots_shown, question_follows=True)
        call = LangChainCall(run.context, run.lens, run.options, frame=frame, question=self._question)
        call.text_template = TextTemplate(whole)
        return call

    def _fill_knowledge(self, template: BasePromptTemplate[Any]) -> None:
        """Documents become knowledge, and are budgeted one by one. Text from the caller is the caller's."""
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
        own = (*self.values, self._history, self._run.input_key, *placeholders_of(template))
        if wanted := [name for name in template.input_variables if name not in own]:
            for variable, (slot, text) in slot_variables(self._run.context, self._run.lens, wanted).items():
                self.values[variable] = text
                self._slots_shown.append(slot)

    def _input_variable(self, template: BasePromptTemplate[Any]) -> str | None:
        """The variable that holds the question: the input key, or one that a step has copied the question to."""
        run, variables = self._run, [*template.input_variables, *template.optional_variables]
        if run.question is None:  # no wrapper has said what the question is
            given = [name for name in variables if name in self.values and self.values[name] is not KNOWLEDGE_MARK]
            others = [name for name in given if name not in (self._history, SCRATCHPAD)]
            lone = others[0] if len(others) == 1 and not open_question(run.context) else None
            return next((name for name in (INPUT_KEY, "question") if name in variables), lone)
        copies = (name for name in variables if _is_text(self.values.get(name), run.question.content))
        return next((name for name in (run.input_key, *copies, INPUT_KEY) if name in variables), None)

    def _find_question(self) -> Message | None:
        run, given = self._run, self.values.get(self._input or "")
        if run.question is not None or given is None:
            return run.question or open_question(run.context)
        listed = given if isinstance(given, list) else [given if isinstance(given, BaseMessage) else str(given)]
        if len(listed) != 1:
            raise InputError(f"{{{self._input}}} must be one message. Add the others to the chat, or use with_memory.")
        return question_in(run.context, read_message(as_messages(listed)[0]))

    def _fill_chat(self, template: BasePromptTemplate[Any]) -> None:
        placeholders, values = placeholders_of(template), self.values
        if self._question and self._asked and self._asked is not self._question:
            values |= {name: self._asked.content for name in values if _is_text(values[name], self._question.content)}
        if self._input in placeholders:
            values[self._input] = []
        elif self._input and self._asked and not isinstance(values.get(self._input), str):
            values[self._input] = self._asked.content
        if self._history:
            values[self._history] = [] if self._history in placeholders else HISTORY_MARK

    def _with_seam(self, template: ChatPromptTemplate) -> ChatPromptTemplate:
        """The template with a mark before its question: the run of user messages that the input stands in."""
        parts = template.messages
        users = [index for index, part in enumerate(parts) if _is_from_user(part)]
        chat = [index for index, part in enumerate(parts) if _fills(part, self._history, self._input)]
        asking = [index for index in users if self._input in getattr(parts[index], "input_variables", ())]
        later = [index for index in users if not chat or index > chat[-1]]
        scratchpads = [index for index, part in enumerate(parts) if _fills(part, SCRATCHPAD)]
        seam = (asking or later or chat or scratchpads or [len(parts)])[-1]
        while seam in users and seam - 1 in users:
            seam -= 1
        return template.model_copy(update={"messages": [*parts[:seam], _SEAM, *parts[seam:]]})

    def _frame(self, before: list[Message], rest: list[Message]) -> Frame:
        count = next((index for index, message in enumerate(rest) if message.role != "user"), len(rest))
        worded, asked = merged(rest[:count]) if count else None, self._asked
        if worded and asked and asked.content not in worded.content and not self._words_question(worded):
            worded, count = None, 0  # an instruction, which follows the question
        before += [message for message in rest[count:] if message.role == "system"]
        after = [message for message in rest[count:] if message.role != "system"]
        question = _as_question(worded, asked) if worded and asked else worded
        return Frame(before, question, after, self._slots_shown)

    def _words_question(self, worded: Message) -> bool:
        """A step may have rewritten the input."""
        given = self.values.get(self._input or "")
        return isinstance(given, str) and given in worded.content


def _given_chat(template: BasePromptTemplate[Any], history: str | None, given: Mapping[str, Any]) -> str | None:
    """Outside `with_memory` a caller may bring the history itself, as a graph's node does."""
    name = history or "messages"
    return name if name in placeholders_of(template) and given.get(name) else None


def _with_messages(run: ActiveRun, messages: Any) -> ActiveRun:
    context = copy.deepcopy(run.context)
    clear_messages(context)
    context.add_messages(from_langchain(messages))
    return replace(run, context=context)


def _as_question(worded: Message, asked: Message) -> Message | None:
    """The template's wording with the user's attachments, or None if the template adds nothing."""
    if not worded.blocks:
        return None if worded.content == asked.content else with_text(asked, worded.content)
    return asked.replace(
        content=[*worded.blocks, *(block for block in asked.blocks if blocks.kind_of(block) != "text")]
    )


def has_logic(template: Any) -> bool:
    """Jinja and Mustache templates may loop over Documents themselves."""
    prompts = [getattr(part, "prompt", part) for part in getattr(template, "messages", [template])]
    parts = [part for prompt in prompts for part in (prompt if isinstance(prompt, list) else [prompt])]
    return any(getattr(part, "template_format", "f-string") != "f-string" for part in parts)


def _is_text(value: object, text: str) -> bool:
    return isinstance(value, str) and value == text


def _fills(part: object, *names: str | None) -> bool:
    return isinstance(part, MessagesPlaceholder) and part.variable_name in names


def _is_from_user(part: object) -> bool:
    return isinstance(part, HumanMessage | HumanMessagePromptTemplate) or getattr(part, "role", "") in ("human", "user")


def placeholders_of(template: BasePromptTemplate[Any]) -> list[str]:
    """Those that history may fill."""
    parts = template.messages if isinstance(template, ChatPromptTemplate) else ()
    names = [part.variable_name for part in parts if isinstance(part, MessagesPlaceholder)]
    return [name for name in names if name != SCRATCHPAD and not template.partial_variables.get(name)]


def history_variable(template: BasePromptTemplate[Any], key: str | None, given: Mapping[str, Any]) -> str | None:
    """A placeholder that the caller fills with its own messages is not one, unless it is named as history is."""
    placeholders = placeholders_of(template)
    variables = [*placeholders, *template.input_variables]
    if named := next((name for name in (key, *HISTORY_KEYS) if name in variables), None):
        return named
    free = [name for name in placeholders if not given.get(name)]
    if len(free) > 1:
        raise InputError(f"History could fill any of the placeholders {free}. Name one with history_messages_key=.")
    return free[0] if free else None


def input_variable(template: BasePromptTemplate[Any], lens: Lens, history_key: str | None) -> str | None:
    """The template's only variable that the chat does not fill."""
    variables = dict.fromkeys([*template.input_variables, *placeholders_of(template)])
    filled = {history_key, *HISTORY_KEYS, KNOWLEDGE_KEY, SCRATCHPAD, *lens.slots}
    others = [name for name in variables if name not in filled]
    texts = [name for name in others if name not in placeholders_of(template)]
    return (texts or others)[0] if len(texts or others) == 1 else None
