"""What a request must hold to count as remembering: a probe's text, or the values of the tool call that followed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from mosaic.compiler.reporting.report import normalized
from mosaic.context.manager import ContextManager
from mosaic.cutting.structures import parsed
from mosaic.errors import InputError
from mosaic.values import checks
from mosaic.values.messages import Message, leading_system, plain_text

_SHORTEST_VALUE = 5
_COMMAND_KEYS = ("command", "cmd")
_IN_A_COMMAND = re.compile(r"[\w./-]{8,}")
_COMPOUND = re.compile(r"\w[_./]\w|[a-z][A-Z]")
_HOW_TO_WRITE = "Give them as {'a question': 'the text that must reach the prompt'}, or as a list of Probe objects."


@dataclass(frozen=True, slots=True)
class Probe:
    """A question to ask at the end of a chat, and the text that its answer needs in the request.

    Args:
        question: What to ask.
        needs: The text, or texts, that must reach the request. Case and spacing do not matter. With several, the
            score is the share that is sent. It is kept as a tuple.
        answer: What a right answer says, if that is not the text in `needs`.
        chat: The index of the one chat to ask. By default, each chat that has the text is asked.

    Raises:
        InputError: If an argument is not usable, or the question itself says all that it needs.
    """

    question: str
    needs: str | Sequence[str]
    answer: str | None = None
    chat: int | None = None

    def __post_init__(self) -> None:
        question = normalized(checks.name("A probe's question", self.question))
        object.__setattr__(self, "needs", checks.names("The text that a probe needs", self.needs))
        if self.answer is not None:
            checks.name("A probe's answer", self.answer)
        if self.chat is not None:
            checks.whole_number("A probe's chat", self.chat)
        if all(normalized(text) in question for text in self.needs):
            raise InputError(
                f"The probe {checks.brief(self.question)} needs nothing that its question does not say, so every "
                "request would pass. Give it text from the chat."
            )

    def missing(self, text: str) -> list[str]:
        """The needed texts that are not in `text`, which must be `normalized` already."""
        return [needed for needed in self.needs if normalized(needed) not in text]


ProbesLike = Mapping[str, str | Sequence[str]] | Iterable[Probe | Mapping[str, Any] | Sequence[Any]]


def probes_by_chat(probes: ProbesLike, chats: Sequence[ContextManager]) -> list[list[Probe]]:
    """For each chat, the probes to ask of it."""
    listed: list[object] = []
    if isinstance(probes, Mapping):
        listed = list(probes.items())
    elif isinstance(probes, Iterable):
        listed = list(probes)
    if not listed:
        raise InputError(f"There are no probes in {checks.brief(probes)}. {_HOW_TO_WRITE}")
    text_of_chat = cache(lambda index: normalized(_all_text(chats[index])))
    asked: list[list[Probe]] = [[] for _ in chats]
    for probe in map(_as_probe, listed):
        if probe.chat is not None and probe.chat >= len(chats):
            raise InputError(f"A probe names chat {probe.chat}, but the chats are 0 to {len(chats) - 1}.")
        if probe.chat is None:
            indexes = [index for index in range(len(chats)) if not probe.missing(text_of_chat(index))]
        else:
            indexes = [probe.chat]
        if not indexes:
            raise InputError(
                f"No chat has {checks.brief(list(probe.needs))}, which the probe {checks.brief(probe.question)} needs. "
                "Copy the text from a message. If it comes from elsewhere, name the chat: Probe(..., chat=0)."
            )
        for index in indexes:
            asked[index].append(probe)
    return asked


def text_of(messages: Iterable[Message]) -> str:
    return "\n".join(map(plain_text, messages))


def values_needed(messages: Sequence[Message]) -> dict[int, list[list[str]]]:
    """By a message's index, for each of its tool calls, the values that it took from earlier in the chat."""
    start = len(leading_system(messages))
    first_place = cache(text_of(messages[start:]).find)
    offset = 0  # where the message starts in the chat's text
    needed = {}
    for index, message in enumerate(messages[start:], start):
        calls = (values_in(call.arguments) for call in message.tool_calls)
        taken = ([value for value in sorted(values) if 0 <= first_place(value) < offset] for values in calls)
        if lists := list(filter(None, taken)):
            needed[index] = lists
        offset += len(plain_text(message)) + 1
    return needed


def values_in(arguments: str) -> set[str]:
    """Strings of five characters or more with no space; of a shell command, its paths and compound names."""
    data = parsed(arguments)
    return set(_values(arguments, _COMMAND_KEYS[0]) if data is None else _values(data, ""))


def _values(data: Any, key: str) -> Iterator[str]:
    if isinstance(data, dict):
        for name, item in data.items():
            yield from _values(item, name)
    elif isinstance(data, list):
        for item in data:
            yield from _values(item, key)
    elif isinstance(data, str) and key in _COMMAND_KEYS:
        yield from (word.strip(".") for word in _IN_A_COMMAND.findall(data) if _COMPOUND.search(word))
    elif isinstance(data, str) and len(data) >= _SHORTEST_VALUE and " " not in data:
        yield data


def _as_probe(probe: object) -> Probe:
    if isinstance(probe, Probe):
        return probe
    if isinstance(probe, Mapping):
        given = checks.known_keys("probe", probe, [field.name for field in fields(Probe)])
        return Probe(**{"question": "", "needs": "", **given})
    if isinstance(probe, tuple | list) and len(probe) in (2, 3):
        return Probe(*probe)
    raise InputError(f"{checks.brief(probe)} is not a probe. {_HOW_TO_WRITE}")


def _all_text(chat: ContextManager) -> str:
    state = chat._state
    slots = (entry.text or "" for entry in state.slots.values() if entry.visible)
    return "\n".join([text_of(state.messages), *slots, *(chunk.content for chunk in state.chunks)])
