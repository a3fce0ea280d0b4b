"""A marker saves more than it costs, points to nothing that is not there, and stays out of what the model wrote."""

import json
import re

import pytest

from mosaic import HistoryTools, InputError, Message, Store, ToolCall
from mosaic.values.messages import plain_text
from tests.compiler.chats import accepted, call, chat, prose, reply, result, small_talk, user
from tests.compiler.test_long_runs import code, sent, work


def steps(count):
    return [message for number in range(count) for message in work(number)]


@pytest.mark.parametrize("limit", [2000, 8000, 32_000])
@pytest.mark.parametrize("later", [[], [reply("Done."), user("And one more.")]])
def test_an_argument_is_whole_or_only_a_note(limit, later):
    files = {f"src/f{n}.py": code(n) for n in range(30)}
    loop = []
    for n, (path, content) in enumerate(files.items()):
        loop += [call(f"c{n}", "write_file", path=path, text=content), result(f"c{n}", "ok")]
    prompt = accepted(chat(user("Write them."), *loop, *later).compile(limit=limit))
    calls = [json.loads(made.arguments) for message in prompt.messages for made in message.tool_calls]
    assert all(arguments["text"] == files[arguments["path"]] for arguments in calls if "text" in arguments)
    notes = [arguments["text_omitted"] for arguments in calls if "text" not in arguments]
    assert notes
    assert all(re.fullmatch(r"\[Not the real value[^\n]*\]", note) for note in notes)


def test_nested_and_free_form_arguments_are_whole_or_only_a_note():
    edits = json.dumps({"edits": [{"path": "a.py", "new": code(1)}, {"path": "b.py", "new": "pass"}]})
    asked = Message("assistant", tool_calls=[ToolCall("a", "edit", edits), ToolCall("b", "patch", code(2))])
    nested, free = chat(user("Go."), asked, result("a"), result("b")).compile(limit=400).messages[1].tool_calls
    first, second = json.loads(nested.arguments)["edits"]
    assert (first["path"], second) == ("a.py", {"path": "b.py", "new": "pass"})
    assert "Not the real value" in first["new_omitted"]
    assert "step_" not in nested.arguments + free.arguments


@pytest.mark.parametrize("limit", [300, 600, 1200])
def test_a_shortened_reply_is_set_off_as_a_quote_and_its_code_is_whole_or_absent(limit):
    answer = f"Here is the program.\n\n```python\n{code(1)}\n```\n\nRun it with care."
    shown = chat(user("Write it."), reply(answer), user("Thanks.")).compile(limit=limit).messages[1].content
    assert shown.startswith("[The user got this reply in full.")
    assert shown.endswith("<chat_quote>\nHere is the program.\n\n[...]\nRun it with care.\n</chat_quote>")


@pytest.mark.parametrize("limit", range(400, 2400, 250))
def test_no_marker_stands_for_a_few_characters(limit):
    loop = []
    for n in range(12):
        rows = [{"id": f"A{n}{k}", "note": prose(k, 10 + 4 * k)} for k in range(n)]
        loop += [call(f"c{n}", note=prose(n, 8 * n)), result(f"c{n}", json.dumps(rows) if n % 2 else code(n, n))]
    for later in ([], [reply("Done."), user("And now?")]):
        sizes = re.findall(r"(\d+) characters", sent(chat(user("Work."), *loop, *later), limit))
        assert min(map(int, sizes), default=999) > 84


@pytest.mark.parametrize("limit", [1500, 4000, 12_000])
@pytest.mark.parametrize("later", [[], [reply(prose(1, 900)), user("And now?")]])
def test_a_ref_is_shown_only_beside_the_tool_that_reads_it(limit, later):
    context = chat(user(prose(0, 900)), reply("Read."), user("Work."), *steps(60), *work(0), *work(2), *later)
    own = [{"name": "read_file", "input_schema": {"type": "object"}}]
    for tools, has_refs in ((own, False), ([*own, *HistoryTools.schemas], True), (None, False)):
        prompt = accepted(context.compile(limit=limit, tools=tools))
        assert bool(re.search(r"\brefs? \d", "\n".join(map(plain_text, prompt.messages)))) == has_refs


def test_stored_counts_serve_requests_with_and_without_refs(tmp_path):
    turns = [message for n in range(0, 120, 2) for message in (user(f"Read {n}."), *work(n), reply("Read."))]
    with Store(url := f"sqlite:///{tmp_path}/a.db") as store, store.turn("a") as context:
        context.add_messages(turns)
        context.compile(limit=4000, question="More?", tools=HistoryTools.schemas)
    with Store(url) as store:
        stored = accepted(store.load("a").compile(limit=4000, question="More?"))
    fresh = chat(*turns).compile(limit=4000, question="More?")
    assert stored.tokens == fresh.tokens
    assert ", ref " not in "".join(map(plain_text, stored.messages))


def test_only_what_a_call_could_use_is_named():
    words = "On YouTube in the mid-1990s, at 10am, he/she ran Math.floor(x), console.log(y), an iPhone, the U.S.A. "
    data = json.dumps({"~;h:": "~;h:", "padding": prose(0, 300), "order_id": "A7731"})
    told = f"{prose(1, 200)}\n\n{words}The log is in /var/log/export.txt under `QuerySet`.\n\n{prose(2, 200)}"
    turn = [user("Look."), call("a"), result("a", told), call("b"), result("b", data), reply(words)]
    named = sent(chat(*turn, *small_talk(60)), 900, question="Go on.").partition("Loose values from omitted text")[2]
    assert all(value in named for value in ("A7731", "/var/log/export.txt", "QuerySet"))
    assert not re.search(r"YouTube|1990s|10am|he/she|Math|iPhone|console|U\.S|~;h", named)


def test_excerpts_takes_only_true_or_false():
    with pytest.raises(InputError, match="excerpts must be True or False"):
        chat(user("Hi")).compile(limit=100, excerpts="no")


def test_a_named_date_says_whose_it_is_and_no_word_or_figure_is_named_alone():
    passenger = {"first_name": "Leila", "dob": "1957-03-21"}
    profile = {"bio": prose(0, 300), "passengers": [passenger], "seats": {"economy": 14321}}
    turn = [user("Find me."), call(), result(content=json.dumps(profile)), reply("Found.")]
    named = sent(chat(*turn, *small_talk(60)), 900, question="Go on.").partition("Loose values from omitted text")[2]
    assert "passengers.dob: 1957-03-21" in named
    assert not re.search("14321|Leila", named)


@pytest.mark.parametrize("limit", range(300, 1000, 50))
def test_loose_values_of_several_results_are_all_there_or_end_in_dots(limit):
    cabins = {"ZA81QL": "basic_economy", "ZB81QL": "business", "ZC81QL": "economy"}
    turn = [user("Check them.")]
    for booking, cabin in cabins.items():
        record = {"booking": booking, "notes": prose(0, 400), "cabin": cabin}
        turn += [call(booking), result(booking, json.dumps(record))]
    turn.append(reply(f"{prose(1, 400)} Should I cancel: ZD81QL?"))
    loose = sent(chat(*turn, *small_talk(60)), limit, question="Go on.").partition("Loose values")[2]
    assert "cancel:" not in loose
    assert "cabin: basic_economy, ..." in loose


@pytest.mark.parametrize("limit", [*range(150, 1000, 85), 2000, 4000])
def test_a_finished_turn_says_how_many_of_its_steps_are_left_out(limit):
    turn = [user("Mend the export."), *steps(40), reply("It is mended.")]
    prompt = accepted(chat(*turn, user("Thanks.")).compile(limit=limit, recall=False))
    shown = len([message for message in prompt.messages if message.tool_calls])
    assert prompt.messages[0].content == f"Mend the export.\n[Omitted here: {40 - shown} tool steps of the assistant.]"
    assert prompt.messages[-2].content == "It is mended."


@pytest.mark.parametrize(
    ("count", "heading"), [(2, "Your earlier steps"), (60, "Only the latest of your earlier steps")]
)
def test_the_lines_on_earlier_steps_say_whether_they_are_all(count, heading):
    turn = [user("Mend the export."), *steps(count), reply("It is mended.")]
    assert f"<chat_steps>\n{heading}, in brief" in sent(chat(*turn, *small_talk(200)), 2500, question="Go on.")
