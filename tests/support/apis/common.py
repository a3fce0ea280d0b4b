"""A request in a form that all the APIs share, and the rules and counts that hold for all."""

import base64
import io
import itertools
import json
import re
from dataclasses import dataclass, field
from functools import lru_cache

import tiktoken
from PIL import Image

IMAGE_TOKENS = 85
WORD = "[a-zA-Z0-9_-]"


@dataclass
class Reply:
    """`calls` are (name, arguments) pairs. `thinking` is sent where the request turns it on.

    `blocks` are the provider's own blocks or items, which come before the text. `stop` is Claude's stop reason.
    """

    text: str = ""
    calls: list = field(default_factory=list)
    thinking: str = ""
    blocks: list = field(default_factory=list)
    stop: str | None = None


@dataclass
class Turn:
    """One message, in any dialect. `calls` are (id, name, arguments), and `results` are (id, text)."""

    role: str
    text: str = ""
    calls: list = field(default_factory=list)
    results: list = field(default_factory=list)
    images: int = 0
    thinking: str = ""
    own: list = field(default_factory=list)
    """The provider's own blocks or items."""


@dataclass
class Request:
    dialect: str
    body: dict
    turns: list
    tools: list
    schema: dict | None = None
    """Of the reply."""
    forces_call: bool = False
    parts: list = field(default_factory=list)
    """Claude's blocks, as its cache and its signatures see them."""
    end_markers: list = field(default_factory=list)
    unread_tokens: int = 0
    """What the request holds that never enters the model's context."""
    tokens: int = 0
    read: int = 0
    written: int = 0

    @property
    def text(self):
        return "\n".join(text for turn in self.turns for text in (turn.text, *(result for _, result in turn.results)))

    @property
    def question(self):
        """The last line of the newest user message."""
        asked = next(turn for turn in reversed(self.turns) if turn.role == "user" and not turn.results)
        return asked.text.rstrip().rpartition("\n")[2]


class RefusalError(Exception):
    pass


def require(condition, reason):
    if not condition:
        raise RefusalError(reason)


def blocks_of(content):
    return [{"type": "text", "text": content}] if content and isinstance(content, str) else content or []


def turn_of(role, content, allowed):
    blocks = blocks_of(content)
    for block in blocks:
        require(block.get("type") in allowed, f"a {block.get('type')} block in a {role} message")
        require(block["type"] != "text" or block["text"].strip(), "a blank text block")
    text = "\n".join(block["text"] for block in blocks if block["type"] == "text")
    return Turn(role, text, images=sum(block["type"] in ("image", "image_url") for block in blocks))


def add_result(turns, call_id, text):
    if turns and turns[-1].results:
        turns[-1].results.append((call_id, text))
    else:
        turns.append(Turn("user", results=[(call_id, text)]))


def tool_of(tool, schema):
    return {"name": tool["name"], "description": tool.get("description") or "", "schema": schema or {}}


def check_calls(turns, ids=".+", names=".+", objects=True):
    for call_id, name, arguments in (call for turn in turns for call in turn.calls):
        require(re.fullmatch(ids, call_id), f"the call id {call_id!r} does not match {ids}")
        require(re.fullmatch(names, name), f"the tool name {name!r} does not match {names}")
        require(not objects or _is_object(arguments), f"the arguments {arguments!r} are no JSON object")


def _is_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def check_images(encoded, most, pixels=1 << 30, size=1 << 40, formats=("PNG", "JPEG", "GIF", "WEBP")):
    """`encoded` are base64 texts or data URLs."""
    require(len(encoded) <= most, f"{len(encoded)} images, where {most} are allowed")
    for data in (text.rpartition(",")[2] for text in encoded):
        require(len(data) <= size, "an image has too many bytes")
        image = Image.open(io.BytesIO(base64.b64decode(data.replace("-", "+").replace("_", "/"))))
        require(max(image.size) <= pixels, f"an image is over {pixels} pixels")
        require(image.format in formats, f"an image is a {image.format}")


def check_sequence(turns):
    chat = turns[1:] if turns and turns[0].role == "system" else turns
    is_paused = chat and chat[-1].own and not chat[-1].calls
    require(chat and (chat[-1].role == "user" or is_paused), "the request must end on a user message or tool results")
    waiting, used = [], set()
    for turn, expected in zip(chat, itertools.cycle(["user", "assistant"])):
        require(turn.role == expected, f"a {turn.role} message where a {expected} message belongs")
        require(turn.text or turn.calls or turn.results or turn.images or turn.own, f"an empty {turn.role} message")
        answered = sorted(call_id for call_id, _ in turn.results)
        require(answered == sorted(waiting), f"calls {waiting} are followed by results {answered}")
        waiting = [call_id for call_id, _, _ in turn.calls]
        for call_id in waiting:
            require(call_id and call_id not in used, f"call id {call_id!r} is empty or repeated")
            used.add(call_id)


@lru_cache(maxsize=4096)
def count_text(text):
    return len(tiktoken.get_encoding("o200k_base").encode(text, disallowed_special=()))


def count_request(request):
    tokens = 3 + sum(count_turn(turn) for turn in request.turns) - request.unread_tokens
    for tool in request.tools:
        tokens += 6 + count_text(tool["name"]) + count_text(tool["description"]) + _count_schema(tool["schema"])
    return tokens + _count_schema(request.schema or {})


def count_turn(turn):
    calls = sum(3 + count_text(name) + count_text(arguments) for _, name, arguments in turn.calls)
    results = sum(count_text(text) for _, text in turn.results)
    framing = 4 * max(1, len(turn.results)) + sum(count_text(json.dumps(block)) for block in turn.own)
    return framing + count_text(turn.text) + count_text(turn.thinking) + calls + results + IMAGE_TOKENS * turn.images


def _count_schema(schema):
    fields = schema.get("properties", {}).items()
    return sum(2 + count_text(name) + count_text(part.get("description", "")) for name, part in fields)


def pieces(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def events(items, *, named=False):
    """Server-sent events, as a content type and a body."""
    lines = (f"event: {item['type']}\n" if named else "" for item in items)
    return "text/event-stream", "".join(
        f"{line}data: {json.dumps(item)}\n\n" for line, item in zip(lines, items, strict=True)
    ).encode()


def whole(answer):
    return "application/json", json.dumps(answer).encode()
