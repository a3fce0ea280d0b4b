"""Fitting one text that has a whole chat written into it, as the stock engines' request to condense a question has."""

from __future__ import annotations

import re
from dataclasses import replace

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.llms import LLM

from llama_index_mosaic._compat import added_text
from llama_index_mosaic.models import model_of
from mosaic import BudgetError, ContextManager, Message, Prompt
from mosaic.adapters import Frame, Io, ModelCall, Settings
from mosaic.calls.lists.long_question import characters_that_fit
from mosaic.calls.templating import HISTORY_MARK, TextTemplate, tokens_of
from mosaic.compiler.request import Request
from mosaic.lenses import EVERYTHING

# As `messages_to_history_str` starts a message. A template may indent the first.
_SPEAKER = re.compile(r"^ *(user|assistant): ", re.MULTILINE)
_LABELS = {"user": "user", "assistant": "assistant"}

# As `messages_to_xml_format` writes a chat, when a stock agent asks for its answer as structured output.
_XML_OPENING = "<current_conversation>"
_XML_SPEAKER = re.compile(r"^\t<(?:system|user|assistant|tool)>$", re.MULTILINE)
_XML_GAP = "[Earlier messages omitted.]"


class _TranscriptCall(ModelCall):
    template: TextTemplate
    text: str

    def compiled(self, request: Request) -> Prompt:
        prompt, (filled,) = self.template.fit(self.context, request)
        self.text = filled.content
        return prompt


async def with_shorter_chat(io: Io, text: str, llm: LLM, settings: Settings) -> str | None:
    """The text with as much of its chat as fits the limit, or `None` if it has no chat in it.

    What is before the first message stays, and so does all from the last message on, whose end nothing marks.
    """
    opening, *parts = _SPEAKER.split(text)
    said = list(zip(parts[::2], parts[1::2], strict=True))
    if len(said) < 2:
        return None
    last_speaker, rest = said.pop()
    chat = ContextManager()
    chat.add_messages([{"role": speaker, "content": words.removesuffix("\n")} for speaker, words in said])
    worded = Message("user", f"{opening}{HISTORY_MARK}\n{last_speaker}: {rest}")

    model = model_of(llm)
    options = replace(model.complete(settings.options), recall=False, embed=None, summarizer=None)
    frame = Frame(question=worded, question_follows=True, held_back=tokens_of(added_text(llm), options))
    call = _TranscriptCall(chat, EVERYTHING, options, frame=frame)
    call.template = TextTemplate([worded], _LABELS)
    await call.fit(io, model)
    return call.text


def with_newest_of_xml_chat(message: ChatMessage, error: BudgetError) -> ChatMessage | None:
    """A chat in XML that caused `error`, without enough of its oldest messages. `None` for any other message.

    The answer that is to be structured comes last, so it is whole, or the result is `None` too.
    """
    text = message.content or ""
    size = characters_that_fit(text, error)
    if size is None or not text.startswith(_XML_OPENING):
        return None
    first_kept = _XML_SPEAKER.search(text, len(text) - size)
    if first_kept is None:
        return None
    shorter = f"{_XML_OPENING}\n{_XML_GAP}\n{text[first_kept.start() :]}"
    return ChatMessage(shorter) if len(shorter) < len(text) else None
