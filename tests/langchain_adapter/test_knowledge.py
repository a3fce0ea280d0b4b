import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore, VectorStore
from langchain_tests.integration_tests import RetrieversIntegrationTests

from langchain_mosaic import MosaicPromptTemplate, MosaicRetriever, feed_knowledge, record_requests, with_memory
from mosaic import ContextManager, InputError, Store, define_lens
from tests.langchain_adapter.fakes import ALICE, PROMPT, Model, tokens, words

WITH_CONTEXT = ChatPromptTemplate([("system", "Use: {context}"), ("human", "{input}")])
NO_KNOWLEDGE = define_lens("bare")


def returning(*texts, **metadata):
    return RunnableLambda(lambda query: [Document(text, metadata=metadata) for text in texts])


def memory_store():
    return InMemoryVectorStore.from_texts(
        ["pump", "valve", "fuse"], DeterministicFakeEmbedding(size=16), [{"n": n} for n in range(3)]
    )


class FixedStore(VectorStore):
    def __init__(self, figures, relevance=None):
        self.figures, self.relevance = figures, relevance

    def similarity_search_with_score(self, query, k=4, **keywords):
        if self.figures is None:
            raise NotImplementedError
        return [(Document(f"rank {n}"), figure) for n, figure in enumerate(self.figures)]

    def similarity_search(self, query, k=4, **keywords):
        return [Document("rank 0"), Document("rank 1")]

    def _select_relevance_score_fn(self):
        return self.relevance or super()._select_relevance_score_fn()

    from_texts = None


def documents_sent(steps, **keywords):
    with record_requests() as sent:
        with_memory(steps, **{"limit": 2000, **keywords}).invoke({"input": "pump"}, ALICE)
    return sent[-1].documents


@pytest.mark.parametrize("source", [memory_store(), memory_store().as_retriever(search_kwargs={"k": 2})])
def test_a_vector_store_keeps_its_scores_ids_and_metadata(source):
    best = documents_sent(PROMPT | Model(), retriever=source)[0]
    assert (best.page_content, best.metadata, bool(best.id)) == ("pump", {"n": 0, "score": pytest.approx(1)}, True)


@pytest.mark.parametrize(
    ("store", "scores"),
    [
        (FixedStore([0.0, 3.0]), [1.0, 0.25]),
        (FixedStore([0.9, 0.2]), [0.9, 0.2]),
        (FixedStore([0.5, 1.5], lambda distance: 1 - distance), [0.5, -0.5]),
        (FixedStore([0.9, 0.2], lambda distance: 1 - distance), [0.9, 0.2]),
        (FixedStore([0.4, 0.4]), [None, None]),
        (FixedStore(None), [None, None]),
    ],
)
async def test_the_best_result_has_the_highest_score_even_from_distances(store, scores):
    with record_requests() as sent:
        chain = with_memory(Model(), limit=999, retriever=store)
        chain.invoke("pump", ALICE)
        await chain.ainvoke("pump", ALICE)
    expected = list(zip(["rank 0", "rank 1"], scores, strict=True))
    assert [[(d.page_content, d.metadata.get("score")) for d in request.documents] for request in sent] == [
        expected
    ] * 2


def test_a_retriever_stays_in_the_trace():
    queries = []

    class Spy(BaseCallbackHandler):
        def on_retriever_start(self, serialized, query, *, name, **keywords):
            queries.append((name, query))

    with_memory(Model(), limit=999, retriever=memory_store().as_retriever()).invoke(
        "pump", {**ALICE, "callbacks": [Spy()]}
    )
    assert queries == [("VectorStoreRetriever", "pump")]


def test_several_sources_are_fused_by_rank_and_chosen_by_name():
    sources = {"faq": returning("far", distance=9), "manual": returning("near", score=0.8), "web": returning("other")}
    lens = {"knowledge": {"sources": ["faq", "manual"]}}
    assert [d.page_content for d in documents_sent(Model(), retriever=sources, lens=lens)] == ["far", "near"]
    assert len(documents_sent(Model(), retriever=list(sources.values()))) == 3


def test_knowledge_fills_the_context_variable_or_goes_with_the_question_verbatim():
    text = '{"a": {"b": 1}} {input}'
    for prompt, place in ((WITH_CONTEXT, 0), (PROMPT, -1)):
        model = Model()
        documents_sent(prompt | model, retriever=returning(text))
        assert (text in model.sent[place][1], model.text.count(text)) == (True, 1)


@pytest.mark.parametrize("given", ["retriever", "variable"])
def test_only_the_documents_that_were_sent_are_reported(given):
    model, source = Model(), returning(*(f"Text {n}: {words(100, n)} end {n}" for n in range(10)))
    steps = RunnablePassthrough.assign(context=source) | WITH_CONTEXT if given == "variable" else WITH_CONTEXT
    documents = documents_sent(steps | model, limit=700, retriever=source if given == "retriever" else None)
    assert 0 < len(documents) == model.text.count("<chat_knowledge") < 10
    assert all(document.page_content in model.text for document in documents)
    assert tokens(model.requests[0]) <= 700


def test_a_template_that_loops_over_documents_keeps_them():
    model, text = Model(), "{% for d in context %}[{{ d.page_content }}]{% endfor %} {{ input }}"
    prompt = ChatPromptTemplate([("human", text)], template_format="jinja2")
    documents_sent(RunnablePassthrough.assign(context=returning("a", "b")) | prompt | model)
    assert model.text == "[a][b] pump"


def test_knowledge_lasts_one_turn():
    model = Model()
    chain = with_memory(feed_knowledge(lambda query: [f"about {query}"]) | PROMPT | model, limit=500)
    chain.invoke("pumps", ALICE)
    chain.invoke("valves", ALICE)
    assert ("about pumps" in model.text, "about valves" in model.text) == (False, True)


async def test_feed_knowledge_passes_its_input_on_and_adds_nothing_twice():
    feed = feed_knowledge(lambda query: [query], source="faq", query="q")
    async with Store().turn("alice") as context:
        assert await (feed | feed).ainvoke({"q": "pump", "n": 1}) == {"q": "pump", "n": 1}
        assert [(chunk.source, chunk.content) for chunk in context.get_knowledge()] == [("faq", "pump")]


@pytest.mark.parametrize(
    "build",
    [
        lambda: with_memory(Model(), lens=NO_KNOWLEDGE, retriever=returning("a")),
        lambda: with_memory(Model(), lens={"knowledge": {"sources": "faq"}}, retriever=returning("a")),
        lambda: with_memory(feed_knowledge(returning("a")) | PROMPT | Model(), lens=NO_KNOWLEDGE),
        lambda: with_memory(MosaicPromptTemplate(["{input}"], lens=NO_KNOWLEDGE) | Model(), retriever=returning("a")),
        lambda: with_memory(Model(), retriever=returning("a")).invoke("hi", {"configurable": {"lens": NO_KNOWLEDGE}}),
        lambda: MosaicRetriever(lens=NO_KNOWLEDGE),
    ],
)
def test_a_retriever_whose_results_no_lens_selects_is_an_error(build):
    with pytest.raises(InputError, match="selects"):
        build()


def test_one_mosaic_retriever_serves_the_running_chat():
    retriever, store = MosaicRetriever(lens={"knowledge": {"top": 1}}), Store()
    for name in ("alice", "bob"):
        with store.turn(name) as context:
            context.add_knowledge("rag", [{"content": "worse", "score": 0}, {"content": name, "score": 1}])
            assert retriever.invoke("anything") == [Document(name, metadata={"score": 1})]
    assert retriever.invoke("outside") == []


class TestStandardSuite(RetrieversIntegrationTests):
    @property
    def retriever_constructor(self):
        return MosaicRetriever

    @property
    def retriever_constructor_params(self):
        context = ContextManager()
        context.add_knowledge("rag", list("abcde"))
        return {"context": context, "k": 2}

    @property
    def retriever_query_example(self):
        return "pump"


@pytest.mark.parametrize("own", [5, "high", True, None])
def test_a_documents_own_score_is_kept(own):
    found = [(Document("review", metadata={"score": own}), 0.5)]
    with record_requests() as sent:
        with_memory(Model(), limit=200, retriever=lambda query: found).invoke("hi", ALICE)
    assert (sent[0].documents[0].metadata, sent[0].prompt.knowledge[0].score) == ({"score": own}, 0.5)


def test_components_that_name_the_chains_own_context_see_its_running_turn():
    context, model = ContextManager(), Model()
    found = RunnablePassthrough.assign(found=lambda _: len(MosaicRetriever(context=context).invoke("")))
    prompt = MosaicPromptTemplate([("system", "{found} found"), ("human", "{input}")], context=context)
    with_memory(found | prompt | model, context, limit=200, retriever=lambda query: ["5 A"]).invoke({"input": "Fuse?"})
    assert (model.sent[0], "5 A" in model.text) == (("system", "1 found"), True)


@pytest.mark.parametrize("excerpts", [True, False])
def test_excerpts_can_be_turned_off(excerpts):
    long = "The pump needs a yearly inspection. " * 200
    chain = with_memory(Model(), ContextManager(), limit=300, retriever=returning(long, "A pump."), excerpts=excerpts)
    with record_requests() as requests:
        chain.invoke("Which pump?")
    assert len(requests[-1].documents) == (2 if excerpts else 1)
