"""What goes first, and what never goes."""

import pytest

from mosaic import BudgetError, InputError, Message, Slot, ToolCall, estimate_tokens
from tests.compiler.chats import accepted, call, chat, fates, image, prose, reply, result, small_talk, text, user, words


def schema(name, description):
    parameters = {"type": "object", "properties": {"q": {"type": "string"}}}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def test_parts_go_in_order_as_the_limit_shrinks():
    context = chat(user("oldest"), call(), result(content=f"payload {words(60)}"), reply("Done."), *small_talk(4))
    context.set(Slot("hint", str, persistence="transient"), "optional")
    context.set(Slot("product", str), "essential")
    context.add_message("user", "the question")
    present, gone = ["optional", "payload", "oldest", "Question 0", "Question 3", "essential", "the question"], []
    for limit in range(context.compile(limit=9999).tokens, 26, -1):
        sent = text(accepted(context.compile(limit=limit, recall=False)))
        gone += [part for part in present if part not in sent and part not in gone]
    assert gone == present[:-2]


def test_a_question_that_does_not_fit_is_an_error_with_the_numbers():
    with pytest.raises(
        BudgetError, match=r"need 513 tokens \(.*system 6, question 504.* limit is 100: 413 short"
    ) as caught:
        chat(user(words(500, "word"))).compile(limit=100, system="Be brief")
    assert caught.value.shortfall == 413


def test_a_reserve_that_takes_the_whole_window_names_both_numbers():
    with pytest.raises(BudgetError, match=r"reserve of 4096 .* limit of 4096"):
        chat(user("Hi")).compile(limit=4096, reserve=4096)


def test_the_reserve_is_left_free():
    assert chat(*small_talk(50), user("Hi")).compile(limit=1000, reserve=600).tokens <= 400


def test_system_text_and_tools_are_in_the_budget():
    tools = [schema(f"tool{n}", words(190, "word")) for n in range(10)]
    context = chat(*small_talk(10), user("Hi"))
    prompt = accepted(context.compile(limit=5300, system=words(3000, "word"), tools=tools))
    assert prompt.report.sections["tools"] > 2000
    assert "Answer 9" in text(prompt)
    assert "Question 0" not in text(prompt)


@pytest.mark.parametrize(("size", "limit"), [(300, 100), (10_000, 500)])
def test_an_oversized_result_keeps_its_head_and_tail(size, limit):
    whole = f"HEAD {words(size)} TAIL"
    context = chat(user("What does it say?"), call(), result(content=whole))
    prompt = accepted(context.compile(limit=limit))
    shown = prompt.messages[-1].content
    assert (shown[:4], shown[-4:], "characters omitted" in shown) == ("HEAD", "TAIL", True)
    assert prompt.tokens > limit * 0.9
    assert context.all_messages()[-1].content == whole


def test_parallel_results_share_the_room():
    calls = Message("assistant", tool_calls=[ToolCall(name, "f") for name in "abc"])
    context = chat(user("Go"), calls, result("a", words(900)), result("b", "short"), result("c", words(5000)))
    first, second, third = accepted(context.compile(limit=400)).messages[2:]
    assert second.content == "short"
    assert len(first.content) == pytest.approx(len(third.content), rel=0.1)


def test_an_image_that_cannot_fit_gives_way_to_its_text():
    context = chat(user("Look"), call(), result(content=["A red light.", image(2048)]))
    shown = context.compile(limit=200).messages[-1]
    assert shown.content == "A red light.\n[Attachment omitted.]"


def test_a_character_is_not_cut_in_half():
    family = "👩‍👩‍👧"
    for limit in range(80, 110):
        shown = chat(user("Go"), call(), result(content=family * 200)).compile(limit=limit).messages[-1].content
        head, _, tail = shown.split("\n")
        assert (head + tail).replace(family, "") == ""


def test_a_long_loop_keeps_the_question_and_the_newest_exchange():
    context = chat(*small_talk(3), user("Audit everything"))
    for step in range(120):
        context.add_messages([call(f"c{step}", page=step), result(f"c{step}", f"page {step} {words(80)}")])
        prompt = accepted(context.compile(limit=900))
        assert "Audit everything" in text(prompt)
        assert prompt.messages[-1].content == f"page {step} {words(80)}"
    assert {"cut by the budget", "shortened", "kept"} == set(fates(prompt, "tool loop"))


def test_old_results_are_masked_before_any_talk_goes():
    context = chat()
    for n in range(10):
        context.add_messages([user(f"Ask {n}"), call(f"c{n}"), result(f"c{n}", words(200)), reply(f"Told {n}")])
    prompt = accepted(context.compile(limit=1000, question="More?"))
    assert all(f"Ask {n}" in text(prompt) for n in range(10))
    results = [message.content for message in prompt.messages if message.role == "tool"]
    assert (results[0].startswith("[Result omitted: 1399 characters.]"), results[-1]) == (True, words(200))


def test_the_latest_exchange_is_shortened_rather_than_dropped():
    context = chat(*small_talk(3), user("Write the essay"), reply(f"START {words(3000)} END"), user("Shorter, please"))
    sent = text(accepted(context.compile(limit=400)))
    assert all(part in sent for part in ("Write the essay", "START", "END"))


def crowded():
    context = chat(*small_talk(200), user("Why?"))
    context.add_knowledge("rag", [{"content": prose(n), "score": n} for n in range(200)])
    return context


def test_history_and_knowledge_do_not_starve_each_other():
    prompt = accepted(crowded().compile(limit=3000))
    assert prompt.report.sections["history"] + prompt.report.sections["earlier"] > 500
    assert prompt.report.sections["knowledge"] > 1700
    assert prompt.tokens > 2900
    assert prompt.knowledge[0].score == 199


def test_shares_can_be_set():
    assert crowded().compile(limit=3000, shares={"knowledge": (0, 0.1)}).report.sections.get("knowledge", 0) <= 300
    assert crowded().compile(limit=3000, shares={"knowledge": (0.9, 1)}).report.sections["knowledge"] > 2550
    assert crowded().compile(limit=3000, shares={"history": (0, 0.1)}).report.sections["history"] <= 300


def test_duplicate_chunks_go_and_unscored_ones_keep_their_order():
    context = chat(user("Why?"))
    context.add_knowledge("a", ["one", "two", " one\n"])
    context.add_knowledge("b", ["two", "three", ""])
    prompt = context.compile(limit=500)
    assert [chunk.content for chunk in prompt.knowledge] == ["one", "two", "three"]
    assert fates(prompt, "knowledge").count("left out") == 3


def test_a_chunk_that_is_too_large_is_shortened_to_fill_the_room():
    context = chat(user("Why?"))
    context.add_knowledge("rag", [words(2000)])
    prompt = accepted(context.compile(limit=500))
    assert prompt.knowledge[0].content in text(prompt)
    assert fates(prompt, "knowledge") == ["shortened"]


def test_a_huge_result_is_counted_once():
    counted = []

    def counter(text):
        counted.append(len(text))
        return estimate_tokens(text)

    context = chat(user("Read it"), call(), result(content=words(1_500_000)))
    for turn in range(5):
        context.compile(limit=1000, counter=counter, recall=False)
        context.add_messages([reply("Done"), user(f"Next {turn}")])
    assert 10_000_000 < sum(counted) < 11_000_000


def test_a_counter_that_fails_once_leaves_no_trace():
    failures = iter([False] * 9 + [True])

    def counter(text):
        return None if next(failures, False) else len(text)

    context = chat(*small_talk(20), user("Hi"))
    with pytest.raises(InputError, match="counter"):
        context.compile(limit=900, counter=counter)
    assert context.compile(limit=900, counter=counter).messages == context.compile(limit=900, counter=len).messages


def test_reported_usage_corrects_an_estimate_for_good():
    context = chat(*small_talk(100), user("Hi"))
    before = context.compile(limit=3000, model="claude-sonnet-4-5")
    context.record_usage(before, 3900)
    restored = chat()
    restored.restore(context.snapshot())
    after = restored.compile(limit=3000, model="claude-sonnet-4-5")
    assert len(text(after)) / len(text(before)) * 3900 <= 3000


def test_a_paste_that_is_larger_than_the_limit_does_not_leave_the_prompt_empty():
    context = chat(user(f"START {words(9000)} END"), reply("Got it"), user("Thanks"), reply("Welcome"))
    prompt = accepted(context.compile(limit=8000, question="Summarize the document."))
    assert prompt.tokens > 5000
    assert all(part in text(prompt) for part in ("START", "END", "Got it", "Welcome"))


def test_last_turns_oversized_result_is_shortened_where_there_is_room_for_more_than_a_marker():
    context = chat(user("List them"), call(), result(content=f"HEAD {words(20_000)} TAIL"), reply("Here."))
    prompt = accepted(context.compile(limit=16_000, question="Now sort them"))
    assert prompt.tokens > 11_000
    assert prompt.messages[2].content.endswith("TAIL")


@pytest.mark.parametrize("between", [Message("system", "Remember the policy."), reply(words(60))])
def test_talk_between_the_steps_of_a_loop_gives_way_with_them(between):
    context = chat(user("Audit everything"))
    for step in range(150):
        context.add_messages([between, call(f"c{step}"), result(f"c{step}", f"page {step}")])
        assert accepted(context.compile(limit=1000)).messages[-1].content == f"page {step}"


def test_knowledge_from_a_tool_keeps_to_its_share():
    context = chat(user("Go"), call())
    context.add_knowledge("tool", ["A finding."])
    context.add_messages([result()])
    assert context.compile(limit=2000, shares={"knowledge": (0, 0)}).knowledge == []


def test_a_note_that_retention_leaves_first_does_not_become_the_system_text():
    note = Message("system", "Private", tags={"private": True})
    context = chat(user("a"), reply("b"), note, user("c"), reply("d"), user("e"), max_messages=4)
    assert "Private" not in text(context.compile({"messages": {"filter": lambda message: not message.tags}}, limit=99))
