"""What an agent's requests hold as its tool loop outgrows the limit."""

import base64
import json
import random
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mosaic import BudgetError, ContextManager, HistoryTools, Message, Store, ToolCall
from mosaic.values.messages import plain_text
from tests.compiler.chats import accepted, call, chat, prose, reply, result, small_talk, user, words

TICKET = f"Ticket 4471: the export drops rows. {prose(0, 90)} Done when no row is lost."


def code(seed, lines=120):
    return "\n".join(f"def step_{seed}_{n}(rows): return rows[{n}:]  # {prose(seed + n, 3)}" for n in range(lines))


def work(number):
    if number % 2:
        return [
            call(f"c{number}", "write_file", path=f"src/f{number}.py", text=code(number)),
            result(f"c{number}", "ok"),
        ]
    return [call(f"c{number}", "read_file", path=f"src/f{number}.py"), result(f"c{number}", code(number))]


def sent(context, limit, **options):
    return "\n".join(map(plain_text, accepted(context.compile(limit=limit, **options)).messages))


def newest_result(content, limit=900, task="Look into it."):
    return accepted(chat(user(task), call(), result(content=content)).compile(limit=limit)).messages[-1].content


def test_the_ticket_stays_and_old_arguments_go_before_fresh_results():
    context = chat(user("Fix my ticket."), *work(0), call("t", "get_ticket"), result("t", TICKET))
    for number in range(1, 201):
        context.add_messages(work(number))
        assert TICKET in (request := sent(context, 32_000))
    assert code(198) in request
    assert request.count("step_") < 3000
    assert json.dumps(code(181)) not in request


def test_each_report_keeps_the_line_that_the_question_names():
    context = chat(user("What is the churn rate of each region?"))
    for n in range(6):
        lines = [prose(1000 * n + line, 14) for line in range(200)]
        lines[70 + n] = f"Churn rate in region {n}: {n}.5%"
        context.add_messages([call(f"c{n}", region=n), result(f"c{n}", "\n".join(lines))])
    assert len(re.findall(r"Churn rate in region \d", sent(context, 8000))) == 6


@pytest.mark.parametrize("limit", [1500, 8000])
def test_every_write_leaves_a_trace(limit):
    request = sent(chat(user("Write them."), *[message for n in range(1, 13, 2) for message in work(n)]), limit)
    assert all(f"src/f{n}.py" in request for n in range(1, 13, 2))


def test_a_dropped_step_leaves_a_line_with_its_outcome():
    steps = [
        [call(f"c{n}", "deploy", content="Next host.", host=f"web-{n}"), result(f"c{n}", f"up {n}")] for n in range(150)
    ]
    request = sent(chat(user("Deploy."), *[message for step in steps for message in step]), 3000)
    assert re.search(r"\n- Next host\. deploy\(host=web-(\d+)\) -> up \1\n", request)


@pytest.mark.parametrize("block", [None, "tool_use"])
def test_huge_arguments_are_shortened_and_stay_json(block):
    arguments = {"path": "big.py", "text": code(1, 400)}
    thinking = {"type": "thinking", "thinking": words(50), "signature": "sig"}
    content = [thinking, {"type": block, "id": "c1", "name": "write", "input": arguments}] if block else ""
    asked = Message("assistant", content, tool_calls=[ToolCall("c1", "write", json.dumps(arguments))])
    shown = chat(user("Write it."), asked, result()).compile(limit=4000).messages[1]
    short = json.loads(shown.tool_calls[0].arguments)
    assert (short["path"], short["text_omitted"].startswith("[Not the real value")) == ("big.py", True)
    assert not block or (shown.blocks[0], shown.blocks[1]["input"]) == (thinking, short)


def test_the_latest_plan_stays_in_the_loop_and_after_it():
    context = chat(user("Migrate."))
    for number in range(60):
        if number in (0, 9):
            todos = [{"content": f"Item {n} of plan {number}: {prose(n, 8)}", "status": "pending"} for n in range(9)]
            context.add_messages([call(f"p{number}", "write_todos", todos=todos), result(f"p{number}", str(todos))])
        context.add_messages(work(number))
    assert "Item 8 of plan 9" in sent(context, 8000)
    context.add_messages([reply("Half done."), *small_talk(80), user("Go on")])
    assert "Item 8 of plan 9" in sent(context, 6000)


def test_a_small_result_outlasts_a_huge_one():
    rows = "\n".join(f"{n},{prose(n, 6)}" for n in range(5000))
    context = chat(
        user("Count."), call("a"), result("a", schema := f"id, name: {words(18)}"), call("b"), result("b", rows)
    )
    assert schema in sent(context, 2000)


def test_a_tools_results_can_always_be_kept():
    context = chat(user("Work."), *work(0), *work(2), call("r", "rules"), result("r", rules := prose(9, 250)))
    context.add_messages([m for n in range(60) for m in (call(f"n{n}", "rules", news=True), result(f"n{n}", "None."))])
    context.add_messages([message for number in range(3, 80) for message in work(number)])
    assert (rules in sent(context, 3000), rules in sent(context, 3000, keep_results=["rules"])) == (False, True)


def test_requests_only_grow_between_moves():
    context, requests = chat(user("Work.")), []
    for number in range(150):
        context.add_messages([call(f"c{number}", page=number), result(f"c{number}", prose(number, 60))])
        requests.append(context.compile(limit=8000).to_openai())
    assert sum(after[: len(before)] != before for before, after in pairwise(requests)) <= 10
    (restarted := ContextManager()).restore(context.snapshot())
    assert restarted.compile(limit=8000).to_openai() == requests[-1]


def test_an_earlier_turns_identifiers_keep_their_labels():
    profile = json.dumps({"bio": words(200), "cards": [{"payment_id": "card_7731"}]})
    context = chat(user("Find me."), call(name="get_user"), result(content=profile), reply("Found."), *small_talk(60))
    assert "payment_id: card_7731" in sent(context, 900, question="Yes, pay.")


def test_the_summarizer_runs_inside_the_loop_and_its_work_lasts():
    asked = []
    options = {"limit": 8000, "summarizer": lambda request: asked.append(request) or "So far: many files were read."}
    context = chat(user("Work."))
    for number in range(80):
        context.add_messages(
            [call(f"c{number}", page=number), result(f"c{number}", f"Page {number}. {prose(number, 150)}")]
        )
        context.prepare(**options)
    assert sent(context, **options).count("So far: many files") == 1
    assert (0 < (calls := len(asked)) < 16, "Page 30." in "".join(asked)) == (True, True)
    context.add_messages([reply("Done."), user("And now?")])
    context.prepare(**options)
    assert (len(asked) - calls <= 2, "So far: many files" in sent(context, **options)) == (True, True)


def test_shortened_json_is_json_and_keeps_errors_identifiers_and_what_the_task_names():
    rows = [{"order_id": f"A{n:04}", "note": prose(n, 10)} for n in range(300)]
    rows[200]["note"] = "held at Rotterdam"
    data = {"blob": base64.b64encode(random.Random(0).randbytes(9000)).decode(), "rows": rows, "error": "page 2 failed"}
    short = json.loads(newest_result(json.dumps(data), task="Which order is in Rotterdam?"))
    assert (list(short), short["error"], rows[200] in short["rows"]) == (list(data), "page 2 failed", True)
    assert ("order_id: A00" in short["rows"][-1], len(short["blob"]) < 60) == (True, True)


def test_a_shortened_log_keeps_its_errors_and_drops_its_repeats():
    lines = ["Build started", *["INFO waiting for the lock"] * 400, "ERROR disk full on /dev/sdb1"]
    short = newest_result("\n".join([*lines, *(prose(n, 8) for n in range(400)), "Build over"]))
    assert all(line in short for line in ("Build started", "ERROR disk full", "Build over"))
    assert short.count("waiting for the lock") == 1


def test_a_shortened_table_keeps_its_header_and_the_row_that_is_asked_for():
    table = "\n".join(["sku,name,stock", *(f"K-{n},{prose(n, 2)},{n % 9}" for n in range(2000))])
    short = newest_result(table, task="How many of K-1234 are left?")
    assert short.startswith("sku,name,stock\n")
    assert "\nK-1234," in short


_DATA = st.recursive(
    st.none() | st.integers() | st.text(max_size=300) | st.just("<chat_state>" * 30),
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(st.text(max_size=9), inner, max_size=6),
)


@given(st.lists(st.tuples(_DATA, _DATA), min_size=1, max_size=12), st.integers(150, 1500))
def test_any_loop_fits_with_valid_arguments(steps, limit):
    loop = [
        m
        for n, (asked, told) in enumerate(steps)
        for m in (call(f"c{n}", data=asked), result(f"c{n}", json.dumps(told)))
    ]
    try:
        prompt = accepted(chat(user("Work."), *loop).compile(limit=limit))
    except BudgetError:
        assert limit < 400
        return
    keys = [list(json.loads(made.arguments)) for message in prompt.messages for made in message.tool_calls]
    assert all(found in (["data"], ["data_omitted"]) for found in keys)
    assert not any("<chat_state>" in message.content for message in prompt.messages)
    assert prompt.report.items


def read_all(tools, ref):
    heading, _, text = tools.run("read_history", json.dumps({"ref": ref})).partition("\n")
    pages = range(2, int(heading.removesuffix("]").rpartition(" ")[2]) + 1)
    return text + "".join(tools.run("read_history", {"ref": ref, "page": page}).partition("\n")[2] for page in pages)


def test_what_a_marker_names_can_be_read_after_a_restart(tmp_path):
    with Store(url := f"sqlite:///{tmp_path}/a.db") as store, store.turn("a") as context:
        context.add_messages([user("Work."), *work(0), *work(2), *work(4)])
        ref = re.search(r"omitted, ref (\d+)", sent(context, 2000, tools=HistoryTools.schemas))[1]
    with Store(url) as store:
        assert read_all(HistoryTools(store.load("a"), limit=2000), ref) in (code(0), code(2), code(4))


def test_a_search_names_the_page_and_does_not_find_itself():
    context = chat(user("Work."), *work(0), reply("Read."), user("More."), *work(2))
    context.add_messages([call("s", "search_history", query="step_0_97")])
    tools = HistoryTools(context, limit=2000)
    ref, page = re.match(r"ref (\d+), page (\d+), tool: def step_0_97", found := tools.search("step_0_97")).groups()
    assert "def step_0_97" in tools.read(int(ref), int(page))
    assert "search_history" not in found


@pytest.mark.parametrize(
    "messages", [{"last": 2}, {"filter": lambda message: not message.tags}, {"max_chars": 6}], ids=list
)
def test_the_tools_give_only_what_the_lens_selects(messages):
    context = chat(user("The safe's pin is 7731.", tags={"private": True}), reply("Ok"), *small_talk(20), user("Hi"))
    for lens, is_seen in ((None, True), ({"messages": messages}, False)):
        tools = HistoryTools(context, lens)
        assert ["7731" in text for text in (tools.read(0), tools.search("pin is"), tools.search("safes"))] == [
            is_seen
        ] * 3


@pytest.mark.parametrize("arguments", ["{", "[]", {}, {"ref": 99}, {"ref": "x"}, {"ref": -1}, {"ref": 0, "page": 7}])
def test_a_bad_call_gets_an_error_that_the_model_can_read(arguments):
    assert HistoryTools(chat(user("Hi"))).run("read_history", arguments).startswith("Error")


@pytest.mark.parametrize("limit", [1500, 2000, 3000])
def test_a_step_of_the_last_turn_is_not_both_shown_and_listed(limit):
    steps = [message for number in range(0, 120, 2) for message in work(number)]
    request = sent(
        chat(user("Read them all."), *steps, reply("Done."), user("And now?")), limit, tools=HistoryTools.schemas
    )
    shown, listed = (set(re.findall(form, request)) for form in (r"characters, ref (\d+)\.", r"ref (\d+): read_file"))
    assert shown
    assert shown.isdisjoint(listed)


def test_a_steps_line_does_not_show_what_only_another_lens_saw():
    context = chat(user("Go."))
    for number in range(60):
        calls = [ToolCall(f"a{number}", "salary"), ToolCall(f"b{number}", "ping")]
        context.add_message("assistant", tool_calls=calls)
        context.add_message("tool", f"Row {number} is public, unlike the hush money.", tool_call_id=f"a{number}")
        context.add_message("tool", "ok", tool_call_id=f"b{number}")
    assert "salary() -> Row" in sent(context, 1500)
    assert "hush" not in sent(context, 1500, lens={"messages": {"max_chars": 15}})


@pytest.mark.parametrize("limit", [1000, 2000, 4000])
def test_each_run_of_dropped_steps_is_marked_though_small_results_could_fill_the_room(limit):
    context = chat(user("Go."))
    for number in range(60):
        size = [1, 1, 20, 1, 3, 1, 1, 150][number % 8]
        found = " ".join(f"{prose(number + n, 12)} ID-{number}{n}x." for n in range(size))
        context.add_messages([call(f"c{number}", f"tool{number % 7}"), result(f"c{number}", found)])
        messages = context.compile(limit=limit).messages
        kept = [int(message.tool_call_id[1:]) for message in messages if message.role == "tool"]
        gaps = sum([step > 0 and step - 1 not in kept for step in kept])
        told = "".join(message.content for message in messages)
        assert told.count("in brief:") + len(re.findall(r"(?<!brief:\n)\[\d+ steps? omitted", told)) == gaps
