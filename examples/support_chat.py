"""A support chat: LlamaIndex retrieves, two LangChain chains route and answer, and Mosaic manages their context."""

import argparse
import os
import sys
import textwrap
from collections import Counter
from pathlib import Path

from langchain.chat_models import init_chat_model
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnablePassthrough
from llama_index.core import Document, VectorStoreIndex
from llama_index.core.node_parser import MarkdownNodeParser, TokenTextSplitter
from pypdf import PdfReader
from pypdf.errors import PyPdfError
from stand_ins import QuotingModel, WordEmbedding

from langchain_mosaic import MosaicPromptTemplate, record_requests, with_memory
from mosaic import MosaicError, Slot, Store, current_context, define_lens

QUESTIONS = (
    "My K2 shows error E4. What does that mean? Its serial number is 88-1907.",
    "How much does a new thermocouple cost?",
    "How long does a glaze firing take?",
    "When can I open it while it is cooling?",
    "I also have a W5. The wheel turns with the pedal up.",
    "How long does the warranty last for wheels?",
    "Which serial number did I give for my K2 with error E4?",
)

product = Slot("product", str, owner="router")
router_lens = define_lens("router", messages={"last": 1, "max_chars": 200}, slots=[product])
answer_lens = define_lens("answer", slots=[product], knowledge={"top": 4})


def build_chain(model, retriever, store, limit):
    """One call is one turn. The router sees one message; the answer sees history, the product and the documents."""
    instruction = "Reply with the product code that the customer names, and nothing else. If there is none, reply none."
    router = MosaicPromptTemplate.from_messages([("system", instruction), ("human", "{input}")], lens=router_lens)
    answer = MosaicPromptTemplate.from_messages(
        [("system", "You are a support assistant. Answer briefly from the documents."), ("human", "{input}")],
        lens=answer_lens,
    )

    def remember_product(reply):
        code = reply.strip(" .\n")
        if 0 < len(code) <= 24 and code.lower() != "none":
            current_context().as_("router").set(product, code)

    def retrieve(inputs):
        context = current_context()
        found = retriever.retrieve(inputs["input"])
        context.add_knowledge("docs", [{"content": n.text, "score": n.score, "meta": n.metadata} for n in found])
        return inputs

    route = RunnablePassthrough.assign(routed=router | model | StrOutputParser() | remember_product)
    return with_memory(route | retrieve | answer | model | StrOutputParser(), store, limit=limit)


def read_documents(folder):
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if not path.is_file() or any(part.startswith(".") for part in name.parts):
            continue
        try:
            if text := read_text(path).strip():
                yield Document(text=text, metadata={"source": str(name)})
        except UnicodeDecodeError:
            print(f"Skipped {name}: it is neither UTF-8 text nor a PDF.", file=sys.stderr)
        except (OSError, PyPdfError) as error:
            print(f"Skipped {name}: {error}", file=sys.stderr)


def read_text(path):
    if path.suffix.lower() == ".pdf":
        return "\n\n".join(page.extract_text() for page in PdfReader(path).pages)
    return path.read_text(encoding="utf-8-sig")


def build_retriever(folder):
    documents = list(read_documents(folder))
    if not documents:
        sys.exit(f"Found no document in {folder}. Give --docs a folder with UTF-8 text or PDF files.")
    sections = MarkdownNodeParser().get_nodes_from_documents(documents)
    nodes = TokenTextSplitter(chunk_size=220, chunk_overlap=0, separator="\n\n", backup_separators=["\n", " "])(
        sections
    )
    print(f"Indexed {len(documents)} documents as {len(nodes)} passages.")
    return VectorStoreIndex(nodes, embed_model=WordEmbedding()).as_retriever(similarity_top_k=6)


def build_model(name, base_url):
    if name is None:
        print("The model is an offline stand-in that quotes the closest passage. Pass --model for a real one.")
        return QuotingModel()
    local = {"model_provider": "openai", "base_url": base_url, "api_key": os.getenv("OPENAI_API_KEY", "unused")}
    try:
        return init_chat_model(name, **(local if base_url else {}))
    except Exception as error:  # each provider has its own error for a missing key or package
        sys.exit(f"Cannot use the model {name!r}: {error}")


def typed_questions():
    print("Type a question, or end with Ctrl-D.")
    for line in sys.stdin:
        if line.strip():
            yield line.strip()


def describe(report):
    """What was kept and cut, in two lines."""
    nouns = {"history": "messages", "recall": "messages", "knowledge": "chunks", "state": "slots"}
    tally = Counter((item.in_prompt, item.fate, nouns[item.section]) for item in report.items if item.section in nouns)
    lines = [f"{report.tokens} of {report.limit} tokens"]
    for title, wanted in (("in", True), ("out", False)):
        parts = [f"{noun} {fate}: {count}" for (sent, fate, noun), count in tally.items() if sent == wanted]
        lines.append(f"{title + ':':<4} {', '.join(parts) or 'nothing'}")
    return textwrap.indent("\n".join(lines), "    | ")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--docs", type=Path, default=Path(__file__).parent / "manual", help="your documents; add --interactive"
    )
    parser.add_argument("--model", help="a real model, such as openai:gpt-4o-mini")
    parser.add_argument("--base-url", help="an OpenAI-compatible server for --model, such as http://localhost:8080/v1")
    parser.add_argument("--interactive", action="store_true", help="read your own questions")
    parser.add_argument("--store", help="keep the chat in a database, such as sqlite:///chats.db, and resume it")
    parser.add_argument("--chat", default="demo", help="the chat's id in the store")
    parser.add_argument("--limit", type=int, default=600, help="tokens a request; 600 shows cuts, 8000 suits real use")
    parser.add_argument("--report", action="store_true", help="print each request's full report")
    arguments = parser.parse_args()
    if arguments.base_url and not arguments.model:
        parser.error("--base-url needs --model, the name that the server knows its model by")
    return arguments


def main():
    arguments = parse_arguments()
    model, store = build_model(arguments.model, arguments.base_url), Store(arguments.store)
    chain = build_chain(model, build_retriever(arguments.docs), store, arguments.limit)
    if stored := len(store.load(arguments.chat).all_messages()):
        print(f"Resuming chat {arguments.chat!r}, which has {stored} messages.")
    for question in typed_questions() if arguments.interactive else QUESTIONS:
        print(f"\nYou: {question}")
        try:
            with record_requests() as sent:
                answer = chain.invoke({"input": question}, {"configurable": {"session_id": arguments.chat}})
        except Exception as error:  # a failed turn stores nothing, so the chat can go on
            print(f"That turn failed, and nothing was stored: {error}", file=sys.stderr)
            if arguments.interactive:
                continue
            sys.exit(1)
        print(f"Assistant: {answer}")
        print(sent[-1].report if arguments.report else describe(sent[-1].report))
    store.close()


if __name__ == "__main__":
    try:
        main()
    except MosaicError as error:
        sys.exit(str(error))
