import re
import subprocess
import sys

import numpy as np
import pytest

from mosaic import ContextManager, InputError, Slot, Store, TokenBudget, ToolCall, define_lens
from mosaic.display import compare, sweep
from tests.display.support import ANSWER, SECRET, Page, every_view, ferry_chat

ELEMENTS = {"style", "div", "span", "b", "i", "bdi", "details", "summary", "table", "thead", "tbody", "tr", "th", "td"}
ATTRIBUTES = {"class", "dir", "title", "style", "role", "aria-label", "scope", "colspan", "data-name"}


def test_a_prompts_page_explains_each_item():
    prompt = ferry_chat().compile(ANSWER, limit=1000)
    text = Page(prompt).text
    sent, absent = text.split("In the prompt")[1].split("Not in the prompt")
    assert text.startswith(f"{prompt.tokens} of 1,000 tokens")
    assert f"end of the cacheable prefix {prompt.report.stable_tokens}" in text
    assert all(words in sent for words in ("allergic to peanuts", "recalled", "slot port Mull", "Meals are labelled"))
    assert all(words in absent for words in ("Dogs go free", "min_score=0.5", "cut by the budget", "slot pin"))


def test_a_contexts_page_has_slots_knowledge_and_turns():
    ctx = ferry_chat(1)
    ctx.define_slot("voucher", int | None, lifecycle="consume-once")
    ctx.add_message("user", [{"type": "image_url", "image_url": {"url": "ticket.png"}}, "Is this valid?"])
    text = Page(ctx).text
    assert "user [image] Is this valid?" in text
    assert "port Mull str static router router, turn 2" in text
    assert "voucher not set int | None static, consume-once anyone none" in text
    assert "faq Meals are labelled. score 0.9" in text
    assert "turn 1 user When does boat 0 sail" in text


def test_a_views_page_has_only_what_the_lens_selects():
    text = Page(ferry_chat().through({"messages": {"last": 1}, "slots": {"to": "port", "n": "unknown"}})).text
    assert all(
        words in text for words in ("to (port) Mull", "n (unknown) not set", "1 of 63 messages", "0 of 2 chunks")
    )
    assert "Boat" not in text


def test_a_budgets_page_tells_what_gave_way():
    budget = TokenBudget(5, len)
    budget.reserve_items("history", ["old", "new"], strategy="tail")
    budget.reserve("offer", "summer", priority="low")
    text = Page(budget.compile()).text
    assert "history new it asked for 6 tokens ◐ shortened 3" in text
    assert "offer it asked for 6 tokens ✕ cut by the budget" in text


def test_no_page_shows_an_internal_value_or_changes_the_chat():
    ctx = ferry_chat()
    ctx.set(Slot("voucher", str, lifecycle="consume-once"), "TEA")
    before = ctx.snapshot()
    for shown in every_view(ctx, define_lens("nosy", slots=["pin", "voucher"])):
        assert SECRET not in Page(shown).html + repr(shown) + str(shown)
    assert ctx.snapshot() == before


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        ('"><img src=x>&amp;</div>', '"><img src=x>&amp;</div>'),
        ("</style><script>{title}", "</style><script>{title}"),
        ("a\ud83db\x00c\u202ed", r"a\ud83db\x00c\u202ed"),
        ("שלום עולם", "שלום עולם"),
    ],
    ids=["attribute", "script", "unprintable", "right to left"],
)
def test_users_text_is_text_everywhere(given, seen, tmp_path):
    ctx = ContextManager()
    ctx.as_(given).set(Slot(given, str, owner=given), given)
    ctx.add_knowledge(given, [{"content": given, "citation": given}])
    ctx.add_message("user", given, tags={given: given})
    for shown in every_view(ctx, define_lens(given, slots="*", knowledge={})):
        page = Page(shown)
        assert seen in page.text
        assert {name for name, _ in page.elements} <= ELEMENTS
        assert {name for _, attributes in page.elements for name in attributes} <= ATTRIBUTES
        assert (page.html + repr(shown) + str(shown)).encode()
        if hasattr(shown, "save"):
            assert page.html in shown.save(tmp_path / "page.html").read_text(encoding="utf-8")


def test_an_empty_chat_has_pages_too():
    assert all(Page(shown).text for shown in every_view(ContextManager()))
    assert Page(TokenBudget(0).compile()).text.startswith("0 of 0 tokens")


@pytest.mark.parametrize("limit", [4000, 10**7])
def test_pages_stay_small_for_a_huge_chat(limit):
    ctx = ferry_chat(10_000)
    ctx.add_knowledge("rag", [{"content": f"{n} " + "tide " * 50, "score": n / 1000} for n in range(1000)])
    for number in range(200):
        ctx.set(Slot(f"note {number}", str, persistence="transient"), "calm " * 100)
    lens = define_lens("patchy", messages={"filter": lambda m: m.turn % 2}, slots="*", knowledge={"min_score": 0.5})
    for shown in every_view(ctx, lens, limit)[:-1]:
        assert len(shown._repr_html_().encode()) < 150_000
        assert len(repr(shown)) < 200


def test_a_long_text_shows_its_start_and_end():
    ctx = ContextManager()
    ctx.add_message("user", f"first {'middle ' * 100_000}last")
    page = Page(ctx)
    assert len(page.html) < 20_000
    assert all(words in page.text for words in ("first middle", "characters not shown", "middle last"))


def test_lenses_side_by_side():
    compared = compare(ferry_chat(), ANSWER, {"messages": {"last": 1}}, {"messages": {"last": 3}})
    assert [len(prompt.messages) for prompt in compared.prompts.values()] == [63, 1, 3]
    assert list(compared.prompts) == ["answer", "literal", "literal (3)"]
    assert "2 messages, 60 to 61 When does boat 29 sail from the north pier? ● ⊘ ●" in Page(compared).text


def test_a_sweep_shows_what_goes_first():
    swept = sweep(ferry_chat(), np.array([5, 300, 5000]), ANSWER, recall=False)
    assert (list(swept.prompts), list(swept.errors)) == ([5000, 300], [5])
    lost = len(swept.prompts[5000].messages) - len(swept.prompts[300].messages)
    assert f"loses {lost} messages 5 The required parts need" in Page(swept).text
    assert [line[:18] for line in swept.why("peanuts").splitlines()] == ["5000: In the promp", "300: Not in the pr"]
    assert str(swept).splitlines()[1].split()[:2] == ["5000", str(swept.prompts[5000].tokens)]


def test_a_long_sweep_keeps_every_prompt_and_shows_some():
    swept = sweep(ferry_chat(), range(200, 1200, 20))
    assert len(swept.prompts) == 50
    assert "10 of 50 are shown 1,180" in Page(swept).text


def test_why_ignores_how_the_text_was_typed():
    ctx = ContextManager()
    ctx.add_message("user", "The caf\u00e9 isn\u2019t\nopen")
    assert ctx.compile(limit=99).report.why("CAFE\u0301  isn't open").startswith("In the prompt")


def test_bad_arguments_name_their_cause(tmp_path):
    ctx = ferry_chat(1)
    for cause, call in {
        "nothing to compare": lambda: compare(ctx),
        "must be a ContextManager": lambda: compare(ANSWER, ANSWER),
        "list of limits": lambda: sweep(ctx, 400),
        "whole number": lambda: sweep(ctx, [400, -1]),
        "Cannot save.*missing": lambda: ctx.compile(limit=999).report.save(tmp_path / "missing" / "page.html"),
    }.items():
        with pytest.raises(InputError, match=cause):
            call()


def test_display_code_is_imported_on_first_use():
    program = "import sys, mosaic; print('mosaic.display' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


def long_run(steps=200):
    ctx = ContextManager()
    ctx.add_message("user", "Mend the nightly export.")
    for step in range(steps):
        ctx.add_message("assistant", tool_calls=[ToolCall(f"c{step}", "read", f'{{"path": "src/part_{step}.py"}}')])
        ctx.add_message("tool", f"def export_{step}(rows): return rows\n" * 40, tool_call_id=f"c{step}")
    return ctx


def test_each_limit_of_a_sweep_is_set_against_the_whole_chat():
    swept = sweep(ferry_chat(), [600, 300], ANSWER, recall=False)
    lost = [63 - len(prompt.messages) for prompt in swept.prompts.values()]
    assert 0 < lost[0] < lost[1]
    assert "the whole chat has 63 messages, 2 slots, 2 chunks" in Page(swept).text
    for shown in (Page(swept).text, str(swept)):
        assert list(map(int, re.findall(r"loses (\d+) messages", shown))) == lost
    assert "loses nothing" in Page(sweep(ferry_chat(), [5000])).text


def test_recall_does_not_crowd_out_the_chunks():
    ctx = ferry_chat(300)
    ctx.add_knowledge(
        "docs", [{"content": f"Rule {n} of the pier.", "meta": {"source": f"rule-{n}.md"}} for n in range(8)]
    )
    question = "When did you say boats 7, 41, 77, 105, 160 and 222 sail from the north pier?"
    prompt = ctx.compile(limit=4000, question=question)
    assert sum(item.section == "recall" for item in prompt.report.items) > 20
    tiles = [a["title"] for _, a in Page(prompt).elements if a.get("class") == "mo-tile"]
    assert len([title for title in set(tiles) if "messages" in title]) < 6
    swept = Page(sweep(ctx, range(1000, 6000, 500), question=question)).text
    for n in range(8):
        assert any(title.startswith(f"rule-{n}.md") for title in tiles)
        assert f"rule-{n}.md Rule {n} of the pier. ● kept" in Page(prompt).text
        assert f"rule-{n}.md Rule {n} of the pier." in swept


def test_a_chunk_is_named_by_its_document_even_if_the_model_is_not_told():
    ctx = ContextManager()
    ctx.add_knowledge("retriever", [{"content": "Dogs go free.", "meta": {"file_name": "pets.md"}, "citation": ""}])
    assert "retriever: pets.md Dogs go free." in Page(ctx).text


def test_a_contexts_page_has_its_user_its_pins_and_the_question_of_a_long_run():
    with Store().turn("chat", user="ana") as ctx:
        ctx.pin(ctx.add_message("user", "Never touch the billing tables.").id)
        ctx.add_message("assistant", "I will not.")
        ctx.add_messages(long_run().all_messages())
        ctx.set(Slot("language", str, scope="user"), "es")
    text = Page(ctx).text
    assert "user ana" in text
    assert "static, the user's" in text
    assert "billing tables. P pinned" in text
    assert re.search("1 more message.*Mend the nightly export.*384 more messages.*part_199", text)


def test_the_marker_of_a_cut_stands_out_only_in_what_was_sent():
    ctx = long_run(3)
    ctx.add_message("assistant", "[Result omitted: as I was told.]")
    ctx.add_message("user", "Go on.")
    html = Page(ctx.compile(limit=700)).html
    markers = re.findall('"mo-marker">(.*?)<', html)
    assert markers
    assert all(re.fullmatch(r"\[Result omitted: \d+ characters\.\]", marker) for marker in markers)


def test_a_budgets_heading_counts_what_its_rows_say():
    budget = TokenBudget(3, len)
    budget.reserve_items("history", ["old", "new"], strategy="tail", priority="high")
    budget.reserve_items("notes", ["a long note"], strategy="tail")
    assert "1 shortened, 1 dropped" in Page(budget.compile()).text


def test_a_chunks_tile_names_its_document_even_if_the_model_is_not_told():
    ctx = ContextManager()
    ctx.add_knowledge("retriever", [{"content": "Dogs go free.", "meta": {"file_name": "pets.md"}, "citation": ""}])
    prompt = ctx.compile(limit=100, question="And dogs?")
    assert "K pets.md" in Page(prompt).text
    assert "pets.md" not in str(prompt.to_openai())


def test_the_identifiers_of_cut_steps_are_an_item():
    ctx = long_run(30)
    ctx.add_message("assistant", "It is mended.")
    prompt = ctx.compile(limit=900, question="Thanks.")
    assert "Sp identifiers <chat_steps> Loose values from omitted text" in Page(prompt).text
