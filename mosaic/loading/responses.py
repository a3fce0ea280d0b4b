"""The items of OpenAI's Responses API."""

from __future__ import annotations

from mosaic.loading.content import output_of, pieces_of
from mosaic.loading.dates import TIME_KEYS
from mosaic.loading.entries import Entries, Entry, Loss, Piece, Thought, call, result, unknown
from mosaic.loading.records import Record, as_text, children, first, picked, text
from mosaic.values.messages import ToolCall

_ENDINGS = ("_call", "_output", "reasoning", "compaction", "item_reference", "_list_tools", "_request", "_response")
_LABELS = ("type", "id", "call_id", "status", *TIME_KEYS)
_OUTPUT_KEYS = ("output", "outputs", "results", "tools", "error")


def is_item(record: Record) -> bool:
    """Whether it is an item that only this API has. A plain message is read like any other."""
    return str(record.get("type")).endswith(_ENDINGS) and not record.keys() & {"role", "from", "sender"}


def read(item: Record) -> Entries:
    """A reply is several items in a row: its reasoning, its text and its calls."""
    kind = text(item, "type")
    time = first(item, *TIME_KEYS)
    if kind == "reasoning":
        yield Entry("assistant", [_reasoning(item)], time, is_partial=True)
    elif kind.endswith("_call"):
        yield Entry("assistant", _call(kind, item), time, is_partial=True)
    elif kind.endswith("_output") and item.keys() & _OUTPUT_KEYS:
        call_id = text(item, "id" if kind == "local_shell_call_output" else "call_id")
        yield Entry("tool", [result(call_id, "", _output(item))], time)
    else:
        yield unknown("items", kind)


def _reasoning(item: Record) -> Piece:
    """Only encrypted reasoning can be sent again. It goes without its id, which would tie it to other items' ids."""
    if item.get("encrypted_content"):
        return {"summary": []} | picked(item, "type", "summary", "encrypted_content")
    parts = [item, *children(item, "summary"), *children(item, "content")]
    return Thought("\n\n".join(filter(None, (text(part, "text") for part in parts))))


def _call(kind: str, item: Record) -> list[Piece]:
    call_id = text(item, "call_id", "id")
    name = text(item, "name") or kind.removesuffix("_call")
    if kind == "custom_tool_call":
        return [ToolCall(call_id, name, text(item, "input"), {"type": "custom"})]
    details = {key: value for key, value in item.items() if key not in (*_LABELS, *_OUTPUT_KEYS, "name", "result")}
    asked = call(call_id, name, item.get("arguments", details))
    if item.get("call_id") or kind in ("function_call", "tool_search_call"):
        return [asked]
    # The provider ran this tool itself, so the one item has the outcome too.
    pieces: list[Piece] = [asked, result(call_id, name, _output(item))]
    if item.get("result"):
        pieces.append(Loss("generated images"))
    return pieces


def _output(item: Record) -> list[Piece]:
    output = first(item, *_OUTPUT_KEYS)
    if isinstance(output, dict) and output.get("image_url"):
        return pieces_of({"type": "image_url", "image_url": {"url": output["image_url"]}})
    is_content = text(item, "type") in ("function_call_output", "custom_tool_call_output")
    return output_of(output) if is_content or output is None else [as_text(output)]
