"""Reading more nodes than one request holds, in several."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence

from llama_index.core.schema import MetadataMode, NodeWithScore, TextNode

from llama_index_mosaic.engines.query_call import QueryCall
from llama_index_mosaic.knowledge import is_node, node_of
from mosaic import BudgetError
from mosaic.adapters import Io
from mosaic.calls.retrieval import in_smaller_parts

Nodes = list[NodeWithScore]
Fitted = Callable[[Nodes], Awaitable[QueryCall]]

# A node of fewer characters that still does not fit is not divided further.
_SHORTEST_DIVIDED = 200
# How many nodes a request is offered at first.
_FIRST_OFFER = 32


async def condensed(io: Io, nodes: Nodes, fitted: Fitted) -> Nodes:
    """The nodes if they fit one request, or else the answers from as many requests as they take, and so on."""
    while True:
        _, left_out = await _next_request(nodes, fitted)
        if not left_out:
            return nodes
        answers = await _answers(io, nodes, fitted)
        if sum(map(len, answers)) >= sum(len(scored.node.get_content()) for scored in nodes):
            return as_nodes(answers)  # another round would be no shorter
        nodes = as_nodes(answers)


def as_nodes(texts: Sequence[str]) -> Nodes:
    return [NodeWithScore(node=TextNode(text=text)) for text in texts]


async def _answers(io: Io, waiting: Nodes, fitted: Fitted) -> list[str]:
    """The model's answer from each request's worth of the nodes, in order."""
    answers = []
    while waiting:
        call, left_out = await _next_request(waiting, fitted)
        if left_out and left_out[0] is waiting[0]:  # too long for a request of its own
            waiting = [*_divided(waiting[0]), *waiting[1:]]
        else:
            answers.append(await call.predict(io))
            waiting = left_out
    return answers


async def _next_request(waiting: Nodes, fitted: Fitted) -> tuple[QueryCall, Nodes]:
    """A request with the first nodes, and the others. It is offered few more than fit, so that its cost is its own."""
    offered = _FIRST_OFFER
    while True:
        call = await fitted(waiting[:offered])
        left_out = [node_of(chunk) for chunk in call.prompt.knowledge_left_out if is_node(chunk)]
        if left_out or offered >= len(waiting):
            return call, left_out + waiting[offered:]
        offered *= 4


def _divided(scored: NodeWithScore) -> Nodes:
    text = scored.node.get_content(MetadataMode.LLM)
    if len(text) < _SHORTEST_DIVIDED:
        raise BudgetError("The template, the chat and the question leave no room for the nodes. Raise the limit.")
    return as_nodes(in_smaller_parts(text))
