"""Nodes as knowledge and back: an engine's nodes into a context, and a context's knowledge into an engine."""

from __future__ import annotations

import hashlib
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

from llama_index.core.base.llms.types import ImageBlock
from llama_index.core.callbacks import CallbackManager
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import BaseNode, ImageNode, MetadataMode, NodeWithScore, QueryBundle, TextNode
from pydantic import PrivateAttr

from llama_index_mosaic.conversion.content import stored_block
from mosaic import ContextManager, InputError, KnowledgeChunk, Lens
from mosaic.adapters import LensLike, ModelCall, OptionKeywords, Settings, blocking, context_for_query, finish
from mosaic.calls.retrieval import require_knowledge, swap_knowledge
from mosaic.lenses import EVERYTHING
from mosaic.values import checks
from mosaic.values.checks import thaw

_logger = logging.getLogger("mosaic.prepare")

DEFAULT_SOURCE = "retriever"


class KnowledgeFeed(BaseNodePostprocessor):
    """A postprocessor that puts each query's nodes into a chat, in place of the last query's, and passes on the best.

    A chunk has its node's id, score and metadata. Its text is what a model would see, so excluded metadata stays out of
    prompts. An engine does not send the nodes of an earlier query. To send those, use a `MosaicRetriever`.

    Args:
        context: The chat to feed. By default, the running turn's.
        lens: Which nodes are passed on. By default, all.
        source: The knowledge source to add them under. By default, "retriever" or the lens's first source.
        limit: The tokens that the nodes may take. Without it, the lens alone selects.
        **options: `reserve`, `model`, `counter`, `recall` and the other options of `ContextManager.compile`.

    Raises:
        InputError: If the lens selects no knowledge, or not `source`.
    """

    _settings: Settings = PrivateAttr()
    _source: str = PrivateAttr()

    def __init__(
        self,
        context: ContextManager | None = None,
        lens: LensLike | None = None,
        *,
        source: str | None = None,
        limit: int | None = None,
        **options: Unpack[OptionKeywords],
    ) -> None:
        super().__init__()
        self._settings = Settings.of(context, lens, limit, options)
        self._source = source_for(self._settings.lens, source)

    @classmethod
    def class_name(cls) -> str:
        return "KnowledgeFeed"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        chunks: list[KnowledgeChunk] = [chunk_of(scored, self._source, rank) for rank, scored in enumerate(nodes)]
        selected = _selected(chunks, self._settings)  # not from the context, which other queries may be feeding
        swap_knowledge(
            context_for_query(self._settings.context), lambda old: old.source == self._source and bool(old.id), chunks
        )
        return selected

    async def _apostprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        return self._postprocess_nodes(nodes, query_bundle)


class MosaicRetriever(BaseRetriever):
    """A retriever that serves the knowledge of a chat, wherever it came from, whatever the query.

    Args:
        context: The chat to read. By default, the running turn's.
        lens: Which knowledge is served. By default, all.
        limit: The tokens that the nodes may take. Without it, the lens alone selects.
        callback_manager: LlamaIndex's callbacks.
        **options: `reserve`, `model`, `counter`, `recall` and the other options of `ContextManager.compile`.

    Raises:
        InputError: If the lens selects no knowledge.
    """

    def __init__(
        self,
        context: ContextManager | None = None,
        lens: LensLike | None = None,
        *,
        limit: int | None = None,
        callback_manager: CallbackManager | None = None,
        **options: Unpack[OptionKeywords],
    ) -> None:
        super().__init__(callback_manager=callback_manager)
        self._settings = Settings.of(context, lens, limit, options)
        require_knowledge(self._settings.lens)

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        chunks = context_for_query(self._settings.context).through(EVERYTHING).knowledge
        return _with_distinct_ids(_selected(chunks, self._settings))


def _selected(chunks: list[KnowledgeChunk], settings: Settings) -> list[NodeWithScore]:
    """The nodes of those chunks that the lens selects, and that fit the limit if there is one."""
    alone = ContextManager()
    swap_knowledge(alone, lambda _: False, chunks)  # unlike `add_knowledge`, it keeps each chunk's own source
    if settings.options.limit is None:
        return list(map(node_of, alone.through(settings.lens).knowledge))
    call = finish(ModelCall(alone, settings.lens, settings.options).fit(blocking))
    return list(map(node_of, call.prompt.knowledge))


def _with_distinct_ids(nodes: list[NodeWithScore]) -> list[NodeWithScore]:
    """LlamaIndex keeps one node for each id, and two sources may number different passages alike."""
    texts: dict[str, str] = {}
    for index, scored in enumerate(nodes):
        node = scored.node
        if texts.setdefault(node.node_id, node.get_content()) != node.get_content():
            nodes[index] = NodeWithScore(
                node=node.model_copy(update={"id_": f"{node.node_id}#{index}"}), score=scored.score
            )
    return nodes


@dataclass(frozen=True, slots=True)
class NodeChunk(KnowledgeChunk):
    """A chunk that remembers its node. `content` is the node as a model sees it, with the metadata that it may see."""

    origin: NodeWithScore | None = field(default=None, compare=False, repr=False)

    @property
    def document(self) -> str:
        return (self.origin.node.ref_doc_id if self.origin else None) or self.source


def chunk_of(scored: NodeWithScore, source: str, rank: int, *, images: bool = False) -> NodeChunk:
    node, score = scored.node, scored.score
    return NodeChunk(
        node.get_content(MetadataMode.LLM),
        score if score is not None and math.isfinite(score) else None,
        node.metadata,
        source,
        node.node_id,
        citation="",  # by default it would show meta["source"], which the node may hide from the model
        rank=rank,
        attachments=_images_of(node) if images else (),
        origin=scored,
    )


def node_of(chunk: KnowledgeChunk) -> NodeWithScore:
    """The node that the chunk came from, or else one that shows a model the same text."""
    origin = chunk.origin if isinstance(chunk, NodeChunk) else None
    if origin is not None and origin.node.get_content(MetadataMode.LLM) == chunk.content:
        return origin
    node = TextNode(id_=_node_id(chunk), text=chunk.content, metadata=thaw(chunk.meta))
    node.excluded_llm_metadata_keys = [
        key for key in chunk.meta if key != "source" or chunk.meta[key] != chunk.citation
    ]
    if origin is not None:  # it was shortened
        node.relationships = dict(origin.node.relationships)
        node.excluded_embed_metadata_keys = list(origin.node.excluded_embed_metadata_keys)
        if isinstance(origin.node, TextNode):  # the place of the whole node, which its excerpts lie within
            node.start_char_idx = origin.node.start_char_idx
            node.end_char_idx = origin.node.end_char_idx
        _restore_header(node, origin)
    return NodeWithScore(node=node, score=chunk.score)


def source_for(lens: Lens, given: str | None = None) -> str:
    """The source that nodes are added under: one that the lens selects."""
    require_knowledge(lens)
    selected = lens.knowledge.sources if lens.knowledge else None
    if given is None:
        return selected[0] if selected and DEFAULT_SOURCE not in selected else DEFAULT_SOURCE
    if selected is not None and given not in selected:
        raise InputError(f"Lens {lens.name!r} does not select the source {given!r}. Add it to the lens's sources.")
    return checks.name("A knowledge source", given)


def is_node(chunk: KnowledgeChunk) -> bool:
    """Whether an engine retrieved it. A chunk that has been through a database is known by its source."""
    return isinstance(chunk, NodeChunk) or (chunk.source == DEFAULT_SOURCE and chunk.citation == "")


def take_nodes(context: ContextManager, nodes: Sequence[NodeWithScore], lens: Lens, *, images: bool = False) -> None:
    """Make `nodes` the only nodes of a context that no other query uses. Knowledge that came in other ways stays."""
    chunks = context.get_knowledge()
    if not nodes and not chunks:
        return
    default = source_for(lens) if nodes else DEFAULT_SOURCE
    fed = {chunk.id: chunk.source for chunk in chunks if is_node(chunk)}
    served = {(_node_id(chunk), chunk.content) for chunk in chunks if not is_node(chunk)}  # as by a MosaicRetriever
    new = [scored for scored in nodes if not served or (scored.node.node_id, scored.node.get_content()) not in served]
    chunks = [chunk_of(n, fed.get(n.node.node_id, default), rank, images=images) for rank, n in enumerate(new)]
    swap_knowledge(context, is_node, chunks)


def _images_of(node: BaseNode) -> tuple[Any, ...]:
    if type(node) is TextNode:
        return ()
    has_image = not isinstance(node, ImageNode) or node.image or node.image_path or node.image_url
    try:
        blocks = node.get_content_blocks(MetadataMode.NONE) if has_image else []
    except ValueError as error:  # an index outlives the files that it was made from
        _logger.warning("The image of node %s cannot be read, so only its text is sent: %s", node.node_id, error)
        return ()
    return tuple(stored_block(block) for block in blocks if isinstance(block, ImageBlock))


def _node_id(chunk: KnowledgeChunk) -> str:
    return chunk.id or hashlib.sha256(ascii((chunk.source, chunk.content)).encode()).hexdigest()[:32]


def _restore_header(node: TextNode, origin: NodeWithScore) -> None:
    """Give the metadata at the head of a shortened text back to the node."""
    header = origin.node.get_content(MetadataMode.LLM).removesuffix(origin.node.get_content().strip())
    shown = {
        "text": node.text.removeprefix(header),
        "excluded_llm_metadata_keys": origin.node.excluded_llm_metadata_keys,
    }
    if node.model_copy(update=shown).get_content(MetadataMode.LLM) == node.text:
        node.text = node.text.removeprefix(header)
        node.excluded_llm_metadata_keys = list(origin.node.excluded_llm_metadata_keys)
