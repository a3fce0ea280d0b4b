"""What tool calls need, and when there are enough of them to recommend a limit."""

import json
import re
from functools import partial

import pytest

from mosaic import Message, ToolCall, lab
from mosaic.lab.needs import CallNeeds, values_in
from mosaic.lab.shares import Share, cases_needed
from tests.lab.chats import FACTS, chat_of, run, talk

evaluate = partial(lab.evaluate, progress=False)
OLD = 'def fare(age):\n    return "half" if age < 16 else "full"'


def step(number, arguments, result="Done."):
    call = ToolCall(f"c{number}", "tool", json.dumps(arguments))
    return [Message("assistant", tool_calls=[call]), Message("tool", result, tool_call_id=call.id)]


def test_the_values_of_a_call():
    arguments = {"id": "AB-1234", "note": "two words", "n": 123456, "seats": [{"row": "row_12"}, "4A"]}
    assert values_in(json.dumps(arguments)) == {"AB-1234", "row_12"}
    assert values_in('{"command": ["grep", "-n parseHeader src/main.py something"]}') == {"parseHeader", "src/main.py"}
    assert values_in("*** Update File: src/main.py") == {"src/main.py"}


@pytest.mark.parametrize(
    "earlier",
    [
        step(0, {}, f"import os\n{OLD}\n"),
        step(0, {}, "".join(f"{number:6}\t{line}\n" for number, line in enumerate(OLD.splitlines(), 9))),
        step(0, {}, json.dumps({"file": {"text": OLD}})),
        step(0, {"content": OLD}),
    ],
    ids=["a result", "with line numbers", "inside JSON", "what the model wrote"],
)
@pytest.mark.parametrize(
    "edit",
    [
        {"old": OLD, "new": "what no message has said before"},
        {"edits": [{"old": OLD}]},
        {"command": ["apply_patch", "@@\n " + OLD.replace("\n", "\n+    pass\n-") + "\n*** End"]},
    ],
    ids=["an argument", "nested", "a patch"],
)
def test_a_call_needs_the_text_that_it_quotes(earlier, edit):
    needs = CallNeeds([*earlier, *step(1, edit)])
    assert {reply: need.quotes for reply, [need] in needs.by_reply.items()} == {2: [OLD]}
    assert needs.missing([OLD], earlier) == []
    assert needs.missing([OLD], [Message("tool", OLD[:-8] + "[...]")]) == [OLD]


def test_many_easy_calls_do_not_hide_an_edit_that_lacks_its_text():
    messages = run(100)[:-1]
    messages[3] = messages[3].replace(content=f"{messages[3].content}\n{OLD}")
    result = evaluate(chat_of([*messages, *step(999, {"old": OLD})]), limits=[2000, 50_000], target=0.9)
    for row in result.rows:
        own = [o for o in result.outcomes if (o["method"], o["limit"]) == (row["method"], row["limit"])]
        assert row["remembered"] <= row["quoted"] == float(OLD not in own[-1]["missing"])
    trimmed = result.rows[2]
    assert (trimmed["remembered"], trimmed["remembered_high"] < 0.9, result.best["quoted"]) == (0, True, 1)


def test_six_calls_are_too_little_to_tell():
    result = evaluate([chat_of(run(2))] * 3)
    assert result.best is None
    assert str(result).startswith("Too little to tell: 6 tool calls, and the target of 95% needs 73")
    assert "limit=" not in str(result) + result._repr_html_()


def test_a_few_probes_of_ones_own_are_a_checklist_and_no_recommendation():
    result = evaluate(chat_of(talk()), FACTS, limits=[1000])
    assert (result.best["limit"], str(result)[:28]) == (1000, "Too little to tell: 2 probes")
    assert "recommended" not in result._repr_html_()


def test_a_limit_is_recommended_by_the_lower_bound():
    result = evaluate(chat_of([*run(40), *step(999, {"path": "src/part_39.py"})]), limits=[50_000], target=0.9)
    [row, _] = result.rows
    assert (row["remembered"], row["remembered_low"]) == (1, pytest.approx(41 / (41 + 1.96**2)))
    assert (result.best, result.cheapest(0.92)) == (row, None)
    assert str(result).startswith("limit=50000 saves nothing, with 100% remembered")


def test_the_interval_is_wilsons():
    assert Share.of([1] * 81 + [0] * 182) == pytest.approx((0.308, 0.2553, 0.3662), abs=1e-4)  # Newcombe, 1998
    for target in (0.5, 0.9, 0.95, 0.99):
        count = cases_needed(target)
        assert Share.of([1] * count).low >= target > Share.of([1] * (count - 1)).low


def test_where_no_safe_limit_saves_much_the_result_says_what_a_saving_would_risk():
    result = evaluate(
        chat_of(talk()), FACTS, limits=[600, 50_000], target=0.3, recall=False, prices={"input": 1, "cached": 1}
    )
    assert result.best["limit"] == 50_000
    assert re.search(r"safest way to save a tenth or more is limit=600\. It saves .*, at 0% ", str(result))
