"""The rules of Anthropic's own tools and blocks: server tools, calls from code, tool search, compaction, settings."""

import json
import re

from tests.support.apis.common import blocks_of, count_text, count_turn, require


def is_own(block):
    return block["type"].endswith(("_tool_use", "_tool_result")) or block["type"] == "compaction"


def tools_in_context(body):
    """The tools that are not deferred, and the deferred ones that a block names."""
    tools = body.get("tools") or []
    if not any(tool.get("defer_loading") for tool in tools):
        return tools
    loaded = set(re.findall(r'"tool_name": "(\w+)"', json.dumps(body["messages"])))
    return [tool for tool in tools if not tool.get("defer_loading") or tool["name"] in loaded]


def without_settings(messages):
    """The messages but for later system messages, which must follow the user's side and come before a reply."""
    roles = [message["role"] for message in messages]
    for index, role in enumerate(roles):
        if role == "system":
            require(roles[index - 1 : index] == ["user"], "a system message must follow a user message")
            require(roles[index + 1 : index + 2] in ([], ["assistant"]), "a system message must come before a reply")
    return [message for message in messages if message["role"] != "system"]


def check(request):
    """Refuse broken pairs, and note what the model does not read."""
    messages = request.body["messages"]
    replies = [blocks_of(message["content"]) for message in messages if message["role"] == "assistant"]
    waiting = set()
    by_code = set()
    for block in (block for reply in replies for block in reply):
        if block["type"].endswith("_tool_use"):
            require(block["id"] not in waiting, "a server tool's call is repeated")
            waiting.add(block["id"])
        elif block["type"].endswith("_tool_result"):
            require(block["tool_use_id"] in waiting, f"a {block['type']} without its call before it")
            waiting.remove(block["tool_use_id"])
        elif "tool_id" in block.get("caller", {}):
            require(block["caller"]["tool_id"] in waiting, "a call from code that is not running")
            by_code.add(block["id"])

    last = request.turns[-1]
    is_turn_open = last.role == "assistant" or last.results
    newest = replies[-1] if replies and is_turn_open else []
    running = {block.get("id") for block in newest} | {block.get("caller", {}).get("tool_id") for block in newest}
    require(waiting <= running, f"the server tool's calls {waiting - running} have no result")
    require(not (running & by_code and last.text), "text beside the results for running code")

    if "deepseek" in request.body["model"] and request.tools:
        has_thinking = [turn.thinking for turn in request.turns if turn.calls]
        require(all(has_thinking), "the thinking of every reply with a call must be passed back")
    request.unread_tokens = _unread_tokens(request.turns, by_code)


def _unread_tokens(turns, by_code):
    compactions = [n for n, turn in enumerate(turns) if any(block["type"] == "compaction" for block in turn.own)]
    first_read = compactions[-1] if compactions else 0
    tokens = sum(count_turn(turn) for turn in turns[:first_read] if turn.role != "system")
    for turn in turns[first_read:]:
        tokens += sum(4 + count_text(text) for call_id, text in turn.results if call_id in by_code)
        tokens += sum(count_text(name + arguments) for call_id, name, arguments in turn.calls if call_id in by_code)
    return tokens
