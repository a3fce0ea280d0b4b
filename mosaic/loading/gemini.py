"""The parts of Gemini's messages, spelled as its REST API or its Python SDK does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mosaic.loading.content import attachment
from mosaic.loading.entries import Piece, Thought, call, result, unknown
from mosaic.loading.records import Record, as_list, as_record, as_text, child, text

# The keys of a part that `_read` takes, without case or underscores.
_READ_KEYS = {
    *("text", "thought", "thoughtsignature", "functioncall", "functionresponse"),
    *("inlinedata", "filedata", "executablecode", "codeexecutionresult"),
}


def pieces_of(parts: Any) -> list[Piece]:
    pieces: list[Piece] = []
    for part in as_list(parts):
        if isinstance(part, str):
            pieces.append(part)
        else:
            pieces += _read(as_record(part))
            pieces += (unknown("parts", kind) for kind in _unread_kinds(part))
    return pieces


def signature_of(part: Record) -> Record:
    """The fields by which a call gives its thought signature back to Gemini, if it has one."""
    signature = text(part, "thoughtSignature", "thought_signature")
    return {"extra_content": {"google": {"thought_signature": signature}}} if signature else {}


def _unread_kinds(part: Record) -> list[Any]:
    if part.get("type"):  # other libraries have `parts` too, and name their types
        return [] if part.get("text") is not None else [part["type"]]
    return [key for key, value in part.items() if value is not None and key.replace("_", "").lower() not in _READ_KEYS]


def _read(part: Record) -> Iterator[Piece]:
    if asked := child(part, "functionCall", "function_call"):
        yield replace(call(text(asked, "id"), text(asked, "name"), asked.get("args")), fields=signature_of(part))
    elif answer := child(part, "functionResponse", "function_response"):
        output = [_output(answer.get("response")), *pieces_of(answer.get("parts"))]
        yield result(text(answer, "id"), text(answer, "name"), output)
    elif media := child(part, "inlineData", "inline_data", "fileData", "file_data"):
        media_type = text(media, "mimeType", "mime_type")
        data = text(media, "data").replace("-", "+").replace("_", "/")  # the SDK writes URL-safe base64
        source = f"data:{media_type};base64,{data}" if data else text(media, "fileUri", "file_uri")
        yield from attachment(media_type.partition("/")[0], source)
    elif code := child(part, "executableCode", "executable_code"):
        yield call("", "code_execution", code)
    elif outcome := child(part, "codeExecutionResult", "code_execution_result"):
        yield result("", "code_execution", [as_text(outcome)])
    elif part.get("text") is not None:
        is_thought = part.get("thought") or part.get("type") == "reasoning"
        yield Thought(text(part, "text")) if is_thought else text(part, "text")


def _output(response: Any) -> str:
    """A tool's response as text. The API wants an object, so clients wrap plain text in one."""
    if response is None:
        return ""
    if isinstance(response, dict) and list(response) in (["output"], ["result"]):
        (response,) = response.values()
    return as_text(response)
