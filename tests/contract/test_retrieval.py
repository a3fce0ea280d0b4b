"""Retrieval through both frameworks, beside their own engines."""

import re
from itertools import pairwise

import faiss
import pytest
from langchain_classic.chains import create_history_aware_retriever, create_retrieval_chain
from langchain_classic.chains.combine_documents import create_stuff_documents_chain
from langchain_classic.retrievers import ContextualCompressionRetriever
from langchain_classic.retrievers.document_compressors import DocumentCompressorPipeline
from langchain_core.documents import BaseDocumentCompressor
from langchain_core.documents import Document as Page
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import RunnableLambda
from llama_index.core import StorageContext, SummaryIndex, VectorStoreIndex
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.memory import BaseMemoryBlock, StaticMemoryBlock
from llama_index.core.postprocessor import LongContextReorder, PrevNextNodePostprocessor, SimilarityPostprocessor
from llama_index.core.query_engine import CitationQueryEngine, RetrieverQueryEngine, SubQuestionQueryEngine
from llama_index.core.question_gen.types import BaseQuestionGenerator, SubQuestion
from llama_index.core.retrievers import BaseRetriever, QueryFusionRetriever
from llama_index.core.schema import ImageNode, NodeRelationship, NodeWithScore, RelatedNodeInfo, TextNode
from llama_index.core.tools import QueryEngineTool
from llama_index.vector_stores.faiss import FaissVectorStore

from langchain_mosaic import with_memory
from llama_index_mosaic import MosaicAgent, MosaicChatEngine, MosaicMemory, MosaicSynthesizer
from mosaic import Store
from tests.compiler.chats import prose, small_talk
from tests.langchain_adapter.fakes import ALICE, PROMPT, Model, tokens
from tests.llama_index_adapter import support as llama
from tests.llama_index_adapter.test_agent import scripted
from tests.support.provider import count_text


def nodes_of(count, size=40):
    nodes = [TextNode(text=f"Node<{n}> {llama.prose(size, n)}.", id_=str(n)) for n in range(count)]
    for before, after in pairwise(nodes):
        before.relationships[NodeRelationship.NEXT] = after.as_related_node_info()
    return nodes


def index_of(nodes, *, in_faiss=False):
    embed = llama.HashEmbedding()
    vectors = FaissVectorStore(faiss.IndexFlatL2(len(embed.get_text_embedding("x")))) if in_faiss else None
    return VectorStoreIndex(
        nodes, embed_model=embed, storage_context=StorageContext.from_defaults(vector_store=vectors)
    )


def sent_nodes(llm):
    return re.findall(r"Node<(\d+)>", llm.sent)


def fusion(index):
    retrievers = [index.as_retriever(similarity_top_k=3), index_of(nodes_of(20), in_faiss=True).as_retriever()]
    return QueryFusionRetriever(retrievers, llama.Model(), num_queries=1, similarity_top_k=5, use_async=False)


@pytest.mark.parametrize("in_faiss", [False, True])
@pytest.mark.parametrize("retriever_of", [lambda index: index.as_retriever(similarity_top_k=6), fusion])
@pytest.mark.parametrize(
    "step_of",
    [
        lambda index: SimilarityPostprocessor(similarity_cutoff=-1),
        lambda index: LongContextReorder(),
        lambda index: PrevNextNodePostprocessor(docstore=index.docstore),
    ],
)
def test_what_fits_is_sent_as_the_stock_engine_sends_it(in_faiss, retriever_of, step_of):
    index, (stock, ours, chatting) = index_of(nodes_of(20), in_faiss=in_faiss), (llama.Model() for _ in range(3))
    parts = {"retriever": retriever_of(index), "node_postprocessors": [step_of(index)]}
    RetrieverQueryEngine.from_args(llm=stock, **parts).query("valve seal")
    RetrieverQueryEngine(response_synthesizer=MosaicSynthesizer(ours), **parts).query("valve seal")
    MosaicChatEngine(llm=chatting, **parts).chat("valve seal")
    assert sent_nodes(ours) == sent_nodes(chatting) == sent_nodes(stock) != []


def test_the_nearest_of_a_faiss_index_are_kept():
    retriever = index_of(nodes_of(20, 200), in_faiss=True).as_retriever(similarity_top_k=10)
    response = RetrieverQueryEngine(retriever, MosaicSynthesizer(llama.Model(), limit=1000)).query("Why?")
    assert [n.node_id for n in response.source_nodes][:3] == [n.node_id for n in retriever.retrieve("Why?")][:3]
    assert len(response.source_nodes) + len(response.nodes_left_out) == 10


@pytest.mark.parametrize("limit", [200, 300, 450, 700, 3000])
def test_a_citation_engines_numbers_resolve(limit):
    retriever, llm = index_of(nodes_of(8, 70)).as_retriever(similarity_top_k=6), llama.Model()
    engine = CitationQueryEngine(retriever, llm, response_synthesizer=MosaicSynthesizer(llm, limit=limit))
    nodes = engine.query("valve").source_nodes
    sent = re.findall(r'id="(\d)">\n(.*?)\n</chat_knowledge>', llm.sent, re.DOTALL)
    assert [f"Source {label}:\n{body}".strip() for label, body in sent] == [node.text.strip() for node in nodes] != []
    assert "Cite" in llm.sent


def test_a_whole_document_is_read_in_budgeted_calls():
    nodes, llm = [*nodes_of(22, 200), TextNode(text=f"{llama.prose(3000)} Node<22>")], llama.Model()
    synthesizer = MosaicSynthesizer(llm, limit=2000, read_all=True)
    response = SummaryIndex(nodes).as_query_engine(llm=llm, response_synthesizer=synthesizer).query("Summarise it.")
    requests = ["\n".join(llama.texts(request)) for request in llm.requests]
    assert re.findall(r"Node<(\d+)>", "".join(requests)) == list(map(str, range(23)))
    assert (max(map(count_text, requests)) <= 2000, len(response.source_nodes), len(requests) < 10) == (True, 23, True)


def test_a_whole_document_in_overlapping_nodes_is_read():
    sentences, llm = [f"Clause <{n}> says that {llama.prose(14, n)}." for n in range(900)], llama.Model()
    nodes = [NodeWithScore(node=TextNode(text=" ".join(sentences[at : at + 12]))) for at in range(0, 900, 9)]
    MosaicSynthesizer(llm, limit=2000, read_all=True).synthesize("Summarise it.", nodes)
    requests = ["\n".join(llama.texts(request)) for request in llm.requests]
    assert set(re.findall(r"Clause <(\d+)>", "".join(requests))) == set(map(str, range(900)))
    assert len(requests) < 20


def test_nodes_of_two_documents_are_not_joined_by_their_boilerplate():
    shared, llm = llama.prose(20), llama.Model()
    nodes = [TextNode(text=f"Acme is the supplier. {shared}"), TextNode(text=f"{shared} Globex gives 90 days.")]
    for node, document in zip(nodes, "ab", strict=True):
        node.relationships[NodeRelationship.SOURCE] = RelatedNodeInfo(node_id=document)
    MosaicChatEngine(Fixed(nodes), llm).chat("Who gives notice?")
    assert llm.sent.count("<chat_knowledge") == 2


def test_an_image_node_whose_file_is_gone_gives_its_text(tmp_path):
    node = ImageNode(image_path=str(tmp_path / "gone.png"), text="A red valve.")
    MosaicChatEngine(Fixed([node]), llm := llama.Model(), context_template="{query_str} {context_str}").chat("Colour?")
    assert re.match(r"Colour\? <chat_knowledge[^>]*>\nA red valve", llm.sent)


class Fixed(BaseRetriever):
    def __init__(self, nodes):
        super().__init__()
        self.nodes = nodes

    def _retrieve(self, query_bundle):
        return [NodeWithScore(node=node) for node in self.nodes]


def test_image_nodes_are_sent_and_counted(provider):
    retriever = Fixed([ImageNode(image=llama.data_url(size).partition(",")[2]) for size in (32, 64)])
    response = RetrieverQueryEngine(retriever, MosaicSynthesizer(llama.openai(provider))).query("What is shown?")
    assert (provider.requests[0].turns[-1].images, len(response.source_nodes)) == (2, 2)
    assert response.report.sections["knowledge"] > 2 * 85


async def test_a_query_in_a_tool_does_not_carry_the_chat():
    engine = RetrieverQueryEngine(Fixed(nodes_of(2)), MosaicSynthesizer(inner := llama.Model()))
    tool, llm = QueryEngineTool.from_defaults(engine, "manual"), scripted([], ("manual", {"input": "Seals?"}))
    await MosaicAgent(tools=[tool], llm=llm, limit=3000).run(
        "Go.", memory=MosaicMemory(chat_history=llama.small_talk(20))
    )
    assert (len(inner.requests[0]), "Q19" in inner.sent) == (2, False)


@pytest.mark.parametrize("use_async", [False, True])
def test_a_sub_question_does_not_carry_the_chat_and_the_final_answer_does(use_async):
    class Splitter(BaseQuestionGenerator):
        def generate(self, tools, query):
            return [SubQuestion(sub_question="Seals?", tool_name="manual")]

        agenerate = _update_prompts = None

        def _get_prompts(self):
            return {}

    inner, outer = llama.Model(), llama.Model()
    tool = QueryEngineTool.from_defaults(RetrieverQueryEngine(Fixed(nodes_of(2)), MosaicSynthesizer(inner)), "manual")
    engine = SubQuestionQueryEngine(Splitter(), MosaicSynthesizer(outer), [tool], verbose=False, use_async=use_async)
    with Store().turn("a") as context:
        context.add_messages(small_talk(3))
        engine.query("All about seals?")
    assert ("Question 2" in inner.sent, "Question 2" in outer.sent) == (False, True)


MANUAL = {"beeper": "The beeper is silenced in the sound menu.", "lamp": "The lamp is turned off at the back."}


def search(query):
    """The page of the subject that the query names most, or else one that only shares a word."""
    return [MANUAL[max(reversed(MANUAL), key=query.lower().count)]]


class Searching(BaseRetriever):
    def _retrieve(self, query_bundle):
        return [NodeWithScore(node=TextNode(text=page)) for page in search(query_bundle.query_str)]


def chain_asking(**options):
    chain = with_memory(PROMPT | (model := Model()), limit=900, retriever=search, **options)
    return lambda question: (chain.invoke(question, ALICE), model.text, chain.store.load("alice"))[1:]


def engine_asking(**options):
    engine = MosaicChatEngine(Searching(), llm := llama.Model(), limit=900, **options)
    return lambda question: (engine.chat(question), llm.sent, engine.memory.context)[1:]


@pytest.mark.parametrize("asking", [chain_asking, engine_asking])
@pytest.mark.parametrize(
    ("question", "options", "page"),
    [
        ("And how do I turn that off?", {}, "beeper"),
        ("And how do I turn that off?", {"condense": False}, "lamp"),
        ("And the other thing?", {"condense": lambda request: "lamp" * ("beeper" in request)}, "lamp"),
        ("And how do I turn that off?", {"condense": lambda request: 1 / 0}, "beeper"),
        ("Where is the lamp?", {}, "lamp"),
    ],
)
def test_a_follow_up_finds_its_subject_and_the_reply_keeps_its_sources(asking, question, options, page):
    ask = asking(**options)
    ask("Why does the beeper sound?")
    sent, context = ask(question)
    assert [name for name in MANUAL if MANUAL[name] in sent] == [page]
    assert [source["label"] for source in context.all_messages()[-1].metadata["sources"]] == [1]


def test_the_old_subject_does_not_crowd_out_a_new_one_that_shares_a_word():
    pages = ["Beeper tones.", "The beeper's battery.", "Payment information is under Account.", "Payment is monthly."]

    def two_best(query):
        return pages[:2] if "beeper" in query else pages[2:]

    chain = with_memory(PROMPT | (model := Model()), limit=900, retriever=two_best)
    chain.invoke("Give me information on the beeper.", ALICE)
    chain.invoke("And payment information?", ALICE)
    assert pages[2] in model.text


@pytest.mark.parametrize(
    ("first", "second", "subject"),
    [
        ("如何开启深色模式?", "那怎么关掉它?", "深色模式"),
        ("Как включить тёмную тему?", "А где её потом отключить?", "тёмную тему"),
        ("डार्क मोड कैसे चालू करें?", "और इसे बंद कैसे करें?", "डार्क मोड"),
        ("How do I enable dark mode?", "Does the same setting work on Android tablets?", "dark mode"),
    ],
)
def test_a_follow_up_in_any_language_is_searched_with_its_subject(first, second, subject):
    queries = []
    chain = with_memory(PROMPT | Model(), limit=900, retriever=lambda query: queries.append(query) or [])
    chain.invoke(first, ALICE)
    chain.invoke(second, ALICE)
    assert any(second in query and subject in query for query in queries)


def test_a_follow_up_meets_a_cutoff_with_the_score_that_its_subject_gives():
    class Scoring(BaseRetriever):
        def _retrieve(self, query_bundle):
            score = 0.9 if "beeper" in query_bundle.query_str else 0.3
            return [NodeWithScore(node=TextNode(text=MANUAL["beeper"]), score=score)]

    engine = MosaicChatEngine(
        Scoring(), llama.Model(), node_postprocessors=[SimilarityPostprocessor(similarity_cutoff=0.7)]
    )
    engine.chat("Why does the beeper sound?")
    assert len(engine.chat("And how do I turn that off?").source_nodes) == 1


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_reranker_runs_once_on_a_complete_question_and_keeps_its_order(is_async):
    pages, asked = [Page(text) for text in ("Paid within 14 days.", "The router takes long to boot.")], []

    class Reranker(BaseDocumentCompressor):
        def compress_documents(self, documents, query, callbacks=None):
            asked.append(query)
            return documents

    retriever = ContextualCompressionRetriever(
        base_retriever=RunnableLambda(lambda _: pages), base_compressor=Reranker()
    )
    chain = with_memory(PROMPT | (model := Model()), limit=900, retriever=[retriever, lambda _: []])
    for question in (questions := ["Can I get a refund?", "How long does a refund take?"]):
        await chain.ainvoke(question, ALICE) if is_async else chain.invoke(question, ALICE)
    assert asked == questions
    assert model.text.index("14 days") < model.text.index("router")


@pytest.mark.filterwarnings("ignore:`langchain-community` is being sunset")
def test_unscored_documents_with_the_best_at_both_ends_are_cut_from_the_middle():
    from langchain_community.document_transformers import LongContextReorder as Reorder

    retriever = ContextualCompressionRetriever(
        base_retriever=RunnableLambda(lambda _: [Page(f"Node<{n}> {llama.prose(100, n)}") for n in range(10)]),
        base_compressor=DocumentCompressorPipeline(transformers=[Reorder()]),
    )
    with_memory(PROMPT | (model := Model()), limit=560, retriever=retriever).invoke("Why?", ALICE)
    assert re.findall(r"Node<(\d+)>", model.text) == ["1", "3", "2", "0"]


def test_the_chat_engine_grounds_its_answers_and_takes_the_stock_prompts():
    MosaicChatEngine(Searching(), llm := llama.Model(), system_prompt="Be brief.").chat("Lamp?")
    assert re.match(r"Be brief\.\s+Answer from", llm.sent)
    prompts = {"context_prompt": "Use: {context_str}", "condense_prompt": "Restate {question} after {chat_history}"}
    engine = MosaicChatEngine(Searching(), llm, chat_history=llama.small_talk(1), verbose=True, **prompts)
    engine.chat("Lamp?")
    assert llm.requests[-2].startswith("Restate Lamp? after Human: Q0")
    assert llm.sent.startswith("Use: <chat_knowledge")


def test_the_retrieval_chain_of_langchains_tutorial():
    def prompt(system):
        return ChatPromptTemplate([("system", system), MessagesPlaceholder("chat_history"), ("human", "{input}")])

    queries, rewriter, model = [], Model(respond=lambda _: "beeper off"), Model()
    retriever = RunnableLambda(lambda query: queries.append(query) or [Page(prose(n, 200)) for n in range(8)])
    aware = create_history_aware_retriever(rewriter, retriever, prompt("Rewrite it."))
    chain = with_memory(
        create_retrieval_chain(aware, create_stuff_documents_chain(model, prompt("{context}"))), limit=1500
    )
    answers = [chain.invoke({"input": said}, ALICE)["answer"] for said in ("Why the beeper?", "Turn that off?")]
    assert (queries, answers) == (["Why the beeper?", "beeper off"], ["All is well."] * 2)
    assert ("Why the beeper?" in rewriter.text, prose(0, 200) in model.text) == (True, True)
    assert tokens(model.requests[-1]) <= 1500


class Facts(BaseMemoryBlock[str]):
    seen: list[str]

    async def _aget(self, messages=None, **keywords):
        return f"{len(self.seen)} messages were put. {llama.prose(2000)}"

    async def _aput(self, messages):
        self.seen += llama.texts(messages)


@pytest.mark.parametrize("engine_class", [MosaicChatEngine, SimpleChatEngine])
def test_memory_blocks_are_read_within_the_budget_and_get_what_leaves_the_window(engine_class):
    facts, llm = Facts(name="facts", priority=1, seen=[]), llama.Model()
    blocks = [StaticMemoryBlock(name="core", static_content="The user is Ana."), facts]
    memory = MosaicMemory(token_limit=900, memory_blocks=blocks, chat_history=llama.small_talk(20))
    for number in range(3):
        engine_class.from_defaults(llm=llm, memory=memory).chat(f"Question {number}?")
    assert ("The user is Ana." in llm.sent, "messages were put" in llm.sent, count_text(llm.sent) <= 900) == (True,) * 3
    assert facts.seen == llama.texts(memory.get_all())[: len(facts.seen)] != []


@pytest.mark.parametrize("kept", [0, 4])
def test_memory_blocks_get_the_messages_that_follow_a_reset_or_a_rewind(kept):
    facts, old = Facts(name="facts", priority=1, seen=[]), llama.small_talk(20)
    memory = MosaicMemory(token_limit=900, memory_blocks=[facts], session_id="a", chat_history=old)
    memory.get()
    facts.seen.clear()
    if kept:
        memory.set(old[:kept])
    else:
        memory.reset()
    memory.put_messages([llama.user("I have moved to Oban."), llama.assistant("Noted."), *llama.small_talk(20)])
    memory.get()
    assert facts.seen[:2] == ["I have moved to Oban.", "Noted."]
