"""Fitting a template that a stock engine has filled with its history and its retrieved text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.llms import LLM
from llama_index.core.prompts import BasePromptTemplate

from llama_index_mosaic.conversion.messages import from_llama
from llama_index_mosaic.engines.prompts import KNOWLEDGE_VARIABLES, QUESTION_VARIABLE
from llama_index_mosaic.engines.query_call import QueryCall
from llama_index_mosaic.knowledge import DEFAULT_SOURCE
from llama_index_mosaic.limit.sources import Source, fitted_call
from llama_index_mosaic.limit.transcripts import with_newest_of_xml_chat, with_shorter_chat
from mosaic import BudgetError, Message
from mosaic.adapters import KNOWLEDGE_MARK, Io, Settings
from mosaic.lenses import EVERYTHING


async def fitted_template(
    io: Io, llm: LLM, settings: Settings, template: BasePromptTemplate, variables: Mapping[str, Any], output_cls: Any
) -> QueryCall:
    """Fit the template's messages as a list. If its retrieved text cannot be sent whole, send excerpts of that."""

    async def fitted(messages: Sequence[ChatMessage], retrieved: str = "") -> QueryCall:
        question = worded = None
        if retrieved and KNOWLEDGE_MARK in (messages[-1].content or ""):
            worded = from_llama(messages[-1])
            question = Message("user", _question_of(template, variables, worded))
            messages = messages[:-1]

        async def fit(source: Source) -> QueryCall:
            if retrieved:
                source = _with_knowledge(source, retrieved)
            frame = replace(source.frame, question=worded or source.frame.question)
            asked = question or source.question
            call = QueryCall(source.context, source.settings, llm, template, frame, asked, output_cls)
            return await call.fit(io, call.profile)

        return await fitted_call(io, messages, settings, fit)

    async def fitted_with_any_xml_chat(messages: Sequence[ChatMessage]) -> QueryCall:
        while True:
            try:
                return await fitted(messages)
            except BudgetError as error:
                newest = with_newest_of_xml_chat(messages[-1], error)
                if newest is None:
                    raise
                messages = [*messages[:-1], newest]

    whole = template.format_messages(llm=llm, **variables)
    try:
        return await fitted_with_any_xml_chat(whole)
    except BudgetError:
        name = next((name for name in KNOWLEDGE_VARIABLES if variables.get(name)), None)
        if name:
            marked = template.format_messages(llm=llm, **{**variables, name: KNOWLEDGE_MARK})
            return await fitted(marked, str(variables[name]))
        shorter = await with_shorter_chat(io, whole[0].content or "", llm, settings) if len(whole) == 1 else None
        if shorter is None:
            raise
        return await fitted([ChatMessage(shorter)])


def _with_knowledge(source: Source, retrieved: str) -> Source:
    """Add the retrieved text to the chat, and select it. Knowledge that the lens hides is dropped first."""
    context, settings = source.context, source.settings
    shown = context.through(settings.lens).knowledge
    for name in {chunk.source for chunk in context.get_knowledge()}:
        context.add_knowledge(name, [chunk for chunk in shown if chunk.source == name], replace=True)
    context.add_knowledge(DEFAULT_SOURCE, [retrieved])
    return source._replace(settings=replace(settings, lens=replace(settings.lens, knowledge=EVERYTHING.knowledge)))


def _question_of(template: BasePromptTemplate, variables: Mapping[str, Any], worded: Message) -> str:
    """The user's own words, by which excerpts are chosen."""
    asked = {**template.kwargs, **variables}.get(QUESTION_VARIABLE)
    return str(asked or worded.content.replace(KNOWLEDGE_MARK, ""))
