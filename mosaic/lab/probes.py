"""Probes: questions to ask at the end of a chat, each with the text that its request must hold."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from mosaic.compiler.reporting.report import normalized
from mosaic.context.manager import ContextManager
from mosaic.errors import InputError
from mosaic.values import checks
from mosaic.values.messages import Message, plain_text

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
