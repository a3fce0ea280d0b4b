"""OpenAI's Responses API."""

import json

from tests.support.apis import chat
from tests.support.apis.common import (
    WORD,
    Request,
    Turn,
    add_result,
    check_calls,
    check_images,
    count_text,
    events,
    pieces,
    require,
    tool_of,
    whole,
)

overflow, error = chat.overflow, chat.error

_CLIENT_CALLS = ("custom_tool_call", "computer_call", "apply_patch_call", "mcp_approval_request")
_SERVER_ITEMS = ("mcp_call", "mcp_list_tools", "tool_search_call", "tool_search_output", "web_search_call")


def read(body):
    require(not body.get("previous_response_id"), "the server would add the earlier responses")
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    turns, images = [Turn("system", body["instructions"])] if body.get("instructions") else [], []
    kinds = {}  # each call's type, by its id
    items = [item for item in items if item.get("type") != "additional_tools"]
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind, role = item.get("type", "message"), item.get("role", "assistant").replace("developer", "system")
        if kind.endswith("_call_output"):
            require(f"{kinds.get(item['call_id'])}_output" == kind, f"a {kind} without a call of its type")
            add_result(turns, item["call_id"], _output(item, images))
            continue
        if kind == "mcp_approval_response":
            add_result(turns, item["approval_request_id"], "")
            continue
        if not (turns and turns[-1].role == role == "assistant"):
            turns.append(Turn(role))
        if kind == "reasoning":
            require(str(item.get("id")).startswith("rs_"), "a reasoning item that is not ours")
            is_followed = str(following.get("id")).partition("_")[2].startswith(item["id"][3:])
            require(
                is_followed or following.get("type") == "function_call", "a reasoning item lacks its following item"
            )
        elif kind == "function_call":
            require(isinstance(item["arguments"], str), "arguments must be a string")
            kinds[item["call_id"]] = kind
            turns[-1].calls.append((item["call_id"], item["name"], item["arguments"]))
        elif kind in _CLIENT_CALLS:
            kinds[call_id := item.get("call_id", item["id"])] = kind
            turns[-1].calls.append((call_id, kind, json.dumps(item)))
        elif kind in _SERVER_ITEMS:
            asked = item.get("approval_request_id")
            require(not asked or asked in kinds, "an mcp_call without its approval request")
            turns[-1].own.append(item)
        else:
            require(kind == "message", f"an item of type {kind}")
            before = len(images)
            turns[-1].text += _text(item["content"], images)
            turns[-1].images += len(images) - before
    check_calls(turns, ".{1,64}", f"{WORD}{{1,64}}", objects=False)
    check_images([url for url in images if url.startswith("data:")], 1500)
    shown = [tool for tool in body.get("tools") or [] if "name" in tool and not tool.get("defer_loading")]
    tools = [tool_of(tool, tool.get("parameters")) for tool in shown]
    return Request("responses", body, turns, tools, forces_call=body.get("tool_choice") == "required")


def _output(item, images):
    if item["type"] != "computer_call_output":
        return _text(item["output"], images)
    require(item["output"]["image_url"].startswith("data:image/"), "a computer call's output must be a screenshot")
    images.append(item["output"]["image_url"])
    return ""


def _text(content, images):
    if isinstance(content, str):
        return content
    for block in content:
        require(block["type"] in ("input_text", "output_text", "input_image", "input_file"), f"a {block['type']} block")
        require("cache_control" not in block, "unknown parameter cache_control")
    images += [block["image_url"] for block in content if block["type"] == "input_image"]
    return "\n".join(block["text"] for block in content if "text" in block)


def write(request, reply, serial):
    items = []
    if request.body.get("reasoning"):
        summary = [{"type": "summary_text", "text": reply.thinking or "Let me see."}]
        items.append({"type": "reasoning", "id": f"rs_{serial}", "summary": summary, "encrypted_content": "c2VhbGVk"})
    items += reply.blocks
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        items.append({"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": content})
    for n, (name, arguments) in enumerate(reply.calls):
        ids = {"id": f"fc_{serial}_{n}", "call_id": f"call_{serial}_{n}"}
        items.append({"type": "function_call", "name": name, "arguments": json.dumps(arguments), **ids})
    output = count_text(reply.text) + 1
    usage = {"input_tokens": request.tokens, "output_tokens": output, "total_tokens": request.tokens + output}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    head = {"id": f"resp_{serial}", "object": "response", "created_at": 0, "model": request.body["model"]}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    done = head | {"status": "completed", "output": items, "usage": usage}
    if not request.body.get("stream"):
        return whole(done)
    stream = [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(items):
        stream += [event | {"output_index": index, "item_id": item["id"]} for event in _item_events(item)]
    return events([*stream, {"type": "response.completed", "response": done}], named=True)


def _item_events(item):
    if item["type"] == "message":
        empty, text = {"content": []}, item["content"][0]["text"]
        deltas = [{"type": "response.output_text.delta", "content_index": 0, "delta": part} for part in pieces(text)]
        deltas.append({"type": "response.output_text.done", "content_index": 0, "text": text})
    elif item["type"] == "function_call":
        empty, kind = {"arguments": ""}, "response.function_call_arguments"
        deltas = [{"type": f"{kind}.delta", "delta": part} for part in pieces(item["arguments"])]
        deltas.append({"type": f"{kind}.done", "arguments": item["arguments"], "name": item["name"]})
    else:
        empty, deltas = {"summary": []}, []
    added = {"type": "response.output_item.added", "item": item | empty}
    return [added, *deltas, {"type": "response.output_item.done", "item": item}]
