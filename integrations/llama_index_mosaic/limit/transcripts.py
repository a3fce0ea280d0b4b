"""Fitting one text that has a whole chat written into it, as the stock engines' request to condense a question has."""

from __future__ import annotations

import re
from dataclasses import replace

from llama_index.core.llms import LLM

from llama_index_mosaic._compat import added_text
from llama_index_mosaic.models import model_of
from mosaic import ContextManager, Message, Prompt
from mosaic.adapters import Frame, Io, ModelCall, Settings
from mosaic.calls.templating import HISTORY_MARK, TextTemplate, tokens_of
from mosaic.compiler.request import Request
from mosaic.lenses import EVERYTHING

# As `messages_to_history_str` starts a message. A template may indent the first.
_SPEAKER = re.compile(r"^ *(user|assistant): ", re.MULTILINE)
_LABELS = {"user": "user", "assistant": "assistant"}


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
