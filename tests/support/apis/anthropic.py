"""Anthropic's Messages API."""

import json

from tests.support.apis import claude, claude_features
from tests.support.apis.claude import Part
from tests.support.apis.common import (
    WORD,
    Request,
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


def read(body):
    shown = claude_features.tools_in_context(body)
    tools = [tool_of(tool, tool.get("input_schema")) for tool in shown]
    schema = ((body.get("output_config") or {}).get("format") or {}).get("schema")
    request = Request(
        "anthropic", body, [], tools, schema, (body.get("tool_choice") or {}).get("type") in ("any", "tool")
    )
    request.parts = claude.tool_parts(tools, map(_marker, shown))
    request.end_markers, images = list(filter(None, [_marker(body)])), []
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    for message in [*system, *claude_features.without_settings(body["messages"])]:
        role, blocks = message["role"], blocks_of(message["content"])
        own = {"user": ("tool_result", "image", "document"), "assistant": ("tool_use", "thinking", "redacted_thinking")}
        features = [block for block in blocks if role == "assistant" and claude_features.is_own(block)]
        usual = [block for block in blocks if block not in features]
        request.turns.append(turn := turn_of(role, usual, ("text", *own.get(role, ()))))
        turn.own = features
        for index, block in enumerate(blocks):
            require("prompt_cache_breakpoint" not in block, "unknown parameter prompt_cache_breakpoint")
            require(block["type"] != "tool_result" or index == len(turn.results), "text before a tool result")
            content = (role, block["type"], *_read_block(block, turn, images))
            request.parts.append(Part(content, _marker(block), block.get("signature")))
    check_calls(request.turns, f"{WORD}+", f"{WORD}{{1,128}}")
    check_images(images, 100, 2000 if len(images) > 20 else 8000, 10_000_000)
    claude_features.check(request)
    claude.check(request, body["model"], body.get("thinking"), body["betas"])
    return request


def _marker(holder):
    return holder["cache_control"].get("ttl", "5m") if holder.get("cache_control") else None


def _read_block(block, turn, images):
    if block["type"] == "tool_use":
        turn.calls.append((block["id"], block["name"], json.dumps(block["input"])))
        return turn.calls[-1]
    if block["type"] == "tool_result":
        inner = blocks_of(block.get("content"))
        require(not any(map(_marker, inner)), "a cache marker inside a tool result")
        result = turn_of("tool", inner, ("text", "image", "document", "tool_reference"))
        turn.results.append((block["tool_use_id"], result.text))
        turn.images += result.images
        images += [part["source"]["data"] for part in inner if part["type"] == "image" and "data" in part["source"]]
        return turn.results[-1]
    if block["type"] == "thinking":
        require(block.get("signature"), "thinking needs a signature")
        turn.thinking += block["thinking"]
    elif block["type"] == "image" and "data" in block["source"]:
        images.append(block["source"]["data"])
    return [block.get("text") or block.get("thinking") or json.dumps(block.get("source"))]


def overflow(request, limit):
    return f"prompt is too long: {request.tokens} tokens > {limit} maximum"


def error(message):
    return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


def write(request, reply, serial):
    blocks = []
    if claude.thinks(request.body.get("thinking")):
        thinking = reply.thinking or "Let me see."
        blocks.append(
            {"type": "thinking", "thinking": thinking, "signature": claude.signature(thinking, request.parts)}
        )
    blocks += reply.blocks
    if reply.text:
        blocks.append({"type": "text", "text": reply.text})
    for n, (name, arguments) in enumerate(reply.calls):
        blocks.append({"type": "tool_use", "id": f"toolu_{serial}_{n}", "name": name, "input": arguments})
    usage = {
        "input_tokens": request.tokens - request.read - request.written,
        "output_tokens": count_text(reply.text) + 1,
    }
    usage |= {"cache_read_input_tokens": request.read, "cache_creation_input_tokens": request.written}
    head = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": request.body["model"]}
    stop = {"stop_reason": reply.stop or ("tool_use" if reply.calls else "end_turn"), "stop_sequence": None}
    if not request.body.get("stream"):
        return whole(head | stop | {"content": blocks, "usage": usage})
    stream = [{"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 0}}}]
    for index, block in enumerate(blocks):
        empty, deltas = _block_deltas(block)
        stream.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        stream += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        stream.append({"type": "content_block_stop", "index": index})
    return events(
        [*stream, {"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}], named=True
    )


def _block_deltas(block):
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces(block["text"])]
    if block["type"] == "tool_use":
        texts = pieces(json.dumps(block["input"]))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in texts]
    deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(block["thinking"])]
    return {"thinking": "", "signature": ""}, [*deltas, {"type": "signature_delta", "signature": block["signature"]}]
