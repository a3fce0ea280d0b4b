"""What a reader makes of its format: entries, whose pieces are text, blocks, calls, results and thoughts."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

from mosaic.compiler.wording import MEDIA_OMITTED
from mosaic.errors import InputError
from mosaic.loading.records import Record, as_text
from mosaic.values.messages import ToolCall

T = TypeVar("T")


class Loss(NamedTuple):
    """Something of the file that is not read. The warning counts each kind."""

    what: str
    times: int = 1


class Thought(NamedTuple):
    """Reasoning in a form that no provider takes back. It is kept as metadata."""

    text: str


@dataclass(slots=True)
class Entry:
    """A message as its file has it. Tool results among its pieces become messages of their own."""

    role: str
    pieces: list[Piece]
    time: Any = None
    metadata: Record = field(default_factory=dict)
    sent: Record = field(default_factory=dict)
    """Further keys of an OpenAI message, such as `name`."""
    tool: str = ""
    """Whose result this is, for finding its call when there is no id."""
    is_partial: bool = False
    """Whether it makes one reply with the assistant's entries next to it."""
    place: str = ""
    """Where the file has it, for errors."""


Piece: TypeAlias = str | Record | ToolCall | Entry | Thought | Loss
Entries: TypeAlias = Iterator[Entry | Loss]
Losses: TypeAlias = Counter[str]
"""How often each kind of thing was not read."""


class Chat(NamedTuple):
    """One chat of a file, still unread. A snapshot has no reader."""

    format: str
    read: Callable[[Any], Entries] | None
    data: Any


def each(noun: str, records: Sequence[T], read: Callable[[T], Iterable[Entry | Loss]]) -> Entries:
    """The entries of all records. An error says which record is at fault."""
    for number, record in enumerate(records, 1):
        place = f"{noun} {number} of {len(records)}: "
        try:
            for entry in read(record):
                if isinstance(entry, Entry):
                    entry.place = place
                yield entry
        except InputError as error:
            raise InputError(f"{place}{error}") from error


def call(call_id: str, name: str, arguments: Any) -> ToolCall:
    return ToolCall(call_id, name, as_text({} if arguments is None else arguments))


def result(call_id: str, tool: str, pieces: list[Piece], *, is_error: object = False) -> Entry:
    metadata = {"is_error": True} if is_error else {}
    return Entry("tool", pieces, metadata=metadata, sent={"tool_call_id": call_id} if call_id else {}, tool=tool)


def with_context_apart(entry: Entry | Loss, context: re.Pattern[str]) -> Entries:
    """An entry, with what an agent wrote in the user's name made system text. `context` matches such a passage."""
    if isinstance(entry, Loss) or entry.role != "user":
        yield entry
        return
    added: list[Piece] = []
    own: list[Piece] = []
    for piece in entry.pieces:
        while isinstance(piece, str) and (found := context.match(piece.lstrip())):
            added.append(found[0])
            piece = piece.lstrip()[found.end() :].lstrip()
        own.append(piece)
    if not added:
        yield entry
        return
    results: list[Piece] = [piece for piece in own if isinstance(piece, Entry)]  # these must follow their calls
    yield replace(entry, role="system", pieces=[*results, *added])
    if words := [piece for piece in own if piece and not isinstance(piece, Entry)]:
        yield replace(entry, pieces=list(words))


def absent(name: str) -> list[Piece]:
    """A marker for an attachment of which the file has only the name."""
    return [f"[Attachment omitted: {name}]" if name else MEDIA_OMITTED, Loss("attachments kept elsewhere")]


def unknown(noun: str, kind: object) -> Loss:
    return Loss(f"{noun} of type {str(kind)[:60]!r}")


def off_branch(count: int) -> Loss:
    return Loss("messages that were edited, regenerated or rewound away", count)
