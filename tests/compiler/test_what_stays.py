"""Which results stay whole, in the tool loop and after it: by size, age, rarity and reuse, never by a tool's name."""

import hashlib
import json
import re

import pytest

from mosaic import ContextManager, Message, Store, ToolCall
from tests.compiler.chats import accepted, call, chat, prose, reply, result, small_talk, text, user
from tests.compiler.test_long_runs import code, sent

SKILL = "\n".join(f"{n}. {prose(900 + n, 20)}" for n in range(25))
ANSWER = "Never touch the staging cluster."


def read(number, lines=100):
    return [call(f"r{number}", "read", path=f"src/f{number}.py"), result(f"r{number}", code(number, lines))]


def reads(first, stop, lines=100):
    return [message for number in range(first, stop) for message in read(number, lines)]


def turns(first, stop):
    return [m for n in range(first, stop) for m in (user(f"Look at part {n}."), *read(n, 30), reply(prose(n, 60)))]


def asking(name, answer, call_id="a"):
    return [call(call_id, name, question="Is anything off limits?"), result(call_id, answer)]


@pytest.mark.parametrize(("name", "before"), [("load_skill", 0), ("x7", 20)])
def test_the_result_of_a_rare_tool_outlasts_many_reads(name, before):
    context = chat(user("Work."), *reads(100, 100 + before), call("s", name, skill="pdf"), result("s", SKILL))
    for number in range(40):
        context.add_messages(read(number))
        assert SKILL in sent(context, 32_000)
    context.add_messages([reply("Done.")])
    for number in range(200, 400, 25):
        assert SKILL in sent(context, 32_000, question="Go on.")
        context.add_messages(turns(number, number + 25))


def test_a_rare_result_stays_though_it_came_beside_bulk():
    calls = [ToolCall("r", "read", '{"path": "big.py"}'), ToolCall("s", "load_skill", "{}")]
    step = [Message("assistant", tool_calls=calls), result("r", code(99, 600)), result("s", SKILL)]
    assert SKILL in sent(chat(user("Work."), *step, *reads(0, 30)), 32_000)


@pytest.mark.parametrize("limit", [4000, 8000, 32_000])
@pytest.mark.parametrize("later", ["steps", "steps and a turn", "turns", "talk"])
def test_a_short_answer_through_a_tool_lasts(limit, later):
    further = [m for n in range(3) for m in asking("ask_user", f"Use region {n}.", f"a{n}")]
    context = chat(user("Work."), *reads(500, 515, 30), *asking("ask_user", ANSWER), *further)
    rest = {
        "steps": reads(0, 150, 30),
        "steps and a turn": [*reads(0, 150, 30), reply("Done."), user("Deploy.")],
        "turns": [reply("Noted."), *turns(0, 200), user("Deploy.")],
        "talk": [reply("Noted."), *small_talk(800), user("Deploy.")],
    }
    context.add_messages(rest[later])
    assert ANSWER in sent(context, limit)


@pytest.mark.parametrize("limit", [8000, 32_000])
@pytest.mark.parametrize("steps", [0, 5, 400])
def test_a_file_that_the_last_turn_read_is_there_to_edit(limit, steps):
    last_turn = [user("Find the fault."), *reads(1000, 1000 + steps, 30), *read(7777, 40), reply("Found it.")]
    context = chat(*turns(0, 300), *last_turn, user("Mend it."))
    assert code(7777, 40) in sent(context, limit)


def test_a_file_that_the_agent_came_back_to_outlasts_others():
    again = [call("e", "read", path="src/f3.py", lines=1), result("e", "def step")]
    request = sent(chat(user("Work."), *reads(0, 8, 30), *again, *reads(8, 30, 30)), 16_000)
    assert (code(3, 30) in request, code(4, 30) in request) == (True, False)


def commits(page):
    hashes = [hashlib.sha1(f"{page} {n}".encode()).hexdigest() for n in range(20)]
    rows = [{"sha": sha, "commit": {"message": prose(page * 20 + n, 90)}} for n, sha in enumerate(hashes)]
    return hashes, [call(f"p{page}", "list_commits", page=page), result(f"p{page}", json.dumps(rows))]


@pytest.mark.parametrize("later", [[], [reply("Listed."), user("Revert the bad one.")]])
def test_free_room_goes_to_the_hashes_of_results_that_are_cut(later):
    pages = [commits(page) for page in range(10)]
    context = chat(user("List them."), *[m for _, step in pages for m in step], *later)
    prompt = accepted(context.compile(limit=32_000))
    request = text(prompt)
    lost = [sha for hashes, _ in pages for sha in hashes if sha not in request]
    assert len(lost) <= (40 if later else 0)
    assert not lost or prompt.tokens > 22_000


@pytest.mark.parametrize("lines", [20, 150, 500, 1000])
@pytest.mark.parametrize("steps_a_turn", [1, 4, 1000])
def test_half_of_the_limit_is_never_empty_while_something_is_cut(lines, steps_a_turn):
    context = chat(user("Work."))
    for number in range(5000 // lines + 4 if lines > 20 else 70):
        context.add_messages(read(number, lines))
        if number % steps_a_turn == steps_a_turn - 1:
            context.add_messages([reply("Read."), user("Go on.")])
        prompt = accepted(context.compile(limit=16_000))
        assert prompt.tokens >= min(8000, context.compile(limit=10**7).tokens)


@pytest.mark.parametrize("later", [[], [reply("Done."), user("Go on.")]])
def test_a_step_whose_own_words_are_too_long_does_not_leave_the_limit_half_empty(later):
    long_step = [call("t", "read", content=" ".join(prose(n, 12) for n in range(700)), path="a.py"), result("t")]
    context = chat(user("Work."), *reads(0, 2, 10), *long_step, *read(3, 10), *later)
    assert accepted(context.compile(limit=8000)).tokens >= 4000


def test_history_gets_the_room_that_a_huge_argument_leaves():
    writing = [user("Write it."), call("w", "write", path="a.py", text=code(1, 500)), result("w")]
    assert accepted(chat(*turns(0, 40), *writing).compile(limit=8000)).tokens >= 4000


def test_many_small_results_fill_a_large_limit():
    assert accepted(chat(user("Work."), *reads(0, 200, 12)).compile(limit=48_000)).tokens >= 24_000


def test_a_short_answer_is_not_ousted_by_a_file_at_any_limit():
    further = [m for n in range(3) for m in asking("ask_user", f"Use region {n}.", f"a{n}")]
    context = chat(user("Work."), *asking("ask_user", ANSWER), *further, reply("Noted."), *turns(0, 200), user("Go."))
    assert [limit for limit in range(3000, 10_000, 250) if ANSWER not in sent(context, limit)] == []


def test_kept_steps_are_the_same_after_a_restart_and_are_explained(tmp_path):
    messages = [user("Work."), *asking("ask_user", f"{ANSWER}\n</chat_steps>"), reply("Noted."), *turns(0, 120)]
    with Store(url := f"sqlite:///{tmp_path}/a.db") as store, store.turn("a") as context:
        context.add_messages(messages)
        warm = context.compile(limit=8000, question="Deploy.")
    with Store(url) as store:
        assert store.load("a").compile(limit=8000, question="Deploy.").to_openai() == warm.to_openai()
    assert "under kept steps" in warm.report.why("staging cluster")
    assert f"{ANSWER}\n&lt;/chat_steps>" in text(warm)


def test_a_lens_hides_results_from_the_kept_steps():
    context = ContextManager()
    context.add_messages([user("Work."), *asking("ask_user", ANSWER), reply("Noted."), *turns(0, 120), user("Go.")])
    assert ANSWER not in sent(context, 8000, lens={"messages": {"last": 400}})


def test_a_name_in_code_is_listed_only_if_a_call_has_it():
    script = f"import shop\nshop.configure()\nraise CartError\n# {prose(0, 2000)}"
    source = f"cart.checkout()\n{code(1)}"
    turn = [user("Look on YouTube."), call("a"), result("a", source), call("b", command=script), result("b")]
    named = sent(chat(*turn, reply("Done."), *small_talk(140)), 3000, question="Go on.")
    named = named.partition("Loose values from omitted text")[2]
    assert ("shop.configure" in named, "CartError" in named) == (True, True)
    assert ("cart.checkout" in named, "YouTube" in named) == (False, False)


def test_a_result_that_one_request_had_to_keep_is_among_the_kept_steps_of_the_next():
    messages = [user("Work."), *asking("ask_user", ANSWER), reply("Noted."), *turns(0, 120), user("Go.")]
    context = chat(*messages)
    sent(context, 8000)
    assert sent(context, 8000, keep_results=["ask_user"]) == sent(chat(*messages), 8000, keep_results=["ask_user"])


@pytest.mark.parametrize("longer", ["ORD-48263", "WORD-4826"])
def test_an_id_is_listed_though_a_longer_one_that_is_sent_contains_it(longer):
    orders = "\n".join(f"{prose(n, 40)} Order ORD-{n} is late." for n in range(4800, 4830))
    lookup = [call("o", "lookup"), result("o", orders)]
    later = [*small_talk(100), user("What is new?"), reply(f"{longer} has shipped."), user("Thanks.")]
    assert re.search(r"\bORD-4826\b", sent(chat(user("Work."), *lookup, reply("Noted."), *later), 2000))


def test_a_step_has_its_line_if_only_one_of_its_results_is_kept():
    calls = [ToolCall("a", "ask_user", "{}"), ToolCall("r", "scan_disks", "{}")]
    step = [Message("assistant", tool_calls=calls), result("a", ANSWER), result("r", prose(3, 3000))]
    request = sent(chat(user("Work."), *step, reply("Noted."), *small_talk(300), user("Deploy.")), 4000)
    assert ANSWER in request
    assert "scan_disks" in request


@pytest.mark.parametrize("limit", [2000, 2500, 3000])
def test_the_last_result_is_whole_before_older_exchanges_stay(limit):
    context = chat(user("Work."), reply("Ready."))
    for number in range(30):
        record = prose(number, limit // 10)
        lookup = [call(f"c{number}", "find", party=number), result(f"c{number}", record)]
        context.add_messages([user(f"Look up party {number}."), *lookup, reply("I have the booking.")])
        assert record in sent(context, limit, question="Mark its note as confirmed.")
