"""An agent's state as a Mosaic chat: its messages, and the channels that hold the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, NotRequired, Self

from langchain.agents.middleware.types import AgentState, PrivateStateAttr
from langchain_core.messages import BaseMessage
from langgraph.channels import BinaryOperatorAggregate
from langgraph.channels.delta import DeltaChannel

from langchain_mosaic.conversion.messages import read_message
from mosaic import InputError, Message
from mosaic.basics.caching import BoundedCache
from mosaic.turns.ledger import Ledger, LedgerCopy, Mirror

LEDGER = "mosaic"
EMBEDDINGS = "mosaic_embeddings"

_UPDATES_BETWEEN_SNAPSHOTS = 500
_MIRRORED_MESSAGES = 200_000
_LEAST_MIRROR_WEIGHT = 200


@dataclass(init=False, eq=False)
class Sealed:
    """An internal slot's value in an agent's state. LangGraph's checkpointers store it, and nothing else shows it.

    Streams and traces get the whole state. As a dataclass with no fields, this is empty in a repr or as JSON. Pending
    writes in checkpoints name this class, so it must keep its name and module.
    """

    def __init__(self, text: str) -> None:
        self._text = text

    def get_secret_value(self) -> str:
        return self._text


class LedgerChannel(BinaryOperatorAggregate[dict[str, Any]]):
    """The ledger: plain JSON in a checkpoint, and sealed everywhere else."""

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return super().from_checkpoint(sealed(checkpoint))

    def checkpoint(self) -> Any:
        return _unsealed(self.value)

    def finish(self) -> bool:
        """Commit at the graph's end, since other middleware's `after_agent` may still fail the run."""
        committed = Ledger(self.value).committed()
        self.value = committed or self.value
        return bool(committed)


def _merge_ledger(ledger: dict[str, Any], delta: dict[str, Any]) -> dict[str, Any]:
    return Ledger(ledger).merged(sealed(delta))


def _merge_embeddings(stored: dict[str, str], batches: Sequence[dict[str, str]]) -> dict[str, str]:
    return {key: vector for batch in (stored, *batches) for key, vector in batch.items()}


class MosaicState(AgentState[Any]):
    # Naming `Sealed` here lets it through LangGraph's strict deserialization.
    mosaic: NotRequired[Annotated[dict[str, Sealed | Any], PrivateStateAttr, LedgerChannel(dict, _merge_ledger)]]


class MosaicStateWithEmbeddings(MosaicState):
    """The state of an agent with `embed`. Vectors are large, so a checkpoint holds only the new ones."""

    mosaic_embeddings: NotRequired[
        Annotated[
            dict[str, str],
            PrivateStateAttr,
            DeltaChannel(_merge_embeddings, dict, snapshot_frequency=_UPDATES_BETWEEN_SNAPSHOTS),
        ]
    ]


class Mirrors:
    """The threads that were used last. Sub-agents share a thread's id, so the first message's is part of the key."""

    def __init__(self) -> None:
        self._mirrors: BoundedCache[object, Mirror[BaseMessage]] = BoundedCache(_MIRRORED_MESSAGES)

    def of(self, thread_id: object, messages: Sequence[BaseMessage]) -> Mirror[BaseMessage]:
        key = (thread_id, messages[0].id if messages else None)
        mirror = self._mirrors.setdefault(key, lambda: Mirror(read_message, _mark))
        return self._mirrors.put(key, mirror, max(len(messages), _LEAST_MIRROR_WEIGHT))


def read_whole(message: BaseMessage, index: int) -> Message:
    """With the artifacts and metadata that otherwise stay with the original."""
    with suppress(InputError):  # a checkpoint can hold artifacts that a chat cannot
        return read_message(message)
    return read_message(message, index)


def whole_mirror() -> Mirror[BaseMessage]:
    return Mirror(read_whole, _mark)


def open_chat(
    mirror: Mirror[BaseMessage], messages: Sequence[BaseMessage], state: Mapping[str, Any], **keywords: Any
) -> LedgerCopy:
    return mirror.open(messages, ledger_in(state), state.get(EMBEDDINGS) or {}, **keywords)


def ledger_in(state: Mapping[str, Any]) -> Ledger:
    return Ledger(_unsealed(state.get(LEDGER)))


def state_update(delta: dict[str, Any], embeddings: dict[str, str] | None = None) -> dict[str, Any]:
    return {key: value for key, value in ((LEDGER, sealed(delta)), (EMBEDDINGS, embeddings)) if value}


def sealed(data: Any) -> Any:
    """A ledger or a delta, with the value of each slot that no prompt may show sealed."""
    if not isinstance(data, dict):
        return list(map(sealed, data)) if isinstance(data, list) else data
    if isinstance(data.get("value"), str) and data.get("persistence", "") in ("internal", None):
        return {**data, "value": Sealed(data["value"])}
    return {key: sealed(item) for key, item in data.items()}


def _unsealed(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _unsealed(item) for key, item in data.items()}
    if isinstance(data, list):
        return list(map(_unsealed, data))
    return data.get_secret_value() if isinstance(data, Sealed) else data


def _mark(message: BaseMessage) -> list[Any]:
    """All of a message that a prompt depends on."""
    parts = message.__dict__
    get = parts.get
    return [
        parts["id"],
        parts["type"],
        parts["content"],
        parts["name"],
        parts["additional_kwargs"],
        get("tool_calls"),
        get("invalid_tool_calls"),
        get("tool_call_id"),
    ]
