"""What kind of query a synthesizer has been handed: a citation engine's, or one that is only a part of the user's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from llama_index.core.callbacks.base import global_stack_trace_ids
from llama_index.core.query_engine import SubQuestionQueryEngine
from llama_index.core.schema import NodeWithScore

from llama_index_mosaic.callers import is_inside
from mosaic import ContextManager, Lens
from mosaic.calls.session import is_in_a_tool
from mosaic.lenses import EVERYTHING

_NUMBERED = re.compile(r"Source \d+:\n")
_WITHOUT_CHAT = replace(EVERYTHING, name="without the chat", messages=replace(EVERYTHING.messages, last=0))


def lens_for_query(lens: Lens, context: ContextManager) -> Lens:
    """The lens for a query. A tool's query and a sub-question stand alone, so only a given lens shows them the chat."""
    if lens is not EVERYTHING:
        return lens
    is_sub_question = is_inside(SubQuestionQueryEngine) and global_stack_trace_ids.get().count("query") > 1
    if is_sub_question or is_in_a_tool(context):
        return _WITHOUT_CHAT
    return lens


def are_numbered(nodes: Sequence[NodeWithScore]) -> bool:
    """Whether the nodes begin "Source 1:", "Source 2:" and so on, as a `CitationQueryEngine`'s do."""
    return bool(nodes) and all(n.node.get_content().startswith(f"Source {at}:\n") for at, n in enumerate(nodes, 1))


def numbered(scored: NodeWithScore, number: int | None) -> NodeWithScore:
    """A copy of the node under another number, or under none."""
    text = scored.node.get_content()
    old_number = _NUMBERED.match(text)
    if old_number:
        text = text[old_number.end() :]
    if number:
        text = f"Source {number}:\n{text}"
    node = scored.node.model_copy()
    node.set_content(text)
    return NodeWithScore(node=node, score=scored.score)
