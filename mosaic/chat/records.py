"""The shapes of the JSON records in snapshots, databases and checkpoints. Keys that a record lacks have defaults."""

from functools import cache
from typing import Annotated, Any, Required

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from mosaic.errors import InputError
from mosaic.values.slots import Lifecycle, Persistence, Scope

Count = Annotated[int, Field(ge=0, le=2**53)]  # what JSON carries exactly in any language
Row = Field(strict=False)  # a list with a type for each place


class MessageRecord(TypedDict, total=False):
    """A message. Its other keys are checked by `Message` itself."""

    role: Required[str]
    content: Required[str]
    timestamp: Required[str]
    undated: bool
    blocks: list[Any]
    toolCalls: list[dict[str, Any]]


class SlotRecord(TypedDict, total=False):
    """A slot's entry. Its value may be any JSON data."""

    present: bool
    lifecycle: Lifecycle
    persistence: Persistence | None
    scope: Scope
    writeCount: Count
    writer: str | None
    turn: Count | None
    position: Count
    earlier: list["SlotRecord"]


class ChunkRecord(TypedDict, total=False):
    """A chunk of knowledge. Its other keys are checked by `KnowledgeChunk` itself."""

    source: str
    position: Count


class DerivedRecord(TypedDict, total=False):
    """A chat's `Derived`. The key `demands` holds its `past_turns`."""

    demands: list[Annotated[tuple[Count, Count, Count, Count], Row]]
    summaries: dict[str, Annotated[tuple[Count, Count, str, str], Row]]
    usage_ratios: dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]]


class SnapshotRecord(TypedDict, total=False):
    """A whole chat."""

    version: Annotated[int, Field(ge=1)]
    turnCount: Required[Count]
    user: str | None
    droppedMessages: Count
    sparedMessages: list[Count]
    messages: Required[list[MessageRecord]]
    slotDetails: dict[str, SlotRecord]
    slots: Required[dict[str, Any]]
    knowledge: list[ChunkRecord]
    derived: DerivedRecord
    embeddings: dict[str, str]


class CommitRecord(TypedDict, total=False):
    """What one commit appended to a chat in a database."""

    turn: Required[Count]
    unstarted: bool
    dropped: Count
    spared: list[Annotated[tuple[Count, MessageRecord], Row]]
    messages: list[MessageRecord]
    embeddings: dict[str, str]


class PartRecord(TypedDict, total=False):
    """The current value of something that a commit may replace."""

    slot: str
    place: Count
    entry: SlotRecord
    pins: list[Annotated[tuple[Count, bool], Row]]
    knowledge: list[ChunkRecord]
    derived: DerivedRecord


class CorruptRecordError(InputError):
    """A record is faulty at some place, such as `messages[3]`."""

    def __init__(self, place: str, cause: str) -> None:
        super().__init__(f"{place}: {cause}")


def check(shape: type, record: object) -> None:
    """Raise `CorruptRecordError`, with the first faulty place, unless the record has this shape."""
    try:
        _adapter(shape).validate_python((record,))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        name, *steps = first["loc"][1:] or ["its top"]
        place = str(name) + "".join(f"[{step!r}]" for step in steps)
        raise CorruptRecordError(place, f"{first['msg']}.") from None


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    # pydantic takes no config for a bare TypedDict, so the record is checked inside a tuple.
    return TypeAdapter(tuple[shape], config=ConfigDict(strict=True))
