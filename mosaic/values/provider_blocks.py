"""Reading the blocks that Mosaic has no meaning for: a provider's own calls, results and settings.

Providers add types of block every month, so these functions go by a block's shape: the ids that it has, the ids that
it refers to, and whether it lists tools.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from mosaic.values.blocks import Block, kind_of, type_of
from mosaic.values.messages import Message, memoized

UNSEEN = "unseen"
"""A key in `Message.native`, for a result that goes to the model's code and never enters its context."""

_TEXT_LIKE_TYPES = ("text", "refusal", "guard_content")
_TOOL_KEYS = ("tools", "tool", "tool_references")


def bare(block: Block) -> Block:
    """The provider's block inside LangChain's `non_standard` wrapper, or else the block itself."""
    value = block.get("value")
    if block.get("type") == "non_standard" and isinstance(value, Mapping):
        return value
    return block


def is_provider_block(block: Block) -> bool:
    """Whether a block has a type, and is neither text, reasoning, media nor an ordinary call."""
    inner = bare(block)
    return "type" in inner and kind_of(inner) == "unknown" and inner["type"] not in _TEXT_LIKE_TYPES


def has_provider_blocks(message: Message) -> bool:
    """Whether a message has a provider's own block, or a call that such a block made."""
    return any(is_provider_block(block) or caller_of(block) for block in message.blocks)


def own_ids(block: Block) -> list[str]:
    """The ids by which other blocks can refer to this one."""
    inner = bare(block)
    return [inner[key] for key in ("call_id", "id") if _is_id(inner.get(key))]


def referred_ids(block: Block) -> list[str]:
    """The ids that a block names under keys such as `tool_use_id`, and that of the code that made it, if any did."""
    fields = dict(bare(block))
    if isinstance(fields.get("extras"), Mapping):  # where LangChain's standard blocks keep the provider's own fields
        fields.update(fields["extras"])
    named = [value for key, value in fields.items() if key.endswith("_id") and _is_id(value)]
    caller = caller_of(block)
    return [*named, caller] if caller else named


def caller_of(block: Block) -> str | None:
    """The id of the model's code that made a call, or `None` if the model made the call itself."""
    inner = bare(block)
    extras = inner.get("extras")
    caller = extras.get("caller") if isinstance(extras, Mapping) else inner.get("caller")
    if not isinstance(caller, Mapping):
        return None
    return next((value for key, value in caller.items() if key.endswith("_id") and _is_id(value)), None)


def calls_made_by_code(reply: Message) -> set[str]:
    """The ids of the application's tool calls that the model's code made. The model reads neither call nor result."""
    made = {block_id for block in reply.blocks if caller_of(block) for block_id in own_ids(block)}
    return made.intersection(call.id for call in reply.tool_calls)


def awaited_id(block: Block) -> str | None:
    """The id under which a provider's call must get a result, or `None` if the block is not known to need one."""
    inner = bare(block)
    block_type = type_of(inner)
    key = None
    if block_type.endswith("_tool_use") or (block_type == "server_tool_call" and _is_claudes(inner.get("id"))):
        key = "id"
    elif block_type.endswith("_call") and inner.keys().isdisjoint(("output", "result")):
        key = "call_id"
    if key and is_provider_block(inner) and _is_id(inner.get(key)):
        return str(inner[key])
    return None


def needed_id(block: Block) -> str | None:
    """The id of the call without which a provider is known to refuse this block, if there is one."""
    inner = bare(block)
    if is_provider_block(inner):
        if _is_id(inner.get("tool_use_id")):
            return str(inner["tool_use_id"])
        if _is_claudes(inner.get("tool_call_id")):
            return str(inner["tool_call_id"])
    return caller_of(block)


def is_answer(message: Message) -> bool:
    """Whether a user's message holds nothing but blocks that refer to others, as a result or an approval does."""
    if message.role != "user" or not message.blocks:
        return False
    return all(is_provider_block(block) and referred_ids(block) for block in message.blocks)


def answers(message: Message, reply: Message) -> bool:
    """Whether a user's message holds nothing but answers to the calls and blocks of a reply."""
    if not is_answer(message):
        return False
    asked = asked_ids(reply)
    return all(asked.intersection(referred_ids(block)) for block in message.blocks)


def asked_ids(reply: Message) -> set[str]:
    """The ids in a reply that the messages after it can answer."""
    blocks = [block for block in reply.blocks if is_provider_block(block) or kind_of(block) == "call"]
    return {call.id for call in reply.tool_calls}.union(*map(own_ids, blocks))


def is_paused(reply: Message) -> bool:
    """Whether a reply stopped amid the provider's own work, so that it must go back as it is to be continued."""
    if reply.role != "assistant" or reply.tool_calls or not reply.blocks:
        return False
    last = reply.blocks[-1]
    if not is_provider_block(last):
        return False
    if hides_earlier_text(last) or awaited_id(last) or needed_id(last):
        return True
    is_finished_item = "status" in bare(last)  # such as a generated image
    return not is_finished_item and bool(own_ids(last) or referred_ids(last))


def is_compaction(block: Block) -> bool:
    """Whether a block is the provider's own summary of what came before it. One with no content has failed."""
    inner = bare(block)
    return inner.get("type") == "compaction" and bool(inner.get("content", inner.get("encrypted_content")))


def hides_earlier_text(block: Block) -> bool:
    """Whether the model reads nothing before this block but the system text, as with Claude's compaction."""
    return is_compaction(block) and "content" in bare(block)


def is_lasting(block: Block) -> bool:
    """Whether a provider's block changes what follows it: it lists tools, changes a setting, or is a compaction."""
    if not is_provider_block(block):
        return False
    return is_compaction(block) or type_of(bare(block)) == "configuration_update" or bool(tools_named(block))


def tools_named(block: Block) -> list[str]:
    """The names of the tools that a block lists, loads or withdraws."""
    return list(_tool_names(block, is_about_tools=False))


def tools_referred_to(message: Message) -> frozenset[str]:
    """The names of the tools that a message's blocks name without giving their schemas, which the provider adds."""

    def find(_: Message) -> frozenset[str]:
        blocks = [block for block in message.blocks if is_provider_block(block)]
        loading = [block for block in blocks if "tools" not in bare(block) and type_of(bare(block)) != "tool_removal"]
        return frozenset(name for block in loading for name in tools_named(block))

    return memoized(message, tools_referred_to, find)


def _tool_names(value: Any, *, is_about_tools: bool) -> Iterator[str]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _tool_names(item, is_about_tools=is_about_tools)
    elif isinstance(value, Mapping):
        name = value.get("tool_name", value.get("name"))
        is_a_tool = is_about_tools or value.get("type") == "tool_reference" or "input_schema" in value
        if isinstance(name, str) and is_a_tool:
            yield name
            return
        for key, item in value.items():
            if key not in ("input", "args"):  # a call's arguments may hold anything
                yield from _tool_names(item, is_about_tools=is_about_tools or key in _TOOL_KEYS)


def _is_claudes(block_id: object) -> bool:
    """Whether a standard block of LangChain's is Claude's. Other providers' calls and results may stand alone."""
    return isinstance(block_id, str) and "toolu_" in block_id


def _is_id(value: object) -> bool:
    return isinstance(value, str) and bool(value)
