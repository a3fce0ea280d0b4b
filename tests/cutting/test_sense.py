"""A cut never changes the sense of what is left, in a chunk, a tool's result or a long message."""

import json
import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mosaic import HistoryTools
from mosaic.cutting.outline import Outline
from mosaic.cutting.passages import passages, with_context
from tests.compiler.chats import accepted, call, chat, reply, result, small_talk, text, user
from tests.cutting.test_sentences import numbered

LIMITS = (70, 130, 250, 450, 690)
SUBJECTS = ["garden", "kitchen", "library", "harbour", "station", "theatre", "orchard", "workshop"]


def talk(count, seed=0):
    return " ".join(
        f"Report {seed}x{n} describes the {SUBJECTS[(seed + n) % 8]} during its yearly inspection."
        for n in range(count)
    )


def pages(count, seed=0):
    return "\n\n".join(talk(4, seed + n) for n in range(count))


def as_knowledge(document, question, limit):
    context = chat()
    context.add_knowledge("docs", [document])
    return context.compile(limit=limit, question=question)


def as_result(document, question, limit):
    return chat(user(question), call(), result(content=document)).compile(limit=limit)


def as_json_result(document, question, limit):
    return as_result(json.dumps({"title": "Terms", "body": document}), question, limit + 150)


def as_old_result(document, question, limit):
    turn = [user(question), call(), result(content=document), reply("Found.")]
    return chat(*turn, *small_talk(2), user("Thanks.")).compile(limit=limit + 150)


def as_message(document, question, limit):
    return chat(user(document), reply("Read."), user(question)).compile(limit=limit)


def as_recalled(document, question, limit):
    return chat(user(document), reply("Read."), *small_talk(50, 40), user(question)).compile(limit=limit + 300)


WAYS = [as_knowledge, as_result, as_json_result, as_old_result, as_message, as_recalled]


def flat(words):
    return " ".join(re.sub(r"  \d+\t|(?<=nor )\d+", "", words.replace("\\n", "\n").replace("\\t", "\t")).split())


def requests(way, document, question):
    return [flat(text(accepted(way(document, question, limit)))) for limit in LIMITS]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("layout", [str, numbered, lambda wrapped: wrapped.replace("\n", "\n\n")])
def test_a_wrapped_sentence_is_whole_or_absent(way, layout):
    lines = [textwrap.fill(talk(40), 60), "Please know that neither subsidence nor", "flood damage is covered."]
    document = layout("\n".join([*lines, textwrap.fill(talk(40, 1), 60)]))
    for sent in requests(way, document, "What about flood damage?"):
        assert ("damage is covered" in sent) == ("neither subsidence nor flood damage is covered" in sent)


ACTS = [f"remove the {subject}'s {thing} from the premises" for subject in SUBJECTS for thing in ("chairs", "lamps")]
ACTS[8] = "bring a parrot to meetings"
LETTERED = [f"({letter}) {act};" for letter, act in zip("abcdefghijklmnop", ACTS, strict=True)]
BULLETS = "\n".join(f"- {act.capitalize()}." for act in ACTS)
LISTS = {
    "statute": "A member shall not:\n\n" + "\n\n".join(LETTERED),
    "tight statute": "(2) A member shall not—\n" + "\n".join(LETTERED),
    "comment": f"A member shall not:\n\n<!-- lint-disable -->\n\n{BULLETS}",
    "remark": f"A member shall not:\n\nThis list was revised in spring.\n\n{BULLETS}",
    "full stop": f"A member shall not do any of the following.\n\n{BULLETS}",
    "nested": "1. A member shall not\n\n   a) at any time\n\n" + textwrap.indent(BULLETS, "      "),
    "rst": f"A member shall not:\n\n.. a comment\n\n{textwrap.indent(BULLETS, '  ')}",
    "html": "<p>A member shall not:</p><ul>" + "".join(f"<li><p>{act}</p></li>" for act in ACTS) + "</ul>",
    "unmarked": "A member shall not:\n" + "\n".join(f"{act.capitalize()}." for act in ACTS),
    "heading": f"## What a member shall not do\n\n{talk(3)}\n\n{BULLETS}",
    "rst heading": f"What a member shall not do\n--------------------------\n\n{talk(3)}\n\n{BULLETS}",
    "html heading": f"<h2>What a member shall not do</h2><p>{talk(3)}</p><p>{'. '.join(ACTS)}.</p>",
    "plain heading": f"Article 5 What a member shall not do\n\n{talk(3)}\n\n{BULLETS}",
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("form", LISTS)
def test_an_item_goes_with_its_lead_in_and_its_heading(way, form):
    sent = requests(way, f"{pages(6)}\n\n{LISTS[form]}\n\n{pages(6, 9)}", "What about a parrot?")
    assert all("member shall not" in request for request in sent if "parrot to meetings" in request)
    assert way not in (as_knowledge, as_result) or "parrot to meetings" in sent[-1]


@pytest.mark.parametrize("way", WAYS)
def test_an_item_goes_with_the_condition_after_its_list(way):
    items = "\n\n".join(LETTERED).removesuffix(";")
    document = f"{pages(6)}\n\nA member may\n\n{items},\n\nif the chair has agreed in writing.\n\n{pages(6, 9)}"
    for sent in requests(way, document, "What about a parrot?"):
        assert "parrot to meetings" not in sent or "if the chair has agreed" in sent


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("joint", [" ", "\n\n"])
def test_a_rule_goes_with_its_exception(way, joint):
    rule = f"Buyers get a refund within thirty days.{joint}However, this does not apply where the seal is broken."
    for sent in requests(way, f"{pages(6)}\n\n{rule}\n\n{pages(6, 9)}", "Can I get a refund?"):
        assert ("within thirty days" in sent) == ("seal is broken" in sent)


@pytest.mark.parametrize("limit", [200, 300, 500])
def test_what_follows_a_rule_outranks_weaker_matches_in_any_language(limit):
    rule = "Ostaja saa hyvityksen kolmenkymmenen päivän kuluessa.\n\nTämä ei koske avattuja pakkauksia."
    others = [f"{pages(3, n)}\n\nOstaja numero {n} kävi kaupassa.\n\n{pages(3, n + 20)}" for n in range(8)]
    context = chat()
    context.add_knowledge("docs", [f"{pages(5, 40)}\n\n{rule}\n\n{pages(5, 50)}", *others])
    assert rule in text(context.compile(limit=limit, question="Saako ostaja hyvityksen?"))


COLUMNS = [f"a_rather_long_name_of_column_{n}" for n in range(9)]
ROWS = [[f"K-{n}", *(str(n * column) for column in range(8))] for n in range(300)]
TABLES = {
    "csv": "\n".join(map(",".join, [COLUMNS, *ROWS])),
    "csv with a title": "Stock, by part\n" + "\r\n".join(map(";".join, [COLUMNS, *ROWS])),
    "quoted csv": "\n".join(
        [",".join(COLUMNS), *(f'{",".join(row[:-1])},"Fine, so far.\nSee below."' for row in ROWS)]
    ),
    "tabs": "\n".join(map("\t".join, [COLUMNS, *ROWS])),
    "markdown": "\n".join(f"| {' | '.join(row)} |" for row in [COLUMNS, ["---"] * 9, *ROWS]),
    "aligned": "\n".join(map("    ".join, [COLUMNS, *ROWS])),
    "numbered csv": numbered("\n".join(map(",".join, [COLUMNS, *ROWS]))),
}


@pytest.mark.parametrize("way", [as_knowledge, as_result, as_recalled])
@pytest.mark.parametrize("form", TABLES)
def test_a_row_goes_with_its_header(way, form):
    sent = requests(way, TABLES[form], "How many of K-157 are there?")
    with_the_row = [request for request in sent if re.search(r"K-157\W+0\W", request)]
    assert all(column in request for request in with_the_row for column in COLUMNS)
    assert with_the_row or way is as_recalled


def test_a_line_of_code_goes_with_the_lines_that_it_is_indented_under():
    services = "".join(f"service_{n}:\n  limits:\n    memory: {n}\n    cores: {n}\n" for n in range(200))
    document = services.replace("cores: 120\n", "cores: 120\n    swappiness: 0\n")
    sent = text(as_result(document, "Where is swappiness set?", 200))
    assert re.search(r"service_120:\n  limits:\n[^:]*swappiness: 0", sent)


def test_excerpts_can_be_turned_off():
    context = chat()
    context.add_knowledge("docs", [f"{pages(9)} The fuse is rated 13 A.", "A short note on fuses."])
    sent = [context.compile(limit=200, question="Which fuse?", excerpts=on).knowledge for on in (True, False)]
    assert any("13 A" in chunk.content for chunk in sent[0])
    assert [chunk.content for chunk in sent[1]] == ["A short note on fuses."]


_MARKUP = st.lists(
    st.sampled_from(
        [
            *("\n", "\n\n", " ", "    ", "\t", "\r\n", "Word", "word", ". ", ":", ",", "|", '"', "1. ", "(a) ", "- "),
            *("# ", "```\n", "---\n", "<p>", "</p>", "<li>", "<table><tr>", "</tr>", "<!--", "-->", "However ", "a,b"),
            *("<h1>", "</h1>", "<pre>", ".. ", "key: value\n", "。"),
        ]
    ),
    max_size=60,
).map("".join)


@given(_MARKUP, st.integers(2, 80))
def test_parts_and_passages_cover_any_text(document, size):
    for variant in (document, numbered(document)):
        outline = Outline(variant)
        assert "".join(map(outline.content, range(len(outline.parts)))) == variant
        assert all(0 <= need < len(outline.parts) for part in outline.parts for need in part.needs)
        assert "".join(variant[start:end] for start, end in passages(variant, size)) == variant
        for start, end in passages(variant, size):
            assert variant[start:end].strip() in with_context(variant, start, end)


@pytest.mark.parametrize("way", [as_knowledge, as_result])
def test_a_lead_in_is_never_sent_with_only_its_closing_clause(way):
    items = "\n\n".join(LETTERED).removesuffix(";")
    document = f"{pages(6)}\n\n(1) A trustee may,\n\n{items},\n\nif the chair has agreed.\n\n{pages(6, 9)}"
    for sent in requests(way, document, "What may a trustee do?"):
        assert "A trustee may," not in sent or "from the premises" in sent


def test_of_a_searchs_hits_in_json_the_one_about_the_question_is_kept():
    hits = [{"id": n, "text": f"{pages(8, n)} A payout is mentioned. An error is too."} for n in range(8)]
    hits[5]["text"] += " The payout comes monthly. Each payout is above $100. No payout is made in cash."
    assert "comes monthly" in text(as_result(json.dumps(hits), "Is my payout monthly?", 700))


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        (f"Here is my advice. Never do these:\n\n{BULLETS}", ["Never do these:"]),
        (f"Advice:\n\n1. Be kind.\n2. **Never:**\n{textwrap.indent(BULLETS, '   ')}", ["Advice:", "2. **Never:**"]),
        (f"### Mistakes\n\n{talk(12)} Bring a parrot to meetings.", ["### Mistakes"]),
        (TABLES["markdown"][:2500].rpartition("\n")[0] + "\n| A parrot to meetings | 1 |", COLUMNS),
    ],
)
def test_a_recalled_part_of_a_reply_goes_with_what_it_stands_under(body, wanted):
    answer = f"{pages(14)}\n\n{body}\n\n{pages(14, 20)}"
    context = chat(user("Advise me."), reply(answer), *small_talk(60, 40))
    sent = text(context.compile(limit=1600, question="What did you say about a parrot?"))
    assert all(words in sent for words in ["parrot to meetings", *wanted])


def test_a_search_of_the_history_gives_whole_sentences():
    document = f"{pages(9)}\n\nPlease know that neither subsidence nor\nflood damage is covered.\n\n{pages(9, 9)}"
    found = HistoryTools(chat(user("Read."), call(), result(content=document))).search("flood damage")
    assert found.count("flood damage") == found.count("neither subsidence nor\nflood damage") > 0


@pytest.mark.parametrize("way", [as_knowledge, as_result])
def test_a_whole_book_gives_the_rule_that_is_asked_for(way):
    rule = "Buyers get a refund within thirty days.\n\nHowever, this does not apply where the seal is broken."
    assert rule in text(way(f"{pages(900)}\n\n{rule}\n\n{pages(900, 900)}", "Can I get a refund?", 500))
