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
    """A tool's query and a sub-question stand alone, so they get the chat only through a lens that was given."""
    is_sub_question = is_inside(SubQuestionQueryEngine) and global_stack_trace_ids.get().count("query") > 1
    return _WITHOUT_CHAT if lens is EVERYTHING and (is_sub_question or is_in_a_tool(context)) else lens


def are_numbered(nodes: Sequence[NodeWithScore]) -> bool:
    """Whether they are a `CitationQueryEngine`'s."""
    return bool(nodes) and all(n.node.get_content().startswith(f"Source {at}:\n") for at, n in enumerate(nodes, 1))


def numbered(scored: NodeWithScore, number: int | None) -> NodeWithScore:
    """A copy of the node under another number, or under none."""
    node, text = scored.node.model_copy(), scored.node.get_content()
    node.set_content(
        (f"Source {number}:\n" if number else "") + text[found.end() if (found := _NUMBERED.match(text)) else 0 :]
    )
    return NodeWithScore(node=node, score=scored.score)
