"""The channels that Mosaic adds to an agent's state. Released checkpoints name this module, so it must not move."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NotRequired, Self

from langchain.agents.middleware.types import AgentState, PrivateStateAttr
from langgraph.channels import BinaryOperatorAggregate
from langgraph.channels.delta import DeltaChannel

from langchain_mosaic.agent.ledger import Ledger

LEDGER = "mosaic"
EMBEDDINGS = "mosaic_embeddings"

_UPDATES_BETWEEN_SNAPSHOTS = 500


@dataclass(init=False, eq=False)
class Sealed:
    """An internal slot's value in an agent's state. LangGraph's checkpointers store it, and nothing else shows it.

    Streams and traces get the whole state. As a dataclass with no fields, this is empty in a repr or as JSON. Pending
    writes in checkpoints name this class, so it must keep its name and module.
    """

    def __init__(self, text: str) -> None:
        self._text = text

    def get_secret_value(self) -> str:
        """Return the value. LangGraph's serializer stores any object that has this method by what it returns."""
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


def merge_ledger(ledger: dict[str, Any], delta: dict[str, Any]) -> dict[str, Any]:
    return Ledger(ledger).merged(sealed(delta))


def _merge_embeddings(stored: dict[str, str], batches: Sequence[dict[str, str]]) -> dict[str, str]:
    return {key: vector for batch in (stored, *batches) for key, vector in batch.items()}


class MosaicState(AgentState[Any]):
    """The state of an agent with `MosaicMiddleware`."""

    # Naming `Sealed` here lets it through LangGraph's strict deserialization.
    mosaic: NotRequired[Annotated[dict[str, Sealed | Any], PrivateStateAttr, LedgerChannel(dict, merge_ledger)]]


class MosaicStateWithEmbeddings(MosaicState):
    """The state of an agent with `embed`. Vectors are large, so a checkpoint holds only the new ones."""

    mosaic_embeddings: NotRequired[
        Annotated[
            dict[str, str],
            PrivateStateAttr,
            DeltaChannel(_merge_embeddings, dict, snapshot_frequency=_UPDATES_BETWEEN_SNAPSHOTS),
        ]
    ]


def ledger_in(state: Mapping[str, Any]) -> Ledger:
    return Ledger(_unsealed(state.get(LEDGER)))


def state_update(delta: dict[str, Any], embeddings: dict[str, str] | None = None) -> dict[str, Any]:
    """Return the update of an agent's state for a delta of the ledger and new vectors. It is empty if they are."""
    update = {}
    if delta:
        update[LEDGER] = sealed(delta)
    if embeddings:
        update[EMBEDDINGS] = embeddings
    return update


def sealed(data: Any) -> Any:
    """Return a ledger or a delta with a `Sealed` in the place of each value that no prompt may show."""
    if isinstance(data, list):
        return list(map(sealed, data))
    if not isinstance(data, dict):
        return data
    if isinstance(data.get("value"), str) and data.get("persistence", "") in ("internal", None):
        return {**data, "value": Sealed(data["value"])}
    return {key: sealed(item) for key, item in data.items()}


def _unsealed(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _unsealed(item) for key, item in data.items()}
    if isinstance(data, list):
        return list(map(_unsealed, data))
    return data.get_secret_value() if isinstance(data, Sealed) else data
