"""An agent that is a node of a checkpointed graph, as in a swarm or under a supervisor.

Its state starts empty at each visit, and only its messages reach the outer graph. So each reply names the checkpoints
of the visit that made it, and the next visit, by any of the graph's agents, takes over the ledger from there.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import reduce
from itertools import combinations, dropwhile, takewhile

from langchain_core.messages import BaseMessage
from langchain_core.runnables import ensure_config

from langchain_mosaic._compat import running_checkpointer
from langchain_mosaic.agent.ledger import Ledger
from langchain_mosaic.checkpoint import ledger_in
from mosaic.adapters import Io
from mosaic.chat.merging import side_by_side_conflict

_NAMESPACE = "mosaic_checkpoint_ns"

_logger = logging.getLogger("mosaic.store")


def outer_namespace() -> str:
    """Return the checkpoint namespace of the agent's visit if it is a node of another graph, and else an empty one."""
    return str(ensure_config()["configurable"].get("checkpoint_ns", "").rpartition("|")[0])


def is_visit() -> bool:
    """Whether the running agent is a node of a checkpointed graph."""
    return bool(running_checkpointer() and outer_namespace())


def note_namespace(reply: BaseMessage) -> None:
    """Have a reply name the checkpoints of the visit that made it, if the agent is a node of a checkpointed graph."""
    if is_visit():
        reply.response_metadata[_NAMESPACE] = outer_namespace()


async def ledger_of_earlier_node(io: Io, messages: Sequence[BaseMessage]) -> Ledger | None:
    """Return the ledger of the last visit, with the slots of any agents that ran beside it.

    Only the running thread is read, whatever a message names. Raises `ConflictError` if agents of this turn that ran
    side by side have written the same slot.
    """
    saver = running_checkpointer()
    if not saver:
        return None
    from_last_reply = dropwhile(lambda message: _NAMESPACE not in message.response_metadata, reversed(messages))
    exchange = takewhile(lambda message: message.type != "human", from_last_reply)
    namespaces = dict.fromkeys(message.response_metadata.get(_NAMESPACE) for message in exchange)
    ledgers = []
    for namespace in filter(None, namespaces):
        place = {"thread_id": ensure_config()["configurable"]["thread_id"], "checkpoint_ns": str(namespace)}
        if saved := await io(saver.get_tuple, saver.aget_tuple, {"configurable": place}):
            ledgers.append(ledger_in(saved.checkpoint["channel_values"]))
    _check_writes(ledgers, messages)
    return reduce(Ledger.joined, ledgers) if ledgers else None


def _check_writes(ledgers: Sequence[Ledger], messages: Sequence[BaseMessage]) -> None:
    contested = sorted({name for one, other in combinations(ledgers, 2) for name in one.contested_with(other)})
    if not contested:
        return
    conflict = side_by_side_conflict(contested)
    this_turn = takewhile(lambda message: message.type != "human", reversed(messages))
    if any(_NAMESPACE in message.response_metadata for message in this_turn):
        raise conflict
    _logger.warning("%s", conflict)  # their turn is over, and an error would fail every later one
