"""Knowledge in the lab: the baseline sends chunks whole, and the retrieval experiment shows each cut."""

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.vectorstores import InMemoryVectorStore
from llama_index.core import SummaryIndex
from llama_index.core.llms import MockLLM
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import TextNode

from mosaic import InputError, Slot
from mosaic.lab import Probe, compare_retrieval, evaluate
from tests.display.support import Page
from tests.lab.chats import chat_of, talk

CARE = "\n\n".join(
    f"Wipe part {number} of the case with a dry cloth, and never with a wet one." for number in range(30)
)
FUSE = "The fuse is rated 13 A."
MANUAL = f"# Care\n\n{CARE}\n\n# Power\n\n{FUSE}\n\n# Storage\n\n{CARE}"
NOTE = "Dogs go <b>free</b>."
QUESTIONS = {"Which fuse does it take?": "13 A"}


def test_plain_trimming_sends_a_chunk_whole_or_not_at_all_with_the_slots():
    chat = chat_of(talk(3))
    chat.set(Slot("port", str), "Mull")
    chat.set(Slot("card", str, persistence="internal"), "4929")
    sent = []
    result = evaluate(
        chat,
        [Probe("Which fuse does it take?", "13 A", chat=0)],
        limits=[250, 3000],
        on_question=lambda ctx: ctx.add_knowledge("manual", [MANUAL, NOTE]),
        answerer=lambda messages: sent.append(messages[-1]["content"]) or "",
        progress=False,
    )
    assert [row["remembered"] for row in result.rows] == [1, 1, 0, 1]
    assert sent[2] == f"port: Mull\n\n{NOTE}\n\nWhich fuse does it take?"
    assert MANUAL in sent[3]
    assert all(row["tokens"] <= row["limit"] for row in result.rows)


class WithoutAdverts(BaseNodePostprocessor):
    def _postprocess_nodes(self, nodes, query_bundle=None):
        assert query_bundle.query_str in QUESTIONS
        return [node for node in nodes if "Buy" not in node.text]


def langchain():
    documents = [Document(MANUAL, metadata={"source": "k2.pdf"}), Document(NOTE)]
    return InMemoryVectorStore.from_documents(documents, DeterministicFakeEmbedding(size=8)).as_retriever()


def index(*more):
    manual = TextNode(text=MANUAL, metadata={"source": "k2.pdf"}, excluded_llm_metadata_keys=["source"])
    return SummaryIndex([manual, *(TextNode(text=text) for text in (NOTE, *more))])


RETRIEVERS = {
    "langchain": langchain,
    "llama_index": lambda: index().as_retriever(),
    "query engine": lambda: index("Buy now.").as_query_engine(MockLLM(), node_postprocessors=[WithoutAdverts()]),
    "function": lambda: lambda question: [{"content": MANUAL, "citation": "k2.pdf"}, NOTE],
}


@pytest.mark.parametrize("kind", RETRIEVERS)
def test_each_excerpt_is_placed_in_its_source(kind):
    result = compare_retrieval(RETRIEVERS[kind](), QUESTIONS, limit=250)
    figures = [[row[key] for key in ("method", "remembered", "whole", "excerpted", "dropped")] for row in result.rows]
    assert figures == [["Mosaic", 1, 1, 1, 0], ["whole chunks", 0, 1, 0, 1]]
    [manual] = [chunk for chunk in result.outcomes[0]["chunks"] if chunk["source"] == "k2.pdf"]
    kept = "".join(manual["text"][start:end] for start, end in manual["kept"])
    assert (manual["text"], FUSE in kept, len(kept) < len(MANUAL) / 3) == (MANUAL, True, True)


def test_the_page_has_each_source_whole_with_what_is_sent_marked(tmp_path):
    result = compare_retrieval(lambda question: [MANUAL, NOTE], QUESTIONS | {"Which colour?": "teal"}, limit=250)
    page = Page(result)
    assert " ".join(MANUAL.split()) in page.text
    assert NOTE in page.text
    assert any(FUSE in marked.partition("</mark>")[0] for marked in page.html.split("<mark>")[1:])
    assert "For 1 question the retriever did not find the text" in str(result)
    assert page.html in result.save(tmp_path / "page.html").read_text(encoding="utf-8")


def test_questions_need_no_texts_and_a_retriever_may_find_nothing():
    result = compare_retrieval(lambda question: [], ["Why?"])
    assert [("remembered" in row, row["whole"]) for row in result.rows] == [(False, 0)] * 2
    assert "Why?" in Page(result).text


def test_bad_arguments_name_their_cause():
    for cause, arguments in {
        "retriever must be": ("index", ["Why?"]),
        "must return a list": (lambda question: "Because.", ["Why?"]),
        "questions must be a list": (lambda question: [], "Why?"),
        "no question": (lambda question: [], []),
    }.items():
        with pytest.raises(InputError, match=cause):
            compare_retrieval(*arguments)
