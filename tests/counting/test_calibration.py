"""What a chat learns from the usage that its provider reports."""

import pytest

from mosaic import ContextManager, Message, ToolCall
from mosaic.counting.calibration import Calibration
from tests.llama_index_adapter.support import prose
from tests.support.provider import count_text

TOOL = {"type": "function", "function": {"name": "look", "parameters": {"type": "object", "properties": {}}}}


def test_an_undercount_raises_the_margin_at_once():
    assert Calibration(1.3).after(2000, 28, 3000, 3).margin == 1.6


def test_the_margin_comes_down_by_halves_and_settles():
    steps = [Calibration(1.65)]
    while (learned := steps[-1].after(5000, 28, 6000, 4)) != steps[-1]:
        steps.append(learned)
    assert [step.margin for step in steps] == [1.65, 1.5, 1.4, 1.35]
    assert all(steps[-1].after(5000, 28, reported, 4) == steps[-1] for reported in range(6000, 6750, 50))


def test_the_margin_never_goes_below_one():
    learned = Calibration(1.25)
    for _ in range(10):
        learned = learned.after(5000, 28, 4100, 3)
    assert 1 <= learned.margin < 1.25


@pytest.mark.parametrize(("raw", "reported"), [(5000, 0), (5000, 100), (8, 20), (500, 9000), (200, 250)])
def test_weak_implausible_or_expected_reports_change_nothing(raw, reported):
    assert Calibration(1.3).after(raw, 28, reported, 3) == Calibration(1.3)


@pytest.mark.parametrize("counter", [None, len])
def test_the_default_and_a_users_counter_never_learn(counter):
    context, options = ContextManager(), {"limit": 9000, "question": prose(900), "counter": counter}
    before = context.compile(**options)
    context.record_usage(before, int(before.tokens * 1.2))
    assert context.compile(**options).tokens == before.tokens


@pytest.mark.parametrize("model", ["claude-opus-4-7", "gemini-3-pro", "my-model", "gpt-4o"])
@pytest.mark.parametrize(("ratio", "hidden"), [(1.0, 0), (1.05, 1000), (1.3, 300), (1.4, 0)])
def test_a_growing_chat_learns_the_hidden_cost_apart_from_the_ratio(model, ratio, hidden):
    context, shares = ContextManager(), []
    for turn in range(40):
        context.add_message("user", prose(30, turn))
        prompt = context.compile(limit=6000, model=model, tools=[TOOL], recall=False)
        real = int(ratio * sum(4 + count_text(message.content) for message in prompt.messages)) + 20 + hidden
        shares.append(prompt.tokens / real)
        context.record_usage(prompt, real)
        context.add_message("assistant", prose(150, turn))
        context.next_turn()
    assert min(shares[4:]) >= 1
    assert max(shares[-10:]) <= 1.16


def test_what_is_learned_in_a_turn_counts_from_the_next():
    context, options = ContextManager(), {"limit": 9000, "model": "claude-opus-5-5", "tools": [TOOL]}
    context.add_message("user", prose(1500))
    first = context.compile(**options)
    context.record_usage(first, int(first.tokens * 1.3))
    context.add_messages(
        [Message("assistant", tool_calls=[ToolCall("a", "look")]), Message("tool", "b", tool_call_id="a")]
    )
    step = context.compile(**options)
    context.record_usage(step, int(step.tokens * 1.4))
    assert first.tokens < context.compile(**options).tokens == step.tokens < first.tokens * 1.1
    context.add_messages([Message("assistant", "Done."), Message("user", "Thanks")])
    assert context.compile(**options).tokens > step.tokens * 1.4


def test_a_hidden_cost_that_proves_smaller_comes_off_the_tools_in_the_report():
    context, options = ContextManager(), {"limit": 9000, "model": "claude-opus-4-7", "tools": [TOOL], "recall": False}
    for turn in range(12):
        context.add_message("user", prose(30, turn))
        prompt = context.compile(**options)
        real = sum(4 + count_text(message.content) for message in prompt.messages)
        context.record_usage(prompt, real + 20)
        context.add_message("assistant", prose(150, turn))
        context.next_turn()
    sections = prompt.report.sections
    assert sections["history"] + sections["question"] >= real > 10 * sections.get("tools", 0)
