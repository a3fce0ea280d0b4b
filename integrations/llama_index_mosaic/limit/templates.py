"""Fitting a template that a stock engine has filled with its history and its retrieved text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.llms import LLM
from llama_index.core.prompts import BasePromptTemplate

from llama_index_mosaic.conversion.messages import from_llama, from_llama_index
from llama_index_mosaic.engines.prompts import KNOWLEDGE_VARIABLES, QUESTION_VARIABLE
from llama_index_mosaic.engines.query_call import QueryCall
from llama_index_mosaic.knowledge import DEFAULT_SOURCE
from llama_index_mosaic.limit.list_call import open_messages
from llama_index_mosaic.limit.transcripts import with_shorter_chat
from mosaic import BudgetError, Message
from mosaic.adapters import KNOWLEDGE_MARK, Frame, Io, Settings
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
        chat = await open_messages(io, messages, settings.options)
        lens = settings.lens
        if retrieved:
            chat.context.add_knowledge(DEFAULT_SOURCE, [retrieved])
            lens = replace(lens, knowledge=EVERYTHING.knowledge)
        frame = Frame(from_llama_index(chat.system), worded)
        call = QueryCall(chat.context, replace(settings, lens=lens), llm, template, frame, question, output_cls)
        return await call.fit(io, call.profile)

    whole = template.format_messages(llm=llm, **variables)
    try:
        return await fitted(whole)
    except BudgetError:
        name = next((name for name in KNOWLEDGE_VARIABLES if variables.get(name)), None)
        if name:
            marked = template.format_messages(llm=llm, **{**variables, name: KNOWLEDGE_MARK})
            return await fitted(marked, str(variables[name]))
        shorter = await with_shorter_chat(io, whole[0].content or "", llm, settings) if len(whole) == 1 else None
        if shorter is None:
            raise
        return await fitted([ChatMessage(shorter)])


def _question_of(template: BasePromptTemplate, variables: Mapping[str, Any], worded: Message) -> str:
    """The user's own words, by which excerpts are chosen."""
    asked = {**template.kwargs, **variables}.get(QUESTION_VARIABLE)
    return str(asked or worded.content.replace(KNOWLEDGE_MARK, ""))
