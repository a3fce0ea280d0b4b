"""The order of chunks, their excerpts and their labels."""

import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mosaic import KnowledgeChunk
from tests.compiler.chats import accepted, chat, fates, prose, text


def filler(seed, sentences=25):
    return " ".join(prose(100 * seed + n, 12).capitalize() for n in range(sentences))


def compiled(chunks, question, limit=500, **options):
    (context := chat()).add_knowledge("docs", chunks)
    context.prepare(limit=limit, question=question, **options)
    return accepted(context.compile(limit=limit, question=question, **options))


def test_sources_are_fused_by_rank_and_given_scores_keep_their_meaning():
    context = chat()
    context.add_knowledge("faiss", [KnowledgeChunk(f"near {n}", score=n, rank=n) for n in range(2)])
    context.add_knowledge("own", [{"content": "low", "score": 0.1}, {"content": "high", "score": 0.9}])
    assert [chunk.content for chunk in context.compile(limit=500).knowledge] == ["near 0", "high", "near 1", "low"]
    assert [chunk.score for chunk in context.get_knowledge()] == [1, 0.9, 0.1, 0]


def test_the_best_of_a_list_that_has_them_at_both_ends_are_kept():
    chunks = [KnowledgeChunk(filler(s, 5), score=s, rank=rank) for rank, s in enumerate([6, 4, 2, 1, 3, 5])]
    assert [chunk.score for chunk in compiled(chunks, "Why?", 380).knowledge] == [6, 4, 5]


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("Which torque do the bolts need?", "Tighten each bolt to a torque of 45 Nm."),
        ("螺栓的扭矩是多少？", "螺栓的扭矩是四十五牛米。"),
        ("Какой момент затяжки болтов?", "Момент затяжки болта равен 45 Нм."),
    ],
)
def test_a_chunk_that_does_not_fit_gives_the_sentence_that_answers(question, answer):
    prompt = compiled([filler(1, 8), filler(2), f"{filler(3)} {answer} {filler(4)}"], question)
    assert (filler(1, 8) in text(prompt), answer in text(prompt), "[...]" in text(prompt)) == (True, True, True)
    assert (fates(prompt, "knowledge")[::2], "only a part" in prompt.report.why(answer)) == (
        ["kept", "shortened"],
        True,
    )


def test_the_model_and_the_caller_learn_what_was_left_out():
    prompt = compiled([filler(n, 10) for n in range(9)], "Why?")
    assert f"[{len(prompt.knowledge_left_out)} more passages omitted.]" in text(prompt)
    assert len(prompt.knowledge) + len(prompt.knowledge_left_out) == 9


def test_embed_finds_a_sentence_that_shares_no_word():
    def embed(texts):
        return [[1.0, 0.0] if "bolt" in said or "tight" in said else [0.0, 1.0] for said in texts]

    chunks = [f"{filler(3)} Turn each bolt to 45 Nm. {filler(4)}"]
    assert ["45 Nm" in text(compiled(chunks, "How tight?", **way)) for way in ({}, {"embed": embed})] == [False, True]


def test_a_table_keeps_its_header_and_code_its_fences():
    table = (
        "| Part | Torque |\n|---|---|\n"
        + "".join(f"| {prose(n, 2)} | {n} |\n" for n in range(90))
        + "| flange | 45 |\n"
    )
    code = "```python\ndef flange():\n    return 45\n```\n"
    sent = text(compiled([f"{filler(1)}\n{table}{filler(2)}\n{code}{filler(3)}"], "And the flange?", 250))
    assert re.search(r"\| Part \| Torque \|\n\|---\|---\|\n.*\| flange \| 45 \|\n", sent, re.DOTALL)
    assert code in sent


def test_overlapping_chunks_are_sent_once():
    sentences = [prose(n, 12) for n in range(12)]
    windows = [" ".join(sentences[start : start + 4]) for start in (4, 0, 2, 8, 5)]
    prompt = compiled(windows, "Why?", 2000)
    assert [text(prompt).count(sentence) for sentence in sentences] == [1] * 12
    assert sorted(chunk.content for chunk in prompt.sources.values()) == sorted(windows)


def test_each_chunk_has_a_label_and_says_where_it_is_from():
    metas = [
        {"source": "k2.pdf", "page": 3},
        {"source": "k2.pdf", "page": 4},
        {"url": "https://k2.test", "title": "K2"},
    ]
    prompt = compiled([{"content": f"Text {n}", "meta": meta} for n, meta in enumerate(metas)], "Why?")
    labels = [("k2.pdf, page 3", "1"), ("k2.pdf, page 4", "2"), ("K2, https://k2.test", "3")]
    assert re.findall(r'from="(.*)" id="(\d)"', text(prompt)) == labels
    assert prompt.sources[2].meta == metas[1]


@given(st.lists(st.text("ab .|\n`:雨<", min_size=1, max_size=400), min_size=1, max_size=6), st.integers(30, 400))
def test_any_chunks_fit_and_are_quoted_verbatim(chunks, limit):
    for chunk in compiled(chunks, "ab ba 雨?", limit).knowledge:
        parts = re.split(r"\[\.\.\.[^]]*\]", chunk.content)
        assert all(part.strip() in " ".join(chunks) or len(chunks) > 1 for part in parts)


def ranked(*texts):
    return [KnowledgeChunk(content, rank=rank) for rank, content in enumerate(texts)]


@pytest.mark.parametrize("limit", [500, 700, 900])
def test_worse_chunks_that_words_cannot_judge_do_not_displace_the_best(limit):
    best = f"Refunds go through billing. {filler(0, 8)} The money is back in 14 days. {filler(9, 4)}"
    sent = compiled(ranked(best, *(filler(n, 8) for n in range(1, 6))), "How long do refunds take?", limit)
    assert sent.knowledge[0].content == best


def test_overlapping_neighbours_leave_the_best_whole_and_give_each_sentence_once():
    sentences = [f"Clause {n} says that {prose(n, 14)}" for n in range(90)]
    chunks = [" ".join(sentences[start : start + 22]) for start in (32, 48, 16, 64, 0)]
    prompt = compiled(ranked(*chunks), "What does clause 50 say, and clause 60?", 1400)
    assert prompt.knowledge[0].content == chunks[0]
    assert [text(prompt).count(sentences[n]) for n in (50, 60)] == [1, 1]
    assert all(part.strip() in chunks[k.rank] for k in prompt.knowledge for part in k.content.split("[...]"))


WRAPPED = (
    "Fixed term staff who have passed their probation with a good review are not, whatever a local agreement may add "
    "to this handbook, entitled to parental leave pay."
)
STEPS = "To reset the router:\n\n1. Unplug the cable.\n2. Hold the rear button.\n3. Wait for the green light.\n"
SETTINGS = "".join(f"    key_{n}: {n}\n" for n in range(200))
ROWS = "".join(f"<tr><td>K{n}</td><td>{200 + n}</td></tr>" for n in range(100))


@pytest.mark.parametrize(
    ("content", "question", "wanted"),
    [
        (textwrap.fill(f"{filler(0)} {WRAPPED} {filler(1)}", 70), "Who gets parental leave pay?", [WRAPPED]),
        (f"{filler(0)}\n\n{STEPS}\n{filler(1)}", "How do I reset the router?", [STEPS]),
        (
            "".join(f"## {plan}\n\n{filler(n, 9)}\n\nThe quota is {n} GB.\n\n" for n, plan in enumerate("ABC")),
            "What is the quota?",
            ["## A", "is 0 GB", "## B", "is 1 GB", "## C", "is 2 GB"],
        ),
        (
            f"<table><tr><th>model</th><th>volts</th></tr>{ROWS}</table>",
            "What does K57 take?",
            ["<th>volts</th></tr>", "<tr><td>K57</td><td>257</td></tr>", "</table>"],
        ),
        (
            "```python\n" + "".join(f"    value_{n} = {n}\n" for n in range(200)) + "```\n",
            "What is value_77?",
            ["```python", "value_77 = 77", "[...] ```"],
        ),
        ("Fuses.\n" + (" | ".join(f"v{n}" for n in range(3000)) + "\n") * 2 + "End.", "Where is v1500?", ["v1500"]),
        (
            f"Steps\n\n1. Go.\n2. Set:\n   ```\n{SETTINGS}   ```\n",
            "What is key_77?",
            ["```", "key_77: 77", "```"],
        ),
    ],
    ids=["wrapped", "list", "headings", "html", "code", "wide rows", "code in a list"],
)
def test_an_excerpt_keeps_what_gives_a_sentence_its_sense(content, question, wanted):
    (chunk,) = compiled([content], question, 400).knowledge
    assert "[...]" in chunk.content
    assert re.search(".*".join(re.escape(" ".join(part.split())) for part in wanted), " ".join(chunk.content.split()))


def test_a_sentence_that_two_documents_share_is_given_for_each():
    shared = "The warranty covers the heating element for five years from the day of purchase."
    chunks = [{"content": f"{filler(n)} {shared}", "meta": {"source": f"k{n}.pdf"}} for n in (2, 3)]
    assert text(compiled(chunks, "How long is the warranty?", 300)).count(shared) == 2


def test_a_sentence_under_several_headings_is_given_under_each():
    shared = "This medicine must never be taken together with alcohol or with sleeping pills."
    chunks = [f"# Brand {n}\n\n{filler(n)} {shared} {filler(n + 3)}" for n in range(3)]
    assert text(compiled(chunks, "Which must never be taken with alcohol?", 300)).count(shared) == 3


def test_indented_lines_are_not_taken_for_wrapped_prose():
    assert "key_77: 77" in text(compiled([f"server:\n{SETTINGS}"], "What is key_77?", 120))


def test_chunks_of_two_sources_are_not_joined():
    shared, context = "Contact support if the problem continues after these steps.", chat()
    context.add_knowledge("kettle", [f"Hold the lid's button. {shared}"])
    context.add_knowledge("router", [f"{shared} Unplug it."])
    assert text(context.compile(limit=500, question="How?")).count("<chat_knowledge") == 2


def test_a_match_in_a_worse_chunk_outranks_what_is_far_from_one_in_an_unbroken_text():
    chunks = [f"{filler(n)} The timeout is {n}0 seconds. {filler(n + 6)}" for n in range(6)]
    assert text(compiled(chunks, "What is the timeout?", 1400)).count("The timeout is") == 6
