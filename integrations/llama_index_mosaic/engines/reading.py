"""Reading more nodes than one request holds, in several."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence

from llama_index.core.schema import MetadataMode, NodeWithScore, TextNode

from llama_index_mosaic.engines.query_call import QueryCall
from llama_index_mosaic.knowledge import is_node, node_of
from mosaic import BudgetError
from mosaic.adapters import Io

Nodes = list[NodeWithScore]
Fitted = Callable[[Nodes], Awaitable[QueryCall]]

_SHORTEST_HALVED, _FIRST_OFFER = 200, 32


async def condensed(io: Io, nodes: Nodes, fitted: Fitted) -> Nodes:
    """The nodes if they fit one request, or else the answers from as many requests as they take, and so on."""
    while (await _next_request(nodes, fitted))[1]:
        waiting, answers = nodes, []
        while waiting:
            call, left = await _next_request(waiting, fitted)
            if left and left[0] is waiting[0]:  # too long for a request of its own
                waiting = [*_halves(waiting[0]), *waiting[1:]]
                continue
            answers.append(await call.predict(io))
            waiting = left
        if sum(map(len, answers)) >= sum(len(scored.node.get_content()) for scored in nodes):
            return as_nodes(answers)  # another round would be no shorter
        nodes = as_nodes(answers)
    return nodes


def as_nodes(texts: Sequence[str]) -> Nodes:
    return [NodeWithScore(node=TextNode(text=text)) for text in texts]


async def _next_request(waiting: Nodes, fitted: Fitted) -> tuple[QueryCall, Nodes]:
    """A request with the first nodes, and the others. It is offered few more than fit, so that its cost is its own."""
    offered = _FIRST_OFFER
    while True:
        call = await fitted(waiting[:offered])
        left = [node_of(chunk) for chunk in call.prompt.knowledge_left_out if is_node(chunk)]
        if left or offered >= len(waiting):
            return call, left + waiting[offered:]
        offered *= 4


def _halves(scored: NodeWithScore) -> Nodes:
    text = scored.node.get_content(MetadataMode.LLM)
    if len(text) < _SHORTEST_HALVED:
        raise BudgetError("The template, the chat and the question leave no room for the nodes. Raise the limit.")
    middle = text.rfind(" ", len(text) // 4, len(text) // 2) + 1 or len(text) // 2
    return as_nodes([text[:middle], text[middle:]])
