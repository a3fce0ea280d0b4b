"""What a recorded tool call needed in its request: the values and the text that it took from earlier in the chat."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from mosaic.cutting.structures import parsed
from mosaic.values.messages import Message, ToolCall, leading_system

_SHORTEST_VALUE = 5
_SHORTEST_QUOTE = 20
_REMEMBERED_TEXTS = 4096
_COMMAND_KEYS = ("command", "cmd")
_IN_A_COMMAND = re.compile(r"[\w./-]{8,}")
_COMPOUND = re.compile(r"\w[_./]\w|[a-z][A-Z]")
_LINE_NUMBER = re.compile(r"^ *\d+(?:\t|→|: ?|\| ?)", re.MULTILINE)
_HUNK = re.compile(r"^@@.*\n((?:[-+ ].*\n?)+)", re.MULTILINE)


class Need(NamedTuple):
    """What one tool call took from earlier: values such as ids and paths, and passages that it quotes."""

    values: list[str]
    quotes: list[str]


class CallNeeds:
    """The needs of one chat's tool calls. `by_reply` has them under the index of the message that makes the calls."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._text_of = lru_cache(_REMEMBERED_TEXTS)(_readable_text)
        self.by_reply: dict[int, list[Need]] = {}
        if not any(message.tool_calls for message in messages):
            return
        start = len(leading_system(messages))
        texts = [self._text_of(message.content, message.tool_calls) for message in messages[start:]]
        first_place = cache("\0".join(texts).find)
        offset = 0  # where the message starts in the chat's text
        for index, text in enumerate(texts, start):
            for call in messages[index].tool_calls:
                values = [value for value in sorted(values_in(call.arguments)) if 0 <= first_place(value) < offset]
                quotes = [quote for quote in sorted(quotes_in(call.arguments)) if 0 <= first_place(quote) < offset]
                if values or quotes:
                    self.by_reply.setdefault(index, []).append(Need(values, quotes))
            offset += len(text) + 1

    def __len__(self) -> int:
        return sum(map(len, self.by_reply.values()))

    def missing(self, needed: Sequence[str], request: Sequence[Message]) -> list[str]:
        """The needed texts that no message of a request has whole."""
        return [
            text
            for text in needed
            if not any(text in self._text_of(message.content, message.tool_calls) for message in reversed(request))
        ]


def values_in(arguments: str) -> set[str]:
    """Strings of five characters or more with no space; of a shell command, its paths and compound names."""
    values: set[str] = set()
    for key, text in _strings_in(arguments):
        if key in _COMMAND_KEYS:
            values.update(word.strip(".") for word in _IN_A_COMMAND.findall(text) if _COMPOUND.search(word))
        elif len(text) >= _SHORTEST_VALUE and " " not in text:
            values.add(text)
    return values


def quotes_in(arguments: str) -> set[str]:
    """The passages that a call may have copied: an argument of several words, or the old lines of a patch."""
    passages = set()
    for key, text in _strings_in(arguments):
        for hunk in _HUNK.findall(text):
            passages.add("\n".join(line[1:] for line in hunk.splitlines() if not line.startswith("+")))
        if key not in _COMMAND_KEYS and " " in text:
            passages.add(text)
    return {passage for passage in passages if len(passage.strip()) >= _SHORTEST_QUOTE}


def _readable_text(content: str, calls: tuple[ToolCall, ...]) -> str:
    """A message's text in each form that a model can copy from it: also without JSON's escapes or line numbers."""
    texts = [content]
    for written in (content, *(call.arguments for call in calls)):
        texts += (text for _, text in _strings_in(written))
    texts += [_LINE_NUMBER.sub("", text) for text in texts]
    return "\0".join(dict.fromkeys([*texts, *(call.arguments for call in calls)]))


def _strings_in(written: str) -> Iterator[tuple[str, str]]:
    """Each string of a JSON text, with the key that it stands under. Any other text counts as one command."""
    data = parsed(written)
    if data is None:
        return iter([(_COMMAND_KEYS[0], written)])
    return _strings_under("", data)


def _strings_under(key: str, data: Any) -> Iterator[tuple[str, str]]:
    if isinstance(data, dict):
        for name, item in data.items():
            yield from _strings_under(name, item)
    elif isinstance(data, list):
        for item in data:
            yield from _strings_under(key, item)
    elif isinstance(data, str):
        yield key, data
