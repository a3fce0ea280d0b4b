"""The model calls in OpenTelemetry spans, as OpenInference, OpenLLMetry and the GenAI conventions record them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from mosaic.errors import InputError
from mosaic.loading.content import attachment, output_of
from mosaic.loading.dates import time_of
from mosaic.loading.entries import Entry, Losses, Piece, Thought, call, result, unknown
from mosaic.loading.messages import ROLE_NAMES
from mosaic.loading.records import Record, as_list, as_record, as_text, child, children, first, has, text
from mosaic.values import checks

_SESSION_KEYS = (
    "session.id",
    "gen_ai.conversation.id",
    "traceloop.association.properties.thread_id",
    "traceloop.association.properties.session_id",
)
_MODEL_KEYS = ("llm.model_name", "gen_ai.response.model", "gen_ai.request.model")
_INPUT_KEYS = ("llm.token_count.prompt", "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens")
_OUTPUT_KEYS = ("llm.token_count.completion", "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens")
_CACHE_READ_KEYS = ("llm.token_count.prompt_details.cache_read", "gen_ai.usage.cache_read.input_tokens")
_CACHE_WRITE_KEYS = ("llm.token_count.prompt_details.cache_write", "gen_ai.usage.cache_creation.input_tokens")

_USUAL_MOST_ATTRIBUTES = 128  # of the SDK, which drops the rest
_CUT_SHORT = "model calls whose spans ran out of attributes; record with a higher OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"


class TracedCall(NamedTuple):
    """One call of a model: what it was sent, and its reply. `session` is empty if the span names none."""

    session: str
    start: datetime | None
    sent: list[Entry]
    reply: Entry


def is_trace(records: list[Any]) -> bool:
    return any(has(record, "resourceSpans") or (has(record, "attributes") and _span_id(record)) for record in records)


def model_calls(records: list[Any], losses: Losses) -> list[TracedCall]:
    """The spans' model calls, in the order in which they began."""
    parents: dict[str, str] = {}
    calls: dict[str, TracedCall] = {}
    unread: set[str] = set()
    for span in _spans(records):
        span_id = _span_id(span)
        parents[span_id] = text(span, "parent_id", "parentSpanId")
        attributes = dict(_flattened("", _attributes(span.get("attributes") or {})))
        sent = [*_instructions(attributes), *_messages(attributes, "input", "prompt")]
        replies = _messages(attributes, "output", "completion")
        if sent and not replies and len(attributes) >= _USUAL_MOST_ATTRIBUTES:
            losses[_CUT_SHORT] += 1
        elif sent and replies:
            calls[span_id] = _model_call(span, attributes, sent, replies[0])
        elif attributes.get("openinference.span.kind", "LLM") == "LLM" and (sent or first(attributes, *_OUTPUT_KEYS)):
            unread.add(span_id)

    # An agent's span, or a framework's around its provider's, repeats the call that is inside it.
    outer: set[str] = set()
    for span_id in calls:
        parent = parents[span_id]
        while parent in parents and parent not in outer:
            outer.add(parent)
            parent = parents[parent]
    if unread - outer:
        losses["model calls that failed, or whose messages were not recorded"] += len(unread - outer)
    inner = [model_call for span_id, model_call in calls.items() if span_id not in outer]
    return sorted(inner, key=lambda model_call: model_call.start.timestamp() if model_call.start else 0)


def _spans(records: list[Any]) -> Iterator[Record]:
    """The SDK writes one span a record, and OTLP groups them by resource and scope."""
    for record in map(as_record, records):
        if "resourceSpans" not in record:
            yield record
        for resource in children(record, "resourceSpans"):
            for scope in children(resource, "scopeSpans"):
                yield from children(scope, "spans")


def _span_id(span: Record) -> str:
    context = span.get("context")
    return text(context if isinstance(context, dict) else span, "span_id", "spanId")


def _attributes(written: Any) -> Record:
    """A span's attributes as a dict. OTLP lists them as keys with typed values."""
    if not isinstance(written, list):
        return as_record(written)
    return {text(pair, "key"): _untyped(child(pair, "value")) for pair in map(as_record, written)}


def _untyped(value: Record) -> Any:
    if "arrayValue" in value:
        return [_untyped(item) for item in children(child(value, "arrayValue"), "values")]
    if "kvlistValue" in value:
        return _attributes(children(child(value, "kvlistValue"), "values"))
    return next(iter(value.values()), None)


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Attributes under dotted keys, as they were recorded. Phoenix exports them as a tree."""
    if isinstance(value, list) and key.startswith("llm."):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield key, value
        return
    for name, item in value.items():
        yield from _flattened(f"{key}.{name}".lstrip("."), item)


def _numbered(attributes: Record, prefix: str) -> list[Record]:
    """The list that keys such as `prefix.0.role` spell out."""
    pattern = re.compile(rf"{re.escape(prefix)}\.(\d{{1,9}})\.(?:message\.|message_content\.|tool_call\.)?(.+)")
    items: dict[int, Record] = {}
    for key, value in attributes.items():
        if found := pattern.fullmatch(key):
            items.setdefault(int(found[1]), {})[found[2]] = value
    return [items[number] for number in sorted(items)]


def _model_call(span: Record, attributes: Record, sent: list[Entry], reply: Entry) -> TracedCall:
    start = first(span, "start_time", "startTimeUnixNano")
    for entry in sent:
        entry.time = start
    session = str(first(attributes, *_SESSION_KEYS) or "")
    facts = {"session": session, "model": first(attributes, *_MODEL_KEYS), "usage": _usage(attributes)}
    metadata = {key: value for key, value in facts.items() if value}
    reply = Entry("assistant", reply.pieces, first(span, "end_time", "endTimeUnixNano"), metadata)
    return TracedCall(session, time_of(start), sent, reply)


def _usage(attributes: Record) -> Record | None:
    """The call's tokens, in the form of LangChain's `usage_metadata`. OTLP writes whole numbers as text."""

    def counts(**keys: tuple[str, ...]) -> Record:
        written = {name: str(first(attributes, *choices)) for name, choices in keys.items()}
        return {name: int(count) for name, count in written.items() if re.fullmatch(r"[0-9]{1,12}", count)}

    usage = counts(input_tokens=_INPUT_KEYS, output_tokens=_OUTPUT_KEYS)
    if not usage:
        return None
    return usage | {"input_token_details": counts(cache_read=_CACHE_READ_KEYS, cache_creation=_CACHE_WRITE_KEYS)}


def _instructions(attributes: Record) -> list[Entry]:
    written = attributes.get("gen_ai.system_instructions")
    if not written:
        return []
    if isinstance(written, str) and not written.startswith("[{"):
        return [Entry("system", [written])]
    return [_from_parts({"role": "system", "parts": _parsed(written)})]


def _messages(attributes: Record, side: str, older_name: str) -> list[Entry]:
    """The messages of a call's "input" or "output". `older_name` is OpenLLMetry's earlier word for that side."""
    if written := attributes.get(f"gen_ai.{side}.messages"):
        return [_from_parts(as_record(message)) for message in _parsed(written)]
    listed = _numbered(attributes, f"llm.{side}_messages") or _numbered(attributes, f"gen_ai.{older_name}")
    # A span that has too many attributes drops some, which can leave half a message.
    return [_from_attributes(message) for message in listed if "role" in message or side == "output"]


def _parsed(written: Any) -> list[Any]:
    try:
        return as_list(json.loads(written) if isinstance(written, str) else written)
    except ValueError as error:
        raise InputError(
            f"A span's messages are not whole JSON: {checks.brief(written)}. Record them with a higher "
            "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT."
        ) from error


def _from_attributes(message: Record) -> Entry:
    pieces: list[Piece] = [as_text(message.get("content") or "")]
    for part in _numbered(message, "contents"):
        if part.get("type") == "reasoning":
            pieces.append(Thought(text(part, "text")))
        elif "text" in part:
            pieces.append(text(part, "text"))
        elif part.get("type") == "image":
            pieces += attachment("image", part.get("image.image.url"))
        elif part.get("type") != "tool_use":  # which `tool_calls` repeats
            pieces.append(unknown("parts", part.get("type")))
    for asked in _numbered(message, "tool_calls"):
        arguments = first(asked, "function.arguments", "arguments")
        pieces.append(call(text(asked, "id"), text(asked, "function.name", "name"), arguments))
    if _role(message) == "tool":
        pieces = [result(text(message, "tool_call_id"), text(message, "name"), pieces)]
    return Entry(_role(message), pieces)


def _from_parts(message: Record) -> Entry:
    pieces: list[Piece] = []
    for part in children(message, "parts"):
        kind = text(part, "type")
        if kind == "text":
            pieces.append(text(part, "content"))
        elif kind == "reasoning":
            pieces.append(Thought(text(part, "content")))
        elif kind == "tool_call":
            pieces.append(call(text(part, "id"), text(part, "name"), part.get("arguments")))
        elif kind == "tool_call_response":
            pieces.append(result(text(part, "id"), text(part, "name"), output_of(first(part, "response", "result"))))
        elif kind == "uri":
            pieces += attachment(text(part, "modality"), part.get("uri"))
        elif kind == "blob":
            pieces += attachment(text(part, "modality"), f"data:{text(part, 'mime_type')};base64,{part.get('content')}")
        else:
            pieces.append(unknown("parts", kind))
    return Entry(_role(message), pieces)


def _role(message: Record) -> str:
    speaker = text(message, "role").lower()
    return ROLE_NAMES.get(speaker, speaker)
