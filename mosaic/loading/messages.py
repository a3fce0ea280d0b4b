"""One saved message of any provider or framework. OpenAI's Chat Completions and Anthropic's need no more than this."""

from __future__ import annotations

from typing import Any

from mosaic.errors import InputError
from mosaic.loading import gemini, langchain, responses, sharegpt
from mosaic.loading.content import attachment, output_of, pieces_of, read_call
from mosaic.loading.dates import TIME_KEYS
from mosaic.loading.entries import Entries, Entry, Piece, unknown
from mosaic.loading.records import Record, as_list, first, text
from mosaic.values import checks
from mosaic.values.messages import ROLES

_ROLE_KEYS = ("role", "from", "sender", "type")
_CONTENT_KEYS = ("content", "blocks", "parts", "value", "text", "message")
_SENT_KEYS = ("name", "tool_call_id", "reasoning_content", "refusal")
ROLE_NAMES = {
    "human": "user",
    **dict.fromkeys(("ai", "bot", "gpt", "model", "chatbot", "function_call"), "assistant"),
    **dict.fromkeys(("function", "observation"), "tool"),
}


def read(record: Any) -> Entries:
    """The entries of one saved message. Keys that no provider would be sent, such as dates, become metadata."""
    if not isinstance(record, dict):
        raise InputError(f"Expected an object with 'role' and 'content'. Got {checks.brief(record)}.")
    if responses.is_item(record):
        yield from responses.read(record)
        return
    rest = langchain.unwrapped({key.strip().lower(): value for key, value in record.items()})
    calls = _taken_calls(rest)
    role_key = _key_in(rest, _ROLE_KEYS)
    content_key = _key_in(rest, _CONTENT_KEYS)
    kind = rest.get("type")
    if not (content_key or calls) and isinstance(kind, str) and kind.lower() not in ("message", *ROLES, *ROLE_NAMES):
        yield unknown("items", kind)  # providers keep adding items that are not messages
        return
    if not (role_key or content_key == "parts") or not (content_key or calls):
        raise InputError(f"It needs a 'role' and a 'content', and has the keys {checks.brief(list(record))}.")
    speaker = str(rest.pop(role_key, "user")).strip().lower()
    content = rest.pop(content_key, None)
    role = ROLE_NAMES.get(speaker, speaker)
    if role != "developer":
        checks.one_of("role", role, ROLES)
    if speaker == "function_call":
        pieces = sharegpt.calls_in(content)
    elif content_key == "parts":
        pieces = gemini.pieces_of(content)
    elif role == "tool":
        pieces = output_of(content)
    else:
        pieces = pieces_of(content, has_calls=bool(calls))
    pieces += [piece for image in as_list(rest.get("images")) for piece in attachment("image", image)]
    sent = {key: value for key in _SENT_KEYS if (value := rest.pop(key, None))}
    tool = text(sent, "name") or str(rest.get("tool_name"))
    yield Entry(role, pieces + calls, first(rest, *TIME_KEYS), rest, sent, tool, is_partial=speaker == "function_call")


def _key_in(fields: Record, keys: tuple[str, ...]) -> str:
    """The first of the keys that has text or a list, or else the first that is there."""
    present = [key for key in keys if key in fields]
    for key in present:
        if fields[key] and isinstance(fields[key], str | list):
            return key
    return present[0] if present else ""


def _taken_calls(fields: Record) -> list[Piece]:
    listed = as_list(fields.pop("tool_calls", None) or None)
    if not listed and fields.get("function_call"):  # OpenAI's older form
        listed = [fields.pop("function_call")]
    return [read_call(entry) for entry in listed]
