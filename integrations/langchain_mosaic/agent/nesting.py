"""An agent that is a node of a checkpointed graph, as in a swarm or under a supervisor.

Its state starts empty at each visit, and only its messages reach the outer graph. So each reply names the checkpoints
of the visit that made it, and the next visit, by any of the graph's agents, takes over the ledger from there.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import dropwhile, takewhile

from langchain_core.messages import BaseMessage
from langchain_core.runnables import ensure_config

from langchain_mosaic._compat import running_checkpointer
from langchain_mosaic.agent.ledger import Ledger
from langchain_mosaic.checkpoint import ledger_in
from mosaic.adapters import Io

_NAMESPACE = "mosaic_checkpoint_ns"


def outer_namespace() -> str:
    """Return the checkpoint namespace of the agent's visit if it is a node of another graph, and else an empty one."""
    return str(ensure_config()["configurable"].get("checkpoint_ns", "").rpartition("|")[0])


def note_namespace(reply: BaseMessage) -> None:
    """Have a reply name the checkpoints of the visit that made it, if the agent is a node of a checkpointed graph."""
    if running_checkpointer() and outer_namespace():
        reply.response_metadata[_NAMESPACE] = outer_namespace()


async def ledger_of_earlier_node(io: Io, messages: Sequence[BaseMessage]) -> Ledger | None:
    """Return the ledger of the last visit, with the slots of any agents that ran beside it.

    Only the running thread is read, whatever a message names.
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
    return reduce(Ledger.joined, ledgers) if ledgers else None
