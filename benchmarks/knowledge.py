"""How often retrieved knowledge brings the answer into a request, when room is short and for follow-up questions."""

import json
import lzma
import math
import re
from collections import Counter, defaultdict
from statistics import mean

import numpy as np
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from llama_index.core.indices.prompt_helper import PromptHelper
from llama_index.core.prompts import PromptTemplate

from benchmarks import checker, minilm
from benchmarks.common import data_parser, print_table
from langchain_mosaic import record_requests, with_memory
from mosaic import ContextManager

LIMITS = (300, 500, 750, 1000, 2000, 4000)


def bm25(texts):
    """A plain one, which shares no code with Mosaic. It gives the numbers of the best texts."""
    documents, postings = [Counter(re.findall(r"\w+", text.lower())) for text in texts], defaultdict(list)
    lengths = np.array([document.total() for document in documents])
    for number, document in enumerate(documents):
        for word, count in document.items():
            postings[word].append((number, count))

    def search(query, top):
        scores = np.zeros(len(texts))
        for word in filter(postings.__contains__, re.findall(r"\w+", query.lower())):
            numbers, counts = np.array(postings[word]).T
            rarity = math.log(1 + (len(texts) - len(numbers) + 0.5) / (len(numbers) + 0.5))
            scores[numbers] += (
                rarity * counts * 2.5 / (counts + 1.5 * (0.25 + 0.75 * lengths[numbers] / lengths.mean()))
            )
        return np.argsort(-scores, kind="stable")[:top]

    return search


def by_meaning(texts):
    vectors = np.array(minilm.embed(texts))
    return lambda query, top: np.argsort(-vectors @ minilm.embed([query])[0])[:top]


def mosaic(question, chunks, limit, **options):
    (context := ContextManager()).add_knowledge("docs", chunks)
    context.prepare(limit=limit, question=question, **options)
    request = context.compile(limit=limit, question=question, **options).to_openai()
    return "\n".join(map(checker.text_of, request)) * (checker.request_tokens(request) <= limit)


def whole_chunks(question, chunks, limit):
    room, sent = limit - checker.text_tokens(question) - 7, []
    for chunk in chunks:
        if (tokens := checker.text_tokens(chunk) + 1) <= room:
            room, sent = room - tokens, [*sent, chunk]
    return "\n".join(sent)


def compact_mode(question, chunks, limit):
    """What the first call of LlamaIndex's default synthesizer holds. It sends the rest in further calls."""
    helper = PromptHelper(context_window=limit, num_output=0, tokenizer=checker.encode)
    return helper.repack(PromptTemplate(f"{question} {{context_str}}"), chunks)[0]


def two_steps(texts, questions):
    """Each question with a further passage that it needs, at ranks 1 to 3, which shares no word with it."""
    passages = [passage for text in texts for passage in text.split("\n\n")]
    search = bm25(passages)
    for number, row in enumerate(questions):
        asked = set(re.findall(r"\w{3,}", row["question"].lower())) - {"the", "and"}
        others = (passages[(number * 37 + step) % len(passages)] for step in range(len(passages)))
        second = next(text for text in others if not any(word[:4] in text.lower() for word in asked))
        chunks = [passages[found] for found in search(row["question"], 9)]
        chunks.insert(1 + number % 3, second)
        yield row["question"], chunks, lambda sent, row=row, second=second: second in sent and _has_answer(row, sent)


def _has_answer(row, sent):
    return any(sentence in sent for sentence in row["evidence"])


def follow_up_recall(data, search, *, changes_subject=False, **options):
    names, texts, shares = list(data["passages"]), list(data["passages"].values()), []
    for number, row in enumerate(data["questions"]):
        chat = data["questions"][(number + 57 * changes_subject) % len(data["questions"])]["messages"][:-1]
        (context := ContextManager()).add_messages(chat)
        chain = with_memory(
            FakeListChatModel(responses=["Ok"]),
            context,
            limit=64_000,
            retriever=lambda query: [Document(texts[found], id=names[found]) for found in search(query, 5)],
            **options,
        )
        with record_requests() as requests:
            chain.invoke(row["messages"][-1]["content"])
        sent = {document.page_content for document in requests[-1].documents}
        shares.append(mean(data["passages"][name] in sent for name in row["evidence"]))
    return f"{mean(shares):.3f} ({mean(shares[1::2]):.3f})"


def read(path):
    with lzma.open(path, "rt", encoding="utf-8") as file:
        return json.load(file)


def cases_of(data, half):
    texts, questions, search = data["chunks"], data["questions"][half::2], bm25(data["chunks"])
    one_step = [
        (row["question"], [texts[n] for n in search(row["question"], 10)], lambda sent, row=row: _has_answer(row, sent))
        for row in questions
    ]
    unbroken = [(asked, [chunk.replace("\n", " ") for chunk in chunks], is_kept) for asked, chunks, is_kept in one_step]
    return {
        "Answer kept": one_step,
        "With no line breaks": unbroken,
        "Both passages kept": list(two_steps(texts, questions)),
    }


def kept(contender, cases, limit):
    return f"{mean(is_kept(contender(question, chunks, limit)) for question, chunks, is_kept in cases):.3f}"


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--no-model", action="store_true", help="leave out whatever needs MiniLM")
    arguments = parser.parse_args()
    contenders = {"Mosaic": mosaic, "Whole chunks": whole_chunks, "Compact mode's first call": compact_mode}
    for title, cases in cases_of(read(arguments.data / "long-chunks.jsonl.xz"), 1).items():
        rows = [[name, *(kept(contender, cases, limit) for limit in LIMITS)] for name, contender in contenders.items()]
        print_table([f"{title}, {len(cases)} questions", *LIMITS], rows)
    data = read(arguments.data / "follow-ups.jsonl.xz")
    retrievers = {"BM25": bm25} | ({} if arguments.no_model else {"MiniLM": by_meaning})
    rows = []
    for name, retriever in retrievers.items():
        search = retriever(list(data["passages"].values()))
        ways = ({"condense": False}, {}, {"changes_subject": True})
        rows.append([name, *(follow_up_recall(data, search, **way) for way in ways)])
    print_table(["Follow-up recall (the reported half)", "As it stands", "Mosaic", "Mosaic, after another chat"], rows)


if __name__ == "__main__":
    main()
