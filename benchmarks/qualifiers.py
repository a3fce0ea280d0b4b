"""How often a request has a rule without the exception, condition or lead-in that qualifies it.

The questions in `qualifiers.jsonl` are model-labelled. Each has a few words of its rule and of its qualifier, by which
they are found in the documents. Every second one was used for tuning, and the others are reported.
"""

import json
from pathlib import Path
from statistics import mean

from langchain_text_splitters import RecursiveCharacterTextSplitter

from benchmarks import checker
from benchmarks.common import data_parser, print_table, read_lines
from benchmarks.knowledge import bm25, mosaic, read, whole_chunks
from mosaic import ContextManager

LIMITS = (400, 600, 800, 1000, 1500, 2000, 3000)
CHUNK_TOKENS = 1000
RETRIEVED = 8


def as_result(question, chunks, limit):
    """What is sent of a search tool's result that has the chunks as one text."""
    call = {"id": "c1", "type": "function", "function": {"name": "search", "arguments": json.dumps({"q": question})}}
    context = ContextManager()
    context.add_message("user", question)
    context.add_messages([{"role": "assistant", "content": "", "tool_calls": [call]}])
    context.add_message("tool", "\n\n".join(chunks), tool_call_id="c1")
    request = context.compile(limit=limit).to_openai()
    if checker.faults(request, limit, "", question):
        return ""
    return checker.text_of(request[-1])


def as_json_result(question, chunks, limit):
    hits = json.dumps([{"id": f"hit-{number}", "text": chunk} for number, chunk in enumerate(chunks)])
    return as_result(question, [hits], limit).replace("\\n", "\n").replace('\\"', '"')


def without_excerpts(question, chunks, limit):
    return mosaic(question, chunks, limit, excerpts=False)


def cases_of(documents, questions):
    """Each question with its best chunks, if these have both the rule and its qualifier."""
    splitter = RecursiveCharacterTextSplitter(
        chunk_size=CHUNK_TOKENS, chunk_overlap=0, length_function=checker.text_tokens
    )
    cases = []
    for collection, texts in documents.items():
        chunks = [chunk for text in texts for chunk in splitter.split_text(text)]
        search = bm25(chunks)
        for row in questions:
            if row["collection"] != collection:
                continue
            best = [chunks[number] for number in search(row["question"], RETRIEVED)]
            if found_in(row, "\n".join(best)) == (True, True):
                cases.append((row, best))
    return cases


def found_in(row, text):
    """Whether the text has the rule, and whether it has the qualifier, however its lines are wrapped."""
    unwrapped = " ".join(text.split())
    return row["rule"] in unwrapped, row["qualifier"] in unwrapped


def judge(contender, cases, limit):
    """The shares of requests that have the rule alone, and that have it with its qualifier."""
    found = []
    for row, chunks in cases:
        sent = contender(row["question"], chunks, limit)
        found.append(found_in(row, sent.replace(row["question"], "")))  # a question may have its rule's words
    return mean(pair == (True, False) for pair in found), mean(pair == (True, True) for pair in found)


def question_sets(data):
    own = read_lines(Path(__file__).with_suffix(".jsonl"))
    return {"tuning": own[0::2], "reported": own[1::2], "supplied": data["questions"]}


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--questions", nargs="+", default=["reported", "supplied"], help="or tuning")
    arguments = parser.parse_args()
    data = read(arguments.data / "qualified-rules.jsonl.xz")
    contenders = {
        "As knowledge": mosaic,
        "As a tool's result": as_result,
        "As a result in JSON": as_json_result,
        "`excerpts=False`": without_excerpts,
        "Whole chunks": whole_chunks,
    }
    for name in arguments.questions:
        questions = question_sets(data)[name]
        cases = cases_of(data["documents"], questions)
        rows = []
        for title, contender in contenders.items():
            shares = [judge(contender, cases, limit) for limit in LIMITS]
            rows.append([title, *(f"{half:.2f} / {both:.2f}" for half, both in shares)])
        print_table([f"Rule alone / qualified: {len(cases)} of {len(questions)} {name} questions", *LIMITS], rows)


if __name__ == "__main__":
    main()
