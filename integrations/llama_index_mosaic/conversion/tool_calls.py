"""Tool calls, to and from LlamaIndex's two forms of them.

LLM classes keep calls in `ToolCallBlock`s, in entries of `additional_kwargs["tool_calls"]`, or in both. A call's id,
name and arguments are stored once, in its `ToolCall`. Beside it goes an entry's shape: the entry with placeholders
where those three were.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.tools import ToolSelection
from pydantic import BaseModel

from llama_index_mosaic.conversion.content import as_json
from mosaic import InputError, ToolCall
from mosaic.values import checks
from mosaic.values.checks import thaw
from mosaic.values.messages import arguments_object

_ID_KEYS = ("id", "tool_call_id", "tool_id", "toolUseId")
_NAME_KEYS = ("name", "tool_name")
_ARGUMENT_KEYS = ("arguments", "input", "args", "tool_kwargs")
_WRAPPERS = ("function", "custom")

# The placeholders of a shape. Arguments are JSON text or an object.
_ID = "$id"
_NAME = "$name"
_TEXT = "$text"
_OBJECT = "$object"


def call_of_block(block: ToolCallBlock) -> ToolCall:
    return ToolCall(block.tool_call_id or "", block.tool_name, _arguments_text(block.tool_kwargs))


def call_of_selection(selection: ToolSelection) -> ToolCall:
    return ToolCall(selection.tool_id, selection.tool_name, _arguments_text(selection.tool_kwargs))


def block_of_call(call: ToolCall, *, as_text: bool) -> ToolCallBlock:
    arguments = call.arguments if as_text else _arguments_object(call.arguments)
    return ToolCallBlock(tool_call_id=call.id or None, tool_name=call.name, tool_kwargs=arguments)


def read_entry(entry: Any) -> tuple[ToolCall, dict[str, Any]]:
    """An entry of `additional_kwargs["tool_calls"]`, as its call and its shape. An SDK's object is read as a dict."""
    if isinstance(entry, BaseModel):
        entry = entry.model_dump(exclude_none=True, exclude={"index"})  # only a streamed call has an index
    shape = as_json(entry)
    body = _body_of(shape)
    name = _take(body, _NAME_KEYS, _NAME)
    if not isinstance(name, str):
        raise InputError(
            f"A tool call needs a name. Got {checks.brief(entry)}. Use a ToolCallBlock, or OpenAI's format."
        )
    is_text = any(isinstance(body.get(key), str) for key in _ARGUMENT_KEYS)
    arguments = _take(body, _ARGUMENT_KEYS, _TEXT if is_text else _OBJECT)
    return ToolCall(str(_take(shape, _ID_KEYS, _ID) or ""), name, _arguments_text(arguments)), shape


def write_entries(calls: Sequence[ToolCall], shapes: Sequence[Mapping[str, Any]]) -> list[Any]:
    return [_filled(shape, call) for call, shape in zip(calls, shapes, strict=False)]


def _body_of(shape: Any) -> dict[str, Any]:
    """The part of an entry that has the name and the arguments."""
    if not isinstance(shape, dict):
        return {}
    return next((shape[key] for key in _WRAPPERS if isinstance(shape.get(key), dict)), shape)


def _take(fields: dict[str, Any], keys: Sequence[str], placeholder: str) -> Any:
    """Return the value of the first of the keys that has one, and leave the placeholder in its place."""
    key = next((key for key in keys if fields.get(key) is not None), None)
    if key is None:
        return None
    value = fields[key]
    fields[key] = placeholder
    return value


def _filled(shape: Any, call: ToolCall) -> Any:
    if isinstance(shape, dict):
        return {key: _filled(value, call) for key, value in shape.items()}
    if shape == _OBJECT:
        return _arguments_object(call.arguments)
    if isinstance(shape, str):
        return {_ID: call.id, _NAME: call.name, _TEXT: call.arguments}.get(shape, shape)
    return thaw(shape)


def _arguments_text(arguments: Any) -> str:
    if isinstance(arguments, str):
        return arguments
    return json.dumps(as_json(arguments or {}), ensure_ascii=False)


def _arguments_object(text: str) -> dict[str, Any] | str:
    """Anthropic's and Gemini's clients take only a dict. Text that is no JSON object stays as the model wrote it."""
    arguments = arguments_object(text)
    return text if arguments is None else arguments
