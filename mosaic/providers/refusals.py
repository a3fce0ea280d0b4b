"""Reading a provider's refusal. The wordings are those of the APIs' own errors."""

from __future__ import annotations

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from mosaic.providers.rules import INLINE_MEDIA, NO_OLDER_MEDIA, NO_SIGNED_THINKING, READABLE_MEDIA, Rules
from mosaic.values.blocks import MEDIA_KINDS, kind_of, media_of
from mosaic.values.messages import Message

_OVERFLOW = re.compile(
    "context_length_exceeded|exceeds the context window|tokens exceed the configured limit"  # OpenAI
    "|maximum context length"  # OpenAI, Mistral and vLLM
    "|prompt is too long|exceed context limit"  # Anthropic
    "|Input is too long|Too many input tokens|input tokens exceeds maximum length"  # Bedrock
    "|exceeds the maximum number of tokens"  # Gemini
    "|maximum prompt length|reduce the length of the messages"  # xAI and Groq
    "|exceeds the available context size"  # llama.cpp
    "|exceeded model token limit|Range of input length should be"  # Kimi, and Qwen on DashScope
    "|Prompt exceeds max length|context window exceeds limit"  # z.ai and MiniMax
    "|is longer than the model's context length|exceeded max context length"  # Together and Ollama
)
_FIGURES = re.compile(
    r"(\d[\d,]*) (?:input )?(?:tokens|maximum)|(?:token count|tokens allowed|input tokens|length is):? \(?(\d[\d,]*)",
)
_WITH_REPLY = (
    re.compile(r"length is (?P<window>\d+).*\((?P<request>\d+) in the messages, (?P<reply>\d+) in the completion"),
    re.compile(r"context limit: (?P<request>\d+) \+ (?P<reply>\d+) > (?P<window>\d+)"),
    re.compile(r"\((?P<reply>\d+) > (?P<window>\d+) - (?P<request>\d+)\)"),
    re.compile(r"length is (?P<window>\d+).*requested (?P<reply>\d+) output tokens.*contains (?P<request>\d+) input"),
)
_WINDOW_THEN_REQUEST = re.compile(r"token limit: (?P<window>\d+) \(requested: (?P<request>\d+)\)")
_WINDOW_ALONE = re.compile(r"input length should be \[1, (\d+)\]")
_EXCESS_ALONE = re.compile(r"exceeded max context length by (\d+) tokens")
_BAD_SIGNATURE = re.compile(r"Invalid `?(signature|data)`? in `?(redacted_)?thinking")
_BAD_MEDIA = re.compile(
    r"(?i)\b(?:invalid|unsupported|not a valid|(?:not|unable to) process(?: input)?)[ _](?:image|pdf|document)"
    r"|(?:image|pdf|document)[ \w]{0,24} (?:does not match|(?:is|was) (?:not valid|invalid))"
)


def is_overflow(error: Exception) -> bool:
    """Whether a provider's error says that the request was too long for the model."""
    kinds = [kind.__name__ for kind in type(error).__mro__]
    return "ContextOverflowError" in kinds or bool(_OVERFLOW.search(str(error)))


def share_that_fits(error: Exception, counted: int = 0) -> float | None:
    """The share of a refused request that the model has room for, or `None` if the error's figures do not say.

    `counted` is Mosaic's own count of the request, for an error that states only the window or only the excess.
    """
    text = str(error)
    if stated := _WINDOW_THEN_REQUEST.search(text):
        return int(stated["window"]) / max(int(stated["request"]), 1)
    if (stated := _WINDOW_ALONE.search(text)) and int(stated[1]) < counted:
        return int(stated[1]) / counted
    if stated := _EXCESS_ALONE.search(text):
        excess = int(stated[1])
        return 1 - excess / counted if excess < counted else None
    for pattern in _WITH_REPLY:
        if stated := pattern.search(text):
            room = max(int(stated["window"]) - int(stated["reply"]), 0)
            return room / max(int(stated["request"]), 1)
    if "contains at least" in text:  # vLLM stops counting at the window
        return None
    # The first two figures are the request and the window, in either order.
    figures = [int("".join(groups).replace(",", "")) for groups in _FIGURES.findall(text)[:2]]
    if len(figures) < 2 or min(figures) == 0:
        return None
    return min(figures) / max(figures)


def rules_that_avoid(error: Exception, messages: Sequence[Message]) -> list[Rules]:
    """The rules to retry a refused request with, mildest first. The list is empty if none would help.

    They are for what cannot be known beforehand: a bad signature, a dead URL or a broken file.
    """
    text = str(error)
    if _BAD_SIGNATURE.search(text):
        return [NO_SIGNED_THINKING]
    if _blames_a_url(text, messages):
        return [INLINE_MEDIA]
    if _BAD_MEDIA.search(text) and _is_a_refusal(error):
        return [READABLE_MEDIA, NO_OLDER_MEDIA]
    return []


def _blames_a_url(text: str, messages: Sequence[Message]) -> bool:
    """Whether the messages have media at a web address, and an error's text names it or speaks of a download."""
    urls = [media_of(block).url for message in messages for block in message.blocks if kind_of(block) in MEDIA_KINDS]
    addresses = [urlsplit(url) for url in urls if url and url.startswith("http")]
    if addresses and "download" in text:
        return True
    for address in addresses:
        has_path = len(address.path) > 1
        if address.netloc + address.path in text or (has_path and address.path in text):
            return True
    return False


def _is_a_refusal(error: BaseException) -> bool:
    """Whether the provider found fault with the request, and not a parser with the reply, or a server with itself."""
    if re.search("BadRequest|InvalidRequest|ValidationException", type(error).__name__):
        return True
    if 400 in (getattr(error, "status_code", None), getattr(error, "code", None)):
        return True
    return error.__cause__ is not None and _is_a_refusal(error.__cause__)
