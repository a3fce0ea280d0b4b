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
_BAD_SIGNATURE = re.compile(r"Invalid `?(signature|data)`? in `?(redacted_)?thinking")
_BAD_MEDIA = re.compile(
    r"(?i)\b(?:invalid|unsupported|not a valid|(?:not|unable to) process(?: input)?)[ _](?:image|pdf|document)"
    r"|(?:image|pdf|document)[ \w]{0,24} (?:does not match|(?:is|was) (?:not valid|invalid))"
)


def is_overflow(error: Exception) -> bool:
    kinds = [kind.__name__ for kind in type(error).__mro__]
    return "ContextOverflowError" in kinds or bool(_OVERFLOW.search(str(error)))


def share_that_fits(error: Exception) -> float | None:
    """The room for a request as a share of this one, if the error states both."""
    if stated := next(filter(None, (pattern.search(str(error)) for pattern in _WITH_REPLY)), None):
        return max(int(stated["window"]) - int(stated["reply"]), 0) / max(int(stated["request"]), 1)
    if "contains at least" in str(error):  # vLLM stops counting at the window
        return None
    figures = [int("".join(groups).replace(",", "")) for groups in _FIGURES.findall(str(error))[:2]]
    return min(figures) / max(figures) if len(figures) == 2 and min(figures) else None


def rules_that_avoid(error: Exception, messages: Sequence[Message]) -> list[Rules]:
    """Mildest first, for what cannot be known beforehand: a bad signature, a dead URL or a broken file."""
    if _BAD_SIGNATURE.search(text := str(error)):
        return [NO_SIGNED_THINKING]
    urls = [media_of(block).url for message in messages for block in message.blocks if kind_of(block) in MEDIA_KINDS]
    parts = [urlsplit(url) for url in urls if url and url.startswith("http")]
    is_named = any(part.netloc + part.path in text or (len(part.path) > 1 and part.path in text) for part in parts)
    if is_named or (parts and "download" in text):
        return [INLINE_MEDIA]
    return [READABLE_MEDIA, NO_OLDER_MEDIA] if _BAD_MEDIA.search(text) and _is_a_refusal(error) else []


def _is_a_refusal(error: BaseException) -> bool:
    """Whether the provider found fault with the request, and not a parser with the reply, or a server with itself."""
    statuses = (getattr(error, name, None) for name in ("status_code", "code"))
    is_named = re.search("BadRequest|InvalidRequest|ValidationException", type(error).__name__)
    return bool(is_named or 400 in statuses or (error.__cause__ and _is_a_refusal(error.__cause__)))
