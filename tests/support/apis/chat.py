"""OpenAI's Chat Completions, and Mistral's API, which is close to it."""

import json
import re

from tests.support.apis.common import (
    WORD,
    Request,
    add_result,
    blocks_of,
    check_calls,
    check_images,
    count_text,
    events,
    pieces,
    require,
    tool_of,
    turn_of,
    whole,
)

_KEYS = {"role", "content", "name", "tool_calls", "tool_call_id", "refusal", "function_call"}


def read(body):
    is_mistral, turns, images = "tral" in body["model"], [], []
    takes_breakpoints = re.match(r"gpt-(5\.[6-9]|[6-9])", body["model"])
    for message in body["messages"]:
        role, blocks = message["role"].replace("developer", "system"), blocks_of(message.get("content"))
        require(message.keys() <= _KEYS | {"prefix"}, f"unknown fields {message.keys() - _KEYS}")
        require(re.fullmatch(r"[^\s<|\\/>]+", message.get("name") or "a") or is_mistral, "an illegal name")
        require(not (is_mistral and role == "user" and "name" in message), "422: a user's name is an extra input")
        keys = {key for block in blocks for key in block}
        require("cache_control" not in keys, "unknown parameter cache_control")
        require("prompt_cache_breakpoint" not in keys or takes_breakpoints, "this model takes no breakpoint")
        media = ("image_url",) if is_mistral else ("image_url", "input_audio", "file")
        turn = turn_of(role, blocks, ("text", *(media if role == "user" else ())))
        urls = [block["image_url"] for block in blocks if block["type"] == "image_url"]
        images += [url for url in (u if isinstance(u, str) else u["url"] for u in urls) if url.startswith("data:")]
        turn.calls = [_call(call, is_mistral) for call in message.get("tool_calls") or []]
        add_result(turns, message["tool_call_id"], turn.text) if role == "tool" else turns.append(turn)
    check_calls(
        turns,
        "[a-zA-Z0-9]{9}" if is_mistral else ".{1,40}",
        f"{WORD}{{1,64}}",
        objects=not body["model"].startswith(("gpt", "o")),
    )
    check_images(images, 8, 10_000) if is_mistral else check_images(images, 1500)
    tools = [tool_of(tool["function"], tool["function"].get("parameters")) for tool in body.get("tools") or []]
    schema = ((body.get("response_format") or {}).get("json_schema") or {}).get("schema")
    choice = body.get("tool_choice")
    is_forced = choice in ("required", "any") or isinstance(choice, dict)
    return Request("mistral" if is_mistral else "openai", body, turns, tools, schema, is_forced)


def _call(call, takes_objects):
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    require(takes_objects or isinstance(arguments, str), "arguments must be a string")
    return call["id"], name, arguments if isinstance(arguments, str) else json.dumps(arguments)


def overflow(request, limit):
    if request.dialect == "mistral":
        return f"Prompt contains {request.tokens} tokens, too large for model with {limit} maximum context length"
    return f"This model's maximum context length is {limit} tokens. Your messages resulted in {request.tokens} tokens."


def error(message):
    code = "context_length_exceeded" if "context" in message else None
    return {"error": {"type": "invalid_request_error", "message": message, "code": code}}


def write(request, reply, serial):
    is_mistral = request.dialect == "mistral"
    calls = [
        {
            "id": f"m{serial:06}{n:02}" if is_mistral else f"call_{serial}_{n}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for n, (name, arguments) in enumerate(reply.calls)
    ]
    output = count_text(reply.text) + 1
    usage = {"prompt_tokens": request.tokens, "completion_tokens": output, "total_tokens": request.tokens + output}
    head = {"id": f"chatcmpl-{serial}", "created": 0, "model": request.body["model"]}
    finish = "tool_calls" if calls else "stop"
    if not request.body.get("stream"):
        message = {"role": "assistant", "content": reply.text or ("" if is_mistral else None)} | (
            {"tool_calls": calls} if calls else {}
        )
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return whole(head | {"object": "chat.completion", "choices": [choice], "usage": usage})
    deltas = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in pieces(reply.text))]
    for index, call in enumerate(calls):
        if is_mistral:  # it streams each call whole
            deltas.append({"tool_calls": [call | {"index": index}]})
            continue
        name, arguments = call["function"].values()
        deltas.append({"tool_calls": [call | {"index": index, "function": {"name": name, "arguments": ""}}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": part}}]} for part in pieces(arguments)]
    choices = [{"delta": delta, "finish_reason": None} for delta in deltas] + [{"delta": {}, "finish_reason": finish}]
    chunks = [{"choices": [{"index": 0} | choice]} for choice in choices]
    if (request.body.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    elif is_mistral:
        chunks[-1]["usage"] = usage
    kind, data = events([head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks])
    return kind, data + b"data: [DONE]\n\n"
