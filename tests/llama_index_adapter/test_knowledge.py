import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import MetadataMode

from llama_index_mosaic import KnowledgeFeed, MosaicChatEngine, MosaicPromptTemplate, MosaicRetriever, MosaicSynthesizer
from mosaic import ContextManager, InputError, Store, define_lens
from tests.llama_index_adapter.support import Echo, Model, manual, prose, scored, texts
from tests.support.provider import count_text


def private_node(text="Bleed the pump."):
    metadata = {"page": 7, "source": "secret/path.pdf"}
    hidden = {"excluded_llm_metadata_keys": ["source"], "excluded_embed_metadata_keys": ["page"]}
    return scored(text, 0.9, id_="n1", metadata=metadata, **hidden)


def test_nodes_become_knowledge_with_score_metadata_and_id():
    context = ContextManager()
    KnowledgeFeed(context=context).postprocess_nodes([private_node()])
    (chunk,) = context.get_knowledge()
    assert (chunk.score, chunk.id, chunk.meta) == (0.9, "n1", {"page": 7, "source": "secret/path.pdf"})
    sent = context.compile(limit=200, question="How?").messages[0].content
    assert "page: 7\n\nBleed the pump." in sent
    assert "secret" not in sent


def test_nodes_come_back_as_the_same_nodes():
    context, node = ContextManager(), private_node()
    assert KnowledgeFeed(context=context).postprocess_nodes([node])[0] is node
    assert MosaicRetriever(context=context).retrieve("anything")[0] is node


def test_a_node_that_has_been_through_a_snapshot_shows_a_model_the_same_text():
    context, node = ContextManager(), private_node()
    KnowledgeFeed(context=context).postprocess_nodes([node])
    context.restore(context.snapshot())
    (back,) = MosaicRetriever(context=context).retrieve("anything")
    assert (back.node_id, back.score, back.metadata) == ("n1", 0.9, node.metadata)
    assert back.get_content(MetadataMode.LLM) == node.get_content(MetadataMode.LLM)


def test_the_lens_selects_in_the_retrievers_order():
    nodes = [scored("none"), scored("nan", float("nan")), scored("low", 0.1), scored("high", 0.9)]
    context = ContextManager()
    passed = KnowledgeFeed(context=context, lens={"knowledge": {"top": 3}}).postprocess_nodes(nodes)
    assert [node.text for node in passed] == ["none", "nan", "low"]
    assert len(context.get_knowledge()) == 4


def test_the_budget_counts_the_metadata_that_the_model_sees():
    nodes = [scored(f"Note {n}", 1 - n / 10, metadata={"about": prose(100, n)}) for n in range(10)]
    passed = KnowledgeFeed(limit=400).postprocess_nodes(nodes)
    assert passed[:2] == nodes[:2]
    assert sum(count_text(node.get_content(MetadataMode.LLM)) for node in passed) <= 400


def test_a_shortened_node_is_a_copy_with_its_metadata_in_place():
    node = private_node(prose(2000))
    (short,) = KnowledgeFeed(limit=300).postprocess_nodes([node])
    assert (short.node_id, short.metadata, node.text) == ("n1", node.metadata, prose(2000))
    assert short.text.startswith(prose(2000)[:50])
    assert "[...]" in short.text
    assert (short.node.excluded_llm_metadata_keys, short.node.excluded_embed_metadata_keys) == (["source"], ["page"])


def test_a_shortened_node_keeps_its_place_in_the_source():
    node = scored(prose(2000))
    node.node.start_char_idx = 120
    node.node.end_char_idx = end = 120 + len(node.text)
    (short,) = KnowledgeFeed(limit=300).postprocess_nodes([node])
    assert (short.node.start_char_idx, short.node.end_char_idx) == (120, end)
    assert len(short.text) < len(node.text)


def test_repeated_queries_leave_only_the_last_nodes_and_other_knowledge():
    context = ContextManager()
    context.add_knowledge("faq", ["Open on Sundays."])
    engine = RetrieverQueryEngine.from_args(Echo(), llm=Model(), node_postprocessors=[KnowledgeFeed(context=context)])
    for question in ("one", "two", "three"):
        engine.query(question)
    assert texts(context.get_knowledge()) == ["Passage about <three>", "Open on Sundays."]


def test_the_retriever_serves_knowledge_from_anywhere_to_a_stock_engine():
    context, llm = ContextManager(), Model()
    context.add_knowledge("faq", [{"content": "Open on Sundays.", "score": 0.9, "id": "1", "meta": {"cost": "hidden"}}])
    context.add_knowledge("web", [{"content": "Closed in May.", "score": 0.8, "id": "1", "meta": {"source": "a.org"}}])
    context.add_knowledge("other", ["Not selected."])
    retriever = MosaicRetriever(context=context, lens=define_lens("x", knowledge={"sources": ["faq", "web"]}))
    response = RetrieverQueryEngine.from_args(retriever, llm=llm).query("When?")
    assert [node.text for node in response.source_nodes] == ["Open on Sundays.", "Closed in May."]
    assert "source: a.org" in llm.sent
    assert "hidden" not in llm.sent


@pytest.mark.parametrize("component", [KnowledgeFeed, MosaicRetriever])
def test_a_lens_without_knowledge_is_an_error(component):
    with pytest.raises(InputError, match="selects no knowledge"):
        component(lens=define_lens("chat"))


def test_a_source_that_the_lens_leaves_out_is_an_error():
    with pytest.raises(InputError, match="does not select the source 'web'"):
        KnowledgeFeed(lens={"knowledge": {"sources": ["faq"]}}, source="web")


def test_outside_a_turn_nothing_is_kept_between_calls():
    assert len(KnowledgeFeed().postprocess_nodes([scored("a")])) == 1
    assert MosaicRetriever().retrieve("a") == []


def test_one_engine_feeds_each_chat_its_own_nodes(store):
    engine = RetrieverQueryEngine.from_args(Echo(), llm=Model(), node_postprocessors=[KnowledgeFeed()])
    for name in ("alice", "bob"):
        with store.turn(name):
            engine.query(name)
            assert [node.text for node in MosaicRetriever().retrieve("x")] == [f"Passage about <{name}>"]
    assert texts(store.load("alice").get_knowledge()) == ["Passage about <alice>"]


@pytest.mark.parametrize("source", [None, "docs"])
def test_feed_then_synthesizer_sends_each_node_once_and_none_of_the_last_query(source):
    context, llm = ContextManager(), Model()
    engine = RetrieverQueryEngine(Echo(), MosaicSynthesizer(llm, context), [KnowledgeFeed(context, source=source)])
    engine.query("one")
    assert len(engine.query("two").source_nodes) == 1
    assert llm.sent.count("Passage about") == 1
    assert f'source="{source or "retriever"}" id="1">\nPassage about <two>' in llm.sent


@pytest.mark.parametrize("retriever", [None, Echo()], ids=["alone", "with a retriever"])
async def test_knowledge_added_by_hand_reaches_the_synthesizer_and_the_chat_engine(retriever):
    context, llm = ContextManager(), Model()
    engine = MosaicChatEngine(retriever, llm, context=context)
    for day in ("Sundays", "Mondays"):
        context.add_knowledge("retriever", [f"Open on {day}."])
        MosaicSynthesizer(llm, context).synthesize("When?", [scored("A node")])
        assert day in llm.sent
        await engine.achat("When?")
        assert day in llm.sent


def test_a_chat_engine_without_a_retriever_sends_fed_nodes_for_one_turn():
    context, llm = ContextManager(), Model()
    engine = MosaicChatEngine(llm=llm, context=context)
    KnowledgeFeed(context).postprocess_nodes([scored("Open on Sundays.")])
    assert [node.text for node in engine.chat("When?").source_nodes] == ["Open on Sundays."]
    engine.chat("Thanks")
    assert "Sundays" not in llm.sent


def test_a_node_that_a_later_postprocessor_removes_is_not_sent():
    class Forbid(BaseNodePostprocessor):
        def _postprocess_nodes(self, nodes, query_bundle=None):
            return []

    context, llm = ContextManager(), Model()
    RetrieverQueryEngine(Echo(), MosaicSynthesizer(llm, context), [KnowledgeFeed(context), Forbid()]).query("one")
    assert "Passage" not in llm.sent


def test_retriever_then_synthesizer_sends_each_chunk_once():
    context, llm = ContextManager(), Model()
    context.add_knowledge("web", [{"content": "Closed in May.", "meta": {"source": "a.org"}}])
    RetrieverQueryEngine(MosaicRetriever(context), MosaicSynthesizer(llm, context)).query("When?")
    assert llm.sent.count("Closed in May.") == 1


class Meeting(BaseNodePostprocessor):
    """Holds every query until all have fed their nodes."""

    barrier: object

    def _postprocess_nodes(self, nodes, query_bundle=None):
        self.barrier.wait(10)
        return nodes

    async def _apostprocess_nodes(self, nodes, query_bundle=None):
        await self.barrier.wait()
        return nodes


def engine_for_overlap(kind, shared, llm, barrier):
    context = ContextManager() if shared else None
    postprocessors = [KnowledgeFeed(context), Meeting(barrier=barrier)]
    if kind == "synthesizer":
        return RetrieverQueryEngine(Echo(), MosaicSynthesizer(llm, context), postprocessors)
    template = MosaicPromptTemplate("{context_str}\n{query_str}", context)
    return RetrieverQueryEngine.from_args(Echo(), llm, node_postprocessors=postprocessors, text_qa_template=template)


def assert_no_mixing(llm):
    assert len(llm.requests) == 4
    for request in llm.requests:
        text = request[-1].content
        assert text.count("Passage about") == 1
        assert f"<{text.splitlines()[-1]}>" in text


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("kind", ["synthesizer", "template"])
class TestOverlappingQueries:
    def test_in_threads(self, kind, shared):
        llm = Model()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(engine_for_overlap(kind, shared, llm, threading.Barrier(4)).query, "abcd"))
        assert_no_mixing(llm)

    async def test_in_tasks(self, kind, shared):
        llm = Model()
        await asyncio.gather(*map(engine_for_overlap(kind, shared, llm, asyncio.Barrier(4)).aquery, "abcd"))
        assert_no_mixing(llm)


def test_a_feed_is_one_argument_to_an_index():
    llm = Model(window=2000)
    manual().as_query_engine(llm=llm, similarity_top_k=12, node_postprocessors=[KnowledgeFeed(limit=1000)]).query(
        "pump"
    )
    assert len(llm.requests) == 1


def test_a_store_is_not_a_context():
    with pytest.raises(InputError, match="context must be"):
        KnowledgeFeed(context=Store())
